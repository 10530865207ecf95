"""The virtual NPU's random numbers. They come from the CPU's kind of generator, so they differ from a device's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


class _AnyGenerator(type(torch._C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_AnyGenerator):
    """Stands for `torch.Generator`, which a backend in Python cannot extend. Other devices get torch's own."""

    def __new__(cls, device: Any = "cpu") -> Any:
        is_npu = device is not None and torch.device(device).type == "npu"
        return super().__new__(cls, "cpu") if is_npu else torch._C.Generator(device)

    @property
    def device(self) -> torch.device:
        return torch.device("npu", 0)


default = torch._C.Generator.__new__(Generator, "cpu")  # torch does not know the name "npu" yet.
default.seed()


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """Inside, a CPU kernel that is given no generator draws from the NPU's."""
    cpu = torch.default_generator
    saved = cpu.get_state()
    cpu.set_state(default.get_state())
    try:
        yield
    finally:
        default.set_state(cpu.get_state())
        cpu.set_state(saved)
