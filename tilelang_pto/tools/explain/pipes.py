"""The whole kernel's modelled time in words and figures, and its pipes as a timeline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilelang_pto.diagnostics import Span
from tilelang_pto.mir.hardware import PIPES
from tilelang_pto.sim.timing import KernelTime
from tilelang_pto.sim.timing.kernel import LAUNCH, MEMORY, Track
from tilelang_pto.sim.timing.replay import MOST_SPANS
from tilelang_pto.tools.kernels import Kernel

_WORK = {"vecscope": "vector function", "simt": "SIMT launch", "mte_gm_ub": "load", "mte_ub_gm": "store"}


class Mark(NamedTuple):
    """A piece of work, or a stall. Times are microseconds from the start of the core's first block."""

    name: str
    start: float
    end: float
    stalled: bool
    #: The pipe that does the work, or what the stall waits for.
    pipe: str
    #: The author's line, if there is one.
    span: Span | None


def pipe_name(name: str) -> str:
    """Names that are no pipe's stay as they are."""
    return f"{name} ({PIPES[name].job})" if name in PIPES else name


def bound(time: KernelTime) -> str:
    if time.bound == LAUNCH or not time.cycles:
        return f"the launch, {time.machine.launch_us:g} us; the busiest pipe is {pipe_name(time.pipe)}"
    if time.bound == MEMORY:
        bandwidth = "memory" if time.memory_cycles >= time.shared_cycles / 2 else "L2"
        return f"{bandwidth} bandwidth, in use for {time.shared_cycles / time.cycles:.0%} of the time"
    share = time.pipe_us[time.pipe] / (time.microseconds(time.cycles) or 1)
    return f"pipe {pipe_name(time.pipe)}, busy for {share:.0%} of the time"


def traffic(time: KernelTime) -> str:
    cached = max(0.0, 1 - time.memory_bytes / (time.moved_bytes or 1))
    peak = f"{time.peak_share:.0%} of the memory's {time.machine.memory_tbps * 1e3:,.0f}"
    return f"{time.gbps:,.0f} GB/s, {peak}" + f"; L2 serves {cached:.0%}" * (cached >= 0.01 and time.moved_bytes > 0)


def working(time: KernelTime) -> Iterator[tuple[str, Track]]:
    """The tracks that do anything, each with its title."""
    several = len({track.core for track in time.tracks}) > 1
    return ((f"{track.core}: " * several + pipe_name(track.pipe), track) for track in time.tracks if track.busy)


def waits(time: KernelTime, track: Track) -> str:
    """The longest stalls, in words."""
    longest = [(cause, cycles) for cause, cycles in Counter(track.stalls).most_common(2) if cycles > time.cycles / 100]
    return ", ".join(f"{time.microseconds(cycles):,.2f} us for {cause}" for cause, cycles in longest)


def marks(time: KernelTime, track: Track, kernel: Kernel) -> Iterator[Mark]:
    for start, end, op, cause in track.spans:
        name = f"waits for {pipe_name(cause)}" if cause else _WORK.get(op.name, op.bare_name) if op else ""
        lines = (inner.line for inner in (op, *(op.regions[0].walk() if op.regions else ()))) if op else ()
        span = next(filter(None, map(kernel.origin, lines)), None)
        yield Mark(name, time.microseconds(start), time.microseconds(end), bool(cause), cause or track.pipe, span)


def known_until(time: KernelTime, most: int = MOST_SPANS) -> float:
    """The microseconds up to which no track has more than `most` marks."""
    ends = (track.spans[most - 1].end for track in time.tracks if len(track.spans) >= most)
    return time.microseconds(min(ends, default=time.cycles))


def as_json(time: KernelTime) -> dict[str, Any]:
    return {
        "kernel_us": time.kernel_us,
        "machine": vars(time.machine),
        "bound": time.bound,
        "gbps": time.gbps,
        "share_of_peak": time.peak_share,
        "pipe_us": time.pipe_us,
        "stalls_us": {
            f"{track.core} {track.pipe}": {cause: time.microseconds(cycles) for cause, cycles in track.stalls.items()}
            for _, track in working(time)
        },
    }
