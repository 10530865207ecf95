"""The passes from a scalar region to optimized vector IR, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tilelang_pto import config
from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.ir.region import Region
from tilelang_pto.ir.stmt import Block, Buffer, Declare, walk
from tilelang_pto.ir.types import LANES
from tilelang_pto.transform.advice.fragments import recomputed
from tilelang_pto.transform.analysis.residency import residents
from tilelang_pto.transform.division import has_marked_division, round_divisions
from tilelang_pto.transform.driver import Driver
from tilelang_pto.transform.legality import check_independence
from tilelang_pto.transform.optimize.accumulators import lower_updates
from tilelang_pto.transform.optimize.argmax import search_lanes_first
from tilelang_pto.transform.optimize.counted import count_loops
from tilelang_pto.transform.optimize.dead_code import remove_dead_code
from tilelang_pto.transform.optimize.forward import REMEMBERED, forward
from tilelang_pto.transform.optimize.fuse import fuse, split_groups
from tilelang_pto.transform.optimize.hoist import hoist
from tilelang_pto.transform.optimize.interchange import interchange
from tilelang_pto.transform.optimize.parallelize import parallelize
from tilelang_pto.transform.optimize.partial_unroll import unroll_partially
from tilelang_pto.transform.optimize.privatize import privatize
from tilelang_pto.transform.optimize.promote import promote
from tilelang_pto.transform.optimize.rematerialize import rematerialize
from tilelang_pto.transform.optimize.unroll import peel_accumulating, unroll_short, unroll_where
from tilelang_pto.transform.races import order_likely_races
from tilelang_pto.transform.vectorize.lower import vectorize

PASSES = (
    "forward", "dead-code", "promote", "unroll", "parallelize", "interchange", "fuse", "rematerialize", "hoist",
    "overlap", "accumulators", "argmax", "contract", "schedule",
)  # fmt: skip
"""The names that `disable_passes` takes."""

_KEPT_ROWS = 16
"""Registers for the rows that would otherwise be the last to go through scratch."""
_NEARBY = 4
"""Values remembered of a buffer that does not stay in registers."""


class Candidate(NamedTuple):
    body: Block
    remembered: Callable[[Buffer], int]
    """How many values of each buffer forwarding may hold in registers."""
    unrolled: bool
    notes: list[Diagnostic]


class Passes:
    """The pass list. Where no one form is always the fastest, each stage yields several."""

    def __init__(self, region: Region, run: Driver, options: config.Options) -> None:
        self._region, self._run, self._options = region, run, options

    def _tidy(self, body: Block, limit: Callable[[Buffer], int] = lambda _: REMEMBERED) -> Block:
        """With `forward` off, values still pass through registers; it only stops them passing through memory."""

        def remembered(buffer: Buffer) -> int:
            return limit(buffer) if buffer.is_register or self._run.is_on("forward") else 0

        body = self._run("", lambda block: forward(block, remembered), body, "forward")
        return self._run("dead-code", remove_dead_code, body)

    def _promote_elements(self, body: Block) -> Block:
        return self._tidy(self._run("promote", lambda block: promote(block, lambda _: True, vector=False), body))

    def scalar(self) -> Block:
        run = self._run
        body = run("", privatize, self._region.body, "privatize")  # First: a shared temporary is no dependence.
        check_independence(body)
        body = run("", order_likely_races, body, "order")
        body = run("", count_loops, self._tidy(body), "counted")
        body = self._tidy(run("unroll", unroll_short, body))
        body = self._promote_elements(body)  # An accumulator in UB must be a register to be seen as a reduction.
        body = run("parallelize", lambda block: parallelize(block, self._options.reassociate), body)
        return run("interchange", interchange, body)  # Before fusion, which then joins the clearing and the storing.

    def contracted(self, body: Block) -> Block:
        return self._promote_elements(self._tidy(self._run("", privatize, self._tidy(body), "privatize")))

    def fused(self, body: Block) -> Iterator[Block]:
        """Fusing only the outer loops of two nests can cost lanes, or put a barrier in a loop."""
        eager = self._run("fuse", lambda block: fuse(split_groups(block)), body)
        yield self.contracted(eager)
        if size(eager) != size(body):
            careful = self._run("fuse", lambda block: fuse(block, whole_nests_only=True), body)
            if size(careful) != size(eager):
                yield self.contracted(careful)
            if has_marked_division(body):  # Alone, a nest of short rows fills its lanes, and divides far less often.
                yield self.contracted(body)

    def vectorized(self, body: Block, registers: int) -> Candidate:
        run, notes = self._run, list[Diagnostic]()
        body = run("", lambda block: vectorize(block, self._region.lanes, notes), body, "vectorize")
        resident, loops = residents(body, registers)

        def limit(buffer: Buffer) -> int:
            return REMEMBERED if buffer in resident else _NEARBY if registers else 1

        body = self._tidy(run("unroll", lambda block: unroll_where(block, lambda loop: loop.var in loops), body), limit)
        body = self._tidy(run("promote", lambda block: promote(block, resident.__contains__, vector=True), body), limit)
        return Candidate(self._tidy(run("hoist", hoist, body), limit), limit, bool(loops), notes)

    def placed(self, body: Block, registers: int) -> Candidate:
        """A fragment that does not stay in registers is computed again if that is cheap, and else kept in scratch."""
        kept = self.vectorized(body, registers)
        spilled = {buffer.name for buffer in scratch(kept.body)}
        again = self._run("rematerialize", lambda block: rematerialize(block, spilled), body) if spilled else body
        if size(again) == size(body):
            return kept
        fused = self._run("fuse", lambda block: fuse(block, whole_nests_only=True), self._tidy(again))
        computed = self.vectorized(self.contracted(fused), registers)
        return computed._replace(notes=computed.notes + recomputed(spilled))

    def overlapped(self, candidate: Candidate, scale: float) -> Block:
        run = self._run
        body = run("overlap", lambda block: unroll_partially(block, self._region.spare_bytes, scale), candidate.body)
        last = _last_copies(body, candidate.body)

        def limit(buffer: Buffer) -> int:
            return REMEMBERED if buffer in last else candidate.remembered(buffer)

        body = run("unroll", peel_accumulating, body)
        body = run("", lambda block: lower_updates(block, spread=run.is_on("accumulators")), body, "accumulators")
        body = self._tidy(run("hoist", hoist, self._tidy(body, limit)), limit)
        body = run("argmax", search_lanes_first, body)
        return run("", round_divisions, body, "division") if has_marked_division(self._region.body) else body


def _last_copies(overlapped: Block, single: Block) -> list[Buffer]:
    """Of the scratch rows of overlapped iterations, those that stay in registers to give work during the barrier."""
    rows = scratch(overlapped)
    if len(rows) < 4 * len(scratch(single)) or not rows:
        return []
    return rows[len(rows) - min(len(rows) // 2, _KEPT_ROWS // -(-rows[-1].size // LANES)) :]


def size(block: Block) -> int:
    return sum(1 for _ in walk(block))


def scratch(block: Block) -> list[Buffer]:
    return [stmt.buffer for stmt in walk(block) if isinstance(stmt, Declare) and not stmt.buffer.is_register]
