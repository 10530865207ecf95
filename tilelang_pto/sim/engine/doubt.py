"""Undefined data that chooses between harmless paths, or between addresses that can all be read.

Kernels compute the rows past the end of their data along with the others, and do not copy them out. A branch on such
a row runs both of its arms, and whatever they leave different is undefined. A loop runs as far as its bound
can reach, and whatever it leaves is undefined. A load is tried at both ends of the range that its address is in, and
its result is undefined.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import CONTROL_FLOW, Op, Program, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine import bounds, extents, lanes
from tilelang_pto.sim.engine.bounds import Condition
from tilelang_pto.sim.engine.cores import Cores, Diverge, Doubt, Env
from tilelang_pto.sim.engine.lanes import Lanes, Undefined, as_lanes
from tilelang_pto.sim.engine.ub import UndefinedBits
from tilelang_pto.sim.errors import HazardError, SimError

_Step = Callable[[Cores, Env], int | None]
_QUERIES = ("get_ctrl", "get_block_idx", "get_block_num", "get_subblock_idx", "get_subblock_num")
_LOADS = ("load", "load_shared_scalar")
_HARMLESS = frozenset(
    {*scalars.NAMES, *CONTROL_FLOW, *_QUERIES, *_LOADS, "undefined", "vecscope", "section", "mem_bar"}
)
#: A loop that may be longer has a bound that nothing clamps.
_MOST_TRIPS = 4096


def is_harmful(op: Op) -> bool:
    """Whether it matters if `op` runs, beyond the registers and the bytes of UB that it writes."""
    if op.name == "store":
        return bool(op.operands[1].type.space == "gm")
    return op.name not in _HARMLESS and isa.entry_of(op.name) is None


def decided_by(program: Program, op: Op) -> list[Value]:
    """The condition of an `if` or the end of a `for`, if it may be undefined."""
    deciding = {"if": op.operands[:1], "for": op.operands[1:2]}.get(op.name, ())
    return [value for value in deciding if value in bounds.maybe_undefined(program)]


def conditions(doubts: Sequence[Any]) -> list[Condition]:
    """What holds in the arms that these doubts are running."""
    return [(doubt.branch.operands[0], doubt.first) for doubt in doubts if doubt.branch.name == "if"]


def _role(branch: Op) -> str:
    return "a branch" if branch.name == "if" else "a loop bound"


def reject(cores: Cores, branch: Op, cause: Undefined, flagged: Array, what: str) -> None:
    cores.reject(branch, cause, f"{_role(branch)}{cores.on_core(flagged)} that decides whether {what} runs")


def refuse(cores: Cores, what: str = "queued work") -> None:
    if cores.doubts:
        reject(cores, *cores.doubts[-1][:2], np.ones((1, 1), np.bool_), what)


def chosen_by(cause: Undefined, branch: Op) -> Undefined:
    """Why what the arms of `branch` leave is undefined."""
    note = f"; that undefined data reaches {_role(branch)} on line {branch.line}"
    return cause if "; that undefined" in cause.origin else dataclasses.replace(cause, origin=cause.origin + note)


def refusal(op: Op) -> _Step:
    """The step before a harmful operation."""
    return lambda cores, env: refuse(cores, f"{op.bare_name} on line {op.line}")


def begin(cores: Cores, branch: Op, test: Lanes) -> bool:
    """Start on the first of both arms, if `test` is undefined."""
    if not (undefined := test.taint and cores.use(branch, test.taint, None, None)):
        return False
    enter(cores, branch, undefined)
    if cores.order:
        cores.decisions.append(1)
    return True


def enter(cores: Cores, branch: Op, undefined: UndefinedBits) -> None:
    """Go on in doubt. Cores that have none of the `undefined` bits go their own way."""
    order = cores.order
    if not undefined[1].all():
        raise Diverge(undefined[1][:, 0] != 0)
    cores.doubts += (Doubt(branch, undefined[0], True, order.leave() if order else None, 0),)
    cores.ub.doubt = chosen_by(undefined[0], branch)
    if order:
        order.partial = True


def furthest(
    cores: Cores, loop: Op, env: Env, known: Sequence[Condition], running: Array | None = None
) -> tuple[Array, UndefinedBits] | None:
    """If the end of a `for` is undefined but clamped: the highest that it can be, and its undefined bits."""
    held = env[loop.operands[1].id]
    if not (undefined := isinstance(held, Lanes) and held.taint and cores.use(loop, held.taint, running, None)):
        return None
    start, stop, step = map(bounds.Ranges(cores.run.program, env, known).of, loop.operands[:3])
    endless = (stop.high - start.low) // np.maximum(step.low, 1) > _MOST_TRIPS
    return None if (endless & (undefined[1] != 0)).any() else (np.atleast_2d(stop.high), undefined)


def turn(cores: Cores) -> None:
    """Go from the first arm to the second. The cycle model sees only the first."""
    *outer, doubt = cores.doubts
    other = cores.order.leave() if cores.order else None
    cores.doubts = (*outer, doubt._replace(first=False, other=other, decisions=len(cores.decisions)))
    if doubt.other:
        cores.enter([doubt.other])


def either(arms: Sequence[Lanes], cause: Undefined, foreign: Sequence[int]) -> Lanes:
    """A value that is one of two. It is defined where they are, and are the same."""
    on, off = arms
    (taint,) = lanes.spread(arms, lambda planes: planes[0] | planes[1])
    differ = lanes.bits_of(on.data) != lanes.bits_of(off.data)
    taint = lanes.with_cause(taint, cause, lanes.whole_lanes(differ, on.data))
    return Lanes(np.broadcast_to(on.data, differ.shape), taint, lanes.common_deps(arms, foreign))


def _leave(cores: Cores) -> tuple[Undefined, list[int]]:
    """End the innermost doubt. Returns why its results are undefined, and the events foreign to each of its paths."""
    doubt, cores.doubts = cores.doubts[-1], cores.doubts[:-1]
    cores.ub.doubt = cores.doubts[-1].cause if cores.doubts else None
    foreign = [0, 0]
    if (order := cores.order) and doubt.other:
        paths = [doubt.other, order.leave()]
        foreign = list(map(order.foreign, paths))
        cores.enter(paths)
    return chosen_by(doubt.cause, doubt.branch), foreign


def end(cores: Cores, env: Env) -> None:
    """Merge what the two arms give."""
    doubt = cores.doubts[-1]
    if cores.order:
        del cores.decisions[doubt.decisions :]
    cause, foreign = _leave(cores)
    for result, *given in doubt.branch.phis:
        env[result.id] = either([_lanes(env, value) for value in given], cause, foreign)


def end_loop(cores: Cores, env: Env) -> None:
    """Give the results of a loop that may have stopped after any trip, or made none."""
    loop = cores.doubts[-1].branch
    cause, foreign = _leave(cores)
    for result, *given in zip(loop.results, loop.operands[3:], loop.regions[0].args[1:], strict=True):
        value = either([_lanes(env, each) for each in given], cause, foreign)
        env[result.id] = _unsure(value, cause, np.ones((1, 1), np.bool_))


def _lanes(env: Env, value: Value) -> Lanes:
    held = env[value.id]
    return held if isinstance(held, Lanes) else as_lanes(held, scalars.element(value.type))


def address_parts(program: Program, op: Op) -> list[Value]:
    """The operands that say where a load reads, if any of them may be undefined."""
    parts = [value for value in op.operands if value and value in bounds.maybe_undefined(program)] * bounds.is_load(op)
    return list(dict.fromkeys([*parts, *(extents.before_narrowing(x) for x in parts if isinstance(x.type, isa.VType))]))


def _unsure(value: Any, cause: Undefined, flagged: Array) -> Any:
    """A loaded value, with the `flagged` cores or lanes undefined."""
    if isinstance(value, tuple):
        return tuple(_unsure(item, cause, flagged) for item in value)
    by_lane = flagged.shape[1] == value.data.shape[1]
    bits = lanes.whole_lanes(flagged if by_lane else np.atleast_2d(flagged.any(axis=1, keepdims=True)), value.data)
    others = {other: taint & ~bits for other, taint in (value.taint or {}).items()}
    return Lanes(value.data, lanes.with_cause(lanes.pruned(others), cause, bits), value.deps)


def load_anywhere(
    cores: Cores,
    op: Op,
    env: Env,
    parts: Sequence[Value],
    load: Callable[[], object],
    known: Sequence[Condition],
    running: Array | None = None,
) -> None:
    """Run `load`, whose `parts` may be undefined in the `running` threads where the `known` conditions hold."""
    tainted = {value: env[value.id] for value in parts if isinstance(env[value.id], Lanes) and env[value.id].taint}
    mask = next((x for x in op.operands if x and isinstance(x.type, isa.MaskType)), None) if tainted else None
    if mask:
        running, known = env[mask.id].data | env[mask.id].tainted(), [*known, (mask, True)]
        if any(held.data.shape[1] not in (1, mask.type.lanes) for held in tainted.values()):
            tainted = {}  # Its mask governs blocks, not lanes.
    found = [cores.use(op, held.taint, None if value is mask else running, None) for value, held in tainted.items()]
    undefined = list(filter(None, found))
    if not undefined:
        load()
        return
    cause, ranges = undefined[0][0], bounds.Ranges(cores.run.program, env, known)
    tries = {value: bounds.corners(held, ranges.of(value)) for value, held in tainted.items() if value is not mask}
    read = cores.run.ub_bytes_read
    try:
        for corner in range(3):
            for value, held in tainted.items():
                env[value.id] = (
                    tries[value][corner] if value in tries else Lanes(held.data | held.tainted(), None, held.deps)
                )
            cores.run.ub_bytes_read = read
            extents.check_start(cores, op, env)
            load()
    except HazardError:
        raise
    except SimError as error:
        message = f"undefined data reaches an address that may be wrong: line {cause.line} {cause.origin}"
        fix = "  fix: write those bytes first, or guard or clamp the index"
        raise cores.error(op, f"{message}\n  for one: {str(error).splitlines()[0]}\n{fix}", cause.line) from None
    finally:
        for value, held in tainted.items():
            env[value.id] = held
    flagged = lanes.any_lane([bits for _, bits in undefined])
    for result in op.results:
        held = env[result.id]
        env[result.id] = _unsure(_lanes(env, result) if isinstance(held, int) else held, cause, flagged)


def at_any_address(program: Program, op: Op, step: _Step) -> _Step:
    """`step`, which if it is a load's also takes an undefined address, provided that it has a range in bounds."""
    parts = address_parts(program, op)

    def load(cores: Cores, env: Env) -> None:
        load_anywhere(cores, op, env, parts, lambda: step(cores, env), conditions(cores.doubts))

    return load if parts else step
