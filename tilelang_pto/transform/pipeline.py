"""The passes from a scalar region to optimized vector IR, in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilelang_pto import config
from tilelang_pto.diagnostics import Diagnostic, report
from tilelang_pto.ir.region import Region
from tilelang_pto.ir.stmt import Block, Declare, walk
from tilelang_pto.transform.analysis import cost
from tilelang_pto.transform.analysis.residency import resident_buffers
from tilelang_pto.transform.driver import Driver
from tilelang_pto.transform.legality import check_independence
from tilelang_pto.transform.optimize.accumulators import lower_updates
from tilelang_pto.transform.optimize.dead_code import remove_dead_code
from tilelang_pto.transform.optimize.forward import REMEMBERED, forward
from tilelang_pto.transform.optimize.fuse import fuse, split_groups
from tilelang_pto.transform.optimize.hoist import hoist
from tilelang_pto.transform.optimize.interchange import interchange
from tilelang_pto.transform.optimize.overlap import overlap_iterations, unroll_into_registers
from tilelang_pto.transform.optimize.parallelize import parallelize
from tilelang_pto.transform.optimize.privatize import privatize
from tilelang_pto.transform.optimize.promote import promote
from tilelang_pto.transform.optimize.rematerialize import rematerialize
from tilelang_pto.transform.optimize.unroll import unroll_short
from tilelang_pto.transform.vectorize.lower import vectorize

PASSES = (
    "forward", "dead-code", "promote", "unroll", "parallelize", "interchange", "fuse", "rematerialize", "hoist",
    "overlap", "accumulators", "contract", "schedule",
)  # fmt: skip
"""The names that `disable_passes` takes."""

_NEARBY = 4
"""Values remembered of a buffer that does not stay in registers."""


class _Candidate(NamedTuple):
    cycles: float
    body: Block
    notes: list[Diagnostic]

    @property
    def in_scratch(self) -> set[str]:
        return {s.buffer.name for s in walk(self.body) if isinstance(s, Declare) and not s.buffer.is_register}


def _tidy(run: Driver, body: Block, remembered: Callable[..., int] = lambda buffer: REMEMBERED) -> Block:
    """Values always pass through registers by name; `forward` being off only stops them from passing through memory."""
    on = run.is_on("forward")
    body = run("", lambda block: forward(block, lambda b: remembered(b) if on or b.is_register else 0), body, "forward")
    return run("dead-code", remove_dead_code, body)


def _scalar(run: Driver, body: Block, options: config.Options) -> Block:
    body = run("", privatize, body, "privatize")  # First: a temporary that iterations share is no dependence.
    check_independence(body)
    body = _tidy(run, run("unroll", unroll_short, _tidy(run, body)))
    body = _tidy(run, run("promote", lambda block: promote(block, lambda buffer: True, vector=False), body))
    body = run("parallelize", lambda block: parallelize(block, options.reassociate), body)
    return run("interchange", interchange, body)


def _fused(run: Driver, body: Block, whole_nests_only: bool) -> Block:
    body = run("fuse", lambda block: fuse(block if whole_nests_only else split_groups(block), whole_nests_only), body)
    body = _tidy(run, run("", privatize, _tidy(run, body), "privatize"))
    return _tidy(run, run("promote", lambda block: promote(block, lambda buffer: True, vector=False), body))


def _vector(run: Driver, body: Block, lanes: int) -> _Candidate:
    notes: list[Diagnostic] = []
    body = run("", lambda block: vectorize(block, lanes, notes), body, "vectorize")
    resident = resident_buffers(body)

    def tidy(block: Block) -> Block:
        return _tidy(run, block, lambda buffer: REMEMBERED if buffer in resident else _NEARBY)

    body = tidy(run("unroll", lambda block: unroll_into_registers(block, resident), body))
    body = tidy(run("promote", lambda block: promote(block, resident.__contains__, vector=True), body))
    body = tidy(run("hoist", hoist, body))
    cycles = cost.estimate(body) + cost.barrier_cycles(body)
    body = run("overlap", lambda block: overlap_iterations(block, tidy), body)
    body = run("", lambda block: lower_updates(block, spread=run.is_on("accumulators")), body, "accumulators")
    return _Candidate(cycles, tidy(run("hoist", hoist, tidy(body))), notes)


def optimize(region: Region, run: Driver, options: config.Options) -> Region:
    """Fusing outer loops can cost lanes or put a barrier in a loop, so the form with less fusion competes."""
    scalar = _scalar(run, region.body, options)
    candidates: list[_Candidate] = []
    for whole_nests_only in (False, True):
        if whole_nests_only and not run.is_on("fuse") or whole_nests_only and _same_fusion(scalar):
            break
        body = _fused(run, scalar, whole_nests_only)
        candidates.append(_vector(run, body, region.lanes))
        if spilled := candidates[-1].in_scratch:
            again = run("rematerialize", lambda block, names=spilled: rematerialize(block, names), body)
            if len(tuple(walk(again))) != len(tuple(walk(body))):
                candidates.append(_vector(run, _fused(run, _tidy(run, again), whole_nests_only), region.lanes))
    best = min(candidates, key=lambda candidate: candidate.cycles)
    for note in best.notes:
        report(note)
    return region.but(body=run("", lambda _: best.body, scalar, "chosen"))


def _same_fusion(body: Block) -> bool:
    eager, careful = (
        sum(1 for stmt in walk(block) if stmt.blocks) for block in (fuse(split_groups(body)), fuse(body, True))
    )
    return eager == careful
