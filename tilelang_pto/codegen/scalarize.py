"""Takes to the scalar unit what only it can do.

No instruction moves a lane to a scalar, so a uniform vector value that decides an address, a branch or a loop goes
through a word of UB. A scatter of bytes has no instruction either, and becomes a scalar loop.
"""

from __future__ import annotations

from tilelang_pto.diagnostics import Diagnostic, Span, report
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var, postorder, stamp
from tilelang_pto.ir.stmt import (
    Block,
    Buffer,
    Declare,
    For,
    If,
    Loop,
    Read,
    Ref,
    Stmt,
    Store,
    Verbatim,
    While,
    declare,
    loop_var,
    read,
    walk,
)
from tilelang_pto.isa import types
from tilelang_pto.isa.types import LANES

_SCALAR_ARITHMETIC = ("add", "sub", "mul", "neg", "min", "max", "floordiv", "floormod")


def _scalar(span: Span, root: Expr, out: list[Stmt], done: dict[Expr, Expr]) -> Expr:
    """`root` on the scalar unit. Integer arithmetic is redone there, which keeps an address's alignment provable."""

    def stays_scalar(node: Expr) -> bool:
        return node.dtype == "si32" and node.op in _SCALAR_ARITHMETIC

    def fetch(node: Expr) -> Expr:
        if node.lanes and node not in done:
            dtype = "si32" if node.dtype == "bool" else node.dtype
            word = Ref(Buffer("scalar", dtype, 1, "local", span=span), build.ZERO, dtype)
            var = Var("scalar", dtype, 0, (node.lo, node.hi))
            out.extend(
                [
                    Declare(span, word.buffer),
                    Store(span, word, stamp(build.cast(node, dtype), span)),
                    Read(span, var, word),
                ]
            )
            done[node] = build.cast(var, node.dtype)
        return done.get(node, node)

    for node in postorder([root], done, lambda node: node.lanes > 0 and stays_scalar(node)):
        done[node] = build.rebuild(node, tuple(map(fetch, node.args)))
    return fetch(root)


def _byte_scatter(stmt: Store, out: list[Stmt]) -> None:
    span, ref = stmt.span, stmt.ref
    assert ref.offsets is not None
    staging = Buffer("scatter", "si32", 2 * LANES, "local", span=span)
    targets = build.select(ref.active, build.add(ref.offsets, ref.index), -1)
    values = build.select(ref.active, build.cast(build.bitcast(stmt.value, "ui8"), "si32"), 0)
    out.append(Declare(span, staging))
    for start, vector in ((0, targets), (LANES, values)):
        out.append(
            Store(span, Ref(staging, build.const(start), "si32", LANES, build.const(LANES)), stamp(vector, span))
        )
    lane, body, write = loop_var("lane", ref.width), list[Stmt](), list[Stmt]()
    target = read(span, Ref(staging, lane, "si32"), body)
    byte = read(span, Ref(staging, build.mul(build.add(lane, LANES), 4), "ui8"), write)
    write.append(Store(span, Ref(ref.buffer, target, "ui8"), byte))
    out.append(For(span, (*body, If(span, build.le(0, target), tuple(write))), lane, build.const(ref.width)))
    report(
        Diagnostic(
            "remark",
            "byte-scatter",
            span,
            f"this store to {ref.buffer.name} runs one lane at a time",
            cause="the machine cannot scatter 8-bit elements",
            fix=f"loop over the elements of {ref.buffer.name} and gather, or scatter to a 16- or 32-bit buffer",
        )
    )


def _fetch_before(loop: Loop, out: list[Stmt], done: dict[Expr, Expr]) -> None:
    """A fetch costs two barriers, so hand-written code in a loop gets its unchanging scalars ahead of it."""
    inside = list(walk([loop]))
    varying = {stmt.var for stmt in inside if isinstance(stmt, (Read, For))}
    for stmt in (stmt for stmt in inside if isinstance(stmt, Verbatim)):
        for operand in stmt.operands:
            if operand.lanes and operand.free.isdisjoint(varying):
                _scalar(stmt.span, operand, out, done)


def scalarize(block: Block, known: dict[Expr, Expr] | None = None) -> Block:
    out: list[Stmt] = []
    done = dict(known or {})
    for stmt in block:
        span = stmt.span
        if isinstance(stmt, Store) and stmt.ref.buffer.is_register and not stmt.ref.buffer.lanes:
            stmt = stmt.but(value=_scalar(span, stmt.value, out, done))
        elif isinstance(stmt, (Read, Store)) and not stmt.ref.indexed:
            stmt = (
                stmt.but(ref=stmt.ref.but(index=_scalar(span, stmt.ref.index, out, done)))
                if stmt.ref.index.lanes
                else stmt
            )
        elif isinstance(stmt, (If, For, Verbatim)):
            stmt = stmt.map(lambda expr, span=span: _scalar(span, expr, out, done))  # type: ignore[misc]
        if isinstance(stmt, Loop):
            _fetch_before(stmt, out, done)
        if isinstance(stmt, While) and stmt.flag.lanes:
            flag, again, body = Ref.of(stmt.flag), stmt.flag.but(lanes=0), list(scalarize(stmt.body, done))
            declare(span, again, out, _scalar(span, read(span, flag, out), out, {}))
            body.append(Store(span, Ref.of(again), _scalar(span, read(span, flag, body), body, {})))
            out.append(While(span, tuple(body), again))
        elif isinstance(stmt, Store) and stmt.ref.indexed and types.itemsize(stmt.ref.dtype) == 1:
            _byte_scatter(stmt, out)
        else:
            out.append(stmt.with_blocks(lambda inner: scalarize(inner, done)))
    return tuple(out)
