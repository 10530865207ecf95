"""One entry for each tile operation: how its operands are read, its dtype rule, and its scalar expression."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any

from tilelang_pto.tir import tirx


class Read(enum.Enum):
    """How an operand is read."""

    LIKE_DST = enum.auto()
    """A tile of the dtype of `dst`, or a scalar that is converted to it."""
    MODIFIER = enum.auto()
    """The same, but optional, and a scalar keeps float32 precision."""
    ANY_DTYPE = enum.auto()
    CONDITION = enum.auto()
    """A bool or an integer."""


FLOATS = ("float",)
NUMBERS = ("float", "integer")
ALL = ("float", "integer", "bool")


def kind_of(dtype: Any) -> str:
    name = str(dtype)
    return "bool" if name == "bool" else "float" if "float" in name else "integer"


def widened(dtype: Any) -> str:
    return "float64" if dtype == "float64" else "float32"


def converted(value: Any, dtype: Any) -> Any:
    return value if value.dtype == dtype else tirx.Cast(dtype, value)


@dataclasses.dataclass(frozen=True)
class Operation:
    """`scalar` takes one element of each operand, by name. Its result is converted to the dtype of `dst`.

    Expressions are built from TIR's node classes, because its operators fold `x + 0.0` and so lose the sign of zero.
    """

    operands: Mapping[str, Read]
    kinds: tuple[str, ...]
    scalar: Callable[..., Any]
    needs_variable: bool = False


def _unary(function: Callable[[Any], Any], steps: int = 1) -> Operation:
    """Anything of more than one step runs in float32, so that a narrow result is rounded once."""

    def scalar(src: Any, bias: Any = None, scale: Any = None) -> Any:
        wide = widened(src.dtype)
        if scale is not None:
            src = tirx.Mul(converted(src, wide), converted(scale, wide))
        if bias is not None:
            src = tirx.Add(converted(src, wide), converted(bias, wide))
        return function(converted(src, wide) if steps > 1 else src)

    return Operation({"src": Read.LIKE_DST, "bias": Read.MODIFIER, "scale": Read.MODIFIER}, FLOATS, scalar)


def intrinsic(name: str) -> Callable[[Any], Any]:
    return lambda x: tirx.call_intrin(x.dtype, f"tirx.{name}", x)


def _silu(x: Any) -> Any:
    return tirx.Div(x, tirx.Add(tirx.const(1, x.dtype), intrinsic("exp")(-x)))


def _binary(node: Callable[[Any, Any], Any], kinds: tuple[str, ...] = NUMBERS) -> Operation:
    return Operation(dict.fromkeys("ab", Read.LIKE_DST), kinds, node, needs_variable=True)


OPERATIONS = {
    "reciprocal": _unary(lambda x: tirx.Div(tirx.const(1, x.dtype), x)),
    **{name: _unary(intrinsic(name)) for name in ("sqrt", "rsqrt", "exp", "exp2", "log2")},
    "silu": _unary(_silu, steps=3),
    "add": _binary(tirx.Add),
    "sub": _binary(tirx.Sub),
    "mul": _binary(tirx.Mul),
    "fdiv": _binary(tirx.Div, FLOATS),
    "maximum": _binary(tirx.Max),
    "minimum": _binary(tirx.Min),
    "zero": Operation({}, ALL, lambda: tirx.const(0, "int32")),
    "fill": Operation({"value": Read.LIKE_DST}, ALL, lambda value: value),
    "cast": Operation({"src": Read.ANY_DTYPE}, ALL, lambda src: src),
    "fma": Operation(
        dict.fromkeys("abc", Read.LIKE_DST), NUMBERS, lambda a, b, c: tirx.Add(tirx.Mul(a, b), c), needs_variable=True
    ),
    "select": Operation(
        {"condition": Read.CONDITION, "a": Read.LIKE_DST, "b": Read.LIKE_DST},
        ALL,
        lambda condition, a, b: tirx.Select(
            condition if condition.dtype == "bool" else tirx.NE(condition, tirx.const(0, condition.dtype)), a, b
        ),
    ),
}
