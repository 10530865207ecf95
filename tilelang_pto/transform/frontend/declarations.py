"""Where a region's own buffers are declared. TIR lifts every allocation out of its loops, so this is inferred."""

from __future__ import annotations

from tilelang_pto.ir import build
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Loop, Ref, Stmt, Store, walk
from tilelang_pto.transform.analysis.coverage import coverage, same_stores_each_run
from tilelang_pto.transform.analysis.dependence import accesses
from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.frontend.sharing import Sharing
from tilelang_pto.transform.legality import first_unwritten_read


def _is_allocated_in(loop: For, buffer: Buffer, repeats: bool) -> bool:
    """Told by the order of lines, where the allocation shares a function with the loop or with a use in it.

    Elsewhere it is assumed, unless the loop `repeats` on what it leaves there, or a race in it could be proved.
    """
    if tir.precedes(buffer.span, loop.span):
        return False
    uses = (stmt for stmt in walk(loop.body) if not stmt.blocks and buffer in accesses(stmt))
    if tir.precedes(loop.span, buffer.span) or any(tir.precedes(buffer.span, use.span) for use in uses):
        return True
    return not repeats and not same_stores_each_run((loop,), buffer)


def declared(block: Block, buffer: Buffer, scope: str, sharing: Sharing) -> Block:
    """Declare a buffer in the innermost `T.Parallel` loop whose iterations each have their own, or else at the top."""
    head: Block = (Declare(buffer.span, buffer),)
    if scope == "local.var" and coverage(block, buffer).reads_old_contents:
        head += (Store(buffer.span, Ref.of(buffer), build.const(0, buffer.dtype)),)

    def owns(loop: For, repeats: bool) -> bool:
        if scope in tir.VARIABLE_SCOPES and not any(loop.var in use.ref.index.free for use in accesses(loop)[buffer]):
            return not (tir.precedes(buffer.span, loop.span) and first_unwritten_read(loop.body, buffer, False))
        # Iterations that write apart need no copies. If they plainly write first, `privatize` copies less.
        if buffer.apart or not _is_allocated_in(loop, buffer, repeats):
            return False
        exposed = coverage(loop.body, buffer).reads_old_contents
        return exposed and sharing.writes_meet(loop, buffer) and not first_unwritten_read(loop.body, buffer, False)

    def sink(stmts: Block, repeats: bool) -> Block | None:
        users = [stmt for stmt in stmts if buffer in accesses(stmt)]
        if len(users) != 1:
            return None
        user = users[0]
        arms = [inner for inner in user.blocks if any(buffer in accesses(stmt) for stmt in inner)]
        if len(arms) != 1:
            return None
        parallel = isinstance(user, For) and user.kind == "parallel"
        inner = sink(arms[0], repeats or (isinstance(user, Loop) and not parallel))
        if inner is None and isinstance(user, For) and parallel and owns(user, repeats):
            inner = (*head, *user.body)
        if inner is None:
            return None
        moved: Stmt = user.with_blocks(lambda old: inner if old is arms[0] else old)
        return tuple(moved if stmt is user else stmt for stmt in stmts)

    return sink(block, False) or (*head, *block)
