"""Makes "npu" a device of PyTorch's, through its extension point for backends that are written in Python."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import backend_registration
from torch.utils.dlpack import DLDeviceType

from tilelang_pto.runtime.npu import autocast, memory, module, operators, recurrent, seeds, streams

#: Kernels stay registered for as long as their library lives.
_libraries: list[torch.library.Library] = []
_STOCK_DLPACK_DEVICE = torch.Tensor.__dlpack_device__
#: Those of `torch.accelerator` that would ask C++ for the device's allocator or its streams.
_ACCELERATOR = """synchronize empty_cache memory_allocated max_memory_allocated memory_reserved max_memory_reserved
    memory_stats reset_peak_memory_stats"""


def _new_storage(cls: type, *args: Any, **kwargs: Any) -> torch.UntypedStorage:
    device = kwargs.get("device")
    if device is not None and torch.device(device).type == "npu":
        module.check_device(kwargs.pop("device"))
        return memory.adopt(torch._C.StorageBase.__new__(cls, *args, **kwargs))
    return torch._C.StorageBase.__new__(cls, *args, **kwargs)


def _resize_storage(storage: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
    if storage.device.type != "npu":
        return torch._C.StorageBase.resize_(storage, size)
    memory.host_storage(storage).resize_(size)
    return memory.follow(storage)


def _record_stream(tensor: torch.Tensor, stream: streams.Stream) -> None:
    pass


def _dlpack_device(tensor: torch.Tensor) -> tuple[Any, int]:
    return (DLDeviceType.kDLExtDev, 0) if tensor.is_npu else _STOCK_DLPACK_DEVICE(tensor)


def install() -> None:
    set_up = getattr(backend_registration, "_setup_privateuseone_for_python_backend", None)
    if set_up is None:
        raise ImportError(f"the virtual NPU needs a newer PyTorch than {torch.__version__}; it is tested with 2.13")
    set_up("npu", module)
    _libraries.extend(torch.library.Library(name, "IMPL") for name in ("_", "aten"))
    operators.register(*_libraries)
    autocast.register(*_libraries)
    recurrent.register(_libraries[1])
    # The extension point has no place for generators, streams, DLPack or an allocator.
    torch.Tensor.__dlpack_device__ = _dlpack_device
    torch.Generator = seeds.Generator
    torch.Tensor.record_stream = _record_stream
    torch.UntypedStorage.__new__ = staticmethod(_new_storage)
    torch.UntypedStorage.resize_ = _resize_storage
    for name in _ACCELERATOR.split():
        setattr(torch.accelerator, name, getattr(module, name))
    # Backward passes stay on the caller's thread, where Ctrl-C and our options reach the kernels that they call.
    torch.autograd.set_multithreading_enabled(False)
