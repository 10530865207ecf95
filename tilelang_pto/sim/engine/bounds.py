"""What is still known of an undefined integer: a choice, a mask, a clamp or a guard leaves it in a range.

The range is found only when such a value reaches an address, by going back through the operations that made it.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op, Program, Value, reachable
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine.lanes import Lanes

#: A condition, and whether it holds.
Condition = tuple[Value, bool]
#: Stands for the ends of a 64-bit type, so that no sum of two bounds overflows.
_HUGE = 1 << 61
_CASTS = ("cast", "bitcast", "castptr", "vcvt", "vinterpret_cast", "vbitcast", "vbrc", "vdup")
#: The scalar operation that each vector instruction does in every lane.
_IN_EACH_LANE = {
    **{
        f"v{name}{form}": name
        for name in ("add", "sub", "mul", "min", "max", "and", "shl", "shr")
        for form in ("", "s")
    },
    **dict.fromkeys(_CASTS, "cast"),
    **{"vsel": "select", "vcmp": "cmp", "vcmps": "cmp", "pand": "and"},
}
_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_SWAPPED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


class Range(NamedTuple):
    """For each core and lane, the integers up to `high` that are a multiple of `step` above `low`."""

    low: Any
    high: Any
    step: Any

    def either(self, other: Range) -> Range:
        step = np.gcd(np.gcd(self.step, other.step), self.low - other.low)
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high), step)

    def plus(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high, np.gcd(self.step, other.step))

    def times(self, other: Range) -> Range | None:
        if self._largest() * other._largest() > _HUGE:
            return None
        corners = [a * b for a in self[:2] for b in other[:2]]
        step = np.gcd(np.gcd(self.step * other.low, other.step * self.low), self.step * other.step)
        return Range(functools.reduce(np.minimum, corners), functools.reduce(np.maximum, corners), step)

    def _largest(self) -> int:
        return max(-int(np.min(self.low)), int(np.max(self.high)))


def _exactly(numbers: Any) -> Range:
    return Range(numbers, numbers, 0)


def _where(condition: Any, on: Range, off: Range) -> Range:
    return Range(*(np.where(condition, a, b) for a, b in zip(on, off, strict=True)))


def dtype_of(value: Value) -> np.dtype[Any]:
    t = value.type
    if isinstance(t, isa.MaskType):
        return np.dtype(np.bool_)
    return isa.lane_dtype(t.dtype) if isinstance(t, isa.VType) else isa.scalar_dtype(scalars.element(t))


def _whole(value: Value) -> Range:
    dtype = dtype_of(value)
    if dtype.kind not in "iu":
        return Range(0, 1, 1) if dtype.kind == "b" else Range(-_HUGE, _HUGE, 1)
    return Range(max(int(np.iinfo(dtype).min), -_HUGE), min(int(np.iinfo(dtype).max), _HUGE), 1)


def _arithmetic(name: str, a: Range, b: Range) -> Range | None:
    """The range of a result before it wraps."""
    counts = np.all(b.low == b.high) and np.all((b.low >= 0) & (b.low < 61))
    match name:
        case "add":
            return a.plus(b)
        case "sub":
            return a.plus(Range(-b.high, -b.low, b.step))
        case "mul":
            return a.times(b)
        case "min" | "max":
            pick = np.minimum if name == "min" else np.maximum
            return Range(pick(a.low, b.low), pick(a.high, b.high), a.either(b).step)
        case "and" if np.all(np.maximum(a.low, b.low) >= 0):
            mask = _where((b.low < 0) | ((a.low >= 0) & (a.high < b.high)), a, b)
            return Range(0, mask.high, np.where(mask.step == 0, mask.low & -mask.low, 1))
        case "rem" if np.all(b.low > 0):
            return Range(np.where(a.low >= 0, 0, 1 - b.high), b.high - 1, 1)
        case "shl" if counts:
            return a.times(_exactly(1 << b.low))
        case "shr" if counts:
            return Range(a.low >> b.low, a.high >> b.low, 1)
        case "div" | "floordiv" if np.all(a.low >= 0) and np.all(b.low > 0):
            return Range(a.low // b.high, a.high // b.low, 1)
    return None


def _meaning(op: Op | None) -> str:
    """The scalar operation that `op` does, if its lanes stay where they are."""
    if op is None or (op.name not in (*scalars.NAMES, "if") and op.bare_name not in _IN_EACH_LANE):
        return ""
    lanes = {getattr(x.type, "lanes", None) for x in (*op.operands, *op.results) if x} - {None}
    moves = len(lanes) > 1 or (op.bare_name in ("vbrc", "vdup") and isinstance(op.operands[0].type, isa.VType))
    return "" if moves else _IN_EACH_LANE.get(op.bare_name, op.name)


@functools.lru_cache(maxsize=16)
def maybe_undefined(program: Program) -> Collection[Value]:
    """The values that come from on-chip memory, or from a variable that nothing has assigned."""
    users: defaultdict[Value, list[Value]] = defaultdict(list)
    roots: list[Value] = []
    for op in program.body.walk():
        if op.name in ("undefined", "load_shared_scalar") or (is_load(op) and op.operands[0].type.space != "gm"):
            roots += op.results
        for value in op.inputs:
            users[value] += op.results
        for phi in op.phis:
            for value in phi[-2:]:
                users[value] += phi[:-2]
    return reachable(roots, users.__getitem__).keys()


def is_load(op: Op) -> bool:
    entry = isa.entry_of(op.name)
    return op.name == "load" or bool(entry and entry.access and not entry.access.writes)


@functools.lru_cache(maxsize=16)
def _in_arms(program: Program) -> set[Op]:
    """The operations that may have been skipped, so that the range of a result comes from the operands."""
    branches = (op for op in program.body.walk() if op.name == "if" and op.results)
    doubtful = (op for op in branches if any(value in maybe_undefined(program) for value in op.results))
    return {inner for op in doubtful for region in op.regions for inner in region.walk()}


def consulted(program: Program, values: Sequence[Value]) -> Collection[Value]:
    """All that finding the ranges of `values` may read."""

    def sources(value: Value) -> Sequence[Value]:
        goes_on = (value in maybe_undefined(program) or value.op in _in_arms(program)) and _meaning(value.op)
        return (*value.op.inputs, *value.phi[-2:]) if value.op and goes_on else ()

    return reachable(values, sources).keys()


def _is_integer(value: Value) -> bool:
    return isinstance(value.type, isa.ScalarType) and dtype_of(value).kind in "iu"


@functools.lru_cache(maxsize=16)
def _numbers(program: Program) -> dict[Value, Value]:
    """For each scalar, the first that is made in the same way. A guard and what it guards often load an index apart.

    TileLang then computes the same address in two widths, so the width of a defined integer makes no difference.
    """
    first: dict[Any, Value] = {}
    same: dict[Value, Value] = {}
    #: How many scalar stores there have been through each pointer.
    stores: Counter[Any] = Counter()
    for op in (op for op in program.body.walk() if op.name in scalars.NAMES or op.name in ("load", "store")):
        operands = [same.get(x, x) if x.const is None else x.const for x in op.operands]
        if op.name == "store":
            stores[operands[1]] += 1
            continue
        source, result = op.operands[0], op.results[0]
        integers = _is_integer(source) and _is_integer(result)
        any_width = integers and result not in maybe_undefined(program) and dtype_of(result).itemsize >= 4
        if integers and op.name == "cast" and (any_width or np.can_cast(dtype_of(source), dtype_of(result))):
            same[result] = same.get(source, source)
            continue
        stored = stores[operands[0]] if op.name == "load" else 0
        key = (op.name, "integer" if any_width else str(result.type), repr(op.attrs), stored, *operands)
        same[result] = first.setdefault(key, result)
    return same


class Ranges:
    """Those of the values in `env`, where all of `conditions` hold."""

    def __init__(
        self, program: Program, env: Sequence[Any], conditions: Sequence[Condition], unread: Collection[Op] = ()
    ) -> None:
        #: The operations of arms that may not have run, whose results `env` does not have.
        self._unread = unread
        self._program, self._env, self._conditions, self._same = program, env, conditions, _numbers(program)
        self._guards: defaultdict[Value, list[tuple[str, Value]]] = defaultdict(list)
        self._known: dict[Value, Range] = {}
        for value, relation, other in (fact for condition in conditions for fact in self._facts(*condition)):
            self._guards[self._same.get(value, value)].append((relation, other))

    def _facts(self, test: Value, holds: bool) -> Iterator[tuple[Value, str, Value]]:
        op, name = test.op, _meaning(test.op)
        if op is None or (not holds and isinstance(test.type, isa.MaskType)):
            return
        if name == ("and" if holds else "or"):
            yield from (fact for part in op.operands[:2] for fact in self._facts(part, holds))
        elif name in ("if", "select"):  # As `and` and `or` are traced: one arm cannot give this answer.
            chooser, (on, off) = op.operands[0], test.phi[-2:] if name == "if" else op.operands[1:3]
            for taken, arm, other in ((True, on, off), (False, off, on)):
                if (not taken if other is chooser else other.const) == (not holds):
                    yield from (*self._facts(chooser, taken), *self._facts(arm, holds))
        elif name == "cmp":
            (left, right), relation = op.operands[:2], op.attrs["cmp"] if holds else _NEGATED[op.attrs["cmp"]]
            if dtype_of(left).kind in "iu":
                yield from ((left, relation, right), (right, _SWAPPED[relation], left))
            elif dtype_of(left).kind == "b" and right.const == 0:
                yield from self._facts(left, relation == "ne")
            if isinstance(test.type, isa.MaskType) and op.operands[2]:
                yield from self._facts(op.operands[2], True)

    def _held(self, value: Value) -> Any:
        return None if value.op in self._unread else self._env[value.id]

    def of(self, value: Value) -> Range:
        held = self._held(value)
        if isinstance(held, int):
            return _exactly(held)
        if dtype_of(value).kind not in "iub":
            return _whole(value)
        exact = None if held is None else _exactly(held.data.astype(np.int64))
        if exact and not held.taint:
            return exact
        if value not in self._known:
            self._known[value] = _whole(value)  # Two values may guard each other.
            found = self._guarded(value, self._computed(value))
            self._known[value] = _where(held.tainted() != 0, found, exact) if exact else found
        return self._known[value]

    def _guarded(self, value: Value, known: Range) -> Range:
        for relation, other in self._guards.get(self._same.get(value, value), ()):
            bound, (low, high, _) = self.of(other), known
            if relation in ("gt", "ge", "eq"):
                low = np.maximum(low, bound.low + (relation == "gt"))
            if relation in ("lt", "le", "eq"):
                high = np.minimum(high, bound.high - (relation == "lt"))
            step = np.maximum(known.step, 1)
            low, high = low + (known.low - low) % step, high - (high - known.low) % step
            known = Range(low, np.maximum(low, high), step)
        return known

    def _computed(self, value: Value) -> Range:
        op, name, whole = value.op, _meaning(value.op), _whole(value)
        if op is None or not name or name == "cmp":
            return whole
        if name in ("select", "if"):
            found: Range | None = self._chosen(op, value.phi[-2:] if name == "if" else op.operands[1:3])
        elif name == "cast":
            found = self.of(op.operands[0])
        else:
            a, b = self.of(op.operands[0]), self.of(op.operands[-1] if len(op.operands) < 3 else op.operands[1])
            scaled = b.times(_exactly(isa.itemsize(value.type.dtype))) if name == "addptr" else b
            found = scaled and _arithmetic(name.removesuffix("ptr"), a, scaled)
        if found is None:
            return whole
        mask = op.operands[-1] if name != "if" else None
        if mask and isinstance(mask.type, isa.MaskType) and not isinstance(value.type, isa.MaskType):
            found = _where(self.of(mask).low == 1, found, found.either(_exactly(0)))
        return _where((found.low >= whole.low) & (found.high <= whole.high), found, whole)

    def _chosen(self, op: Op, arms: Sequence[Value]) -> Range:
        test = op.operands[0]
        unread = {*self._unread, *(inner for region in op.regions for inner in region.walk())}
        on, off = (
            Ranges(self._program, self._env, [*self._conditions, (test, holds)], unread).of(arm)
            for arm, holds in zip(arms, (True, False), strict=True)
        )
        chosen = self.of(test)
        return _where(chosen.low == chosen.high, _where(chosen.low == 1, on, off), on.either(off))


def corners(held: Lanes, known: Range) -> list[Lanes]:
    """A value as low as it can be, as the next higher, which shows whether they are all aligned, and as high."""
    ends: list[Array] = [known.low, np.minimum(known.low + known.step, known.high), known.high]
    return [Lanes(np.atleast_2d(end).astype(held.data.dtype), None, held.deps) for end in ends]
