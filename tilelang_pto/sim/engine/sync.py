"""Steps for barriers, flags and buffer ids."""

from __future__ import annotations

from collections.abc import Sequence

from tilelang_pto.isa.machine import BUFFER_IDS, EVENT_IDS
from tilelang_pto.mir.hardware import PIPE_NAMES
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine import cross
from tilelang_pto.sim.engine.code import QUEUE_DEPTH, Code, Step, StepBuilder
from tilelang_pto.sim.engine.cores import Blocked, Cores, Env
from tilelang_pto.sim.engine.pipes import Flag, S
from tilelang_pto.sim.errors import Hazard, HazardError, SimError


def _mem_bar(code: Code, op: Op) -> Step:
    kind = op.attrs["kind"]

    def barrier(cores: Cores, env: Env) -> None:
        assert cores.order is not None
        cores.order.barrier(kind)

    return barrier


def _identifier(cores: Cores, op: Op, env: Env, count: int) -> int:
    number = cores.uniform(op, env[op.operands[0].id], "a flag or buffer id")
    if not 0 <= number < count:
        raise cores.error(op, f"the id of {op.name} is 0 to {count - 1}, not {number}")
    return number


def _flag(cores: Cores, op: Op, env: Env) -> Flag:
    source, destination = (PIPE_NAMES.index(op.attrs[end]) for end in ("source", "destination"))
    return source, destination, _identifier(cores, op, env, EVENT_IDS)


def _hang(cores: Cores, wait: Op, env: Env, *, full: bool) -> SimError:
    if "unit_flag" in wait.attrs:
        waits_for = "no store clears" if wait.bare_name.startswith("mad") else "no product sets"
        message = (
            f"this {wait.bare_name} would hang: it waits for unit flags of L0C that {waits_for}\n"
            "  fix: give unit_flag_ctrl=3 to the last product into a tile, and to the last store out of it"
        )
        return HazardError.at(cores.run.program, wait.line, message)
    source, destination, event = wait.attrs["source"], wait.attrs["destination"], _flag(cores, wait, env)[2]
    message = (
        f"this wait_flag would hang: its flag is never set, so pipe {destination} waits for ever\n"
        f'  fix: give each wait its own pto.set_flag("{source}", "{destination}", event_id={event})'
    )
    if full:
        message = (
            f"this wait_flag would hang: {QUEUE_DEPTH:,} operations queue behind it on pipe {destination}, "
            "and its flag is still not set\n  fix: set the flag before the wait"
        )
    return HazardError.at(cores.run.program, wait.line, message)


def _awaited(cores: Cores, wait: Op, env: Env) -> str:
    if wait.name == cross.WAIT:
        return cross.awaited(cores, wait, env)
    return (
        _named(_flag(cores, wait, env))[:-1] if wait.name == "wait_flag" else f"the unit flag of its {wait.bare_name}"
    )


def deadlock(code: Code, stuck: Sequence[tuple[Cores, Op | None]]) -> SimError:
    """The error for groups of which none can go on. Each comes with the wait of its scalar unit, if that has one."""
    waits = []
    for cores, scalar in stuck:
        waits += [(cores, pipe, code.waiting(queue), queue[0].env) for pipe, queue in cores.held.items()]
        waits += [(cores, S, scalar, cores.tasks[0].env)] if scalar else []
    cores, pipe, wait, env = waits[0]
    if wait.name != cross.WAIT and len({(each.member, op) for each, _, op, _ in waits}) == 1:
        return _hang(cores, wait, env, full=len(cores.held.get(pipe, ())) >= QUEUE_DEPTH)
    listed = {
        (wait.line, cores.member): f"  line {wait.line}: pipe {PIPE_NAMES[pipe]} of "
        f"{cores.batch.name(cores.member, cores.rows[0])} waits for {_awaited(cores, wait, env)}"
        for cores, pipe, wait, env in sorted(waits, key=lambda wait: (wait[2].line, -wait[0].rows[0]))
    }
    fix = "  fix: give each wait a set that does not itself stand behind one of these waits"
    message = "\n".join(["deadlock: the kernel would hang, since none of these waits can end", *listed.values(), fix])
    *earlier, last = (line for line, _ in listed)
    return HazardError.at(cores.run.program, last, message, *earlier)


def _check_not_waiting(cores: Cores) -> None:
    """Every pipe must drain here."""
    if cores.held:
        raise Blocked


def _named(flag: Flag) -> str:
    return f"flag {PIPE_NAMES[flag[0]]} to {PIPE_NAMES[flag[1]]}, event {flag[2]},"


def _report(cores: Cores, flag: Flag, lines: tuple[int, int], problem: str, where: str) -> None:
    cure = f'put pto.wait_flag("{PIPE_NAMES[flag[0]]}", "{PIPE_NAMES[flag[1]]}", event_id={flag[2]}) {where}'
    error = SimError.at(cores.run.program, lines[1], f"{_named(flag)} {problem}\n  fix: {cure}", lines[0])
    cores.run.report(Hazard("flag", lines, cure, str(error)))


def _check_clear(cores: Cores, op: Op, flag: Flag) -> None:
    """A flag is one bit, so two sets may merge, and then the second wait never ends."""
    if raised := cores.pipes.flags.get(flag):
        problem = f"is set again while line {raised[-1].line} still has it set, which is undefined and may hang"
        _report(cores, flag, (raised[-1].line, op.line), problem, "between them, or use another event id")
    elif not cores.run.program.auto_sync and cores.pipes.may_overtake(flag):
        source, destination = PIPE_NAMES[flag[0]], PIPE_NAMES[flag[1]]
        note = (
            f"line {op.line}: {_named(flag)} is set twice in a row if pipe {source} runs ahead of {destination}; "
            "give each buffer its own event id"
        )
        cores.run.notes[note] = None


def check_exit(cores: Cores) -> None:
    """No pipe may still wait, and no flag may stay set: the next kernel's set of it would be a second one."""
    _check_not_waiting(cores)
    for flag, raised in cores.pipes.flags.items():
        problem = "is still set at exit, so the next kernel on this core would set it twice"
        _report(cores, flag, (raised[-1].line,) * 2, problem, "before the kernel ends")


def _set_flag(code: Code, op: Op) -> None:
    def set_flag(cores: Cores, env: Env) -> None:
        flag = _flag(cores, op, env)
        _check_clear(cores, op, flag)
        cores.pipes.set_flag(flag, op.line)
        cores.wake(flag[1])

    code.queued(PIPE_NAMES.index(op.attrs["source"]), lambda: code.add(set_flag, op))


def _wait_flag(code: Code, op: Op) -> None:
    pipe = PIPE_NAMES.index(op.attrs["destination"])

    def ready(cores: Cores, env: Env) -> bool:
        return _flag(cores, op, env) in cores.pipes.flags

    code.queued(pipe, lambda: code.add(lambda cores, env: cores.pipes.wait_flag(_flag(cores, op, env)), op), ready)


def _buffer(code: Code, op: Op) -> Step:
    pipe = PIPE_NAMES.index(op.attrs["pipe"])

    def step(cores: Cores, env: Env) -> None:
        buffer, mode = _identifier(cores, op, env, BUFFER_IDS), cores.uniform(op, env[op.operands[1].id], "a mode")
        if pipe in cores.held:
            raise cores.error(op, f"{op.name} behind a wait_flag that has no earlier set_flag is not simulated")
        if op.name == "rls_buf":
            cores.pipes.release(pipe, buffer)
        elif mode == 0:
            cores.pipes.acquire(pipe, buffer)

    return step


def _pipe_barrier(code: Code, op: Op) -> Step | None:
    def drain_all(cores: Cores, env: Env) -> None:
        _check_not_waiting(cores)
        cores.pipes.drain(None)

    if op.attrs["pipe"] == "ALL":
        return drain_all
    pipe = PIPE_NAMES.index(op.attrs["pipe"])
    code.queued(pipe, lambda: code.add(lambda cores, env: cores.pipes.drain(pipe), op))
    return None


STEPS: dict[str, StepBuilder] = {
    "mem_bar": _mem_bar,
    "set_flag": _set_flag,
    "wait_flag": _wait_flag,
    "get_buf": _buffer,
    "rls_buf": _buffer,
    "pipe_barrier": _pipe_barrier,
}
