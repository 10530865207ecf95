"""Chooses among the forms that the passes give a region, by the code generator's estimate of their cycles.

A form that would overflow the vector stack is never chosen.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import tilelang

from tilelang_pto import config
from tilelang_pto.codegen import backend
from tilelang_pto.diagnostics import collecting, refusal, report
from tilelang_pto.ir.expr import postorder
from tilelang_pto.ir.printer import show
from tilelang_pto.ir.region import Region
from tilelang_pto.ir.stmt import Block, For, Store, walk
from tilelang_pto.ir.types import LANES
from tilelang_pto.isa.machine import REGISTER_BYTES, VECTOR_REGISTERS, vector_stack_bytes
from tilelang_pto.transform.analysis.residency import BUDGET
from tilelang_pto.transform.division import has_marked_division, mark_divisions
from tilelang_pto.transform.driver import Driver
from tilelang_pto.transform.frontend.tir import text
from tilelang_pto.transform.pipeline import Candidate, Passes, scratch, size

_SCALES = (0.5, 1, 2, 4, 8)
_LARGEST_TUNED = 200
"""Statements beyond which no more unrolling is tried."""
_CODE_PENALTY = 2e-4
"""For each statement, so that at about equal speed the smaller code wins."""
_FILL_AND_DRAIN = 60
"""Cycles by which even the best overlap exceeds the time that the units are busy."""
_STACK_MARGIN = 6
"""Slots of the vector stack that are left for the assembler's own temporaries."""
_REGISTER_HUNGRY = (("overlap", "accumulators", "hoist"), ("promote", "unroll", "fuse", "forward"))
"""The passes that hold values in registers, in the order in which they are given up."""


class _Form(NamedTuple):
    body: Block
    candidate: Candidate
    cycles: float
    keeps_units_busy: bool
    registers: int


def _pass_config(key: str) -> Any:
    return tilelang.transform.get_pass_context().config.get(key, None)


def _stack_bytes() -> int:
    flags = _pass_config("tl.device_compile_flags") or ()
    return vector_stack_bytes((flags if isinstance(flags, str) else " ".join(map(text, flags))).split())


def _most_registers() -> int:
    return VECTOR_REGISTERS + max(0, _stack_bytes() // REGISTER_BYTES - _STACK_MARGIN)


def _has_row_reduction(block: Block) -> bool:
    exprs = (expr for loop in block if isinstance(loop, For) for stmt in loop.flat for expr in stmt.exprs)
    return any(node.op == "reduce" for node in postorder(exprs))


def _is_worth_tuning(block: Block) -> bool:
    """Element-wise iterations overlap by themselves; rows with reductions or inner loops need the right unrolling."""
    inner = (loop for stmt in walk(block) if isinstance(stmt, For) for loop in stmt.flat if isinstance(loop, For))
    carries = any(isinstance(stmt, Store) and stmt.ref.buffer.is_register for loop in inner for stmt in loop.body)
    return carries or _has_row_reduction(block)


class _Search:
    def __init__(self, region: Region, run: Driver, options: config.Options) -> None:
        self._region, self._run, self._options = region, run, options
        self._passes = Passes(region, run, options)
        self._seen: set[str] = set()

    def _measured(self, body: Block, candidate: Candidate) -> _Form:
        """Scratch or stack that may not fit outweighs any speed."""
        with collecting():
            cycles, busy, registers = backend.measure(self._region.but(body=body), self._options)
        excess = max(0, sum(buffer.nbytes for buffer in scratch(body)) - self._region.spare_bytes)
        score = cycles * (1 + _CODE_PENALTY * size(body)) + 1e6 * (excess + max(0, registers - _most_registers()))
        return _Form(body, candidate, score, score <= busy + _FILL_AND_DRAIN, registers)

    def _is_tunable(self, candidate: Candidate) -> bool:
        """An IEEE division is a long chain, which needs others beside it."""
        loops = tuple(stmt for stmt in candidate.body if isinstance(stmt, For))
        return self._run.is_on("overlap") and (has_marked_division(loops) or _is_worth_tuning(candidate.body))

    def _tuned(self, candidates: list[Candidate]) -> Iterator[_Form]:
        """Each new candidate with ever more overlap, until that is slower, too large, or has nothing left to gain."""
        for candidate in candidates:
            text = show(candidate.body)
            if text in self._seen:
                continue
            self._seen.add(text)
            least, sizes = math.inf, {0}
            for scale in _SCALES if self._is_tunable(candidate) else (1,):
                body = self._passes.overlapped(candidate, scale)
                if size(body) not in sizes:
                    sizes.add(size(body))
                    yield (form := self._measured(body, candidate))
                    if form.cycles > 1.02 * least or size(body) > _LARGEST_TUNED or form.keeps_units_busy:
                        break
                    least = min(least, form.cycles)

    def best(self) -> _Form:
        passes = self._passes
        nests = [(body, passes.placed(body, BUDGET)) for body in passes.fused(passes.scalar())]
        first, *others = (candidate for _, candidate in nests)
        if not others and not self._is_tunable(first):
            return self._measured(passes.overlapped(first, 1), first)
        best = min(self._tuned([first, *others]), key=lambda form: form.cycles)
        for body, candidate in nests:
            # A row that fills the registers leaves none to overlap its reductions with another row's.
            if candidate.unrolled and _has_row_reduction(candidate.body) and not best.keeps_units_busy:
                best = min([best, *self._tuned([passes.placed(body, 0)])], key=lambda form: form.cycles)
        return best


def _fitting(region: Region, run: Driver, options: config.Options) -> _Form:
    """The best form; with fewer lanes if it spills, and with fewer values in registers if it overflows the stack."""
    narrow = region.but(lanes=LANES)
    if has_marked_division(region.body):  # Its chains overlap best one register at a time.
        region = narrow
    best = _Search(region, run, options).best()
    is_wide = any(node.lanes > LANES for node in postorder(expr for stmt in walk(best.body) for expr in stmt.exprs))
    if best.registers > VECTOR_REGISTERS and is_wide:
        best = min(best, _Search(narrow, run, options).best(), key=lambda form: form.cycles)
    for switches in _REGISTER_HUNGRY:
        if best.registers > _most_registers():
            run.switch_off(switches)
            best = _Search(narrow, run, options).best()
    if best.registers > _most_registers():
        raise refusal(
            "vector-stack",
            region.span,
            f"this region keeps about {best.registers} vector registers live at once",
            cause=f"a core has {VECTOR_REGISTERS}, and the vector stack of {_stack_bytes():,} bytes cannot be "
            "relied on to hold the rest",
            fix="split the work between two T.SimdVF regions, and pass the values through a shared buffer",
        )
    return best


def optimize(region: Region, run: Driver, options: config.Options) -> Region:
    if options.precise_division or (options.precise_division is None and not _pass_config("tl.enable_fast_math")):
        region = region.but(body=mark_divisions(region.body))
    best = _fitting(region, run, options)
    for note in best.candidate.notes:
        report(note)
    return region.but(body=run("", lambda _: best.body, region.body, "chosen"))
