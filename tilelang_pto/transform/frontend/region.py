"""Imports one `SIMD_VF` block, and decides where each of its buffers lives."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import Span, collecting
from tilelang_pto.ir.region import Region
from tilelang_pto.ir.stmt import Block, Buffer, For, Verbatim, retarget, walk
from tilelang_pto.tir.regions import is_vector_code
from tilelang_pto.transform.analysis.coverage import coverage, same_stores_each_run
from tilelang_pto.transform.analysis.dependence import accesses, iterations_meet
from tilelang_pto.transform.analysis.legality import first_unwritten_read, uninitialized
from tilelang_pto.transform.frontend.declarations import declared
from tilelang_pto.transform.frontend.statements import Importer
from tilelang_pto.transform.frontend.storage import Storage, Surroundings


def _placed(body: Block, data: Any, storage: Storage) -> tuple[Block, Buffer]:
    """Make a buffer local if nothing passes through it into or out of the region, and check that it is written."""
    around, old, scope = storage.around, storage.buffers[data], storage.owner(data).scope()
    inside, filled = data in storage.inside, data in around.written_elsewhere - around.unset
    unwritten = (
        None if filled or scope == "local.var" else first_unwritten_read(body, old, around.repeats and not inside)
    )
    if unwritten and (inside or scope not in tir.UB_SCOPES or data in around.unset):
        raise uninitialized(unwritten)
    if old.space != "ub" or unwritten:  # Undefined UB is the simulator's to report.
        return body, old
    needs_old = (around.repeats or filled) and coverage(body, old).reads_old_contents
    if needs_old or old.live_out:
        new = old.but(live_out=old.live_out or around.repeats)
    else:
        new = old.but(space="local")
    return retarget(body, old, new), new


def _is_overwritten(body: Block, buffer: Buffer, sole_writer: bool) -> bool:
    """Whether nothing that `buffer` held before the region can be read after it."""
    covered = coverage(body, buffer)
    if covered.reads_old_contents:  # An element that is stored back unchanged loses both its load and its store.
        return False
    return covered.writes_all or (sole_writer and same_stores_each_run(body, buffer))


def _is_apart(body: Block, buffer: Buffer) -> bool:
    """Whether no two iterations of any parallel loop meet in `buffer`."""
    loops = (stmt for stmt in walk(body) if isinstance(stmt, For) and stmt.kind != "serial")
    return not any(iterations_meet(loop, uses, uses) for loop in loops if (uses := accesses(loop).get(buffer)))


def _imported(block: Any, around: Surroundings, span: Span) -> tuple[Block, Importer]:
    """Hand-written code pins the UB buffers around it where they are, except the region's own that it does not name."""
    found = tir.nodes(block)
    inside = {buffer.data: buffer for node in found if isinstance(node, tirx.SBlock) for buffer in node.alloc_buffers}
    hand_written = any(isinstance(node, tirx.Call) and is_vector_code(node) for node in found)

    def run(pinned: set[Any]) -> tuple[Block, Importer]:
        importer = Importer(Storage(around, inside, pinned), span, hand_written)
        return importer.body(block.body), importer

    pinned = {use.buffer.data for use in tir.accesses(found) if hand_written and use.buffer.scope() in tir.UB_SCOPES}
    if own := (pinned & inside.keys()) - set(tir.nodes(block, tirx.Var)):
        with collecting():
            body, importer = run(pinned)
        named = {buffer for stmt in walk(body) if isinstance(stmt, Verbatim) for buffer in stmt.buffers}
        pinned -= {data for data in own if importer.storage.buffers.get(data) not in named}
    return run(pinned)


def inputs_of(block: Any, around: Surroundings, span: Span) -> set[Any]:
    """The data variables of the buffers whose earlier contents a region may read."""
    with collecting():
        body, importer = _imported(block, around, span)
    return {data for data, buffer in importer.storage.buffers.items() if coverage(body, buffer).reads_old_contents}


def import_region(block: Any, around: Surroundings, span: Span) -> Region:
    body, importer = _imported(block, around, span)
    storage = importer.storage
    overwritten = set()
    for data in (data for data in storage.buffers if data not in storage.pinned):
        body, buffer = _placed(body, data, storage)
        scope = storage.owner(data).scope()
        if buffer.space == "local" and _is_apart(body, buffer):
            body = retarget(body, buffer, buffer := buffer.but(apart=True))
        if buffer.space == "ub":
            if _is_overwritten(body, buffer, data not in around.written_elsewhere):
                overwritten.add(buffer.in_bytes)
        else:
            body = declared(body, buffer, scope, importer.loops_around(data))
    lanes = int(block.annotations.get("tl.simdvf_lanes", 128))
    return Region(span, body, lanes, importer.parameters, frozenset(overwritten))
