"""The text that the simulator runs: the printed one, with a base pointer of its own for each buffer in UB.

TileLang merges UB into one array, so the text for a device does not say which buffer an address is meant for.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from typing import Any

from tilelang import tvm

from tilelang_pto import tir
from tilelang_pto.isa.machine import BLOCK_BYTES
from tilelang_pto.mir.program import Extent
from tilelang_pto.runtime import printer
from tilelang_pto.tir import nodes, tirx
from tilelang_pto.tir.regions import VECTORIZED
from tilelang_pto.tir.ub_buffers import HAND_WRITTEN, Buffer, bits, identity, pointer_buffer, scalar_buffers

_BASE = re.compile(r"\bpto_extent_(\d+)_\b")
_DEFINITION = re.compile(rf"\s*{_BASE.pattern} = ")
_SIZES = "pto.buffer_sizes"


def _declared_sizes(func: Any) -> dict[str, set[int]]:
    """By name, the bytes that the author allocated. TileLang and the vectorizer add versions and padding."""
    sizes = defaultdict(set)
    for buffer in (buffer for block in nodes(func, tirx.SBlock) for buffer in block.alloc_buffers):
        if all(isinstance(size, tirx.IntImm) for size in buffer.shape):
            size = -(-math.prod(map(int, buffer.shape)) * bits(buffer.dtype) // 8)
            # A temporary gets a copy for each lane, and two small ones would pass for one with padding.
            if buffer.scope() in tir.UB_SCOPES or size > BLOCK_BYTES // 2:
                sizes[buffer.data.name].add(size)
    return sizes


def noting_sizes(kernel: Any, mod: tvm.IRModule) -> Any:
    """`kernel` with the sizes of the buffers in `mod`, where a repair has made some larger than the author's."""
    sizes = {name: sorted(found) for func in mod.functions.values() for name, found in _declared_sizes(func).items()}
    return kernel.with_attr(_SIZES, sizes)


def _extent(buffer: Buffer, declared: set[int], hand_written: bool) -> Extent:
    """The largest declared size that explains the allocation, or else all of it."""
    total = buffer.stop - buffer.start
    for size in sorted(filter(None, declared), reverse=True):
        for pitch in (size + -size % BLOCK_BYTES, size):
            if total % pitch == 0:
                return Extent(buffer.name, buffer.start, size, total // pitch, pitch, hand_written)
    return Extent(buffer.name, buffer.start, total, 1, total, hand_written)


def _with_bases(func: Any, sizes: dict[str, set[int]], extents: list[Extent]) -> Any:
    """`func` with a storage variable for each buffer, numbered by its place in `extents`."""
    scalars, hand_written = scalar_buffers(func), [False]
    sizes = sizes | {str(name): set(map(int, found)) for name, found in func.attrs.get(_SIZES, {}).items()}
    bases: dict[Any, dict[Extent, Any]] = defaultdict(dict)
    views: dict[tuple[Any, Any], Any] = {}

    def base(storage: Any, buffer: Buffer, notes: Any = ()) -> Any:
        extent = _extent(buffer, sizes[buffer.name], hand_written[-1] or HAND_WRITTEN in notes)
        if extent not in bases[storage]:
            bases[storage][extent] = tirx.Var(f"pto_extent_{len(extents)}_", storage.type_annotation)
            extents.append(extent)
        return bases[storage][extent]

    def view(old: Any, data: Any) -> Any:
        if (old, data) not in views:
            views[old, data] = tirx.decl_buffer(old.shape, old.dtype, old.name, data, scope=old.scope())
        return views[old, data]

    def enter(node: Any) -> None:
        if isinstance(node, tirx.SBlock):
            hand_written.append(node.name_hint == tir.SIMD and VECTORIZED not in node.annotations)

    def leave(node: Any) -> Any:
        if isinstance(node, tirx.SBlock):
            hand_written.pop()
        elif isinstance(node, tirx.Call):
            if buffer := pointer_buffer(node):
                element, storage, *rest = node.args
                return tirx.Call(node.dtype, node.op, [element, base(storage, buffer, node.annotations), *rest])
        elif buffer := scalars.get(identity(node.buffer)):
            return tir.replace(node, buffer=view(node.buffer, base(node.buffer.data, buffer)))
        return None

    def allocate(node: Any) -> Any:
        more = [tirx.AllocBuffer(view(node.buffer, data)) for data in bases.get(node.buffer.data, {}).values()]
        return tirx.SeqStmt([node, *more]) if more else None

    kinds = ["tirx.SBlock", "tirx.Call", "tirx.BufferLoad", "tirx.BufferStore"]
    body = tirx.stmt_functor.ir_transform(func.body, enter, leave, kinds)
    return func.with_body(tir.rewrite(body, allocate, tirx.AllocBuffer))


def marked_source(func: Any, device_mod: tvm.IRModule, source: str) -> str:
    """`source`, line for line, with each pointer into UB derived from `tl._in_buffer`. `func` is as it was written."""
    extents: list[Extent] = []
    sizes = _declared_sizes(func)
    based = tir.map_functions(device_mod, lambda kernel: _with_bases(kernel, sizes, extents))
    if not extents:
        return source
    roots: dict[str, str] = {}
    marked: list[str] = []
    plain: list[str] = []
    for line in printer.printed(based).split("\n"):
        if found := _DEFINITION.match(line):  # It follows that of the array that the buffer is part of.
            root = roots[found[1]] = plain[-1].partition("=")[0].strip()
            marked[-1] += f"; {found[0].strip()} tl._in_buffer({root}, *{tuple(extents[int(found[1])])!r})"
        else:
            marked.append(line)
            plain.append(_BASE.sub(lambda use: roots[use[1]], line))
    lines = source.split("\n")
    for ours, theirs in printer.matching_lines(plain, lines):
        lines[theirs] = marked[ours]
    return "\n".join(lines)
