"""When each instruction of the costliest launches issues, and the same as a Perfetto trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from tilelang_pto.diagnostics import Span
from tilelang_pto.sim import timing
from tilelang_pto.tools.explain import pipes

if TYPE_CHECKING:
    from tilelang_pto.tools.explain import Explanation

TRACKS = ("unit 0", "unit 1", "port 0", "port 1", "scalar", "barrier")
_TRACED_LAUNCHES = 16
_PIPES_PID = 100


class Slot(NamedTuple):
    """An instruction takes the cycle in which it issues, and a barrier the cycles until its release."""

    op: str
    track: str
    start: int
    cycles: int
    done: int
    code_line: int | None
    span: Span


class Timeline(NamedTuple):
    title: str
    cycles: int
    slots: list[Slot]


def timelines(explanation: Explanation, most: int) -> Iterator[Timeline]:
    """The `most` ways through a vector function that take the most cycles in all."""
    profile, program, span_of = explanation.profile, explanation.program, explanation.kernel.span_of
    if profile is None or program is None:
        return
    cycles = {launch: timing.launch_cycles(program, launch) for launch in profile.launches}
    for launch in sorted(cycles, key=lambda launch: -cycles[launch] * profile.launches[launch])[:most]:
        slots, released = [], 0
        for event in sorted(timing.launch_timeline(program, launch), key=lambda event: (event.start, event.end)):
            start, length = event.start, 1
            if event.track == "barrier":  # They wait side by side, but a track shows one thing at a time.
                start = max(start, released)
                length = max(1, event.end - start)
                released = start + length
            slots.append(Slot(event.op, event.track, start, length, event.end, event.line, span_of(event.line)))
        times = profile.launches[launch]
        repeats = f", launched {times} times" if times > 1 else ""
        title = f"vector function on line {span_of(launch.scope.line).line}: {cycles[launch]} modelled cycles{repeats}"
        yield Timeline(title, cycles[launch], slots)


def _of_pipes(explanation: Explanation) -> Iterator[dict[str, Any]]:
    if (time := explanation.time) is None:
        return
    title = f"pipes of the core that ends last: {time.kernel_us:,.2f} modelled microseconds with the launch"
    yield {"ph": "M", "name": "process_name", "pid": _PIPES_PID, "args": {"name": title}}
    yield {"ph": "M", "name": "process_sort_index", "pid": _PIPES_PID, "args": {"sort_index": -1}}
    for tid, (name, track) in enumerate(pipes.working(time), 10 * _PIPES_PID):
        yield {"ph": "M", "name": "thread_name", "pid": _PIPES_PID, "tid": tid, "args": {"name": name}}
        for mark in pipes.marks(time, track, explanation.kernel):
            start, end = round(mark.start, 3), round(mark.end, 3)  # Perfetto counts nanoseconds.
            place = {"pid": _PIPES_PID, "tid": tid, "ts": start, "dur": round(end - start, 3)}
            kind = {"cat": "stall" if mark.stalled else "work", "args": {"source": str(mark.span or "")}}
            yield {"ph": "X", "name": mark.name, **place, **kind}


def perfetto(explanation: Explanation) -> dict[str, Any]:
    """The trace-event JSON that Perfetto opens. The pipes are a process, and so is each launch."""
    events = list(_of_pipes(explanation))
    for pid, timeline in enumerate(timelines(explanation, _TRACED_LAUNCHES), 1):
        tids = {track: 10 * pid + number for number, track in enumerate(TRACKS)}
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": timeline.title}})
        for track, tid in tids.items():
            events.append({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track}})
        for slot in timeline.slots:
            place = {"pid": pid, "tid": tids[slot.track], "ts": slot.start, "dur": slot.cycles}
            details = {"source": str(slot.span), "ptodsl_line": slot.code_line, "done": slot.done}
            events.append({"ph": "X", "name": slot.op, **place, "args": details})
    scale = "modelled microseconds for the pipes; in a vector function, 1 us is 1 modelled cycle"
    about = {"format": "tilelang-pto-trace/1", "kernel": explanation.name, "time": scale}
    return {"traceEvents": events, "otherData": about}
