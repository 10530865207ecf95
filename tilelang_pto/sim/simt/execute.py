"""Runs a SIMT launch: every thread of every core at once, with a mask for those that a branch or loop leaves out."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa import numerics
from tilelang_pto.isa.machine import WARP
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Block, Op, Value
from tilelang_pto.sim import printing, scalars
from tilelang_pto.sim.engine import doubt, lanes
from tilelang_pto.sim.engine.code import Code, direct_steps, scalar_function
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.endless import CycleDetector
from tilelang_pto.sim.engine.lanes import Lanes
from tilelang_pto.sim.engine.pipes import V
from tilelang_pto.sim.errors import SimError
from tilelang_pto.sim.simt import memory, warps
from tilelang_pto.sim.simt.calls import QUERIES
from tilelang_pto.sim.simt.launch import Kept, SimtLaunch, ThreadDoubt, blend, parts
from tilelang_pto.sim.simt.types import VecType, width

Step = Callable[[SimtLaunch], object]


class _Body:
    """A block, ready to run."""

    def __init__(self, code: Code, block: Block, uses: Counter[Value]) -> None:
        self.block = block
        self.cost = direct_steps(block)
        self._steps = [step for op in block.ops if (step := _step(code, op, uses))]
        self._calls = Counter(op.bare_name for op in block.ops if not op.regions and op.name != "undefined")

    def run(self, launch: SimtLaunch, mask: Array) -> list[Any]:
        """Run in the threads of `mask`, and return the block's results."""
        outer, launch.mask = launch.mask, mask
        counts, weight = launch.cores.run.op_counts, launch.running_cores()
        for name, count in self._calls.items():
            counts[name] += count * weight
        launch.cores.steps += self.cost
        if launch.cores.run.timing:
            launch.count_pass(self.block)
        for step in self._steps:
            step(launch)
        launch.mask = outer
        return [launch.env[value.id] for value in self.block.results]


def _step(code: Code, op: Op, uses: Counter[Value]) -> Step | None:
    if op.regions:
        control = functools.partial(_while, CycleDetector(op)) if op.name == "while" else _CONTROL[op.name]
        return functools.partial(control, op, [_Body(code, region, uses) for region in op.regions])
    if op.name == "load" and (address := doubt.address_parts(code.program, op)):
        return functools.partial(_load_anywhere, op, address)
    if op.name in _HANDLERS and op.name not in _HARMLESS:
        return functools.partial(_unless_in_doubt, op, _HANDLERS[op.name])
    if op.name in _HANDLERS:
        return functools.partial(_HANDLERS[op.name], op=op)
    if op.name in _MATH or (op.name in scalars.NAMES and isinstance(op.results[0].type, VecType)):
        return functools.partial(_each_element, op, scalar_function(op, _MATH.get(op.name)))
    shared = code.builders[op.name](code, op)
    if shared is None:
        return None
    if op.name == "select" and any(_only_selected(arm, uses) for arm in op.operands[1:]):
        return functools.partial(_select_of_loads, op, shared, uses)
    return lambda launch: shared(launch.cores, launch.env)


def _only_selected(arm: Value, uses: Counter[Value]) -> bool:
    return arm.op is not None and arm.op.name == "load" and uses[arm] == 1


def _select_of_loads(op: Op, select: Callable[[Cores, Env], object], uses: Counter[Value], launch: SimtLaunch) -> None:
    """A load whose only use is a `select` cannot race in the threads that take the other arm."""
    select(launch.cores, launch.env)
    test = launch.lanes(op.operands[0]).data
    for arm, taken in zip(op.operands[1:], (test, ~test), strict=True):
        for access in launch.latest.get(arm.op, ()) if _only_selected(arm, uses) else ():
            access.mask = access.mask & (taken | ~launch.mask)


def _each_element(op: Op, evaluate: Callable[[Sequence[Any]], Lanes], launch: SimtLaunch) -> None:
    (result,) = op.results
    columns = [parts(launch.env[value.id], width(result.type)) for value in op.operands]
    items = tuple(map(evaluate, zip(*columns, strict=True)))
    launch.env[result.id] = items if isinstance(result.type, VecType) else items[0]


def _assign(launch: SimtLaunch, targets: Sequence[Value], values: Sequence[Any]) -> None:
    for target, value in zip(targets, values, strict=True):
        launch.env[target.id] = value


def _merged(mask: Array, like: Sequence[Value], on: Sequence[Any], off: Sequence[Any]) -> list[Any]:
    return [blend(mask, a, b, value.type) for value, a, b in zip(like, on, off, strict=True)]


def _load_anywhere(op: Op, address: Sequence[Value], launch: SimtLaunch) -> None:
    load = functools.partial(memory.load, launch, op)
    doubt.load_anywhere(launch.cores, op, launch.env, address, load, doubt.conditions(launch.doubts), launch.mask)


def _unless_in_doubt(op: Op, handler: Callable[..., None], launch: SimtLaunch) -> None:
    """In the threads that an undefined condition has sent here, a store on the chip leaves undefined data."""
    running = [each for each in launch.doubts if (each.threads & launch.mask).any()]
    if not running:
        handler(launch, op=op)
        return
    if op.name != "store" or op.operands[1].type.space == "gm":
        branch, cause, _, threads = running[-1]
        doubt.reject(launch.cores, branch, cause, threads & launch.mask, f"{op.bare_name} on line {op.line}")
    source = op.operands[0]
    held = launch.env[source.id]
    for each in running:
        launch.env[source.id] = _made_undefined(each, launch.env[source.id], source.type)
    handler(launch, op=op)
    launch.env[source.id] = held


def _made_undefined(reason: ThreadDoubt, value: Any, t: Any) -> Any:
    """`value`, but undefined in the threads that are in doubt."""
    if isinstance(t, VecType):
        return tuple(_made_undefined(reason, item, isa.ScalarType(t.dtype)) for item in parts(value, t.size))
    held = lanes.as_lanes(value, scalars.element(t))
    bits = lanes.whole_lanes(reason.threads, held.data)
    data = np.broadcast_to(held.data, np.broadcast_shapes(held.data.shape, bits.shape))
    return Lanes(data, lanes.with_cause(held.taint, doubt.chosen_by(reason.cause, reason.branch), bits))


def _both_arms(op: Op, arms: list[_Body], launch: SimtLaunch, test: Array, reason: ThreadDoubt) -> list[Any]:
    """The threads whose condition is undefined run both arms."""
    given = []
    for arm, first in zip(arms, (True, False), strict=True):
        launch.doubts.append(reason._replace(first=first))
        given.append(arm.run(launch, launch.mask & ((test == first) | reason.threads)))
        launch.doubts.pop()
    results = _merged(test, op.results, *given)
    return [_made_undefined(reason, each, value.type) for value, each in zip(op.results, results, strict=True)]


def _if(op: Op, arms: list[_Body], launch: SimtLaunch) -> None:
    held = launch.env[op.operands[0].id]
    if isinstance(held, Lanes) and (undefined := launch.cores.use(op, held.taint, launch.mask, None)):
        reason = ThreadDoubt(op, undefined[0], True, undefined[1] != 0)
        _assign(launch, op.results, _both_arms(op, arms, launch, held.data != 0, reason))
        return
    test = launch.defined(op, op.operands[0], "a branch") != 0
    on, off = launch.narrowed(test), launch.narrowed(np.logical_not(test))
    if on is None or off is None:
        results = arms[on is None].run(launch, launch.mask)
    else:
        results = _merged(on, op.results, arms[0].run(launch, on), arms[1].run(launch, off))
    _assign(launch, op.results, results)


def _for(op: Op, bodies: list[_Body], launch: SimtLaunch) -> None:
    (body,) = bodies
    index, *carried = body.block.args
    position, step = (launch.defined(op, value, "a loop bound") for value in op.operands[:3:2])
    unsure = doubt.furthest(launch.cores, op, launch.env, doubt.conditions(launch.doubts), launch.mask)
    stop = unsure[0] if unsure else launch.defined(op, op.operands[1], "a loop bound")
    if unsure:
        launch.doubts.append(ThreadDoubt(op, unsure[1][0], True, unsure[1][1] != 0))
    if launch.narrowed(step <= 0) is not None:
        raise launch.cores.error(op, f"a device loop needs a positive step, and has none in {launch.first(step <= 0)}")
    trips = np.where(launch.mask, -((position - stop) // np.maximum(step, 1)), 0)
    launch.cores.expect_steps(op, int(trips.max()) * body.cost)
    everyone = int(np.min(trips, where=launch.mask, initial=trips.max()))
    state = [launch.env[value.id] for value in op.operands[3:]]
    for trip in range(trips.max()):
        mask = launch.mask if trip < everyone else trips > trip
        _assign(launch, [index, *carried], [position if isinstance(position, int) else Lanes(position), *state])
        state = _merged(mask, carried, body.run(launch, mask), state)
        position = position + step
        launch.cores.poll(op)
    if unsure:
        reason = launch.doubts.pop()
        state = [_made_undefined(reason, each, value.type) for value, each in zip(carried, state, strict=True)]
    _assign(launch, op.results, state)


def _while(detector: CycleDetector, op: Op, bodies: list[_Body], launch: SimtLaunch) -> None:
    test, body = bodies
    cores, outer, began = launch.cores, launch.mask, launch.cores.steps
    state = [launch.env[value.id] for value in op.operands]
    earlier: Hashable = None
    for trip in itertools.count(1):
        _assign(launch, body.block.args, state)
        test.run(launch, launch.mask)
        mask = launch.narrowed(launch.defined(op, test.block.results[0], "a branch") != 0)
        if mask is None:
            break
        launch.mask = mask
        earlier = detector.check(cores, launch.env, trip, earlier)
        results = body.run(launch, mask)
        state = _merged(mask, op.results, results, state)
        launch.cores.poll(op)
        cores.expect_end(op, began, trip)
    launch.mask = outer
    _assign(launch, op.results, state)


def _syncthreads(launch: SimtLaunch, op: Op) -> None:
    arrived = np.broadcast_to(launch.mask, launch.shape)
    missing = ~arrived & arrived.any(axis=1, keepdims=True)
    if missing.any():
        thread = f"thread {np.argwhere(missing)[0][1]}{launch.cores.on_core(missing)}"
        message = f"divergent syncthreads: {thread} does not reach it, so the threads that do would hang"
        raise launch.cores.error(op, message + "\n  fix: move it out of the branch or loop in which threads differ")
    launch.report_races(launch.mask.any(axis=1, keepdims=True))


def _query(launch: SimtLaunch, op: Op) -> None:
    topic, _, detail = op.bare_name.removeprefix("get_").rpartition("_")
    axis, linear = "xyz".find(detail), np.arange(launch.threads)[None]
    answer: Any
    if topic == "tid":
        answer = linear // math.prod(launch.dims[:axis]) % launch.dims[axis]
    elif topic == "block_dim":
        answer = launch.dims[axis]
    elif topic == "grid_dim":
        answer = launch.cores.run.grid if axis == 0 else 1
    elif topic == "block_idx":
        answer = launch.cores.ids[:, None] if axis == 0 else 0
    elif topic == "lanemask":
        answer = numerics.COMPARISONS[detail](np.arange(WARP), linear[..., None] % WARP) @ (1 << np.arange(WARP))
    else:
        answer = linear % WARP
    launch.env[op.results[0].id] = answer if isinstance(answer, int) else Lanes(answer.astype(np.int32))


def _keep(launch: SimtLaunch, op: Op) -> None:
    launch.kept[op.attrs["slot"]] = Kept(launch.env[op.operands[0].id], op, launch.dims)


def _resume(launch: SimtLaunch, op: Op) -> None:
    slot, t, registers, error = op.attrs["slot"], op.results[0].type, launch.registers, launch.cores.error
    kept = registers.slots.get(slot)
    if kept is None and slot in registers.dropped:
        line = registers.dropped[slot].line
        message = f"slot {slot} is resumed, but the launch on line {line} did not keep it, and may have overwritten it"
        raise error(op, message + "\n  fix: resume and keep it in every launch in between", line)
    if kept is None:
        raise error(op, f"slot {slot} is resumed but was never kept\n  fix: keep it in the launch before this one")
    if kept.op.operands[0].type != t:
        raise error(op, f"slot {slot} is resumed as {t}, but was kept as {kept.op.operands[0].type}", kept.op.line)
    if kept.dims != launch.dims:
        raise error(op, f"slot {slot} is resumed by {launch.dims} threads, but was kept by {kept.dims}", kept.op.line)
    launch.env[op.results[0].id] = kept.value


def _vector(launch: SimtLaunch, op: Op) -> None:
    items = tuple(launch.env[value.id] for value in op.operands)
    launch.env[op.results[0].id] = items * (op.results[0].type.size // len(items))


def _extract(launch: SimtLaunch, op: Op) -> None:
    (vector,) = op.operands
    launch.env[op.results[0].id] = parts(launch.env[vector.id], vector.type.size)[op.attrs["index"]]


_MATH: dict[str, Callable[..., Array]] = {
    **{f"simt.{name}": getattr(np, name) for name in ("floor", "ceil", "rint")},
    "simt.round": numerics.round_away,
    "simt.pow": lambda x, y: numerics.narrow(x.astype(np.float64) ** y.astype(np.float64), x.dtype),
    "simt.fma": lambda x, y, acc: numerics.fused_multiply_add(*np.broadcast_arrays(acc, x, y)),
}


def _trap(launch: SimtLaunch, op: Op) -> None:
    raise launch.cores.error(op, f"the kernel trapped in {launch.first(launch.mask)}: a device assertion failed")


#: The handlers that a thread may run whichever way a branch goes.
_HARMLESS = ("load", "simt.alloc_buffer", "simt.Vec", "simt.extract", *(f"simt.{name}" for name in QUERIES))
_CONTROL = {"if": _if, "for": _for}
_HANDLERS: dict[str, Callable[..., None]] = {
    "load": memory.load,
    "store": memory.store,
    "trap": _trap,
    "simt.printf": printing.in_threads,
    "simt.alloc_buffer": memory.allocate,
    "simt.syncthreads": _syncthreads,
    "simt.keep": _keep,
    "simt.resume": _resume,
    "simt.Vec": _vector,
    "simt.extract": _extract,
    **dict.fromkeys(("simt.threadfence", "simt.threadfence_block"), lambda launch, op: None),
    **dict.fromkeys(warps.NAMES, warps.collective),
    **{f"simt.atomic_{kind}": memory.atomic for kind in memory.ATOMICS},
    **{f"simt.{name}": _query for name in QUERIES},
}


def _simt(code: Code, op: Op) -> None:
    body = _Body(code, op.regions[0], op.regions[0].use_counts())

    def run(cores: Cores, env: Env) -> None:
        dims = tuple(cores.uniform(op, env[size.id], "a launch size") for size in op.operands)
        if min(dims) < 1 or math.prod(dims) > op.attrs["max_threads"]:
            raise cores.error(op, f"a launch has 1 to {op.attrs['max_threads']} threads, not {dims}")
        cores.pipes.issue(V)
        launch = SimtLaunch(cores, env.copy(), dims)
        try:
            body.run(launch, launch.mask)
        except SimError:
            launch.report_races()  # a race is often why a later address or value is wrong
            raise
        launch.report_races()
        if cores.run.timing:
            launch.count(op)
        registers = launch.registers
        registers.dropped.update(dict.fromkeys(registers.slots.keys() - launch.kept.keys(), op))
        registers.slots = launch.kept
        if "launched" in op.attrs:  # the assembler carries fragments only through inline regions
            registers.fragments.clear()

    code.queued(V, lambda: code.add(run, op))


STEPS = {"simt": _simt}
