"""Spellings that TileLang can lower inside `T.SimtVF`, where its own layout inference and printer do the work.

That printer has few functions, and short-vector forms for little but `+`, `-` and `*` and for pairs of float32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilelang_pto.tile.operands import Tile, provable
from tilelang_pto.tile.table import converted, intrinsic, kind_of
from tilelang_pto.tir import nodes, tirx

_PAIRWISE = (tirx.Call, tirx.Div, tirx.Max, tirx.Min)


def _wide(x: Any) -> Any:
    return converted(x, "float32") if x.dtype.bits < 32 else x


def _respell(node: Any) -> Any:
    if isinstance(node, tirx.Cast) and kind_of(node.value.dtype) == "float":
        return converted(_wide(node.value), node.dtype)
    if not isinstance(node, _PAIRWISE) or kind_of(node.dtype) != "float":
        return node
    if not isinstance(node, tirx.Call):
        return converted(type(node)(_wide(node.a), _wide(node.b)), node.dtype)
    name = node.op.name.removeprefix("tirx.")
    if name == "exp2":
        return converted(intrinsic("exp")(_wide(node.args[0]) * math.log(2)), node.dtype)
    if name == "log2":
        return converted(intrinsic("log")(_wide(node.args[0])) / math.log(2), node.dtype)
    return converted(intrinsic(name)(_wide(node.args[0])), node.dtype) if name in ("exp", "sqrt", "rsqrt") else node


def respelled(value: Any, operands: Sequence[Any]) -> Any:
    """`value` in terms that the printer knows. The user's own `operands` stay as they are."""

    def keep(node: Any) -> Any:
        return node if any(node.same_as(operand) for operand in operands) else None

    def visit(node: Any) -> Any:
        return _respell(node) if isinstance(node, tirx.PrimExpr) else None

    return tirx.stmt_functor.ir_transform(tirx.Evaluate(value), keep, visit).value


def needs_scalar_code(tiles: Sequence[Tile]) -> bool:
    """Whether a thread must take one element at a time, because some operand has no short-vector arithmetic."""
    target, *sources = (tile.buffer.dtype for tile in tiles)
    return kind_of(target) != "float" or any(dtype not in ("float32", "float16", "bfloat16") for dtype in sources)


def scalar_guard(index: Any) -> Any:
    """A condition that always holds. TileLang cannot tell, so it leaves the loop over `index` scalar."""
    return tirx.NE(index | 1, tirx.const(0, index.dtype))


def access_width(value: Any, tiles: Sequence[Tile]) -> int | None:
    """How many neighbouring elements a thread takes, or None to let TileLang take the most that it can."""
    sizes = [
        size for tile in tiles if tile.moving for size in (tile.extents[-1], tile.starts[-1], tile.buffer.shape[-1])
    ]
    if needs_scalar_code(tiles) or not all(provable((size % 2).equal(0)) for size in sizes):
        return 1
    if any(call.op.name == "tirx.rsqrt" for call in nodes(value, tirx.Call)):
        return 1
    return 2 if value.dtype.bits == 8 or any(nodes(value, kind) for kind in _PAIRWISE) else None


def sliced_fragment(target: Tile, tiles: Sequence[Tile]) -> Tile | None:
    """The operand, if any, that is part of a fragment and has an element for each one of `target`.

    A fragment has a layout only as a whole, so the loop covers all of this one, and skips what is outside the slice.
    """
    for tile in tiles:
        if tile.storage == "fragment" and len(tile.moving) == len(target.moving) > 0 and not tile.is_whole():
            return tile
    return None
