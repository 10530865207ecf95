"""The older, split dialect, whose scalar operations are in `ptodsl.scalar`."""

from __future__ import annotations

import functools
from typing import Any

from tilelang_pto import isa
from tilelang_pto.sim.simt import helpers, vectors
from tilelang_pto.sim.tracer import values
from tilelang_pto.sim.tracer.builder import aliased, by_name, family
from tilelang_pto.sim.tracer.system import load, store
from tilelang_pto.sim.tracer.values import ARITHMETIC, INDEX, DType, Traced, binary, cast, dtype_name, unwrap


def convert(x: Any, dtype: Any, *, rounding: str, saturation: str, signedness: str | None = None) -> Traced:
    """`signedness` says how to read a signless integer."""

    def read_as(name: str) -> DType:
        return DType("u" + name if signedness == "unsigned" and name[0] == "i" else name)

    source = cast(x, read_as(unwrap(x).type.dtype))
    return cast(cast(source, read_as(dtype_name(dtype)), rounding=rounding, saturation=saturation), dtype)


def index_cast(first: Any, value: Any = None) -> Traced:
    return cast(first, INDEX) if value is None else cast(value, first)


def _extreme(name: str, lhs: Any, rhs: Any) -> Traced:
    """Unlike `pto.max` and `pto.min`, these propagate NaN."""
    return binary(name + "imum" if isa.is_float(values.common_type(name, lhs, rhs).dtype) else name, lhs, rhs)


SCALAR = {
    **ARITHMETIC,
    **family(_extreme, "max", "min"),
    **{name + "i": ARITHMETIC[name] for name in ("add", "sub", "mul")},
    **{name: vectors.PTO[name] for name in ("cast", "load", "store")},
    **by_name(values.select, index_cast),
}
PTO = {
    **helpers.ALL_REDUCES,
    "convert": functools.partial(vectors.each_element, convert),
    "load_scalar": aliased("load_scalar", lambda source, offset=0, *, bypass_l1=False: load(source, offset)),
    "store_scalar": aliased(
        "store_scalar", lambda destination, offset, value, *, bypass_l1=False: store(value, destination, offset)
    ),
}
