"""Gives each vector access its cheapest form: contiguous, strided blocks, a few contiguous ones, or a gather.

Accesses arrive as a uniform index plus an offset for each lane.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto.diagnostics import Diagnostic, Span
from tilelang_pto.ir import build
from tilelang_pto.ir.evaluate import evaluate, spread
from tilelang_pto.ir.expr import Expr, Var, postorder, stamp
from tilelang_pto.ir.stmt import Block, Buffer, Read, Ref, Stmt, Store, declare, read
from tilelang_pto.isa import types
from tilelang_pto.isa.machine import BLOCK_BYTES, BLOCKS, REGISTER_BYTES
from tilelang_pto.isa.types import LANES
from tilelang_pto.transform.analysis.dependence import accesses, conflict
from tilelang_pto.transform.vectorize.guards import unguarded
from tilelang_pto.transform.vectorize.plans import GROUPS, NoPlan

_MAX_WINDOWS = 4
_MAX_SHIFTED_LOADS, _MAX_SHIFTED_STORES = 8, 4
"""Each takes a predicate register, of which there are 7."""
_MAX_BLOCK_STRIDE = 2**15 - 1
_LANE = build.lane(LANES)


def _pattern(ref: Ref) -> Any | None:
    """The offsets of the lanes that can take part, if they are known now."""
    offsets = None if ref.offsets is None or ref.offsets.free else evaluate(ref.offsets)
    return None if offsets is None else spread(offsets, ref.lanes)[: max(ref.width, 1)].astype(np.int64)


def _stride(pattern: Any) -> int | None:
    steps = np.unique(np.diff(pattern))
    return 1 if not steps.size else int(steps[0]) if steps.size == 1 else None


class _Rows(NamedTuple):
    """Lanes in `rows` runs of `width` neighbouring elements, which start `pitch` elements apart."""

    width: int
    pitch: int
    rows: int

    def stay_aligned(self, ref: Ref, start: Expr) -> bool:
        """Whether each row lands in its own lanes of an aligned access."""
        unit = BLOCK_BYTES // types.itemsize(ref.dtype)
        return (self.pitch - self.width) % unit == 0 and build.address_form(start).multiple_of(unit)

    def shifted(self, start: Expr) -> Iterator[tuple[Expr, int]]:
        """For each row, where that access starts, and the row's first lane."""
        return ((build.add(start, row * (self.pitch - self.width)), row * self.width) for row in range(self.rows))


def _as_rows(pattern: Any) -> _Rows | None:
    lanes, offsets = np.arange(pattern.size), pattern - pattern[0]
    width = int(np.argmax(offsets != lanes))
    pitch = int(offsets[width])
    if pitch <= width or not np.array_equal(offsets, lanes // width * pitch + lanes % width):
        return None
    return _Rows(width, pitch, -(-pattern.size // width))


def _contiguous(ref: Ref, start: Expr, count: Expr | int, mask: Expr = build.TRUE) -> Ref:
    count = build.const(count) if isinstance(count, int) else count
    return Ref(ref.buffer, build.canonical(start), ref.dtype, ref.lanes, count, mask)


def _starts_inside(ref: Ref, start: Expr) -> bool:
    low, high = build.address_form(start).bounds()
    return low >= 0 and high <= ref.capacity


def _is_guarded(ref: Ref) -> bool:
    return ref.mask is not build.TRUE or ref.count.lo < 1


def _is_group_broadcast(ref: Ref, pattern: Any, start: Expr) -> bool:
    """Whether one expanding load gives each of 8 groups its word."""
    fits = not types.is_narrow(ref.dtype) and build.address_form(start).multiple_of(GROUPS)
    return fits and np.array_equal(pattern - pattern[0], np.arange(ref.lanes) // (ref.lanes // GROUPS))


def _as_words(ref: Ref, pattern: Any) -> Ref | None:
    """An access to whole registers of 16-bit elements that come in pairs, as one to half as many words."""
    if ref.lanes <= LANES or types.bits(ref.dtype) != 16 or ref.active is not build.TRUE or not ref.form.multiple_of(2):
        return None
    if (pattern[0::2] % 2).any() or (pattern[1::2] - pattern[0::2] != 1).any():
        return None
    if ref.offsets is None or any(node.op == "first" for node in postorder([ref.offsets])):
        return None
    lanes = ref.lanes // 2
    offsets = build.floordiv(build.at_lanes(ref.offsets, ref.lanes, build.mul(build.lane(lanes), 2)), 2)
    index = build.from_linear(ref.form.over(2))
    return (
        Ref(ref.buffer, index, "ui32", lanes, build.const(lanes), offsets=offsets) if offsets.lanes == lanes else None
    )


def _gathers_whole_registers(ref: Ref) -> bool:
    """16-bit elements are gathered one register at a time, with 16-bit offsets."""
    halves = ref.lanes * types.itemsize(ref.dtype) == REGISTER_BYTES and types.bits(ref.dtype) == 16
    return not types.is_narrow(ref.dtype) or (halves and ref.capacity <= 2**16 and ref.mask is build.TRUE)


def _is_block_strided(ref: Ref, rows: _Rows, start: Expr) -> bool:
    """What a mask means for such a store is unconfirmed, so it has none."""
    size = types.itemsize(ref.dtype)
    whole = ref.lanes * size == REGISTER_BYTES and ref.active is build.TRUE and rows.rows == BLOCKS
    in_blocks = rows.width * size == BLOCK_BYTES and rows.pitch // rows.width <= _MAX_BLOCK_STRIDE
    return whole and in_blocks and rows.stay_aligned(ref, start)


class Addressing:
    """Rewrites the accesses of one block, and keeps a note of each."""

    def __init__(self, notes: list[Diagnostic]) -> None:
        self._notes = notes
        self._out: list[Stmt] = []
        self._span = Span()

    def block(self, block: Block) -> Block:
        outer, self._out = self._out, []
        merged: set[Stmt] = set()
        for position, stmt in enumerate(block):
            if stmt in merged:
                continue
            if not isinstance(stmt, (Read, Store)) or stmt.ref.buffer.is_register:
                self._out.append(stmt.with_blocks(self.block))
                continue
            self._span = stmt.span
            if isinstance(stmt, Read):
                kind = self._read(unguarded(stmt, _pattern(stmt.ref)))
            elif phases := _phases(stmt, block[position + 1 :]):
                merged.update(*phases)
                between = self.block(phases[0])
                self._out += between
                self._span = stmt.span
                kind = self._interleaved(phases[1])
            else:
                kind = self._store(stmt)
            if kind:
                verb = "load from" if isinstance(stmt, Read) else "store to"
                self._notes.append(Diagnostic("note", "access", stmt.span, f"{verb} {stmt.ref.buffer.name}: {kind}"))
        done, self._out = tuple(self._out), outer
        return done

    def _load(self, ref: Ref) -> Expr:
        return read(self._span, ref, self._out)

    def _bind(self, stmt: Read, value: Expr) -> None:
        register = Buffer(stmt.var.name, stmt.var.dtype, lanes=stmt.var.lanes)
        self._out.append(stmt.but(ref=declare(stmt.span, register, self._out, stamp(value, stmt.span))))

    def _read(self, stmt: Read) -> str:
        ref, pattern = stmt.ref, _pattern(stmt.ref)
        if ref.offsets is None:
            if ref.lanes == 1 and _is_guarded(ref):
                ref = Ref(ref.buffer, build.clamp(ref.index, 0, ref.capacity - 1), ref.dtype)
            self._out.append(stmt.but(ref=ref))
            return "uniform" if ref.lanes == 1 else ""
        if pattern is not None:
            start, stride = build.add(ref.index, int(pattern[0])), _stride(pattern)
            safe = not _is_guarded(ref) or _starts_inside(ref, start)
            if stride == 1 and (safe or build.address_form(start).bounds()[0] >= 0):
                plain = _contiguous(ref, start if safe else self._capped(ref, start), ref.count)
                self._out.append(stmt.but(ref=plain))
                return "contiguous" if plain.aligned else "contiguous, unaligned"
            if stride == 0:
                self._bind(
                    stmt,
                    self._load(Ref(ref.buffer, start if safe else build.clamp(start, 0, ref.capacity - 1), ref.dtype)),
                )
                return "uniform"
            if safe and ref.lanes >= LANES and _is_group_broadcast(ref, pattern, start):
                value = self._load(Ref(ref.buffer, build.canonical(start), ref.dtype, GROUPS, build.const(GROUPS)))
                self._bind(stmt, build.make("repeat", (value,), ref.dtype, LANES) if ref.lanes == LANES else value)
                return "broadcast to groups"
            if words := _as_words(ref, pattern):
                var = Var(stmt.var.name, words.dtype, words.lanes)
                kind = self._read(Read(stmt.span, var, words))
                self._bind(stmt, build.make("split", (var,), ref.dtype, ref.lanes))
                return kind
        found = self._shuffled(ref, pattern) if ref.lanes == LANES else None
        if found is not None:
            self._bind(stmt, found[0])
            return found[1]
        wide = ref.lanes > LANES and not ref.offsets.free and _gathers_whole_registers(ref)
        if not (ref.buffer.gathers and (ref.lanes == LANES or wide)):
            raise NoPlan
        if ref.lanes > LANES and pattern is not None and (rows := _as_rows(pattern)) and rows.width >= GROUPS:
            raise NoPlan  # With 64 lanes, a few contiguous loads do.
        self._out.append(stmt)
        return "gather"

    @staticmethod
    def _capped(ref: Ref, start: Expr) -> Expr:
        """`start`, held back where it lies past the end and so no lane is active; an aligned one stays aligned."""
        unit = BLOCK_BYTES // types.itemsize(ref.dtype)
        form = build.address_form(start)
        if not form.multiple_of(unit):
            return build.minimum(start, ref.capacity)
        return build.mul(build.minimum(build.from_linear(form.over(unit)), -(-ref.capacity // unit)), unit)

    def _shuffled(self, ref: Ref, pattern: Any | None) -> tuple[Expr, str] | None:
        assert ref.offsets is not None
        if ref.capacity <= LANES:
            table = self._load(_contiguous(ref, build.ZERO, ref.capacity))
            return build.permute(table, build.canonical(build.add(ref.offsets, ref.index))), "look-up in a register"
        if pattern is None:
            low, span = ref.offsets.lo, ref.offsets.hi - ref.offsets.lo + 1
        else:
            low, span = int(pattern.min()), int(np.ptp(pattern)) + 1
        start, position = build.add(ref.index, low), build.sub(ref.offsets, low)
        certain = pattern is not None and not _is_guarded(ref) and ref.count.is_const
        stride = None if pattern is None else _stride(pattern)
        if span == 2 and stride != -1 and certain and not types.is_narrow(ref.dtype):
            first, second = (
                self._load(Ref(ref.buffer, build.canonical(build.add(start, at)), ref.dtype)) for at in (0, 1)
            )
            return build.select(build.eq(position, 0), first, second), "two broadcasts"
        if span <= LANES:
            kind = (
                "reversed"
                if stride == -1
                else "contiguous, then shifted"
                if stride == 1
                else "contiguous, then permuted"
            )
            return self._window(ref, start, position, span, certain or _starts_inside(ref, start)), kind
        if pattern is None or not (
            certain or _starts_inside(ref, build.add(start, span - 1)) and _starts_inside(ref, start)
        ):
            return None
        rows, windows = _as_rows(pattern), -(-span // LANES)
        if rows and rows.rows <= min(_MAX_SHIFTED_LOADS, 3 * windows) and rows.stay_aligned(ref, start):
            value = build.undef(ref.dtype)
            for at, lane in rows.shifted(start):
                row = self._load(_contiguous(ref, at, min(lane + rows.width, ref.width)))
                value = build.select(build.first(build.const(lane), LANES), value, row)
            return value, f"{rows.rows} rows, selected from shifted loads"
        if windows > _MAX_WINDOWS:
            return None
        phase = build.address_form(start).const % stride if stride in (2, 4) else 0
        if stride in (2, 4) and (packed := self._unpacked(ref, start, stride, phase)):
            return packed, f"stride {stride}, unpacked from wider elements"
        if stride in (2, 4) and _starts_inside(ref, build.sub(start, phase)):
            parts = list(self._windows(ref, build.sub(start, phase), stride * ref.width))
            parts += parts[-1:] * (stride - len(parts))
            while len(parts) > 1:
                parts = [
                    build.shuffle("deinterleave", parts[at], parts[at + 1], phase % 2) for at in range(0, len(parts), 2)
                ]
                phase //= 2
            return parts[0], f"stride {stride}, by deinterleaving"
        value = build.undef(ref.dtype)
        for number, part in enumerate(self._windows(ref, start, span)):
            moved = build.permute(part, build.and_(position, LANES - 1))
            value = build.select(build.le(number * LANES, position), moved, value)
        return value, "contiguous, then permuted"

    def _unpacked(self, ref: Ref, start: Expr, stride: int, phase: int) -> Expr | None:
        """Narrow elements that lie one to a word are cut out of the words, which needs no shuffle."""
        bits, origin = types.bits(ref.dtype), build.address_form(start) - phase
        cheap = types.is_integer(ref.dtype) or ref.dtype == "bf16"
        if not cheap or bits * stride > 32 or not origin.multiple_of(stride) or ref.capacity % stride:
            return None
        words = Ref(
            ref.buffer, build.from_linear(origin.over(stride)), f"ui{bits * stride}", LANES, build.const(ref.width)
        )
        field = build.shr(build.cast(self._load(words), "ui32"), phase * bits)
        return build.bitcast(build.cast(field, types.unsigned(ref.dtype)), ref.dtype)

    def _windows(self, ref: Ref, start: Expr, span: int) -> Iterator[Expr]:
        for skip in range(0, span, LANES):
            yield self._load(_contiguous(ref, build.add(start, skip), min(LANES, span - skip)))

    def _window(self, ref: Ref, start: Expr, position: Expr, span: int, safe: bool) -> Expr:
        """Elements `start + position` out of one load, which starts on a boundary where they then still fit."""
        origin, count = start if safe else build.clamp(start, 0, ref.capacity), span if safe else LANES
        unit = BLOCK_BYTES // types.itemsize(ref.dtype)
        slack = build.canonical(build.floormod(start, unit))
        if safe and slack.hi + span <= LANES:  # Unrolling makes the slack constant, and the chunks then share the load.
            origin, count, position = (
                build.mul(build.floordiv(start, unit), unit),
                span if slack.hi == span % unit == 0 else min(unit + span, LANES),  # Whole blocks need no more.
                build.add(position, slack),
            )
        else:
            position = build.add(position, build.sub(start, origin))
        window = self._load(_contiguous(ref, origin, max(1, min(count, ref.capacity - max(origin.lo, 0)))))
        return build.permute(window, build.canonical(position))

    def _put(self, ref: Ref, value: Expr) -> None:
        if ref.lanes != LANES and not (ref.aligned and ref.index.lo >= 0) and ref.active is not build.TRUE:
            raise NoPlan
        if ref.mask is not build.TRUE and ref.but(mask=build.TRUE).in_bounds:
            self._load(ref.but(mask=build.TRUE))  # Dead, unless a later access can then be served from registers.
        self._out.append(Store(self._span, ref, stamp(value, self._span)))

    def _store(self, stmt: Store) -> str:
        ref, pattern = stmt.ref, _pattern(stmt.ref)
        if ref.offsets is None:
            self._out.append(stmt)
            return "one element" if ref.lanes == 1 else ""
        stride = None if pattern is None else _stride(pattern)
        if pattern is not None and stride == 1:
            plain = _contiguous(ref, build.add(ref.index, int(pattern[0])), ref.count, ref.mask)
            if ref.lanes < LANES and not (plain.aligned or types.is_narrow(ref.dtype)):
                raise NoPlan
            self._put(plain, stmt.value)
            return "contiguous" if plain.aligned else "contiguous, unaligned"
        rows = None if pattern is None else _as_rows(pattern)
        start = ref.index if pattern is None else build.canonical(build.add(ref.index, int(pattern[0])))
        if rows and _is_block_strided(ref, rows, start):
            lane = build.lane(ref.lanes)
            offsets = build.add(
                build.mul(build.floordiv(lane, rows.width), rows.pitch), build.floormod(lane, rows.width)
            )
            self._out.append(stmt.but(ref=ref.but(index=start, offsets=offsets, pitch=rows.pitch)))
            return "block-strided"
        if ref.lanes != LANES:
            raise NoPlan
        if pattern is not None and stride == -1:
            top = ref.width - 1
            back = build.sub(top, _LANE)
            mask = build.permute(ref.active if not ref.count.is_const else ref.mask, back)
            self._put(
                _contiguous(ref, build.add(ref.index, int(pattern[top])), ref.width, mask),
                build.permute(stmt.value, back),
            )
            return "reversed"
        if rows and rows.rows <= _MAX_SHIFTED_STORES and rows.stay_aligned(ref, start):
            for at, skipped in rows.shifted(start):
                mask = build.and_(build.not_(build.first(build.const(skipped), LANES)), ref.mask)
                self._put(_contiguous(ref, at, build.minimum(ref.count, skipped + rows.width), mask), stmt.value)
            return f"{rows.rows} rows, each by a masked store"
        if rows and self._rows(stmt, rows, start):
            return "permuted, then contiguous"
        self._out.append(stmt)
        return "scatter"

    def _rows(self, stmt: Store, rows: _Rows, start: Expr) -> bool:
        """Store short rows of a wider pitch, or single strided elements, through a few masked stores."""
        ref, (width, pitch, count) = stmt.ref, rows
        span = (count - 1) * (pitch - width) + ref.width
        if span > (_MAX_WINDOWS if types.itemsize(ref.dtype) > 1 else 8 * _MAX_WINDOWS) * LANES:
            return False
        if span > LANES and not _contiguous(ref, start, 1).aligned and types.itemsize(ref.dtype) > 1:
            return False
        for skip in range(0, span, LANES):
            element = build.add(_LANE, skip)
            source = build.add(build.mul(build.floordiv(element, pitch), width), build.floormod(element, pitch))
            active = (
                build.permute(ref.mask, source)
                if ref.count.is_const
                else build.and_(build.lt(source, ref.count), build.permute(ref.mask, source))
            )
            mask = build.and_(build.lt(build.floormod(element, pitch), width), active)
            self._put(
                _contiguous(ref, build.add(start, skip), min(LANES, span - skip), mask),
                build.permute(stmt.value, source),
            )
        return True

    def _interleaved(self, phases: list[Store]) -> str:
        def interleave(values: list[Expr]) -> list[Expr]:
            if len(values) == 1:
                return values
            pairs = zip(interleave(values[0::2]), interleave(values[1::2]), strict=True)
            return [build.shuffle("interleave", a, b, part) for a, b in pairs for part in (0, 1)]

        ref = phases[0].ref
        for number, value in enumerate(interleave([store.value for store in phases])):
            count = build.minimum(
                build.sub(build.mul(build.minimum(ref.count, LANES), len(phases)), number * LANES), LANES
            )
            self._put(_contiguous(ref, build.add(ref.index, number * LANES), count), value)
        return f"stride {len(phases)}, by interleaving"


def _phases(store: Store, later: Block) -> tuple[Block, list[Store]] | None:
    """The strided stores that fill a contiguous range together with `store`, in address order.

    First come the statements between them, which the stores can all be moved past.
    """
    ref, pattern = store.ref, _pattern(store.ref)
    stride = None if pattern is None or pattern[0] else _stride(pattern)
    if stride not in (2, 4) or ref.lanes != LANES or ref.mask is not build.TRUE:
        return None
    found, between = {0: store}, list[Stmt]()
    for stmt in later[:64]:
        gap = stmt.ref.form - ref.form if isinstance(stmt, Store) else None
        if isinstance(stmt, Store) and gap and not gap.terms and stmt.ref == ref.but(index=stmt.ref.index):
            if gap.const in found or max(*found, gap.const) - min(*found, gap.const) >= stride:
                return None
            found[gap.const] = stmt
            if len(found) == stride:
                return tuple(between), [found[phase] for phase in sorted(found)]
        elif stmt.blocks or any(conflict(accesses(stmt), accesses(other)) for other in found.values()):
            return None
        else:
            between.append(stmt)
    return None
