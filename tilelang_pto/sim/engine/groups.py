"""Splits a group of cores, and joins groups that have come to the same step.

Memory and its stamps belong to the batch, so only the clocks and the values that are still to be used are touched.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tilelang_pto.isa.types import Array
from tilelang_pto.sim.engine import lanes
from tilelang_pto.sim.engine.code import Code
from tilelang_pto.sim.engine.cores import Cores, Task
from tilelang_pto.sim.engine.lanes import Lanes, Places
from tilelang_pto.sim.engine.liveness import live_at
from tilelang_pto.sim.engine.pipes import Pipes


def _task_for_rows(code: Code, task: Task, rows: Array, count: int) -> Task:
    env = task.env.copy()
    for slot, integer in live_at(code, task.pc):
        value = env[slot]
        if isinstance(value, Lanes) and _fits(value, count) and (len(value.data) > 1 or value.taint):
            env[slot] = value = value.for_rows(rows)
            if integer and not value.taint and not value.deps and len(set(numbers := value.data[:, 0].tolist())) == 1:
                env[slot] = int(numbers[0])
    return Task(env, task.pc, task.end, None if task.queued_at is None else lanes.of_rows(task.queued_at, rows))


def _fits(value: Lanes, count: int) -> bool:
    """If not, it is left from an arm that these cores have not run, and matters to none of them."""
    return all(len(array) in (1, count) for array in (value.data, *(value.taint or {}).values()))


def split(code: Code, cores: Cores, keys: Array) -> Iterator[Cores]:
    """A group for each set of cores with equal `keys`."""
    order, run = cores.order, cores.run
    if order and cores.may_share_order():
        order.shared, cores.path = True, order.leave()
    for key in dict.fromkeys(keys.tolist()):
        rows, part = np.flatnonzero(keys == key), cores.twin()
        part.take_rows(cores.rows[rows])
        part.tasks = [_task_for_rows(code, task, rows, len(keys)) for task in cores.tasks]
        part.held = {
            pipe: [_task_for_rows(code, task, rows, len(keys)) for task in queue] for pipe, queue in cores.held.items()
        }
        part.pipes = cores.pipes.for_rows(rows)
        part.order = order.for_rows(rows) if order and not order.shared else order
        part.extras = {name: state.for_rows(rows) for name, state in cores.extras.items()}
        part.decisions, part.atomic = list(cores.decisions) if run.timing else [], dict(cores.atomic)
        yield part


def _control(cores: Cores) -> tuple[Any, ...]:
    """What a group has only one of."""
    held = {pipe: [task.pc for task in queue] for pipe, queue in cores.held.items()}
    extras = {name: state for name, state in cores.extras.items() if state}
    atomic = cores.atomic if cores.atomic.get("combine", "none") != "none" else cores.atomic.get("dtype")
    return cores.order, cores.pipes.raised(), held, atomic, cores.control, cores.doubts, cores.impatient, extras


def _joined_value(values: Sequence[Any], integer: str | None, places: Places, foreign: Sequence[int]) -> Any:
    first = values[0]
    if all(value is first or (type(value) is int and value == first) for value in values):
        return first
    parts = [lanes.as_lanes(value, integer) if type(value) is int and integer else value for value in values]
    made = [
        part for part, rows in zip(parts, places, strict=True) if isinstance(part, Lanes) and _fits(part, len(rows))
    ]
    if not made:
        return first
    parts = [part if part in made else Lanes(made[0].data[:1]) for part in parts]
    value = Lanes(lanes.stacked([part.data for part in parts], places))
    if len({part.prefix for part in parts}) == 1:
        value.prefix = parts[0].prefix
    if any(part.deps for part in parts):
        value.deps = lanes.common_deps(parts, foreign)
    if any(part.taint for part in parts):
        (value.taint,) = lanes.spread(parts, lambda planes: lanes.stacked(planes, places))
    return value


def _joined_task(code: Code, tasks: Sequence[Task], places: Places, foreign: Sequence[int]) -> Task:
    env = tasks[0].env
    for slot, integer in live_at(code, tasks[0].pc):
        env[slot] = _joined_value([task.env[slot] for task in tasks], integer, places, foreign)
    if clocks := [task.queued_at for task in tasks if task.queued_at is not None]:
        tasks[0].queued_at = lanes.stacked(clocks, places)
    return tasks[0]


def _joined(code: Code, parts: Sequence[Cores]) -> Cores:
    whole = parts[0]
    rows = np.sort(np.concatenate([part.rows for part in parts]))
    places = [np.searchsorted(rows, part.rows) for part in parts]
    paths = [part.path for part in parts if part.path]
    foreign = list(map(whole.order.foreign, paths)) if whole.order else [0] * len(parts)
    whole.tasks = [_joined_task(code, [part.tasks[0] for part in parts], places, foreign)]
    for pipe in whole.held:
        queues = zip(*(part.held[pipe] for part in parts), strict=True)
        whole.held[pipe] = [_joined_task(code, tasks, places, [0] * len(parts)) for tasks in queues]
    whole.pipes = Pipes.joined([part.pipes for part in parts], places)
    whole.steps = max(part.steps for part in parts)
    whole.signals_seen = min(part.signals_seen for part in parts)
    whole.take_rows(rows)
    if whole.order:
        whole.enter(paths)
        whole.path = whole.order.leave()
    return whole


def join(code: Code, groups: Sequence[Cores]) -> list[Cores]:
    """The fewest groups for these, which are at one step of the kernel's own code."""
    kinds: list[tuple[Any, list[Cores]]] = []
    for cores in groups:
        control = _control(cores)
        alike = next((parts for other, parts in kinds if other == control), None)
        if alike is None:
            kinds.append((control, [cores]))
        else:
            alike.append(cores)
    return [_joined(code, parts) if len(parts) > 1 else parts[0] for _, parts in kinds]
