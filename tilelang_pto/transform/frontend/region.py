"""Imports one `SIMD_VF` block, and settles where each of its buffers lives."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from tilelang_pto.diagnostics import Span
from tilelang_pto.ir.region import Region
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Stmt, Store, While, retarget, walk
from tilelang_pto.transform.analysis.coverage import coverage
from tilelang_pto.transform.analysis.dependence import accesses
from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.frontend.statements import Importer
from tilelang_pto.transform.frontend.storage import Storage, Surroundings
from tilelang_pto.transform.legality import check_written_before_read


def is_ours(block: Any) -> bool:
    """Whether a region has scalar code to vectorize. Any other is left to TileLang."""
    found = tir.nodes(block.body)
    if any(map(tir.needs_vectorizer, found)):
        return True
    return any(map(tir.is_float_arithmetic, found)) and not any(map(tir.is_vector_code, found))


def _declared(block: Block, buffer: Buffer) -> Block:
    """Declare a variable in the innermost `T.Parallel` loop that holds all its uses: each iteration has its own."""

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
            indexed = any(user.var in access.ref.index.free for access in accesses(user)[buffer])
            inner = None if indexed else (Declare(buffer.span, buffer), *user.body)
        if inner is None:
            return None
        moved: Stmt = user.with_blocks(lambda old: inner if old is arms[0] else old)
        return tuple(moved if stmt is user else stmt for stmt in stmts)

    return sink(block) or (Declare(buffer.span, buffer), *block)


def _same_stores_each_run(block: Block, buffer: Buffer) -> bool:
    """Whether constants alone decide which elements of `buffer` the block writes."""
    counters = {stmt.var for stmt in walk(block) if isinstance(stmt, For)}
    steering = [stmt for stmt in walk(block) if any(use.writes for use in accesses(stmt).get(buffer, ()))]
    exprs = [expr for stmt in steering for expr in (stmt.ref.exprs if isinstance(stmt, Store) else stmt.exprs)]
    return not any(isinstance(stmt, While) for stmt in steering) and all(expr.free <= counters for expr in exprs)


def import_region(block: Any, around: Surroundings, span: Span) -> Region:
    found = tir.nodes(block)
    storage = Storage(around)
    for node in found:
        if isinstance(node, tirx.SBlock):
            storage.inside.update((buffer.data, buffer) for buffer in node.alloc_buffers)
    hand_written = [node for node in found if isinstance(node, tirx.Call) and tir.is_vector_code(node)]
    if hand_written:
        storage.pinned = {use.buffer.data for use in tir.accesses(found) if use.buffer.scope() in tir.UB_SCOPES}
    importer = Importer(storage, span, bool(hand_written))
    body = importer.body(block.body)

    overwritten = set()
    for data, buffer in storage.buffers.items():
        alone = data in storage.inside or not (data in around.read_elsewhere or data in around.written_elsewhere)
        if buffer in storage.fragments and alone:
            check_written_before_read(body, buffer, repeats=around.repeats and data not in storage.inside)
        if buffer.space == "ub" and data not in storage.pinned:
            covered = coverage(body, buffer)
            carried = around.repeats and covered.reads_old_contents
            if alone and not carried:
                old, buffer = buffer, buffer.but(space="local")
                body = retarget(body, old, buffer)
            elif carried and not buffer.live_out:
                old, buffer = buffer, buffer.but(live_out=True)
                body = retarget(body, old, buffer)
            sole_writer = data not in around.written_elsewhere and not covered.reads_old_contents
            if buffer.space == "ub" and (covered.writes_all or (sole_writer and _same_stores_each_run(body, buffer))):
                overwritten.add(buffer)
        if buffer.space != "ub":
            body = _declared(body, buffer) if buffer in storage.variables else (Declare(buffer.span, buffer), *body)
    lanes = int(block.annotations.get("tl.simdvf_lanes", 128))
    return Region(span, body, lanes, importer.parameters, frozenset(overwritten))
