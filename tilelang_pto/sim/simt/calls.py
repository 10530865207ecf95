"""The SIMT calls of `pto`, as the tracer records them. Each becomes an operation named `simt.NAME`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilelang_pto import isa
from tilelang_pto.isa.machine import SIMT_SLOTS, SIMT_THREADS, WARP
from tilelang_pto.mir.program import Op, Value
from tilelang_pto.sim.simt.types import LocalArray, LocalPtr, VecType
from tilelang_pto.sim.tracer.builder import builder, by_name, family, require
from tilelang_pto.sim.tracer.control import region
from tilelang_pto.sim.tracer.loader import with_device_control_flow
from tilelang_pto.sim.tracer.values import (
    I1,
    I32,
    DType,
    Traced,
    cast,
    coerce,
    condition,
    dtype_name,
    integer,
    is_literal,
    is_scalar,
    pointer,
    results,
    unwrap,
)

_DEFAULT_MAX_THREADS = 1024
_WORDS = ("i32", "si32", "ui32")
_DOUBLE_WORDS = ("i64", "si64", "ui64")
_KEEPABLE = ("i1", "i8", "i16", "i32", "i64", "f16", "bf16", "f32")


def current_launch() -> Op | None:
    return next((op for op in builder().owners if op.name == "simt"), None)


def emit(name: str, operands: Sequence[Value] = (), result: Any = None, **attrs: Any) -> Any:
    require(current_launch(), f"pto.{name} only works inside SIMT code")
    return results(builder().emit(f"simt.{name}", operands, [] if result is None else [result], **attrs))


@contextlib.contextmanager
def _launch(dims: Sequence[Any], max_threads: int, **attrs: Any) -> Iterator[None]:
    require(not current_launch(), "SIMT code cannot launch SIMT code")
    require(len(dims) == 3, "a launch has three sizes: x, y, z")
    sizes = tuple(map(integer, dims))
    for size in sizes:
        builder().check_visible(size)
    known = [int(size.const) for size in sizes if size.const is not None]
    require(min(known, default=1) > 0, f"launch sizes are positive, not {known}")
    require(math.prod(known) <= max_threads, f"this launch has {math.prod(known)} threads; the limit is {max_threads}")
    with region("simt", max_threads=max_threads, **attrs) as op:
        op.operands = sizes
        yield


def _argument(name: str, x: Any, annotation: Any) -> Traced:
    """A run-time argument of a launch. A scalar takes the type of its parameter."""
    if isinstance(annotation, DType):
        return Traced(coerce(x, isa.ScalarType(annotation.name)))
    if is_literal(x):
        return cast(x, DType("f32" if isinstance(x, float) else "i32"))
    t = unwrap(x).type
    require(not isinstance(t, LocalPtr), "a launch takes pointers and scalars, not a buffer")
    require(
        not isinstance(annotation, isa.PtrType) or t == annotation, f"parameter {name} is a {annotation}, not a {t}"
    )
    return x


class Body:
    """A function under `@pto.simt`. Each launch traces it in line."""

    def __init__(self, function: Callable[..., Any], max_threads: int, ast_rewrite: bool) -> None:
        require(0 < max_threads <= SIMT_THREADS, f"max_threads is 1 to {SIMT_THREADS}, not {max_threads}")
        self.function, self.max_threads, self.ast_rewrite = function, max_threads, ast_rewrite

    def __getitem__(self, dims: Any) -> Callable[..., None]:
        return functools.partial(simt_launch, self, dims=dims if isinstance(dims, tuple) else (dims,))

    def __call__(self, *args: Any, **constants: Any) -> None:
        """A plain call is a launch of one thread."""
        simt_launch(self, *args, **constants)


def simt_launch(body: Any, *args: Any, dims: Sequence[Any] = (1, 1, 1), **constants: Any) -> None:
    require(isinstance(body, Body), "pto.simt_launch takes a function under @pto.simt")
    signature = inspect.signature(body.function)
    bound = signature.bind(*args, **constants)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and name in bound.arguments:
            bound.arguments[name] = _argument(name, bound.arguments[name], parameter.annotation)
    function = with_device_control_flow(body.function) if body.ast_rewrite else body.function
    with _launch(dims, body.max_threads, launched=True):
        require(function(*bound.args, **bound.kwargs) is None, "a @pto.simt body returns nothing")


class _Simt:
    """`pto.simt(...)`, which is a decorator or, in a `with` statement, an inline region."""

    def __init__(self, dims: Sequence[Any], max_threads: int, ast_rewrite: bool) -> None:
        self._dims, self._settings = dims, (max_threads, ast_rewrite)

    def __call__(self, function: Callable[..., Any]) -> Body:
        require(not self._dims, "sizes belong to the launch, as in body[x, y, z](...), not to the decorator")
        return Body(function, *self._settings)

    def __enter__(self) -> None:
        require(all(isinstance(size, int) for size in self._dims), "an inline region's sizes are Python ints")
        self._region = _launch(self._dims or (1, 1, 1), SIMT_THREADS)
        self._region.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._region.__exit__(*error)


def simt(
    *args: Any, name: str | None = None, target: str = "a5", ast_rewrite: bool = True, max_threads: int | None = None
) -> Any:
    bare = len(args) == 1 and callable(args[0])
    made = _Simt(() if bare else args, _DEFAULT_MAX_THREADS if max_threads is None else max_threads, ast_rewrite)
    return made(args[0]) if bare else made


def store_vfsimt_info(dim_z: Any, dim_y: Any, dim_x: Any) -> None:
    """Has no effect of its own: every launch that PTODSL can write sets the descriptor again."""
    require(not current_launch(), "the launch descriptor is set outside SIMT code")


def alloc_buffer(shape: Any, dtype: Any) -> Traced:
    require(builder().program.explicit, 'pto.alloc_buffer needs @pto.jit(mode="explicit")')
    shape = shape if isinstance(shape, tuple | list) else (shape,)
    require(all(isinstance(n, int) and n > 0 for n in shape), "a buffer's shape is positive Python ints")
    name, elements = dtype_name(dtype), dtype.size if isinstance(dtype, VecType) else 1
    require(elements == 1, f"a buffer of {dtype} is not simulated; allocate its elements and use contiguous=")
    array = LocalArray(math.prod(shape), name, builder().source_line(), current_launch())
    if array.owner is not None:
        emit("alloc_buffer", array=array)
    return Traced(builder().constant(0, LocalPtr(name, "local", array)))


def _triple(name: str) -> tuple[Traced, ...]:
    return tuple(emit(f"{name}_{axis}", result=I32) for axis in "xyz")


def _fence(name: str) -> None:
    """A fence orders only its own thread's accesses, which already run in order here."""
    require(not builder().inside("vecscope"), f"{name} is not allowed inside a vector function")
    if current_launch():
        emit(name)


def _payload(name: str, x: Any, allowed: tuple[str, ...]) -> Value:
    value = unwrap(x)
    require(str(value.type) in allowed, f"{name} takes {', '.join(allowed)}, not {value.type}")
    return value


def _vote(name: str, predicate: Any) -> Traced:
    return emit(name, [condition(predicate)], I32 if name == "vote_ballot" else I1)


def _shuffle(name: str, x: Any, selector: Any, *, width: int = WARP) -> Traced:
    require(width in (16, WARP), f"a shuffle's width is 16 or 32, not {width!r}")
    value = _payload(name, x, (*_WORDS, *_DOUBLE_WORDS, "f16", "f32", "f16x2"))
    return emit(name, [value, integer(selector)], value.type, width=width)


def _read_as(name: str, dtype: str, signedness: str | None) -> str:
    """The dtype that an operation computes in, given its `signedness` keyword."""
    require(signedness in (None, "signed", "unsigned"), f"signedness is 'signed' or 'unsigned', not {signedness!r}")
    require(signedness is None or isa.is_integer(dtype), f"{name} takes no signedness on {dtype}")
    return dtype if signedness is None else f"{signedness[0]}i{isa.bits(dtype)}"


def _redux(name: str, x: Any, *, signedness: str | None = None) -> Traced:
    value = _payload(name, x, (*_WORDS, "f16", "f32"))
    dtype = value.type.dtype
    require(signedness or name == "redux_add" or isa.is_float(dtype), f"{name} on integers needs signedness=")
    return emit(name, [value], value.type, read_as=_read_as(name, dtype, signedness))


def _atomic(name: str, address: Any, *operands: Any, l2cache: str = "nmfv", signedness: str | None = None) -> Traced:
    t = pointer(address).type
    require(len(operands) == 1 + (name == "atomic_cas"), f"{name} has the wrong number of arguments")
    require(t.space != "local", "an atomic works on UB or global memory")
    floats = () if name in ("atomic_and", "atomic_or", "atomic_xor") else ("f16", "bf16", "f32")
    allowed = (*_WORDS, *(_DOUBLE_WORDS if t.space == "gm" else ()), *floats)
    require(t.dtype in allowed, f"{name} in {t.space} takes {', '.join(allowed)}, not {t.dtype}")
    element = isa.ScalarType(t.dtype)
    values = [coerce(x, element) for x in operands]
    return emit(name, [address.value, *values], element, read_as=_read_as(name, t.dtype, signedness))


def _slot(name: str, slot: Any, t: Any) -> int:
    require(str(t) in _KEEPABLE, f"{name} takes {', '.join(_KEEPABLE)}, not {t}")
    last = SIMT_SLOTS - slots_of(t.dtype)
    require(isinstance(slot, int) and 0 <= slot <= last, f"the slot of {t} is a Python int, 0 to {last}, not {slot!r}")
    require(slot % slots_of(t.dtype) == 0, f"{t} takes an even slot and the next, not slot {slot}")
    return int(slot)


def slots_of(dtype: str) -> int:
    return 2 if isa.bits(dtype) == 64 else 1


def keep(value: Any, *, slot: int) -> None:
    emit("keep", [unwrap(value)], slot=_slot("keep", slot, value.type))


def resume(dtype: Any, *, slot: int) -> Traced:
    t = dtype if isinstance(dtype, VecType) else isa.ScalarType(dtype_name(dtype))
    return emit("resume", (), t, slot=_slot("resume", slot, t))


def mul_i32toi64(lhs: Any, rhs: Any, *, signedness: str) -> Traced:
    _payload("a widening multiply", lhs, _WORDS)
    narrow, wide = (DType(_read_as("a product", dtype, signedness)) for dtype in ("i32", "i64"))
    return cast(cast(cast(lhs, narrow), wide) * cast(cast(rhs, narrow), wide), DType("i64"))


def mulhi(lhs: Any, rhs: Any, *, signedness: str) -> Traced:
    return cast(mul_i32toi64(lhs, rhs, signedness=signedness) >> 32, lhs.type)


def _float_math(name: str, *operands: Any) -> Traced:
    t = next((x.type for x in operands if isinstance(x, Traced)), isa.ScalarType("f32"))
    require(all(map(is_scalar, operands)) and isa.is_float(t.dtype), f"{name} takes floats, not {t}")
    return emit(name, [coerce(x, t) for x in operands], t)


_TRIPLES = ("get_tid", "get_block_dim", "get_grid_dim")
QUERIES = (
    *(f"{name}_{axis}" for name in (*_TRIPLES, "get_block_idx") for axis in "xyz"),
    *(f"get_lanemask_{relation}" for relation in ("eq", "lt", "le", "gt", "ge")),
    "get_laneid",
)
PTO = {
    **by_name(simt, simt_launch, store_vfsimt_info, alloc_buffer, keep, resume, mul_i32toi64, mulhi),
    **family(_triple, *_TRIPLES),
    **family(functools.partial(emit, result=I32), *QUERIES),
    **family(emit, "syncthreads"),
    **family(_fence, "threadfence", "threadfence_block"),
    **family(_vote, "vote_all", "vote_any", "vote_uni", "vote_ballot"),
    **family(_shuffle, "shuffle_idx", "shuffle_up", "shuffle_down", "shuffle_bfly"),
    **family(_redux, "redux_add", "redux_max", "redux_min"),
    **family(_atomic, *(f"atomic_{kind}" for kind in "add sub min max and or xor exch cas".split())),
    **family(_float_math, "floor", "ceil", "rint", "round", "pow", "fma"),
}
