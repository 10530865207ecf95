"""Cycles of a launch, and where the cycles of a whole run go."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from tilelang_pto.isa.costs import Basis, Unit
from tilelang_pto.mir.program import Launch, Program
from tilelang_pto.sim.report import Report
from tilelang_pto.sim.timing import core
from tilelang_pto.sim.timing.function import TABLE_RATES, Function, Rates
from tilelang_pto.sim.timing.stream import Instruction

_RATES: ContextVar[Rates] = ContextVar("tilelang_pto.rates", default=TABLE_RATES)
_CACHE: weakref.WeakKeyDictionary[Program, dict[Any, Any]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def _rated(rates: Rates) -> Iterator[None]:
    token = _RATES.set(rates)
    try:
        yield
    finally:
        _RATES.reset(token)


def assumed_costs(scale: float) -> contextlib.AbstractContextManager[None]:
    """Multiply every cost that the table marks as assumed, to see whether a result depends on them."""
    if not scale > 0:
        raise ValueError(f"the scale of assumed costs must be positive, not {scale!r}")
    return _rated(_RATES.get()._replace(scale=scale))


def slow_gathers() -> contextlib.AbstractContextManager[None]:
    """Time gathers and scatters at the slowest published rate. The compiler's choices stay as they are."""
    return _rated(_RATES.get()._replace(slow_gathers=True))


def _function(program: Program, launch: Launch) -> Function:
    cache, key = _CACHE.setdefault(program, {}), (launch.scope, _RATES.get())
    if key not in cache:
        cache[key] = Function(*key)
    return cache[key]


def _timed(program: Program, launch: Launch) -> tuple[core.CoreResult, Counter[Any]]:
    """The core's result, and how often each instruction ran."""
    cache, key = _CACHE.setdefault(program, {}), (launch, _RATES.get())
    if key not in cache:
        stream = _function(program, launch).stream(launch.decisions)
        cache[key] = core.run_stream(stream), Counter(stream)
    return cache[key]


def launch_cycles(program: Program, launch: Launch) -> int:
    """Modelled cycles of one launch of a vector function."""
    return _timed(program, launch)[0].cycles


def core_cycles(report: Report) -> list[int]:
    cycles = functools.cache(functools.partial(launch_cycles, report.program))
    return [sum(cycles(launch) * times for launch, times in counts.items()) for counts in report.launches]


def launch_timeline(program: Program, launch: Launch) -> tuple[core.Event, ...]:
    """Every instruction of one launch, with cycles counted from the launch."""
    return core.run_stream(_function(program, launch).stream(launch.decisions), timeline=True).timeline


@dataclasses.dataclass
class Profile:
    """Where the vector-function cycles of one core go. Lines are those of the PTODSL text."""

    cycles: int = 0
    #: `cycles`, split by what filled or stalled them.
    causes: dict[str, float] = dataclasses.field(default_factory=lambda: dict.fromkeys(core.CAUSES, 0.0))
    launches: Counter[Launch] = dataclasses.field(default_factory=Counter)
    #: Executed physical instructions, by line and name.
    ops_by_line: defaultdict[int | None, Counter[str]] = dataclasses.field(default_factory=lambda: defaultdict(Counter))
    #: The same by name, under the one of `causes` that each keeps busy.
    ops_by_cause: defaultdict[str, Counter[str]] = dataclasses.field(default_factory=lambda: defaultdict(Counter))
    #: For each resource, the cycles that the work would take if nothing else held it up.
    pressure: defaultdict[str, float] = dataclasses.field(default_factory=lambda: defaultdict(float))
    #: Executed barriers by kind, those of spills included.
    barriers: Counter[str] = dataclasses.field(default_factory=Counter)
    barrier_stalls: defaultdict[int | None, float] = dataclasses.field(default_factory=lambda: defaultdict(float))
    #: The most vector and predicate registers that a function needs at once; above 32 or 7, some spill.
    peak_registers: int = 0
    peak_predicates: int = 0
    #: Registers that live in memory, and the executed stores and reloads of them.
    spilled_registers: int = 0
    spill_accesses: int = 0
    #: Executed instructions whose cost is assumed.
    assumed_ops: Counter[str] = dataclasses.field(default_factory=Counter)
    #: Cycles of the busier DMA direction. They can overlap `cycles`, and are no part of them.
    dma_cycles: int = 0
    #: Instructions in the code of the functions that ran.
    code_size: int = 0
    #: SIMT regions in the kernel. Their time is part of the kernel's, and not of `cycles`.
    simt_regions: int = 0

    @property
    def ops(self) -> Counter[str]:
        return sum(self.ops_by_line.values(), Counter())

    @property
    def vector_bottleneck(self) -> str:
        """The largest of `causes`."""
        return max(self.causes, key=self.causes.__getitem__) if self.cycles else core.START

    @property
    def bottleneck(self) -> str:
        """What limits the kernel: `vector_bottleneck`, or "DMA" when the copies take longer than the vector work."""
        return "DMA" if self.dma_cycles > self.cycles else self.vector_bottleneck

    def _count(self, instruction: Instruction, count: int) -> None:
        cost = instruction.cost
        self.ops_by_line[instruction.line][instruction.op] += count
        cause = core.COMPUTE if cost.unit < Unit.LOAD else core.PORTS if cost.unit <= Unit.SCATTER else core.SCALAR
        self.ops_by_cause[core.BARRIERS if cost.unit is Unit.BARRIER else cause][instruction.op] += count
        if cost.basis is Basis.ASSUMED:
            self.assumed_ops[instruction.op] += count
        if instruction.mode == "spill":
            self.spill_accesses += count
        if cost.unit is Unit.BARRIER:
            self.barriers[instruction.mode] += count
        for resource, cycles in _demands(instruction):
            self.pressure[resource] += cycles * count


def _demands(instruction: Instruction) -> Iterator[tuple[str, float]]:
    cost = instruction.cost
    if cost.unit < Unit.LOAD:
        yield "issue slots", 1 / 2
        yield ("cross-lane", cost.interval) if cost.cross_lane else (cost.unit.name.lower(), cost.interval / 2)
    elif cost.unit <= Unit.SCATTER:
        yield "UB ports", cost.ports / core.UB_PORTS
        if cost.unit is not Unit.LOAD:
            yield "store port" if cost.unit is Unit.STORE else "gather and scatter", cost.interval
    else:
        yield "barrier logic" if cost.unit is Unit.BARRIER else "scalar unit", cost.interval


def profile(report: Report) -> Profile:
    """The profile of the busiest core of a run with `timing=True`."""
    if report.vf_cycles is None:
        raise ValueError("this run was not timed; pass timing=True")
    program, result = report.program, Profile()
    result.simt_regions = sum(op.name == "simt" for op in program.body.walk())
    result.dma_cycles = round(max((x.busy for x in report.times[-1].tracks if x.pipe in ("MTE2", "MTE3")), default=0))
    totals = core_cycles(report)
    if not totals:
        return result
    busiest = totals.index(max(totals))
    result.cycles, result.launches = totals[busiest], report.launches[busiest]
    for launch, repeats in result.launches.items():
        timing, counts = _timed(program, launch)
        for cause, cycles in timing.causes.items():
            result.causes[cause] += cycles * repeats
        for line, cycles in timing.barrier_stalls.items():
            result.barrier_stalls[line] += cycles * repeats
        for item, count in counts.items():
            if isinstance(item, Instruction):
                result._count(item, count * repeats)
    for function in {_function(program, launch) for launch in result.launches}:
        result.peak_registers = max(result.peak_registers, function.allocation.demand["v"])
        result.peak_predicates = max(result.peak_predicates, function.allocation.demand["p"])
        result.code_size += function.size
        result.spilled_registers += function.allocation.spills
    return result
