"""The program under construction, and the stand-in modules that kernels call into."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

from tilelang_pto.mir.program import Block, Extent, Op, Program, Value

#: Far above any real kernel; a `static_range` that unrolls past it is a mistake.
MAX_OPERATIONS = 400_000
TOO_LONG = f"the kernel unrolls to more than {MAX_OPERATIONS:,} operations; use a device loop (range)"


class TraceError(Exception):
    """PTODSL or the assembler refuses a call. The loader adds the line."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise TraceError(message)


class Builder:
    """Appends operations to the innermost open block. `filename` marks the frames that belong to the kernel's text."""

    def __init__(self, program: Program, filename: str) -> None:
        self.program = program
        self.filename = filename
        self.blocks = [program.body]
        #: The operation that owns each open block but the first.
        self.owners: list[Op] = []
        self._homes: dict[Value, Block] = {}
        self._constants: dict[tuple[Any, str, Block, Extent | None], Value] = {}
        self._operations = 0

    def line(self) -> int:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename != self.filename:
            frame = frame.f_back
        return frame.f_lineno if frame else 0

    def inside(self, name: str) -> bool:
        return any(op.name == name for op in self.owners)

    def value(self, t: Any, op: Op | None = None, home: Block | None = None) -> Value:
        """A new value, usable while `home` is open; by default that is the current block."""
        value = Value(len(self.program.values), t, op)
        self.program.values.append(value)
        self._homes[value] = home or self.blocks[-1]
        return value

    def constant(self, number: int | float, t: Any, extent: Extent | None = None) -> Value:
        """A constant belongs to the block that makes it, so one that leaks out of a branch is caught."""
        key = (t, repr(number), self.blocks[-1], extent)
        if key not in self._constants:
            self._count()
            self._constants[key] = self.value(t)
            self._constants[key].const, self._constants[key].extent = number, extent
        return self._constants[key]

    def is_visible(self, value: Value) -> bool:
        return self._homes.get(value) in self.blocks

    def check_visible(self, value: Value) -> None:
        require(value in self._homes, "a value of another kernel is used here")
        if not self.is_visible(value):
            what = f"the value made on line {value.op.line}" if value.op else f"the constant {value.const}"
            raise TraceError(
                f"{what} is used outside its loop, branch or vector function; carry it out of a loop "
                "or branch, and pass it between vector functions through UB"
            )

    def _count(self) -> None:
        self._operations += 1
        require(self._operations <= MAX_OPERATIONS, TOO_LONG)

    def create(self, name: str, operands: Sequence[Value | None], attrs: dict[str, Any], types: Sequence[Any]) -> Op:
        """An operation that is not in a block yet."""
        self._count()
        op = Op(name, tuple(operands), {key: v for key, v in attrs.items() if v is not None}, self.line())
        for value in op.inputs:
            self.check_visible(value)
        op.results = tuple(self.value(t, op) for t in types)
        return op

    def emit(self, name: str, operands: Sequence[Value | None] = (), types: Sequence[Any] = (), **attrs: Any) -> Op:
        op = self.create(name, operands, attrs, types)
        self.blocks[-1].ops.append(op)
        return op

    def enter(self, op: Op, region: Block) -> None:
        self.blocks.append(region)
        self.owners.append(op)

    def leave(self) -> None:
        self.blocks.pop()
        self.owners.pop()


ACTIVE: ContextVar[Builder | None] = ContextVar("tilelang_pto.sim.builder", default=None)


def builder() -> Builder:
    active = ACTIVE.get()
    if active is None:
        raise TraceError("this call only works inside a @pto.jit function")
    return active


def aliased(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
    """`call`, whose last operation counts under `name` in a report."""

    def renamed(*args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        builder().blocks[-1].ops[-1].alias = name
        return result

    return renamed


_CUBE_WORDS = ("mad", "_l1", "_l0", "Gemm", "Fractal", "mixed_kernel", "cross_", "intra_")
NO_CUBE = "the cube core is not simulated: the simulator runs vector kernels only"


class Namespace:
    """A stand-in for one of PTODSL's modules."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if any(word in name for word in _CUBE_WORDS):
            raise UnknownNameError(f"{self.__name__}.{name} needs the cube, and {NO_CUBE}")
        raise UnknownNameError(f"{self.__name__}.{name} does not exist, or is not simulated")


class UnknownNameError(TraceError, AttributeError):
    """Also an `AttributeError`, so that a kernel can probe for a dialect with `hasattr`."""


def names(title: str, **members: Any) -> Namespace:
    namespace = Namespace(title)
    vars(namespace).update(members)
    return namespace


def by_name(*functions: Any) -> dict[str, Any]:
    return {function.__name__: function for function in functions}


def family(call: Callable[..., Any], *spellings: str) -> dict[str, Any]:
    """`call` under each name, which it gets as its first argument."""
    return {name: functools.partial(call, name) for name in spellings}
