"""Local arrays that are viewed as another type. The PTO printer would convert the values, and miscount the elements.

Such an array becomes one of unsigned integers, as wide as its narrowest view.

Before:  pair: float16[2];  word = view(pair, uint32)[0]
After:   pair: uint16[2];   word = uint32(pair[0]) | uint32(pair[1]) << 16
"""

from __future__ import annotations

import math
from typing import Any

from tilelang.ir import get_stmt_span

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline
from tilelang_pto.transform.kernel.printable.short_vectors import with_printable_vectors


def _element(dtype: Any) -> str:
    return str(dtype.with_lanes(1))


def _homes(kernel: Any) -> dict[Any, Any]:
    """The array of integers that replaces each viewed one, by its data."""
    outline, homes = Outline(kernel), {}
    for array in (site.stmt.buffer for site in outline.allocations("local", "local.fragment")):
        uses = outline.accesses_to(array)
        dtypes = [array.dtype, *(use.node.buffer.dtype for use in uses)]
        if len(set(map(_element, dtypes))) > 1 and not any(use.site.in_region(tir.SIMD) for use in uses):
            bits = min(dtype.bits for dtype in dtypes)
            count = math.prod(map(int, array.shape)) * array.dtype.lanes * array.dtype.bits // bits
            homes[array.data] = tirx.decl_buffer((count,), f"uint{bits}", array.name, scope="local")
    return homes


def _places(use: Any, home: Any) -> Any:
    """The elements of `home` that an access covers."""
    index, dtype = use.indices[0], use.buffer.dtype
    each = dtype.lanes * dtype.bits // home.dtype.bits
    starts = [tirx.Shuffle([index], [at]) for at in range(index.dtype.lanes)] if index.dtype.lanes > 1 else [index]
    places = [start * each + at for start in starts for at in range(each)]
    return tirx.Shuffle(places, list(range(len(places)))) if len(places) > 1 else places[0]


def without_views(kernel: Any) -> Any:
    if not (homes := _homes(kernel)):
        return kernel

    def change(node: Any) -> Any:
        if (home := homes.get(node.buffer.data)) is None:
            return None
        if isinstance(node, tirx.AllocBuffer):
            return tirx.AllocBuffer(home)
        stored = tirx.BufferLoad(home, [_places(node, home)])
        if isinstance(node, tirx.BufferLoad):
            return tirx.reinterpret(node.dtype, stored)
        span, value = get_stmt_span(node), tirx.Var("value", node.value.dtype)
        store = tirx.BufferStore(home, tirx.reinterpret(stored.dtype, value), stored.indices, None, span)
        return tir.sequence([tirx.Bind(value, node.value, span), store])

    return with_printable_vectors(tir.rewrite(kernel, change, tirx.AllocBuffer, *tir.ACCESSES))
