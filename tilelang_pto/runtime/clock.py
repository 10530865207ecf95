"""Modelled time in place of a device's timers: a running stopwatch is charged for each kernel and torch operator."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tilelang_pto import config
from tilelang_pto.diagnostics import log_once

if TYPE_CHECKING:
    from tilelang_pto.runtime.compiled import Build
    from tilelang_pto.runtime.signature import Values
    from tilelang_pto.sim.timing import KernelTime

#: Where nobody can read its results, a kernel that moves more than this is timed without being run.
MOST_BYTES_RUN = 16 << 20


@dataclasses.dataclass(eq=False)
class Stopwatch:
    microseconds: float = 0.0
    #: Those of the kernels, if it is a benchmark's.
    kernels: list[KernelTime] = dataclasses.field(default_factory=list)


_benchmark: ContextVar[Stopwatch | None] = ContextVar("tilelang_pto.benchmark", default=None)
_unread: ContextVar[bool] = ContextVar("tilelang_pto.unread", default=False)
_paused: ContextVar[bool] = ContextVar("tilelang_pto.paused", default=False)
#: The one that all events read. It runs as long as some event holds it.
_for_events: weakref.WeakSet[Stopwatch] = weakref.WeakSet()


def for_events() -> Stopwatch:
    watch = next(iter(_for_events), None) or Stopwatch()
    _for_events.add(watch)
    return watch


@contextlib.contextmanager
def benchmark() -> Iterator[Stopwatch]:
    with config.setting(_benchmark, watch := Stopwatch()):
        yield watch


def results_unread() -> contextlib.AbstractContextManager[None]:
    return config.setting(_unread, True)


def paused() -> contextlib.AbstractContextManager[None]:
    return config.setting(_paused, True)


def _running() -> list[Stopwatch]:
    return [watch for watch in (_benchmark.get(), *_for_events) if watch and not _paused.get()]


def _charge(microseconds: float, machine: config.Machine) -> None:
    log_once(f"times are modelled for a {machine} with an empty L2, and not measured on a device")
    for watch in _running():
        watch.microseconds += microseconds


def run_kernel(build: Build, values: Values, machine: config.Machine | None, **settings: Any) -> None:
    """`machine` counts if the options in force name none."""
    if not _running():
        build.run(values, **settings)
        return
    with config.options(machine=config.current().machine or machine):
        report = build.run(values, timing="only", **settings)
    if not (report.ran or (_unread.get() and sum(x.moved_bytes for x in report.times) > MOST_BYTES_RUN)):
        build.run(values, **settings)
    for time in report.times:
        _charge(time.kernel_us, time.machine)
    if bench := _benchmark.get():
        bench.kernels += report.times


def charge_operator(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
    """A torch operator counts as one ideal kernel: a launch, and its bytes or its matrix products at their peak."""
    if not _running() or op.is_view or "empty" in op._opname:
        return
    import torch
    from torch.utils._pytree import tree_leaves
    from torch.utils.flop_counter import flop_registry

    from tilelang_pto.sim.timing.prices import cube_rate

    leaves = tree_leaves((args, kwargs, result))
    tensors = {id(x): x for x in leaves if isinstance(x, torch.Tensor) and x.layout is torch.strided}.values()
    if not tensors:
        return
    machine = config.current().machine or config.Machine()
    cycles = machine.shared_cycles(sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in tensors), 0)
    if count := flop_registry.get(op.overloadpacket):
        rate = cube_rate(8 * args[0].element_size()) * machine.blocks(["cube"])
        cycles = max(cycles, count(*args, **kwargs, out_val=result) / rate)
    log_once("a torch operator is timed as one ideal kernel: a launch, and its bytes or products at their peak rate")
    _charge(machine.launch_us + cycles / machine.clock_ghz / 1e3, machine)
