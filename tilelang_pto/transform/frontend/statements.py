"""TIR statements to IR statements."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import Diagnostic, Span, refusal, report
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import (
    Block,
    Buffer,
    For,
    If,
    Read,
    Ref,
    Stmt,
    Store,
    Verbatim,
    While,
    declare,
    read,
    walk,
)
from tilelang_pto.isa import types
from tilelang_pto.tir.loops import bounded_count, is_expanded, rounds
from tilelang_pto.tir.regions import is_float_operation, is_vector_code, is_vector_type, needs_vectorizer
from tilelang_pto.tir.spans import assertion, macro_call, own_line, span_of
from tilelang_pto.transform.frontend import wide
from tilelang_pto.transform.frontend.builder import NestBuilder
from tilelang_pto.transform.frontend.storage import Storage, dtype_of
from tilelang_pto.transform.frontend.tile_calls import REDUCTIONS, TILE_CALLS, import_tile_call

MAX_SERIAL_NESTING = 14
"""PTODSL is Python, which nests 20 loops at most. The rest are left for vector loops and the kernel's own."""
INDEPENDENT = "pto.independent"
"""Annotates a loop whose iterations never meet, nor those of the loops inside it."""
_NO_EFFECT = ("tirx.assume", "tl.assume", "tirx.tvm_storage_sync")


@dataclass
class _Jumps:
    """The flags that stand for `break` and `continue` in one loop."""

    parallel: bool
    in_round: Ref
    alive: Ref
    count: int = 0
    breaks: bool = False


def _only_folds(value: Expr, old: Var, reduction: str) -> bool:
    """Whether `value` is `old` with other values folded into it by `reduction`."""
    while value is not old:
        holders = [arg for arg in value.args if old in arg.free]
        if value.op == "select":
            return old not in value.args[0].free and all(_only_folds(arm, old, reduction) for arm in value.args[1:])
        subtracts = (value.op, reduction) == ("sub", "add") and old in value.args[0].free
        converts = value.op == "cast" and types.is_float(value.dtype) == types.is_float(old.dtype)
        if len(holders) != 1 or not (value.op == reduction or subtracts or converts):
            return False
        value = holders[0]
    return True


def _needs_float_unit(node: Any) -> bool:
    """Whether `node` is a scalar operand with float arithmetic in it. A load may be an address, so it never is."""
    if not isinstance(node, tirx.PrimExpr) or isinstance(node, tirx.BufferLoad) or is_vector_type(node.dtype):
        return False
    found = tir.nodes(node)
    return any(map(is_float_operation, found)) and not any(map(is_vector_code, found))


class Importer(NestBuilder):
    """Imports the body of one region. `hand_written` says whether it has `T.vmi` or `T.simd` statements too."""

    def __init__(self, storage: Storage, span: Span, hand_written: bool) -> None:
        super().__init__(storage, span)
        self._hand_written = hand_written
        self._jumps: list[_Jumps] = []
        self._macro_pending = False
        self._counters: dict[Any, Var] = {}
        """The variable of each imported loop, by that of the TIR loop."""

    def loops_around(self, data: Any) -> set[Var] | None:
        """The variables of the loops that hold an allocation, where that is known."""
        if data not in self.storage.inside:
            return set()
        site = self.storage.around.sites.get(data)
        if site is None or not site.known:
            return None
        counters = (loop.stmt.loop_var for loop in site.loops if isinstance(loop.stmt, tirx.For))
        return {self._counters[var] for var in counters if var in self._counters}

    def body(self, node: Any) -> Block:
        with self._block() as block:
            self._statement(node)
        return tuple(block)

    def _line(self, node: Any) -> Span:
        """The user's line of `node`. A macro of TileLang's expands to copies in, the operation, and a copy out."""
        span = span_of(node)
        if isinstance(node, (tirx.BufferStore, tirx.Bind)):
            target = node.var if isinstance(node, tirx.Bind) else node.buffer
            span = own_line(node, span, self.span).assigning(str(target.name))
        if span.line or not isinstance(node, tirx.Evaluate):
            return span if span.line else self.span
        name = tir.call_name(node)
        main = name.endswith(("reduce", "cumsum", "cummax", "call_extern"))
        copies_in = name.endswith("copy") and node.value.args[1].args[0].buffer.name.endswith(("_frag", "scan_smem"))
        if self._macro_pending or not (main or copies_in):
            self._macro_pending = copies_in
            return self.span
        found = macro_call(node, self.span)
        self._macro_pending = copies_in and found is not None
        return found or self.span

    def _statement(self, node: Any) -> None:
        if node is None or isinstance(node, tirx.SeqStmt):
            self._sequence(tir.steps(node))
            return
        self.begin_statement(self._line(node))
        name = tir.call_name(node)
        if tir.is_block(node, tir.SIMT):
            raise self.unknown("T.SimtVF inside T.SimdVF")
        if isinstance(node, (tirx.AttrStmt, tirx.SBlock, tirx.SBlockRealize)):
            self._statement(*tir.bodies(node))
        elif self._hand_written and self._is_verbatim(node):
            self._verbatim(node)
        elif isinstance(node, tirx.Bind):
            if node.var.dtype.lanes == 1:  # A slice that is given a name binds a vector that nothing uses.
                self.bind(node.var, node.value)
        elif isinstance(node, tirx.BufferStore):
            self._assignment(node)
        elif isinstance(node, tirx.IfThenElse):
            self._branch(node)
        elif isinstance(node, tirx.For):
            self._for(node)
        elif isinstance(node, tirx.While):
            self._while(node)
        elif name in TILE_CALLS:
            import_tile_call(self, node.value)
        elif tir.is_jump(node):
            self._jump("break" in name)
        elif isinstance(node, tirx.Evaluate):
            if name and name not in _NO_EFFECT:
                raise self.unknown(tir.callee(node.value))
        elif isinstance(node, tirx.AssertStmt):
            self.span = assertion(self.span)
            raise self.unknown("assert")
        elif not isinstance(node, tirx.DeclBuffer):
            raise self.unknown(type(node).__name__)

    def _sequence(self, nodes: list[Any]) -> None:
        for position, node in enumerate(nodes):
            jumps = self._jumps[-1].count if self._jumps else 0
            self._statement(node)
            if self._jumps and self._jumps[-1].count > jumps and nodes[position + 1 :]:
                going = read(self.span, self._jumps[-1].in_round, self.out)
                with self._block() as rest, self.nest.branch(going):
                    self._sequence(nodes[position + 1 :])
                self.out.append(If(self.span, going, tuple(rest)))
                return

    def _assignment(self, node: Any) -> None:
        """A store. One that folds a value into a reducer of the older form is an update, and reads nothing."""
        if node.predicate is not None:
            raise self.unknown("a store with a predicate")
        start, value, indices = len(self.out), self.value(node.value), [self.index(index) for index in node.indices]
        reduction = REDUCTIONS.get(self.storage.around.reducers.get(node.buffer.data, ""))
        if reduction is not None and node.buffer.dtype.bits == 64:
            self._long_updates += 1
        elif reduction is not None:
            self.check_reducible(node.buffer)
            ref, value = self.ref(node.buffer, indices), self.narrowed(value)
            olds = [stmt for stmt in self.out[start:] if isinstance(stmt, Read) and stmt.ref.buffer is ref.buffer]
            if olds and all(old.ref.index is ref.index for old in olds):
                merged = build.Substitution({old.var: olds[0].var for old in olds})(value)
                if _only_folds(merged, olds[0].var, reduction):
                    self.out[start:] = [stmt for stmt in self.out[start:] if stmt not in olds]
                    term = build.Substitution({olds[0].var: build.identity(reduction, ref.dtype)})(merged)
                    self.store(node.buffer, indices, term, reduction)
                    return
        self.store(node.buffer, indices, value)

    def _branch(self, node: Any) -> None:
        condition = self.condition(node.condition)
        for stmt in self.out:
            if isinstance(stmt, Read) and stmt.ref.index.free & self._lane_values:
                self._lane_values.add(stmt.var)
        self.either(condition, *(functools.partial(self._statement, arm) for arm in tir.bodies(node)))

    def _round(self, node: Any, parallel: bool) -> _Jumps:
        """Import one iteration of a loop into the current block."""
        jumps = _Jumps(parallel, Ref.of(Buffer("in_round", "bool")), Ref.of(Buffer("alive", "bool")))
        self._jumps.append(jumps)
        if sum(not outer.parallel for outer in self._jumps) > MAX_SERIAL_NESTING:
            raise self._too_deep("serial loops", MAX_SERIAL_NESTING)
        span, body = self.span, self.body(node)
        self._jumps.pop()
        if jumps.count:
            declare(span, jumps.in_round.buffer, self.out, build.TRUE)
        self.out.extend(body)
        return jumps

    def _jump(self, breaks: bool) -> None:
        if not self._jumps or (breaks and self._jumps[-1].parallel):
            raise refusal(
                "break",
                self.span,
                "this statement leaves a T.Parallel loop or the T.SimdVF region",
                cause="lanes run at the same time, so there are no later iterations to skip",
                fix="put the work under an if, or use T.serial",
            )
        jumps = self._jumps[-1]
        jumps.count += 1
        jumps.breaks |= breaks
        self.out.extend(Store(self.span, flag, build.FALSE) for flag in (jumps.in_round, jumps.alive)[: 1 + breaks])

    def _for(self, node: Any) -> None:
        span, parallel = self.span, needs_vectorizer(node)
        may_end_early = not parallel and any("break" in tir.call_name(inner) for inner in tir.nodes(node.body))
        # A loop that is left with `break` may have any count. That of another is below 2**31.
        start, extent = self.index(node.min), self.count(bounded_count(rounds(node)) if may_end_early else rounds(node))
        first, step = self.value(node.min), build.const(1) if node.step is None else self.index(node.step)
        extent = build.floordiv(build.add(extent, build.sub(step, 1)), step)
        if "pto.tile" in node.annotations:
            report(Diagnostic("note", "tile", span, tir.text(node.annotations["pto.tile"])))
        outer = self._independent
        self._independent = outer or bool(node.annotations.get(INDEPENDENT, False))
        with self.loop(node.loop_var.name, extent, "parallel" if parallel else "serial") as var:
            index = build.add(start, build.mul(var, step))
            if types.bits(dtype := dtype_of(node.loop_var, span)) == 64:
                whole = wide.combined("add", wide.widen(first).as_type(dtype), wide.widen(build.mul(var, step)))
                self.values[node.loop_var] = whole._replace(low=index)
            else:
                self.values[node.loop_var] = build.cast(index, dtype)
            self.definitions[node.loop_var] = None
            with self.nest.branch(build.undef("bool") if may_end_early else build.TRUE):
                jumps = self._round(node.body, parallel)
        loop, self._independent = self.out.pop(), outer
        assert isinstance(loop, For)
        self._counters[node.loop_var] = loop.var
        if any(isinstance(stmt, Verbatim) for stmt in walk([loop])):
            registers = (use for use in tir.accesses(tir.nodes(node)) if self.storage.around.holds_vectors(use.buffer))
            indexed = any(not isinstance(index, tirx.IntImm) for use in registers for index in use.indices)
            loop = loop.but(kind="serial", expanded=indexed and extent.is_const and is_expanded(node))
        if jumps.breaks:
            declare(span, jumps.alive.buffer, self.out, build.TRUE)
            head: list[Stmt] = []
            alive = read(span, jumps.alive, head)
            loop = loop.with_blocks(lambda body: (*head, If(span, alive, body)))
        self.out.append(loop)

    def _while(self, node: Any) -> None:
        span, first = self.span, self.condition(node.condition)
        with self._block() as body, self.nest.branch(build.undef("bool")):
            jumps = self._round(node.body, False)
            self.begin_statement(span)
            if jumps.breaks:
                alive = read(span, jumps.alive, body)
                with self._block() as test:
                    test.append(Store(span, jumps.alive, self.condition(node.condition)))
                body.append(If(span, alive, tuple(test)))
            else:
                body.append(Store(span, jumps.alive, self.condition(node.condition)))
        declare(span, jumps.alive.buffer, self.out, first)
        self.out.append(While(span, tuple(body), jumps.alive.buffer))

    def _is_mine(self, node: Any) -> bool:
        """Whether `node` accesses a variable or fragment that the vectorizer keeps."""
        buffer = node.buffer
        scalar_local = buffer.scope() in tir.VARIABLE_SCOPES and not self.storage.is_outer_scalar(buffer)
        return not self.storage.around.holds_vectors(buffer) and (scalar_local or buffer.scope() in tir.FRAGMENT_SCOPES)

    def _is_verbatim(self, node: Any) -> bool:
        found = tir.nodes(node)
        if isinstance(node, (tirx.For, tirx.While, tirx.IfThenElse)):
            scalar_code = any(map(needs_vectorizer, found)) or any(map(self._is_mine, tir.accesses(found)))
            jumps = not isinstance(node, (tirx.For, tirx.While)) and any(map(tir.is_jump, found))
            return not scalar_code and not jumps and any(map(is_vector_code, found))
        if isinstance(node, tirx.BufferStore):
            return self.storage.around.holds_vectors(node.buffer)
        if tir.is_print(node) or tir.is_assertion(node):
            return True
        vector_value = isinstance(node, tirx.Bind) and not isinstance(node.value, tirx.BufferLoad)
        return (vector_value and is_vector_type(node.var.dtype)) or any(map(is_vector_code, found))

    def _verbatim(self, node: Any) -> None:
        """Keep a hand-written statement, with a placeholder for each scalar of ours that it uses."""
        operands: dict[Any, Expr] = {}
        floats = any(map(is_float_operation, tir.nodes(node)))

        def is_computed(use: Any) -> bool:
            return self._is_mine(use) if isinstance(use, tirx.BufferLoad) else floats and _needs_float_unit(use)

        def placeholder(use: Any) -> Any:
            if is_computed(use) or (isinstance(use, tirx.Var) and use in self.values):
                stand_in = tirx.Var("operand", str(use.dtype))
                operands[stand_in] = self.index(use) if use.dtype.bits == 64 else self.expr(use)
                return stand_in
            if tir.call_name(use) != "tirx.if_then_else" or not any(map(is_computed, tir.nodes(use))):
                return None
            test, *arms = use.args
            condition, parts = self.condition(test), [replaced(tirx.Evaluate(test)).value]
            for guard, arm in zip((condition, build.not_(condition)), arms, strict=True):
                with self.guarded(guard):
                    parts.append(replaced(tirx.Evaluate(arm)).value)
            return tirx.Call(use.dtype, use.op, parts)

        def replaced(stmt: Any) -> Any:
            return tirx.stmt_functor.ir_transform(stmt, placeholder, None)

        kept = replaced(node)
        self.vectors.update(bind.var for bind in tir.nodes(node, tirx.Bind) if is_vector_code(bind.value))
        in_ub = [use.buffer for use in tir.accesses(tir.nodes(kept)) if use.buffer.scope() in tir.UB_SCOPES]
        buffers = dict.fromkeys(self.storage.lookup(buffer, self.span) for buffer in in_ub)
        self.out.append(Verbatim(self.span, (kept, tuple(operands)), tuple(operands.values()), tuple(buffers)))
