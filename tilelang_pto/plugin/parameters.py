"""Keeps parameters apart that have one `T.Tensor` object as their type.

TileLang makes that object the parameter's buffer, so the traced body cannot tell the parameters apart. While it traces
we give each its own buffer, and note which were one. For a stock target they are merged again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from tilelang import tvm

from tilelang_pto import tir
from tilelang_pto.diagnostics import refusal
from tilelang_pto.plugin import state
from tilelang_pto.tir import tirx
from tilelang_pto.tir.spans import span_of

_SHARED = "pto.shared_annotations"
"""For each parameter, the position of the last one with the same annotation."""


def _on(buffer: Any, data: Any) -> Any:
    layout = buffer.strides, buffer.elem_offset, buffer.scope(), buffer.data_alignment, buffer.offset_factor
    return tirx.decl_buffer(buffer.shape, buffer.dtype, buffer.name, data, *layout)


def trace_parameter(stock: Any, builder: Any, name: str, value: Any) -> Any:
    if not (state.enabled() and isinstance(value, tirx.Buffer)):
        return stock(builder, name, value)
    annotations = vars(builder).setdefault("pto_annotations", {})
    own = value
    if value in annotations.values():
        own = _on(value, tirx.Var(value.data.name, value.data.type_annotation))
    annotations[own] = value
    return stock(builder, name, own)


def finish_trace(stock: Any, builder: Any) -> Any:
    func = stock(builder)
    annotations = vars(builder).get("pto_annotations", {})
    if len(set(annotations.values())) == len(annotations):
        return func
    written = [annotations.get(func.buffer_map.get(var), var) for var in func.params]
    last = {annotation: position for position, annotation in enumerate(written)}
    return func.with_attr(_SHARED, [last[annotation] for annotation in written])


def _each(func_or_mod: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(func_or_mod, tvm.IRModule):
        return tir.map_functions(func_or_mod, change)
    return change(func_or_mod) if isinstance(func_or_mod, tirx.PrimFunc) else func_or_mod


def _apart(func: Any) -> Any:
    buffers = [func.buffer_map[var].data if var in func.buffer_map else var for var in func.params]
    if len(counts := Counter(buffers)) < len(buffers):
        repeated = [var.name for var, data in zip(func.params, buffers, strict=True) if counts[data] > 1]
        raise refusal(
            "shared-annotation",
            span_of(func),
            f"the parameters {' and '.join(name.removesuffix('_handle') for name in repeated)} are one object",
            cause="they have one object as their type, and TileLang traced that object as both",
            fix="write the type out for each; for tensors it is enough to import tilelang_pto before the definition",
        )
    return func.without_attr(_SHARED) if _SHARED in (func.attrs or ()) else func


def kept_apart(func_or_mod: Any) -> Any:
    """The function with a buffer for each parameter, for any target. Refuses one that was traced without us."""
    return _each(func_or_mod, _apart)


def _merged(func: Any) -> Any:
    if _SHARED not in (func.attrs or ()):
        return func
    buffers = [func.buffer_map.get(var) for var in func.params]
    pairs = zip(buffers, (buffers[int(last)] for last in func.attrs[_SHARED]), strict=True)
    kept = {own: last for own, last in pairs if own is not None}
    homes = {own.data: last.data for own, last in kept.items()}

    def move(use: Any) -> Any:
        if use.buffer.data not in homes:
            return None
        if use.buffer not in kept:
            kept[use.buffer] = _on(use.buffer, homes[use.buffer.data])
        return tir.replace(use, buffer=kept[use.buffer])

    body = tirx.stmt_functor.substitute(tir.rewrite(func.body, move, *tir.ACCESSES), homes)
    buffer_map = {var: kept[buffer] for var, buffer in func.buffer_map.items()}
    return tirx.PrimFunc(func.params, body, func.ret_type, buffer_map, func.attrs, func.span).without_attr(_SHARED)


def as_stock_traced(func_or_mod: Any) -> Any:
    """The function as TileLang would have traced it without us."""
    return _each(func_or_mod, _merged)
