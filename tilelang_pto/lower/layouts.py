"""Chooses a register layout for every VMI call of a vector function, by the assembler's order of preference.

Lane-wise calls, conversions and loop-carried values tie their vectors to one pitch. Calls that care about the pitch
state a preference, and the one of highest priority among the tied calls wins. The others pay for a shuffle.
"""

from __future__ import annotations

import enum
from typing import Any

from tilelang_pto.isa import REGISTER_BYTES, MaskType, VType, itemsize
from tilelang_pto.isa.machine import BLOCK_BYTES
from tilelang_pto.lower import lanewise
from tilelang_pto.lower.across import block_pitch
from tilelang_pto.lower.memory import expanding_pitch
from tilelang_pto.lower.sets import DisjointSets
from tilelang_pto.lower.values import SHORT, Layout
from tilelang_pto.mir.program import Block, Op, Value, Variable


class _Priority(enum.IntEnum):
    GROUP_REDUCTION = enum.auto()
    BROADCAST_LOAD = enum.auto()
    ONE_REGISTER_CONVERSION = enum.auto()
    BLOCK_STORE = enum.auto()
    NARROWING = enum.auto()
    WIDENING = enum.auto()
    WHOLE_REDUCTION = enum.auto()
    FIXED_RESULT = enum.auto()
    STORE = enum.auto()
    OTHER = enum.auto()


def _is_rebuilt(value: Value) -> bool:
    """Whether each user builds the value in its own layout."""
    op = value.op
    if op is None or op.name in ("vmi.create_mask", "vmi.vci", "undefined"):
        return True
    return op.name == "vmi.vbrc" and "group" not in op.attrs


class LayoutPlan:
    """The layouts of one vector function."""

    def __init__(self, body: Block) -> None:
        self._ops = list(body.walk())
        self._uses = body.use_counts()
        self._tied: DisjointSets[Any] = DisjointSets()
        self._preferences: list[tuple[_Priority, Any, float]] = []
        self._spread: list[Value] = []
        self._mask_widths: dict[Value, int] = {}
        for _ in range(2):  # the second round carries widths round back edges
            for op in self._ops:
                self._note_mask_widths(op)
        for op in self._ops:
            for result, *others in op.phis:
                self._tie(result, others)
            if op.name in ("get", "set"):
                self._tie(op.attrs["variable"], (*op.operands, *op.results))
            elif op.name.startswith("vmi."):
                self._relate(op)
        self._pitches: dict[Any, float] = {}
        for _, item, pitch in sorted(self._preferences, key=lambda preference: preference[0]):
            self._pitches.setdefault(self._tied.find(item), pitch)
        self._spread_roots = {self._tied.find(value) for value in self._spread}

    def of(self, item: Op | Value | Variable) -> Layout:
        """The layout in which a call works, or in which a variable is kept."""
        width, root = self._width(item), self._tied.find(item)
        if root in self._spread_roots:
            return Layout(width, width, spread=True)
        return Layout(width, self._pitches.get(root, width))

    def fused_load(self, op: Op) -> Op | None:
        """The load of one element a group that merges with the grouped broadcast `op`, its only user."""
        if op.name != "vmi.vbrc" or "group" not in op.attrs:
            return None
        (source,) = op.operands
        load = source.op
        if load is None or load.name != "vmi.vload" or self._uses[source] > 1 or "dist_mode" in load.attrs:
            return None
        return load if load.attrs.get("group", source.type.lanes) == source.type.lanes else None

    def _width(self, item: Op | Value | Variable) -> int:
        """Bytes of an element. A call goes by its first vector, and a mask by the compare that made it."""
        values: list[Any] = [*item.inputs, *item.results] if isinstance(item, Op) else [item]
        widths = [itemsize(value.type.dtype) for value in values if isinstance(value.type, VType)]
        return (widths or [self._mask_widths[value] for value in values if value in self._mask_widths] or [4])[0]

    def _note_mask_widths(self, op: Op) -> None:
        widths = self._mask_widths
        if op.regions:
            for variable in op.phis:
                for known in [widths[value] for value in variable if value in widths][:1]:
                    widths.update({value: known for value in variable if value.op is op})
            return
        for mask in (result for result in op.results if isinstance(result.type, MaskType)):
            if op.name.startswith("simd."):
                widths[mask] = REGISTER_BYTES // mask.type.lanes
            elif any(isinstance(value.type, VType) or value in widths for value in op.inputs):
                widths[mask] = self._width(op)

    def _tie(self, item: Op | Value | Variable, values: Any) -> None:
        for value in values:
            if isinstance(value.type, VType | MaskType) and not _is_rebuilt(value):
                if isinstance(value.type, VType) or self._mask_widths.get(value) in (None, self._width(item)):
                    self._tied.join(item, value)

    def _prefer(self, priority: _Priority, item: Op | Value, pitch: float | None) -> None:
        if pitch is not None:
            self._preferences.append((priority, item, pitch))

    def _prefer_contiguous(self, values: Any, ways: int = 1, priority: _Priority = _Priority.OTHER) -> None:
        for value in values:
            if isinstance(value.type, VType):
                self._prefer(priority, value, itemsize(value.type.dtype) / ways)

    def _relate(self, op: Op) -> None:
        name, width = op.bare_name, self._width(op)
        vectors = [value.type for value in (*op.inputs, *op.results) if isinstance(value.type, VType)]
        lanes = vectors[0].lanes if vectors else 0
        if name in lanewise.RECIPES and len({vector.lanes for vector in vectors}) <= 1:
            if name in ("vcvt", "vexpdif"):
                self._relate_conversion(op, lanes, width, itemsize(vectors[-1].dtype))
            else:
                self._tie(op, (*op.inputs, *op.results))
        elif name in ("vcadd", "vcmax", "vcmin"):
            self._tie(op, op.inputs)
            groups = vectors[-1].lanes
            pitch = block_pitch(lanes, groups, width)
            self._prefer(_Priority.GROUP_REDUCTION, op, pitch)
            if pitch is None:
                one_register = lanes // groups * width <= REGISTER_BYTES and lanes * width >= REGISTER_BYTES
                self._prefer(_Priority.GROUP_REDUCTION if one_register else _Priority.WHOLE_REDUCTION, op, width)
                self._spread += op.results if groups > 1 else ()
        elif name in ("vload", "vbrc"):
            self._tie(op, op.results)
            self._relate_load(op, vectors[-1].lanes, width)
        elif name == "vstore" and "second" not in op.attrs:
            self._tie(op, op.inputs)
            if lanes > SHORT and "block_stride" not in op.attrs and "group" not in op.attrs:
                self._prefer(_Priority.STORE, op, min(4, max(width, REGISTER_BYTES // lanes)))
            elif lanes > SHORT and lanes * width == op.attrs.get("group", 0) * BLOCK_BYTES:
                self._prefer(_Priority.BLOCK_STORE, op, width)
        elif name in ("vintlv", "vdintlv"):
            if lanes * width <= REGISTER_BYTES:
                self._tie(op, (*op.operands[:2], *op.results))
            else:
                self._prefer_contiguous(op.inputs, 2 if name == "vdintlv" else 1)
                self._prefer_contiguous(op.results, 1 if name == "vdintlv" else 2)
        else:
            self._prefer_contiguous(op.inputs)
            self._prefer_contiguous(op.results, priority=_Priority.FIXED_RESULT)

    def _relate_conversion(self, op: Op, lanes: int, source: int, target: int) -> None:
        wide, values = max(source, target), (*op.inputs, *op.results)
        if source != target and wide == 2 and lanes * wide < REGISTER_BYTES:
            # The 16-bit side must be contiguous here, and may have a lane stride for its other users.
            values = tuple(value for value in values if self._width(value) == 1)
        self._tie(op, values)
        if source == target:
            return
        if lanes * wide <= REGISTER_BYTES:
            self._prefer(_Priority.ONE_REGISTER_CONVERSION, op, wide)
        else:
            self._prefer(_Priority.NARROWING if target < source else _Priority.WIDENING, op, source)

    def _relate_load(self, op: Op, lanes: int, width: int) -> None:
        load = self.fused_load(op)
        groups = op.attrs.get("group", 1)
        stride = (load or op).attrs.get("stride", 1)
        if load is not None or op.attrs.get("dist_mode") == "brc":
            if groups > 1:
                whole_registers = lanes // groups * width >= REGISTER_BYTES
                pitch = width if whole_registers else expanding_pitch(lanes, groups, width, stride)
                self._prefer(_Priority.BROADCAST_LOAD, op, pitch)
        elif op.bare_name == "vload" and lanes == groups > 1 and stride != 1:
            self._spread += op.results
