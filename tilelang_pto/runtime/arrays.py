"""NumPy arrays and CPU torch tensors, seen as NumPy arrays over the same memory."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np
import torch
from tilelang import tvm

from tilelang_pto.runtime import npu
from tilelang_pto.runtime.npu import memory

_TORCH_BITS = {1: torch.uint8, 2: torch.int16}


def values_per_element(dtype: str) -> int:
    """2 for the 4-bit types, whose arrays hold pairs in bytes, else 1."""
    parsed = tvm.DataType(dtype)
    return 2 if parsed.bits * parsed.lanes == 4 else 1


def numpy_dtype(dtype: str) -> np.dtype:
    """The dtype of the NumPy array that holds a TileLang dtype."""
    if dtype == "handle" or tvm.DataType(dtype).bits == 4:
        return np.dtype(np.uint8)
    # TileLang's plain float8_e4m3 is the finite format, unlike the type of that name in ml_dtypes.
    name = {"float8_e4m3": "float8_e4m3fn", "custom[tfloat32]": "float32"}.get(dtype, dtype)
    return np.dtype(getattr(ml_dtypes, name, name))


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def as_numpy(value: Any, name: str) -> np.ndarray:
    """A view of the argument `name`, so that writes reach the caller's array or tensor."""
    if isinstance(value, np.ndarray):
        return value
    if not is_tensor(value):
        raise TypeError(f"{name} must be a NumPy array or a CPU torch tensor, not {type(value).__name__}")
    if value.device.type == "npu" and npu.is_active():
        value = torch.from_dlpack(memory.on_host(value))  # After `numpy()`, torch refuses to resize a storage.
    if value.device.type != "cpu":
        raise ValueError(
            f"{name} is on device {value.device}, but this kernel was compiled for the simulator, which takes CPU "
            f"tensors. Pass {name}.cpu() to simulate, or put ptoas on PATH and compile again to run on the NPU"
        )
    tensor = value.detach()
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype.startswith("float4"):
        return tensor.view(torch.uint8).numpy()
    if hasattr(ml_dtypes, dtype):
        return tensor.view(_TORCH_BITS[tensor.element_size()]).numpy().view(getattr(ml_dtypes, dtype))
    return tensor.numpy()


def as_tensor(array: np.ndarray, dtype: str) -> torch.Tensor:
    """The inverse of `as_numpy`, for an array that holds the TileLang type `dtype`."""
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(tvm.DataType(dtype).as_torch())


def memory_of(storages: Iterable[torch.UntypedStorage]) -> list[np.ndarray]:
    """The bytes of CPU storages. One that lies inside another is left out."""
    found, end = [], 0
    for storage in sorted(storages, key=lambda storage: (storage.data_ptr(), -storage.nbytes())):
        if storage.nbytes() and storage.data_ptr() >= end:
            end = storage.data_ptr() + storage.nbytes()
            # Not `Tensor.numpy`, after which torch would refuse to resize the user's storage.
            data = (ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr())
            data.owner = storage
            found.append(np.frombuffer(data, np.uint8))
    return found


def live_memory() -> list[np.ndarray]:
    """The bytes of every tensor that Python holds and that the simulator takes."""
    tensors = [value for value in gc.get_objects() if issubclass(type(value), torch.Tensor)]
    with torch._C.DisableTorchFunction():
        storages = [tensor.untyped_storage() for tensor in tensors if torch._C._has_storage(tensor)]
    real = (storage for storage in storages if storage.device.type == "cpu" and _has_memory(storage))
    return memory_of([*real, *memory.live_storages()])


def _has_memory(storage: torch.UntypedStorage) -> bool:
    try:
        return storage.data_ptr() != 0
    except RuntimeError:  # It belongs to a wrapper around other tensors.
        return False


def mark_unwritten(array: np.ndarray) -> np.ndarray:
    """Set all bits of a new output (NaN, -1, True), so that an element the kernel skips does not pass for a zero."""
    array.reshape(-1).view(np.uint8).fill(1 if array.dtype == np.bool_ else 0xFF)
    return array


def unwritten(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return mark_unwritten(np.empty(shape, dtype))


def strided_copy(array: np.ndarray, strides: tuple[int, ...]) -> np.ndarray:
    """`array` in new memory, with these strides in elements."""
    length = 1 + sum(max(size - 1, 0) * step for size, step in zip(array.shape, strides, strict=True))
    copy = np.ndarray(
        array.shape, array.dtype, unwritten((length,), array.dtype), strides=[step * array.itemsize for step in strides]
    )
    copy[...] = array
    return copy


def flat_memory(array: np.ndarray) -> np.ndarray:
    """Everything from an array's first element to its last, as a kernel's pointer sees it."""
    if array.flags.c_contiguous:
        return array
    length = 1 + sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)) // array.itemsize
    bits = np.lib.stride_tricks.as_strided(array.view(f"u{array.itemsize}"), (length,), (array.itemsize,))
    return bits.view(array.dtype)
