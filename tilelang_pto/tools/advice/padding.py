"""Finds reductions in hand-written code whose mask lets in lanes that hold no data.

Padding is what lies past a buffer's end, and the bytes that nothing has written. The program is interpreted on
constant addresses and masks only, so a run-time tail raises no false alarm.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto import isa
from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.isa import Inactive, effects
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import LOOPS, Block, Op, Program, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.tracer.extents import generated, targets
from tilelang_pto.tools.kernels import Kernel

#: A nest with more iterations runs once with unknown counters, and then at its last iteration, where a tail is.
_UNROLLED = 64


class _Fact(NamedTuple):
    #: A scalar's value, or the lanes of a mask or vector.
    known: Any = None
    #: For each lane, the line of the load that brought padding into it, or 0.
    padding: Array | None = None
    #: The masked instruction that made the value, and the lanes that it left at zero.
    zeroed: tuple[Op, Array] | None = None


def _resized(flags: Array, lanes: int) -> Array:
    return flags.reshape(lanes, -1).max(axis=1) if len(flags) >= lanes else np.repeat(flags, lanes // len(flags))


def _as_lane(number: float, dtype: str) -> Array:
    return scalars.literal(number, dtype).astype(isa.lane_dtype("i32" if dtype == "index" else dtype))


class _Interpreter:
    def __init__(self, program: Program) -> None:
        #: For each reduction, the load or the masked instruction whose padding reaches it.
        self.found: dict[Op, Op] = {}
        self._targets = targets(program)
        self._facts: dict[Value, _Fact] = {}
        self._loads: dict[int, Op] = {}
        self._written = np.zeros(isa.UB_BYTES, np.bool_)

    def _fact(self, value: Value) -> _Fact:
        return self._facts.get(value, _Fact()) if value.const is None else _Fact(value.const)

    def _known(self, values: Sequence[Value]) -> list[Any] | None:
        known = [self._fact(value).known for value in values]
        return None if any(each is None for each in known) else known

    def _pass(self, sources: Sequence[Value], to: Sequence[Value], *, exact: bool = True) -> None:
        facts = [fact if exact else _Fact(padding=fact.padding) for fact in map(self._fact, sources)]
        self._facts.update(zip(to, facts, strict=True))

    def block(self, block: Block, budget: int) -> None:
        for op in block.ops:
            entry = isa.entry_of(op.name)
            self._facts.update(dict.fromkeys(op.results, _Fact()))
            if op.regions:
                self._control(op, budget)
            elif op.name in scalars.NAMES:
                self._scalar(op)
            elif entry and not entry.access:
                self._compute(op, entry)
            elif entry and op.results:
                self._load(op)
            elif op.name not in ("load", "mte_ub_gm"):
                self._write(op)

    def _scalar(self, op: Op) -> None:
        known = self._known(op.operands)
        if known and all(isinstance(number, int) for number in known):
            function = scalars.on_ints(op.name, op.attrs, [x.type for x in op.operands], op.results[0].type)
            fault = scalars.fault_of(op.name, op.operands[0].type)
            if function and not (fault and fault.holds(known[1])):
                self._facts[op.results[0]] = _Fact(function(*known))

    def _control(self, op: Op, budget: int) -> None:
        body, known = op.regions[-1], self._known(op.operands[:3])
        if op.name not in LOOPS:
            for region in [op.regions[not known[0]]] if op.name == "if" and known else op.regions:
                self.block(region, budget)
                self._pass(region.results, op.results, exact=bool(known))
            return
        trips = range(*known) if op.name == "for" and known and known[2] else None
        unrolled = trips is not None and len(trips) <= budget
        carried, values = body.args[op.name == "for" :], op.operands[len(op.operands) - len(op.results) :]
        for counter in trips or () if unrolled else [None, *(trips or ())[-1:]]:
            self._facts.update(dict.fromkeys(body.args[: op.name == "for"], _Fact(counter)))
            self._pass(values, carried, exact=unrolled)
            self.block(body, budget // len(trips) if trips and unrolled else budget // 2)
            values = tuple(body.results)
        self._pass(values, op.results, exact=unrolled)

    def _buffer(self, op: Op, writes: bool) -> slice | None:
        extent = self._targets[op, writes].extent if (op, writes) in self._targets else None
        return extent and slice(extent.start, extent.start + (extent.versions - 1) * extent.pitch + extent.size)

    def _bytes(self, op: Op) -> Array | None:
        """The addresses that a contiguous load or store, or one by a mode, touches: a row for each lane."""
        entry, vector = isa.entry_of(op.name), (op.results or op.operands)[0].type
        at = next(k for k, value in enumerate(op.operands) if isinstance(value.type, isa.PtrType))
        known = self._known(op.operands[at : at + 2])
        if not known or np.ndim(known[1]) or op.attrs.keys() & {"dist_mode", "stride", "block_stride"}:
            return None
        start, size = known[0] + known[1] * isa.itemsize(op.operands[at].type.dtype), isa.itemsize(vector.dtype)
        mode, lanes = effects.LOADS["NORM"], getattr(vector, "lanes", 1)
        if entry and entry.access and entry.access.modes:
            mode, size = entry.access.mode(op.attrs.get("dist"), size)  # type: ignore[assignment]
            lanes = isa.REGISTER_BYTES // size
        assert mode.offset is not None
        return start + mode.offset(np.arange(lanes), size)[:, None] + np.arange(int(size * mode.scale))

    def _write(self, op: Op) -> None:
        """Note the bytes that `op` may write. With an unknown address, that is all of its buffer, or of UB."""
        if not any(getattr(value.type, "space", None) == "ub" for value in op.inputs):
            return
        where: Any = None
        if op.name == "mte_gm_ub" and len(op.operands) == 6 and (known := self._known(op.operands[1:4])):
            (start, length, rows), pitch = known, self._fact(op.operands[5]).known
            margins = self._known([op.attrs["left"], op.attrs["right"]]) if "pad" in op.attrs else [0, 0]
            if pitch is not None and margins == [0, 0]:
                length = math.ceil(length / isa.BLOCK_BYTES) * isa.BLOCK_BYTES if "pad" in op.attrs else length
                where = start + np.arange(rows)[:, None] * pitch + np.arange(length)
        elif op.name == "store" or isa.entry_of(op.name) and isinstance(op.operands[0].type, isa.VType):
            where, mask = self._bytes(op), op.operands[-1] and self._fact(op.operands[-1]).known
            if where is not None and np.ndim(mask):
                where = where[_resized(mask[0], len(where))]
        if where is None:
            self._written[self._buffer(op, True) or slice(None)] = True
        else:
            self._written[where % isa.UB_BYTES] = True

    def _load(self, op: Op) -> None:
        where = self._bytes(op) if isinstance(op.results[0].type, isa.VType) else None
        if where is None:
            return
        data, buffer = self._written[where % isa.UB_BYTES], self._buffer(op, False)
        if (self._written[buffer] if buffer else data[0]).any():
            padded = ~(data & (where < buffer.stop) if buffer else data).all(axis=1)
            self._loads[op.line] = op
            self._facts.update({x: _Fact(padding=_resized(padded, x.type.lanes) * op.line) for x in op.results})

    def _compute(self, op: Op, entry: isa.Instr) -> None:
        sources, mask = entry.split(op.operands)
        mask = sources[0] if entry.fold == "select" else mask
        facts, active = [self._fact(value) for value in sources], self._fact(mask).known if mask else np.ones((1, 1))
        if active is None:
            return
        active, paddings = active[0] != 0, [fact.padding for fact in facts]
        if entry.inactive is Inactive.IDENTITY:
            return self._reduce(op, entry, facts[-1], active)
        for k, padding in enumerate(paddings):
            if padding is not None and mask:
                paddings[k] = padding * _resized(~active if (entry.fold, k) == ("select", 2) else active, len(padding))
        counts, constants = [getattr(x.type, "lanes", 1) for x in sources], self._constants(op, entry, sources)
        for index, result in enumerate(op.results):
            lanes = np.arange(result.type.lanes)
            known, padding, zeroes = constants and constants[index], lanes * 0, entry.inactive is Inactive.ZERO
            at = effects.ResultLane(lanes, len(lanes), index, counts, [None] * len(counts), op.attrs)
            for k, first, count, test in entry.lanes(at):
                if (held := paddings[k]) is not None and (count == 1 or entry.lanes is effects.same_lanes):
                    reached = held[(first[:, None] + np.arange(count)) % len(held)].max(axis=1)
                    padding = np.maximum(padding, reached if test is None else reached * (test >= 0))
            known = np.where(active, known, np.zeros_like(known)) if known is not None and zeroes else known
            self._facts[result] = _Fact(known, padding, (op, ~active) if zeroes else None)

    def _constants(self, op: Op, entry: isa.Instr, sources: list[Value]) -> tuple[Array, ...] | None:
        """The results before the mask acts, if the operands are known."""
        known = self._known(sources)
        if known is None or entry.meaning is None or entry.inactive is Inactive.ZERO_SOURCE:
            return None
        lanes = [x if np.ndim(x) else _as_lane(x, value.type.dtype) for x, value in zip(known, sources, strict=True)]
        results = entry.meaning([x and x.type for x in op.operands], [x.type for x in op.results], op.attrs)(*lanes)
        return tuple(map(np.atleast_2d, results if isinstance(results, tuple) else (results,)))

    def _reduce(self, op: Op, entry: isa.Instr, source: _Fact, active: Array) -> None:
        if source.padding is not None and entry.fold and (line := (source.padding * active).max()):
            self.found[op] = self._loads[line]
        elif source.zeroed and (source.zeroed[1] & active).any() and (masked := isa.entry_of(source.zeroed[0].name)):
            if entry.fold == "reduce_min" or entry.fold == "reduce_max" and not masked.non_negative:
                self.found.setdefault(op, source.zeroed[0])


def remarks(program: Program, kernel: Kernel) -> Iterator[Diagnostic]:
    entries = (isa.entry_of(op.name) for op in program.body.walk() if op not in generated(program))
    if not any(entry and entry.inactive is Inactive.IDENTITY for entry in entries):
        return
    interpreter = _Interpreter(program)
    with np.errstate(all="ignore"):
        interpreter.block(program.body, _UNROLLED)
    for reduction, origin in interpreter.found.items():
        span, target = kernel.span_of(origin.line), targets(program).get((origin, False))
        cause = f"the masked {origin.bare_name} on line {span.line} leaves zeros in its other lanes, which may win"
        if (entry := isa.entry_of(origin.name)) and entry.access:
            data = f"in {target.extent.name}" if target else "that was copied in"
            cause = f"the load on line {span.line} reads past the data {data}, and no mask drops those lanes"
        fix = "reduce under the tail mask, or select the reduction's identity into those lanes first"
        message, at = f"padding lanes reach this {reduction.bare_name}", kernel.span_of(reduction.line)
        if reduction not in generated(program):
            yield Diagnostic("remark", "padding-in-reduction", at, message, cause, fix, (span,))
