"""Register allocation: merges copies, spills what does not fit, and names the registers.

The compiler that does this on a device is closed. What is known of it is followed: 32 vector and 7 predicate registers,
a `VLD_VST` barrier before each spill store, and a `VST_VLD` before each reload.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from heapq import heappop, heappush

from tilelang_pto.isa.costs import cost_of
from tilelang_pto.isa.machine import PREDICATE_REGISTERS, VECTOR_REGISTERS
from tilelang_pto.lower.code import Branch, Loop, Node, Physical, Register, blocks_of, is_move, move, walk
from tilelang_pto.lower.sets import DisjointSets

CAPACITY = {"v": VECTOR_REGISTERS, "p": PREDICATE_REGISTERS - 1}
#: The instructions that overwrite one of their operands, and which one.
_ACCUMULATING = {"vmula": 0, "vmadd": 1, "vaxpy": 1, "dhistv2": 0, "chistv2": 0}
_SPILL_OPS = {"v": ("vsts", "vlds"), "p": ("psts", "plds")}
_LOOP_WEIGHT = 16


@dataclasses.dataclass(frozen=True)
class Allocation:
    """`demand` is the most registers of each file that are live at once, before any spill."""

    names: dict[Register, str]
    demand: dict[str, int]
    spills: int


def _rewrite(nodes: list[Node], replace: dict[Physical, list[Physical]]) -> None:
    nodes[:] = [new for node in nodes for new in (replace.get(node, [node]) if isinstance(node, Physical) else [node])]
    for node in nodes:
        if not isinstance(node, Physical):
            for block in blocks_of(node):
                _rewrite(block, replace)


def _physical(nodes: list[Node]) -> list[Physical]:
    return [node for node in walk(nodes) if isinstance(node, Physical)]


def _copy_accumulators(nodes: list[Node]) -> None:
    replace = {}
    for node in _physical(nodes):
        if node.op in _ACCUMULATING:
            index = _ACCUMULATING[node.op]
            replace[node] = [move(node.results[0], node.operands[index], node.line), node]
            node.operands[index] = node.results[0]
    _rewrite(nodes, replace)


class _Liveness:
    """Finds what is live round each loop, and which of the registers in `watched` cannot share."""

    def __init__(self, nodes: list[Node], watched: set[Register]) -> None:
        self.watched = watched
        self.conflicts: defaultdict[Register, set[Register]] = defaultdict(set)
        self.round_loop: dict[Loop, set[Register]] = {}
        self._written = {result for node in _physical(nodes) for result in node.results}
        self._exposed: dict[Loop, set[Register]] = {}
        self._scan(nodes, set())

    def _scan(self, nodes: list[Node], live: set[Register]) -> set[Register]:
        for node in reversed(nodes):
            if isinstance(node, Branch):
                live = self._scan(node.arms[0], set(live)) | self._scan(node.arms[1], live)
            elif isinstance(node, Loop):
                inside = [*(node.test or ()), *node.body]
                if node not in self._exposed:
                    self._exposed[node] = self._scan(inside, set())
                self.round_loop[node] = live = live | self._exposed[node]
                self._scan(inside, set(live))
                live = set(live)
            else:
                for result in self.watched.intersection(node.results):
                    others = live & self.watched
                    others.difference_update(node.operands if is_move(node) else ())
                    self.conflicts[result] |= others
                live.difference_update(node.results)
                live.update(r for r in node.operands if r.file in CAPACITY and r in self._written)
        return live


def _merge_copies(nodes: list[Node]) -> None:
    """Give both ends of a copy one register, where they are never live with different contents. Inner copies first."""

    def copies(block: list[Node], depth: int) -> list[tuple[int, Node]]:
        inner = [copies(b, depth + 1) for node in block if not isinstance(node, Physical) for b in blocks_of(node)]
        return [*((depth, node) for node in block if is_move(node)), *itertools.chain(*inner)]

    moves = [node for _, node in sorted(copies(nodes, 0), key=lambda pair: -pair[0]) if isinstance(node, Physical)]
    conflicts = _Liveness(nodes, {register for node in moves for register in (*node.results, *node.operands)}).conflicts
    for register, others in list(conflicts.items()):
        for other in others - {register}:
            conflicts[other].add(register)
    merged: DisjointSets[Register] = DisjointSets()
    for node in moves:
        target, source = merged.find(node.results[0]), merged.find(node.operands[0])
        if target is not source and source not in conflicts[target]:
            keeper, other = sorted((target, source), key=lambda register: -len(conflicts[register]))
            merged.join(keeper, other)
            for neighbour in conflicts.pop(other) - {other}:
                conflicts[neighbour].add(keeper)
                conflicts[keeper].add(neighbour)
    for node in _physical(nodes):
        node.results, node.operands = [*map(merged.find, node.results)], [*map(merged.find, node.operands)]
    _rewrite(nodes, {node: [] for node in moves if node.results == node.operands})


@dataclasses.dataclass
class _Interval:
    """Instruction n reads at 2n and writes at 2n + 1. `weight` guesses how often the register is touched."""

    register: Register
    start: int
    end: int
    weight: float = 0


def _intervals(nodes: list[Node]) -> list[_Interval]:
    round_loop = _Liveness(nodes, set()).round_loop
    found: dict[Register, _Interval] = {}
    positions = itertools.count(step=2)

    def touch(register: Register, position: int, weight: float) -> None:
        if register.file in CAPACITY:
            interval = found.setdefault(register, _Interval(register, position, position))
            interval.end = position
            interval.weight += weight

    def visit(block: list[Node], weight: float) -> None:
        for node in block:
            position = next(positions)
            if isinstance(node, Physical):
                for offset, registers in enumerate((node.operands, node.results)):
                    for register in registers:
                        touch(register, position + offset, weight)
                continue
            for inner in blocks_of(node):
                visit(inner, weight * _LOOP_WEIGHT if isinstance(node, Loop) and node.kind != "inline" else weight)
            if isinstance(node, Loop):
                end = next(positions)
                for register in round_loop[node] & found.keys():
                    found[register].start = min(found[register].start, position)
                    touch(register, end, 0)

    visit(nodes, 1)
    return sorted(found.values(), key=lambda interval: interval.start)


def _assign(intervals: list[_Interval]) -> tuple[dict[Register, str], dict[str, int]]:
    """Linear scan with as many names as it takes, reusing the lowest."""
    names: dict[Register, str] = {}
    used = dict.fromkeys(CAPACITY, 0)
    for file in CAPACITY:
        free: list[int] = []
        active: list[tuple[int, int]] = []
        for interval in (interval for interval in intervals if interval.register.file == file):
            while active and active[0][0] < interval.start:
                heappush(free, heappop(active)[1])
            number = heappop(free) if free else used[file]
            used[file] = max(used[file], number + 1)
            heappush(active, (interval.end, number))
            names[interval.register] = f"{file}{number}"
    return names, used


def _victims(intervals: list[_Interval], pinned: set[Register], constants: dict[Register, Physical]) -> set[Register]:
    """Wherever a file overflows, the register that frees the most room for the fewest spill instructions."""
    victims = set()
    for file, capacity in CAPACITY.items():
        active: list[_Interval] = []
        for interval in (interval for interval in intervals if interval.register.file == file):
            active = [other for other in active if other.end >= interval.start] + [interval]
            if len(active) > capacity:
                victim = min(
                    active,
                    key=lambda i: (i.register in pinned, i.register not in constants, i.weight / (i.end - i.start + 1)),
                )
                active.remove(victim)
                victims.add(victim.register)
    return victims


def _spill(nodes: list[Node], victims: set[Register], constants: dict[Register, Physical]) -> set[Register]:
    """Store each victim where it is written and reload it where it is read. Returns the registers that carry them."""

    def access(register: Register, store: bool, line: int | None) -> list[Physical]:
        kind, op = "VLD_VST" if store else "VST_VLD", _SPILL_OPS[register.file][not store]
        barrier = Physical("mem_bar", cost_of("mem_bar", mode=kind), [], [], kind, line)
        results, operands = ([], [register]) if store else ([register], [])
        return [barrier, Physical(op, cost_of(op), results, operands, "spill", line)]

    replace = {}
    carriers: set[Register] = set()
    for node in _physical(nodes):
        local = {old: Register(old.file) for old in (*node.operands, *node.results) if old in victims}
        if not local:
            continue
        carriers.update(local.values())
        sequence = []
        for old, new in local.items():
            if old in node.operands and old in constants:
                sequence.append(dataclasses.replace(constants[old], results=[new]))
            elif old in node.operands:
                sequence += access(new, False, node.line)
        if constants.keys().isdisjoint(old for old in node.results if old in victims):
            sequence.append(node)
            sequence += [step for old in node.results if old in local for step in access(local[old], True, node.line)]
        node.operands, node.results = ([local.get(r, r) for r in side] for side in (node.operands, node.results))
        replace[node] = sequence
    _rewrite(nodes, replace)
    return carriers


def allocate(nodes: list[Node]) -> Allocation:
    """Fit `nodes` into the register files, changing them in place."""
    _copy_accumulators(nodes)
    _merge_copies(nodes)
    writes = Counter(result for node in _physical(nodes) for result in node.results)
    # A pattern predicate is made again where it is needed, and never stored.
    constants = {n.results[0]: n for n in _physical(nodes) if n.op in ("pset", "pge") and writes[n.results[0]] == 1}
    intervals = _intervals(nodes)
    demand = _assign(intervals)[1]
    pinned: set[Register] = set()
    spills = 0
    while victims := _victims(intervals, pinned, constants):
        spills += len(victims - constants.keys())
        pinned |= _spill(nodes, victims, constants)
        intervals = _intervals(nodes)
    return Allocation(_assign(intervals)[0], demand, spills)


def peak_registers(nodes: list[Node]) -> int:
    """The `demand` for vector registers that `allocate` finds, without the work of spilling. Changes `nodes`."""
    _copy_accumulators(nodes)
    _merge_copies(nodes)
    return _assign(_intervals(nodes))[1]["v"]
