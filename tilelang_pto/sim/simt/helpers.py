"""TileLang's `tl.*` helpers for SIMT code, built from the `pto` primitives so that every check applies to them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilelang_pto import isa
from tilelang_pto.isa.machine import WARP
from tilelang_pto.isa.types import value_range
from tilelang_pto.sim.simt.calls import PTO, emit
from tilelang_pto.sim.simt.vectors import Vec, each_element, elements, load, store
from tilelang_pto.sim.tracer.builder import by_name, require
from tilelang_pto.sim.tracer.control import Branch, if_then_else
from tilelang_pto.sim.tracer.values import (
    DType,
    Traced,
    binary,
    bitcast,
    cast,
    const,
    dtype_name,
    integer,
    pointer,
    select,
    unary,
    unwrap,
)

_F32, _BYTE = DType("f32"), DType("i8")
_FP8_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def _signedness(kind: str, dtype: str) -> dict[str, str]:
    if kind == "add" or not isa.is_integer(dtype):
        return {}
    return {"signedness": "unsigned" if dtype.startswith("u") else "signed"}


def _redux(kind: str, x: Traced) -> Traced:
    return PTO[f"redux_{kind}"](x, **_signedness(kind, unwrap(x).type.dtype))


def _atomic(kind: str, address: Any, value: Any, dtype: Any, *, l2cache: str = "nmfv") -> Traced:
    return PTO[f"atomic_{kind}"](address, cast(value, dtype), **_signedness(kind, dtype_name(dtype)))


def _when(test: Traced, action: Callable[[], None]) -> None:
    with Branch(test).arm(0):
        action()


class _AllReduce:
    """Within each run of `threads` threads, combines those whose ids are equal modulo `scale`."""

    def __init__(self, kind: str, threads: int, scale: int, thread_offset: int, scratch: Any) -> None:
        self.kind, self.threads, self.scale, self.scratch = kind, threads, scale, scratch
        self.combine = functools.partial(binary, kind)
        self.thread = PTO["get_tid_x"]() - thread_offset
        self.lane = self.thread & (WARP - 1) if thread_offset else PTO["get_laneid"]()

    def identity(self, like: Traced) -> Traced:
        dtype = like.type.dtype
        if self.kind == "add":
            return const(0, dtype=like.type)
        low, high = value_range("s" + dtype if dtype[0] == "i" else dtype)
        return const(low if self.kind == "max" else high, dtype=like.type)

    def butterfly(self, x: Traced, span: int) -> Traced:
        while span > self.scale:
            span //= 2
            x = self.combine(x, emit("shuffle_bfly", [x.value, integer(span)], x.type, width=WARP))
        return x

    def whole_warp(self, x: Traced, span: int = WARP) -> Traced:
        """Reduce a warp whose lanes from `span` up hold the identity."""
        return _redux(self.kind, x) if self.scale == 1 else self.butterfly(x, span)

    def within_warps(self, x: Traced) -> Traced:
        if self.threads == WARP:
            return self.whole_warp(x)
        if self.scale > 1 or self.threads < WARP // 2:
            return self.butterfly(x, self.threads)
        lower = self.lane < self.threads
        halves = [_redux(self.kind, select(lower, *arms)) for arms in ((x, self.identity(x)), (self.identity(x), x))]
        return select(lower, *halves)

    def two_levels(self, x: Traced) -> Traced:
        scale, lane, warps = self.scale, self.lane, self.threads // WARP
        require(
            scale > 1 or warps <= WARP,
            f"TileLang's all-reduce combines at most {WARP} warps; it would drop the rest of {self.threads} threads",
        )
        partial = self.whole_warp(x)
        _when(lane < scale, lambda: store(partial, self.scratch, self.thread // WARP * scale + lane))
        PTO["syncthreads"]()
        base, rank = self.thread // self.threads * (warps * scale), self.thread % self.threads

        def gather() -> Traced:
            if warps * scale <= WARP:
                used = lane < warps * scale
                return self.whole_warp(select(used, load(self.scratch, base + lane), self.identity(x)), warps * scale)
            partials = (load(self.scratch, base + warp * scale + lane % scale) for warp in range(warps))
            leads = lane < scale
            return functools.reduce(self.combine, (select(leads, p, self.identity(x)) for p in partials))

        return self.share(if_then_else(rank < WARP, gather, lambda: x), base, rank)

    def through_scratch(self, x: Traced) -> Traced:
        store(x, self.scratch, self.thread)
        PTO["syncthreads"]()
        rank = self.thread % self.threads

        def fold() -> Traced:
            members = range(0, self.threads, self.scale)
            return functools.reduce(self.combine, (load(self.scratch, self.thread + step) for step in members))

        total = if_then_else(rank < self.scale, fold, lambda: x)
        PTO["syncthreads"]()
        return self.share(total, self.thread - rank, rank)

    def share(self, total: Traced, base: Traced, rank: Traced) -> Traced:
        """Hand the totals, which the first `scale` threads of a run hold, to the rest."""
        _when(rank < self.scale, lambda: store(total, self.scratch, base + rank))
        PTO["syncthreads"]()
        result = load(self.scratch, base + rank % self.scale)
        PTO["syncthreads"]()
        return result


def _all_reduce(kind: str, x: Any, *, threads: int, scale: int = 1, thread_offset: int = 0, scratch: Any = None) -> Any:
    require(all(isinstance(n, int) for n in (threads, scale, thread_offset)), "an all-reduce's sizes are Python ints")
    require(min(threads, scale) > 0 and threads % scale == 0, f"scale={scale} must divide threads={threads}")
    if threads == scale:
        return x
    t = unwrap(x).type
    require(
        str(t) in ("f32", "f16", "i32", "si32", "ui32"), f"an all-reduce takes f32, f16 or 32-bit integers, not {t}"
    )
    reduction = _AllReduce(kind, threads, scale, thread_offset, scratch)
    regular = threads.bit_count() == 1
    if regular and threads <= WARP:
        return reduction.within_warps(x)
    require(scratch is not None, f"an all-reduce over {threads} threads needs scratch= in UB")
    require(pointer(scratch, "ub").type.dtype == t.dtype, f"the scratch of an all-reduce must hold {t}")
    return reduction.two_levels(x) if regular and scale <= WARP else reduction.through_scratch(x)


def all_reduce(kind: str, x: Traced, threads: int, scale: int, thread_offset: int, scratch: Any = None) -> Traced:
    """Any operation on any type. Stock TileLang's AscendC has this, and its PTODSL helper has not."""
    reduction = _AllReduce(kind, threads, scale, thread_offset, scratch)
    return reduction.butterfly(x, threads) if scratch is None else reduction.through_scratch(x)


def scalar_rsqrt(x: Any) -> Any:
    return 1.0 / unary("sqrt", x)


def vector_from_list(dtype: Any, items: Sequence[Any]) -> Any:
    return Vec(dtype, len(items), init=items)


def store_vector_to_list(destination: list[Any], offset: int, vector: Any) -> None:
    for index, item in enumerate(elements(vector), offset):
        destination[index] = item


def shuffle_vec(dtype: Any, vectors: Sequence[Any], indices: Sequence[int]) -> Any:
    joined = [item for vector in vectors for item in elements(vector)]
    return joined[indices[0]] if len(indices) == 1 else vector_from_list(dtype, [joined[i] for i in indices])


def _on_pairs(function: Callable[..., Any], *pairs: Any) -> Any:
    for pair in pairs:
        require(str(unwrap(pair).type) == "f32x2", f"this helper takes f32x2, not {pair.type}")
    return vector_from_list(_F32, list(map(function, *map(elements, pairs))))


def _through_f32(symbol: str, lhs: Any, rhs: Any, dtype: Any) -> Any:
    require(symbol in _FP8_OPERATORS, f"FP8 arithmetic has +, - and *, not {symbol}")
    wide = _FP8_OPERATORS[symbol](each_element(cast, lhs, _F32), each_element(cast, rhs, _F32))
    return each_element(cast, wide, dtype, rounding="r", saturation="sat")


def scalar_binary_fp8(symbol: str, lhs: Any, rhs: Any, dtype: Any) -> Traced:
    """A scalar FP8 value travels as its byte."""
    return bitcast(_through_f32(symbol, bitcast(lhs, dtype), bitcast(rhs, dtype), dtype), _BYTE)


def fp8_byte_load(source: Any, offset: Any, dtype: Any) -> Traced:
    return bitcast(load(source, offset), _BYTE)


def fp8_byte_store(byte: Any, destination: Any, offset: Any, dtype: Any) -> None:
    store(bitcast(byte, dtype), destination, offset)


_KINDS = ("add", "max", "min")
ALL_REDUCES = {f"simt_allreduce_{kind.replace('add', 'sum')}": functools.partial(_all_reduce, kind) for kind in _KINDS}
TL = {
    **ALL_REDUCES,
    **{f"redux_{kind}": functools.partial(_redux, kind) for kind in _KINDS},
    **{f"atomic_{kind}": functools.partial(_atomic, kind) for kind in _KINDS},
    **by_name(scalar_rsqrt, vector_from_list, store_vector_to_list, shuffle_vec),
    **by_name(scalar_binary_fp8, fp8_byte_load, fp8_byte_store),
    **dict.fromkeys(("vectorize_unary_f32x2", "vectorize_binary_f32x2"), _on_pairs),
    "vectorize_binary_fp8": _through_f32,
    "vector_to_list": elements,
    "scalar_div": operator.truediv,
}
SIMULATOR_ONLY = by_name(all_reduce)
