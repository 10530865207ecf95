"""Expression nodes. Equal expressions are one object, so sharing and comparison cost nothing.

`lanes` is 0 for what the scalar unit can compute, 1 for a value that is the same in every lane but needs the
vector unit, 8 for one value per group of lanes, and 64, 128 or 256 for one value per lane. Build nodes with
`ir.build`, which simplifies them.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any

from tilelang_pto.arith.linear import Linear
from tilelang_pto.diagnostics import Span
from tilelang_pto.isa import types

_NOTHING: frozenset[Var] = frozenset()


class Expr:
    """A pure value. `lo` and `hi` bound an integer; `span` is the line that first computed it."""

    __slots__ = ("__weakref__", "args", "attr", "dtype", "form", "free", "hi", "is_const", "lanes", "lo", "op", "span")

    def __init__(self, op: str, args: tuple[Expr, ...], dtype: str, lanes: int, attr: Any, lo: Any, hi: Any) -> None:
        self.op = op
        self.is_const = op == "const"
        self.args = args
        self.dtype = dtype
        self.lanes = lanes
        self.attr = attr
        self.lo = lo
        self.hi = hi
        self.span: Span | None = None
        self.form: Linear[Expr] | None = None
        free = _NOTHING
        for arg in args:
            if not arg.free <= free:
                free = free | arg.free if free else arg.free
        self.free: frozenset[Var] = free

    def equals(self, value: float) -> bool:
        """Whether this is the constant `value`."""
        return self.is_const and self.attr == value


class Var(Expr):
    """A loop index, a value from outside the region, or the result of a `Read`."""

    __slots__ = ("name", "order")
    _counter = itertools.count()

    def __init__(self, name: str, dtype: str, lanes: int = 0, bounds: tuple[int, int] | None = None) -> None:
        super().__init__("var", (), dtype, lanes, None, *(bounds or types.value_range(dtype)))
        self.name = name
        self.order = next(Var._counter)
        self.free = frozenset((self,))

    def fresh(self) -> Var:
        return Var(self.name, self.dtype, self.lanes, (self.lo, self.hi))


class Computed(Var):
    """A value that the kernel's scalar code has computed, in which an integer may have wrapped."""

    __slots__ = ()


_INTERNED: weakref.WeakValueDictionary[Hashable, Expr] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


def _key(op: str, args: tuple[Expr, ...], dtype: str, attr: Any) -> Hashable:
    # The key holds identities, so that the table keeps no operand alive; hex() tells -0.0 from 0.0 and equates NaNs.
    return op, dtype, attr.hex() if isinstance(attr, float) else attr, *map(id, args)


def lookup(op: str, args: tuple[Expr, ...], dtype: str, attr: Any) -> Expr | None:
    """The node with these fields, if it exists."""
    return _INTERNED.get(_key(op, args, dtype, attr))


def intern(op: str, args: tuple[Expr, ...], dtype: str, lanes: int, attr: Any, bounds: tuple[Any, Any]) -> Expr:
    """The one node with these fields."""
    key = _key(op, args, dtype, attr)
    with _LOCK:
        node = _INTERNED.get(key)
        if node is None:
            node = _INTERNED[key] = Expr(op, args, dtype, lanes, attr, *bounds)
        return node


def postorder(
    roots: Iterable[Expr], done: Container[Expr] = (), enter: Callable[[Expr], bool] | None = None
) -> list[Expr]:
    """Each node under `roots` once, operands first. Nodes in `done`, or refused by `enter`, are left out whole."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack: list[Any] = list(roots)[::-1]  # None lies on top of a node whose operands are above it.
    while stack:
        node = stack.pop()
        if node is None:
            order.append(stack.pop())
        elif node not in seen and node not in done:
            seen.add(node)
            if enter is None or enter(node):
                stack += (node, None, *node.args[::-1])
    return order


def stamp(root: Expr, span: Span | None) -> Expr:
    """Record `span` on the nodes under `root` that have no line yet."""
    if span is not None and root.span is None and root.free:
        for node in postorder([root], enter=lambda node: node.span is None and bool(node.free)):
            node.span = span
    return root
