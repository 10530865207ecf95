"""Keeps Ctrl-C from being lost in a compile.

TileLang's scheduler takes an interrupt for a failure of its solver and goes on with a poorer schedule, which the
caches would then keep.
"""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def never_swallowed() -> Iterator[None]:
    """If the signal's handler raises inside the block, raise that again at its end, whoever caught it."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    raised: list[BaseException] = []

    def remember(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            raised.append(error)
            raise

    try:
        signal.signal(signal.SIGINT, remember)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if raised:
            raise raised[0] from None
