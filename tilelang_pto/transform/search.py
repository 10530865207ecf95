"""Chooses among the forms that the passes give a region, by the code generator's estimate of their cycles.

Each structure is scored with the least unrolling first. The most promising is then unrolled further, until none is
likely to beat the best so far. A form that would overflow the vector stack is never chosen.
"""

from __future__ import annotations

import heapq
import math
import operator
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import tilelang

from tilelang_pto import config
from tilelang_pto.codegen.backend import Compiled, compile_region
from tilelang_pto.diagnostics import Diagnostic, refusal, report
from tilelang_pto.ir.printer import show
from tilelang_pto.ir.region import Region
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Store, nodes, size, walk
from tilelang_pto.isa.machine import REGISTER_BYTES, VECTOR_REGISTERS, vector_stack_bytes
from tilelang_pto.isa.types import LANES
from tilelang_pto.tir import text
from tilelang_pto.transform.advice.fragments import recomputed
from tilelang_pto.transform.analysis.residency import BUDGET, Residents, residents
from tilelang_pto.transform.division import has_marked_division, mark_divisions
from tilelang_pto.transform.driver import Driver
from tilelang_pto.transform.optimize.fuse import fuse_eagerly, fuse_whole_nests
from tilelang_pto.transform.optimize.partial_unroll import shares_loads
from tilelang_pto.transform.optimize.scaling import unrounded_exponents
from tilelang_pto.transform.optimize.strips import in_strips, one_to_a_lane
from tilelang_pto.transform.pipeline import Pipeline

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
_LAST_GAIN = 0.83
"""Once registers are full or doubling has stopped paying, more unrolling leaves at least this share of the cycles."""
_WORTH_UNROLLING = 0.97
"""More unrolling is taken only if it leaves less than this share of the cycles, or mends a form that does not fit."""
_CYCLES = operator.attrgetter("cycles")
_KEPT_ROWS = 16
"""Registers for the scratch rows of the last unrolled iterations."""


class _Structure(NamedTuple):
    """A vectorized region, with its fusion and its resident buffers decided but not its unrolling."""

    body: Block
    kept: Residents
    notes: list[Diagnostic]


class _Form(NamedTuple):
    compiled: Compiled
    notes: list[Diagnostic]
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
    return any(node.op == "reduce" for loop in block if isinstance(loop, For) for node in nodes(loop.body))


def _is_worth_tuning(block: Block) -> bool:
    """Element-wise iterations overlap by themselves; rows with reductions or inner loops need the right unrolling."""
    inner = (loop for stmt in walk(block) if isinstance(stmt, For) for loop in stmt.flat if isinstance(loop, For))
    carries = any(isinstance(stmt, Store) and stmt.ref.buffer.is_register for loop in inner for stmt in loop.body)
    return carries or _has_row_reduction(block) or any(isinstance(s, For) and shares_loads(s) for s in walk(block))


def _scratch(block: Block) -> list[Buffer]:
    return [stmt.buffer for stmt in walk(block) if isinstance(stmt, Declare) and not stmt.buffer.is_register]


def _with_last_rows(structure: _Structure, unrolled: Block) -> Residents:
    """Where four or more iterations each pass a row through scratch, the last few rows stay in registers instead.

    They need no barrier, so the core has work while it waits for the other rows.
    """
    rows, kept = _scratch(unrolled), structure.kept
    if not rows or len(rows) < 4 * len(_scratch(structure.body)):
        return kept
    count = min(len(rows) // 2, _KEPT_ROWS // math.ceil(rows[-1].size / LANES))
    return kept._replace(buffers=kept.buffers.union(rows[len(rows) - count :]))


def _bound(form: _Form, previous: float) -> float:
    """The fewest cycles that more unrolling is likely to give, where less of it took `previous`.

    Work in flight takes registers in proportion, and each doubling gains at most half as much as the one before.
    """
    by_registers = form.cycles * form.registers / (VECTOR_REGISTERS + 1)
    return min(_LAST_GAIN * form.cycles, max(by_registers, 2 * form.cycles - previous))


class _Search:
    def __init__(self, region: Region, run: Driver, options: config.Options) -> None:
        self._region, self._run, self._options = region, run, options
        self._pipeline = Pipeline(region, run, options)
        self._vector_code: dict[Block, tuple[Block, list[Diagnostic]]] = {}

    def _fusions(self, body: Block) -> Iterator[Block]:
        """Fusing only the outer loops of two nests can cost lanes, or put a barrier in a loop."""
        if self._run.is_on("strips") and (strips := in_strips(body)):
            yield strips
            if any(isinstance(stmt, For) and stmt.kind == "serial" for stmt in body):  # Fusion would stop at it.
                return
        yield (eager := self._pipeline.fused(body, fuse_eagerly))
        if size(eager) != size(body):
            if size(careful := self._pipeline.fused(body, fuse_whole_nests)) != size(eager):
                yield careful
            if has_marked_division(body):  # Alone, a nest of short rows fills its lanes, and divides far less often.
                yield body

    def _allocated(self, body: Block, registers: int) -> _Structure:
        if body not in self._vector_code:
            notes: list[Diagnostic] = []
            self._vector_code[body] = self._pipeline.vectorized(body, notes), notes
        body, notes = self._vector_code[body]
        kept = residents(body, registers)
        return _Structure(self._pipeline.allocated(body, kept), kept, notes)

    def _structure(self, body: Block, registers: int) -> _Structure:
        """A fragment that does not stay in registers is computed again if that is cheap, and else kept in scratch."""
        structure, pipeline = self._allocated(body, registers), self._pipeline
        spilled = {buffer.name for buffer in _scratch(structure.body)}
        if spilled and (again := pipeline.rematerialized(body, spilled)) is not None:
            structure = self._allocated(pipeline.shrunk(pipeline.fused(again, fuse_whole_nests)), registers)
            return structure._replace(notes=structure.notes + recomputed(spilled))
        return structure

    def _scored(self, body: Block, notes: list[Diagnostic]) -> _Form:
        """Scratch or stack that may not fit outweighs any speed."""
        compiled = compile_region(self._region.but(body=body), self._options)
        cycles, busy, registers = compiled.estimate
        excess = max(0, sum(buffer.nbytes for buffer in _scratch(body)) - self._region.spare_bytes)
        score = cycles * (1 + _CODE_PENALTY * size(body)) + 1e6 * (excess + max(0, registers - _most_registers()))
        return _Form(compiled, notes, score, score <= busy + _FILL_AND_DRAIN, registers)

    def _is_tunable(self, body: Block) -> bool:
        """An IEEE division is a long chain, which needs others beside it."""
        loops = tuple(stmt for stmt in body if isinstance(stmt, For))
        return self._run.is_on("overlap") and (has_marked_division(loops) or _is_worth_tuning(body))

    def _forms(self, structure: _Structure) -> Iterator[_Form]:
        """`structure` with ever more unrolling, until that is slower, too large, or has nothing left to gain."""
        least, plain, sizes, previous = math.inf, math.inf, set[int](), None
        made: dict[Hashable, Block] = {}
        for scale in _SCALES if self._is_tunable(structure.body) else (1,):
            unrolled = self._pipeline.unrolled(structure.body, scale, made)
            if unrolled == previous:
                continue
            previous, body = unrolled, self._pipeline.finished(unrolled, _with_last_rows(structure, unrolled))
            if size(body) not in sizes:
                sizes.add(size(body))
                form = self._scored(body, structure.notes)
                if form.compiled.estimate.cycles < _WORTH_UNROLLING * plain or form.cycles < least / 2:
                    plain = form.compiled.estimate.cycles
                    yield form
                if form.cycles > 1.02 * least or size(body) > _LARGEST_TUNED or form.keeps_units_busy:
                    return
                least = min(least, form.cycles)

    def _structures(self, found: list[_Form]) -> Iterator[_Structure]:
        """A row that fills the registers leaves none to overlap it with another, so scratch is tried for it too."""
        full_rows, scalar = [], self._pipeline.scalar(self._region.body)
        if self._run.is_on("strips") and (apart := one_to_a_lane(scalar)):
            # Scratch carries the matrices round a loop. Registers would have to hold the old and the new ones at once.
            yield self._allocated(self._pipeline.privatized(apart), 0)
        for fused in self._fusions(scalar):
            body = self._pipeline.shrunk(fused)
            yield (structure := self._structure(body, BUDGET))
            if structure.kept.loops and _has_row_reduction(structure.body):
                full_rows.append(body)
        for body in full_rows:
            if not min(found, key=_CYCLES).keeps_units_busy:
                yield self._structure(body, 0)

    def best(self) -> _Form:
        found: list[_Form] = []
        queue: list[tuple[float, int, _Form, Iterator[_Form]]] = []

        def advance(forms: Iterator[_Form], previous: float) -> None:
            # Two structures with the very same score differ only in their spelling.
            if (form := next(forms, None)) and (previous < math.inf or form.cycles not in map(_CYCLES, found)):
                found.append(form)
                heapq.heappush(queue, (_bound(form, previous), len(found), form, forms))

        seen = set()
        for structure in self._structures(found):
            if (listing := show(structure.body)) not in seen:
                seen.add(listing)
                advance(self._forms(structure), math.inf)
        while queue and queue[0][0] < min(map(_CYCLES, found)):
            _, _, form, forms = heapq.heappop(queue)
            advance(forms, form.cycles)
        return min(found, key=_CYCLES)


def _fitting(region: Region, run: Driver, options: config.Options) -> _Form:
    """The best form; with fewer lanes if it spills, and with fewer values in registers if it overflows the stack."""
    narrow = region.but(lanes=LANES)
    if has_marked_division(region.body):  # Its chains overlap best one register at a time.
        region = narrow
    best = _Search(region, run, options).best()
    spills = best.registers > VECTOR_REGISTERS and region.lanes > LANES
    if spills and any(node.lanes > LANES for node in nodes(best.compiled.region.body)):
        best = min(best, _Search(narrow, run, options).best(), key=_CYCLES)
    for names in _REGISTER_HUNGRY:
        if best.registers > _most_registers():
            run.switch_off(names)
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


def optimize(region: Region, run: Driver, options: config.Options) -> Compiled:
    if options.precise_division or (options.precise_division is None and not _pass_config("tl.enable_fast_math")):
        region = region.but(body=mark_divisions(region.body))
    if _pass_config("tl.enable_fast_math"):
        region = region.but(body=unrounded_exponents(region.body))
    best = _fitting(region, run, options)
    for note in best.notes:
        report(note)
    run.finish(region.body, best.compiled.region.body)
    return best.compiled
