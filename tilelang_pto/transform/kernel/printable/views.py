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
from tilelang_pto.diagnostics import refusal
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Access, Outline, Site
from tilelang_pto.transform.kernel.printable.short_vectors import as_scalar, has_vector_slots, with_printable_vectors


def _is_foreign(view: Any, allocation: Site) -> bool:
    """Whether the printer cannot be trusted with this view of the allocated array."""
    own = allocation.stmt.buffer.dtype
    if view.dtype.with_lanes(1) != own.with_lanes(1):
        return True
    takes_vectors = has_vector_slots(view) and (allocation.region is not None or own == "float32")
    return own.lanes == 1 and view.dtype.lanes > 1 and not takes_vectors


def _is_register(use: Access) -> bool:
    return use.dtype.lanes > 1 and use.site.in_region(tir.SIMD)


def _homes(kernel: Any) -> dict[Any, Any]:
    """The array of integers that replaces each viewed one, by its data."""
    outline, homes = Outline(kernel), {}
    for allocation in outline.allocations("local", "local.fragment"):
        array = allocation.stmt.buffer
        uses = outline.accesses_to(array)
        foreign = [use for use in uses if _is_foreign(use.node.buffer, allocation)]
        if not foreign or any(map(_is_register, uses)):
            continue
        if (bits := min(array.dtype.bits, *(use.dtype.bits for use in uses))) < 8:
            raise refusal(
                "unknown-dtype",
                foreign[0].site.span,
                f"a local array of {array.dtype} is viewed as {foreign[0].node.buffer.dtype}",
                cause="PTODSL cannot address half a byte of a local array",
                fix="take the view of a buffer in UB",
            )
        count = math.prod(map(int, array.shape)) * array.dtype.lanes * array.dtype.bits // bits
        homes[array.data] = tirx.decl_buffer((count,), f"uint{bits}", array.name, scope="local")
    return homes


def _covered(home: Any, index: Any, dtype: Any) -> Any:
    """The elements of `home` that hold the element `index` of a view as `dtype`."""
    each = dtype.lanes * dtype.bits // home.dtype.bits
    starts = [tirx.Shuffle([index], [at]) for at in range(index.dtype.lanes)] if index.dtype.lanes > 1 else [index]
    places = [start * each + at for start in starts for at in range(each)]
    return tirx.BufferLoad(home, [tirx.Shuffle(places, list(range(len(places)))) if len(places) > 1 else places[0]])


def _through(home: Any, use: Any) -> Any:
    """An index that reads memory or has an effect is computed once, and before any piece is stored."""
    index = use.indices[0]
    name = tirx.Var("index", index.dtype) if tir.nodes(index, (tirx.BufferLoad, tirx.Call)) else None
    pieces = _covered(home, index if name is None else name, use.buffer.dtype)
    if isinstance(use, tirx.BufferLoad):
        value = tirx.reinterpret(use.dtype, pieces)
        value = as_scalar(value) if use.dtype.lanes == 1 else value
        return value if name is None else tirx.Let(name, index, value)
    span, value = get_stmt_span(use), tirx.Var("value", use.value.dtype)
    names = [tirx.Bind(value, use.value, span), *([] if name is None else [tirx.Bind(name, index, span)])]
    return tir.sequence(
        [*names, tirx.BufferStore(home, tirx.reinterpret(pieces.dtype, value), pieces.indices, None, span)]
    )


def without_views(kernel: Any) -> Any:
    if not (homes := _homes(kernel)):
        return kernel

    def change(node: Any) -> Any:
        if (home := homes.get(node.buffer.data)) is None:
            return None
        return tirx.AllocBuffer(home) if isinstance(node, tirx.AllocBuffer) else _through(home, node)

    return with_printable_vectors(tir.rewrite(kernel, change, tirx.AllocBuffer, *tir.ACCESSES))
