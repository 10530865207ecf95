"""TIR statements, translated into closures over `Lanes`."""

from __future__ import annotations

import collections
import functools
from typing import Any

import numpy as np
from tilelang import tvm

from tilelang_pto.diagnostics import Span
from tilelang_pto.interpreter import intrinsics, loops
from tilelang_pto.interpreter.cores import CORE, CUBE, VECTOR, Core, Launch
from tilelang_pto.interpreter.expressions import ELEMENT, Expressions
from tilelang_pto.interpreter.lanes import Fault, InterpreterError, Lanes, Slot, Statement
from tilelang_pto.interpreter.memory import Storage, Use
from tilelang_pto.interpreter.numerics import COMBINERS, vector_type
from tilelang_pto.interpreter.regions import MODES, Modes
from tilelang_pto.interpreter.subcores import Group, binds, counter
from tilelang_pto.tir import KERNEL, SIMT, call_name, is_assertion, is_launch, nodes, text, tirx
from tilelang_pto.tir.allocations import Allocation, allocations, reads_first
from tilelang_pto.tir.layouts import layout_offset, layout_size, ub_layouts
from tilelang_pto.tir.loops import rounds
from tilelang_pto.tir.outline import Outline
from tilelang_pto.tir.spans import span_of
from tilelang_pto.tir.tiles import is_cube_scope, is_shared_scalar_scope

_JUMPS = {"tirx.break_loop": loops.BROKE, "tl.loop_break": loops.BROKE, "tirx.continue_loop": loops.CONTINUED}
_TOO_DEEP = "selects or statements nest past Python's recursion limit here; name the parts, or flatten the nest"


def _nothing(lanes: Lanes) -> None:
    """A statement with no effect on any value."""


def _is_parallel(node: Any) -> bool:
    return isinstance(node, tirx.For) and node.kind == tirx.ForKind.PARALLEL


def _steps(node: Any) -> int:
    """What a statement adds to the clock, apart from the statements inside it."""
    if _is_parallel(node) or isinstance(node, tirx.Evaluate) and str(node.value.dtype) == "handle":
        return 10
    return 0 if isinstance(node, tirx.SeqStmt) else 1


class Statements:
    """Translates the body of one function."""

    def __init__(self, func: Any) -> None:
        self.expressions = Expressions(intrinsics.translate)
        self._func = func
        self._span = span_of(func)
        self._jumps = 0
        self._nests: list[tuple[loops.Nest, Any]] = []
        self._sites: dict[Storage, Allocation] = {}
        self._per_thread: set[Storage] = set()
        self._group: Group | None = None
        self._depth = 0
        self._clock = loops.Clock()

    def program(self) -> Statement:
        """The whole body. Call this after the parameters are bound."""
        body = self(self._func.body)
        mentions = collections.Counter(access.view.storage for access in self.expressions.accesses)
        for nest, loop in self._nests:
            nest.plan(mentions, functools.partial(self._may_own, loop))
        return body

    def _may_own(self, loop: Any, storage: Storage) -> bool:
        """Whether each iteration has a copy of a variable that only `loop` uses. In threads it is None.

        One that is allocated outside may have copies if they hold nothing but what the iteration itself wrote.
        """
        site = self._sites.get(storage)
        if loop is None or site is None or not site.known or any(loop.same_as(each.stmt) for each in site.loops):
            return True
        return reads_first(Outline(loop.body).top, site.buffer.data) is False and site.buffer.scope() == "local.var"

    def __call__(self, node: Any) -> Statement:
        """Translate one statement, so that a fault in it names its line, or else the nearest line around it."""
        outer = self._span
        self._span = span = span_of(node, outer)
        try:
            body = self._among_subcores(node, self._translate(node))
        except (Fault, RecursionError) as fault:
            raise _located(fault, span) from None
        self._span = outer
        clock, steps = self._clock, _steps(node)

        def run(lanes: Lanes) -> None:
            clock.steps += steps
            try:
                body(lanes)
            except (Fault, RecursionError) as fault:
                raise _located(fault, span) from None

        return run

    def _among_subcores(self, node: Any, body: Statement) -> Statement:
        if self._group and self._group.takes_turns(node):
            return lambda lanes: lanes[CORE].in_turn(lambda: body(lanes))
        if self._group and self._group.meets_before(node):
            return lambda lanes: (lanes[CORE].meet(), body(lanes))
        return body

    def _translate(self, node: Any) -> Statement:
        match node:
            case tirx.SeqStmt():
                return self._sequence(node)
            case tirx.Bind():
                return self._bind(node)
            case tirx.BufferStore():
                return self._store(node)
            case tirx.IfThenElse():
                return self._branch(node)
            case tirx.For() if binds(node, "blockIdx"):
                return self._grid(node)
            case tirx.For() | tirx.AttrStmt() if binds(node, "cthread"):
                return self._subcore_part(node)
            case tirx.For() if _is_parallel(node):
                return self._parallel(node)
            case tirx.For():
                return loops.serial(self._axis(node), self._loop_body(node), self._clock)
            case tirx.While():
                return self._while(node)
            case tirx.Stmt() if is_assertion(node):
                return intrinsics.assertion(self.expressions, node)
            case tirx.Evaluate():
                return self._evaluate(node.value)
            case tirx.SBlockRealize():
                return self(node.block)
            case tirx.SBlock():
                return self._block(node)
            case tirx.AttrStmt() if is_launch(node):
                return self._threads(node)
            case tirx.AttrStmt():
                return self(node.body)
            case tirx.AllocBuffer():
                return self.expressions.view(node.buffer).allocate
            case tirx.DeclBuffer():
                return _nothing
        raise Fault(f"the reference interpreter does not know the statement {type(node).__name__}")

    def _sequence(self, node: Any) -> Statement:
        steps = []
        for child in node.seq:
            before = self._jumps
            steps.append((self(child), self._jumps > before))

        def run(lanes: Lanes) -> None:
            for step, may_jump in steps:
                step(lanes)
                if may_jump:
                    remaining = loops.still_running(lanes)
                    if remaining is None:
                        return
                    lanes = remaining

        return run

    def _bind(self, node: Any) -> Statement:
        value, expressions = node.value, self.expressions
        if call_name(value) == "tl.launch_thread_idx":
            return _nothing
        # Pointers and slices are not values, and T.Persistent binds its indices ahead of the loop that they depend on.
        is_early = not all(map(expressions.is_declared, nodes(value, tirx.Var))) and not nodes(value, tirx.Let)
        if is_early or str(node.var.dtype) == "handle" or nodes(value, tirx.Ramp):
            expressions.inlined[node.var] = value
            return _nothing
        compute, slot = expressions(value), expressions.declare(node.var)
        if str(node.var.dtype) in ("int32", "int64"):
            expressions.ranges.update(node.var, expressions.ranges.const_int_bound(value), override=True)
        return lambda lanes: lanes.__setitem__(slot, compute(lanes))

    def _store(self, node: Any) -> Statement:
        expressions = self.expressions
        if update := self._reducer_update(node):
            return update
        value = expressions(node.value)
        view, offsets = expressions.element(node, Use.WRITE)
        length = vector_type(str(node.indices[-1].dtype))[1] if node.indices else 1

        def run(lanes: Lanes) -> None:
            if length > 1:
                lanes = loops.expand(lanes, ELEMENT, np.int32(0), np.int32(length))
            stored = value(lanes)
            view.write(lanes, offsets(lanes), stored)

        return run

    def _reducer_update(self, node: Any) -> Statement | None:
        """The older kind of reducer is updated by plain stores, `acc[i] = acc[i] + x`, from many iterations."""
        combiner = self.expressions.reducers.get(node.buffer.data)
        value = node.value
        if combiner is None or combiner != COMBINERS.get(type(value).__name__.lower()):
            return None
        for old, term in ((value.a, value.b), (value.b, value.a)):
            if tvm.ir.structural_equal(old, tirx.BufferLoad(node.buffer, node.indices)):
                return intrinsics.accumulation(self.expressions, old, term, combiner)
        return None

    def _branch(self, node: Any) -> Statement:
        condition, if_true = self.expressions(node.condition), self(node.then_case)
        if_false = _nothing if node.else_case is None else self(node.else_case)

        def run(lanes: Lanes) -> None:
            chosen = condition(lanes) != 0
            for arm, taken in ((if_true, chosen), (if_false, ~chosen)):
                if some := lanes.where(taken):
                    arm(some)

        return run

    def _evaluate(self, value: Any) -> Statement:
        if not isinstance(value, tirx.Call):
            return _nothing
        if value.op.name in _JUMPS:
            self._jumps += 1
            return loops.jump(_JUMPS[value.op.name])
        return self.expressions(value)

    def _axis(self, loop: Any) -> loops.Axis:
        expressions = self.expressions
        # A loop that TVM takes for empty may run, if its extent wraps. Its variable must not count as negative then.
        if not expressions.is_declared(loop.loop_var) and expressions.ranges.const_int_bound(loop.extent).max_value > 0:
            expressions.ranges.bind(loop.loop_var, tvm.ir.Range.from_min_extent(loop.min, loop.extent))
        step = 1 if loop.step is None else int(loop.step)
        return loops.Axis(expressions.declare(loop.loop_var), expressions(loop.min), expressions(rounds(loop)), step)

    def _loop_body(self, loop: Any) -> loops.Body:
        """A round starts by clearing the variables that it allocates."""
        before, run = self._jumps, self(loop.body)
        variables = (site for site in self._sites.values() if site.buffer.scope() == "local.var" and site.known)
        fresh = [site.buffer for site in variables if site.loops and loop.same_as(site.loops[-1].stmt)]
        views = [self.expressions.view(buffer) for buffer in fresh if buffer.dtype.lanes == 1]

        def cleared(lanes: Lanes) -> None:
            for view in views:
                # Otherwise it is yet to be allocated, or to be copied for the iterations of an inner loop.
                if view.storage.data.size and (view.storage.row is None or view.storage.row in lanes):
                    view.write(lanes, np.int64(0), np.int32(0))
            run(lanes)

        body = loops.Body(cleared if views else run, self._jumps > before)
        self._jumps = before
        return body

    def _while(self, node: Any) -> Statement:
        accesses, first = self.expressions.accesses, len(self.expressions.accesses)
        condition = self.expressions(node.condition)
        tested = {access.view.storage for access in accesses[first:]}
        body = self._loop_body(node)
        written = {access.view.storage for access in accesses[first:] if access.writes}
        return loops.repeat(condition, body, written if body.has_jumps or written & tested else (), self._clock)

    def _parallel(self, node: Any) -> Statement:
        axes: list[loops.Axis] = []
        variables, first_access = [], len(self.expressions.accesses)
        # An inner loop that loads its bounds does so in an iteration of the outer one, so it belongs to the body.
        while _is_parallel(node) and not (axes and any(nodes(x, tirx.BufferLoad) for x in (node.min, node.extent))):
            axes.append(self._axis(node))
            variables.append(node.loop_var)
            loop, node = node, node.body
        self._depth += 1
        body = self._loop_body(loop)
        self._depth -= 1
        has_registers = any(call.op.name.startswith("tl.vmi.") for call in nodes(node, tirx.Call))
        accesses = self.expressions.accesses[first_access:]
        nest = loops.Nest(axes, variables, body, accesses, self._depth == 0, has_registers)
        self._nests.append((nest, None if self.expressions.in_threads else loop))
        return nest

    def _lay_out(self, buffer: Any, layout: Any) -> None:
        names = [tirx.Var("index", "int64") for _ in buffer.shape]
        slots, view = list(map(self.expressions.declare, names)), self.expressions.view(buffer)
        offset = self.expressions(layout_offset(buffer, layout, [name.astype("int32") for name in names]))

        def locate(lanes: Lanes, indices: Any) -> Any:
            lanes = lanes.scope()
            lanes.values.update(zip(slots, indices, strict=True))
            return offset(lanes)

        view.layout = locate
        view.storage.least_bytes = max(view.storage.least_bytes, layout_size(buffer, layout) * view.bits // 8)

    def _grid(self, loop: Any) -> Statement:
        """The outermost loop over blocks. Each block is a group of cores, unless one core can do all its work."""
        accesses, first, launch = self.expressions.accesses, len(self.expressions.accesses), Slot("launch")
        self._group = group = Group(loop)

        def over_blocks(node: Any) -> Statement:
            if binds(node, "blockIdx") and isinstance(node, tirx.For):
                return loops.serial(self._axis(node), loops.Body(over_blocks(node.body), False), self._clock)
            body = self(node)

            def on(lanes: Lanes, core: Core) -> None:
                lanes = lanes.scope()
                lanes[CORE], lanes[MODES] = core, Modes()
                body(lanes)

            if len(group.roles) == 1 and not group.has_flags:
                return lambda lanes: on(lanes, Core())
            return lambda lanes: lanes[launch].add_group(group.roles, functools.partial(on, lanes))

        blocks = over_blocks(loop)
        scopes = {access.view.storage: access.view.scope for access in accesses[first:]}
        shared = {storage for storage, scope in scopes.items() if is_cube_scope(scope) or is_shared_scalar_scope(scope)}
        private = {storage for storage, scope in scopes.items() if scope != "global"} - shared

        def run(lanes: Lanes) -> None:
            lanes[launch] = Launch(private, shared)
            try:
                blocks(lanes)
                lanes[launch].finish()
            finally:
                lanes[launch].abandon()

        return run

    def _subcore_part(self, launch: Any) -> Statement:
        var, count = counter(launch)
        slot = self.expressions.declare(var)
        self.expressions.ranges.bind(var, tvm.ir.Range(0, count))
        body = self(launch.body)

        def run(lanes: Lanes) -> None:
            if lanes[CORE].index < count:
                lanes = lanes.scope()
                lanes.set_counter(slot, np.int32(lanes[CORE].index))
                body(lanes)

        return run

    def _block(self, node: Any) -> Statement:
        for key in ("reducer_info", "reducer_info_v2"):
            for data, info in node.annotations.get(key, {}).items():
                self.expressions.reducers[data] = COMBINERS[text(info["op"])]
        if node.name_hint == KERNEL:
            self._sites = {
                self.expressions.view(site.buffer).storage: site for site in allocations(Outline(node)).values()
            }
            for buffer, layout in ub_layouts(node).items():
                self._lay_out(buffer, layout)
        views = [self.expressions.view(buffer) for buffer in node.alloc_buffers]
        outer = self.expressions.in_threads
        self.expressions.in_threads = outer or node.name_hint == SIMT
        body = self(node.body)
        self.expressions.in_threads = outer
        other_part = {CUBE: VECTOR, VECTOR: CUBE}.get(node.name_hint)
        meets = node.name_hint == KERNEL and self._group and self._group.has_cube_work

        def run(lanes: Lanes) -> None:
            if other_part and lanes[CORE].kind == other_part:
                return
            lanes = lanes.scope()
            for view in views:
                view.allocate(lanes)
            if meets:  # The cube may write the UB of a core, which must have it by then.
                lanes[CORE].meet()
            body(lanes)

        return run

    def _threads(self, node: Any) -> Statement:
        """A `T.SimtVF` body. Unless something in it tells threads apart, one thread stands for all of them."""
        expressions, ids = self.expressions, []
        while is_launch(node):
            ids.append((expressions.declare(node.node.var), int(node.value)))
            node = node.body
        first_access, first_use = len(expressions.accesses), len(expressions.used)
        body = self(node)
        private = [access for access in expressions.accesses[first_access:] if access.view.is_private]
        telling: set[Slot] = {loops.THREAD, *(slot for slot, _ in ids)}
        if telling.isdisjoint(expressions.used[first_use:]) and self._per_thread.isdisjoint(
            access.view.storage for access in private
        ):
            return body
        written = {access.view.storage for access in private if access.writes}
        self._per_thread |= written
        return loops.threads(ids, written, body)


def _located(fault: Fault | RecursionError, span: Span) -> InterpreterError:
    message = _TOO_DEEP if isinstance(fault, RecursionError) else fault
    source = f"\n{span.line:5} | {span.text}" if span.text else ""
    return InterpreterError(f"{span}: {message}{source}")
