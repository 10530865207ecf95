"""Element-wise operations on whole tiles, for use inside `T.SimdVF` and `T.SimtVF`.

    tile.exp(y, x[:, :n], scale=0.5, bias=row_shift)
    tile.mul(y, y, weight)

An operand is a buffer, a slice or a scalar, and shapes broadcast to that of `dst` as in NumPy. Each call expands into
one plain `T.Parallel` loop, so the vectorizer fuses a chain of them like any other loops.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang_pto.tile.expand import expand
from tilelang_pto.tile.table import OPERATIONS

__all__ = sorted(OPERATIONS)


def _unary(name: str) -> Callable[..., None]:
    def operation(dst: Any, src: Any, bias: Any = None, scale: Any = None) -> None:
        expand(name, dst, src=src, bias=bias, scale=scale)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = f"`dst = {name}(src * scale + bias)`, for floats."
    return operation


def _binary(name: str) -> Callable[[Any, Any, Any], None]:
    def operation(dst: Any, a: Any, b: Any) -> None:
        expand(name, dst, a=a, b=b)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = f"`dst = {name}(a, b)`. Either operand may be a scalar."
    return operation


reciprocal = _unary("reciprocal")
sqrt = _unary("sqrt")
rsqrt = _unary("rsqrt")
exp = _unary("exp")
exp2 = _unary("exp2")
log2 = _unary("log2")
silu = _unary("silu")

add = _binary("add")
sub = _binary("sub")
mul = _binary("mul")
fdiv = _binary("fdiv")
maximum = _binary("maximum")
minimum = _binary("minimum")


def zero(dst: Any) -> None:
    """`dst = 0`."""
    expand("zero", dst)


def fill(dst: Any, value: Any) -> None:
    """`dst = value`."""
    expand("fill", dst, value=value)


def cast(dst: Any, src: Any) -> None:
    """`dst = src`, converted to the dtype of `dst` as by `T.cast`."""
    expand("cast", dst, src=src)


def fma(dst: Any, a: Any, b: Any, c: Any) -> None:
    """`dst = a * b + c`."""
    expand("fma", dst, a=a, b=b, c=c)


def select(dst: Any, condition: Any, a: Any, b: Any) -> None:
    """`dst = a` where `condition` is true or not zero, and `b` elsewhere."""
    expand("select", dst, condition=condition, a=a, b=b)
