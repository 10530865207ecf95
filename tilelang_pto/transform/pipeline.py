"""The pass list: from a scalar region to optimized vector IR, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

from tilelang_pto import config
from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.ir.region import Region
from tilelang_pto.ir.stmt import Block, Buffer, nodes, size
from tilelang_pto.transform.analysis.legality import check_independence
from tilelang_pto.transform.analysis.races import order_likely_races
from tilelang_pto.transform.analysis.residency import Residents
from tilelang_pto.transform.division import round_divisions
from tilelang_pto.transform.driver import Driver
from tilelang_pto.transform.optimize.accumulators import lower_updates
from tilelang_pto.transform.optimize.argmax import search_lanes_first
from tilelang_pto.transform.optimize.counted import count_loops
from tilelang_pto.transform.optimize.dead_code import remove_dead_code
from tilelang_pto.transform.optimize.forward import every_buffer, forward, registers_only
from tilelang_pto.transform.optimize.hoist import hoist
from tilelang_pto.transform.optimize.interchange import interchange
from tilelang_pto.transform.optimize.invert import invert_row_stores
from tilelang_pto.transform.optimize.narrow import narrow_maxima, widen_at_readers
from tilelang_pto.transform.optimize.parallelize import parallelize
from tilelang_pto.transform.optimize.partial_unroll import unroll_partially
from tilelang_pto.transform.optimize.prefetch import prefetch
from tilelang_pto.transform.optimize.privatize import privatize
from tilelang_pto.transform.optimize.promote import promote_elements, promote_vectors
from tilelang_pto.transform.optimize.rematerialize import rematerialize
from tilelang_pto.transform.optimize.scaling import integer_exponents, scale_in_bfloat16
from tilelang_pto.transform.optimize.tabulate import tabulate
from tilelang_pto.transform.optimize.unroll import peel_accumulating, unroll_short, unroll_whole
from tilelang_pto.transform.vectorize.halves import is_wide_product
from tilelang_pto.transform.vectorize.lower import vectorize

PASSES = (
    "forward", "dead-code", "promote", "unroll", "parallelize", "interchange", "fuse", "rematerialize", "hoist",
    "strips", "narrow", "tabulate", "overlap", "accumulators", "invert", "prefetch", "argmax", "contract", "schedule",
)  # fmt: skip
"""The names that `disable_passes` takes. The last two are steps of `codegen/backend.py`."""


class Pipeline:
    """A region goes through these stages from top to bottom. `search.py` tries several settings for each."""

    def __init__(self, region: Region, run: Driver, options: config.Options) -> None:
        self._region, self._run, self._options = region, run, options

    def scalar(self, body: Block) -> Block:
        run, clean = self._run, self._clean
        body = run("privatize", privatize, body)  # First: a temporary that iterations share is no dependence.
        check_independence(body)
        body = clean(run("order", order_likely_races, body))
        body = run("counted", count_loops, body)  # Forwarding has exposed the counters of `while` loops.
        body = clean(
            run("invert", invert_row_stores, body, self._region.spare_bytes)
        )  # Unrolling would copy the stores.
        body = clean(run("unroll", unroll_short, body))
        body = clean(run("promote", promote_elements, body))  # Only a register is seen to hold a reduction.
        body = run("parallelize", parallelize, body, self._options.reassociate)
        return run("interchange", interchange, body)  # Before fusion, which then joins the clearing and the storing.

    def fused(self, body: Block, fusion: Callable[[Block], Block]) -> Block:
        return self._run("fuse", fusion, body)

    def privatized(self, body: Block) -> Block:
        return self._clean(self._run("privatize", privatize, self._clean(body)))

    def shrunk(self, body: Block) -> Block:
        """Scalar replacement: after fusion, a fragment's share of one iteration fits in registers."""
        return self._clean(self._run("promote", promote_elements, self.privatized(body)))

    def vectorized(self, body: Block, notes: list[Diagnostic]) -> Block:
        run = self._run
        prepared = run("narrow", narrow_maxima, run("narrow", integer_exponents, body))
        prepared = run("tabulate", tabulate, prepared, self._region.spare_bytes)

        def lowered(form: Block, notes: list[Diagnostic]) -> Block:
            if form != body:
                form = self._clean(run("narrow", widen_at_readers, self._clean(form)))
            return run("vectorize", vectorize, form, self._region.lanes, notes)

        if (scaled := run("narrow", scale_in_bfloat16, prepared, self._region.spare_bytes)) != prepared:
            own: list[Diagnostic] = []
            if any(map(is_wide_product, nodes(scaled := lowered(scaled, own)))):  # In 64 lanes it is widened again.
                notes += own
                return scaled
        return lowered(prepared, notes)

    def allocated(self, body: Block, kept: Residents) -> Block:
        run, clean = self._run, functools.partial(self._clean, remembered=kept.remembered)
        body = clean(run("unroll", unroll_whole, body, kept.loops))  # Only a fixed address can become a register.
        body = clean(run("promote", promote_vectors, body, kept.buffers))
        return clean(run("hoist", hoist, body))

    def rematerialized(self, body: Block, spilled: set[str]) -> Block | None:
        """Computes again the fragments that `allocated` left in scratch. The result goes back to `fused`."""
        again = self._run("rematerialize", rematerialize, body, spilled)
        return self._clean(again) if size(again) != size(body) else None

    def unrolled(self, body: Block, scale: float, made: dict[Hashable, Block]) -> Block:
        return self._run("overlap", unroll_partially, body, self._region.spare_bytes, scale, made)

    def finished(self, body: Block, kept: Residents) -> Block:
        run, clean = self._run, functools.partial(self._clean, remembered=kept.remembered)
        body = run("unroll", peel_accumulating, body)
        body = clean(run("updates", lower_updates, body, run.is_on("accumulators")))  # Unrolling made many to spread.
        body = clean(run("hoist", hoist, body))
        if (early := run("prefetch", prefetch, body)) != body:
            body = run("dead-code", remove_dead_code, early)
        body = run("argmax", search_lanes_first, body)
        return run("division", round_divisions, body)  # Last, so that no pass has to copy its long expansion.

    def _clean(self, body: Block, remembered: Callable[[Buffer], int] = every_buffer) -> Block:
        """With `forward` off, values are still forwarded through registers, but no longer through memory."""
        if self._run.is_on("forward"):
            body = self._run("forward", forward, body, remembered)
        else:
            body = self._run("forward-registers", forward, body, registers_only)
        return self._run("dead-code", remove_dead_code, body)
