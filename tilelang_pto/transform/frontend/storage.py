"""Which IR buffer stands behind each TIR buffer of a region."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import Span, refusal
from tilelang_pto.ir import codes
from tilelang_pto.ir.stmt import Buffer
from tilelang_pto.isa import types
from tilelang_pto.tir.allocations import Allocation
from tilelang_pto.tir.layouts import layout_size
from tilelang_pto.tir.regions import is_vector_type
from tilelang_pto.tir.spans import name_of, span_of

_DTYPES = types.FROM_TVM | codes.HELD_IN


@dataclass
class Surroundings:
    """What the kernel around a region holds. Buffers are keyed by their data variable, which views share."""

    allocations: dict[Any, Any] = field(default_factory=dict)
    sites: dict[Any, Allocation] = field(default_factory=dict)
    layouts: dict[Any, Any] = field(default_factory=dict)
    """The layouts of UB buffers. These are keyed by the buffer, since each view has its own."""
    reducers: dict[Any, str] = field(default_factory=dict)
    bindings: dict[Any, Any] = field(default_factory=dict)
    ranges: dict[Any, tuple[Any, Any]] = field(default_factory=dict)
    read_elsewhere: set[Any] = field(default_factory=set)
    written_elsewhere: set[Any] = field(default_factory=set)
    vectors: dict[Any, Any] = field(default_factory=dict)
    """The variables that hold vectors, with their kinds. The type of one with a single lane does not tell."""
    changed: set[Any] = field(default_factory=set)
    """The kernel's variables that some region assigns or indexes, which therefore cannot be passed by value."""
    unset: set[Any] = field(default_factory=set)
    """The UB buffers that stand for fragments which nothing can have written before the region."""
    repeats: bool = False
    certain: bool = False
    """Whether the region runs in every iteration of the loops around it."""

    def holds_vectors(self, buffer: Any) -> bool:
        return is_vector_type(buffer.dtype) or buffer.data in self.vectors


def dtype_of(node: Any, span: Span) -> str:
    name = str(node.dtype)
    if name not in _DTYPES:
        raise refusal(
            "unknown-dtype",
            span,
            f"{name} is not supported in T.SimdVF",
            cause="vector lanes hold float32, float16, bfloat16, float8, float4_e2m1fn, bool or integers",
            fix="use one of those types",
        )
    return _DTYPES[name]


def code_format(node: Any) -> str | None:
    """The type of a value or a buffer, if it is one that is stored as a code."""
    return str(node.dtype) if str(node.dtype) in codes.HELD_IN else None


def static(extent: Any, buffer: Any, span: Span) -> int:
    if not isinstance(extent, tirx.IntImm):
        raise refusal(
            "dynamic-buffer",
            span,
            f"{buffer.name} has a run-time shape",
            cause="UB and fragments are laid out at compile time",
            fix="allocate the largest size, and give the loop the run-time extent",
        )
    return int(extent)


def strides_of(buffer: Any, span: Span) -> list[int]:
    if len(buffer.strides):
        return [static(stride, buffer, span) for stride in buffer.strides]
    shape = [static(extent, buffer, span) for extent in buffer.shape]
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class Storage:
    """Creates the IR buffers of one region as they are first used."""

    def __init__(self, around: Surroundings, inside: dict[Any, Any], pinned: set[Any]) -> None:
        self.around, self.inside, self.pinned = around, inside, pinned
        self.buffers: dict[Any, Buffer] = {}

    def is_outer_scalar(self, buffer: Any) -> bool:
        passed = buffer.data not in self.inside and buffer.data not in self.around.changed
        return passed and buffer.scope() in tir.VARIABLE_SCOPES

    def _is_register(self, buffer: Any) -> bool:
        return buffer.scope() == "local.var" and buffer.data in self.inside and buffer.dtype.bits < 64

    def owner(self, data: Any) -> Any:
        """The allocation that the views of `data` share, or None for memory that the kernel is given."""
        return self.inside.get(data) or self.around.allocations.get(data)

    def element_type(self, buffer: Any, span: Span) -> str:
        """The type that accesses through `buffer` move: bytes for `bool` and for codes, and otherwise at most 32 bits.

        A narrow reducer has 32.
        """
        dtype = dtype_of(buffer, span)
        if types.bits(dtype) > 32 or code_format(buffer):
            return "ui8" if code_format(buffer) else "ui32"
        if buffer.data in self.around.reducers and buffer.scope() in tir.FRAGMENT_SCOPES:
            dtype = types.widened(dtype) if types.is_float(dtype) else dtype
        return "ui8" if dtype == "bool" and not self._is_register(buffer) else dtype

    def lookup(self, buffer: Any, span: Span) -> Buffer:
        if buffer.data not in self.buffers:
            self.buffers[buffer.data] = self._create(buffer, span)
        if self.buffers[buffer.data].packed != self._is_packed(buffer):
            raise refusal(
                "unknown-dtype",
                span,
                f"this region sees {name_of(buffer)} both as 4-bit floats and as another type",
                cause="accesses to halves of bytes cannot be put in order with the others",
                fix="use one view in each T.SimdVF region",
            )
        return self.buffers[buffer.data]

    def _is_packed(self, view: Any) -> bool:
        return code_format(view) == codes.FP4 and not self._is_register(view)

    def _create(self, view: Any, span: Span) -> Buffer:
        data, scope = view.data, view.scope()
        owner = self.owner(data)
        if owner is None or scope not in (*tir.UB_SCOPES, *tir.FRAGMENT_SCOPES, *tir.VARIABLE_SCOPES):
            raise refusal(
                "global-access",
                span,
                f"{view.name} is in {scope} memory, which T.SimdVF cannot reach",
                cause="a vector function reads and writes UB only",
                fix=f"move {view.name} to or from a T.alloc_shared buffer with T.copy, outside the region",
            )
        extents = [static(extent, owner, span) for extent in owner.shape]
        size = 1 + sum((extent - 1) * stride for extent, stride in zip(extents, strides_of(owner, span), strict=True))
        laid_out = [(view, layout) for view, layout in self.around.layouts.items() if view.data.same_as(data)]
        size = max([size, *(-(-layout_size(*pair) * pair[0].dtype.bits // owner.dtype.bits) for pair in laid_out)])
        # We apply the layouts, so our code goes through a view that has none.
        home = tirx.decl_buffer((size,), owner.dtype, owner.name, data, scope=owner.scope()) if laid_out else owner
        packed = self._is_packed(view)
        dtype = "ui8" if packed else self.element_type(owner, span)
        if packed or (owner.dtype.bits in (4, 64) and not self._is_register(owner)):
            size = -(-size * owner.dtype.bits // (4 if packed else types.bits(dtype)))
        buffer = Buffer(name_of(owner), dtype, size, "local", span=span_of(owner, span), packed=packed)
        buffer = buffer.but(gathers=owner.dtype.bits != 4, laid_out=bool(laid_out))
        if scope in tir.UB_SCOPES and (data not in self.inside or data in self.pinned):
            buffer = buffer.but(home=home)
        if data not in self.inside or data in self.pinned:
            buffer = buffer.but(space="ub", live_out=data in self.around.read_elsewhere or data in self.pinned)
        elif self._is_register(owner):
            buffer = buffer.but(space="register")
        return buffer
