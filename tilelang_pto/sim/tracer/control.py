"""Device loops, branches and vector functions, in their explicit forms. `ast_rewrite` is built on the same classes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tilelang_pto import isa
from tilelang_pto.mir.program import Block, Op, Value
from tilelang_pto.sim.tracer.builder import MAX_OPERATIONS, TOO_LONG, TraceError, builder, by_name, require
from tilelang_pto.sim.tracer.values import (
    I1,
    I32,
    INDEX,
    Traced,
    Unbound,
    coerce,
    condition,
    integer,
    is_literal,
    unwrap,
)

#: Values by the name that messages give them.
State = dict[str, Any]


def _is_placeholder(x: Any) -> bool:
    return x is None or isinstance(x, Unbound | isa.VType | isa.MaskType)


def _undefined(t: Any, block: Block, before: Op | None = None) -> Value:
    op = builder().create("undefined", (), {}, [t], block)
    block.ops.insert(len(block.ops) if before is None else block.ops.index(before), op)
    return op.results[0]


def _fitted(name: str, x: Any, t: Any) -> Value:
    """`x` as the value that a region gives back for a variable of type `t`."""
    if _is_placeholder(x):
        return _undefined(t, builder().blocks[-1])
    if isinstance(t, isa.ScalarType) and is_literal(x):
        return coerce(x, t)
    value = unwrap(x)
    if t == I1 and isinstance(value.type, isa.ScalarType):
        return condition(x)
    require(value.type == t, f"`{name}` is {t} on one path and {value.type} on another; it needs one type")
    builder().check_visible(value)
    return value


class OpenLoop:
    """A `for` or `while` under construction, with its carried values."""

    def __init__(self, op: Op, state: State) -> None:
        self.op = op
        self._parent = builder().blocks[-1]
        self._args = op.regions[0].args
        self._slots: dict[str, tuple[Value, Value]] = {}
        #: What each variable holds at the top of an iteration.
        self.state = dict(state)
        for name, x in state.items():
            if is_literal(x):
                t = I1 if isinstance(x, bool) else I32 if isinstance(x, int) else isa.ScalarType("f32")
                x = Traced(coerce(x, t))
            if isinstance(x, Traced):
                builder().check_visible(x.value)
                self.state[name] = Traced(self._carry(name, x.value))
            elif isinstance(x, isa.VType | isa.MaskType):
                self.state[name] = Traced(self._carry(name, _undefined(x, self._parent, op)))

    def _carry(self, name: str, initial: Value) -> Value:
        argument = builder().value(initial.type, self.op, self.op.regions[0])
        self._slots[name] = (initial, argument)
        return argument

    def enter(self, region: int = 0) -> None:
        """Open a region. The second is entered on top of the first, whose arguments it shares."""
        builder().enter(self.op, self.op.regions[region])

    def finish(self, state: State) -> State:
        """Close the loop, given the variables at the end of an iteration. Returns them as they are after it."""
        after = dict(state)
        for name, x in state.items():
            if name not in self._slots and isinstance(x, Traced) and x is not self.state.get(name):
                require(_is_placeholder(self.state.get(name)), f"`{name}` needs a typed value before the loop")
                self._carry(name, _undefined(x.type, self._parent, self.op))
        for name, (initial, argument) in self._slots.items():
            self.op.operands += (initial,)
            self._args.append(argument)
            self.op.regions[-1].results.append(_fitted(name, state.get(name, Traced(argument)), argument.type))
            self.op.results += (builder().value(argument.type, self.op, self._parent),)
            after[name] = Traced(self.op.results[-1])
        for _ in self.op.regions:
            builder().leave()
        return after


def counted_loop(start: Any, stop: Any, step: Any, state: State, **hints: Any) -> tuple[OpenLoop, Traced]:
    """Open a `for`, and return it with its index."""
    bounds = [integer(bound) for bound in (start, stop, step)]
    require(bounds[2].const is None or bounds[2].const > 0, "a device loop needs a positive step")
    op = builder().emit("for", bounds, **hints)
    op.regions = (Block(),)
    index = builder().value(INDEX, op, op.regions[0])
    op.regions[0].args.append(index)
    loop = OpenLoop(op, state)
    loop.enter()
    return loop, Traced(index)


class WhileLoop(OpenLoop):
    """Starts in its test; `test` moves on to the body."""

    def __init__(self, state: State, **attrs: Any) -> None:
        op = builder().emit("while", **attrs)
        args: list[Value] = []
        op.regions = (Block(args), Block(args))
        super().__init__(op, state)
        self.enter()

    def test(self, x: Any) -> None:
        self.op.regions[0].results.append(condition(x))
        self.enter(1)


class Branch:
    """An `if` under construction."""

    def __init__(self, test: Any) -> None:
        self.op = builder().emit("if", [condition(test)])
        self.op.regions = (Block(), Block())

    def arm(self, index: int) -> contextlib.AbstractContextManager[None]:
        return builder().within(self.op, self.op.regions[index])

    def merge(self, name: str, on: Any, off: Any) -> Any:
        """What a variable holds after the branch."""
        if on is off or (is_literal(on) and type(on) is type(off) and on == off):
            return on
        types = [x.type for x in (on, off) if isinstance(x, Traced)]
        if not types and (_is_placeholder(on) or _is_placeholder(off)):
            return off if _is_placeholder(on) else on
        require(types, f"`{name}` is a Python value in both arms of a run-time branch; give one a type with pto.const")
        t = I1 if I1 in types else types[0]
        for index, x in enumerate((on, off)):
            with self.arm(index):
                self.op.regions[index].results.append(_fitted(name, x, t))
        self.op.results += (builder().value(t, self.op),)
        return Traced(self.op.results[-1])


def if_then_else(test: Any, on: Callable[[], Any], off: Callable[[], Any]) -> Any:
    known = test.value.const if isinstance(test, Traced) else test
    if known is not None:  # The assembler folds a constant test before it looks for guarded accesses.
        return on() if known else off()
    branch, arms = Branch(test), []
    for index, make in enumerate((on, off)):
        with branch.arm(index):
            arms.append(make())
    return branch.merge("the conditional value", *arms)


class _ExplicitLoop:
    """`pto.for_`."""

    def __init__(self, start: Any, stop: Any, *, step: Any = 1, **hints: Any) -> None:
        self._bounds, self._hints = (start, stop, step), hints
        self._state: State = {}

    def carry(self, **state: Any) -> _ExplicitLoop:
        require(state, "carry(...) needs at least one value")
        self._state = state
        return self

    def __enter__(self) -> Any:
        self._loop, self.iv = counted_loop(*self._bounds, self._state, **self._hints)
        self._state, self._next = self._loop.state, None if self._state else State()
        return self if self._state else self.iv

    def update(self, **state: Any) -> None:
        require(state.keys() == self._state.keys(), f"update(...) must name exactly {', '.join(self._state)}")
        self._next = state

    def __exit__(self, kind: Any, *error: Any) -> None:
        if kind is None:
            require(self._next is not None, "a loop with carried values must call update(...)")
            self._final = self._loop.finish(self._next or {})

    def final(self, name: str) -> Any:
        return self._final[name]

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_state", ()):
            raise AttributeError(f"the loop carries no value named {name}")
        return self._state[name]


class _ExplicitBranch:
    """`pto.if_`."""

    def __init__(self, test: Any) -> None:
        self._branch = Branch(test)
        self._assigned: list[State] = [{}, {}]
        self._merged: State = {}

    def __enter__(self) -> _ExplicitBranch:
        return self

    @property
    def then_(self) -> Any:
        return self._branch.arm(0)

    @property
    def else_(self) -> Any:
        return self._branch.arm(1)

    def assign(self, **state: Any) -> None:
        regions, block = self._branch.op.regions, builder().blocks[-1]
        require(block in regions, "assign(...) belongs directly inside `then_` or `else_`")
        self._assigned[regions.index(block)].update(state)

    def __exit__(self, kind: Any, *error: Any) -> None:
        if kind is None:
            on, off = self._assigned
            require(on.keys() == off.keys(), "both arms must assign the same names")
            self._merged = {name: self._branch.merge(name, on[name], off[name]) for name in on}

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_merged", ()):
            raise AttributeError(f"the branch assigns no value named {name}")
        return self._merged[name]


@contextlib.contextmanager
def region(name: str, **attrs: Any) -> Iterator[Op]:
    """An operation with one region, which the `with` block fills."""
    op = builder().emit(name, **attrs)
    op.regions = (Block(),)
    with builder().within(op, op.regions[0]):
        yield op


@contextlib.contextmanager
def vecscope() -> Iterator[None]:
    require(builder().program.explicit, 'pto.vecscope needs @pto.jit(mode="explicit")')
    with region("vecscope"):
        yield


class DeviceRange:
    """`pto.range`, and the built-in `range` as the iterable of a rewritten loop."""

    def __init__(self, *bounds: Any, unroll: Any = None, unroll_factor: Any = None) -> None:
        require(1 <= len(bounds) <= 3, "range takes 1 to 3 arguments")
        require(unroll is None or unroll_factor is None, "unroll and unroll_factor exclude each other")
        self.start, self.stop, self.step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        self.hints = {"unroll": unroll, "unroll_factor": unroll_factor}

    def __iter__(self) -> Iterator[int]:
        raise TraceError("pto.range only works as the iterable of a `for` statement under ast_rewrite")


def const_expr(value: Any) -> bool:
    """As an annotation, marks a compile-time parameter; as a call, a compile-time condition."""
    return bool(value)


def static_range(*bounds: Any) -> range:
    steps = range(*bounds)
    require(not steps[MAX_OPERATIONS:], TOO_LONG)
    return steps


PTO = {
    **by_name(vecscope, const_expr, static_range),
    "for_": _ExplicitLoop,
    "if_": _ExplicitBranch,
    "range": DeviceRange,
}
TL = by_name(if_then_else)
