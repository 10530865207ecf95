"""The operands of tile operations. Each is a `tl.region` call: its first element, its access mode, its extents."""

from __future__ import annotations

import math
from typing import Any

from tilelang import tvm

from tilelang_pto.tir import call_name, tirx

COPIES = ("tl.tileop.copy", "tl.tileop.ascend_copy")
GEMMS = ("tl.tileop.gemm", "tl.tileop.gemm_blockscaled")


def is_shared_scalar_scope(scope: str) -> bool:
    return scope.startswith("shared.ss")


def is_cube_scope(scope: str) -> bool:
    return scope.startswith(("shared.l1", "shared.l0"))


def is_tile(node: Any) -> bool:
    return call_name(node).endswith(".region")


def written(found: list[Any]) -> list[Any]:
    """The buffers that the stores and tiles among `found` write."""
    stores = [node.buffer for node in found if isinstance(node, tirx.BufferStore)]
    return stores + [node.args[0].buffer for node in found if is_tile(node) and int(node.args[1]) > 1]


def extents_of(tile: Any) -> list[Any]:
    return list(tile.args)[2:]


def _is_one(extent: Any) -> bool:
    return getattr(extent, "value", None) == 1


def long_axes(tile: Any) -> list[int]:
    """The axes that pair up between tiles: those of an extent other than 1."""
    return [axis for axis, extent in enumerate(extents_of(tile)) if not _is_one(extent)]


def _shapes(*tiles: Any) -> list[list[Any]]:
    return [[e for e in extents_of(r) if not _is_one(e)] if isinstance(r, tirx.Call) else [] for r in tiles]


def is_reshape(source: Any, target: Any) -> bool:
    """Whether two tiles have equally many elements in different shapes."""
    shapes = _shapes(source, target)
    if not all(shapes) or tvm.ir.structural_equal(*shapes):
        return False
    equal = tvm.arith.Analyzer().can_prove_equal
    same_shape = len(shapes[0]) == len(shapes[1]) and all(map(equal, *shapes))
    return not same_shape and bool(equal(*map(math.prod, shapes)))


def may_reshape(source: Any, target: Any) -> bool:
    """Whether run-time extents may give two operands of one rank equally many elements in different shapes."""
    shapes = _shapes(source, target)
    if len(shapes[0]) != len(shapes[1]) or len(shapes[0]) < 2 or tvm.ir.structural_equal(*shapes):
        return False
    holds = tvm.arith.Analyzer().can_prove

    def fits(tile: Any, other: list[Any]) -> list[bool]:
        extents, sizes = extents_of(tile), tile.args[0].buffer.shape
        return [holds(extents[a] <= n) or holds(sizes[a] <= n) for a, n in zip(long_axes(tile), other, strict=True)]

    unequal = sum(not holds(a == b) for a, b in zip(*shapes, strict=True))
    nested = all(fits(source, shapes[1])) or all(fits(target, shapes[0]))
    return unequal > 1 and not nested and not holds(math.prod(shapes[0]) != math.prod(shapes[1]))


def unstretched(source: Any, target: Any) -> tuple[Any, Any]:
    """The operands of a copy as they were written. TileLang stretches a whole buffer to a slice of another rank."""

    def cut(tile: Any) -> Any:
        pairs = zip(extents_of(tile), tile.args[0].buffer.shape, strict=True)
        return tirx.Call(tile.dtype, tile.op, [*list(tile.args)[:2], *(map(_at_most, pairs))])

    if len({len(shape) for shape in _shapes(source, target)} - {0}) < 2 or is_reshape(source, target):
        return source, target
    cuts = cut(source), cut(target)
    return cuts if is_reshape(*cuts) else (source, target)


def _at_most(pair: tuple[Any, Any]) -> Any:
    return min(pair, key=int) if all(isinstance(extent, tirx.IntImm) for extent in pair) else pair[0]


def transposed_axes(source: Any, target: Any) -> tuple[int, int]:
    """The axes of `source` that change places: the last two, but for one that an index picks, as in `x[:, k, :]`."""
    ones, last = list(map(_is_one, extents_of(source))), len(extents_of(source)) - 1
    kept = [axis for axis, size in enumerate(source.args[0].buffer.shape) if not ones[axis] or _is_one(size)]
    if len(kept) < 2 or ones[:-3:-1] == list(map(_is_one, extents_of(target)))[-2:]:
        return max(last - 1, 0), last
    return kept[-2], kept[-1]
