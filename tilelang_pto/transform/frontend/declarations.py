"""Where a region's own buffers are declared. TIR lifts every allocation out of its loops."""

from __future__ import annotations

from collections.abc import Container

from tilelang_pto import tir
from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Var
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Loop, Ref, Stmt, Store
from tilelang_pto.transform.analysis.coverage import coverage, same_stores_each_run
from tilelang_pto.transform.analysis.dependence import accesses, iterations_meet
from tilelang_pto.transform.analysis.legality import first_unwritten_read


def unknown_site(name: str, span: Span) -> VectorizeError:
    return refusal(
        "unknown-allocation",
        span,
        f"the result depends on which loop allocates {name}, and that is not known",
        cause="the kernel was traced before tilelang_pto was imported, and TileLang does not keep the place",
        fix=f"import tilelang_pto before the kernel is defined, or set {name} where you allocate it",
    )


def declared(block: Block, buffer: Buffer, scope: str, around: Container[Var] | None) -> Block:
    """Declare a buffer in the innermost `T.Parallel` loop whose iterations each have their own, or else at the top.

    `around` has the variables of the loops that hold its allocation, where that is known.
    """
    head: Block = (Declare(buffer.span, buffer),)
    if scope == "local.var" and coverage(block, buffer).reads_old_contents:
        words = (Ref(buffer, build.const(word), buffer.dtype) for word in range(buffer.size))
        head += tuple(Store(buffer.span, word, build.const(0, buffer.dtype)) for word in words)

    def owns(loop: For, repeats: bool) -> bool:
        """`repeats`: a serial loop runs `loop` again, on what it may have left in the buffer."""
        uses, inside = accesses(loop)[buffer], around is not None and loop.var in around
        per_thread = scope in tir.VARIABLE_SCOPES and not any(loop.var in use.ref.index.free for use in uses)
        if per_thread and inside:
            return True
        # If the iterations plainly write first, `privatize` copies less.
        if not coverage(loop.body, buffer).reads_old_contents or first_unwritten_read(loop.body, buffer, False):
            return False
        if per_thread and not repeats and (around is None or scope == "local"):  # Only a race could tell.
            return True
        writes = [use._replace(reduction=None) for use in uses if use.writes]
        if buffer.apart or not iterations_meet(loop, writes, writes):
            return False
        if around is None and (repeats or same_stores_each_run((loop,), buffer)):
            raise unknown_site(buffer.name, buffer.span)
        return around is None or inside

    def sink(stmts: Block, repeats: bool) -> Block | None:
        users = [stmt for stmt in stmts if buffer in accesses(stmt)]
        if len(users) != 1:
            return None
        user = users[0]
        arms = [inner for inner in user.blocks if any(buffer in accesses(stmt) for stmt in inner)]
        if len(arms) != 1:
            return None
        parallel = isinstance(user, For) and user.kind == "parallel"
        renews = isinstance(user, For) and around is not None and user.var in around
        inner = sink(arms[0], not renews and (repeats or (isinstance(user, Loop) and not parallel)))
        if inner is None and isinstance(user, For) and parallel and owns(user, repeats):
            inner = (*head, *user.body)
        if inner is None:
            return None
        moved: Stmt = user.with_blocks(lambda old: inner if old is arms[0] else old)
        return tuple(moved if stmt is user else stmt for stmt in stmts)

    return sink(block, False) or (*head, *block)
