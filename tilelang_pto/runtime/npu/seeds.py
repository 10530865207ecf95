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

    _offset = 0

    def __new__(cls, device: Any = "cpu") -> Any:
        is_npu = device is not None and torch.device(device).type == "npu"
        return super().__new__(cls, "cpu") if is_npu else torch._C.Generator(device)

    @property
    def device(self) -> torch.device:
        return torch.device("npu", 0)

    def manual_seed(self, seed: int) -> Generator:
        self._offset = 0
        return super().manual_seed(seed)

    def get_offset(self) -> int:
        """How far kernels that draw for themselves have counted. Torch's own draws do not move it."""
        return self._offset

    def set_offset(self, offset: int) -> Generator:
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        offset = torch.tensor([self._offset], dtype=torch.uint64, device="cpu")
        return torch.cat([super().get_state(), offset.view(torch.uint8)])

    def set_state(self, state: torch.Tensor) -> Generator:
        self._offset = state[-8:].clone().view(torch.uint64).item()
        return super().set_state(state[:-8].clone())


default = torch._C.Generator.__new__(Generator, "cpu")  # torch does not know the name "npu" yet.
default.seed()


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """Inside, a CPU kernel that is given no generator draws from the NPU's."""
    cpu, plain = torch.default_generator, torch._C.Generator
    saved = cpu.get_state()
    cpu.set_state(plain.get_state(default))
    try:
        yield
    finally:
        plain.set_state(default, cpu.get_state())
        cpu.set_state(saved)
