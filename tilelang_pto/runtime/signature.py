"""A kernel's parameters, and the checks on the arguments of one call."""

from __future__ import annotations

import dataclasses
import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tilelang import tvm

from tilelang_pto.runtime import arrays
from tilelang_pto.runtime.evaluate import evaluate, free_names, substituted
from tilelang_pto.tir import tirx

Values = dict[str, Any]
"""Arrays, scalars and run-time sizes under the names that `Signature` gives them."""

#: What TileLang's launchers take for a dtype besides itself. They pass the bits on as they are.
_ALSO_TAKEN = {
    "bool": ("int8", "uint8"),
    "float8_e4m3": ("float8_e4m3", "float8_e4m3fnuz"),
    "float8_e5m2": ("float8_e5m2fnuz",),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Parameter:
    """One parameter as the author declared it. `sizes` is None for a scalar and for a bare pointer."""

    name: str
    dtype: str
    sizes: Sequence[Any] | None = None
    steps: Sequence[Any] = ()

    @property
    def is_scalar(self) -> bool:
        return self.sizes is None and self.dtype != "handle"

    @property
    def size_names(self) -> set[str]:
        return {name for size in self.sizes or () for name in free_names(size)}

    def shape(self, values: Mapping[str, Any]) -> tuple[int, ...]:
        """The shape of the array that holds this parameter."""
        sizes = [evaluate(size, values) for size in self.sizes or ()]
        return (*sizes[:-1], *(size // arrays.values_per_element(self.dtype) for size in sizes[-1:]))

    def strides(self, values: Mapping[str, Any]) -> tuple[int, ...]:
        """That array's strides, in its own elements."""
        if not self.steps:
            shape = self.shape(values)
            return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
        steps = [evaluate(step, values) for step in self.steps]
        return (*(step // arrays.values_per_element(self.dtype) for step in steps[:-1]), steps[-1])

    @property
    def declared_shape(self) -> str:
        sizes = [str(size) for size in self.sizes or ()]
        return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


class Signature:
    """The parameters of a PrimFunc, in source order.

    TileLang renames a buffer or a size after whatever Python name it was last bound to, so two may share a name.
    Here the second one gets a suffix. `names` has the result for each parameter's and each size's variable.
    """

    def __init__(self, func: tvm.tirx.PrimFunc) -> None:
        self.name = str(func.attrs["global_symbol"])
        self.names: dict[Any, str] = {}
        for var in func.params:
            self._name(var, func.buffer_map.get(var, var).name)
        self.parameters = [self._parameter(var, func.buffer_map.get(var)) for var in func.params]

    def _name(self, var: Any, wanted: str) -> str:
        choices = (f"{wanted}_{number}" if number else wanted for number in itertools.count())
        return self.names.setdefault(var, next(name for name in choices if name not in self.names.values()))

    def _parameter(self, var: Any, buffer: Any) -> Parameter:
        def renamed(expr: Any) -> Any:
            fresh = {old: tirx.Var(self._name(old, old.name), old.dtype) for old in tirx.analysis.undefined_vars(expr)}
            return tirx.stmt_functor.substitute(expr, fresh)

        if buffer is None:
            return Parameter(self.names[var], str(var.dtype))
        return Parameter(
            self.names[var], str(buffer.dtype), [*map(renamed, buffer.shape)], [*map(renamed, buffer.strides)]
        )

    @property
    def size_names(self) -> list[str]:
        """The `T.dynamic` names in the shapes."""
        used = {name for parameter in self.parameters for name in parameter.size_names}
        return sorted(used - {parameter.name for parameter in self.parameters})

    def bind(self, args: Sequence[Any], outputs: Sequence[int] = ()) -> Values:
        """Check one call. The parameters numbered in `outputs` are not in `args`, and get untouched memory."""
        given = [parameter for index, parameter in enumerate(self.parameters) if index not in outputs]
        if len(args) != len(given):
            names = ", ".join(parameter.name for parameter in given)
            raise TypeError(
                f"{self.name}({names}) takes {len(given)} argument{'s' * (len(given) != 1)}, not {len(args)}"
            )
        values = self.resolve({parameter.name: value for parameter, value in zip(given, args, strict=True)})
        for parameter in given:
            if values[parameter.name] is None:  # As in TileLang, a size that only such a tensor has is 0.
                for size in (*(parameter.sizes or ()), *parameter.steps):
                    values.update(dict.fromkeys(free_names(size) - set(values), 0))
        for index in outputs:
            values[self.parameters[index].name] = _allocate(self.parameters[index], values)
        return values

    def resolve(self, given: Mapping[str, Any], any_strides: bool = False) -> Values:
        """Check some of the arguments, given by name, and add the run-time sizes that they imply."""
        values = dict(given)
        present = [p for p in self.parameters if p.name in given and (p.is_scalar or given[p.name] is not None)]
        for parameter in present:
            convert = _scalar if parameter.is_scalar else _array
            values[parameter.name] = convert(parameter, given[parameter.name])
        tensors = [parameter for parameter in present if parameter.sizes is not None]
        if any_strides:
            tensors = [dataclasses.replace(parameter, steps=()) for parameter in tensors]
        _solve_sizes(tensors, values)
        for parameter in tensors:
            _check_shape(parameter, values)
            if not any_strides:
                _check_strides(parameter, values)
        return values

    def laid_out(self, values: Values) -> Values:
        """Copies, with the declared strides, of the arrays that have others. A stride that is free stays as it is."""
        copies = {}
        for parameter in self.parameters:
            if parameter.steps and all(free_names(step) <= set(values) for step in parameter.steps):
                array, strides = values[parameter.name], parameter.strides(values)
                if array.size and array.strides != tuple(step * array.itemsize for step in strides):
                    copies[parameter.name] = arrays.strided_copy(array, strides)
        return copies


def _scalar(parameter: Parameter, value: Any) -> bool | int | float:
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    dtype = arrays.numpy_dtype(parameter.dtype)
    integral = dtype.kind in "iub"
    wanted: Any = numbers.Integral if integral else numbers.Real
    if not isinstance(value, wanted):
        raise TypeError(f"{parameter.name} must be a scalar of dtype {parameter.dtype}, not {type(value).__name__}")
    if not integral:
        return float(value)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= int(value) <= high:
        raise ValueError(f"{parameter.name} = {value} does not fit its dtype, {parameter.dtype}")
    return bool(value) if dtype.kind == "b" else int(value)


def _array(parameter: Parameter, value: Any) -> np.ndarray:
    array = arrays.as_numpy(value, parameter.name)
    if parameter.sizes is None:
        if not array.flags.c_contiguous:
            raise ValueError(f"{parameter.name} is a bare pointer, so its array must be contiguous")
        return array
    is_packed = tvm.DataType(parameter.dtype).bits == 4 and array.itemsize == 1
    if is_packed or array.dtype.name in _ALSO_TAKEN.get(parameter.dtype, ()):
        array = array.view(arrays.numpy_dtype(parameter.dtype))
    if array.dtype != arrays.numpy_dtype(parameter.dtype):
        raise TypeError(f"{parameter.name} has dtype {array.dtype}, but the kernel declares {parameter.dtype}")
    if array.ndim != len(parameter.sizes):
        raise ValueError(
            f"{parameter.name} has shape {array.shape}, but the kernel declares {parameter.declared_shape}"
        )
    return array


def _solve_sizes(tensors: Sequence[Parameter], values: Values) -> None:
    """Give each `T.dynamic` name its value from the first size or stride that determines it."""
    equations = []
    for parameter in tensors:
        array, packing = values[parameter.name], arrays.values_per_element(parameter.dtype)
        for axis, size in enumerate(parameter.sizes or ()):
            equations.append((size, array.shape[axis] * (packing if axis == array.ndim - 1 else 1)))
        for axis, step in enumerate(parameter.steps):
            equations.append((step, array.strides[axis] // array.itemsize * (1 if axis == array.ndim - 1 else packing)))
    # Bare names go first: `n * 2 + 1` is solved only when nothing gives n directly.
    for expr, actual in sorted(equations, key=lambda equation: not isinstance(equation[0], tirx.Var)):
        unknown = [var for var in tirx.analysis.undefined_vars(expr) if var.name not in values]
        if len(unknown) == 1 and (line := tvm.arith.detect_linear_equation(substituted(expr, values), unknown)):
            slope, offset = (evaluate(term, values) for term in line)
            if slope:
                values[unknown[0].name] = (actual - offset) // slope


def _check_shape(parameter: Parameter, values: Values) -> None:
    array = values[parameter.name]
    if array.shape != parameter.shape(values):
        names = sorted(parameter.size_names)
        sizes = f" with {', '.join(f'{name} = {values[name]}' for name in names)}" if names else ""
        packed = ", two values to a byte" if arrays.values_per_element(parameter.dtype) > 1 else ""
        raise ValueError(
            f"{parameter.name} has shape {array.shape}, "
            f"but the kernel declares {parameter.declared_shape}{sizes}{packed}"
        )


def _check_strides(parameter: Parameter, values: Values) -> None:
    array = values[parameter.name]
    actual, wanted = tuple(step // array.itemsize for step in array.strides), parameter.strides(values)
    steps = [(have, want) for size, have, want in zip(array.shape, actual, wanted, strict=True) if size > 1]
    if array.size and any(have != want for have, want in steps):
        raise ValueError(
            f"{parameter.name} has strides {actual}, but the kernel declares {wanted}. "
            "A T.Tensor must be contiguous: use np.ascontiguousarray() or .contiguous()"
        )
    if any(have < 0 for have, _ in steps):
        raise ValueError(
            f"{parameter.name} has a negative stride, which a kernel cannot follow; pass a contiguous copy"
        )


def _allocate(parameter: Parameter, values: Values) -> np.ndarray:
    if parameter.sizes is None:
        raise ValueError(f"out_idx names {parameter.name}, which is not a tensor")
    unknown = parameter.size_names - set(values)
    if unknown:
        raise ValueError(
            f"cannot allocate {parameter.name}: no argument gives {', '.join(sorted(unknown))}. "
            "Leave it out of out_idx and pass the array"
        )
    values[parameter.name] = array = np.empty(parameter.shape(values), arrays.numpy_dtype(parameter.dtype))
    _solve_sizes([parameter], values)
    _check_strides(parameter, values)
    return array
