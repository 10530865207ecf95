"""Programs that take turns. Each is a thread, since it must stop in mid-statement, but only one ever runs."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable

from tilelang_pto.interpreter.lanes import Fault


class _Abandoned(BaseException):
    """Unwinds a program after another one has failed."""


class Program:
    def __init__(self, body: Callable[[], object]) -> None:
        self.finished = False
        self.can_go_on: Callable[[], bool] = lambda: True
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(self._run, body), daemon=True)
        self._resumed, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._failure: BaseException | None = None
        self._interruption: type[BaseException] | None = None

    def _run(self, body: Callable[[], object]) -> None:
        try:
            body()
        except _Abandoned:
            pass
        except BaseException as failure:
            self._failure = failure
        self.finished = True
        self._paused.release()

    def wait_until(self, condition: Callable[[], bool], stuck: str) -> None:
        """For the program itself to call. `stuck` is the error if the condition never comes to hold."""
        if condition():
            return
        self.can_go_on = condition
        self._paused.release()
        self._resumed.acquire()
        if self._interruption:
            raise self._interruption(stuck)

    def take_turn(self) -> None:
        """Run until it waits or ends, and raise what it raised."""
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._resumed.release()
        self._paused.acquire()
        if self._failure:
            raise self._failure

    def fail(self) -> None:
        """Its wait will never end: raise the error that names that line."""
        self._interruption = Fault
        self.take_turn()

    def abandon(self) -> None:
        self._interruption = _Abandoned
        self._resumed.release()
