"""Undefined data that chooses between harmless paths, or between addresses that can all be read.

Kernels compute the rows past the end of their data along with the others, and do not copy them out. A branch on such
a row runs both of its arms, and whatever they leave different is undefined. A load is tried at both ends of the range
that its address is in, and its result is undefined.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection

import numpy as np

from tilelang_pto import isa
from tilelang_pto.mir.program import CONTROL_FLOW, Op, Program, Value, reachable
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine import bounds, extents, lanes
from tilelang_pto.sim.engine.bounds import Bounded
from tilelang_pto.sim.engine.cores import Cores, Diverge, Doubt, Env
from tilelang_pto.sim.engine.lanes import Lanes, Undefined, as_lanes
from tilelang_pto.sim.errors import HazardError, SimError

_Step = Callable[[Cores, Env], int | None]
_HARMLESS = frozenset({*scalars.NAMES, *CONTROL_FLOW, "undefined", "load", "vecscope", "section", "mem_bar"})


def maybe_undefined(program: Program) -> Collection[Value]:
    """The values that come from UB, or from a variable that nothing has assigned."""
    users: defaultdict[Value, list[Value]] = defaultdict(list)
    roots: list[Value] = []
    for op in program.body.walk():
        if op.name == "undefined" or (op.name == "load" and getattr(op.operands[0].type, "space", None) != "gm"):
            roots += op.results
        for value in op.inputs:
            users[value] += op.results
        for phi in op.phis:
            for value in phi[-2:]:
                users[value] += phi[:-2]
    return reachable(roots, users.__getitem__).keys()


def is_harmful(op: Op) -> bool:
    """Whether it matters if `op` runs, beyond the registers and the bytes of UB that it writes."""
    if op.name == "store":
        return bool(op.operands[1].type.space == "gm")
    return op.name not in _HARMLESS and isa.entry_of(op.name) is None and not op.name.startswith("get_")


def refuse(cores: Cores, what: str = "queued work") -> None:
    if cores.doubts:
        branch, cause = cores.doubts[-1][:2]
        where = cores.on_core(np.ones((1, 1), np.bool_))
        cores.reject(branch, cause, f"a branch{where} that decides whether {what} runs")


def refusal(op: Op) -> _Step:
    """The step before a harmful operation."""
    return lambda cores, env: refuse(cores, f"{op.bare_name} on line {op.line}")


def _undefined_everywhere(cores: Cores, op: Op, value: Lanes) -> Undefined | None:
    """Why a scalar is undefined, if it is. Splits the cores on which it is from those on which it is not."""
    undefined = value.taint and cores.use(op, value.taint, None, None)
    if not undefined:
        return None
    if not undefined[1].all():
        raise Diverge(undefined[1][:, 0] != 0)
    return undefined[0]


def begin(cores: Cores, branch: Op, test: Lanes) -> bool:
    """Start on the first of both arms, if `test` is undefined."""
    cause, order = _undefined_everywhere(cores, branch, test), cores.order
    if cause is None:
        return False
    cores.doubts += (Doubt(branch, cause, order.leave() if order else None, 0),)
    cores.ub.doubt = cause
    if order:
        order.partial = True
        cores.decisions.append(1)
    return True


def turn(cores: Cores) -> None:
    """Go from the first arm to the second. The cycle model sees only the first."""
    *outer, doubt = cores.doubts
    if cores.order and doubt.other:
        cores.doubts = (*outer, doubt._replace(other=cores.order.leave(), decisions=len(cores.decisions)))
        cores.enter([doubt.other])


def _either(result: Value, arms: list[Lanes], cause: Undefined, foreign: list[int]) -> Lanes:
    on, off = arms
    (taint,) = lanes.spread(arms, lambda planes: planes[0] | planes[1])
    differ = lanes.bits_of(on.data) != lanes.bits_of(off.data)
    taint = lanes.with_cause(taint, cause, lanes.whole_lanes(differ, on.data))
    value = Lanes(np.broadcast_to(on.data, differ.shape), taint, lanes.common_deps(arms, foreign))
    if isinstance(result.type, isa.ScalarType | isa.PtrType) and isa.is_integer(scalars.element(result.type)):
        return bounds.within(value, bounds.hull(arms))
    return value


def end(cores: Cores, env: Env) -> None:
    """Merge what the two arms give."""
    doubt, cores.doubts = cores.doubts[-1], cores.doubts[:-1]
    cores.ub.doubt = cores.doubts[-1].cause if cores.doubts else None
    foreign = [0, 0]
    if (order := cores.order) and doubt.other:
        paths = [doubt.other, order.leave()]
        foreign = list(map(order.foreign, paths))
        cores.enter(paths)
        del cores.decisions[doubt.decisions :]
    for result, *given in doubt.branch.phis:
        arms = [_lanes(env, value) for value in given]
        env[result.id] = _either(result, arms, doubt.cause, foreign)


def _lanes(env: Env, value: Value) -> Lanes:
    held = env[value.id]
    return held if isinstance(held, Lanes) else as_lanes(held, scalars.element(value.type))


def _loads(op: Op) -> bool:
    entry = isa.entry_of(op.name)
    return op.name == "load" or bool(entry and entry.access and not entry.access.writes)


def at_any_address(op: Op, step: _Step, doubtful: Collection[Value]) -> _Step:
    """`step`, which if it is a load's also takes an undefined address, provided that it has a range in bounds."""
    parts = [value for value in op.operands[:2] if value in doubtful] if _loads(op) else []
    parts = [value for value in parts if isinstance(value.type, isa.ScalarType | isa.PtrType)]
    if not parts:
        return step

    def load(cores: Cores, env: Env) -> int | None:
        unsure = {value.id: env[value.id] for value in parts if type(env[value.id]) is Bounded}
        causes = [_undefined_everywhere(cores, op, value) for value in unsure.values()]
        cause = next(filter(None, causes), None)
        if cause is None:
            return step(cores, env)
        ranges, read = [value.range for value in unsure.values()], cores.run.ub_bytes_read
        try:
            # The second address shows whether they are all aligned.
            for corner in zip(*((low, min(low + stride, high), high) for low, high, stride in ranges), strict=True):
                for slot, number in zip(unsure, corner, strict=True):
                    env[slot] = number
                cores.run.ub_bytes_read = read
                extents.check_start(cores, op, env)
                step(cores, env)
        except HazardError:
            raise
        except SimError as error:
            message = f"undefined data reaches an address that may be wrong: line {cause.line} {cause.origin}"
            raise cores.error(op, f"{message}\n  for one: {str(error).splitlines()[0]}", cause.line) from None
        finally:
            for slot, value in unsure.items():
                env[slot] = value
        for result in op.results:
            got = _lanes(env, result)
            env[result.id] = Lanes(got.data, {cause: ~lanes.no_bits(got.data)}, got.deps)
        return None

    return load
