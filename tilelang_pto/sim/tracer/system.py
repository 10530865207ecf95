"""The calls around the vector code: scalar memory, DMA, synchronization and the block's identity."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tilelang_pto import isa
from tilelang_pto.isa.machine import BUFFER_IDS, EVENT_IDS
from tilelang_pto.mir.program import BARRIERS, PIPES, Value
from tilelang_pto.sim.tracer.builder import NO_CUBE, PTO, SCALAR, TL, aliased, builder, names, require
from tilelang_pto.sim.tracer.values import (
    I1,
    I64,
    DType,
    Traced,
    as_logical_bool,
    cast,
    castptr,
    coerce,
    condition,
    dtype_name,
    integer,
    is_literal,
    pointer,
    results,
    unwrap,
)


@PTO
@SCALAR
def load(source: Any, offset: Any = 0) -> Traced:
    t = isa.ScalarType(pointer(source).type.dtype)
    return Traced(builder().emit("load", [source.value, integer(offset)], [t]).results[0])


@PTO
@SCALAR
def store(value: Any, destination: Any, offset: Any = 0) -> None:
    t = isa.ScalarType(pointer(destination).type.dtype)
    given = t if is_literal(value) else unwrap(value).type
    require({str(given), str(t)} != {"f16", "bf16"}, f"a store does not convert {given} to {t}; use pto.cast")
    builder().emit("store", [coerce(value, t), destination.value, integer(offset)])


def _uncached(address: Any) -> Any:
    require(isa.is_integer(pointer(address, "gm").type.dtype), "ld_dev and st_dev move integers only")
    return address


PTO.ld_dev = aliased("ld_dev", lambda source, offset=0: load(_uncached(source), offset))
PTO.st_dev = aliased("st_dev", lambda destination, offset, value: store(value, _uncached(destination), offset))
PTO.load_scalar = aliased("load_scalar", lambda source, offset=0, *, bypass_l1=False: load(source, offset))
PTO.store_scalar = aliased(
    "store_scalar", lambda destination, offset, value, *, bypass_l1=False: store(value, destination, offset)
)


def _retyped(address: Any, dtype: DType) -> Traced:
    name = dtype_name(dtype)
    return castptr(address, isa.PtrType("i8" if name == "i1" else name, "gm"))


@TL
def read_gm_bypass_dcache(source: Any, offset: Any, dtype: DType) -> Any:
    value = load(_retyped(source, dtype), offset)
    return as_logical_bool(value) if dtype_name(dtype) == I1.dtype else value


@TL
def write_gm_bypass_dcache(destination: Any, offset: Any, value: Any, dtype: DType) -> None:
    value = Traced(condition(value)) if dtype_name(dtype) == I1.dtype else cast(value, dtype)
    store(value, _retyped(destination, dtype), offset)


def _transfer(name: str, ends: tuple[Value, Value], length: Any, levels: Sequence[Any], **attrs: Any) -> None:
    """Operands: source, destination, burst length, then (count, source step, destination step), innermost first."""
    source, destination = (end.type.dtype for end in ends)
    require(isa.itemsize(source) == isa.itemsize(destination), f"a DMA cannot copy {source} to {destination}")
    for level in levels:
        require(isinstance(level, tuple | list) and len(level) == 3, "nburst and each of loops are triples")
    builder().emit(name, [*ends, integer(length), *(integer(x) for level in levels for x in level)], **attrs)


@PTO
def mte_gm_ub(
    source: Any, destination: Any, l2_cache_ctl: Any, len_burst: Any, *, nburst: Any, loops: Any = None, pad: Any = None
) -> None:
    ends = pointer(source, "gm"), pointer(destination, "ub")
    attrs = {}
    if pad is not None:
        pad = pad if isinstance(pad, tuple | list) else (pad,)
        require(len(pad) in (1, 3), "pad is (value,) or (value, left, right)")
        value, left, right = (*pad, 0, 0)[:3]
        value = coerce(value, isa.ScalarType(destination.type.dtype)) if is_literal(value) else unwrap(value)
        require(isa.bits(value.type.dtype) in (8, 16, 32), "the pad value is 8, 16 or 32 bits wide")
        attrs = {"pad": value, "left": integer(left), "right": integer(right)}
    _transfer("mte_gm_ub", ends, len_burst, [nburst, *(loops or ())], **attrs)


@PTO
def mte_ub_gm(
    source: Any, destination: Any, len_burst: Any, *, nburst: Any, loops: Any = None, l2_cache: Any = None
) -> None:
    _transfer("mte_ub_gm", (pointer(source, "ub"), pointer(destination, "gm")), len_burst, [nburst, *(loops or ())])


@PTO
def mte_ub_ub(source: Any, destination: Any, len_burst: Any, *, nburst: Any) -> None:
    count, *gaps = nburst
    steps = [(len_burst + gap) * isa.BLOCK_BYTES for gap in gaps]
    ends = pointer(source, "ub"), pointer(destination, "ub")
    _transfer("mte_ub_ub", ends, len_burst * isa.BLOCK_BYTES, [(count, *steps)])


PTO.mte_load, PTO.mte_store = aliased("mte_load", mte_gm_ub), aliased("mte_store", mte_ub_gm)


def _set_atomic(name: str, **setting: Any) -> None:
    builder().emit("set_atomic", **setting).alias = f"set_atomic_{name}"


for _name in ("add", "max", "min", "none"):
    setattr(PTO, f"set_atomic_{_name}", functools.partial(_set_atomic, _name, combine=_name))
for _name, _dtype in {"f32": "f32", "f16": "f16", "bf16": "bf16", "s32": "si32", "s16": "si16", "s8": "si8"}.items():
    setattr(PTO, f"set_atomic_{_name}", functools.partial(_set_atomic, _name, dtype=_dtype))


def _pipe(pipe: Any, *also: str) -> str:
    name = str(pipe).removeprefix("PIPE_")
    require(name not in ("M", "MTE1", "FIX"), f"pipe {name} belongs to the cube, and {NO_CUBE}")
    require(name in PIPES + also, f"the pipe is one of {', '.join(PIPES + also)}, not {pipe!r}")
    return name


def _identifier(x: Any, what: str, count: int) -> Value:
    value = integer(x)
    require(value.const is None or 0 <= value.const < count, f"{what} is 0 to {count - 1}, not {value.const}")
    return value


def _flag(name: str, source: Any, destination: Any, *, event_id: Any = 0) -> None:
    event = _identifier(event_id, "event_id", EVENT_IDS)
    builder().emit(name, [event], source=_pipe(source), destination=_pipe(destination))


def _buffer(name: str, pipe: Any, buf_id: Any, mode: Any = 0) -> None:
    builder().emit(name, [_identifier(buf_id, "a buffer id", BUFFER_IDS), integer(mode)], pipe=_pipe(pipe))


PTO.set_flag, PTO.wait_flag = (functools.partial(_flag, name) for name in ("set_flag", "wait_flag"))
PTO.get_buf, PTO.rls_buf = (functools.partial(_buffer, name) for name in ("get_buf", "rls_buf"))
PTO.Pipe = names("pto.Pipe", **{name: name for name in (*PIPES, "ALL", "M", "MTE1", "FIX")})
PTO.BarrierType = names("pto.BarrierType", **{name: name for name in BARRIERS})


@PTO
def pipe_barrier(pipe: Any) -> None:
    builder().emit("pipe_barrier", pipe=_pipe(pipe, "ALL"))


@PTO
def mem_bar(barrier_type: str) -> None:
    require(barrier_type in BARRIERS, f"the barrier is one of {', '.join(BARRIERS)}, not {barrier_type!r}")
    builder().emit("mem_bar", kind=barrier_type)


@PTO
def init_core() -> None:
    require(builder().explicit, 'pto.init_core needs @pto.jit(mode="explicit")')
    builder().emit("init_core")


@PTO
def set_ctrl(value: Any) -> None:
    builder().emit("set_ctrl", [coerce(value, I64)])


@PTO
def trap() -> None:
    builder().emit("trap")


def _query(name: str) -> Any:
    return results(builder().emit(name, (), [I64]))


for _name in ("get_block_idx", "get_block_num", "get_subblock_idx", "get_subblock_num", "get_ctrl"):
    setattr(PTO, _name, functools.partial(_query, _name))
