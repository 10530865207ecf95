"""Finds reductions in hand-written code whose mask lets in lanes that hold no data."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from tilelang import tvm

from tilelang_pto.arith.formulas import FALSE, TRUE, Formula, any_of, exists, less, within
from tilelang_pto.arith.solver import satisfiable
from tilelang_pto.arith.terms import Term, Var
from tilelang_pto.diagnostics import Diagnostic, Span
from tilelang_pto.transform.barriers.alias import decided_at_run_time, footprint
from tilelang_pto.transform.barriers.buffers import bits, identity, pointer_buffer, scalar_buffers
from tilelang_pto.transform.barriers.builder import Builder, Reduction
from tilelang_pto.transform.barriers.lanes import used_lanes
from tilelang_pto.transform.barriers.model import LANE, Access, Buffer
from tilelang_pto.transform.barriers.statements import Site, is_vector_function

tirx = tvm.tirx

_BYTE = Var()
_WRITES = 2
_MOST_WRITERS = 16
_NEVER_NEGATIVE = ("vabs", "vexp", "vexpdif", "vrelu", "vsqrt")


class Padding:
    """Padding is what lies past a buffer's end, and the bytes inside it that nothing in the kernel writes."""

    def __init__(self, func: Any, body: list[Site], functions: list[Builder]) -> None:
        self._func, self._body, self._functions = func, body, functions

    def remarks(self, builder: Builder) -> Iterator[Diagnostic]:
        suspect = builder.reductions and self._padded_load(builder, builder.reductions) is not None
        for reduction in builder.reductions:
            if suspect and (load := self._padded_load(builder, [reduction])):
                assert load.buffer is not None
                cause = f"the load on line {load.span.line} reads past the data in {load.buffer.name}"
                yield padding_remark(
                    reduction.name, reduction.span, f"{cause}, and no mask drops those lanes", (load.span,)
                )
            elif masked := _zeroed_by(reduction):
                cause = f"a masked {masked} leaves zeros in its other lanes, and they may win"
                yield padding_remark(reduction.name, reduction.span, cause)

    def _padded_load(self, builder: Builder, reductions: list[Reduction]) -> Access | None:
        """Only lanes that are known at compile time count, so that run-time tails raise no false alarm."""
        for value, lanes in used_lanes(builder.values, [reduction.use for reduction in reductions]).items():
            load = value.load
            if load is not None and load.buffer is not None:
                read = lanes & load.active & load.block.guard & less(LANE.term, value.lanes)
                if not decided_at_run_time(load.address, read) and not any(var.runtime for var in lanes.variables):
                    if satisfiable(read & ~self._data(load.buffer).substitute({_BYTE: load.address})):
                        return load
        return None

    def _data(self, buffer: Buffer) -> Formula:
        writers = self._writers.get(buffer, [])
        written = any_of(writers) if 0 < len(writers) <= _MOST_WRITERS else TRUE
        return within(_BYTE.term, buffer.start, buffer.stop) & written

    @functools.cached_property
    def _writers(self) -> dict[Buffer | None, list[Formula]]:
        """For each buffer, the bytes that each statement may write."""
        writers: dict[Buffer | None, list[Formula]] = {}
        for buffer, written in (*self._stores(), *self._other_writers(self._body)):
            writers.setdefault(buffer, []).append(written)
        return writers

    def _stores(self) -> Iterator[tuple[Buffer | None, Formula]]:
        for node in (node for builder in self._functions for node in builder.body.walk()):
            if isinstance(node, Access) and node.kind.stores:
                for found in filter(None, map(footprint, node.parts)):
                    yield node.buffer, _for_some(found.active & within(_BYTE.term - found.address, 0, found.size))

    def _other_writers(self, body: list[Site]) -> Iterator[tuple[Buffer | None, Formula]]:
        for site in body:
            stmt = site.stmt
            if isinstance(stmt, tirx.BufferStore):
                yield scalar_buffers(self._func).get(identity(stmt.buffer)), TRUE
            elif isinstance(stmt, tirx.Evaluate) and isinstance(stmt.value, tirx.Call):
                for arg in stmt.value.args:
                    if isinstance(arg, tirx.Call) and (buffer := pointer_buffer(arg)) and arg.args[4].value & _WRITES:
                        yield buffer, _copied(stmt.value)
            elif not is_vector_function(stmt):
                for inner in site.bodies:
                    yield from self._other_writers(inner)


def _for_some(formula: Formula) -> Formula:
    """Close `formula` over everything but `_BYTE`."""
    copies = {var: var.copy() for var in formula.variables if var is not _BYTE}
    formula = formula.substitute({var: copy.term for var, copy in copies.items()})
    for copy in reversed(copies.values()):
        formula = exists(copy, formula)
    return formula


def _copied(call: Any) -> Formula:
    """The bytes that a call may write: the rows of a copy from global memory, or else all."""
    if call.op.name != "tl.ascend_copy_gm_to_ubuf":
        return TRUE
    pointer, _, _, rows, length, left, right, *_, pitch = call.args
    if not all(isinstance(arg, tirx.IntImm) for arg in (rows, length, left, right, pitch)) or left.value or right.value:
        return TRUE
    offset = tvm.arith.Analyzer().modular_set(pointer.args[2])
    start: Term = (Var().term * int(offset.coeff) + int(offset.base)) * (bits(pointer.args[0].dtype) // 8)
    row = Var(0, max(rows.value - 1, 0)).term * pitch.value
    return _for_some(within(_BYTE.term - start - row, 0, length.value))


def _zeroed_by(reduction: Reduction) -> str | None:
    """The masked instruction whose zeros go straight into a maximum or a minimum."""
    value, active, block = reduction.use
    name, zeroed = value.zeroed or ("", FALSE)
    if not zeros_may_win(name, reduction.name):
        return None
    return name if satisfiable(zeroed & active & block.guard & less(LANE.term, value.lanes)) else None


def zeros_may_win(masked: str, reduction: str) -> bool:
    """Whether the zeros that the instruction `masked` leaves in its inactive lanes can change a reduction."""
    return reduction.endswith("min") or reduction.endswith("max") and masked not in _NEVER_NEGATIVE


def padding_remark(reduction: str, span: Span, cause: str, related: tuple[Span, ...] = ()) -> Diagnostic:
    fix = "reduce under the tail mask, or select the reduction's identity into those lanes first"
    message = f"padding lanes reach this {reduction}"
    return Diagnostic("remark", "padding-in-reduction", span, message, cause, fix, related)
