"""Runs cases side by side, each in a process of its own, so that a crash or a hang costs only that case."""

from __future__ import annotations

import multiprocessing
import time
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import tilelang

from st_suite.case import Case
from st_suite.results import Result
from st_suite.run import Plan, run_case

# A forked child starts with TileLang already imported, which takes longer than most cases.
_CONTEXT = multiprocessing.get_context("fork")


def _work(case: Case, plan: Plan, pipe: Connection) -> None:
    tilelang.disable_cache()  # The compiler is under test, so it must run.
    pipe.send(run_case(case, plan))


def run_all(cases: Sequence[Case], plan: Plan, jobs: int, timeout: float) -> Iterator[list[Result]]:
    """Each case's results, in the order that cases finish."""
    waiting = deque(cases)
    running: dict[Connection, tuple[Case, BaseProcess, float]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                case = waiting.popleft()
                reader, writer = _CONTEXT.Pipe(duplex=False)
                child = _CONTEXT.Process(target=_work, args=(case, plan, writer), daemon=True)
                child.start()
                writer.close()
                running[reader] = (case, child, time.monotonic() + timeout)
            ready = wait(running, min(deadline for *_, deadline in running.values()) - time.monotonic())
            for reader, (case, process, deadline) in list(running.items()):
                if reader in ready or time.monotonic() >= deadline:
                    del running[reader]
                    outcome = _finish(reader, process, timeout)
                    if isinstance(outcome, str):
                        outcome = [Result.blank(case, plan.mode, lanes, outcome) for lanes in plan.lane_counts]
                    yield outcome
    finally:
        for _, process, _ in running.values():
            process.kill()


def _finish(reader: Connection, process: BaseProcess, timeout: float) -> list[Result] | str:
    """A child's results, or why there are none."""
    try:
        return reader.recv() if reader.poll() else f"no result after {timeout:g} s; see --timeout"
    except EOFError:
        process.join()
        return f"the process ended with exit code {process.exitcode}"
    finally:
        reader.close()
        process.kill()
        process.join()
