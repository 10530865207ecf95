"""Short vectors: `pto.Vec`, and the forms of load, store and cast that take one.

In SIMT code a vector is one traced value. The scalar unit has none, so there it is a tuple of scalars.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tilelang_pto import isa
from tilelang_pto.sim.simt.calls import current_launch, emit
from tilelang_pto.sim.simt.types import VecType, width
from tilelang_pto.sim.tracer import system, values
from tilelang_pto.sim.tracer.builder import builder, by_name, require
from tilelang_pto.sim.tracer.values import Traced, coerce, dtype_name, integer, pointer


def is_vector(x: Any) -> bool:
    return isinstance(x, Traced) and isinstance(x.type, VecType)


def elements(x: Any) -> list[Any]:
    """The scalars of a vector, or a scalar alone."""
    if is_vector(x):
        return [emit("extract", [x.value], isa.ScalarType(x.type.dtype), index=i) for i in range(x.type.size)]
    return list(x) if isinstance(x, tuple) else [x]


def Vec(dtype: Any, size: int, *, init: Any = None) -> Any:
    require(isinstance(size, int) and size > 0, f"a vector's size is a positive Python int, not {size!r}")
    t = VecType(dtype_name(dtype), size)
    if init is None:
        return t
    if is_vector(init):
        require(init.type == t, f"expected a {t}, not a {init.type}")
        return init
    items = init if isinstance(init, Sequence) else [init]
    require(items is not init or len(items) == size, f"a {t} needs {size} values, not {len(items)}")
    scalars = [coerce(x, isa.ScalarType(t.dtype)) for x in items]
    if not current_launch():
        return tuple(map(Traced, scalars * (size // len(scalars))))
    return emit("Vec", scalars, t)


def load(source: Any, offset: Any = 0, *, contiguous: int | None = None) -> Any:
    if contiguous in (None, 1):
        return system.load(source, offset)
    t = Vec(isa.ScalarType(pointer(source).type.dtype), contiguous)
    if not current_launch():
        return tuple(system.load(source, offset + i) for i in range(t.size))
    return Traced(builder().emit("load", [source.value, integer(offset)], [t]).results[0])


def store(value: Any, destination: Any, offset: Any = 0, *, contiguous: int | None = None) -> None:
    size = len(value) if isinstance(value, tuple) else width(getattr(value, "type", None))
    require(contiguous in (None, size), f"contiguous={contiguous} does not match a value of {size}; use pto.Vec")
    if not is_vector(value):
        for i, scalar in enumerate(elements(value)):
            system.store(scalar, destination, offset + i if i else offset)
        return
    dtype, given = pointer(destination).type.dtype, value.type.dtype
    same_bits = isa.is_integer(dtype) and isa.is_integer(given) and isa.bits(dtype) == isa.bits(given)
    require(given == dtype or same_bits, f"a store does not convert {value.type} to {dtype}; use pto.cast")
    builder().emit("store", [coerce(value, VecType(dtype, size)), destination.value, integer(offset)])


def each_element(scalar_form: Callable[..., Traced], x: Any, dtype: Any, **options: Any) -> Any:
    """A cast or bitcast keeps a vector's length."""
    if isinstance(x, tuple):
        return tuple(scalar_form(item, dtype, **options) for item in x)
    if not is_vector(x):
        return scalar_form(x, dtype, **options)
    return Vec(dtype, x.type.size, init=[scalar_form(item, dtype, **options) for item in elements(x)])


def ptr(dtype: Any, space: str = "ub") -> isa.PtrType:
    require(width(dtype) == 1, f"a pointer to {dtype} is not simulated; point to its elements and use contiguous=")
    return values.ptr(dtype, space)


def _global(name: str, address: Any) -> Any:
    require(current_launch(), f"pto.{name} only works inside SIMT code")
    pointer(address, "gm")
    return address


def ldg(source: Any, offset: Any = 0, *, l1cache: str = "cache", l2cache: str = "nmfv") -> Any:
    return load(_global("ldg", source), offset)


def stg(value: Any, destination: Any, offset: Any = 0, *, l1cache: str = "cache", l2cache: str = "nmfv") -> None:
    store(value, _global("stg", destination), offset)


_SIZES = {"f32": (2,), "f16": (2,), "f8e4m3": (2, 4, 8), "f8e5m2": (2, 4, 8)}
PTO: dict[str, Any] = {
    **by_name(Vec, load, store, ptr, ldg, stg),
    **{f"{dtype}x{size}": VecType(dtype, size) for dtype, sizes in _SIZES.items() for size in sizes},
    "cast": functools.partial(each_element, values.cast),
    "bitcast": functools.partial(each_element, values.bitcast),
    "gm_ptr": functools.partial(ptr, space="gm"),
}
