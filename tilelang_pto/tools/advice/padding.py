"""Finds reductions in PTODSL whose mask lets in lanes that hold no data.

PTODSL has no buffers, so the data is what the copies from global memory bring. Only constant addresses and masks
count, with each loop at its last iteration, where a tail is.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tilelang_pto import isa
from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.isa import Inactive
from tilelang_pto.mir.program import Block, Op, Program, Value
from tilelang_pto.tools.kernels import Kernel
from tilelang_pto.transform.barriers.padding import padding_remark, zeros_may_win

_SCALARS: dict[str, Callable[..., int]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "min": min, "max": max,
    "cast": int, "castptr": int, "vmi.create_mask": int,
}  # fmt: skip
_MOVES_LANES = ("vsel", "vselr", "vbrc", "vintlv", "vdintlv")


class _Padding(NamedTuple):
    """The lanes from `start` on hold what `origin` left: a load's surplus, or a masked instruction's zeros."""

    start: int
    origin: Op


class _Walk:
    def __init__(self) -> None:
        self.found: dict[Op, Op] = {}
        self._numbers: dict[Value, int] = {}
        self._padding: dict[Value, _Padding] = {}
        self._data: dict[int, int] = {}

    def _number(self, value: Value | None) -> int | None:
        """A scalar's value, or how many leading lanes a mask has on."""
        return None if value is None else value.const if isinstance(value.const, int) else self._numbers.get(value)

    def _address(self, pointer: Value, offset: Value) -> int | None:
        base, count = self._number(pointer), self._number(offset)
        return None if base is None or count is None else base + count * isa.itemsize(pointer.type.dtype)

    def block(self, block: Block) -> None:
        for op in block.ops:
            numbers = [number for value in op.operands if (number := self._number(value)) is not None]
            known = len(numbers) == len(op.operands)
            if op.regions:
                self._control(op)
            elif op.name in _SCALARS and known and "group" not in op.attrs:
                self._numbers[op.results[0]] = _SCALARS[op.name](*numbers)
            elif op.name == "addptr" and (address := self._address(*op.operands)) is not None:
                self._numbers[op.results[0]] = address
            elif op.name == "mte_gm_ub":
                self._copy(op)
            elif op.name == "vmi.vload":
                self._load(op)
            elif op.name in ("vmi.vstore", "vmi.vscatter", "store"):
                self._store(op)
            elif op.name.startswith("vmi.") and op.bare_name in isa.INSTRUCTIONS:
                self._compute(op)

    def _control(self, op: Op) -> None:
        if op.name == "for":
            start, stop, step = map(self._number, op.operands[:3])
            if start is not None and stop is not None and step and (trips := range(start, stop, step)):
                self._numbers[op.regions[0].args[0]] = trips[-1]
        for region in op.regions:
            self.block(region)
        if op.name == "for":
            carried = zip(op.results, op.regions[0].results, strict=True)
            self._padding.update((final, self._padding[last]) for final, last in carried if last in self._padding)

    def _copy(self, op: Op) -> None:
        start, length, rows, _, pitch = map(self._number, op.operands[1:6])
        if start is not None and length and rows and pitch is not None and "pad" not in op.attrs:
            self._data.update((start + row * pitch, start + row * pitch + length) for row in range(rows))

    def _store(self, op: Op) -> None:
        """A store that may fill the padding of a row, as with the reduction's identity, ends all doubt about it."""
        address, reach = self._address(*op.operands[1:3]), getattr(op.operands[0].type, "nbytes", 8)
        self._data = {
            start: end
            for start, end in self._data.items()
            if address is not None and not end - reach < address < end + isa.BLOCK_BYTES
        }

    def _load(self, op: Op) -> None:
        address, vector = self._address(*op.operands), op.results[0].type
        if address is None or op.attrs.keys() & {"dist_mode", "stride", "block_stride"}:
            return
        end = next((end for start, end in self._data.items() if start <= address < end), None)
        while end in self._data:
            end = self._data[end]
        if end is not None and end < address + vector.nbytes:
            self._padding[op.results[0]] = _Padding((end - address) // isa.itemsize(vector.dtype), op)

    def _compute(self, op: Op) -> None:
        padded = [self._padding[value] for value in op.inputs if value in self._padding]
        source = next((value.type for value in op.inputs if isinstance(value.type, isa.VType)), None)
        if source is None or op.bare_name in _MOVES_LANES or not op.results:
            return
        mask = next((value for value in op.inputs if isinstance(value.type, isa.MaskType)), None)
        active = source.lanes if mask is None else self._number(mask)
        if active is None:
            return
        live = [padding for padding in padded if padding.start < active]
        surplus = next((padding for padding in live if padding.origin.name == "vmi.vload"), None)
        inactive = isa.INSTRUCTIONS[op.bare_name].inactive
        if inactive is Inactive.IDENTITY:
            winners = (zeros for zeros in live if zeros_may_win(zeros.origin.bare_name, op.bare_name))
            if culprit := surplus or next(winners, None):
                self.found[op] = culprit.origin
        elif surplus:
            self._padding[op.results[0]] = surplus
        elif inactive is Inactive.ZERO and 0 < active < source.lanes:
            self._padding[op.results[0]] = _Padding(active, op)


def remarks(program: Program, kernel: Kernel) -> Iterator[Diagnostic]:
    walk = _Walk()
    walk.block(program.body)
    for reduction, origin in walk.found.items():
        cause = (
            f"the load on line {origin.line} reads past the data that was copied in, and no mask drops those lanes"
            if origin.name == "vmi.vload"
            else f"the masked {origin.bare_name} on line {origin.line} leaves zeros in its other lanes, which may win"
        )
        yield padding_remark(reduction.bare_name, kernel.span_of(reduction.line), cause, (kernel.span_of(origin.line),))
