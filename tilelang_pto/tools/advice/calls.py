"""Lanes and access kinds of hand-written vector calls."""

from __future__ import annotations

from collections.abc import Iterator

from tilelang_pto import isa
from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.mir.program import Op, Program, Value
from tilelang_pto.tools.kernels import Kernel

_LOADS = ("vmi.vload", "vmi.vgather", "load")
_STORES = ("vmi.vstore", "vmi.vscatter", "store")
_MODES = {"brc": "uniform", "dintlv": "stride 2, by deinterleaving", "intlv": "stride 2, by interleaving"}
_SOURCES_OF_DATA = ("load", "vload", "vgather", "get_block_idx", "get_block_num")


def run_time_values(program: Program) -> set[Value]:
    """The values that may change with the kernel's arguments. Any that a loop or a branch yields counts as one."""
    found = set(program.params.values())
    for op in program.body.walk():
        follows = not found.isdisjoint(op.inputs)
        if op.regions or follows or op.bare_name in _SOURCES_OF_DATA or op.name.startswith("simd."):
            found.update(op.results)
        for region in op.regions:
            counts = op.name == "for" and found.isdisjoint(op.operands[0:3:2])
            found.update(region.args[1:] if counts else region.args)
    return found


def placement(op: Op) -> list[Value]:
    """The operands that decide which bytes an access touches; none for any other operation."""
    if op.name not in _LOADS + _STORES:
        return []
    data = (op.operands[0], op.attrs.get("second")) if op.name in _STORES else ()
    return [value for value in op.inputs if value not in data]


def _kind(op: Op, lanes: int) -> str:
    if op.bare_name in ("vgather", "vscatter"):
        return op.bare_name[1:]
    if op.attrs.get("dist_mode") in _MODES:
        return _MODES[op.attrs["dist_mode"]]
    if lanes == 1:
        return "one element"
    if "stride" in op.attrs or "block_stride" in op.attrs:
        return "strided rows"
    return "contiguous" if op.attrs["aligned"] else "contiguous, unaligned"


def describe(program: Program, kernel: Kernel) -> Iterator[Diagnostic]:
    run_time = run_time_values(program)
    for op in (op for scope in program.scopes() for op in scope.regions[0].walk() if op.name in _LOADS + _STORES):
        span, verb = kernel.span_of(op.line), "load" if op.name in _LOADS else "store"
        moved = (op.results or op.operands)[0].type
        if not isinstance(moved, isa.VType):
            yield Diagnostic("note", "access", span, f"{verb} of {moved.dtype}: on the scalar unit")
            continue
        kind = _kind(op, moved.lanes)
        yield Diagnostic("note", "access", span, f"{verb} of {moved.lanes} x {moved.dtype}: {kind}")
        if kind in ("gather", "scatter") and op.operands[-2] not in run_time:
            yield Diagnostic(
                "remark",
                kind,
                span,
                f"this {kind} is many times slower than a contiguous {verb}",
                "its offsets do not depend on data, so the layout alone calls for it",
                f"lay the buffer out in the order of the lanes, for example transposed, and use v{verb}",
            )
