"""Keep loop-invariant UB reads of SIMT regions in registers.

    Before:  for t in range(64):
                 with simt: y[i] = x[i] * w[i]
    After:   with simt: w_resident[k] = w[i]
             for t in range(64):
                 with simt: w_regs[k] = w_resident[k]; y[i] = x[i] * w_regs[k]

The pass runs on the final device TIR. Each thread's addresses are final there, so the slot count is exact, the proof
is about real bytes, and no layout or order of summation can change. The copy at the top of the region is free on the
device. It lets the read stand under a guard or in a loop, where the assembler takes no persistent access.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import tilelang
import tilelang.ascend.language as T
from tilelang import tvm

from tilelang_pto import config, diagnostics, tir
from tilelang_pto.isa.machine import EVENT_IDS, SIMT_SLOTS
from tilelang_pto.tir import SIMT, UB_SCOPES, call_name, handshake, is_block, replace, sequence, tirx, with_bodies
from tilelang_pto.tir.outline import Access, Outline, Site
from tilelang_pto.transform.kernel.printable.slots import slots_for
from tilelang_pto.transform.simt import registers
from tilelang_pto.transform.simt.footprint import Bounds, Write, ub_writes
from tilelang_pto.transform.simt.launches import describe_dims, launches, simt_regions, thread_counts, thread_ids
from tilelang_pto.transform.simt.persistent import Fragment, localized, other_launch, persistent_fragments
from tilelang_pto.transform.simt.reads import InvariantRead, Stays, looped_reads, prove_invariant


def PersistFragments() -> Any:
    """A TVM pass on the final device TIR; see the module. It does nothing unless `persist_fragments` is on."""

    def transform(func: Any) -> Any:
        if not config.current().persist_fragments or not simt_regions(Outline(func)):
            return func
        outline = Outline(localized(Outline(func)))
        plan = _Plan(outline)
        return outline.rebuild(_edits(plan)) if plan.residents else func

    return tir.function_pass("PersistFragments", transform)


@dataclasses.dataclass(eq=False)
class _Resident:
    """One persistent fragment, and the reads that it serves."""

    reads: list[InvariantRead]
    buffer: Any

    @property
    def first(self) -> InvariantRead:
        return self.reads[0]


class _Plan:
    """Which reads move. Reads are taken in program order while slots and registers last."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.residents: list[_Resident] = []
        self._by_hand: list[Fragment] = persistent_fragments(outline)
        for uses in looped_reads(outline):
            self._place(uses)

    @functools.cached_property
    def writes(self) -> list[Write]:
        return ub_writes(self.outline)

    def _place(self, uses: tuple[Access, ...]) -> None:
        """Move a read out of the outermost loop that allows it."""
        site, name = uses[0].site, uses[0].node.buffer.name
        assert site.region is not None
        for loop in site.region.loops:
            try:
                read = prove_invariant(self.outline, self.writes, uses, loop)
                self._admit(read)
            except Stays as reason:
                outcome = ("not-resident", f"{name} is read from UB in every iteration", str(reason))
            else:
                cause = f"nothing in {_named(loop)} changes its address or writes its bytes"
                outcome = ("resident", f"{name} is read once and stays in registers, {read.slots} a thread", cause)
                break
        code, message, cause = outcome
        diagnostics.report(diagnostics.Diagnostic("note", code, site.span, message, cause, related=(loop.span,)))

    def _admit(self, read: InvariantRead) -> None:
        """Add a read to the plan, or raise `Stays` if the assembler or the register file would object."""
        outline, dims = self.outline, thread_counts(read.region)
        dtype = str(read.load.buffer.dtype)
        if slots_for(dtype) != 1:
            raise Stays(f"one register slot cannot keep an element of {dtype}")
        if any(is_block(site.stmt, "CUBE") for site in outline.sites):
            raise Stays("the kernel uses the cube, which may write UB too")
        if (other := other_launch(outline, read.loop, dims)) is not None:
            raise Stays(
                f"the region on line {other.span.line} has {describe_dims(thread_counts(other))}, and every region "
                f"after the first read would need {describe_dims(dims)}"
            )
        for resident in self.residents:
            if resident.first.loop is read.loop and self._same_values(resident.first, read):
                resident.reads.append(read)
                return
        taken = sum(fragment.slots for fragment in self._by_hand) + sum(r.first.slots for r in self.residents)
        if taken + read.slots > SIMT_SLOTS:
            raise Stays(
                f"it needs {read.slots} register slots a thread, and {SIMT_SLOTS - taken} of {SIMT_SLOTS} are free"
            )
        moved = {read.load} | {other.load for resident in self.residents for other in resident.reads}
        fills = [(fragment.init, fragment.slots) for fragment in self._by_hand]
        fills += [(resident.first.loop, resident.first.slots) for resident in self.residents]
        for region in filter(read.loop.dominates, simt_regions(outline)):
            carried = sum(slots for start, slots in fills if start is region or start.dominates(region))
            others = carried + registers.working_set(outline, region, moved)
            if others + read.slots > registers.budget(dims):
                raise Stays(
                    f"it needs {read.slots} registers a thread, the region on line {region.span.line} about {others} "
                    f"more, and the register budget at {describe_dims(dims)} is {registers.budget(dims)}"
                )
        buffer = _local(f"{read.load.buffer.name}_resident", read.slots, dtype)
        self.residents.append(_Resident([read], buffer))

    def _same_values(self, a: InvariantRead, b: InvariantRead) -> bool:
        if a.slots != b.slots or a.load.dtype != b.load.dtype:
            return False
        ids, target = _fresh_thread_ids(), _local("target", a.slots, a.load.buffer.dtype)
        return bool(tvm.ir.structural_equal(*(_fill(read, ids, target, a.load.buffer) for read in (a, b))))


def _named(loop: Site) -> str:
    """TileLang's scheduler drops the line of a `while`."""
    return f"the loop on line {loop.span.line}" if loop.span.line else "the loop"


def _local(name: str, count: int, dtype: Any) -> Any:
    return tirx.decl_buffer((count,), dtype, name, scope="local")


def _fresh_thread_ids() -> list[Any]:
    return [tirx.Var(f"simtvf_t{axis}", "int32") for axis in "xyz"]


def _index(start: Any, lanes: int) -> list[Any]:
    return [start if lanes == 1 else tirx.Ramp(start, tirx.const(1, start.dtype), lanes)]


def _fill(read: InvariantRead, ids: list[Any], target: Any, source: Any) -> Any:
    """The loops that load each distinct value of a read into `target`."""
    analyzer = tvm.arith.Analyzer()
    digits = [tirx.Var("k", "int32") for _ in read.axes]
    values = dict(zip(thread_ids(read.region), ids, strict=True))
    for axis, digit in zip(read.axes, digits, strict=True):
        analyzer.bind(digit, tvm.ir.Range(0, axis.count))
        values[axis.var] = tirx.Cast(axis.var.dtype, axis.first + digit * axis.run)
    start, guard, offset = (
        analyzer.simplify(tirx.stmt_functor.substitute(expr, values))
        for expr in (read.start, read.guard, read.offset(digits))
    )
    lanes = read.load.dtype.lanes
    span = tilelang.ir.get_stmt_span(read.uses[0].site.stmt)
    body = tirx.BufferStore(target, tirx.BufferLoad(source, _index(start, lanes)), _index(offset, lanes), None, span)
    if not _is_true(guard):
        body = tirx.IfThenElse(guard, body, None)
    for axis, digit in reversed(list(zip(read.axes, digits, strict=True))):
        body = _unrolled(digit, axis.count, body)
    return body


def _unrolled(var: Any, count: int, body: Any) -> Any:
    """A loop from zero. Simplify would drop the variable of a single iteration, and leave a run-time loop."""
    if count == 1:
        return tirx.stmt_functor.substitute(body, {var: tirx.const(0)})
    return tirx.For(var, 0, count, tirx.ForKind.UNROLLED, body)


def _is_true(condition: Any) -> bool:
    return isinstance(condition, tirx.IntImm) and bool(condition.value)


def _copy(read: InvariantRead, source: Any, target: Any) -> Any:
    """Move values between a region's array and the slots."""
    lanes = read.load.dtype.lanes if source.dtype == "float32" else 1
    lanes = lanes if lanes in (2, 4) else 1
    step = tirx.Var("k", "int32")
    value = tirx.BufferLoad(source, _index(step * lanes, lanes))
    store = tirx.BufferStore(target, value, _index(step * lanes, lanes))
    return _unrolled(step, read.slots // lanes, store)


def _registers_for(read: InvariantRead) -> Any:
    return _local(f"{read.load.buffer.name}_regs", read.slots, read.load.buffer.dtype)


def _init_region(residents: list[_Resident]) -> Any:
    ids = _fresh_thread_ids()
    stmts = []
    for resident in residents:
        read = resident.first
        if _is_true(read.guard) and read.load.buffer.dtype == "float32" and read.load.dtype.lanes <= 4:
            stmts.append(_fill(read, ids, resident.buffer, read.load.buffer))
        else:
            staged = _registers_for(read)
            fill = _fill(read, ids, staged, read.load.buffer)
            stmts += [tirx.AllocBuffer(staged), fill, _copy(read, staged, resident.buffer)]
    region = residents[0].first.region
    body = tirx.AttrStmt(tirx.StringImm("simtvf"), "tl.simtvf_scope", 1, sequence(stmts))
    for var, axis, extent in reversed(list(zip(ids, "xyz", thread_counts(region), strict=True))):
        thread = tirx.IterVar(tvm.ir.Range(0, extent), var, tirx.IterVar.ThreadIndex, f"threadIdx.{axis}")
        body = tirx.AttrStmt(thread, "thread_extent", extent, body)
    return tirx.SBlock([], [], [], SIMT, body, span=tilelang.ir.get_stmt_span(region.stmt))


def _handshake(outline: Outline, source: str, target: str) -> list[Any]:
    """Make `target` wait for all earlier work on `source`, on an event id that the kernel leaves unused."""
    event = f"{source}_{target}"
    free = set(range(EVENT_IDS))
    for call, site in outline.calls:
        if call_name(call) in ("tl.ascend_set_flag", "tl.ascend_wait_flag") and call.args[0].value == event:
            low, high = Bounds(outline, site).of(call.args[1])
            free = {number for number in free if not low <= number <= high}
    if not free or "ALL" in (source, target):
        return [tirx.Evaluate(T.ascend_pipe_barrier("PIPE_ALL"))]
    return handshake(event, min(free))


def _prologue(plan: _Plan, loop: Site, residents: list[_Resident]) -> list[Any]:
    """The init region with its own flags: TileLang's may stand inside the loop, which may also run no iteration."""
    writers = [
        write
        for write in plan.writes
        if write.pipe != "V" and any(write.overlaps(resident.first.touched) for resident in residents)
    ]
    repeated = [write for write in writers if set(write.site.loops) & set(loop.loops)]
    earlier = {write.pipe for write in writers if write.site.order < loop.order or write in repeated}
    later = {write.pipe for write in writers if write.site.order > loop.order or write in repeated}
    return [
        *(stmt for pipe in sorted(earlier) for stmt in _handshake(plan.outline, pipe, "V")),
        _init_region(residents),
        *(stmt for pipe in sorted(later) for stmt in _handshake(plan.outline, "V", pipe)),
    ]


def _use_registers(launch: Any, residents: list[_Resident], region: Site) -> Any:
    """Rewrite the body under a region's innermost launch to read from registers."""
    prologue, replacements, indexing = [], {}, set()
    for resident in residents:
        reads = [read for read in resident.reads if read.region is region]
        if not reads:
            continue
        array = _registers_for(reads[0])
        prologue += [tirx.AllocBuffer(array), _copy(reads[0], resident.buffer, array)]
        for read in reads:
            analyzer = tvm.arith.Analyzer()
            for loop in (site.stmt for site in read.uses[0].site.loops if isinstance(site.stmt, tirx.For)):
                analyzer.bind(loop.loop_var, tvm.ir.Range.from_min_extent(loop.min, loop.extent))
            offset = analyzer.simplify(read.offset([axis.digit for axis in read.axes]))
            replacements[read.load] = tirx.BufferLoad(array, _index(offset, read.load.dtype.lanes))
            indexing |= {axis.var for axis in read.axes}

    def unroll(node: Any) -> Any:
        # An array stays in registers only if its indices end up constant.
        if isinstance(node, tirx.For) and node.loop_var in indexing:
            return replace(node, kind=tirx.ForKind.UNROLLED)
        return None

    body = tirx.stmt_functor.ir_transform(launch.body, replacements.get, unroll, ["tirx.BufferLoad", "tirx.For"])
    return with_bodies(launch, [*prologue, body])


def _before(stmts: list[Any], stmt: Any) -> Any:
    return sequence([*stmts, stmt])


def _edits(plan: _Plan) -> dict[Site, Any]:
    outline, residents = plan.outline, plan.residents
    allocations = [tirx.AllocBuffer(resident.buffer) for resident in residents]
    edits = {outline.allocations(*UB_SCOPES)[0]: functools.partial(_before, allocations)}
    for loop in dict.fromkeys(resident.first.loop for resident in residents):
        filled = [resident for resident in residents if resident.first.loop is loop]
        edits[loop] = functools.partial(_before, _prologue(plan, loop, filled))
    for region in dict.fromkeys(read.region for resident in residents for read in resident.reads):
        edits[launches(region)[-1]] = functools.partial(_use_registers, residents=residents, region=region)
    return edits
