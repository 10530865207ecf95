"""Register allocation: leaves SSA form, coalesces copies, spills what does not fit, and names the registers.

The compiler that does this on a device is closed. What is known of it is followed: 32 vector and 7 predicate registers,
a `VLD_VST` barrier before each spill store, and a `VST_VLD` before each reload.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from heapq import heappop, heappush

from tilelang_pto.isa.machine import PREDICATE_REGISTERS, VECTOR_REGISTERS
from tilelang_pto.lower.physical import MOVES, file_of, mnemonic
from tilelang_pto.lower.sets import DisjointSets
from tilelang_pto.mir.program import Block, Op, Value, Variable

CAPACITY = {"v": VECTOR_REGISTERS, "p": PREDICATE_REGISTERS - 1}
#: The instructions that overwrite one of their operands, and which one.
_ACCUMULATING = {"vmula": 0, "vmadd": 0, "vaxpy": 1, "dhistv2": 0, "chistv2": 0}
_SPILL_OPS = {"v": ("vsts", "vlds"), "p": ("psts", "plds")}
_LOOP_WEIGHT = 16


@dataclasses.dataclass(frozen=True)
class Allocation:
    """`demand` is the most registers of each file that are live at once, before any spill."""

    names: dict[Value, str]
    demand: dict[str, int]
    spills: int


def _rewrite(body: Block, replace: dict[Op, list[Op]]) -> None:
    body.ops = [new for op in body.ops for new in replace.get(op, [op])]
    for op in body.ops:
        for region in op.regions:
            _rewrite(region, replace)


def _straight(body: Block) -> list[Op]:
    return [op for op in body.walk() if not op.regions]


def _is_move(op: Op) -> bool:
    return op.name in MOVES.values()


def _rename(op: Op, change: Callable[[Value], Value]) -> None:
    op.replace_inputs(change)
    op.results = tuple(map(change, op.results))


def _leave_ssa(body: Block) -> None:
    """Give all the values of a phi or a variable one register, and an accumulator the register of its result."""
    cells: dict[Variable, Value] = {}
    for op in (op for op in body.walk() if op.name in ("get", "set")):
        variable = op.attrs.pop("variable")
        cell = (cells.setdefault(variable, Value(-1, variable.type)),)
        op.name, op.operands, op.results = MOVES["v"], op.operands or cell, op.results or cell
    names = {value: phi[0] for op in body.walk() for phi in op.phis for value in phi if value.const is None}
    replace = {}
    for op in _straight(body):
        _rename(op, lambda value: names.get(value, value))
        if (index := _ACCUMULATING.get(mnemonic(op))) is not None:
            replace[op] = [Op(MOVES["v"], (op.operands[index],), {}, op.line, op.results[:1]), op]
            op.operands = (*op.operands[:index], op.results[0], *op.operands[index + 1 :])
    _rewrite(body, replace)


class _Liveness:
    """Finds what is live around each loop, and which of the registers in `watched` cannot share."""

    def __init__(self, body: Block, watched: set[Value]) -> None:
        self.watched = watched
        self.conflicts: defaultdict[Value, set[Value]] = defaultdict(set)
        self.across_loop: dict[Op, set[Value]] = {}
        self._written = {result for op in _straight(body) for result in op.results if file_of(result) in CAPACITY}
        self._exposed: dict[Op, set[Value]] = {}
        self._scan(body.ops, set())

    def _scan(self, ops: list[Op], live: set[Value]) -> set[Value]:
        for op in reversed(ops):
            if op.name == "if":
                live = self._scan(op.regions[0].ops, set(live)) | self._scan(op.regions[1].ops, live)
            elif op.regions:
                inside = [inner for region in op.regions for inner in region.ops]
                if op not in self._exposed:
                    self._exposed[op] = self._scan(inside, set())
                self.across_loop[op] = live = live | self._exposed[op]
                self._scan(inside, set(live))
                live = set(live)
            else:
                for result in self.watched.intersection(op.results):
                    others = live & self.watched
                    others.difference_update(op.operands if _is_move(op) else ())
                    self.conflicts[result] |= others
                live.difference_update(op.results)
                live.update(self._written.intersection(op.inputs))
        return live


def _coalesce(body: Block) -> None:
    """Give both ends of a copy one register, where they are never live with different contents. Inner copies first."""

    def copies(block: Block, depth: int) -> list[tuple[int, Op]]:
        inner = [copies(region, depth + 1) for op in block.ops for region in op.regions]
        return [*((depth, op) for op in block.ops if _is_move(op)), *itertools.chain(*inner)]

    moves = [op for _, op in sorted(copies(body, 0), key=lambda pair: -pair[0])]
    conflicts = _Liveness(body, {register for op in moves for register in (*op.results, *op.operands)}).conflicts
    for register, others in list(conflicts.items()):
        for other in others - {register}:
            conflicts[other].add(register)
    merged: DisjointSets[Value] = DisjointSets()
    for op in moves:
        target, source = merged.find(op.results[0]), merged.find(op.operands[0])
        if target is not source and source not in conflicts[target]:
            keeper, other = sorted((target, source), key=lambda register: -len(conflicts[register]))
            merged.join(keeper, other)
            for neighbour in conflicts.pop(other) - {other}:
                conflicts[neighbour].add(keeper)
                conflicts[keeper].add(neighbour)
    for op in _straight(body):
        _rename(op, merged.find)
    _rewrite(body, {op: [] for op in moves if op.results == op.operands})


@dataclasses.dataclass
class _Interval:
    """Instruction n reads at 2n and writes at 2n + 1. `weight` guesses how often the register is touched."""

    register: Value
    start: int
    end: int
    weight: float = 0


def _intervals(body: Block) -> list[_Interval]:
    across_loop = _Liveness(body, set()).across_loop
    found: dict[Value, _Interval] = {}
    positions = itertools.count(step=2)

    def touch(register: Value, position: int, weight: float) -> None:
        if file_of(register) in CAPACITY:
            interval = found.setdefault(register, _Interval(register, position, position))
            interval.end = position
            interval.weight += weight

    def visit(block: Block, weight: float) -> None:
        for op in block.ops:
            position = next(positions)
            if not op.regions:
                for offset, registers in enumerate((op.inputs, op.results)):
                    for register in registers:
                        touch(register, position + offset, weight)
                continue
            for inner in op.regions:
                visit(inner, weight * _LOOP_WEIGHT if op.name != "if" and op.attrs.get("kind") != "inline" else weight)
            if op.name != "if":
                end = next(positions)
                for register in across_loop[op] & found.keys():
                    found[register].start = min(found[register].start, position)
                    touch(register, end, 0)

    visit(body, 1)
    return sorted(found.values(), key=lambda interval: interval.start)


def _assign(intervals: list[_Interval]) -> tuple[dict[Value, str], dict[str, int]]:
    """Linear scan with as many names as it takes, reusing the lowest."""
    names: dict[Value, str] = {}
    used = dict.fromkeys(CAPACITY, 0)
    for file in CAPACITY:
        free: list[int] = []
        active: list[tuple[int, int]] = []
        for interval in (interval for interval in intervals if file_of(interval.register) == file):
            while active and active[0][0] < interval.start:
                heappush(free, heappop(active)[1])
            number = heappop(free) if free else used[file]
            used[file] = max(used[file], number + 1)
            heappush(active, (interval.end, number))
            names[interval.register] = f"{file}{number}"
    return names, used


def _victims(intervals: list[_Interval], pinned: set[Value], constants: dict[Value, Op]) -> set[Value]:
    """Wherever a file overflows, the register that frees the most room for the fewest spill instructions."""
    victims = set()
    for file, capacity in CAPACITY.items():
        active: list[_Interval] = []
        for interval in (interval for interval in intervals if file_of(interval.register) == file):
            active = [other for other in active if other.end >= interval.start] + [interval]
            if len(active) > capacity:
                victim = min(
                    active,
                    key=lambda i: (i.register in pinned, i.register not in constants, i.weight / (i.end - i.start + 1)),
                )
                active.remove(victim)
                victims.add(victim.register)
    return victims


def _spill(body: Block, victims: set[Value], constants: dict[Value, Op]) -> set[Value]:
    """Store each victim where it is written and reload it where it is read. Returns the registers that carry them."""

    def access(register: Value, store: bool, line: int) -> list[Op]:
        barrier = Op("mem_bar", (), {"instruction": "mem_bar", "mode": "VLD_VST" if store else "VST_VLD"}, line)
        results, operands = ((), (register,)) if store else ((register,), ())
        name = "simd." + _SPILL_OPS[file_of(register)][not store]
        return [barrier, Op(name, operands, {"mode": "spill", "slot": register.id}, line, results)]

    replace = {}
    carriers: set[Value] = set()
    for op in _straight(body):
        local = {old: Value(old.id, old.type) for old in (*op.inputs, *op.results) if old in victims}
        if not local:
            continue
        carriers.update(local.values())
        sequence = []
        for old, new in local.items():
            if old in op.inputs and old in constants:
                sequence.append(dataclasses.replace(constants[old], results=(new,)))
            elif old in op.inputs:
                sequence += access(new, False, op.line)
        if constants.keys().isdisjoint(old for old in op.results if old in victims):
            sequence.append(op)
            sequence += [step for old in op.results if old in local for step in access(local[old], True, op.line)]
        _rename(op, lambda register: local.get(register, register))  # noqa: B023
        replace[op] = sequence
    _rewrite(body, replace)
    return carriers


def allocate(body: Block) -> Allocation:
    """Fit `body` into the register files, changing it in place."""
    _leave_ssa(body)
    _coalesce(body)
    writes = Counter(result for op in _straight(body) for result in op.results)
    # A pattern predicate is rematerialized, never spilled.
    patterns = (op for op in _straight(body) if mnemonic(op) in ("pset", "pge"))
    constants = {op.results[0]: op for op in patterns if writes[op.results[0]] == 1}
    intervals = _intervals(body)
    demand = _assign(intervals)[1]
    pinned: set[Value] = set()
    spills = 0
    while victims := _victims(intervals, pinned, constants):
        spills += len(victims - constants.keys())
        pinned |= _spill(body, victims, constants)
        intervals = _intervals(body)
    return Allocation(_assign(intervals)[0], demand, spills)


def peak_registers(body: Block) -> int:
    """The `demand` for vector registers that `allocate` finds, without the work of spilling. Changes `body`."""
    _leave_ssa(body)
    _coalesce(body)
    return _assign(_intervals(body))[1]["v"]
