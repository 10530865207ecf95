"""Where `T.annotate_layout` puts the elements of a UB buffer."""

from __future__ import annotations

import math
from typing import Any

from tilelang_pto.tir import UB_SCOPES, nodes, tirx

LAYOUTS = "layout_map"


def ub_layouts(kernel: Any) -> dict[Any, Any]:
    """The layouts that `T.annotate_layout` gives to UB buffers, by view. That of a fragment changes no value."""
    blocks = nodes(kernel, tirx.SBlock)
    owners = {buffer.data: buffer for block in blocks for buffer in block.alloc_buffers}
    found = {
        owners.get(key, key): layout for block in blocks for key, layout in block.annotations.get(LAYOUTS, {}).items()
    }
    return {
        view: layout for view, layout in found.items() if isinstance(view, tirx.Buffer) and view.scope() in UB_SCOPES
    }


def layout_size(view: Any, layout: Any) -> int:
    """The elements that a view takes, padding included. A layout of fewer axes repeats along the leading ones."""
    leading = list(view.shape)[: len(view.shape) - len(layout.get_input_shape())]
    return math.prod(map(int, [*leading, *layout.get_output_shape()]))


def layout_offset(view: Any, layout: Any, indices: list[Any]) -> Any:
    """Where a layout puts the element at `indices`."""
    leading, offset = len(view.shape) - len(layout.get_input_shape()), tirx.const(0, "int32")
    for index, extent in zip(indices[:leading], view.shape, strict=False):
        offset = offset * extent + index
    names = dict(zip(layout.get_forward_vars(), indices[leading:], strict=True))
    for index, extent in zip(layout.get_forward_index(), layout.get_output_shape(), strict=True):
        offset = offset * extent + tirx.stmt_functor.substitute(index, names)
    return offset
