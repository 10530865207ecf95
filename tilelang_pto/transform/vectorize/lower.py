"""Vectorizes a region: tries the plans of each loop nest, and keeps the cheapest.

Before:  for i in parallel(100): if x[i] > 0: y[i] = x[i]
After:   v = x[0, 64 of 64];   y[0, 64 of 64, if v > 0] = v
         v = x[64, 36 of 64];  y[64, 36 of 64, if v > 0] = v
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.ir import build
from tilelang_pto.ir.evaluate import evaluate, spread
from tilelang_pto.ir.expr import Expr, Var, stamp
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
    While,
    clone,
    declare,
    loop_var,
    nodes,
    read,
    walk,
)
from tilelang_pto.isa import types
from tilelang_pto.isa.types import LANES
from tilelang_pto.transform.analysis import cost
from tilelang_pto.transform.analysis.dependence import accesses, is_pinned
from tilelang_pto.transform.vectorize import across
from tilelang_pto.transform.vectorize.addressing import Addressing
from tilelang_pto.transform.vectorize.halves import convert_in_halves
from tilelang_pto.transform.vectorize.nibbles import address_bytes
from tilelang_pto.transform.vectorize.plans import FOLDED_LANES, GROUPS, NoPlan, Plan, plans
from tilelang_pto.transform.vectorize.shapes import Shapes

_UNROLLED_TRIPS = 8
_UNROLLED_SIZE = 96
_MASKED_TRIPS = 16
"""A loop with a trip count per lane runs to its constant limit, if that is no more than this."""
_STATIC_CHUNKS = 8
"""A run-time extent of at most this many vectors gets a mask for each, and no loop."""


@dataclass(frozen=True)
class _Context:
    """The lanes that run a statement: the first `count` of `lanes`, and of those the ones where `mask` holds."""

    shapes: Shapes
    lanes: int = 1
    count: Expr = dataclasses.field(default_factory=lambda: build.const(1))
    mask: Expr = build.TRUE
    groups: int = 1
    scan: bool = False
    folds: bool = False

    def but(self, **changes: object) -> _Context:
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def under(self, condition: Expr) -> _Context:
        return self.but(mask=build.and_(self.mask, condition))

    @property
    def active(self) -> Expr:
        return self.mask if self.lanes == 1 else build.and_(build.first(self.count, self.lanes), self.mask)


def _shared_buffers(block: Block) -> set[Buffer]:
    """The buffers through which one loop passes values to another, or to itself in the next round."""
    leaves = [s for s in walk(block) if isinstance(s, For) and not any(isinstance(inner, Loop) for inner in s.flat)]
    users = Counter(buffer for leaf in leaves for buffer in accesses(leaf) if not buffer.is_register)
    written = {stmt.ref.buffer for stmt in walk(block) if isinstance(stmt, Store)}
    repeated = {
        buffer
        for stmt in walk(block)
        if isinstance(stmt, Loop) and getattr(stmt, "kind", "serial") == "serial"
        for buffer, uses in accesses(stmt).items()
        if len({use.writes for use in uses}) == 2
    }
    return {buffer for buffer, count in users.items() if buffer in written and (count > 1 or buffer in repeated)}


class _Vectorizer:
    def __init__(self, block: Block, preferred: int) -> None:
        self.notes: list[Diagnostic] = []
        self._preferred = preferred
        self._shared = _shared_buffers(block)
        self._substitute = build.Substitution()
        self._buffers: dict[Buffer, Buffer] = {}
        self._layouts: dict[Buffer, Callable[[Expr], Expr]] = {}
        self._accumulators: dict[Buffer, dict[int, Buffer]] = {}
        self._owners: dict[Buffer, int] = {}

    def block(self, block: Block, context: _Context) -> Block:
        out: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Declare):
                out.append(Declare(stmt.span, self._declare(stmt.buffer, context)))
            elif isinstance(stmt, Read):
                self._substitute.bind(stmt.var, self._read(stmt, context, out))
            elif isinstance(stmt, Store):
                self._store(stmt, context, out)
            elif isinstance(stmt, If):
                self._branch(stmt, context, out)
            elif isinstance(stmt, Loop):
                self._loop(stmt, context, out)
            else:
                out.append(stmt.map(self._substitute))
        return tuple(out)

    def _declare(self, old: Buffer, context: _Context) -> Buffer:
        """A register takes the lanes of its values; any other buffer gets a copy for each lane or group."""
        lanes = context.lanes
        new = (
            old.but(lanes=context.shapes.of(old))
            if old.is_register
            else old.but(size=old.size * lanes, home=old.home if lanes == 1 else None)
        )
        if not old.is_register and lanes == GROUPS:
            self._layouts[new] = lambda index: build.add(build.mul(build.lane(lanes), old.size), index)
        elif not old.is_register and lanes > 1:
            self._layouts[new] = lambda index: build.add(build.mul(index, lanes), build.lane(lanes))
        self._buffers[old], self._owners[new] = new, lanes
        return new

    def _ref(self, old: Ref, context: _Context) -> Ref:
        """An access as a uniform index and the offsets of the lanes."""
        buffer = self._buffers.get(old.buffer, old.buffer)
        if buffer.is_register:
            return Ref.of(buffer)
        index, mask = self._substitute(old.index), build.and_(context.mask, self._substitute(old.mask))
        if buffer in self._layouts:
            if types.itemsize(old.dtype) != types.itemsize(
                buffer.dtype
            ):  # The copies are laid out in its own elements.
                raise NoPlan
            index = self._layouts[buffer](index)
        if context.groups > 1:
            index = across.within_groups(index, context.lanes)
        offsets, uniform = build.address_form(index).split(lambda atom, _: atom.lanes > 1)
        if not offsets.terms:
            return Ref(buffer, build.from_linear(uniform), old.dtype, mask=build.and_(context.active, mask))
        return Ref(
            buffer,
            build.from_linear(uniform),
            old.dtype,
            context.lanes,
            context.count,
            mask,
            build.from_linear(offsets),
        )

    def _read(self, stmt: Read, context: _Context, out: list[Stmt]) -> Expr:
        ref = self._ref(stmt.ref, context)
        if ref.lanes == 1 and context.count.lo > 0 and context.mask is self._substitute(stmt.ref.mask) is build.TRUE:
            ref = ref.but(mask=build.TRUE)
        if context.lanes == GROUPS and ref.lanes > 1 and types.is_narrow(ref.dtype):
            raise NoPlan
        return read(stmt.span, ref, out)

    def _store(self, stmt: Store, context: _Context, out: list[Stmt]) -> None:
        ref, value, span, reduction = (
            self._ref(stmt.ref, context),
            self._substitute(stmt.value),
            stmt.span,
            stmt.reduction,
        )
        if ref.buffer.is_register and self._owners[ref.buffer] == context.lanes:
            if reduction:
                value = build.op(reduction, read(span, ref, out), value)
        elif reduction and ref.lanes == 1 and context.lanes > 1:
            self._collect(stmt, ref, value, context, out)
            return
        elif reduction:
            if ref.offsets is not None and not _distinct(ref):
                raise NoPlan
            value = build.op(reduction, read(span, ref, out), value)
        elif ref.buffer.is_register:
            if context.groups > 1 or context.lanes == GROUPS:
                raise NoPlan
            value = across.chosen(value, context.active, read(span, ref, out), context.lanes)
        elif ref.lanes == 1 and context.lanes > 1:
            if value.lanes <= 1 and context.mask.lanes <= 1:
                ref = ref.but(mask=build.and_(context.mask, build.lt(0, context.count)))
            else:
                ref = ref.but(lanes=context.lanes, count=context.count, mask=context.mask, offsets=build.ZERO)
        out.append(Store(span, ref, stamp(value, span)))

    def _collect(self, stmt: Store, ref: Ref, value: Expr, context: _Context, out: list[Stmt]) -> None:
        """A reduction update from every lane to one place."""
        span, reduction, lanes = stmt.span, stmt.reduction or "", context.lanes
        native = ("min", "max") if ref.dtype == "ui16" else () if types.is_narrow(ref.dtype) else ("add", "min", "max")
        if lanes == GROUPS or (lanes > LANES and reduction not in native):
            raise NoPlan
        value = stamp(build.select(context.active, value, build.identity(reduction, ref.dtype)), span)
        per_group = self._owners.get(ref.buffer) == GROUPS
        if ref.buffer in self._accumulators and not per_group:
            cell = self._accumulators[ref.buffer].setdefault(lanes, ref.buffer.but(lanes=lanes))
            out.append(Store(span, Ref.of(cell), value, reduction))
            return
        if per_group and reduction not in ("add", "min", "max"):
            raise NoPlan
        if not ref.buffer.is_register:
            ref = ref.but(mask=across.anywhere(context.active, lanes))
        old = read(span, ref, out)
        if context.scan:
            running = stamp(build.op(reduction, old, across.prefix(reduction, value)), span)
            out.append(Store(span, ref, build.permute(running, build.const(LANES - 1))))
            self._buffers[stmt.ref.buffer] = declare(span, ref.buffer.but(lanes=LANES), out, running).buffer
            return
        total = build.reduce(reduction, value, build.TRUE, lanes, GROUPS if per_group else 1)
        out.append(Store(span, ref, stamp(build.op(reduction, old, total), span)))

    def _branch(self, stmt: If, context: _Context, out: list[Stmt]) -> None:
        condition = self._substitute(stmt.condition)
        if condition.is_const:
            out += self.block(stmt.then if condition.attr else stmt.otherwise, context)
        elif stmt in context.shapes.masked:
            self._masked(stmt, condition, context, out)
        else:
            out.append(stmt.but(condition=condition).with_blocks(lambda arm: self.block(arm, context)))

    def _masked(self, stmt: If, condition: Expr, context: _Context, out: list[Stmt]) -> None:
        """Run both arms, each from the registers as they were, and select between their results."""
        changed = [
            self._buffers[b] for b, uses in accesses(stmt).items() if b.is_register and any(use.writes for use in uses)
        ]
        cells = [Ref.of(register) for register in changed if register.lanes >= condition.lanes]
        before = [read(stmt.span, cell, out) for cell in cells]
        out += self.block(stmt.then, context.under(condition))
        taken = [read(stmt.span, cell, out) for cell in cells]
        out += (Store(stmt.span, cell, value) for cell, value in zip(cells, before, strict=True))
        out += self.block(stmt.otherwise, context.under(build.not_(condition)))
        for cell, value in zip(cells, taken, strict=True):
            merged = build.select(condition, value, read(stmt.span, cell, out))
            out.append(Store(stmt.span, cell, stamp(merged, stmt.span)))

    def _loop(self, loop: Loop, context: _Context, out: list[Stmt]) -> None:
        """Lower a loop. The registers that it only updates collect in vectors, which are reduced once after it."""
        opened = {}
        for old, uses in accesses(loop).items() if context.lanes == 1 else ():
            kinds, register = {use.reduction for use in uses}, self._buffers.get(old, old)
            if old.is_register and len(kinds) == 1 and None not in kinds and register not in self._accumulators:
                opened[register], self._accumulators[register] = kinds.pop() or "", {}
        if isinstance(loop, While):
            lowered = self._while(loop, context)
        elif context.folds:
            assert isinstance(loop, For)
            lowered = self._folded(loop, context)
        else:
            assert isinstance(loop, For)
            if loop.ordered and loop.kind == "serial" and context.lanes == 1:
                self.notes += [] if _has_parallel_loop(loop) else [_in_order(loop)]
            choice = context.lanes < LANES and loop.kind != "serial" and not is_pinned(loop.body)
            lowered = (
                self._serial(loop, context)
                if not choice
                else self._best(loop, context)
                if context.lanes == 1
                else self._members(loop, context)
            )
        closing: list[Stmt] = []
        for register, reduction in opened.items():
            for lanes, cell in self._accumulators.pop(register).items():
                declare(loop.span, cell, out, build.identity(reduction, cell.dtype))
                total = build.reduce(reduction, read(loop.span, Ref.of(cell), closing), build.TRUE, lanes)
                total = build.op(reduction, read(loop.span, Ref.of(register), closing), total)
                closing.append(Store(loop.span, Ref.of(register), stamp(total, loop.span)))
        out += (*lowered, *closing)

    def _inner(self, body: Block, bindings: dict[Var, Expr], context: _Context, lanes: int | None = None) -> Block:
        """A copy of `body` with its loop variable bound, lowered in `context`."""
        copy = clone(body, bindings)
        return self.block(copy, context.but(shapes=Shapes(copy, lanes or context.lanes, context.shapes)))

    def _extent(self, loop: For, context: _Context) -> Expr:
        """A loop keeps to its limit only when it is meant to run, so one that is masked off must be held to it."""
        extent = self._substitute(loop.extent)
        meant = context.mask is build.TRUE and context.count.lo > 0
        return extent if meant or extent.lanes > 1 else build.minimum(extent, loop.limit)

    def _serial(self, loop: For, context: _Context) -> Block:
        extent = self._extent(loop, context)
        short = (
            loop.trips is not None
            and loop.trips <= _UNROLLED_TRIPS
            and loop.trips * cost.code_size(loop.body) <= _UNROLLED_SIZE
        )
        if context.lanes > 1 and short:
            return tuple(
                s for trip in range(loop.limit) for s in self._inner(loop.body, {loop.var: build.const(trip)}, context)
            )
        var = loop.var.fresh()
        self._substitute.bind(loop.var, var)
        body: list[Stmt] = []
        if extent.lanes > 1:
            self._masked(If(loop.span, build.TRUE, loop.body), build.lt(var, extent), context, body)
            longest = build.reduce("max", extent, context.active, context.lanes)
            extent = build.const(loop.limit) if loop.limit <= _MASKED_TRIPS else stamp(longest, loop.span)
        else:
            body += self.block(loop.body, context)
        return (For(loop.span, tuple(body), var, extent, expanded=loop.expanded),)

    def _while(self, loop: While, context: _Context) -> Block:
        """Repeat while any lane wants to, with the lanes that are done masked off."""
        span, flag = loop.span, Ref.of(self._buffers[loop.flag])
        if flag.buffer.lanes <= 1 and context.active is build.TRUE:
            return (While(span, self.block(loop.body, context), flag.buffer),)

        def wanted(into: list[Stmt]) -> Expr:
            return stamp(across.anywhere(build.and_(context.active, read(span, flag, into)), context.lanes), span)

        out: list[Stmt] = []
        body: list[Stmt] = []
        again = declare(span, Buffer("again", "bool", lanes=1), out, wanted(out))
        if flag.buffer.lanes > 1:
            self._masked(If(span, build.TRUE, loop.body), read(span, flag, body), context, body)
        else:
            body += self.block(loop.body, context)
        body.append(Store(span, again, wanted(body)))
        return (*out, While(span, tuple(body), again.buffer))

    def _best(self, loop: For, context: _Context) -> Block:
        """The cheapest way to run a loop whose iterations are independent."""
        outer, buffers = self.notes, {old: self._buffers[old] for old in accesses(loop) if old in self._buffers}
        choices: list[tuple[float, int, Block, list[Diagnostic]]] = []
        nested = _has_parallel_loop(loop)
        for plan in (*plans(loop, self._preferred, self._shared), None):
            if plan is None and choices and not nested and loop.limit > 2:
                break
            self.notes = []
            try:
                lowered = self._serial(loop, context) if plan is None else self._planned(plan, context, buffers)
                if (converted := convert_in_halves(address_bytes(lowered))) is None:
                    continue
                lowered = Addressing(self.notes).block(converted)
            except NoPlan:
                continue
            finally:
                self._buffers.update(buffers)
            if plan is None and not choices and not nested and loop.limit > 2:
                self.notes.append(_without_a_plan(loop))
            bias = 0.9 if plan and plan.lanes > LANES else 0.97 if plan is None else 1
            choices.append((cost.estimate(lowered) * bias, len(choices), lowered, self.notes))
        _, _, lowered, notes = min(choices)
        self.notes = outer + notes
        return lowered

    def _planned(self, plan: Plan, context: _Context, buffers: dict[Buffer, Buffer]) -> Block:
        loop, lanes, step, mixed, folds = plan
        extent = self._extent(loop, context)
        self.notes.append(_axis_note(plan))

        def chunk(start: Expr, count: Expr, width: int = lanes) -> Block:
            self._buffers.update(buffers)
            inner = context.but(lanes=width, count=build.minimum(count, min(step, width)), scan=loop.kind == "scan")
            return self._inner(loop.body, {loop.var: build.add(start, build.lane(width))}, inner.but(folds=folds))

        def masked_chunks(starts: range, width: int = lanes) -> Block:
            return tuple(
                s
                for at in starts
                for s in chunk(build.const(at), build.sub(build.minimum(extent, loop.limit), at), width)
            )

        if (
            loop.trips is None
            and (extent.lanes or loop.limit <= _STATIC_CHUNKS * step)
            and loop.limit <= 4 * _STATIC_CHUNKS * step
        ):
            return masked_chunks(range(0, loop.limit, step))
        rounds = build.floordiv(build.maximum(extent, 0), step)
        var = loop_var(loop.var.name, loop.limit // step)
        out: list[Stmt] = []
        if rounds.hi > 0:
            out.append(For(loop.span, chunk(build.mul(var, step), build.const(step)), var, rounds))
        done = build.mul(rounds, step)
        if loop.trips is None:
            left = build.floormod(build.maximum(extent, 0), step)
            if left.hi > 0:
                count = build.maximum(left, 1)
                out.append(If(loop.span, build.lt(0, left), chunk(done, count)))
        elif lanes == GROUPS or folds:
            rest = loop_var(loop.var.name, loop.trips % step)
            tail = loop.but(
                var=rest,
                extent=build.const(loop.trips % step),
                body=clone(loop.body, {loop.var: build.add(done, rest)}),
            )
            out += self.block((tail,), context.but(shapes=Shapes((tail,), 1, context.shapes))) if tail.trips else ()
        else:
            narrow = any(types.is_narrow(buffer.dtype) for buffer in accesses(loop))
            width = lanes if narrow and not mixed else LANES
            out += masked_chunks(range(done.attr, loop.trips, min(step, width)), width)
        return tuple(out)

    def _members(self, loop: For, context: _Context) -> Block:
        """A loop inside the 8 groups of a grouped plan: each group's iterations lie side by side."""
        lanes = GROUPS * loop.limit
        if context.mask.lanes > 1 or any(isinstance(stmt, Loop) for stmt in loop.flat):
            raise NoPlan
        inner = context.but(lanes=lanes, count=build.const(lanes), groups=GROUPS)
        return self._inner(loop.body, {loop.var: build.floormod(build.lane(lanes), loop.limit)}, inner)

    def _folded(self, loop: For, context: _Context) -> Block:
        """A loop of loads and reductions inside a plan that folds: the groups' iterations fill several vectors."""
        groups, body = context.lanes, tuple(stmt.map(self._substitute) for stmt in loop.body)
        if context.active is not build.TRUE or any(n.lanes > 1 and n.op in ("var", "first") for n in nodes(body)):
            raise NoPlan
        inner, out = context.but(lanes=FOLDED_LANES, count=build.const(FOLDED_LANES)), list[Stmt]()
        updates = [stmt for stmt in body if isinstance(stmt, Store)]
        values: list[list[Expr]] = []
        for start in range(0, groups * loop.limit, FOLDED_LANES):
            element = build.add(build.lane(FOLDED_LANES), start)
            group = functools.partial(build.at_lanes, lanes=groups, index=build.floordiv(element, loop.limit))
            values.append([])
            for stmt in clone((stmt.map(group) for stmt in body), {loop.var: build.floormod(element, loop.limit)}):
                if isinstance(stmt, Read):
                    self._substitute.bind(stmt.var, self._read(stmt, inner, out))
                elif isinstance(stmt, Store):
                    values[-1].append(self._substitute(stmt.value))
        for update, vectors in zip(updates, zip(*values, strict=True), strict=True):
            cell, reduction = self._ref(update.ref, context), update.reduction or ""
            if self._owners[cell.buffer] != groups or any(vector.lanes != FOLDED_LANES for vector in vectors):
                raise NoPlan
            total = build.op(reduction, read(update.span, cell, out), across.folded(reduction, list(vectors), groups))
            out.append(Store(update.span, cell, stamp(total, update.span)))
        return tuple(out)


def _has_parallel_loop(loop: For) -> bool:
    return any(isinstance(stmt, For) and stmt.kind != "serial" for stmt in loop.flat)


def _distinct(ref: Ref) -> bool:
    offsets = None if ref.offsets is None or ref.offsets.free else evaluate(ref.offsets)
    return offsets is not None and np.unique(spread(offsets, ref.lanes)[: ref.width]).size == ref.width


def _axis_note(plan: Plan) -> Diagnostic:
    loop, lanes, step, _, folds = plan
    message = (
        f"{lanes} groups of {loop.var.name} to a vector, each holding its inner loop"
        if lanes == GROUPS or folds
        else f"lanes run along {loop.var.name}: {min(step, loop.limit)} of {lanes}"
    )
    return Diagnostic("note", "lanes", loop.span, message, related=tuple(dict.fromkeys(s.span for s in loop.flat)))


def _one_at_a_time(loop: For) -> Diagnostic:
    return Diagnostic(
        "remark",
        "one-lane",
        loop.span,
        "this loop runs one iteration at a time",
        cause="its lanes could update the same element, and a scatter does not accumulate",
        fix="loop over the targets and compare, or reduce over an axis that the target index does not depend on",
    )


def _without_a_plan(loop: For) -> Diagnostic:
    if not any(buffer.packed or not buffer.gathers for buffer in accesses(loop)):
        return _one_at_a_time(loop)
    return dataclasses.replace(
        _one_at_a_time(loop),
        cause="4-bit elements can be neither gathered nor scattered",
        fix="let the innermost T.Parallel axis run along neighbouring 4-bit elements",
    )


def _in_order(loop: For) -> Diagnostic:
    return dataclasses.replace(
        _one_at_a_time(loop),
        cause="depending on the data, one iteration may read an element that another writes",
        fix='if that never happens, say so with T.Parallel(..., annotations={"pto.independent": True}); '
        "else, for a few targets, loop over them and compare",
    )


def vectorize(block: Block, preferred_lanes: int, notes: list[Diagnostic]) -> Block:
    """The vector form of `block`. The choices made are added to `notes`."""
    vectorizer = _Vectorizer(block, preferred_lanes)
    lowered = vectorizer.block(block, _Context(Shapes(block, 1)))
    notes += vectorizer.notes
    return Addressing(notes).block(address_bytes(lowered))
