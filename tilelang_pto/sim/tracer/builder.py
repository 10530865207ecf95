"""The program under construction, and the stand-in modules that kernels call into."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

from tilelang_pto.mir.builder import Attrs, Builder
from tilelang_pto.mir.program import Block, Extent, Op, Program, Value

#: Far above any real kernel; a `static_range` that unrolls past it is a mistake.
MAX_OPERATIONS = 400_000
TOO_LONG = f"the kernel unrolls to more than {MAX_OPERATIONS:,} operations; use a device loop (range)"
_VECTOR_CORE_WORK = ("vmi.", "simd.", "simt", "vecscope", "mem_bar", "mte_")


class TraceError(Exception):
    """PTODSL or the assembler refuses a call. The loader adds the line."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise TraceError(message)


class TraceBuilder(Builder):
    """Checks that each value is visible, and neither merges nor hoists. `filename` marks the kernel's own frames."""

    def __init__(self, program: Program, filename: str) -> None:
        super().__init__()
        self.program, self.filename = program, filename
        self.blocks, self.values = [program.body], program.values
        self._constants: dict[tuple[Any, str, Block, Extent | None], Value] = {}
        self._operations = 0
        #: The kind of core that runs the code being traced.
        self.core = "vector"

    def source_line(self) -> int:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename != self.filename:
            frame = frame.f_back
        return frame.f_lineno if frame else 0

    def inside(self, name: str) -> bool:
        return any(op.name == name for op in self.owners)

    def constant(self, number: int | float, t: Any, extent: Extent | None = None) -> Value:
        """A constant belongs to the block that makes it, so one that leaks out of a branch is caught."""
        key = (t, repr(number), self.blocks[-1], extent)
        if key not in self._constants:
            self._count()
            self._constants[key] = self.value(t)
            self._constants[key].const, self._constants[key].extent = number, extent
        return self._constants[key]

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

    def create(
        self, name: str, operands: Sequence[Any], attrs: Attrs, types: Sequence[Any], home: Block | None = None
    ) -> Op:
        self._count()
        if self.core == "cube" and name.startswith(_VECTOR_CORE_WORK):
            raise TraceError(f"{name.rpartition('.')[2]} runs on a vector core, and this is cube code")
        self.line = self.source_line()
        op = super().create(name, operands, {key: v for key, v in attrs.items() if v is not None}, types, home)
        for value in op.inputs:
            self.check_visible(value)
        return op

    def emit(self, name: str, operands: Sequence[Value | None] = (), types: Sequence[Any] = (), **attrs: Any) -> Op:
        return self.append(name, operands, attrs, types)


ACTIVE: ContextVar[TraceBuilder | None] = ContextVar("tilelang_pto.sim.builder", default=None)


def builder() -> TraceBuilder:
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


class Namespace:
    """A stand-in for one of PTODSL's modules."""

    def __init__(self, name: str, /, **members: Any) -> None:
        vars(self).update(members, __name__=name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise UnknownNameError(f"{self.__name__}.{name} does not exist, or is not simulated")


class UnknownNameError(TraceError, AttributeError):
    """Also an `AttributeError`, so that a kernel can probe for a dialect with `hasattr`."""


def by_name(*functions: Any) -> dict[str, Any]:
    return {function.__name__: function for function in functions}


def family(call: Callable[..., Any], *spellings: str) -> dict[str, Any]:
    """`call` under each name, which it gets as its first argument."""
    return {name: functools.partial(call, name) for name in spellings}
