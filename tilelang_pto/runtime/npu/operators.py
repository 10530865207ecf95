"""PyTorch's operators on the virtual NPU: each runs its CPU kernel on the same memory."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from tilelang_pto.runtime import clock
from tilelang_pto.runtime.npu import graphs, memory, module, seeds

aten = torch.ops.aten
_CPU = torch.device("cpu")

#: These only describe memory anew, so their CPU kernels serve any device.
_DESCRIBING = """as_strided view _reshape_alias unfold view_as_real view_as_complex is_set_to
    set_.source_Storage set_.source_Storage_storage_offset set_.source_Tensor""".split()
#: torch has generic forms of these, but they ask for more than a backend in Python has, or round differently.
_NOT_GENERIC = """convolution convolution_backward native_layer_norm native_group_norm""".split()
#: A device runs the same instruction for these as for a kernel, so tests compare the two bit for bit. The simulator
#: rounds them correctly, and torch's CPU kernels do not always.
_CORRECTLY_ROUNDED = ("exp.out", "log.out", "sqrt.out")
#: With few rows or columns, torch's CPU kernels sum these term by term, which is five times less accurate than a
#: vector unit's sum, and too coarse for tolerances that were set on a device.
_PRODUCTS, _FEW = ("mm.out", "addmm.out", "bmm.out", "baddbmm.out", "addmv.out"), 16
#: These take indices or lengths on the CPU.
_MIXING = {"index", "index_put_", "_index_put_impl_", "_ctc_loss", "_ctc_loss_backward"}


class _Call:
    """Moves the arguments of one operator to the CPU, and its results back."""

    def __init__(self) -> None:
        self._pairs: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.has_cpu_tensor = False

    def to_host(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if not value.is_npu:
                self.has_cpu_tensor |= value.ndim > 0 and value.is_cpu
                return value
            host = next((host for tensor, host in self._pairs if tensor is value), None)
            if host is None:
                self._pairs.append((value, host := memory.on_host(value)))
            return host
        if isinstance(value, list | tuple):
            return [self.to_host(item) for item in value]
        if isinstance(value, torch.device) and value.type == "npu":
            module.check_device(value)
            return _CPU
        return value

    def to_device(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self.to_device, value))
        if not isinstance(value, torch.Tensor):
            return value
        if value._is_zerotensor():  # Autograd's zeros, which have no memory.
            value = torch.zeros(value.shape, dtype=value.dtype, device=_CPU)
        argument = next((tensor for tensor, host in self._pairs if host is value), None)
        return memory.on_device(value, self._storage_of(value)) if argument is None else argument

    def _storage_of(self, host: torch.Tensor) -> torch.UntypedStorage:
        """The NPU storage of a result, which may be an argument's."""
        wanted = host.untyped_storage()
        for tensor, _ in self._pairs:
            storage = tensor.untyped_storage()
            if storage.host is wanted:
                return memory.follow(storage)
        return memory.adopt(wanted)

    def follow_resizes(self) -> None:
        for tensor, host in self._pairs:
            if (tensor.data_ptr(), tensor.shape, tensor.stride()) != (host.data_ptr(), host.shape, host.stride()):
                memory.point(tensor, self._storage_of(host), host)


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel is below the user's modes, such as that of `torch.set_default_device`."""

    def below_modes(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return function(*args, **kwargs)

    return below_modes


def _as_tensor(number: complex, dtype: torch.dtype) -> torch.Tensor:
    """An integer wraps, as in `bytes & 0x1FF`."""
    wraps = isinstance(number, int) and dtype.itemsize < 8
    return torch.tensor(number, dtype=torch.int64 if wraps else dtype, device=_CPU).to(dtype)


def _with_numbers_as_tensors(op: Any, args: list[Any]) -> list[Any]:
    """torch hands a Python kernel the 2 of `x ** 2` as a number, which only some operators take back."""
    if torch._C._should_allow_numbers_as_tensors(op._opname):
        return args
    tensor = next((arg for arg in args if isinstance(arg, torch.Tensor)), None)
    return [
        _as_tensor(arg, torch.result_type(arg if tensor is None else tensor, arg))
        if isinstance(arg, int | float | complex) and isinstance(declared.type, torch.TensorType)
        else arg
        for arg, declared in zip(args, op._schema.arguments, strict=False)
    ]


def _charged(op: Any, *args: Any, **kwargs: Any) -> Any:
    result = op(*args, **kwargs)
    clock.charge_operator(op, args, kwargs, result)
    return result


@_kernel
def _on_host(op: Any, *args: Any, **kwargs: Any) -> Any:
    call = _Call()
    host_args = _with_numbers_as_tensors(op, call.to_host(args))
    host_kwargs = {name: call.to_host(value) for name, value in kwargs.items()}
    if call.has_cpu_tensor and op._opname not in _MIXING:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but found at least two devices, npu:0 and cpu! "
            f"(in {op.name()})"
        )

    def work() -> Any:
        with seeds.drawing() if torch.Tag.nondeterministic_seeded in op.tags else contextlib.nullcontext():
            return _charged(op, *host_args, **host_kwargs)

    if op._opname in ("_local_scalar_dense", "nonzero", "masked_select", "equal"):
        graphs.refuse_in_capture(op.name())
    result = graphs.run(work)
    if op._schema.is_mutable:
        call.follow_resizes()
    return call.to_device(result)


def _in_double(op: Any, tensors: tuple[torch.Tensor, ...], out: torch.Tensor, **settings: Any) -> torch.Tensor:
    with clock.paused():
        wide = _on_host(op, *(x.double() for x in tensors), out=out.new_empty(0, dtype=torch.float64), **settings)
        out.resize_(wide.shape).copy_(wide.float())
    clock.charge_operator(op, tensors, settings, out)
    return out


@_kernel
def _correctly_rounded(op: Any, tensor: torch.Tensor, *, out: torch.Tensor) -> Any:
    if tensor.dtype == out.dtype and tensor.dtype in (torch.float32, torch.float16, torch.bfloat16) and out.is_npu:
        return _in_double(op, (tensor,), out)
    return _on_host(op, tensor, out=out)


@_kernel
def _product(op: Any, *tensors: torch.Tensor, out: torch.Tensor, **settings: Any) -> Any:
    left, right = tensors[-2:]
    is_thin = right.ndim < 2 or min(left.shape[-2:-1] + right.shape[-1:]) < _FEW
    if is_thin and all(x.dtype == torch.float32 and x.is_npu for x in (*tensors, out)):
        return _in_double(op, tensors, out, **settings)
    return _on_host(op, *tensors, out=out, **settings)


@_kernel
def _copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    graphs.run(functools.partial(_charged, aten.copy_.default, *_Call().to_host([target, source])))
    return target


@_kernel
def _to_copy(tensor: torch.Tensor, *, device: Any = None, non_blocking: bool = False, **settings: Any) -> torch.Tensor:
    device = device or tensor.device
    source, host = _Call().to_host([tensor, device])
    copy = graphs.run(functools.partial(_charged, aten._to_copy.default, source, device=host, **settings))
    return memory.on_device(copy) if device.type == "npu" else copy


@_kernel
def _allocate(op: Any, *args: Any, device: Any, pin_memory: bool | None = None, **settings: Any) -> torch.Tensor:
    module.check_device(device)
    if pin_memory:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    return memory.on_device(op(*args, device=_CPU, **settings))


@_kernel
def _allocate_on_cpu(stock: Any, keys: Any, *args: Any, pin_memory: bool | None = None, **settings: Any) -> Any:
    """torch takes pinned memory from the accelerator's allocator, and a backend in Python has none."""
    tensor = stock.call_boxed(keys, *args, **settings)
    if pin_memory:
        memory.pin(tensor.untyped_storage())
    return tensor


@_kernel
def _pinned_copy(tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_CPU, pin_memory=True)
    return copy.copy_(tensor)


def _overload(name: str) -> Any:
    return torch._library.utils.lookup_op(f"aten::{name}")


def register(fallbacks: torch.library.Library, library: torch.library.Library) -> None:
    fallbacks.fallback(_on_host, "PrivateUse1")
    kernels = {
        **{name: _kernel(functools.partial(_overload(name).redispatch, memory.CPU_KERNEL)) for name in _DESCRIBING},
        **{name: functools.partial(_on_host, _overload(name)) for name in _NOT_GENERIC},
        **{name: functools.partial(_correctly_rounded, _overload(name)) for name in _CORRECTLY_ROUNDED},
        **{name: functools.partial(_product, _overload(name)) for name in _PRODUCTS},
        "copy_": _copy,
        "_to_copy": _to_copy,
    }
    for name, kernel in kernels.items():
        library.impl(name, kernel, "PrivateUse1")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch remarks on each CPU kernel that is replaced.
        for name in ("empty.memory_format", "empty_strided"):
            library.impl(name, functools.partial(_allocate, _overload(name)), "PrivateUse1")
            stock = torch.library.get_kernel(_overload(name), "CPU")
            library.impl(name, functools.partial(_allocate_on_cpu, stock), "CPU", with_keyset=True)
        library.impl("is_pinned", lambda tensor, device=None: memory.is_pinned(tensor), "CPU")
        library.impl("_pin_memory", _pinned_copy, "CPU")
