"""Makes "npu" a device of PyTorch's, through its extension point for backends that are written in Python."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tilelang_pto.runtime.npu import memory, module, operators

_libraries: list[torch.library.Library] = []


def _is_npu(device: Any) -> bool:
    return device is not None and torch.device(device).type == "npu"


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch._C.Generator)


class Generator(torch.Generator, metaclass=_AnyGenerator):
    """`torch.Generator`, which a backend in Python cannot extend. The NPU's generators are the CPU's kind."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls, "cpu") if _is_npu(device) else torch._C.Generator(device)

    @property
    def device(self) -> torch.device:
        return torch.device("npu", 0)


def _new_storage(cls: type, *args: Any, device: Any = None, **kwargs: Any) -> torch.UntypedStorage:
    """Nor can it have an allocator, which `torch.load` and `copy.deepcopy` ask for."""
    if _is_npu(device):
        return memory.adopt(torch._C.StorageBase.__new__(cls, *args, **kwargs))
    return torch._C.StorageBase.__new__(cls, *args, **kwargs, **({} if device is None else {"device": device}))


def install() -> None:
    _setup_privateuseone_for_python_backend("npu", module)
    _libraries.extend(operators.register())
    torch.Generator = Generator
    torch.UntypedStorage.__new__ = _new_storage
    # Backward passes stay on the caller's thread, where Ctrl-C and our options reach the kernels that they call.
    torch.autograd.set_multithreading_enabled(False)
