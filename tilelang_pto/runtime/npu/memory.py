"""The virtual NPU's memory. Each of its storages is a CPU storage under a second name, at the same address."""

from __future__ import annotations

import weakref
from typing import Any

import torch

_DEVICE = "npu:0"
_CPU_KERNEL = torch.DispatchKeySet(torch.DispatchKey.CPU)
_SET = torch.ops.aten.set_.source_Storage_storage_offset

_live: weakref.WeakSet[Any] = weakref.WeakSet()


def adopt(host: torch.UntypedStorage) -> torch.UntypedStorage:
    """The NPU storage that owns `host` from now on."""
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), torch.device(_DEVICE), host.nbytes())
    storage.host = host  # torch keeps a storage's attributes for as long as any tensor uses it.
    _live.add(storage)
    return storage


def host_storage(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    if not hasattr(storage, "host"):  # torch made it itself, over memory that it keeps alive.
        storage.host = torch._C._construct_storage_from_data_pointer(
            storage.data_ptr(), torch.device("cpu"), storage.nbytes()
        )
    return storage.host


def live_storages() -> list[torch.UntypedStorage]:
    """The CPU side of all that is allocated."""
    return [storage.host for storage in _live]


def point(tensor: torch.Tensor, storage: torch.UntypedStorage, like: torch.Tensor) -> torch.Tensor:
    """Make `tensor` the part of `storage` that `like` is of its own. No element is touched."""
    _SET.redispatch(_CPU_KERNEL, tensor, storage, like.storage_offset(), like.shape, like.stride())
    return tensor


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor over the memory of an NPU tensor."""
    empty = torch.empty_strided((0,), (1,), dtype=tensor.dtype, device="cpu")
    return _with_signs(point(empty, host_storage(tensor.untyped_storage()), tensor), tensor)


def on_device(tensor: torch.Tensor, storage: torch.UntypedStorage | None = None) -> torch.Tensor:
    """An NPU tensor that takes over the memory of a CPU tensor, or shares it if `storage` has it already."""
    storage = adopt(tensor.untyped_storage()) if storage is None else storage
    return _with_signs(point(torch._C._acc.create_empty_tensor((0,), tensor.dtype), storage, tensor), tensor)


def _with_signs(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if like.is_conj() or like.is_neg():
        torch._C._set_conj(tensor, like.is_conj())
        torch._C._set_neg(tensor, like.is_neg())
    return tensor
