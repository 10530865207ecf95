"""What a call of a tile operation may be given, and the refusal of everything else."""

from __future__ import annotations

import numbers
from typing import Any

import ml_dtypes
import numpy as np
import tilelang.ascend.language as T

from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.tile.operands import Tile
from tilelang_pto.tile.table import OPERATIONS, Read, converted, kind_of, widened
from tilelang_pto.tir import nodes, tirx


class Call:
    """The checks of one call. Each refusal has the caller's line."""

    def __init__(self, name: str, span: Span, frames: list[Any]) -> None:
        self._name = f"tile.{name}"
        self._operation = OPERATIONS[name]
        self._span = span
        regions = [frame for frame in frames if isinstance(frame, (T.SimdVFFrame, T.SimtVFFrame))]
        if not regions:
            cause = "a tile operation is vector code, and only a vector function can run it"
            raise self._refuse("region", "called outside a region", cause, "put it inside T.SimdVF or T.SimtVF")
        self.in_simt = isinstance(regions[-1], T.SimtVFFrame)

    def _refuse(self, code: str, message: str, cause: str, fix: str) -> VectorizeError:
        return refusal(f"tile-{code}", self._span, f"{self._name}: {message}", cause=cause, fix=fix)

    def destination(self, dst: Any) -> Tile:
        if isinstance(dst, tirx.BufferLoad):
            target: Tile | None = Tile.box(dst.buffer, dst.indices, [tirx.const(1)] * len(dst.indices))
        else:
            target = Tile.of(dst)
        if target is None:
            cause = f"it is a {type(dst).__name__}, which cannot be written"
            raise self._refuse("operand", "dst is not a buffer or a slice", cause, "pass the destination first")
        self._check_place("dst", target)
        if kind_of(target.buffer.dtype) not in self._operation.kinds:
            message = f"dst ({target.buffer.name}) has dtype {target.buffer.dtype}"
            cause = f"{self._name} takes {' and '.join(self._operation.kinds)} tiles only"
            raise self._refuse("dtype", message, cause, "convert the operands with tile.cast first")
        return target

    def sources(self, target: Tile, operands: dict[str, Any]) -> dict[str, Any]:
        """Each operand that is present, as a tile aligned with `target` or as a scalar expression."""
        if self._operation.needs_variable and all(_literal(operand) is not None for operand in operands.values()):
            cause = "the result would be the same constant in every element"
            fix = "pass a buffer or a slice, or compute the constant in Python and use tile.fill"
            raise self._refuse("constants", f"{' and '.join(operands)} are all constants", cause, fix)
        found = {}
        for role, operand in operands.items():
            read = self._operation.operands[role]
            if tile := Tile.of(operand):
                found[role] = self._tile(role, read, tile, target)
            elif operand is not None or read is not Read.MODIFIER:
                found[role] = self._scalar(role, read, operand, target)
        return found

    def _check_place(self, role: str, tile: Tile) -> None:
        buffer = tile.buffer
        if tile.storage == "global memory" and not self.in_simt:
            cause = "a T.SimdVF region can only reach UB and registers"
            fix = "T.copy it to or from a T.alloc_shared buffer, outside the region"
            raise self._refuse("global", f"{role} ({buffer.name}) is in global memory", cause, fix)
        if tile.is_outside():
            box = ", ".join(f"{start}:{start + n}" for start, n in zip(tile.starts, tile.extents, strict=True))
            cause = f"the slice is [{box}], and {buffer.name} has shape ({', '.join(map(str, buffer.shape))})"
            fix = "keep the slice inside the buffer; negative indices do not count from the end"
            raise self._refuse("bounds", f"{role} reaches outside {buffer.name}", cause, fix)

    def _check_condition(self, dtype: Any) -> None:
        if kind_of(dtype) == "float":
            fix = "store the comparison in a bool buffer first"
            raise self._refuse("dtype", f"condition has dtype {dtype}", "a condition is a bool or an integer", fix)

    def _tile(self, role: str, read: Read, tile: Tile, target: Tile) -> Tile:
        self._check_place(role, tile)
        source, dst = f"{role} ({tile.buffer.name})", f"dst ({target.buffer.name})"
        if read is Read.CONDITION:
            self._check_condition(tile.buffer.dtype)
        elif read is not Read.ANY_DTYPE and tile.buffer.dtype != target.buffer.dtype:
            cause = f"{source} has dtype {tile.buffer.dtype}, and {dst} has {target.buffer.dtype}"
            raise self._refuse("dtype", "dtype mismatch", cause, "convert one of them with tile.cast first")
        aligned = tile.broadcast_to(target)
        if aligned is None:
            cause = f"{source} has shape {tile.shape}, and {dst} has {target.shape}; shapes are aligned to the right"
            fix = "make each dimension equal to that of dst, or 1; for one value a row, use shape (rows, 1)"
            raise self._refuse("shape", "the shapes do not broadcast", cause, fix)
        if aligned.may_race_with(target):
            cause = f"elements are computed in any order, and one may overwrite what another still reads from {source}"
            fix = "use the very same slice for both, or slices that are provably apart, or copy the operand first"
            raise self._refuse("overlap", f"{source} overlaps {dst}", cause, fix)
        return aligned

    def _scalar(self, role: str, read: Read, operand: Any, target: Tile) -> Any:
        number, dtype = _literal(operand), target.buffer.dtype
        if number is None and not (isinstance(operand, tirx.PrimExpr) and operand.dtype.lanes == 1):
            message, cause = f"{role} is not a buffer, a slice or a scalar", f"it is a {type(operand).__name__}"
            raise self._refuse("operand", message, cause, "pass a buffer, a slice such as x[0:64], or a number")
        if read in (Read.CONDITION, Read.ANY_DTYPE):
            value = operand if isinstance(operand, tirx.PrimExpr) else tirx.const(number)
            if read is Read.CONDITION:
                self._check_condition(value.dtype)
        else:
            dtype = widened(dtype) if read is Read.MODIFIER else dtype
            if not _fits(number, operand, dtype):
                cause = f"{role} is {operand}, which dst ({target.buffer.name}) of dtype {dtype} cannot hold"
                raise self._refuse("dtype", "dtype mismatch", cause, "convert the scalar with T.cast first")
            value = converted(operand, dtype) if number is None else _constant(number, dtype)
        # As in `tile.sub(x, x, x[0])`: a scalar is read once, before any element is written.
        if any(load.buffer.data.same_as(target.buffer.data) for load in nodes(value, tirx.BufferLoad)):
            return T.bind(value)
        return value


def _literal(operand: Any) -> Any:
    """The Python number that a constant operand holds, or None."""
    if isinstance(operand, (tirx.IntImm, tirx.FloatImm)):
        return operand.value
    if isinstance(operand, np.generic):
        operand = operand.item()
    return operand if isinstance(operand, numbers.Real) else None


def _fits(number: Any, operand: Any, dtype: Any) -> bool:
    """Whether a scalar can become `dtype` without more than rounding."""
    kind = kind_of(dtype)
    if number is None:
        return kind == "float" or kind_of(operand.dtype) in (kind, "bool")
    if kind == "integer":
        return float(number).is_integer() and np.iinfo(str(dtype)).min <= number <= np.iinfo(str(dtype)).max
    return kind == "float" or number in (0, 1)


def _constant(number: Any, dtype: Any) -> Any:
    if kind_of(dtype) != "float":
        return tirx.const(int(number), dtype)
    # TIR refuses a literal beyond the range of its type, even one that rounds back into it.
    number = float(number)
    if abs(number) > tirx.max_value(dtype).value and np.isfinite(number):
        with np.errstate(over="ignore"):
            rounded = float(np.float32(number).astype(getattr(ml_dtypes, str(dtype), str(dtype))))
        if not np.isfinite(rounded):  # The cast gives infinity, or the largest value of an 8-bit float.
            return converted(tirx.const(number * np.inf, "float32"), dtype)
        number = rounded
    return tirx.const(number, dtype)
