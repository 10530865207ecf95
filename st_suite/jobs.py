"""Runs cases in worker processes. A worker that crashes or hangs is replaced, and only its case fails."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import signal
import time
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait

import tilelang

from st_suite.case import Case
from st_suite.results import Result
from st_suite.run import Plan, run_case

# A forked worker starts with TileLang already imported, which takes longer than most cases.
_CONTEXT = multiprocessing.get_context("fork")


def _serve(cases: Sequence[Case], plan: Plan, pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()  # So that the pipe ends if the parent is killed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops its workers.
    gc.freeze()  # Collections would walk, and so copy, all of the parent's objects.
    tilelang.disable_cache()  # The compiler is under test, so it must run.
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            pipe.send(run_case(cases[pipe.recv()], plan))


class _Worker:
    def __init__(self, cases: Sequence[Case], plan: Plan, timeout: float) -> None:
        self.cases, self.plan, self.timeout = cases, plan, timeout
        self.pipe, theirs = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_serve, args=(cases, plan, theirs, self.pipe), daemon=True)
        self.process.start()
        theirs.close()

    def begin(self, position: int) -> None:
        self.case, self.deadline = self.cases[position], time.monotonic() + self.timeout
        self.pipe.send(position)

    def collect(self) -> list[Result]:
        """The results of its case. If there are none, the case fails and the worker is stopped."""
        try:
            if self.pipe.poll():
                return self.pipe.recv()
            reason = f"no result after {self.timeout:g} s; see --timeout"
        except (EOFError, ConnectionError):
            self.process.join()
            reason = f"the process ended with exit code {self.process.exitcode}"
        self.stop()
        return [
            Result.blank(self.case, self.plan.mode, lanes, reason, self.plan.output) for lanes in self.plan.lane_counts
        ]

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def run_all(cases: Sequence[Case], plan: Plan, jobs: int, timeout: float) -> Iterator[list[Result]]:
    """Each case's results, in the order that cases finish."""
    waiting = deque(range(len(cases)))
    idle: list[_Worker] = []
    busy: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(idle.pop() if idle else _Worker(cases, plan, timeout))
                busy[-1].begin(waiting.popleft())
            ready = wait([worker.pipe for worker in busy], min(worker.deadline for worker in busy) - time.monotonic())
            for worker in [w for w in busy if w.pipe in ready or time.monotonic() >= w.deadline]:
                results = worker.collect()
                busy.remove(worker)
                if worker.process.is_alive():
                    idle.append(worker)
                yield results
    finally:
        for worker in idle + busy:
            worker.stop()
