"""The arguments of a run: those that the user gives, and seeded ones for the rest."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tilelang_pto.runtime import arrays
from tilelang_pto.runtime.signature import Values
from tilelang_pto.tools.errors import UsageError
from tilelang_pto.tools.kernels import Kernel, Parameter, TileLangKernel
from tilelang_pto.tools.ranges import IntegerUses, Range

Inputs = Mapping[str, Any] | Sequence[Any] | None
"""Arrays, CPU tensors, paths of `.npy` files and scalars: by name, or in the order of the parameters."""
Shapes = Mapping[str, tuple[int, ...]] | None

#: The length of a bare pointer's array when nothing gives it.
DEFAULT_ELEMENTS = 1 << 20
#: The largest tensor that is drawn or allocated.
_MOST_ELEMENTS = 1 << 28
_REPEATED_VALUES = 16


@dataclasses.dataclass(frozen=True)
class Style:
    """One way to draw arguments. `size` is for `T.dynamic` sizes, and `integers` for those that nothing restricts."""

    name: str
    floats: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    integers: Range
    size: int


def uniform(low: float, high: float) -> Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]:
    return lambda rng, shape: rng.uniform(low, high, shape)


#: Multiples of 1/32: their sums are exact in any order, so cancellation cannot blow up a rounding difference.
SIGNED = Style("signed", lambda rng, shape: np.round(rng.standard_normal(shape) * 32) / 32, Range(-100, 100), 128)
#: Every mantissa bit in use, and valid under log, sqrt and division.
POSITIVE = Style("positive", uniform(0.25, 2), Range(1, 100), 37)


def require_names(kernel: Kernel, kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    known = list(dict.fromkeys(known))
    for name in names:
        if name not in known:
            raise UsageError(f"{kernel.name} has no {kind} named {name}; it has {', '.join(known) or 'none'}")


def given_values(kernel: Kernel, inputs: Inputs, shapes: Shapes = None, others: Iterable[Kernel] = ()) -> Values:
    """`inputs` by name, checked against `kernel`. They may also set the scalars of `others`."""
    if not isinstance(inputs := {} if inputs is None else inputs, Mapping):
        if not isinstance(inputs, list | tuple) or len(inputs) > len(kernel.parameters):
            raise UsageError(f"inputs must be a dict, or a list of at most {len(kernel.parameters)} arguments")
        inputs = {parameter.name: value for parameter, value in zip(kernel.parameters, inputs, strict=False)}
    tensors, values = kernel.tensors, {}
    require_names(kernel, "bare pointer", shapes or (), (name for name in tensors if not tensors[name].has_shape))
    for name, value in inputs.items():
        if value is None and name in tensors:  # A drawn one serves as well for a tensor that is not used.
            continue
        is_path = isinstance(value, os.PathLike)
        if is_path or hasattr(value, "ndim") and (value.ndim or name in tensors):
            require_names(kernel, "tensor", [name], tensors)
            array = _read(value, tensors[name].dtype) if is_path else arrays.as_numpy(value, name)
            values[name] = array.astype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), order="C")
        else:
            require_names(kernel, "scalar", [name], (known for k in (kernel, *others) for known in k.scalar_names))
            values[name] = value.item() if hasattr(value, "ndim") else value
    return kernel.checked(values)


def _read(path: os.PathLike[str], dtype: np.dtype) -> np.ndarray:
    try:
        with open(path, "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path}: not a .npy file of numbers: {error}") from None
    # NumPy saves bfloat16 and fp8 as raw bytes.
    return array.view(dtype) if array.dtype.kind == "V" and array.itemsize == dtype.itemsize else array


def seeded(
    kernel: Kernel,
    style: Style = SIGNED,
    seed: int = 0,
    given: Values | None = None,
    shapes: Shapes = None,
    *,
    blank: bool = False,
) -> Values:
    """A value for each parameter and each `T.dynamic` size that is not `given`. Outputs are filled too.

    With `blank` the tensors hold zeros, which take no memory until they are used.
    """
    rng = np.random.default_rng([seed, style.size])
    values = {name: np.copy(v) if isinstance(v, np.ndarray) else v for name, v in (given or {}).items()}
    shapes = dict(shapes or {})
    ranges: dict[str, Range] = {}
    scalars = [p for p in kernel.parameters if p.is_scalar and p.name not in values]
    if isinstance(kernel, TileLangKernel):
        uses = IntegerUses(kernel.func)
        # Sizes first, then scalars, then tensors: each may be the limit of the next.
        ranges = uses.ranges(values)
        for name in (name for name in kernel.signature.size_names if name not in values):
            size = max(1, min(style.size, ranges.get(name, Range()).high))
            values[name] = kernel.conditions.nearest(name, size, values)
        ranges = uses.ranges(values)
        for p in scalars:
            drawn = _scalar(p, style, ranges.get(p.name), rng)
            values[p.name] = kernel.conditions.nearest(p.name, int(drawn), values) if p.dtype.kind in "iu" else drawn
        ranges = uses.ranges(values)
        shapes.update({p.name: kernel.shape(p.name, values) for p in kernel.parameters if p.has_shape})
    else:
        values.update({p.name: _scalar(p, style, None, rng) for p in scalars})
        # PTODSL does not say what an integer indexes, so keep to values that would suit most buffers.
        ranges = {p.name: Range(0, 7) for p in kernel.parameters}
    for parameter in kernel.parameters:
        if parameter.name not in values:
            shape = shapes.get(parameter.name, (DEFAULT_ELEMENTS,))
            require_room(parameter.name, shape)
            allowed, dtype = ranges.get(parameter.name), parameter.dtype
            values[parameter.name] = np.zeros(shape, dtype) if blank else _array(dtype, shape, style, allowed, rng)
    return values


def require_room(name: str, shape: tuple[int, ...]) -> None:
    if min(shape, default=0) < 0 or math.prod(shape) > _MOST_ELEMENTS:
        raise UsageError(f"{name} would have shape {shape}; a tensor that is not given has 0 to 2^28 elements")


def passed_on(values: Values, source: Kernel, target: Kernel) -> Values:
    """The same arrays and scalars under `target`'s names: by name if it has no others, or else by position.

    Where both kernels write equally many tensors, those pair up among themselves, and so do the rest.
    """
    unmatched = [parameter.name for parameter in target.parameters if parameter.name not in values]
    if not unmatched:
        return values
    passed = dict(values)
    for scalar in (False, True):
        theirs = [p.name for p in target.parameters if p.is_scalar == scalar]
        ours = [p.name for p in source.parameters if p.is_scalar == scalar]
        if scalar and isinstance(source, TileLangKernel) and len(theirs) > len(ours):
            ours += source.signature.size_names
        if set(theirs) & set(unmatched):
            if len(theirs) != len(ours):
                raise UsageError(f"cannot match ({', '.join(theirs)}) of {target.name} with ({', '.join(ours)})")
            by_role = len(target.written) == len(source.written)
            for writes in (False, True):
                new = [name for name in theirs if (by_role and name in target.written) == writes]
                old = [name for name in ours if (by_role and name in source.written) == writes]
                passed.update({to: values[name] for to, name in _paired(new, target, old, source)})
    return passed


def _paired(new: list[str], target: Kernel, old: list[str], source: Kernel) -> Iterable[tuple[str, str]]:
    """In order, unless the two sides have the same names, or else the same kinds of element, in another order."""

    def stem(kernel: Kernel, name: str) -> str:
        return re.sub(r"^gm_|_(gm|ptr)$", "", name.lower())

    def element(kernel: Kernel, name: str) -> str:
        tensor = kernel.tensors.get(name)
        return tensor.dtype.name.removeprefix("u") if tensor else ""

    for key in (stem, element):
        theirs, ours = {name: key(target, name) for name in new}, {name: key(source, name) for name in old}
        if sorted(theirs.values()) == sorted(ours.values()):
            return zip(sorted(new, key=theirs.__getitem__), sorted(old, key=ours.__getitem__), strict=True)
    return zip(new, old, strict=True)


def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name


def _scalar(parameter: Parameter, style: Style, allowed: Range | None, rng: np.random.Generator) -> float:
    if is_float(parameter.dtype):
        return float(_array(parameter.dtype, (), POSITIVE, None, rng))
    if parameter.dtype == np.bool_:
        return style is SIGNED
    # A count of zero would test nothing, so stay in the upper half.
    allowed = allowed or Range(1, 4)
    high = min(allowed.high if allowed.high < 1 << 16 else style.size, np.iinfo(parameter.dtype).max)
    return int(rng.integers(min(high, max(allowed.low, (high + 1) // 2)), high + 1))


def _array(
    dtype: np.dtype, shape: tuple[int, ...], style: Style, allowed: Range | None, rng: np.random.Generator
) -> np.ndarray:
    if is_float(dtype):
        drawn = np.asarray(style.floats(rng, shape))
        # A scale format has no sign and no zero.
        return (np.abs(drawn) + 0.25 if ml_dtypes.finfo(dtype).min > 0 else drawn).astype(dtype)
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if allowed is None or allowed.high == Range().high:  # Not an index; at most it must not be negative or zero.
        allowed = Range(allowed.low, max(allowed.low, style.integers.high)) if allowed else style.integers
    high = min(allowed.high, np.iinfo(dtype).max)
    low = min(max(allowed.low, np.iinfo(dtype).min), high)
    # Stores through equal indices would race. Where the whole tensor cannot be distinct, each row can.
    for run in (math.prod(shape), *shape[-1:]) if allowed.distinct else ():
        if 0 < run <= high - low + 1:
            rows = [rng.choice(high - low + 1, run, replace=False) for _ in range(math.prod(shape) // run)]
            return (np.array(rows) + low).astype(dtype).reshape(shape)
    drawn = np.asarray(rng.integers(low, high + 1, shape)).astype(dtype)
    if allowed.repeated and not allowed.distinct and style is POSITIVE and drawn.size:  # A lost update then shows.
        return np.asarray(rng.choice(drawn.reshape(-1)[:_REPEATED_VALUES], shape))
    return drawn
