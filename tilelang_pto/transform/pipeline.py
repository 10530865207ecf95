"""The passes from a scalar region to optimized vector IR, in order."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tilelang_pto import config
from tilelang_pto.diagnostics import Diagnostic, collecting, report
from tilelang_pto.ir.expr import postorder
from tilelang_pto.ir.printer import show
from tilelang_pto.ir.region import Backend, Region
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Store, walk
from tilelang_pto.transform.advice.fragments import recomputed
from tilelang_pto.transform.analysis.residency import BUDGET, residents
from tilelang_pto.transform.driver import Driver
from tilelang_pto.transform.legality import check_independence, order_likely_races
from tilelang_pto.transform.optimize.accumulators import lower_updates
from tilelang_pto.transform.optimize.argmax import search_lanes_first
from tilelang_pto.transform.optimize.dead_code import remove_dead_code
from tilelang_pto.transform.optimize.forward import REMEMBERED, forward
from tilelang_pto.transform.optimize.fuse import fuse, split_groups
from tilelang_pto.transform.optimize.hoist import hoist
from tilelang_pto.transform.optimize.interchange import interchange
from tilelang_pto.transform.optimize.overlap import overlap_iterations
from tilelang_pto.transform.optimize.parallelize import parallelize
from tilelang_pto.transform.optimize.privatize import privatize
from tilelang_pto.transform.optimize.promote import promote
from tilelang_pto.transform.optimize.rematerialize import rematerialize
from tilelang_pto.transform.optimize.unroll import unroll_short, unroll_where
from tilelang_pto.transform.vectorize.lower import vectorize

PASSES = (
    "forward", "dead-code", "promote", "unroll", "parallelize", "interchange", "fuse", "rematerialize", "hoist",
    "overlap", "accumulators", "argmax", "contract", "schedule",
)  # fmt: skip
"""The names that `disable_passes` takes."""

_NEARBY = 4
"""Values remembered of a buffer that does not stay in registers."""
_SCALES = (0.5, 1, 2, 4, 8)
_LARGEST_TUNED = 200
"""Statements beyond which no more unrolling is tried."""
_CODE_PENALTY = 2e-4
"""At about equal speed the smaller code wins."""


class _Candidate(NamedTuple):
    body: Block
    resident: set[Buffer]
    unrolled: bool
    notes: list[Diagnostic]


class _Passes:
    """The pass list. Where no one form is always the fastest, each stage yields several."""

    def __init__(self, region: Region, run: Driver, options: config.Options) -> None:
        self._region, self._run, self._options = region, run, options

    def _tidy(self, body: Block, resident: Collection[Buffer] | None = None) -> Block:
        """With `forward` off, values still pass through registers; it only stops them passing through memory."""

        def remembered(buffer: Buffer) -> int:
            if buffer.is_register or self._run.is_on("forward"):
                return REMEMBERED if resident is None or buffer in resident else _NEARBY
            return 0

        body = self._run("", lambda block: forward(block, remembered), body, "forward")
        return self._run("dead-code", remove_dead_code, body)

    def _promote_elements(self, body: Block) -> Block:
        return self._tidy(self._run("promote", lambda block: promote(block, lambda _: True, vector=False), body))

    def scalar(self) -> Block:
        run = self._run
        body = run("", privatize, self._region.body, "privatize")  # First: a shared temporary is no dependence.
        check_independence(body)
        body = run("", order_likely_races, body, "order")
        body = self._tidy(run("unroll", unroll_short, self._tidy(body)))
        body = self._promote_elements(body)  # An accumulator in UB must be a register to be seen as a reduction.
        body = run("parallelize", lambda block: parallelize(block, self._options.reassociate), body)
        return run("interchange", interchange, body)  # Before fusion, which then joins the clearing and the storing.

    def contracted(self, body: Block) -> Block:
        return self._promote_elements(self._tidy(self._run("", privatize, self._tidy(body), "privatize")))

    def fused(self, body: Block) -> Iterator[Block]:
        """Fusing only the outer loops of two nests can cost lanes, or put a barrier in a loop."""
        eager = self._run("fuse", lambda block: fuse(split_groups(block)), body)
        yield self.contracted(eager)
        if _size(eager) != _size(body):
            careful = self._run("fuse", lambda block: fuse(block, whole_nests_only=True), body)
            if _size(careful) != _size(eager):
                yield self.contracted(careful)

    def vectorized(self, body: Block, registers: int) -> _Candidate:
        run, notes = self._run, list[Diagnostic]()
        body = run("", lambda block: vectorize(block, self._region.lanes, notes), body, "vectorize")
        resident, loops = residents(body, registers)
        body = run("unroll", lambda block: unroll_where(block, lambda loop: loop.var in loops), body)
        body = run(
            "promote", lambda block: promote(block, resident.__contains__, vector=True), self._tidy(body, resident)
        )
        return _Candidate(
            self._tidy(run("hoist", hoist, self._tidy(body, resident)), resident), resident, bool(loops), notes
        )

    def placed(self, body: Block, registers: int) -> Iterator[_Candidate]:
        """A fragment that does not stay in registers is either kept in scratch or computed again."""
        yield (kept := self.vectorized(body, registers))
        spilled = {buffer.name for buffer in _scratch(kept.body)}
        again = self._run("rematerialize", lambda block: rematerialize(block, spilled), body) if spilled else body
        if _size(again) != _size(body):
            fused = self._run("fuse", lambda block: fuse(block, whole_nests_only=True), self._tidy(again))
            computed = self.vectorized(self.contracted(fused), registers)
            yield computed._replace(notes=computed.notes + recomputed(spilled))

    def candidates(self) -> Iterator[_Candidate]:
        for body in self.fused(self.scalar()):
            found = list(self.placed(body, BUDGET))
            yield from found
            if found[0].unrolled and _has_row_reduction(found[0].body):
                # A row that fills the registers leaves none to overlap its reductions with another row's.
                yield from self.placed(body, 0)

    def overlapped(self, candidate: _Candidate, scale: float) -> Block:
        run, resident = self._run, candidate.resident
        body = run("overlap", lambda block: overlap_iterations(block, self._region.spare_bytes, scale), candidate.body)
        body = run("", lambda block: lower_updates(block, spread=run.is_on("accumulators")), body, "accumulators")
        body = self._tidy(run("hoist", hoist, self._tidy(body, resident)), resident)
        return run("argmax", search_lanes_first, body)


def _size(block: Block) -> int:
    return sum(1 for _ in walk(block))


def _scratch(block: Block) -> list[Buffer]:
    return [stmt.buffer for stmt in walk(block) if isinstance(stmt, Declare) and not stmt.buffer.is_register]


def _has_row_reduction(block: Block) -> bool:
    exprs = (expr for loop in block if isinstance(loop, For) for stmt in loop.flat for expr in stmt.exprs)
    return any(node.op == "reduce" for node in postorder(exprs))


def _is_worth_tuning(block: Block) -> bool:
    """Element-wise iterations overlap by themselves; rows with reductions or inner loops need the right unrolling."""
    inner_loops = (
        inner for stmt in walk(block) if isinstance(stmt, For) for inner in stmt.flat if isinstance(inner, For)
    )
    return _has_row_reduction(block) or any(
        isinstance(s, Store) and s.ref.buffer.is_register for loop in inner_loops for s in loop.body
    )


def optimize(region: Region, run: Driver, options: config.Options, backend: Backend) -> Region:
    """The fastest of the forms that the passes give, by estimate."""
    passes = _Passes(region, run, options)

    def cycles(body: Block) -> float:
        too_big = sum(buffer.nbytes for buffer in _scratch(body)) > region.spare_bytes
        with collecting():
            return backend.cycles(region.but(body=body), options) * (100 if too_big else 1)

    def tuned(candidate: _Candidate, scales: tuple[float, ...]) -> Iterator[tuple[float, Block]]:
        """Forms with ever more overlap, until one is slower or too large."""
        least, sizes = math.inf, {0}
        for scale in scales:
            body = passes.overlapped(candidate, scale)
            if _size(body) not in sizes:
                sizes.add(_size(body))
                yield (score := cycles(body) * (1 + _CODE_PENALTY * _size(body))), body
                if score > 1.02 * least or _size(body) > _LARGEST_TUNED:
                    return
                least = min(least, score)

    candidates = list({show(candidate.body): candidate for candidate in passes.candidates()}.values())
    tunable = [run.is_on("overlap") and _is_worth_tuning(candidate.body) for candidate in candidates]
    if tunable == [False]:
        body, chosen = passes.overlapped(candidates[0], 1), candidates[0]
    else:
        scored = (
            (*form, c)
            for c, tune in zip(candidates, tunable, strict=True)
            for form in tuned(c, _SCALES if tune else (1,))
        )
        _, body, chosen = min(scored, key=lambda form: form[0])
    for note in chosen.notes:
        report(note)
    return region.but(body=run("", lambda _: body, region.body, "chosen"))
