"""What each hand-written barrier does, found by running the kernel without it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection, Iterator

from tilelang_pto import sim
from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.mir.program import LOOPS, Block, Op, Program
from tilelang_pto.runtime.signature import Values
from tilelang_pto.sim.errors import Hazard
from tilelang_pto.sim.timing import Profile
from tilelang_pto.tools.advice.calls import placement, run_time_values
from tilelang_pto.tools.kernels import Kernel, TileLangKernel


def _without(block: Block, lines: Collection[int]) -> Block:
    kept = (op for op in block.ops if op.name != "mem_bar" or op.line not in lines)
    ops = [dataclasses.replace(op, regions=tuple(_without(inner, lines) for inner in op.regions)) for op in kept]
    return dataclasses.replace(block, ops=ops)


def _hazards(kernel: Kernel, values: Values, program: Program, lines: Collection[int]) -> list[Hazard] | None:
    """The hazards of `program` without the barriers on `lines`, or None if it then does not run to its end."""
    args, grid = kernel.last_launch(copy.deepcopy(values))
    try:
        changed = dataclasses.replace(program, body=_without(program.body, lines))
        return sim.run_program(changed, args, grid, hazards="list", print_to=None).hazards
    except sim.SimError:
        return None


def _barriers(block: Block, loop: Op | None = None) -> Iterator[tuple[Op, Op | None]]:
    """Each barrier, with the loop that runs it in every iteration."""
    for op in block.ops:
        if op.name == "mem_bar":
            yield op, loop
        for region in op.regions:
            yield from _barriers(region, op if op.name in LOOPS else None)


def _is_fixed(scope: Op, program: Program) -> bool:
    """Whether a vector function touches the same bytes whatever the arguments, so that one run speaks for all."""
    run_time = run_time_values(program)
    for op in scope.regions[0].walk():
        operands = op.conditions if op.regions else placement(op)
        if op.name == "while" or op.name.startswith("simd.") or not run_time.isdisjoint(operands):
            return False
    return True


def describe(kernel: Kernel, values: Values, report: sim.Report, profile: Profile) -> Iterator[Diagnostic]:
    """Of two barriers that do one job only the first is idle, so an idle one stays out while the next is tried."""
    if report.hazards or not report.op_counts:
        return
    program, compiled = report.program, isinstance(kernel, TileLangKernel)
    known = {note.span for note in kernel.diagnostics if note.code in ("barrier", "idle-barrier")}
    found = {op.line: (op, loop, scope) for scope in program.scopes() for op, loop in _barriers(scope.regions[0])}
    called_idle = {note.span for note in kernel.diagnostics if note.code == "idle-barrier"}
    idle = {line for line in found if kernel.span_of(line) in called_idle}
    for line, (op, loop, scope) in found.items():
        span, kind = kernel.span_of(line), op.attrs["kind"]
        if span in known:
            continue
        hazards = _hazards(kernel, values, program, {*idle, line})
        if hazards:
            earlier, later = related = tuple(map(kernel.span_of, hazards[0].lines))
            first = "load" if hazards[0].kind == "WAR" else "store"
            second = "load" if hazards[0].kind == "RAW" else "store"
            order = f"the {second} on line {later.line} after the {first} on line {earlier.line}"
            yield Diagnostic("note", "barrier", span, f"{kind} orders {order}", related=related)
            launches = sum(times for launch, times in profile.launches.items() if launch.scope is scope)
            if loop is not None and profile.ops_by_line[line].total() > launches:
                header = kernel.span_of(loop.line)
                message = f"a {kind} barrier runs in every iteration of the loop on line {header.line}"
                fix = "pass the value in a register, or split the loop so that one barrier between serves"
                yield Diagnostic("remark", "barrier-in-loop", span, message, f"it orders {order}", fix, related)
        elif hazards is not None and not compiled and _is_fixed(scope, program) and profile.ops_by_line[line]:
            idle.add(line)
            cause = "without it, the simulator finds every access ordered, and no address here depends on an argument"
            yield Diagnostic(
                "remark", "idle-barrier", span, f"this {kind} barrier protects nothing", cause, "delete it"
            )
        else:
            outcome = "the run fails without it" if hazards is None else "these inputs do not need it, but others may"
            yield Diagnostic("note", "barrier", span, f"{kind}: {outcome}")
