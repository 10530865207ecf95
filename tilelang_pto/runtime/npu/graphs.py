"""Capturing work in a graph, and replaying it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tilelang_pto.runtime.npu import memory

_capturing: list[NPUGraph] = []


class NPUGraph:
    """A device only records during a capture. Here the work runs, to learn its shapes, and memory is put back."""

    def __init__(self) -> None:
        self._steps: list[tuple[Callable[[], Any], Any]] = []
        self._before: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        refuse_in_capture("capture_begin")
        self._steps, self._before = [], [(storage, storage.clone()) for storage in memory.live_storages()]
        _capturing.append(self)

    def capture_end(self) -> None:
        _capturing.remove(self)
        while self._before:
            storage, copy = self._before.pop()
            storage[: copy.nbytes()].copy_(copy)

    def replay(self) -> None:
        with torch.inference_mode(), torch._C.DisableTorchFunction():
            for work, captured in self._steps:
                for old, new in zip(tree_leaves(captured), tree_leaves(work()), strict=True):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.copy_(new)

    def reset(self) -> None:
        self._steps = []

    def pool(self) -> tuple[int, int]:
        return graph_pool_handle()


def graph_pool_handle() -> tuple[int, int]:
    return 0, 0


@contextlib.contextmanager
def graph(npu_graph: NPUGraph, pool: Any = None, stream: Any = None, **settings: Any) -> Iterator[None]:
    npu_graph.capture_begin()
    try:
        yield
    finally:
        npu_graph.capture_end()


def is_current_stream_capturing() -> bool:
    return bool(_capturing)


def refuse_in_capture(what: str) -> None:
    if _capturing:
        raise RuntimeError(f"{what} waits for the NPU, which is not permitted while a graph is being captured")


def run(work: Callable[[], Any]) -> Any:
    """Do one piece of the device's work. It takes and returns CPU tensors or arrays."""
    result = work()
    if _capturing:
        _capturing[0]._steps.append((work, result))
    return result
