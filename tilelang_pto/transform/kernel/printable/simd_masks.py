"""Casts each `T.simd` predicate to the lane width of its use. AscendC has one type of predicate, and PTODSL three.

Before:  m = pset(8);  vadd(a_f32, b_f32, m)
After:   m = pset(8);  vadd(a_f32, b_f32, pbitcast(m, b32))
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from tilelang_pto import tir
from tilelang_pto.isa import REGISTER_BYTES
from tilelang_pto.tir import tirx
from tilelang_pto.tir.printed_calls import ptodsl_call

MASK = f"boolx{REGISTER_BYTES}"
#: Where a call has the width as an argument.
_WIDTH_ARGUMENTS = {"pset": 0, "pge": 0, "update_mask": 1, "pintlv": 2, "pdintlv": 2}
#: These take a predicate of any width, or the printer casts it.
_ANY_WIDTH = ("pst", "ppack", "punpack", "pair_get", "vcvt", "vgather2")
#: The width of a predicate that every use casts, since any of its bits may be set.
_UNTYPED = 0
_CAST_STORES = (("PK_B16", 8), ("PK_B32", 16), ("PK4_B32", 8))


def _is_mask(value: Any) -> bool:
    return bool(value.dtype == MASK)


def _lane_bits(value: Any) -> int:
    """Of a register, or of the one that a pointer updates."""
    register = value.args[0] if value.dtype == "handle" else value
    return min(max(int(register.dtype.bits), 8), 32)


class _Caster:
    """The variables in `mixed` hold their predicates at the finest width."""

    def __init__(self, mixed: Collection[Any] = ()) -> None:
        self._mixed = mixed
        #: The lane width of the predicates that calls give, names stand for and variables were last assigned.
        self._widths: dict[Any, int | None] = {}
        self.assigned = defaultdict[Any, set[int | None]](set)

    def _width(self, mask: Any) -> int | None:
        return self._widths.get(mask.buffer if type(mask) is tirx.BufferLoad else mask)

    def _cast(self, value: Any, width: int | None) -> Any:
        if not _is_mask(value) or self._width(value) in (width, None):
            return value
        to = ptodsl_call("handle", "pto.mask_type", f"b{width}", pure=True)
        return ptodsl_call(MASK, "pto.pbitcast", value, to, pure=True)

    def _governed(self, name: str, call: Any) -> int | None:
        """The lane width of the predicates that a call takes and gives."""
        if name in _WIDTH_ARGUMENTS:
            return tir.constant(call.args[_WIDTH_ARGUMENTS[name]])
        if name in ("pld", "ppack", "punpack"):
            return _UNTYPED
        if name.startswith("p"):
            return min((width or 8 for width in map(self._width, call.args) if width is not None), default=None)
        registers = [value for value in (*call.args, call) if value.dtype.lanes > 1 and not _is_mask(value)]
        if name in ("vscatter", "vgatherb"):  # Their offsets decide.
            return _lane_bits(call.args[2 if name == "vscatter" else 1])
        return _lane_bits(registers[0] if registers else call.args[0])

    def _call(self, call: Any) -> Any:
        family, _, name = tir.call_name(call).rpartition(".")
        if family != "tl.simd" or not any(map(_is_mask, (call, *call.args))):
            return None
        width = self._governed(name, call)
        if name not in _ANY_WIDTH and not (name == "vsts" and (call.args[3].value, width) in _CAST_STORES):
            call = tir.replace(call, args=[self._cast(arg, width) for arg in call.args])
        self._widths[call] = width
        return call

    def __call__(self, node: Any) -> Any:
        if type(node) is tirx.Call:
            return self._call(node)
        if type(node) is tirx.Bind:
            self._widths[node.var] = self._width(node.value)
        elif node.buffer in self._mixed:
            node = tir.replace(node, value=self._cast(node.value, 8))
            self._widths[node.buffer] = 8
        elif _is_mask(node.value):
            self._widths[node.buffer] = self._width(node.value)
            self.assigned[node.buffer].add(self._widths[node.buffer])
        return node


def cast_masks(kernel: Any) -> Any:
    """A variable has one type, so one that is assigned predicates of several widths needs a second round."""
    kinds, first = (tirx.Call, tirx.Bind, tirx.BufferStore), _Caster()
    cast = tir.rewrite(kernel, first, *kinds)
    mixed = {buffer for buffer, widths in first.assigned.items() if len(widths) > 1}
    return tir.rewrite(kernel, _Caster(mixed), *kinds) if mixed else cast
