"""Hand-written `T.vmi` calls. A register is a NumPy array, and a masked-off lane of a result is zero.

This gives values only. Whether the assembler takes a call, and whether it needs a barrier, is the simulator's business.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from tilelang import tvm

from tilelang_pto.interpreter.casts import TO_WHOLE, spacing_at
from tilelang_pto.interpreter.expressions import Expressions, constant
from tilelang_pto.interpreter.lanes import Expression, Fault, Lanes, Value
from tilelang_pto.interpreter.memory import BLOCK_BYTES, UNDEFINED_BYTE, Use, View
from tilelang_pto.interpreter.numerics import COMBINERS, F64, OPERATIONS, apply, cast, is_float, vector_type, widened


@dataclasses.dataclass(frozen=True)
class _Call:
    """One executed call: the type of its result, and its keywords."""

    lanes: Lanes
    dtype: np.dtype
    size: int
    keywords: dict[str, Any]

    @property
    def groups(self) -> int:
        return int(self.keywords.get("group", 1))

    def masked(self, value: Value, mask: Value = None) -> np.ndarray:
        value = cast(value, self.dtype)
        return value if mask is None else np.where(mask, value, self.dtype.type(0))


@dataclasses.dataclass(frozen=True)
class _Pointer:
    view: View
    offset: int

    def checked(self, call: _Call, offsets: np.ndarray, active: Value) -> np.ndarray:
        offsets = self.offset + offsets.astype(np.int64)
        outside = active & ((offsets < 0) | (offsets >= self.view.capacity))
        if outside.any():
            lane = np.argmax(outside)
            where = f"buffer {self.view.name} of {self.view.capacity} elements"
            raise call.lanes.fault(f"vector lane {lane} has index {offsets[lane]}, outside {where}")
        return offsets[active]


def _footprint(call: _Call, size: int, itemsize: int) -> np.ndarray:
    """Where each lane of a load or store lies, from its address."""
    run, stride = size // call.groups, int(call.keywords.get("stride", 0))
    if "block_stride" in call.keywords:
        run = BLOCK_BYTES // itemsize
        stride = run * int(call.keywords["block_stride"])
    return np.arange(size) // run * stride + np.arange(size) % run


def _load(call: _Call, pointer: _Pointer, offset: Value) -> np.ndarray:
    """A load has no mask, so it may run past the end of its buffer. Those lanes are undefined."""
    offsets = int(offset) + _footprint(call, call.size, call.dtype.itemsize)
    inside = pointer.offset + offsets < pointer.view.capacity
    result = np.full(call.size * call.dtype.itemsize, UNDEFINED_BYTE, np.uint8).view(call.dtype)
    result[inside] = pointer.view.read(call.lanes, pointer.checked(call, offsets, inside))
    return result


def _store(call: _Call, value: np.ndarray, pointer: _Pointer, offset: Value, mask: Value = None) -> None:
    value, mask = np.broadcast_arrays(np.atleast_1d(value), True if mask is None else mask)
    _scatter(call, value, pointer, offset, _footprint(call, value.size, value.itemsize), mask)


def _gather(call: _Call, pointer: _Pointer, offset: Value, offsets: np.ndarray, mask: np.ndarray) -> np.ndarray:
    values = pointer.view.read(call.lanes, pointer.checked(call, offsets.astype(np.int64) + offset, mask))
    result = np.zeros(call.size, call.dtype)
    result[mask] = values.view(np.uint8) if values.dtype == np.int8 else values
    return result


def _scatter(call: _Call, value: np.ndarray, pointer: _Pointer, offset: Value, offsets: Value, mask: Value) -> None:
    pointer.view.write(call.lanes, pointer.checked(call, offsets.astype(np.int64) + offset, mask), value[mask])


def _operation(name: str, count: int, call: _Call, *operands: Value) -> np.ndarray:
    """A scalar operation on the first `count` operands. A mask may follow them."""
    values = (cast(x, operands[0].dtype) for x in operands[:count])
    return call.masked(apply(name, call.dtype, *values), *operands[count:])


def _formula(function: Callable[..., Value], count: int, call: _Call, *operands: Value) -> np.ndarray:
    """`function` of the first `count` operands, rounded once. A mask may follow them."""
    dtype = operands[0].dtype
    exact = (cast(cast(x, dtype), F64 if is_float(dtype) else dtype) for x in operands[:count])
    return call.masked(function(*exact), *operands[count:])


def _compare(call: _Call, a: Value, b: Value, seed: np.ndarray, predicate: str) -> np.ndarray:
    return seed & apply(predicate[-2:].upper(), call.dtype, a, cast(b, a.dtype))


def _reduce(kind: str, call: _Call, values: Value, mask: Value) -> np.ndarray:
    combiner, dtype = COMBINERS[kind], widened(values.dtype)
    active = np.full(values.size, combiner.identity(dtype))
    active[mask] = cast(values[mask], dtype)
    return cast(combiner.fold(active.reshape(call.groups, -1), 1), call.dtype)


def _convert(call: _Call, source: np.ndarray) -> np.ndarray:
    """Unlike a cast, `vcvt` rounds to nearest and saturates unless told otherwise."""
    dtype, rounding = call.dtype, call.keywords.get("rounding", "R")
    from_float, narrows = is_float(source.dtype), dtype.itemsize < source.dtype.itemsize
    saturates = call.keywords.get("saturate", "SAT" if narrows or not is_float(dtype) else "NOSAT") == "SAT"
    exact = source.astype(F64)
    if is_float(dtype):
        if saturates:
            top = float(ml_dtypes.finfo(dtype).max)
            exact = np.clip(np.nan_to_num(exact), -top, top)
        if rounding != "R" and from_float:
            spacing = spacing_at(exact, dtype)
            exact = _to_whole(exact / spacing, rounding) * spacing
        return cast(exact, dtype, saturate=False)
    limits = np.iinfo(dtype)
    whole = np.nan_to_num(_to_whole(exact, rounding), posinf=limits.max, neginf=limits.min)
    whole = np.clip(whole, limits.min, limits.max) if saturates else np.fmod(whole, 2.0**32)
    return whole.astype(np.int64).astype(dtype)


def _to_whole(x: np.ndarray, rounding: str) -> np.ndarray:
    if rounding not in TO_WHOLE or not rounding.isupper():
        raise Fault(f"the reference interpreter does not know vcvt's rounding {rounding!r}")
    return OPERATIONS[TO_WHOLE[rounding]](x)


def _index(call: _Call, base: Value) -> np.ndarray:
    steps = np.arange(call.size) * (-1 if call.keywords.get("order") == "DESC" else 1)
    return apply("Add", call.dtype, base, cast(steps, call.dtype))


def _mask(call: _Call, count: Value) -> np.ndarray:
    return np.arange(call.size) % (call.size // call.groups) < count


def _long_product(call: _Call, a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, ...]:
    product = a.astype(np.int64) * b.astype(np.int64)
    return call.masked(product, mask), call.masked(product >> 32, mask)


def _histogram(call: _Call, source: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.bincount(source[mask], minlength=call.size)


def _interleaved(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.stack([a, b], axis=1).ravel()


def _dealt(values: np.ndarray) -> tuple[np.ndarray, ...]:
    return values[0::2], values[1::2]


_BINARY = {"vadd": "Add", "vmul": "Mul", "vmax": "Max", "vmin": "Min", "vshl": "shift_left", "vshr": "shift_right"}
_BINARY |= {f"{name}s": operation for name, operation in _BINARY.items()}
_BINARY |= {"vsub": "Sub", "vdiv": "Div", "vand": "bitwise_and", "vor": "bitwise_or", "vxor": "bitwise_xor"}
_UNARY = {"vabs": "fabs", "vexp": "exp", "vln": "log", "vsqrt": "sqrt", "vnot": "bitwise_not"}
_FORMULAS: dict[str, tuple[Callable[..., Value], int]] = {
    "vneg": (np.negative, 1),
    "vrelu": (lambda x: np.maximum(x, 0), 1),
    "vmula": (lambda acc, a, b: acc + a * b, 3),
    "vaxpy": (lambda x, acc, alpha: acc + alpha * x, 3),
    "vexpdif": (lambda x, top: np.exp(x - top), 2),
    **dict.fromkeys(("vlrelu", "vprelu"), (lambda x, slope: np.where(x > 0, x, slope * x), 2)),
}

_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_operation, operation, 2) for name, operation in _BINARY.items()},
    **{name: functools.partial(_operation, operation, 1) for name, operation in _UNARY.items()},
    **{name: functools.partial(_formula, *formula) for name, formula in _FORMULAS.items()},
    **{f"vc{kind}": functools.partial(_reduce, kind) for kind in ("add", "max", "min")},
    "vload": _load,
    "vstore": _store,
    "vgather": _gather,
    "vscatter": _scatter,
    "vcmp": _compare,
    "vcmps": _compare,
    "vcvt": _convert,
    "vci": _index,
    "create_mask": _mask,
    "vmull": _long_product,
    "vsel": lambda call, mask, a, b: np.where(mask, a, b),
    "vselr": lambda call, source, index: source.take(index, mode="wrap"),
    "vbrc": lambda call, value: np.repeat(value, call.size // value.size),
    "vinterpret_cast": lambda call, source: np.ascontiguousarray(source).view(call.dtype),
    "vintlv": lambda call, a, b, mask: tuple(np.split(_interleaved(a, b), 2)),
    "vdintlv": lambda call, a, b, mask: _dealt(np.concatenate([a, b])),
    "vzip": lambda call, low, high: _interleaved(low, high).view(call.dtype),
    "vunzip": lambda call, source: _dealt(np.ascontiguousarray(source).view(call.dtype)),
    "vdhist": lambda call, acc, source, mask: cast(acc + _histogram(call, source, mask), call.dtype),
    "vchist": lambda call, acc, source, mask: cast(acc + _histogram(call, source, mask).cumsum(), call.dtype),
    "pair_get": lambda call, pair, index: pair[index],
}

_ADDRESSES = {"vload": 0, "vgather": 0, "vstore": 1, "vscatter": 1}
"""Which operand is an address. The instructions that write have their value ahead of it."""


def _address(expressions: Expressions, node: Any, use: Use) -> Expression:
    load = expressions.pointee(node)
    view, indices = expressions.access(load.buffer, use=use), expressions.indices(load.buffer, load.indices)
    return lambda lanes: _Pointer(view, int(view.locate(lanes, [index(lanes) for index in indices])))


def _operand(expressions: Expressions, node: Any) -> Expression:
    if isinstance(node, tvm.tirx.StringImm):
        return constant(node.value)
    return expressions(node) if isinstance(node, tvm.tirx.PrimExpr) else constant(node)


def translate(expressions: Expressions, call: Any) -> Expression:
    name = call.op.name.removeprefix("tl.vmi.")
    if name not in _INSTRUCTIONS:
        raise Fault(f"the reference interpreter does not know the call T.vmi.{name}")
    instruction, address = _INSTRUCTIONS[name], _ADDRESSES.get(name)
    dtype, size = vector_type("bool" if address == 1 else str(call.dtype))
    use = Use.WRITE if address == 1 else Use.READ
    operands = [
        _address(expressions, node, use) if position == address else _operand(expressions, node)
        for position, node in enumerate(call.args)
    ]
    keywords = {str(key): _operand(expressions, node) for key, node in call.annotations.items()}

    def run(lanes: Lanes) -> Value:
        executed = _Call(lanes, dtype, size, {key: value(lanes) for key, value in keywords.items()})
        result = instruction(executed, *(operand(lanes) for operand in operands))
        # TIR gives a register of one lane the type of a scalar, and scalar code may use it as one.
        return result.reshape(())[()] if size == 1 and isinstance(result, np.ndarray) else result

    return run
