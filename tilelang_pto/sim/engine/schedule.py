"""Decides which group of a batch of cores runs next.

Of the groups that run one program, the one at the lowest step goes first, and stops where the next one stands. So the
arms of a branch meet at its end, and the cores that leave a loop early wait behind it for the others. A group that
waits for another core stands aside until some core sets a flag.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from tilelang_pto.sim.engine import cross, groups, sync
from tilelang_pto.sim.engine.code import Code
from tilelang_pto.sim.engine.cores import Batch, Blocked, Cores, Diverge, Env, Reschedule, Task


def _position(cores: Cores) -> tuple[int, int, int]:
    """Work that has been let out of a pipe's queue comes before the step that let it out.

    Ties do not go by arrival: a loop may run at once in one pass and not in the other, whose stamps must be the same.
    """
    return cores.tasks[0].pc, -len(cores.tasks), -cores.rows[0]


class _Scheduler:
    def __init__(self, code: Code, batch: Batch, env: Env, hits: list[int]) -> None:
        self._code, self._batch, self._hits = code, batch, hits
        members = range(len(code.program.cores))
        self._ready = [[Cores(batch, member, Task(env.copy(), 0, len(code.steps)))] for member in members]
        #: Each group that waits, and why.
        self._blocked: list[tuple[Cores, Blocked]] = []

    def _advance(self, cores: Cores, stop: int, *, once: bool = False) -> None:
        """Run the top task of a group until it ends or waits; the kernel's own also stops at step `stop` or later."""
        task, steps, hits, weight = cores.tasks[-1], self._code.steps, self._hits, len(cores.ids)
        env, pc, end = task.env, task.pc, stop if len(cores.tasks) == 1 else task.end
        cores.pipes.queued_at = task.queued_at
        if cores.path:
            cores.enter([cores.path])
        try:
            while pc < end:
                target = steps[pc](cores, env)
                hits[pc] += weight
                pc = pc + 1 if target is None else target
                if once:
                    break
            task.pc = pc
            if pc >= task.end:
                if len(cores.tasks) == 1:
                    sync.check_exit(cores)
                cores.tasks.pop()
        except Reschedule:
            hits[pc] += weight
            task.pc = pc + 1
        except Diverge as split:
            task.pc = pc
            for part in groups.split(self._code, cores, split.keys):
                self._advance(part, stop, once=True)
            return
        except Blocked as why:
            task.pc = pc
            self._blocked.append((cores, why.with_traceback(None)))
            return
        if cores.order and cores.order.shared:
            cores.path = cores.order.leave()
        if cores.tasks:
            self._ready[cores.member].append(cores)

    def _take_turn(self, ready: list[Cores]) -> None:
        code = self._code
        ready.sort(key=_position, reverse=True)
        first = [ready.pop()]
        pc = first[0].tasks[0].pc
        while ready and len(first[0].tasks) == 1 and ready[-1].tasks[0].pc == pc:
            first.append(ready.pop())
        stop = ready[-1].tasks[0].pc if ready else len(code.steps)
        tied: Sequence[Cores] = groups.join(code, first[::-1]) if len(first) > 1 else first
        if len(tied) > 1:  # They cannot join yet, so they keep abreast until they may.
            stop = min(stop, code.stops[bisect.bisect(code.stops, pc, hi=len(code.stops) - 1)])
        for cores in tied:
            self._advance(cores, stop, once=len(tied) > 1 and pc in code.back_edges)

    def _resume(self, entry: tuple[Cores, Blocked]) -> None:
        self._blocked.remove(entry)
        self._ready[entry[0].member].append(entry[0])

    def run(self) -> None:
        while True:
            for entry in [entry for entry in self._blocked if entry[0].signals_seen < self._batch.signals.count]:
                entry[0].signals_seen = self._batch.signals.count
                entry[0].let_out(*entry[0].held)
                self._resume(entry)
            if ready := next(filter(None, self._ready), None):
                self._take_turn(ready)
            elif patient := [entry for entry in self._blocked if entry[1].may_go_on]:
                for entry in (entry for entry in patient if entry[0].member == patient[0][0].member):
                    entry[0].impatient = True
                    self._resume(entry)
            elif self._blocked:
                raise sync.deadlock(self._code, [(cores, why.wait) for cores, why in self._blocked])
            else:
                return


def run_batch(code: Code, batch: Batch, env: Env, hits: list[int]) -> None:
    """Run every core of `batch` to its end, starting from `env`. `hits` counts the cores that run each step."""
    _Scheduler(code, batch, env, hits).run()
    cross.check_exit(batch)
