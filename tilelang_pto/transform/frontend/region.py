"""Imports one `SIMD_VF` block, and settles where each of its buffers lives."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from tilelang_pto.diagnostics import Span, collecting
from tilelang_pto.ir import build
from tilelang_pto.ir.region import Region
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Ref, Stmt, Store, While, retarget, walk
from tilelang_pto.transform.analysis.coverage import coverage
from tilelang_pto.transform.analysis.dependence import accesses
from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.frontend.sharing import Sharing
from tilelang_pto.transform.frontend.statements import Importer
from tilelang_pto.transform.frontend.storage import Storage, Surroundings
from tilelang_pto.transform.legality import first_unwritten_read, uninitialized


def is_ours(block: Any) -> bool:
    """Whether a region has scalar code to vectorize. Any other is left to TileLang."""
    found = tir.nodes(block.body)
    if any(map(tir.needs_vectorizer, found)):
        return True
    return not any(map(tir.is_vector_code, found)) and any(isinstance(node, tirx.BufferStore) for node in found)


def _is_allocated_in(loop: For, buffer: Buffer) -> bool:
    """TIR does not say, but the source does: a use in the loop follows the allocation, and the loop's head does not."""
    uses = (stmt for stmt in walk(loop.body) if not stmt.blocks and buffer in accesses(stmt))
    return not tir.precedes(buffer.span, loop.span) and any(tir.precedes(buffer.span, use.span) for use in uses)


def _owns(loop: For, buffer: Buffer, is_variable: bool, sharing: Sharing) -> bool:
    """Whether each iteration of a `T.Parallel` loop that holds all uses of `buffer` is to have its own."""
    if is_variable and not any(loop.var in access.ref.index.free for access in accesses(loop)[buffer]):
        return not (tir.precedes(buffer.span, loop.span) and first_unwritten_read(loop.body, buffer, False))
    # Iterations that write apart need no copies. For those that plainly write first, the optimizer finds smaller ones.
    if buffer.apart or not _is_allocated_in(loop, buffer) or not coverage(loop.body, buffer).reads_old_contents:
        return False
    return sharing.writes_meet(loop, buffer) and not first_unwritten_read(loop.body, buffer, False)


def _declared(block: Block, buffer: Buffer, scope: str, sharing: Sharing) -> Block:
    """Declare a buffer in the innermost `T.Parallel` loop that owns it, or else at the top."""
    head: Block = (Declare(buffer.span, buffer),)
    if scope == "local.var" and coverage(block, buffer).reads_old_contents:
        head += (Store(buffer.span, Ref.of(buffer), build.const(0, buffer.dtype)),)

    def sink(stmts: Block) -> Block | None:
        users = [stmt for stmt in stmts if buffer in accesses(stmt)]
        if len(users) != 1:
            return None
        user = users[0]
        arms = [inner for inner in user.blocks if any(buffer in accesses(stmt) for stmt in inner)]
        if len(arms) != 1:
            return None
        inner = sink(arms[0])
        if inner is None and isinstance(user, For) and user.kind == "parallel":
            inner = (*head, *user.body) if _owns(user, buffer, scope in tir.VARIABLE_SCOPES, sharing) else None
        if inner is None:
            return None
        moved: Stmt = user.with_blocks(lambda old: inner if old is arms[0] else old)
        return tuple(moved if stmt is user else stmt for stmt in stmts)

    return sink(block) or (*head, *block)


def _same_stores_each_run(block: Block, buffer: Buffer) -> bool:
    """Whether constants alone decide which elements of `buffer` the block writes."""
    counters = {stmt.var for stmt in walk(block) if isinstance(stmt, For)}
    steering = [stmt for stmt in walk(block) if any(use.writes for use in accesses(stmt).get(buffer, ()))]
    exprs = [expr for stmt in steering for expr in (stmt.ref.exprs if isinstance(stmt, Store) else stmt.exprs)]
    return not any(isinstance(stmt, While) for stmt in steering) and all(expr.free <= counters for expr in exprs)


def _settled(body: Block, data: Any, storage: Storage) -> tuple[Block, Buffer]:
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
    return covered.writes_all or (sole_writer and _same_stores_each_run(body, buffer))


def _imported(block: Any, around: Surroundings, span: Span) -> tuple[Block, Importer]:
    found = tir.nodes(block)
    storage = Storage(around)
    for node in found:
        if isinstance(node, tirx.SBlock):
            storage.inside.update((buffer.data, buffer) for buffer in node.alloc_buffers)
    hand_written = [node for node in found if isinstance(node, tirx.Call) and tir.is_vector_code(node)]
    if hand_written:
        storage.pinned = {use.buffer.data for use in tir.accesses(found) if use.buffer.scope() in tir.UB_SCOPES}
    importer = Importer(storage, span, bool(hand_written))
    return importer.body(block.body), importer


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
        body, buffer = _settled(body, data, storage)
        scope = storage.owner(data).scope()
        if buffer.space == "local" and importer.sharing.is_apart(storage.buffers[data]):
            body = retarget(body, buffer, buffer := buffer.but(apart=True))
        if buffer.space == "ub":
            if _is_overwritten(body, buffer, data not in around.written_elsewhere):
                overwritten.add(buffer)
        else:
            body = _declared(body, buffer, scope, importer.sharing)
    lanes = int(block.annotations.get("tl.simdvf_lanes", 128))
    return Region(span, body, lanes, importer.parameters, frozenset(overwritten))
