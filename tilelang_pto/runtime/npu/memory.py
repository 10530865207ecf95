"""The virtual NPU's memory. Each of its storages is a CPU storage under a second name, at the same address."""

from __future__ import annotations

import dataclasses
import os
import weakref
from typing import Any

import torch

from tilelang_pto.runtime.npu import acl

CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_SET = torch.ops.aten.set_.source_Storage_storage_offset


@dataclasses.dataclass
class Usage:
    """Bytes in NPU storages."""

    now: int = 0
    peak: int = 0


usage = Usage()
#: The storages that the device can address, by a weak reference, with the bytes that each counts for.
_live: dict[weakref.ref[Any], int] = {}


def _count(size: int) -> None:
    usage.now += size
    usage.peak = max(usage.peak, usage.now)


def _keep_track(storage: torch.UntypedStorage, size: int) -> None:
    def release(reference: weakref.ref[Any], live: Any = _live, usage: Usage = usage) -> None:
        usage.now -= live.pop(reference)  # It may run while Python exits, when the module's names are gone.

    _live[weakref.ref(storage, release)] = size
    _count(size)


def _second_name(address: int, size: int) -> torch.UntypedStorage:
    return torch._C._construct_storage_from_data_pointer(address, torch.device("npu", 0), size)


def adopt(host: torch.UntypedStorage) -> torch.UntypedStorage:
    """The NPU storage that owns `host` from now on."""
    storage = _second_name(host.data_ptr(), host.nbytes())
    storage.host = host  # torch keeps a storage's attributes for as long as any tensor uses it.
    _keep_track(storage, host.nbytes())
    return storage


def follow(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """Move an NPU storage, and so every view of it, to where its CPU storage is after a resize."""
    host = storage.host
    if (storage.data_ptr(), storage.nbytes()) != (host.data_ptr(), host.nbytes()):
        if (reference := weakref.ref(storage)) in _live:
            _count(host.nbytes() - _live[reference])
            _live[reference] = host.nbytes()
        storage._swap_data_ptr_(_second_name(0, 0))  # torch swaps only with equal sizes, or with nothing.
        storage._swap_data_ptr_(_second_name(host.data_ptr(), host.nbytes()))
    return storage


def pin(host: torch.UntypedStorage) -> None:
    host.pinned = True
    _keep_track(host, 0)


def is_pinned(tensor: torch.Tensor) -> bool:
    return getattr(tensor.untyped_storage(), "pinned", False)


def is_mapped(tensor: torch.Tensor) -> bool:
    """Whether the device may address this CPU tensor."""
    maps_pinned = "pinned_mem_register:True" in os.environ.get("PYTORCH_NPU_ALLOC_CONF", "").replace(" ", "")
    return (maps_pinned and is_pinned(tensor)) or acl.is_mapped(tensor.data_ptr()) or not tensor.numel()


def host_storage(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    if storage.device.type == "cpu":
        return storage
    if not hasattr(storage, "host"):  # torch made this one itself, as from DLPack, and keeps its memory alive.
        cpu = torch.device("cpu")
        storage.host = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), cpu, storage.nbytes())
    return storage.host


def live_storages() -> list[torch.UntypedStorage]:
    """All that a kernel can address, as CPU storages: the NPU's memory, and pinned memory."""
    return [host_storage(storage) for reference in _live.copy() if (storage := reference()) is not None]


def point(tensor: torch.Tensor, storage: torch.UntypedStorage, like: torch.Tensor) -> torch.Tensor:
    """Make `tensor` the part of `storage` that `like` is of its own. No element is touched."""
    _SET.redispatch(CPU_KERNEL, tensor, storage, like.storage_offset(), like.shape, like.stride())
    if like.is_conj() or like.is_neg():
        torch._C._set_conj(tensor, like.is_conj())
        torch._C._set_neg(tensor, like.is_neg())
    return tensor


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor over the memory of an NPU tensor."""
    blank = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return point(blank, host_storage(tensor.untyped_storage()), tensor)


def on_device(tensor: torch.Tensor, storage: torch.UntypedStorage | None = None) -> torch.Tensor:
    """An NPU tensor that takes over the memory of a CPU tensor, or shares it if `storage` has it already."""
    storage = adopt(tensor.untyped_storage()) if storage is None else storage
    return point(torch._C._acc.create_empty_tensor((0,), tensor.dtype), storage, tensor)
