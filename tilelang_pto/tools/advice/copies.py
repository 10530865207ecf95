"""Remarks on the work around the regions: rows, tiles, stages and cores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.isa.machine import UB_USABLE_BYTES
from tilelang_pto.mir.program import LOOPS, Op
from tilelang_pto.sim import Report
from tilelang_pto.sim.timing import KernelTime
from tilelang_pto.sim.timing.kernel import LAUNCH, MEMORY
from tilelang_pto.sim.timing.prices import SECTOR_BYTES
from tilelang_pto.tools.kernels import Kernel

#: A remark is made where about this share of the time is to be gained.
_WORTH = 0.1
#: A core must make a copy so often for its size or its overlap to matter.
_REPEATS = 4
#: A larger copy spends little of its time on starting.
_SMALL_BYTES = 16384


def _short_rows(time: KernelTime, kernel: Kernel) -> Iterator[Diagnostic]:
    total = sum(count * traffic.sector_bytes for (_, traffic), count in time.copies.items())
    copying = max(time.pipe_us.get(pipe, 0.0) for pipe in ("MTE2", "MTE3", "FIX")) / time.kernel_us
    for (op, traffic), count in time.copies.items():
        wasted = count * (traffic.sector_bytes - traffic.rows * traffic.length)
        if traffic.rows > 1 and traffic.length < SECTOR_BYTES and wasted / total * copying >= _WORTH:
            yield Diagnostic(
                "remark",
                "short-rows",
                kernel.span_of(op.line),
                f"this copy moves rows of {traffic.length} bytes, each of which costs as much as {SECTOR_BYTES}",
                f"global memory is reached in sectors of {SECTOR_BYTES} bytes, and these rows are not adjacent there",
                "make the tile wider and less high; rows of 512 bytes or more run at the full rate",
            )


def _main_load(time: KernelTime) -> tuple[Op, int, float] | None:
    """The load into UB that moves most, of equals one with a single buffer: its mean size, and its count on a core."""
    moved, counts = Counter[Op](), Counter[Op]()
    for (op, traffic), count in time.copies.items():
        if op.name == "mte_gm_ub":
            moved[op] += count * traffic.rows * traffic.length
            counts[op] += count
    if not moved:
        return None
    op = max(moved, key=lambda op: (moved[op], op.operands[1].const is not None))
    return op, moved[op] // counts[op], counts[op] / min(time.grid, time.machine.cores)


def _pipelining(report: Report, kernel: Kernel) -> Iterator[Diagnostic]:
    time, load = report.times[-1], _main_load(report.times[-1])
    if load is None or load[2] < _REPEATS or "cube" in report.program.cores:
        return
    (op, size, _), busy = load, {track.pipe: track.busy for track in time.tracks}
    span, room = kernel.span_of(op.line), UB_USABLE_BYTES // max(report.ub_bytes_used or 0, size)
    in_loop = any(op in loop.regions[-1].walk() for loop in report.program.body.walk() if loop.name in LOOPS)
    # With full overlap, the longest of these would be the whole time.
    idle = 1 - max(time.shared_cycles, busy["S"], *(track.occupied for track in time.tracks)) / time.cycles
    # So would this, if copies cost nothing but their bytes.
    overhead = 1 - max(time.shared_cycles, busy["V"], time.port_cycles) / time.cycles
    if not in_loop and overhead >= _WORTH:
        cause = f"each core runs {time.waves} blocks in turn, and a block starts only when the one before has ended"
        fix = f"launch {time.machine.cores} blocks, and loop over the tiles with T.Pipelined(..., num_stages=2)"
        yield Diagnostic("remark", "one-stage", span, "this load overlaps no other work", cause, fix)
    elif op.operands[1].const is not None and busy["V"] and idle >= _WORTH:
        cause = f"it has one buffer, so up to {idle:.0%} of the time goes to waits that could overlap other work"
        fix = "loop with T.Pipelined(..., num_stages=2); T.annotate_buffer_versions insists on the second buffer"
        fix += ", for which the tile must be halved" * (room < 2)
        yield Diagnostic("remark", "one-stage", span, "this load and the vector work take turns", cause, fix)
    elif room >= 2 and overhead >= _WORTH and size <= _SMALL_BYTES:
        cause = f"{overhead:.0%} of the time goes to starting copies and waiting for them"
        fix = f"make the tiles larger; UB has room for {room} times as much"
        yield Diagnostic("remark", "small-tiles", span, f"this load moves only {size:,} bytes at a time", cause, fix)
    if in_loop and time.grid <= time.machine.cores // 2 and time.bound != MEMORY:
        message = f"the kernel uses {time.grid} of the {time.machine.cores} vector cores"
        cause = f"they use {time.shared_cycles / time.cycles:.0%} of the bandwidth, and each has several tiles"
        yield Diagnostic("remark", "idle-cores", kernel.span, message, cause, "share the tiles among more blocks")


def remarks(report: Report, kernel: Kernel) -> Iterator[Diagnostic]:
    """On the last kernel launched, unless it is so short that nothing here would matter."""
    time = report.times[-1]
    if time.grid and time.bound != LAUNCH:
        short = list(_short_rows(time, kernel))
        yield from short
        yield from (found for found in _pipelining(report, kernel) if not (short and found.code == "small-tiles"))
