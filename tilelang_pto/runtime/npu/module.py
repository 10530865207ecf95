"""`torch.npu`. There is one device, and it has finished each piece of work by the time that the call returns."""

from __future__ import annotations

import contextlib
import dataclasses
import time
import types
from collections.abc import Iterator
from typing import Any

import torch

matmul = types.SimpleNamespace(allow_hf32=False)
default_generator = torch.Generator()


@dataclasses.dataclass(frozen=True)
class Properties:
    name: str = "Ascend950PR (simulated)"
    cube_core_num: int = 32
    vector_core_num: int = 64
    total_memory: int = 128 << 30
    L2_cache_size: int = 128 << 20


def index_of(device: Any = None) -> int:
    return 0


def is_available() -> bool:
    return True


is_initialized = is_available


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return 1


current_device = index_of


def synchronize(device: Any = None) -> None:
    index_of(device)


set_device = init = empty_cache = set_op_timeout_ms = synchronize


def device(device: Any) -> Any:
    return contextlib.nullcontext()


def get_device_properties(device: Any = None) -> Properties:
    return Properties()


def get_device_name(device: Any = None) -> str:
    return Properties.name


def is_current_stream_capturing() -> bool:
    return False


def manual_seed(seed: int) -> None:
    default_generator.manual_seed(seed)


manual_seed_all = manual_seed


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """Inside, CPU kernels draw from the NPU's generator."""
    saved = torch.get_rng_state()
    torch.set_rng_state(default_generator.get_state())
    try:
        yield
    finally:
        default_generator.set_state(torch.get_rng_state())
        torch.set_rng_state(saved)


class Stream:
    npu_stream = 0

    def synchronize(self) -> None:
        pass


class Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self._time = 0.0

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()


def current_stream(device: Any = None) -> Stream:
    return Stream()
