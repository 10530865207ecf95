"""Runs a kernel on a grid of cores."""

from __future__ import annotations

import functools
import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tilelang_pto import config
from tilelang_pto.mir.program import Program
from tilelang_pto.sim import arguments, printing
from tilelang_pto.sim import timing as cycle_model
from tilelang_pto.sim.dialects import DEFAULT_PATH, code_of, load, trace
from tilelang_pto.sim.engine.code import Code
from tilelang_pto.sim.engine.cores import Batch, Cores, Limits, Run
from tilelang_pto.sim.engine.gm import GlobalMemory
from tilelang_pto.sim.engine.order import Unsure
from tilelang_pto.sim.engine.schedule import run_batch
from tilelang_pto.sim.errors import SimError
from tilelang_pto.sim.report import Report
from tilelang_pto.sim.timing.kernel import kernel_time
from tilelang_pto.sim.timing.profiles import core_cycles

#: Vector cores that run together. A larger grid runs in several batches, which bounds the memory for UB.
_BATCH = 72
_QUIET_SECONDS = 2.0
Timing = bool | Literal["only"]
NOT_RUN = "the kernel was timed without its data: it wrote nothing, and no hazard or address was checked"
_SERIAL = "the assembler places this kernel's flags, so its time is modelled with no overlap between pipes"


class _Progress:
    """A line on standard error, once a run has taken long enough to need one."""

    def __init__(self, program: Program, wanted: bool | None) -> None:
        self._name, self._wanted = program.name, wanted
        self._start = time.monotonic()
        self._bar: Any = None

    def __call__(self, cores: Cores) -> None:
        if self._bar is None and self._wanted is not False and time.monotonic() - self._start >= _QUIET_SECONDS:
            from tqdm import tqdm

            hide = None if self._wanted is None else False
            self._bar = tqdm(desc=f"simulating {self._name}", unit=" steps", unit_scale=True, leave=False, disable=hide)
        if self._bar is not None:
            self._bar.set_postfix_str(f"cores {cores.ids[0]} to {cores.ids[-1]} of {cores.run.grid}", refresh=False)
            self._bar.update(cores.steps - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@functools.cache
def _keep_freed_memory() -> None:
    """glibc hands the top of its heap back to the system after almost every step, and the page faults then take a
    third of a run. It stops doing so once it has seen a block of this size freed."""
    np.empty(30 << 20, np.uint8)


def _one_pass(run: Run, code: Code, size: int, values: Mapping[str, Any]) -> Report:
    env = code.env.copy()
    for name, parameter in run.program.params.items():
        env[parameter.id] = values[name] if name in values else run.gm.windows[name].base
    hits, used = [0] * len(code.steps), 0
    for first in range(0, run.grid, size):
        run_batch(code, batch := Batch(run, np.arange(first, min(first + size, run.grid))), env, hits)
        used = max(used, batch.ubs[0].used) if run.timing else 0
    counts = run.op_counts
    for op, count in zip(code.ops, hits, strict=True):
        if op and count:
            counts[op.alias or op.bare_name] += count
    return Report(
        counts, run.ub_bytes_read, None, list(run.hazards), list(run.notes), run.program, ub_bytes_used=used or None
    )


def _passes(new_run: Callable[..., Run], one_pass: Callable[[Run], Report]) -> tuple[Run, Report]:
    """Run the kernel, and again if the hazard checks need it. Returns the last run."""
    run = new_run()
    while True:
        try:
            report = one_pass(run)
        except Unsure as unsure:
            scopes = {scope for scope in run.program.scopes() if unsure.op in scope.regions[0].walk()}
            run = new_run(apart=run.apart | scopes)
            continue
        if run.later_writes or not run.overwrites:
            return run, report
        run = new_run(apart=run.apart, later_writes=run.overwrites, hazards=run.hazards)


def run_program(
    program: Program,
    args: Mapping[str, Any],
    grid: int = 1,
    timing: Timing = False,
    *,
    hazards: Literal["raise", "list"] = "raise",
    stale_loads: bool = False,
    poison: bool = False,
    limits: Limits = Limits(),  # noqa: B008
    progress: bool | None = None,
    live_memory: Callable[[], Sequence[np.ndarray]] = tuple,
    print_to: Literal["stdout", "stderr"] | None = "stdout",
) -> Report:
    """Run a traced kernel. See `run_source`."""
    if not isinstance(grid, numbers.Integral) or not 0 <= grid <= limits.grid:
        raise SimError(f"grid is the number of blocks, 0 to {limits.grid}, not {grid!r}")
    if hazards not in ("raise", "list"):
        raise SimError(f"hazards is 'raise' or 'list', not {hazards!r}")
    if timing not in (False, True, "only"):
        raise SimError(f"timing is False, True or 'only', not {timing!r}")
    if timing == "only" and cycle_model.data_dependence(program):
        timing = True
    machine = config.current().machine or config.Machine()
    # Timed batches are the machine's waves, whose blocks are replayed together if they do the same.
    size = max(machine.cores if timing else _BATCH, limits.vector_cores) // (2 if "cube" in program.cores else 1)
    _keep_freed_memory()
    cycle_model.check_stack(program, limits.stack_bytes)
    arrays, values = arguments.bind(program, args)
    others = live_memory() if arguments.makes_pointers(program) else ()
    listing, bar = hazards == "list" or stale_loads, _Progress(program, progress)
    code = code_of(program, timing)
    runs: list[Run] = []

    def new_run(**known: Any) -> Run:
        settings = (int(grid), limits, listing, stale_loads, bool(timing), poison, bar)
        runs[:] = [Run(code.program, GlobalMemory(arrays, others), *settings, **known)]
        return runs[0]

    try:
        with np.errstate(all="ignore"):
            run, report = _passes(new_run, lambda run: _one_pass(run, code, size, values))
    finally:
        bar.close()
        printing.write([line for last in runs for line in last.printed], print_to)
    for hazard in run.gm.races(program, run.barriers):
        run.report(hazard)
    report.hazards, report.program = list(run.hazards), program
    # A spare argument is no error: TileLang drops the parameters that a kernel does not use.
    spare = [f"argument {name} is no parameter of {program.name}" for name in args if name not in program.params]
    report.notes += program.notes + spare
    if timing:
        sizes = sum(map(len, [*arrays.values(), *others]))
        whole, report.launches = kernel_time(program, run.events, run.grid, machine, sizes)
        report.times, report.ran = [whole], timing != "only"
        report.notes += [NOT_RUN] * (not report.ran) + [_SERIAL] * program.auto_sync
        buffers = (value.extent for value in program.values if value.extent)
        ends = [buffer.start + (buffer.versions - 1) * buffer.pitch + buffer.size for buffer in buffers]
        report.ub_bytes_used = max(ends, default=report.ub_bytes_used)
        if not report.ran:
            report.op_counts.clear()
        report.vf_cycles = max(core_cycles(report), default=0)
    run.gm.commit()
    return report


def run_source(
    text: str,
    args: Mapping[str, Any],
    grid: int = 1,
    timing: Timing = False,
    *,
    kernel: str | None = None,
    path: str = DEFAULT_PATH,
    marked: str | None = None,
    **settings: Any,
) -> Report:
    """Run a kernel of PTODSL text on `grid` cores, with every check on.

    `args` maps parameter names to arrays and scalars. Arrays are written in place, and only if the run succeeds.
    `kernel` chooses among several, and `path` names the text in messages. `marked` is the same text, line for line,
    with the buffer behind each pointer; a compiled kernel has one. The settings are:

    - `timing=True` models the time too. `"only"` does not run the kernel, unless its time depends on its data;
    - `hazards="list"` collects hazards in the report instead of raising `HazardError`;
    - `stale_loads=True` also does, and gives an unfenced load the value from before the store;
    - `poison=True` lets undefined data reach global memory, with all its bits set;
    - `limits=Limits(...)` changes where a run stops;
    - `live_memory` returns the flat byte arrays that a kernel may reach by address, as through a table of pointers;
    - `print_to="stderr"` or `None` sends elsewhere what the kernel prints;
    - `progress=True` or `False` overrides showing progress only on a terminal.
    """
    if not isinstance(text, str):
        raise SimError(f"run_source takes PTODSL text, not {type(text).__name__}")
    if not isinstance(args, Mapping):
        raise SimError(f"args maps parameter names to arrays and scalars; it cannot be a {type(args).__name__}")
    try:
        program = trace(marked or text, kernel=kernel, path=path, constants=args)
    except SimError:
        trace(text, kernel=kernel, path=path, constants=args)  # The same error, quoting the real text.
        raise
    if marked:
        program.lines = text.split("\n")
    constants = load(marked or text, path).entry(kernel).constants
    return run_program(program, {k: v for k, v in args.items() if k not in constants}, grid, timing, **settings)
