"""Orders each straight line of machine code, and drops what nothing uses.

The core reorders within a short window only. So chains that do not depend on each other are interleaved here, as
far as the registers allow.
"""

from __future__ import annotations

import copy
import itertools
from collections import Counter

from tilelang_pto import isa
from tilelang_pto.arith.linear import Linear
from tilelang_pto.codegen.instructions import CONTROL, WRITES, cost, scalar_sources, vector_sources
from tilelang_pto.ir.expr import Expr
from tilelang_pto.ir.stmt import Buffer, Ref
from tilelang_pto.isa import types
from tilelang_pto.mir.builder import remove_dead_code
from tilelang_pto.mir.program import Block, Op, Value

_WINDOW = 160
_VECTOR_REGISTERS = 27
"""Of the 32; the assembler needs some for the scalars that it broadcasts."""
_SPARE_IN_FLIGHT = 10
"""What a line of many chains may add before a loop: each register that it names is one less to rename with there."""
_PREDICATE_REGISTERS = 6
_SCALAR_LOADS_APART = 8
"""Instructions that take about as long to dispatch as one scalar load occupies its unit."""
_PACE = {"compute": 0.5, "slow": 0.5, "across": 0.5, "memory": 0.25, "store": 0.25, "gather": 0.1}


def _inputs(op: Op) -> list[Op]:
    return sorted(scalar_sources(op), key=lambda read: read.attrs["var"].order) + vector_sources(op)


def _memory_order(line: list[Op]) -> dict[Op, list[Op]]:
    """For each access, the earlier ones that it may alias, and so must stay behind."""
    before: dict[Op, list[Op]] = {}
    recent: dict[Buffer, list[Op]] = {}
    fences: dict[Buffer, Op] = {}
    spans: dict[Op, tuple[Linear[Expr], int]] = {}  # The first byte and the length of each contiguous access.
    written = {op.attrs["ref"].buffer for op in line if op.name in WRITES}

    def may_alias(a: Op, b: Op) -> bool:
        if a not in spans or b not in spans:
            return True
        (first, length), (second, reach) = spans[a], spans[b]
        low, high = (first.const - second.const,) * 2 if first.terms == second.terms else (first - second).bounds()
        return bool(low < reach and high + length > 0)

    for op in line:
        ref: Ref | None = op.attrs.get("ref")
        if ref is None or ref.buffer not in written:
            continue
        buffer, writes = ref.buffer, op.name in WRITES
        if ref.offsets is None and not buffer.is_register:
            size = types.itemsize(ref.dtype)
            spans[op] = ref.form * size, ref.width * size
        others = recent.setdefault(buffer, [])
        fence = len(others) >= 64  # Keeps the work linear: this access follows all, and all follow it.
        before[op] = [o for o in others if fence or ((writes or o.name in WRITES) and may_alias(o, op))]
        before[op] += [fences[buffer]] if buffer in fences else []
        if fence:
            fences[buffer], recent[buffer] = op, []
        else:
            others.append(op)
    return before


def _share_barriers(line: list[Op], needs: dict[Op, list[Op]], memory: dict[Op, list[Op]]) -> list[Op]:
    """Hold back the loads that follow a store until all such stores are done, so that one barrier serves them all."""
    rounds: dict[Op, int] = {}
    loads: dict[int, list[Op]] = {}
    stores: dict[int, dict[Op, None]] = {}
    for op in line:
        sources = (
            [other for other in memory.get(op, ()) if other.name == "vmi.vstore"] if op.name == "vmi.vload" else []
        )
        rounds[op] = max([rounds[need] + (need in sources) for need in needs[op]], default=0)
        if sources:
            loads.setdefault(rounds[op], []).append(op)
            stores.setdefault(rounds[op], {}).update(dict.fromkeys(sources))
    for number, (first, *others) in loads.items():
        needs[first] = list(dict.fromkeys([*needs[first], *stores[number]]))
        for load in others:
            needs[load] += [] if first in needs[load] else [first]
    return sorted(line, key=rounds.__getitem__)


def _depth_first(line: list[Op], needs: dict[Op, list[Op]]) -> list[Op]:
    """Each instruction right before its first user, which holds the fewest registers."""
    height: dict[Op, int] = {}
    for op in line:
        height[op] = 1 + max(map(height.__getitem__, needs[op]), default=0)
    used = {need for op in line for need in needs[op]}
    order: dict[Op, None] = {}
    stack = [(op, False) for op in reversed(line) if op.name in WRITES or op not in used]
    while stack:
        op, expanded = stack.pop()
        if expanded:
            order[op] = None
        elif op not in order:
            stack += [(op, True), *[(need, False) for need in sorted(needs[op], key=height.__getitem__)]]
    return list(order)


def _held(value: Value) -> tuple[int, int]:
    """The vector and predicate registers that `value` takes."""
    kind = value.type
    if type(kind) is isa.VType:
        return kind.registers, 0
    return 0, max(1, kind.lanes // types.LANES) if type(kind) is isa.MaskType else 0


class _Pressure:
    """The registers in use. `uses` counts the remaining reads of each value of the block."""

    def __init__(self, uses: dict[Value, int], vectors: int, predicates: int) -> None:
        self.uses, self.vectors, self.predicates = uses, vectors, predicates
        self.most, self.before_loop = _VECTOR_REGISTERS, False

    def copy(self) -> _Pressure:
        twin = copy.copy(self)
        twin.uses = dict(self.uses)
        return twin

    def growth(self, op: Op) -> tuple[int, int]:
        """The change that `op` makes. A carried register stays taken from its `set` to its `get`."""
        made = op.operands if op.name == "set" else () if op.name == "get" else op.results
        vectors, predicates = _held(made[0]) if made else (0, 0)
        for value in set(op.operands):
            if value in self.uses and self.uses[value] == op.operands.count(value):
                freed = _held(value)
                vectors, predicates = vectors - freed[0], predicates - freed[1]
        return vectors, predicates

    def fits(self, op: Op) -> bool:
        vectors, predicates = self.growth(op)
        return (vectors <= 0 or self.vectors + vectors <= self.most) and (
            predicates <= 0 or self.predicates + predicates < _PREDICATE_REGISTERS
        )

    def issue(self, op: Op) -> None:
        vectors, predicates = self.growth(op)
        self.vectors, self.predicates = self.vectors + vectors, self.predicates + predicates
        for value in op.operands:
            if value in self.uses:
                self.uses[value] -= 1

    def run_nested(self, control: Op) -> None:
        """Free the values that `control` is the last to read."""
        for value in (x for region in control.regions for op in region.walk() for x in op.operands if x in self.uses):
            self.uses[value] -= 1
            if not self.uses[value]:
                vectors, predicates = _held(value)
                self.vectors, self.predicates = self.vectors - vectors, self.predicates - predicates


def _interleaved(order: list[Op], needs: dict[Op, list[Op]], pressure: _Pressure, window: int) -> list[Op]:
    """List scheduling: the ready instruction with the longest chain behind it, unless registers run short."""
    count, position, costs = len(order), {op: at for at, op in enumerate(order)}, list(map(cost, order))
    chain, ready_at, waiting = [0] * count, [0.0] * count, [len(needs[op]) for op in order]
    users: list[list[int]] = [[] for _ in order]
    for at in reversed(range(count)):
        chain[at] += costs[at][0]
        for need in map(position.__getitem__, needs[order[at]]):
            chain[need] = max(chain[need], chain[at])
            users[need].append(at)
    # Among many chains the oldest goes first, which staggers them, so that they do not all wait at the same time.
    if max(chain, default=0) <= count:
        chain = [0] * count
        if pressure.before_loop:
            pressure.most = min(pressure.most, pressure.vectors + _SPARE_IN_FLIGHT)
    ready: set[int] = set()
    done: dict[int, Op] = {}
    now, head, opened = 0.0, 0, 0

    while len(done) < count:
        while head in done:
            head += 1
        ready.update([at for at in range(opened, min(head + window, count)) if not waiting[at]])
        opened = max(opened, head + window)
        ranked = sorted([(ready_at[at] if ready_at[at] > now else now, -chain[at], at) for at in ready])
        chosen = next((at for _, _, at in ranked if pressure.fits(order[at])), head)
        done[chosen] = op = order[chosen]
        pressure.issue(op)
        (latency, units), start = costs[chosen], max(now, ready_at[chosen])
        now = start + max([_PACE[unit] * cycles for unit, cycles in units], default=0)
        ready.remove(chosen)
        for user in users[chosen]:
            waiting[user] -= 1
            ready_at[user] = max(ready_at[user], start + latency)
            if not waiting[user] and user < opened:
                ready.add(user)
    return list(done.values())


def _merge_loads(order: list[Op], uses: dict[Value, int]) -> list[Op]:
    """Merge equal loads with no store between them. The assembler would, so the count of registers must."""
    seen: dict[Ref, Op] = {}
    first: dict[Value, Value] = {}
    here = Counter(x for op in order for x in op.operands)
    for op in order:
        if first:
            op.operands = tuple([first.get(x, x) for x in op.operands])
        if op.name in WRITES and op.name != "set":
            seen.clear()
        elif op.name == "vmi.vload" and (earlier := seen.setdefault(op.attrs["ref"], op)) is not op:
            if here[value := op.results[0]] == uses[value]:
                first[value] = earlier.results[0]
                uses[first[value]] += uses.pop(value)
    return [op for op in order if first.keys().isdisjoint(op.results)]


def _prefetches(line: list[Op], needs: dict[Op, list[Op]]) -> dict[Op, Op]:
    """The scalar loads that only set a variable for later, each with its `set`."""
    users = Counter(need for op in line for need in needs[op])
    sets = [op for op in line if op.name == "set" and not users[op]]
    return {
        x: op for op in sets for x in scalar_sources(op) if x.name == "load" and users[x] == 1 and needs.get(x) == []
    }


def _spread(order: list[Op], early: dict[Op, Op]) -> list[Op]:
    """Moves each prefetch behind the last use of the value that it replaces.

    They keep their distance, since two in a row would hold up dispatch.
    """
    rest = [op for op in order if op not in early and op not in early.values()]
    last_use = {x.attrs["ref"].buffer: at for at, op in enumerate(rest) for x in scalar_sources(op)}
    places: dict[Op, float] = {op: at for at, op in enumerate(rest)}
    earliest = 0
    free_from = {load: last_use.get(op.attrs["ref"].buffer, 0) for load, op in early.items()}
    for load, at in sorted(free_from.items(), key=lambda item: item[1]):
        places[load] = max(at, earliest) + 0.5
        earliest = max(at, earliest) + min(_SCALAR_LOADS_APART, len(rest) // len(early))
    return [*sorted(places, key=places.__getitem__), *dict.fromkeys(early.values())]


def _ordered(line: list[Op], pressure: _Pressure, interleave: bool) -> list[Op]:
    memory, here = _memory_order(line), set(line)
    needs = {op: list(dict.fromkeys([x for x in (*memory.get(op, ()), *_inputs(op)) if x in here])) for op in line}
    order = _depth_first(_share_barriers(line, needs, memory), needs)
    early = _prefetches(line, needs)
    if interleave:  # Rows overlap only with their neighbours, so that scalar and vector work take turns.
        window = min(_WINDOW, 2 * len(line) // len(early)) if early else _WINDOW
        order = _interleaved(order, needs, pressure.copy(), window)
    return _merge_loads(_spread(order, early) if early else order, pressure.uses)


def _schedule(block: Block, outside: _Pressure, interleave: bool) -> int:
    """Returns the most vector registers in use. `outside` has those that the enclosing blocks hold meanwhile."""
    own = {value for op in block.ops for value in op.results}
    uses = Counter([x for op in block.walk() for x in op.operands if x in own])
    pressure, peak = _Pressure(uses, outside.vectors, outside.predicates), 0
    ops, block.ops = block.ops, []
    loops = {op for op in ops if op.name == "for"}
    pressure.before_loop = outside.before_loop or bool(loops)
    for is_control, run in itertools.groupby(ops, lambda op: op.name in CONTROL):
        line = list(run)
        for op in line if is_control else _ordered(line, pressure, interleave):
            block.ops.append(op)
            if is_control:
                loops.discard(op)
                pressure.before_loop = outside.before_loop or bool(loops)
                peak = max([peak, *(_schedule(region, pressure, interleave) for region in op.regions)])
                pressure.run_nested(op)
            else:
                pressure.issue(op)
                peak = max(peak, pressure.vectors)
    return peak


def broadcast_scalars(code: Block) -> int:
    """The registers that the assembler adds for scalar operands which no physical instruction takes."""
    nested = Block(ops=[op for op in code.ops if op.regions]).walk()
    scalars = {x for op in nested if op.name in ("vmi.vcmps", "vmi.vaxpy") for x in op.operands if x.op.name == "expr"}
    return len(scalars.difference(op.operands[0] for op in code.walk() if op.name == "vmi.vbrc")) if scalars else 0


def schedule(code: Block, interleave: bool) -> int:
    """Reorder `code` in place. Returns the most vector registers that it holds at once."""
    remove_dead_code(code, lambda op: op.name in WRITES or op.name in CONTROL)
    return _schedule(code, _Pressure({}, 0, 0), interleave)
