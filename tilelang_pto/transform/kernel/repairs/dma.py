"""The device's rules for the rows of a DMA, on a lowered kernel.

CANN's `asc_copy_gm2ub_align` and `asc_copy_ub2gm_align` take at most 4,095 rows. In UB the rows are either packed,
with no pad value between them, or a multiple of 32 bytes apart.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilelang import tvm
from tvm import tirx

from tilelang_pto import isa, tir
from tilelang_pto.tir.loops import walk_with_facts
from tilelang_pto.tir.outline import Outline, Site, outside_regions
from tilelang_pto.tir.ub_buffers import pointer_buffer

_MOST_ROWS = 4095
_ROWS_IN_A_PART = _MOST_ROWS // isa.BLOCK_BYTES * isa.BLOCK_BYTES
"""A multiple of 32, so that each part starts on a block in UB however long a row is."""
_ROWS, _LENGTH = 3, 4


class _Operands(NamedTuple):
    """Positions among a call's arguments."""

    ub: int
    ub_pitch: int
    gm: int
    gm_pitch: int
    pads: tuple[int, ...] = ()


_DMAS = {
    "tl.ascend_copy_gm_to_ubuf": _Operands(0, 10, 1, 9, (5, 6)),
    "tl.ascend_copy_ubuf_to_gm": _Operands(1, 7, 0, 6),
}


def is_pure_integer(value: Any) -> bool:
    return str(value.dtype).startswith(("int", "bool")) and not tir.nodes(value, (tirx.BufferLoad, tirx.Call))


def calls_with_facts(kernel: Outline, facts: tvm.arith.Analyzer) -> Iterator[Site]:
    """The calls that are statements outside regions. At each, `facts` knows the loops and branches around it."""
    sites = walk_with_facts(kernel.top, facts, outside_regions, is_pure_integer)
    return (site for site in sites if isinstance(site.stmt, tirx.Evaluate))


def _dmas(kernel: Outline) -> Iterator[tuple[Site, _Operands, tvm.arith.Analyzer]]:
    """The DMAs that may have several rows."""
    facts = tvm.arith.Analyzer()
    for site in calls_with_facts(kernel, facts):
        operands = _DMAS.get(tir.call_name(site.stmt))
        if operands and not facts.can_prove(site.stmt.value.args[_ROWS] <= 1):
            yield site, operands, facts


def badly_spaced(kernel: Any) -> dict[str, Any]:
    """The names of the UB buffers in which a DMA's rows may break the rule for their pitch, each with that pitch."""
    found = {}
    for site, operands, facts in _dmas(Outline(kernel)):
        args = site.stmt.value.args
        pitch, pads = args[operands.ub_pitch], [args[position] for position in operands.pads]
        packed = facts.can_prove_equal(pitch, args[_LENGTH]) and all(facts.can_prove_equal(pad, 0) for pad in pads)
        if not (packed or facts.can_prove_equal(pitch % isa.BLOCK_BYTES, 0)):
            pointer = args[operands.ub]
            found[(pointer_buffer(pointer) or pointer.args[1]).name] = pitch
    return found


def _advanced(pointer: Any, rows: Any, pitch: Any, dtype: str) -> Any:
    element, data, offset, *rest = pointer.args
    size = max(1, element.dtype.bits * element.dtype.lanes // 8)
    offset = offset.astype(dtype) + rows.astype(dtype) * (pitch.astype(dtype) // size)
    return tir.replace(pointer, args=[element, data, offset, *rest])


def _in_parts(operands: _Operands, stmt: Any) -> Any:
    args, rows = list(stmt.value.args), stmt.value.args[_ROWS]
    part = tirx.Var("part", rows.dtype)
    done = part * _ROWS_IN_A_PART
    args[operands.ub] = _advanced(args[operands.ub], done, args[operands.ub_pitch], "int32")
    args[operands.gm] = _advanced(args[operands.gm], done, args[operands.gm_pitch], "int64")
    args[_ROWS] = tirx.min(rows - done, _ROWS_IN_A_PART)
    copy = tirx.Evaluate(tir.replace(stmt.value, args=args))
    parts = tirx.ceildiv(rows, tirx.const(_ROWS_IN_A_PART, rows.dtype))
    return tirx.For(part, tirx.const(0, rows.dtype), parts, tirx.ForKind.SERIAL, copy)


def split_long_dmas(kernel: Any) -> Any:
    """Turn each DMA that may have too many rows into a loop of several."""
    outline, edits = Outline(kernel), {}
    for site, operands, facts in _dmas(outline):
        args = site.stmt.value.args
        buffer = pointer_buffer(args[operands.ub])
        room = isa.UB_BYTES if buffer is None else buffer.stop - buffer.start
        fit = -(-room // max(1, facts.const_int_bound(args[operands.ub_pitch]).min_value))
        if min(fit, facts.const_int_bound(args[_ROWS]).max_value) > _MOST_ROWS:
            edits[site] = functools.partial(_in_parts, operands)
    return outline.rebuild(edits)
