"""Bounds the work of TileLang's scheduler on a kernel that has a region of ours. Other kernels are left to it."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import z3
from tilelang import tvm

from tilelang_pto.config import setting
from tilelang_pto.plugin import dependences, list_scheduler, output

_MOST_PAIRS_IN_SEQUENCE, _MOST_PAIRS_IN_LOOP = 15, 40
"""The solver chooses an order for each two tasks that share a pipe. Past so many it takes seconds, or gives up."""
_QUICK_STEPS, _MOST_STEPS = 30_000, 1_000_000
"""Z3 counts its own steps, so these limits give the same schedule on every machine."""

_bounded: ContextVar[bool] = ContextVar("tilelang_pto.bounded_scheduler", default=False)
_latest_rounds: ContextVar[Sequence[int]] = ContextVar("tilelang_pto.latest_rounds", default=())


def with_fewer_questions(stock: Any) -> Any:
    """TileLang's pass `AutoSchedule` or `InsertSync`, run on the view that `dependences` gives of each kernel."""
    scheduler = stock()
    if not output.lowering_for_us():
        return scheduler

    def run(mod: tvm.IRModule, _context: Any) -> tvm.IRModule:
        ours = {name: func for name, func in mod.functions.items() if dependences.vectorized_regions(func)}
        if not ours:
            return scheduler(mod)
        functions, restore = dict(mod.functions.items()), {}
        for name, func in ours.items():
            func, restore[name] = dependences.without_registers(func)
            functions[name] = dependences.with_conflict_hints(func)
        with setting(_bounded, True):
            mod = scheduler(tvm.IRModule(functions, mod.attrs, mod.global_infos))
        for name in ours:
            mod[name] = restore[name](mod[name])
        return mod

    return tvm.transform.module_pass(run, opt_level=0, name=f"pto.{scheduler.info.name.removeprefix('tl.')}")


def schedule_sequence(stock: Any, *problem: Any, owner_exclusion_deps: Any, pipe_order_deps: Any) -> Any:
    """The solver may give up, and TileLang then warns and keeps the order of the source, which is as right."""
    _, iis, _, edges, resource_pairs = problem
    if not _bounded.get() or len(resource_pairs) <= _MOST_PAIRS_IN_SEQUENCE or pipe_order_deps:
        try:
            return stock(*problem, owner_exclusion_deps=owner_exclusion_deps, pipe_order_deps=pipe_order_deps)
        except RuntimeError:
            if pipe_order_deps or not output.lowering_for_us():
                raise
            if not _bounded.get():
                return list(range(len(iis))), list(range(len(iis)))
    ordered = [(before, after, 0, latency) for before, after, latency, *_ in (*edges, *owner_exclusion_deps)]
    starts = list_scheduler.list_schedule(iis, ordered, resource_pairs)
    return starts, sorted(range(len(starts)), key=starts.__getitem__)


def schedule_loop(stock: Any, *problem: Any, **settings: Any) -> Any:
    """A loop with stage offsets, or with stages that its author chose, is left to the solver."""
    if not _bounded.get() or settings["enable_offset"] or settings["manual_schedule"]:
        return stock(*problem, **settings)
    stages, _, iis, pipes, edges, resource_pairs, exclusions, _, sizes, memories = problem
    if len(resource_pairs) <= _MOST_PAIRS_IN_LOOP:
        # A task runs at most `stages` rounds behind the one before it, on the way in and on the way out.
        with setting(_latest_rounds, [2 * stages + 1] * len(iis)):
            return stock(*problem, **settings)
    for first, second, forward, backward in exclusions:
        edges = [*edges, (first, second, 0, forward), (second, first, 1, backward)]
    return list_scheduler.modulo_schedule(stages, iis, pipes, edges, resource_pairs, sizes, memories)


def check_period(stock: Any, solver: Any, *assumptions: Any) -> Any:
    """TileLang lets task i start in any round `k_i`, and Z3 can lose itself among them. If it does, bound them."""
    if latest := _latest_rounds.get():
        solver.set("rlimit", _QUICK_STEPS)
        if (verdict := stock(solver, *assumptions)) != z3.unknown:
            return verdict
        constraints = solver.assertions()
        solver.reset()  # A second check would use Z3's incremental solver, which is far slower here.
        solver.set("rlimit", _MOST_STEPS)
        solver.add(constraints, *(z3.Int(f"k_{task}", solver.ctx) <= bound for task, bound in enumerate(latest)))
    return stock(solver, *assumptions)
