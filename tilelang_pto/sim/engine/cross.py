"""Steps for the sections of a mixed kernel, and for flags between cores."""

from __future__ import annotations

import numpy as np

from tilelang_pto.isa.machine import CROSS_CORE_FLAGS
from tilelang_pto.mir.hardware import PIPE_NAMES
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine.code import Code, StepBuilder
from tilelang_pto.sim.engine.cores import Batch, Blocked, Cores, Diverge, Env
from tilelang_pto.sim.engine.pipes import S
from tilelang_pto.sim.engine.signals import GRID, ONE_TO_ONE, PAIR, Signal
from tilelang_pto.sim.errors import Hazard, HazardError, SimError

WAIT, SET = "wait_cross_core", "set_cross_core"
#: A flag's counter has four bits.
_MOST_SETS = 15


def _section(code: Code, op: Op) -> None:
    code.add(lambda cores, env: None if cores.kind == op.attrs["kind"] else end)
    code.block(op.regions[0])
    end = len(code.steps)


def _signal(cores: Cores, op: Op, env: Env) -> Signal:
    """The device keeps only the bits of the number that it has flags for."""
    mode, number = op.attrs["mode"], cores.uniform(op, env[op.operands[0].id], "a flag id")
    count = CROSS_CORE_FLAGS * (2 if mode == ONE_TO_ONE and cores.kind == "cube" else 1)
    signal = Signal(cores.member, mode, number % count)
    if not cores.batch.signals.partners(signal):
        whom = "the two vector cores of a block" if mode == PAIR else "a cube and its vector cores"
        fix = "use it in the vector section of a mixed kernel" if mode == PAIR else "use it in a mixed kernel"
        raise cores.error(
            op, f"a flag of mode {mode} goes between {whom}, and this core has no such partner\n  fix: {fix}"
        )
    return signal


def _check_resident(cores: Cores, op: Op) -> None:
    run = cores.run
    most = run.limits.vector_cores // (2 if "cube" in run.program.cores else 1)
    if run.grid > most:
        message = (
            f"this barrier would hang: it is for all {run.grid} blocks, and only {most} are resident at once\n"
            f"  fix: launch at most {most} blocks that each loop over their share, or raise Limits.vector_cores"
        )
        raise HazardError.at(run.program, op.line, message)


def _set(code: Code, op: Op) -> None:
    pipe = PIPE_NAMES.index(op.attrs["pipe"])

    def step(cores: Cores, env: Env) -> None:
        signal = _signal(cores, op, env)
        if signal.mode == GRID:
            _check_resident(cores, op)
        cores.batch.signals.set(signal, cores.rows, cores.pipes.drained(pipe))
        for partner in cores.batch.signals.partners(signal):
            cores.batch.setters[partner] = op
        if len(cores.tasks) == 1:
            cores.wake(*cores.held)

    code.queued(pipe, lambda: code.add(step, op))


def _wait(code: Code, op: Op) -> None:
    pipe = PIPE_NAMES.index(op.attrs["pipe"])

    def ready(cores: Cores, env: Env) -> bool:
        each = cores.batch.signals.ready(_signal(cores, op, env), cores.rows)
        if any(each) and not all(each):
            raise Diverge(np.array(each))
        return each[0]

    def let_others_run(cores: Cores, env: Env) -> None:
        """Only the pipe waits on a device. It costs less to stop the whole core, as long as another can run."""
        if not cores.impatient and (pipe in cores.held or not ready(cores, env)):
            raise Blocked(op, may_go_on=pipe != S)
        cores.impatient = False

    def take(cores: Cores, env: Env) -> None:
        cores.pipes.learn(pipe, cores.batch.signals.take(_signal(cores, op, env), cores.rows))

    code.add(let_others_run)
    code.queued(pipe, lambda: code.add(take, op), ready)


def awaited(cores: Cores, wait: Op, env: Env) -> str:
    """For a deadlock's message: the flag of a wait, and who has not set it."""
    batch, signal = cores.batch, _signal(cores, wait, env)
    late = [batch.name(member, row) for member, row in batch.signals.missing(signal, int(cores.rows[0]))]
    who = "".join([*late[:1], f" and {len(late) - 1} more" * (len(late) > 1)])
    return f"flag {signal.number} of mode {signal.mode}" + f" from {who}" * bool(late)


def check_exit(batch: Batch) -> None:
    run = batch.run
    for signal, count in batch.signals.left():
        line, flag = batch.setters[signal].line, f"cross-core flag {signal.number} of mode {signal.mode}"
        if count <= _MOST_SETS:
            run.notes[f"line {line}: {flag} is set more often than it is waited for"] = None
            continue
        cure = "give each set its own wait"
        message = f"{flag} is set {count} times more than it is waited for, and it counts to {_MOST_SETS}"
        run.report(Hazard("flag", (line, line), cure, str(SimError.at(run.program, line, f"{message}\n  fix: {cure}"))))


STEPS: dict[str, StepBuilder] = {"section": _section, SET: _set, WAIT: _wait}
