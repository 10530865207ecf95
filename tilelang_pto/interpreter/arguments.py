"""The caller's arrays and numbers, checked against a function's parameters and copied into the interpreter."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from tilelang import tvm

from tilelang_pto.interpreter.cores import CORE, Core
from tilelang_pto.interpreter.expressions import Expressions
from tilelang_pto.interpreter.lanes import Fault, Lanes
from tilelang_pto.interpreter.loops import AMONG_THREADS, THREAD
from tilelang_pto.interpreter.memory import WATCHES, Storage
from tilelang_pto.interpreter.numerics import FP4, cast, dtype_of, is_float, vector_type
from tilelang_pto.interpreter.regions import MODES, Modes


class Arguments:
    """The kernel works on copies, so that a failed run changes nothing of the caller's."""

    def __init__(self, func: Any, args: Sequence[Any], expressions: Expressions) -> None:
        self.lanes = Lanes()
        self.lanes.values = {WATCHES: (), THREAD: np.int64(0), AMONG_THREADS: False, MODES: Modes(), CORE: Core()}
        self._expressions = expressions
        self._copies: dict[Any, tuple[str, np.ndarray, Storage]] = {}
        self._absent: dict[Storage, str] = {}
        parameters = [func.buffer_map.get(var, var) for var in func.params]
        if len(set(parameters)) < len(parameters):
            raise TypeError("two parameters have one object as their type, and were traced as one; write each type out")
        if len(args) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            raise TypeError(f"the kernel takes {len(parameters)} arguments ({names}), but got {len(args)}")
        try:
            self._bind(list(zip(parameters, args, strict=True)))
        except Fault as fault:
            raise TypeError(f"cannot bind the kernel's parameters: {fault}") from None

    def check_use(self) -> None:
        """Call this once the body is translated."""
        for access in self._expressions.accesses:
            if name := self._absent.get(access.view.storage):
                raise TypeError(f"{name} is None, but the kernel uses it")

    def write_back(self) -> None:
        outputs = [copy for copy in self._copies.values() if copy[2].written]
        for name, array, _ in outputs:
            if not array.flags.writeable:
                raise ValueError(f"the kernel writes {name}, but that array is read-only")
        for _, array, storage in outputs:
            array[...] = storage.data.view(array.dtype).reshape(array.shape)

    def _bind(self, pairs: Sequence[tuple[Any, Any]]) -> None:
        arrays, absent = [], []
        for parameter, value in pairs:
            if isinstance(parameter, tvm.tirx.Buffer) and value is None:
                absent.append(parameter)
            elif isinstance(parameter, tvm.tirx.Buffer):
                arrays.append((parameter, _as_array(parameter, value)))
            else:
                self.lanes[self._expressions.declare(parameter)] = _as_scalar(parameter, value)
        for buffer, array in arrays:
            self._infer(buffer.shape, _shape(buffer, array))
        for buffer, array in arrays:
            self._copy_in(buffer, array)
        for buffer in absent:  # As in TileLang, a size that only such a tensor has is 0.
            self._infer(sizes := [*buffer.shape, *buffer.strides], [0] * len(sizes))
            self._absent[self._expressions.storages.setdefault(buffer.data, Storage())] = buffer.name

    def _infer(self, symbols: Any, sizes: Sequence[int]) -> None:
        """Give each `T.dynamic` size the value that it first meets."""
        for symbol, size in zip(symbols, sizes, strict=False):
            if isinstance(symbol, tvm.tirx.Var) and not self._expressions.is_declared(symbol):
                self.lanes[self._expressions.declare(symbol)] = dtype_of(symbol).type(size)

    def _copy_in(self, buffer: Any, array: np.ndarray) -> None:
        compact = np.array(array, order="C")
        self._infer(buffer.strides, [math.prod(_shape(buffer, array)[axis + 1 :]) for axis in range(array.ndim)])
        # One array passed twice is one piece of memory.
        identity = (array.ctypes.data, array.nbytes, None if array.flags.c_contiguous else array.strides)
        fresh = Storage(compact.reshape(-1).view(np.uint8), compact.nbytes)
        self._expressions.storages[buffer.data] = self._copies.setdefault(identity, (buffer.name, array, fresh))[2]
        view = self._expressions.view(buffer)
        view.strides = ()
        if (shape := view.extents(self.lanes)) != list(given := _shape(buffer, array)):
            raise ValueError(f"{buffer.name} must have shape {tuple(shape)}, not {given}")


def _shape(buffer: Any, array: np.ndarray) -> tuple[int, ...]:
    """An array of 4-bit floats comes as bytes, two elements to each."""
    return (*array.shape[:-1], 2 * array.shape[-1]) if dtype_of(buffer) == FP4 and array.ndim else array.shape


def _as_array(buffer: Any, value: Any) -> np.ndarray:
    """A NumPy array on the same memory as `value`."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.device.type != "cpu":
            raise TypeError(f"{buffer.name} must be a CPU tensor, but it is on {value.device}")
        # NumPy cannot take bfloat16 or fp8 from torch directly, so the bits cross as integers.
        bits = value.detach().view(getattr(torch, f"int{8 * value.element_size()}")).numpy()
        value = (
            bits if "float4" in str(value.dtype) else bits.view(vector_type(str(value.dtype).removeprefix("torch."))[0])
        )
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{buffer.name} must be a NumPy array or a CPU torch tensor, not {type(value).__name__}")
    if dtype_of(buffer) == FP4:
        if value.dtype not in (np.uint8, np.int8):
            raise TypeError(f"{buffer.name} must be bytes that hold two 4-bit floats each, not {value.dtype}")
    elif value.dtype != dtype_of(buffer):
        raise TypeError(f"{buffer.name} must have dtype {buffer.dtype}, not {value.dtype}")
    return value


def _as_scalar(var: Any, value: Any) -> Any:
    dtype = dtype_of(var)
    number: Any = value.item() if getattr(value, "ndim", None) == 0 else value
    if not issubclass(type(number), numbers.Real if is_float(dtype) else numbers.Integral):
        raise TypeError(f"{var.name} must be a number of dtype {var.dtype}, not {value!r}")
    if is_float(dtype):
        return cast(np.float64(number), dtype)
    if dtype.kind != "b" and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        raise ValueError(f"{var.name} is {number}, which does not fit {var.dtype}")
    return dtype.type(number)
