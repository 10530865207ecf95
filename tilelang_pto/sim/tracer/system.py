"""The calls around the vector code: scalar memory, DMA, synchronization and the block's identity."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from tilelang_pto import isa
from tilelang_pto.isa.machine import BUFFER_IDS, CROSS_CORE_FLAGS, EVENT_IDS
from tilelang_pto.mir.hardware import PIPES, SPACES
from tilelang_pto.mir.program import BARRIERS, Value
from tilelang_pto.sim.tracer.builder import Namespace, TraceError, aliased, builder, by_name, family, require
from tilelang_pto.sim.tracer.control import region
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

ATOMIC_DTYPES = {"f32": "f32", "f16": "f16", "bf16": "bf16", "s32": "si32", "s16": "si16", "s8": "si8"}


def _element(address: Any) -> isa.ScalarType:
    t, core = pointer(address).type, builder().core
    if t.space not in ("gm", "local") and (t.space, core) != ("ub", "vector"):
        raise TraceError(f"the scalar unit of a {core} core cannot reach {SPACES[t.space].title}")
    return isa.ScalarType(t.dtype)


def load(source: Any, offset: Any = 0) -> Traced:
    t = _element(source)
    return Traced(builder().emit("load", [source.value, integer(offset)], [t]).results[0])


def store(value: Any, destination: Any, offset: Any = 0) -> None:
    t = _element(destination)
    given = t if is_literal(value) else unwrap(value).type
    require({str(given), str(t)} != {"f16", "bf16"}, f"a store does not convert {given} to {t}; use pto.cast")
    builder().emit("store", [coerce(value, t), destination.value, integer(offset)])


def _uncached(address: Any) -> Any:
    require(not builder().inside("simt"), "ld_dev and st_dev are not allowed inside SIMT code; use pto.ldg and pto.stg")
    require(isa.is_integer(pointer(address, "gm").type.dtype), "ld_dev and st_dev move integers only")
    return address


def _retyped(address: Any, dtype: DType) -> Traced:
    name = dtype_name(dtype)
    return castptr(address, isa.PtrType("i8" if name == "i1" else name, "gm"))


def read_gm_bypass_dcache(source: Any, offset: Any, dtype: DType) -> Any:
    value = load(_retyped(source, dtype), offset)
    return as_logical_bool(value) if dtype_name(dtype) == I1.dtype else value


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


def mte_ub_gm(
    source: Any, destination: Any, len_burst: Any, *, nburst: Any, loops: Any = None, l2_cache: Any = None
) -> None:
    _transfer("mte_ub_gm", (pointer(source, "ub"), pointer(destination, "gm")), len_burst, [nburst, *(loops or ())])


def mte_ub_ub(source: Any, destination: Any, len_burst: Any, *, nburst: Any) -> None:
    count, *gaps = nburst
    steps = [(len_burst + gap) * isa.BLOCK_BYTES for gap in gaps]
    ends = pointer(source, "ub"), pointer(destination, "ub")
    _transfer("mte_ub_ub", ends, len_burst * isa.BLOCK_BYTES, [(count, *steps)])


def _set_atomic(name: str) -> None:
    setting = name.removeprefix("set_atomic_")
    dtype = ATOMIC_DTYPES.get(setting)
    pipe = "FIX" if builder().core == "cube" else "MTE3"
    builder().emit("set_atomic", dtype=dtype, combine=None if dtype else setting, pipe=pipe).alias = name


def _pipe(pipe: Any, *also: str) -> str:
    name = str(pipe).removeprefix("PIPE_")
    known = [*(each for each, row in PIPES.items() if builder().core in row.cores), *also]
    require(name in known, f"on a {builder().core} core the pipe is one of {', '.join(known)}, not {pipe!r}")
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


def _cross_core(name: str, mode_id: int, pipe: Any, event_id: Any) -> None:
    require(mode_id in (0, 1, 2, 4), f"the mode of a cross-core flag is 0, 1, 2 or 4, not {mode_id!r}")
    pipe, count = _pipe(pipe), CROSS_CORE_FLAGS * (2 if mode_id == 4 else 1)
    require((name, mode_id, pipe) != ("set_cross_core", 0, "S"), "a core cannot arrive at a barrier on pipe S")
    builder().emit(name, [_identifier(event_id, "the id of a cross-core flag", count)], mode=mode_id, pipe=pipe)


@contextlib.contextmanager
def section(kind: str) -> Iterator[None]:
    """A kernel with sections runs on a cube and two vector cores. The assembler adds no flags to their pointer code."""
    require(kind in ("cube", "vector"), f"a section is for the 'cube' or the 'vector' cores, not {kind!r}")
    require(not builder().inside("section"), "sections do not nest")
    builder().program.cores, builder().program.auto_sync = ("cube", "vector", "vector"), False
    outer, builder().core = builder().core, kind
    with region("section", kind=kind):
        yield
    builder().core = outer


def pipe_barrier(pipe: Any) -> None:
    builder().emit("pipe_barrier", pipe=_pipe(pipe, "ALL"))


def mem_bar(barrier_type: str) -> None:
    require(barrier_type in BARRIERS, f"the barrier is one of {', '.join(BARRIERS)}, not {barrier_type!r}")
    builder().emit("mem_bar", kind=barrier_type)


def init_core() -> None:
    require(builder().program.explicit, 'pto.init_core needs @pto.jit(mode="explicit")')
    builder().emit("init_core")


def set_ctrl(value: Any) -> None:
    builder().emit("set_ctrl", [coerce(value, I64)])


def trap() -> None:
    builder().emit("trap")


def _query(name: str) -> Any:
    return results(builder().emit(name, (), [I64]))


PTO = {
    **by_name(mte_gm_ub, mte_ub_gm, mte_ub_ub, pipe_barrier, mem_bar, init_core, set_ctrl, trap),
    **family(_set_atomic, *(f"set_atomic_{setting}" for setting in ("add", "max", "min", "none", *ATOMIC_DTYPES))),
    **family(_flag, "set_flag", "wait_flag"),
    **{
        f"{verb}_{name}": functools.partial(_cross_core, f"{verb}_cross_core", mode)
        for verb in ("set", "wait")
        for name, mode in (("cross_block", 0), ("intra_block", 4))
    },
    "section": section,
    **family(_buffer, "get_buf", "rls_buf"),
    **family(_query, "get_block_idx", "get_block_num", "get_subblock_idx", "get_subblock_num", "get_ctrl"),
    "ld_dev": aliased("ld_dev", lambda source, offset=0: load(_uncached(source), offset)),
    "st_dev": aliased("st_dev", lambda destination, offset, value: store(value, _uncached(destination), offset)),
    "mte_load": aliased("mte_load", mte_gm_ub),
    "mte_store": aliased("mte_store", mte_ub_gm),
    "Pipe": Namespace("pto.Pipe", **{name: name for name in (*PIPES, "ALL")}),
    "BarrierType": Namespace("pto.BarrierType", **{name: name for name in BARRIERS}),
}
TL = {
    **by_name(read_gm_bypass_dcache, write_gm_bypass_dcache),
    **{
        f"ascend_cross_core_{verb}_flag": functools.partial(_cross_core, f"{verb}_cross_core")
        for verb in ("set", "wait")
    },
    "mixed_kernel_section": section,
    "finalize_mixed_kernel": lambda kernel: kernel,
}
