"""PyTorch's operators on the virtual NPU: each runs its CPU kernel on the same memory."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch

from tilelang_pto.runtime.npu import memory, module

aten = torch.ops.aten
_CPU = torch.device("cpu")
_CPU_KERNEL = torch.DispatchKeySet(torch.DispatchKey.CPU)

#: These only describe memory anew, so their CPU kernels serve any device.
_VIEWS = "as_strided view _reshape_alias unfold view_as_real view_as_complex".split()
#: These take CPU tensors beside NPU ones: as the other side of a copy, or as indices.
_MIXING = set("copy_ index index_put_ _index_put_impl_ _has_compatible_shallow_copy_type is_set_to".split())


class _Call:
    """The arguments of one operator, moved to the CPU, and its results, moved back."""

    def __init__(self) -> None:
        self.pairs: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.mixed = False

    def to_host(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if not value.is_npu:
                self.mixed |= value.ndim > 0 and value.is_cpu
                return value
            host = next((host for tensor, host in self.pairs if tensor is value), None)
            if host is None:
                self.pairs.append((value, host := memory.on_host(value)))
            return host
        if isinstance(value, list | tuple):
            return [self.to_host(item) for item in value]
        if isinstance(value, torch.device) and value.type == "npu":
            module.index_of(value)
            return _CPU
        if isinstance(value, torch.UntypedStorage) and value.device.type == "npu":
            self.pairs.append((memory.on_device(torch.empty(0, device=_CPU), value), None))
            return memory.host_storage(value)
        return value

    def to_device(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self.to_device, value))
        if not isinstance(value, torch.Tensor):
            return value
        for tensor, host in self.pairs:
            if host is value:
                return tensor
        return memory.on_device(value, self._storage_of(value))

    def _storage_of(self, host: torch.Tensor) -> torch.UntypedStorage:
        """The NPU storage of a result, which may be an argument's."""
        wanted = host.untyped_storage()
        for tensor, _ in self.pairs:
            storage = tensor.untyped_storage()
            if storage.host is wanted:
                if (storage.data_ptr(), storage.nbytes()) != (wanted.data_ptr(), wanted.nbytes()):
                    return memory.adopt(wanted)
                return storage
        return memory.adopt(wanted)

    def follow_resizes(self) -> None:
        for tensor, host in self.pairs:
            if host is not None and _placement(tensor) != _placement(host):
                memory.point(tensor, self._storage_of(host), host)


def _placement(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride()


def _run_on_host(op: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        call = _Call()
        host_args, host_kwargs = call.to_host(args), {name: call.to_host(value) for name, value in kwargs.items()}
        if call.mixed and op._opname not in _MIXING:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found at least two devices, npu:0 and cpu! "
                f"(in {op.name()})"
            )
        if torch.Tag.nondeterministic_seeded in op.tags:
            with module.drawing():
                result = op(*host_args, **host_kwargs)
        else:
            result = op(*host_args, **host_kwargs)
        if op._schema.is_mutable:
            call.follow_resizes()
        return call.to_device(result)


def _copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    with torch._C.DisableTorchFunction():
        call = _Call()
        call.to_host(target).copy_(call.to_host(source))
        return target


def _to_copy(tensor: torch.Tensor, *, device: Any = None, non_blocking: bool = False, **settings: Any) -> torch.Tensor:
    with torch._C.DisableTorchFunction():
        call, device = _Call(), device or tensor.device
        copy = aten._to_copy.default(call.to_host(tensor), device=call.to_host(device), **settings)
        return memory.on_device(copy) if device.type == "npu" else copy


def _pinning(stock: Any, keys: Any, *args: Any, pin_memory: bool | None = None, **kwargs: Any) -> torch.Tensor:
    with torch._C.DisableTorchFunction():
        tensor = stock.call_boxed(keys, *args, **kwargs)
        if pin_memory:
            tensor.untyped_storage().pinned = True
        return tensor


def _is_pinned(tensor: torch.Tensor, device: Any = None) -> bool:
    return getattr(tensor.untyped_storage(), "pinned", False)


def _pin(tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
    settings = {"dtype": tensor.dtype, "device": _CPU, "pin_memory": True}
    return torch.empty_strided(tensor.shape, tensor.stride(), **settings).copy_(tensor)


def register() -> list[torch.library.Library]:
    """The registrations last as long as the returned libraries."""
    everything, library = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(_run_on_host, "PrivateUse1")
    for name in _VIEWS:
        library.impl(name, functools.partial(getattr(aten, name).default.redispatch, _CPU_KERNEL), "PrivateUse1")
    for name in ("convolution", "convolution_backward"):
        library.impl(name, functools.partial(_run_on_host, getattr(aten, name).default), "PrivateUse1")
    library.impl("copy_", _copy, "PrivateUse1")
    library.impl("_to_copy", _to_copy, "PrivateUse1")
    library.impl("record_stream", lambda tensor, stream: None, "PrivateUse1")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch remarks on each CPU kernel that is replaced.
        for name in ("empty.memory_format", "empty_strided"):
            stock = torch.library.get_kernel(f"aten::{name}", "CPU")
            library.impl(name, functools.partial(_pinning, stock), "CPU", with_keyset=True)
        library.impl("is_pinned", _is_pinned, "CPU")
        library.impl("_pin_memory", _pin, "CPU")
    return [everything, library]
