"""Streams and events. Each piece of work is done when its call returns, so there is never anything to wait for."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch

from tilelang_pto import config
from tilelang_pto.runtime import clock

_handles = itertools.count()


class Stream:
    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.npu_stream = self.stream_id = next(_handles)
        self.priority = priority
        self._outer: list[Stream] = []

    def __enter__(self) -> Stream:
        self._outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *error: object) -> None:
        set_stream(self._outer.pop())

    def __repr__(self) -> str:
        return f"<torch.npu.Stream device=npu:0 npu_stream={self.npu_stream:#x}>"

    @property
    def device(self) -> torch.device:
        return torch.device("npu", 0)

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait_stream(self, stream: Stream) -> None:
        pass

    def wait_event(self, event: Event) -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event


@dataclasses.dataclass(eq=False)
class Event:
    enable_timing: bool = False
    blocking: bool = False
    interprocess: bool = False
    _recorded: float | None = dataclasses.field(default=None, init=False, repr=False)
    _watch: clock.Stopwatch | None = dataclasses.field(default=None, init=False, repr=False)

    def record(self, stream: Stream | None = None) -> None:
        if self.enable_timing:
            self._watch = clock.for_events()
            self._recorded = self._watch.microseconds

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait(self, stream: Stream | None = None) -> None:
        pass

    def elapsed_time(self, end_event: Event) -> float:
        """Modelled milliseconds of the work between the two. That of all streams counts, one after the other."""
        if not (self.enable_timing and end_event.enable_timing):
            raise RuntimeError("both events must be created with enable_timing=True")
        if self._recorded is None or end_event._recorded is None:
            raise RuntimeError("both events must be recorded before calculating elapsed time")
        return (end_event._recorded - self._recorded) / 1e3


_DEFAULT = Stream()
_current: ContextVar[Stream] = ContextVar("tilelang_pto.stream", default=_DEFAULT)


def default_stream(device: Any = None) -> Stream:
    return _DEFAULT


def current_stream(device: Any = None) -> Stream:
    return _current.get()


def set_stream(stream: Stream) -> None:
    _current.set(stream)


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    with config.setting(_current, stream or current_stream()):
        yield
