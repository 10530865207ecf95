"""Turns a program into a flat list of steps, and holds the steps for control flow and scalars.

The code is flat so that groups of cores can split and join anywhere: its whole position is a step number.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import LOOPS, Block, Launch, Op, Program, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine import doubt, lanes
from tilelang_pto.sim.engine.cores import Blocked, Cores, Diverge, Env, Task
from tilelang_pto.sim.engine.endless import CycleDetector
from tilelang_pto.sim.engine.lanes import Fault, Lanes, as_lanes
from tilelang_pto.sim.engine.order import ScopeOrder
from tilelang_pto.sim.engine.overlaps import CleanSequences
from tilelang_pto.sim.engine.pipes import S, V
from tilelang_pto.sim.engine.widening import WideLoop
from tilelang_pto.sim.errors import SimError

#: Returns the number of the next step, or None to go on.
Step = Callable[[Cores, Env], int | None]
#: Returns the operation's one step, or adds several to the code itself.
StepBuilder = Callable[["Code", Op], Step | None]

#: Work that may queue behind a `wait_flag`. A device's queues are finite too, and a full one stops the scalar unit.
QUEUE_DEPTH = 4096


def _constant(value: Value) -> int | Lanes | None:
    if isinstance(value.const, float):
        return Lanes(scalars.literal(value.const, value.type.dtype))
    return value.const


class Code:
    """`ops` has the operation that each step counts as, if any. `env` is the starting environment."""

    def __init__(self, program: Program, builders: Mapping[str, StepBuilder]) -> None:
        self.program, self.builders = program, builders
        self.steps: list[Any] = []
        self.ops: list[Op | None] = []
        self.env: Env = [_constant(value) for value in program.values]
        #: The steps of each operation.
        self.spans: dict[Op, range] = {}
        #: The places that hold an integer for each core while an operation runs.
        self.counters: list[tuple[int, Op]] = []
        #: The steps that may jump back.
        self.back_edges: set[int] = set()
        self.clean_sequences = CleanSequences()
        #: How many branches and loops around the step being added may depend on undefined data.
        self._doubts = 0
        self.block(program.body)

    @functools.cached_property
    def stops(self) -> list[int]:
        """The steps at which groups that could not join so far try again."""
        inside = {inner for scope in self.program.scopes() for inner in scope.regions[0].walk()}
        ends = {span.stop for op, span in self.spans.items() if op not in inside and op.name not in scalars.NAMES}
        return sorted({*ends, *self.back_edges, len(self.steps)})

    def add(self, step: Step | None, op: Op | None = None) -> int:
        """Append a step, or a place for one that has to know where later steps are."""
        self.steps.append(step)
        self.ops.append(op)
        return len(self.steps) - 1

    def slot(self) -> int:
        """A place in the environment for a step's own state. Groups that join keep that of the first."""
        self.env.append(None)
        return len(self.env) - 1

    def block(self, block: Block) -> None:
        for op in block.ops:
            if op.name not in self.builders:
                raise SimError.at(self.program, op.line, f"{op.bare_name} is not simulated here")
            if self._doubts and doubt.is_harmful(op):
                self.add(doubt.refusal(op))
            doubtful = len(doubt.decided_by(self.program, op))
            self._doubts += doubtful
            start = len(self.steps)
            if step := self.builders[op.name](self, op):
                self.add(doubt.at_any_address(self.program, op, step), op)
            self.spans[op] = range(start, len(self.steps))
            self._doubts -= doubtful

    def waiting(self, queue: list[Task]) -> Op:
        """The operation at the head of a pipe's queue."""
        wait = self.ops[queue[0].pc + 1]
        assert wait is not None
        return wait

    def queued(self, pipe: int, fill: Callable[[], object], ready: Callable[[Cores, Env], bool] | None = None) -> None:
        """The steps that `fill` adds are work for `pipe`: held back while that pipe waits, or until `ready`."""
        start = self.add(None)
        fill()
        end = len(self.steps)

        def hold(cores: Cores, env: Env) -> int | None:
            if pipe in cores.held or (ready and not ready(cores, env)):
                doubt.refuse(cores)
                if pipe == S or len(cores.held.get(pipe, ())) >= QUEUE_DEPTH:
                    raise Blocked(self.ops[start + 1] if pipe == S else None)
                cores.held.setdefault(pipe, []).append(Task(env.copy(), start, end, cores.pipes.issuer()))
                return end
            return None

        self.steps[start] = hold


def _mover(sources: Sequence[Value], targets: Sequence[Value], then: int | None = None) -> Step:
    """Copies values all at once, and goes to step `then`."""
    reads, writes = [value.id for value in sources], [value.id for value in targets]

    def move(cores: Cores, env: Env) -> int | None:
        if reads:
            for target, value in zip(writes, [env[source] for source in reads], strict=True):
                env[target] = value
        return then

    return move


def direct_steps(block: Block) -> int:
    return 1 + sum(1 if op.name in scalars.NAMES or op.regions else 10 for op in block.ops)


def _least_steps(block: Block) -> int:
    """The steps that `block` is certain to take."""
    total = direct_steps(block)
    for op in block.ops:
        if op.name == "vecscope":
            total += _least_steps(op.regions[0])
        elif op.name == "for" and None not in (bounds := [value.const for value in op.operands[:3]]):
            total += max(0, -((bounds[0] - bounds[1]) // bounds[2])) * _least_steps(op.regions[0])
    return total


def _own_steps(block: Block) -> int:
    """The steps of one pass through `block` at most, leaving out those of inner loops."""
    inner = (region for op in block.ops if op.name not in LOOPS for region in op.regions)
    return direct_steps(block) + sum(map(_own_steps, inner))


def _each_count(cores: Cores, trips: Array) -> int | Lanes:
    """The trips that each core has left. Those with none leave the others; the cycle model needs one count."""
    fewest, most = int(trips.min()), int(trips.max())
    if fewest == most:
        return most
    if cores.order and cores.run.timing:
        raise Diverge(trips[:, 0])
    if fewest == 0:
        raise Diverge(trips[:, 0] == 0)
    return Lanes(trips)


def _for(code: Code, op: Op) -> None:
    body = op.regions[0]
    index, *carried = body.args
    left, stride, least, cost = code.slot(), code.slot(), _least_steps(body), _own_steps(body)
    code.counters += [(left, op), (stride, op)]
    begin, repeat = _mover(op.operands[3:], carried), _mover(body.results, carried)
    top, first, wide = code.add(None), code.add(None), WideLoop(code, op, _own_steps)
    code.block(body)
    doubtful, give = doubt.decided_by(code.program, op), _mover(carried, op.results)

    def enter(cores: Cores, env: Env) -> None:
        unsure = doubt.furthest(cores, op, env, doubt.conditions(cores.doubts)) if doubtful else None
        ends = env[op.operands[0].id], Lanes(unsure[0]) if unsure else env[op.operands[1].id]
        start, stop = (cores.defined(op, each, "a loop bound") for each in ends)
        step = cores.uniform(op, env[op.operands[2].id], "a loop bound")
        if step <= 0:
            raise cores.error(op, f"a device loop needs a positive step, not {step}")
        counts = -((start - stop) // step)
        most = max(counts if isinstance(counts, int) else int(counts.max()), 0)
        trips = most if isinstance(counts, int) else _each_count(cores, np.maximum(counts, 0))
        cores.expect_steps(op, most * least)
        if unsure:
            doubt.enter(cores, op, unsure[1])
        if cores.order:
            cores.decisions.append(most)
        begin(cores, env)
        if cores.order and type(start) is int and (done := wide.run(cores, env, start, step, trips)):
            start += done * step
            trips = trips - done if isinstance(trips, int) else Lanes(np.maximum(trips.data - done, 0))
        env[index.id], env[left], env[stride] = start if isinstance(start, int) else Lanes(start), trips, step

    def any_left(cores: Cores, env: Env) -> int | None:
        if type(env[left]) is not int:
            env[left] = _each_count(cores, env[left].data)
        return leave if env[left] == 0 else None

    def latch(cores: Cores, env: Env) -> int | None:
        trips = env[left] - 1 if type(env[left]) is int else _each_count(cores, env[left].data - 1)
        step = env[stride] if type(env[stride]) is int else env[stride].data
        repeat(cores, env)
        cores.steps += cost
        cores.poll(op)
        if trips == 0:
            return None
        position = env[index.id]
        position = (position if type(position) is int else position.data) + step
        env[index.id], env[left] = position if type(position) is int else Lanes(position), trips
        return first + 1

    def finish(cores: Cores, env: Env) -> int | None:
        return (doubt.end_loop if cores.doubts and cores.doubts[-1].branch is op else give)(cores, env)

    code.steps[top], code.steps[first] = enter, any_left
    code.back_edges.add(code.add(latch))
    leave = code.add(finish if doubtful else give)


def _decide(cores: Cores, op: Op, value: int | Lanes) -> int:
    taken = cores.uniform(op, value, "a branch")
    if cores.order:
        cores.decisions.append(taken)
    return taken


def _while(code: Code, op: Op) -> None:
    test, body = op.regions
    began, trips, cost = code.slot(), code.slot(), _own_steps(test) + _own_steps(body)
    begin, detector, earlier = _mover(op.operands, body.args), CycleDetector(op), code.slot()

    def enter(cores: Cores, env: Env) -> None:
        begin(cores, env)
        env[began], env[trips], env[earlier] = cores.steps, 0, None

    def check(cores: Cores, env: Env) -> int | None:
        if not _decide(cores, op, env[test.results[0].id]):
            return leave
        cores.steps += cost
        cores.poll(op)
        env[trips] += 1
        env[earlier] = detector.check(cores, env, env[trips], env[earlier])
        cores.expect_end(op, env[began], env[trips])
        return None

    top = code.add(enter) + 1
    code.block(test)
    code.add(check)
    code.block(body)
    code.back_edges.add(code.add(_mover(body.results, body.args, top)))
    leave = code.add(_mover(body.args, op.results))


def _if(code: Code, op: Op) -> None:
    on, off = op.regions
    test, doubtful = op.operands[0].id, doubt.decided_by(code.program, op)
    give_on, give_off = (_mover(arm.results, op.results) for arm in op.regions)

    def enter(cores: Cores, env: Env) -> int | None:
        if doubtful and type(env[test]) is not int and doubt.begin(cores, op, env[test]):
            return None
        return None if _decide(cores, op, env[test]) else middle + 1

    def leave_on(cores: Cores, env: Env) -> int | None:
        if cores.doubts and cores.doubts[-1].branch is op:
            doubt.turn(cores)
            return None
        give_on(cores, env)
        return end + 1

    def leave_off(cores: Cores, env: Env) -> int | None:
        return (doubt.end if cores.doubts and cores.doubts[-1].branch is op else give_off)(cores, env)

    code.add(enter)
    code.block(on)
    middle = code.add(leave_on)
    code.block(off)
    end = code.add(leave_off)


def _vecscope(code: Code, op: Op) -> None:
    def enter(cores: Cores, env: Env) -> None:
        cores.pipes.issue(V)
        cores.order, cores.decisions, cores.check_bytes = ScopeOrder(code.clean_sequences, cores.rows), [], 0
        cores.launch = cores.stamp(V, op)
        cores.ub.stamps.launches.append(cores.launch)

    def leave(cores: Cores, env: Env) -> None:
        cores.order = None
        if cores.run.timing:
            cores.count(Launch(op, tuple(cores.decisions)))

    def fill() -> None:
        code.add(enter, op)
        code.block(op.regions[0])
        code.add(leave)

    def not_queued(cores: Cores, env: Env) -> None:
        if V in cores.held:
            message = "a loop or branch on vectors that also gives a scalar, behind a wait_flag that has no earlier"
            raise cores.error(op, message + " set_flag, is not simulated\n  fix: put it in a pto.vecscope")

    # The scalar unit may read such a result at once, and a queued function has not made it yet.
    given = (value.type for inner in op.regions[0].ops for value in inner.results)
    if "inferred" in op.attrs and any(isinstance(t, isa.ScalarType | isa.PtrType) for t in given):
        code.add(not_queued)
    code.queued(V, fill)


def _undefined(code: Code, op: Op) -> None:
    (result,) = op.results
    t = result.type
    if isinstance(t, isa.VType | isa.MaskType):
        data = np.zeros((1, t.lanes), isa.lane_dtype(t.dtype) if isinstance(t, isa.VType) else np.bool_)
    else:
        data = scalars.literal(0, scalars.element(t))
    code.env[result.id] = lanes.undefined(data, op.line, "carries a variable that nothing has assigned")


def _query(code: Code, op: Op) -> Step:
    def query(cores: Cores, env: Env) -> None:
        ids = int(cores.ids[0]) if len(cores.ids) == 1 else Lanes(cores.ids[:, None])
        subcores = cores.run.program.cores.count(cores.kind)
        answers = {
            "block_idx": ids,
            "block_num": cores.run.grid,
            "subblock_idx": cores.subcore,
            "subblock_num": subcores,
        }
        env[op.results[0].id] = answers[op.name.removeprefix("get_")]

    return query


def _trap(code: Code, op: Op) -> Step:
    def trap(cores: Cores, env: Env) -> None:
        raise cores.error(op, f"the kernel trapped on core {cores.ids[0]}: a device assertion failed")

    return trap


def scalar_function(op: Op, meaning: Callable[..., Array] | None = None) -> Callable[[Sequence[int | Lanes]], Lanes]:
    """A scalar operation on values of any shape, with their taint and deps. `meaning` is for those of SIMT alone."""
    types, result = [value.type for value in op.operands], op.results[0].type
    function = meaning or scalars.on_arrays(op.name, op.attrs, types, result)
    dtypes = [scalars.element(t) for t in types]
    fault = scalars.fault_of(op.name, types[0])

    def evaluate(operands: Sequence[int | Lanes]) -> Lanes:
        inputs = list(map(as_lanes, operands, dtypes))
        data = function(*[value.data for value in inputs])
        data = data.astype(inputs[0].data.dtype) if meaning else data
        if fault is None and not any([value.taint or value.deps for value in inputs]):  # noqa: C419
            return Lanes(data)

        def rule(planes: list[Array]) -> Array:
            if op.name in ("and", "or"):  # A clean 0 decides a bit of `and`, and a clean 1 one of `or`.
                left, right = (lanes.bits_of(x.data if op.name == "and" else ~x.data) | x.tainted() for x in inputs)
                return planes[0] & right | planes[1] & left
            if op.name == "select":
                planes = [planes[0], np.where(inputs[0].data, planes[1], planes[2])]
            return lanes.whole_lanes(lanes.any_lane(planes), data)

        taint = lanes.spread(inputs, rule)[0] if any(value.taint for value in inputs) else None
        if fault and (illegal := fault.holds(inputs[1].data)).any():
            illegal = illegal & (inputs[1].tainted() == 0)
            taint = lanes.with_cause(taint, Fault(op.line, fault.message), lanes.whole_lanes(illegal, data))
        return Lanes(data, taint, lanes.joined(inputs, 1))

    return evaluate


def _scalar(code: Code, op: Op) -> Step:
    ids, out = [value.id for value in op.operands], op.results[0].id
    on_ints: Any = scalars.on_ints(op.name, op.attrs, [value.type for value in op.operands], op.results[0].type)
    evaluate = scalar_function(op)
    integer = isa.is_integer(scalars.element(op.results[0].type))

    def general(cores: Cores, env: Env) -> None:
        value = evaluate([env[i] for i in ids])
        data = value.data
        plain = integer and not value.taint and not value.deps and data.item(0) == data.item(-1)
        env[out] = int(data.item(0)) if plain and (data.size == 1 or (data == data.item(0)).all()) else value

    left, right, fault = ids[0], ids[-1], scalars.fault_of(op.name, op.operands[0].type)

    def binary(cores: Cores, env: Env) -> None:
        a, b = env[left], env[right]
        if type(a) is int and type(b) is int and not (fault and fault.holds(b)):
            env[out] = on_ints(a, b)
        else:
            general(cores, env)

    def other(cores: Cores, env: Env) -> None:
        operands = [env[i] for i in ids]
        if any([isinstance(x, Lanes) for x in operands]):  # noqa: C419
            general(cores, env)
        else:
            env[out] = on_ints(*operands)

    return general if on_ints is None else binary if len(ids) == 2 else other


STEPS: dict[str, StepBuilder] = {
    **{"for": _for, "while": _while, "if": _if, "vecscope": _vecscope, "undefined": _undefined, "trap": _trap},
    **dict.fromkeys(("get_block_idx", "get_block_num", "get_subblock_idx", "get_subblock_num"), _query),
    **dict.fromkeys(scalars.NAMES, _scalar),
}
