"""Reads the vector functions of a kernel's final TIR into the model."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilelang.ir import get_stmt_span

from tilelang_pto.arith.formulas import TRUE, Formula, at_most, equal, within
from tilelang_pto.arith.terms import ZERO, Term, Var, apply
from tilelang_pto.diagnostics import Span
from tilelang_pto.tir import LOOPS, is_jump, is_launch, tirx
from tilelang_pto.tir.outline import Outline, Site, walk
from tilelang_pto.tir.regions import is_vector_function
from tilelang_pto.tir.ub_buffers import identity, scalar_buffers
from tilelang_pto.transform.barriers.builder import Builder
from tilelang_pto.transform.barriers.expressions import Expressions, Register, shape_of
from tilelang_pto.transform.barriers.instructions import unknown_instruction
from tilelang_pto.transform.barriers.lanes import Edge, Value
from tilelang_pto.transform.barriers.model import LANE, Access, Block, Branch, Carry, Loop, Merge, Node

# A vector has at most four registers, so only values this short can be spread over them.
_SPREAD_LANES = (2, 4)


class BodyEnd(NamedTuple):
    """The place for a barrier after the last statement of a body."""

    owner: Site
    arm: int


def read_functions(outline: Outline) -> list[tuple[Site, Builder]]:
    outside = outline.walk(lambda site: not is_vector_function(site.stmt))
    holders = {up for site in outside if is_vector_function(site.stmt) for up in (*site.ancestors, site)}
    return list(_Reader(outline.root).functions(outline, holders)) if holders else []


def _counter(start: Term, stop: Term) -> Var:
    return Var(start.lo, max(start.lo, stop.hi - 1))


class _Reader(Expressions):
    def __init__(self, func: Any) -> None:
        super().__init__(scalar_buffers(func))

    def functions(self, outline: Outline, holders: set[Site]) -> Iterator[tuple[Site, Builder]]:
        """Around a function only the values of scalars matter, and the conditions that hold in each body."""
        conditions: dict[Site | None, list[Formula]] = {None: [TRUE]}
        for site in outline.walk(conditions.get):
            stmt, known, self.registers = site.stmt, conditions[site.parent][site.arm], {}
            if isinstance(stmt, tirx.Bind):
                self.names[identity(stmt.var)] = self.read(stmt.value)
            elif isinstance(stmt, tirx.AllocBuffer):
                self._allocate(stmt.buffer)
            elif is_vector_function(stmt):
                yield site, self._function(site, known)
            elif site in holders and isinstance(stmt, tirx.IfThenElse):
                condition = self.truth(stmt.condition)
                conditions[site] = [known & condition, known & ~condition]
            elif site in holders:
                conditions[site] = [known & self._enter(stmt)]

    def _enter(self, stmt: Any) -> Formula:
        """Declare what a statement outside any function declares, and return what holds inside it."""
        if isinstance(stmt, tirx.For):
            name, (start, stop, step) = stmt.loop_var, self._range(stmt)
        elif is_launch(stmt):
            name, start, stop, step = stmt.node.var, ZERO, self.read(stmt.value).term, lambda term: term
        else:
            for buffer in stmt.alloc_buffers if isinstance(stmt, tirx.SBlock) else ():
                self._allocate(buffer)
            return TRUE
        counter = _counter(start, stop).term
        self.names[identity(name)] = Value(self.builder.block, term=step(counter))
        return within(counter, start, stop)

    def _range(self, loop: Any) -> tuple[Term, Term, Any]:
        """The bounds of a counter that goes up by one, and the loop's variable as a function of it."""
        start, extent = self.read(loop.min).term, self.read(loop.extent).term
        if loop.step is None:
            return start, start + extent, lambda counter: counter
        step = self.read(loop.step).term
        return ZERO, apply("div", extent + step - 1, step), lambda counter: start + counter * step

    def _allocate(self, buffer: Any) -> None:
        if buffer.scope().startswith("local"):
            self.arrays[identity(buffer.data)] = buffer

    def _function(self, scope: Site, known: Formula) -> Builder:
        outer = self.builder
        inner = self.builder = Builder(known, itertools.count(next(outer.bits)))  # Functions share no bit set.
        self._body(scope)
        inner.finish()
        self.builder = outer
        return inner

    def _body(self, owner: Site, arm: int = 0) -> None:
        self._statements(owner.bodies[arm])
        self.builder.site = BodyEnd(owner, arm)
        Node(self.builder.block, self.builder.span, self.builder.site)

    def _statements(self, body: list[Site]) -> None:
        for site in body:
            stmt, builder = site.stmt, self.builder
            builder.site = site
            if span := get_stmt_span(stmt):
                builder.span = Span(span.source_name.name, span.line)
            match type(stmt).__name__:
                case "Bind":
                    self.names[identity(stmt.var)] = self.read(stmt.value)
                case "Evaluate" if is_jump(stmt):
                    for value in self.registers.values():
                        builder.use(value)
                case "Evaluate":
                    self.read(stmt.value)
                case "BufferStore":
                    self.store(stmt)
                case "AssertStmt":
                    self.read(stmt.condition)
                case "AllocBuffer":
                    self._allocate(stmt.buffer)
                case "IfThenElse":
                    self._branch(site)
                case "For" | "While":
                    self._loop(site)
                case "AttrStmt" | "SBlock" | "SBlockRealize":
                    if is_vector_function(stmt):
                        builder.barrier("VST_VLD", explicit=False)
                    self._enter(stmt)
                    self._statements(site.bodies[0])
                case kind if kind != "DeclBuffer":
                    raise unknown_instruction(builder, f"a TIR {kind} statement")

    @contextlib.contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        outer, self.builder.block = self.builder.block, block
        yield
        self.builder.block = outer

    def _written(self, site: Site) -> dict[Register, str]:
        """The registers that a statement may assign, with their types."""
        written: dict[Register, str] = {}
        for stmt in (inner.stmt for inner in walk([site])):
            if isinstance(stmt, tirx.AllocBuffer):
                self._allocate(stmt.buffer)
            elif target := self.written_register(stmt.value if isinstance(stmt, tirx.Evaluate) else stmt):
                buffer, index = target
                slots = [index.value] if isinstance(index, tirx.IntImm) else range(int(buffer.shape[0]))
                written |= {(identity(buffer.data), slot): str(buffer.dtype) for slot in slots}
        return written

    def _phi(self, dtype: str, like: Value) -> tuple[Value, list[int]]:
        """A register where paths meet, and its bits."""
        shape = shape_of(dtype)._replace(width=like.width)
        value = self.builder.value(shape, spread=shape.lanes in _SPREAD_LANES, in_ub=like.in_ub)
        bits = [next(self.builder.bits) for _ in value.deps]
        value.traced = True
        value.deps = tuple(1 << bit for bit in bits)
        return value, bits

    def _branch(self, site: Site) -> None:
        builder = self.builder
        condition = self.truth(site.stmt.condition)
        branch = Branch(builder.block, builder.span, site)
        written = self._written(site)
        before = {key: self.register(key, dtype) for key, dtype in written.items()}
        ends = []
        for side, holds in enumerate((condition, ~condition)):
            branch.blocks.append(Block(branch, holds))
            with self._inside(branch.blocks[-1]):
                self._body(site, side)
            ends.append({key: self.registers[key] for key in written})
            self.registers.update(before)
        for key, dtype in written.items():
            first, second = (end[key] for end in ends)
            value, bits = self._phi(dtype, first)
            value.edges = [Edge(end[key], block=arm) for end, arm in zip(ends, branch.blocks, strict=True)]
            value.buffer = first.buffer if first.buffer == second.buffer else None
            if first.term is not None and second.term is not None:
                value.term = apply("choose", condition.margin(), first.term, second.term)
            branch.merges += [Merge(bit, (_deps(first, k), _deps(second, k))) for k, bit in enumerate(bits)]
            self.registers[key] = self.symbolize(value, dtype)

    def _loop(self, site: Site) -> None:
        builder, stmt = self.builder, site.stmt
        count = len(builder.block.nodes)
        if isinstance(stmt, tirx.For):
            start, stop, step = self._range(stmt)
        else:
            self.read(stmt.condition)
            start, stop, step = ZERO, builder.declare(Var(0, runtime=True)), None
        tests_memory = step is None and any(isinstance(node, Access) for node in builder.block.nodes[count:])
        loop = Loop(builder.block, builder.span, site, _counter(start, stop), start, stop, _breaks(site), tests_memory)
        builder.declare(loop.var)
        if step is not None:
            self.names[identity(stmt.loop_var)] = Value(loop.body, term=step(loop.var.term))

        written = self._written(site)
        firsts = {key: self.register(key, dtype) for key, dtype in written.items()}
        strides = {} if loop.breaks else self._strides(site, written, firsts)
        rewinds: dict[Register, Term] = {}
        lost = [key for key, first in firsts.items() if first.in_ub and key not in strides]
        if lost and not loop.breaks and start.value is not None and stop.value is not None and stop.lo - start.lo > 1:
            # A pointer may move by another amount in the last iteration, as when it goes back for the next column.
            counters = Var(start.lo, stop.lo - 2), Var(stop.lo - 1, stop.lo - 1)
            early, final = (self._strides(site, written, firsts, step(counter.term)) for counter in counters)
            rewinds = {key: final[key] - early[key] for key in lost if key in early and key in final}
            strides |= {key: early[key] for key in rewinds}

        def carried(key: Register, iterations: Term, rewind: Term = ZERO) -> tuple[Value, list[int]]:
            first, dtype = firsts[key], written[key]
            value, bits = self._phi(dtype, first)
            if key in strides:
                assert first.term is not None
                value.term, value.buffer = first.term + strides[key] * iterations + rewind, first.buffer
                value.term = value.term if first.in_ub else shape_of(dtype).fit(value.term)
            self.registers[key] = self.symbolize(value, dtype)
            return value, bits

        with self._inside(loop.body):
            insides = {key: carried(key, loop.var.term - start) for key in written}
            if step is None and not tests_memory:
                loop.body.condition &= self.truth(stmt.condition)
            self._iteration(site)
        for key in written:
            first, following, (inside, inside_bits) = firsts[key], self.registers[key], insides[key]
            after, after_bits = carried(key, apply("max", stop - start, ZERO), rewinds.get(key, ZERO))
            inside.edges = [Edge(first, equal(loop.var.term, start)), Edge(following, back=loop)]
            last = TRUE if loop.breaks else equal(loop.var.term + 1, stop)
            after.edges = [Edge(first, at_most(stop, start)), Edge(following, last, block=loop.body)]
            for k, bits in enumerate(zip(inside_bits, after_bits, strict=True)):
                loop.carries.append(Carry(*bits, _deps(first, k), _deps(following, k)))

    def _iteration(self, site: Site) -> None:
        """A `while` tests again at the end of its body."""
        span = self.builder.span
        self._body(site)
        if isinstance(site.stmt, tirx.While):
            self.builder.span = span
            self.read(site.stmt.condition)

    def _strides(
        self, site: Site, written: dict[Register, str], firsts: dict[Register, Value], index: Term | None = None
    ) -> dict[Register, Term]:
        """The integers and pointers that each iteration moves by the same amount, from a trial reading of the body.

        With an `index`, that need only hold where the loop's variable has one of its values.
        """
        marks = {
            key: Var(runtime=True) for key, first in firsts.items() if first.term is not None and not first.is_mask
        }
        if not marks:
            return {}
        builder, registers = self.builder, self.registers
        trial = self.builder = Builder(TRUE, builder.bits)
        self.registers = {**registers, **{key: self.unknown(dtype, []) for key, dtype in written.items()}}
        # The product makes a vector's mark differ from lane to lane, so that a shuffle of it shows.
        starts = {key: mark.term * (LANE.term + 1 if firsts[key].lanes > 1 else 1) for key, mark in marks.items()}
        for key, term in starts.items():
            self.registers[key] = dataclasses.replace(firsts[key], term=term)
        loop_var = site.stmt.loop_var if isinstance(site.stmt, tirx.For) else None
        names = dict(self.names)
        if index is not None:
            self.names[identity(loop_var)] = Value(trial.body, term=index)
            trial.body.variables += index.variables
        elif loop_var is not None:
            self.names[identity(loop_var)] = self.unknown(str(loop_var.dtype), [])
        self._iteration(site)
        strides = {}
        for key, term in starts.items():
            end, first = self.registers[key], firsts[key]
            if end.term is not None and end.buffer == first.buffer:
                stride = end.term.substitute({marks[key]: ZERO})
                varies = any(var in trial.body.variables or var in marks.values() for var in stride.variables)
                if not varies and end.term in (term + stride, shape_of(written[key]).fit(term + stride)):
                    strides[key] = stride
        self.builder, self.registers, self.names = builder, registers, names
        return strides


def _deps(value: Value, register: int) -> int:
    """A mask may span more or fewer registers on another path, and then we claim no edge for it."""
    if value.is_mask:
        return 0
    return value.deps[register if len(value.deps) > 1 else 0]


def _breaks(site: Site) -> bool:
    own = walk(site.bodies[0], lambda inner: not isinstance(inner.stmt, LOOPS))
    return any(is_jump(inner.stmt) for inner in own)
