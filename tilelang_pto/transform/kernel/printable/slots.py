"""Fragments that outlive a SIMT region. The PTO printer takes only float32 there, so other types are kept in it.

Before:  held: int32[4];    held[k] = n;                       m = held[k]
After:   held: float32[4];  held[k] = reinterpret(float32, n); m = reinterpret(int32, held[k])
"""

from __future__ import annotations

from typing import Any

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline
from tilelang_pto.transform.kernel.printable.float8 import FLOAT8

#: The types that a thread's array cannot have, with the type and number of the words that hold one element.
WORDS = {
    "bool": ("int32", 1),
    "int16": ("int32", 1),
    "uint16": ("uint32", 1),
    "int64": ("uint32", 2),
    "uint64": ("uint32", 2),
}
_EXACT = ("float32", "float16", "bfloat16", "int8", "uint8")  # float32 holds every value of these.
_BITS = ("int32", "uint32")


def slots_for(dtype: Any) -> int | None:
    """The register slots that one element takes between regions, if it can be kept there."""
    if str(dtype) in WORDS:
        return WORDS[str(dtype)][1]
    return 1 if str(dtype) in (*_EXACT, *_BITS, *FLOAT8) else None


def disguised(outline: Outline) -> dict[Any, Any]:
    """The fragments to keep in float32, by their data."""
    outer = (site.stmt.buffer for site in outline.allocations("local", "local.fragment") if site.region is None)
    return {
        buffer.data: buffer
        for buffer in outer
        if buffer.dtype != "float32"
        and slots_for(buffer.dtype)
        and any(use.site.in_region(tir.SIMT) for use in outline.accesses_to(buffer))
    }


def _to_slot(value: Any) -> Any:
    """A float8 is kept as its byte, since a cast back would saturate."""
    if str(value.dtype) in _BITS:
        return tirx.reinterpret("float32", value)
    return tirx.Cast("float32", tirx.reinterpret("uint8", value) if str(value.dtype) in FLOAT8 else value)


def _from_slot(slot: Any, dtype: Any) -> Any:
    if str(dtype) in _BITS:
        return tirx.reinterpret(dtype, slot)
    return tirx.reinterpret(dtype, tirx.Cast("uint8", slot)) if str(dtype) in FLOAT8 else tirx.Cast(dtype, slot)


def with_float32_slots(kernel: Any) -> Any:
    """Comes after the accesses are split into elements, and the types of `WORDS` into words."""
    homes = {
        data: tirx.decl_buffer(buffer.shape, "float32", buffer.name, scope="local")
        for data, buffer in disguised(Outline(kernel)).items()
    }

    def change(node: Any) -> Any:
        if (home := homes.get(node.buffer.data)) is None:
            return None
        if isinstance(node, tirx.AllocBuffer):
            return tirx.AllocBuffer(home)
        if isinstance(node, tirx.BufferLoad):
            return _from_slot(home[node.indices[0]], node.dtype)
        return tir.replace(node, buffer=home, value=_to_slot(node.value))

    return tir.rewrite(kernel, change, tirx.AllocBuffer, *tir.ACCESSES)
