"""Orders each straight line of machine code, and drops what nothing uses.

The core reorders within a short window only. So chains that do not depend on each other are interleaved here, as
far as the registers allow.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tilelang_pto import isa
from tilelang_pto.codegen.machine import Code, Control, Instr, latency, occupancy
from tilelang_pto.ir import types
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import Buffer, Ref

_WINDOW = 160
_VECTOR_REGISTERS = 27
"""Of the 32; the assembler needs some for the scalars that it broadcasts."""
_PREDICATE_REGISTERS = 6
_PACE = {"compute": 0.5, "slow": 0.5, "across": 0.5, "memory": 0.25, "store": 0.25, "gather": 0.1}


def _instrs(code: Code) -> Iterator[Instr]:
    for item in code:
        if isinstance(item, Instr):
            yield item
        else:
            for block in item.blocks:
                yield from _instrs(block)


def _inputs(instr: Instr, makers: dict[Var, Instr]) -> list[Instr]:
    loaded = sorted(
        {var for scalar in instr.scalars for var in scalar.free if var in makers}, key=lambda var: var.order
    )
    return [*(makers[var] for var in loaded), *(x for x in instr.operands if isinstance(x, Instr))]


def _apart(a: Ref, b: Ref) -> bool:
    if a.buffer.is_register or a.offsets is not None or b.offsets is not None:
        return False
    size_a, size_b = types.size_of(a.dtype), types.size_of(b.dtype)
    low, high = a.form.times(size_a).minus(b.form.times(size_b)).bounds()
    return low >= b.width * size_b or high + a.width * size_a <= 0


def _memory_order(line: list[Instr]) -> dict[Instr, list[Instr]]:
    """For each access, the earlier ones that it must stay behind."""
    before: dict[Instr, list[Instr]] = {}
    recent: dict[Buffer, list[Instr]] = {}
    fences: dict[Buffer, Instr] = {}
    written = {instr.ref.buffer for instr in line if instr.ref and instr.writes}
    for instr in line:
        if instr.ref is None or instr.ref.buffer not in written:
            continue
        buffer = instr.ref.buffer
        others = recent.setdefault(buffer, [])
        fence = len(others) >= 64  # Keeps the work linear: this access follows all, and all follow it.
        before[instr] = [
            o for o in others if fence or ((o.writes or instr.writes) and not (o.ref and _apart(o.ref, instr.ref)))
        ]
        before[instr] += [fences[buffer]] if buffer in fences else []
        if fence:
            fences[buffer], recent[buffer] = instr, []
        else:
            others.append(instr)
    return before


def _share_barriers(
    line: list[Instr], needs: dict[Instr, list[Instr]], memory: dict[Instr, list[Instr]]
) -> list[Instr]:
    """Hold back the loads that follow a store until all such stores are done, so that one barrier serves them all."""
    rounds: dict[Instr, int] = {}
    loads: dict[int, list[Instr]] = {}
    stores: dict[int, dict[Instr, None]] = {}
    for instr in line:
        sources = [other for other in memory.get(instr, ()) if other.name == "vstore"] if instr.name == "vload" else []
        rounds[instr] = max((rounds[need] + (need in sources) for need in needs[instr]), default=0)
        if sources:
            loads.setdefault(rounds[instr], []).append(instr)
            stores.setdefault(rounds[instr], {}).update(dict.fromkeys(sources))
    for number, (first, *others) in loads.items():
        needs[first] = list(dict.fromkeys([*needs[first], *stores[number]]))
        for load in others:
            needs[load] += [] if first in needs[load] else [first]
    return sorted(line, key=rounds.__getitem__)


def _depth_first(line: list[Instr], needs: dict[Instr, list[Instr]]) -> list[Instr]:
    """Each instruction right before its first user, which holds the fewest registers."""
    height: dict[Instr, int] = {}
    for instr in line:
        height[instr] = 1 + max((height[need] for need in needs[instr]), default=0)
    used = {need for instr in line for need in needs[instr]}
    order: dict[Instr, None] = {}
    stack = [(instr, False) for instr in reversed(line) if instr.writes or instr not in used]
    while stack:
        instr, expanded = stack.pop()
        if expanded:
            order[instr] = None
        elif instr not in order:
            stack += [(instr, True), *((need, False) for need in sorted(needs[instr], key=height.__getitem__))]
    return list(order)


def _held(instr: Instr) -> tuple[int, int]:
    """The vector and predicate registers that a result takes."""
    if isinstance(instr.type, isa.MaskType):
        return 0, max(1, instr.type.lanes // types.LANES)
    return (instr.type.registers if instr.type else 0), 0


def _growth(instr: Instr, uses: Counter[Instr]) -> list[int]:
    """The change in registers held. A carried register stays taken from its `set` to its `get`."""
    dying = [x for x in set(instr.operands) if isinstance(x, Instr) and uses[x] == instr.operands.count(x)]
    result = instr.operands[0] if instr.name == "set" else None if instr.name == "get" else instr
    return [
        (_held(result)[kind] if isinstance(result, Instr) else 0) - sum(_held(x)[kind] for x in dying)
        for kind in (0, 1)
    ]


def _interleaved(
    order: list[Instr], needs: dict[Instr, list[Instr]], uses: Counter[Instr], held: list[int]
) -> list[Instr]:
    """List scheduling: the ready instruction with the longest chain behind it, unless registers run short."""
    chain = dict.fromkeys(order, 0)
    users: dict[Instr, list[Instr]] = {instr: [] for instr in order}
    for instr in reversed(order):
        chain[instr] += latency(instr)
        for need in needs[instr]:
            chain[need] = max(chain[need], chain[instr])
            users[need].append(instr)
    position = {instr: at for at, instr in enumerate(order)}
    waiting = {instr: len(needs[instr]) for instr in order}
    ready_at = dict.fromkeys(order, 0.0)
    ready: set[Instr] = set()
    done: dict[Instr, None] = {}
    now, head, opened = 0.0, 0, 0
    # Among many chains the oldest goes first, which staggers them, so that they do not all wait at the same time.
    one_chain = max(chain.values(), default=0) > len(order)

    def fits(instr: Instr) -> bool:
        vectors, predicates = _growth(instr, uses)
        return (vectors <= 0 or held[0] + vectors <= _VECTOR_REGISTERS) and (
            predicates <= 0 or held[1] + predicates < _PREDICATE_REGISTERS
        )

    while len(done) < len(order):
        while order[head] in done:
            head += 1
        ready.update(instr for instr in order[opened : head + _WINDOW] if not waiting[instr])
        opened = max(opened, head + _WINDOW)
        ranked = sorted(
            ready, key=lambda instr: (max(ready_at[instr], now), -chain[instr] * one_chain, position[instr])
        )
        chosen = next(filter(fits, ranked), order[head])
        for kind, change in enumerate(_growth(chosen, uses)):
            held[kind] += change
        uses.subtract(x for x in chosen.operands if isinstance(x, Instr))
        start = max(now, ready_at[chosen])
        now = start + max((_PACE[unit] * cycles for unit, cycles in occupancy(chosen)), default=0)
        ready.remove(chosen)
        done[chosen] = None
        for user in users[chosen]:
            waiting[user] -= 1
            ready_at[user] = max(ready_at[user], start + latency(chosen))
            if not waiting[user] and position[user] < opened:
                ready.add(user)
    return list(done)


def _merge_loads(order: list[Instr], uses: Counter[Instr]) -> list[Instr]:
    """Merge equal loads with no store between them. The assembler would, so the count of registers must."""
    seen: dict[Ref, Instr] = {}
    first: dict[Instr | Expr, Instr] = {}
    here = Counter(x for instr in order for x in instr.operands if isinstance(x, Instr))
    for instr in order:
        instr.operands = tuple(first.get(x, x) for x in instr.operands)
        if instr.writes and instr.name != "set":
            seen.clear()
        elif (
            instr.name == "vload"
            and instr.ref
            and seen.setdefault(instr.ref, instr) is not instr
            and here[instr] == uses[instr]
        ):
            first[instr] = seen[instr.ref]
            uses[first[instr]] += uses.pop(instr)
    return [instr for instr in order if instr not in first]


class _Scheduler:
    def __init__(self, code: Code, interleave: bool) -> None:
        self._interleave = interleave
        self.peak = 0
        self._makers = {instr.defines: instr for instr in _instrs(code) if instr.defines}
        self._live: set[Instr] = set()
        self._mark(code)

    def _mark(self, code: Code) -> None:
        for item in reversed(code):
            if isinstance(item, Control):
                self._live.update(self._makers[v] for expr in item.stmt.exprs for v in expr.free if v in self._makers)
                for block in item.blocks:
                    self._mark(block)
            elif item.writes or item in self._live:
                self._live.update([item, *_inputs(item, self._makers)])

    def _line(self, line: list[Instr], uses: Counter[Instr], held: list[int]) -> list[Instr]:
        memory, here = _memory_order(line), set(line)
        needs = {
            i: list(dict.fromkeys(x for x in (*memory.get(i, ()), *_inputs(i, self._makers)) if x in here))
            for i in line
        }
        order = _depth_first(_share_barriers(line, needs, memory), needs)
        order = _interleaved(order, needs, Counter(uses), list(held)) if self._interleave else order
        order = _merge_loads(order, uses)
        for instr in order:
            held[:] = map(sum, zip(held, _growth(instr, uses), strict=True))
            uses.subtract(x for x in instr.operands if isinstance(x, Instr))
            self.peak = max(self.peak, held[0])
        return order

    def block(self, code: Code, outside: list[int]) -> Code:
        """`outside` counts the registers that the enclosing blocks hold meanwhile."""
        kept = [item for item in code if isinstance(item, Control) or item in self._live]
        own = set(kept)
        uses = Counter(
            x for i in _instrs(kept) if i in self._live for x in i.operands if isinstance(x, Instr) and x in own
        )
        out: Code = []
        line: list[Instr] = []
        held = list(outside)
        for item in (*kept, None):
            if isinstance(item, Instr):
                line.append(item)
                continue
            out += self._line(line, uses, held)
            line = []
            if item is not None:
                out.append(Control(item.stmt, [self.block(block, held) for block in item.blocks]))
                for operand in (x for i in _instrs([item]) if i in self._live for x in i.operands if x in own):
                    assert isinstance(operand, Instr)
                    uses[operand] -= 1
                    held = [
                        count - size * (not uses[operand]) for count, size in zip(held, _held(operand), strict=True)
                    ]
        return out


def broadcast_scalars(code: Code) -> int:
    """The registers that the assembler adds for scalar operands which no physical instruction takes."""
    nested = _instrs([item for item in code if isinstance(item, Control)])
    scalars = {x for instr in nested if instr.name in ("vcmps", "vaxpy") for x in instr.scalars}
    return len(scalars - {instr.operands[0] for instr in _instrs(code) if instr.name == "vbrc"})


def schedule(code: Code, interleave: bool) -> tuple[Code, int]:
    """The code in its new order, and the most vector registers that it holds at once."""
    scheduler = _Scheduler(code, interleave)
    return scheduler.block(code, [0, 0]), scheduler.peak
