"""PTODSL's types, run-time values and scalar operations, as a kernel sees them."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.numerics import COMPARISONS
from tilelang_pto.isa.types import DTYPES
from tilelang_pto.mir.hardware import SPACES
from tilelang_pto.mir.program import POINTER_OPS, Op, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.tracer.builder import Namespace, TraceError, builder, by_name, family, require

INDEX, I1, I32, I64 = map(isa.ScalarType, ("index", "i1", "i32", "i64"))
_SPACE_NAMES = {spelling: name for name, space in SPACES.items() for spelling in space.spellings}


@dataclasses.dataclass(frozen=True)
class DType:
    """A dtype such as `pto.f32`. Calling one makes a constant."""

    name: str

    def __call__(self, value: Any) -> Traced:
        if isinstance(value, str) and not isa.is_float(self.name):
            value = int(value, 0)
        elif isinstance(value, str) and value.lower().startswith("0x"):  # a bit pattern
            value = scalars.literal(int(value, 0), f"ui{isa.bits(self.name)}").view(isa.scalar_dtype(self.name)).item()
        elif isinstance(value, str):
            value = float(value)
        return cast(value, self) if isinstance(value, Traced) else const(value, dtype=self)

    def __repr__(self) -> str:
        return f"pto.{self.name}"


def dtype_name(dtype: Any) -> str:
    require(isinstance(dtype, DType | isa.ScalarType), f"expected a dtype such as pto.f32, not {dtype!r}")
    return str(dtype.name if isinstance(dtype, DType) else dtype.dtype)


def _operator(name: str, *, swapped: bool = False) -> Callable[[Traced, Any], Any]:
    return lambda self, other: binary(name, other, self) if swapped else binary(name, self, other)


def _comparison(predicate: str) -> Callable[[Traced, Any], Any]:
    return lambda self, other: cmp(self, other, predicate)


class Traced:
    """A run-time value, as the kernel's Python code sees it."""

    __slots__ = ("value",)
    __array_ufunc__ = None

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def type(self) -> Any:
        return self.value.type

    def __repr__(self) -> str:
        return f"a run-time {self.type}"

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "a run-time value has no truth value while tracing; use an `if` statement under ast_rewrite, "
            "pto.if_ or pto.select"
        )

    def __index__(self) -> NoReturn:
        raise TraceError("a run-time value is used where Python needs a number; unroll with pto.static_range")

    def __neg__(self) -> Traced:
        return unary("neg", self)

    def __abs__(self) -> Traced:
        return unary("abs", self)

    def __invert__(self) -> Traced:
        return binary("xor", self, -1)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swapped=True)
    __mod__, __rmod__ = _operator("rem"), _operator("rem", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swapped=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swapped=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_comparison, ("eq", "ne"))
    __hash__ = object.__hash__


@dataclasses.dataclass(frozen=True, repr=False)
class Unbound:
    """Stands in a variable that has no value at this point, and says why when it is used."""

    reason: str

    def _refuse(self, *args: Any) -> NoReturn:
        raise TraceError(self.reason)

    __repr__ = __bool__ = __index__ = _refuse
    __getitem__ = __add__ = __radd__ = __mul__ = __rmul__ = __sub__ = __rsub__ = _refuse


def results(op: Op) -> Any:
    """What a call gives the kernel: nothing, one value or a tuple."""
    traced = tuple(map(Traced, op.results))
    return traced if len(traced) > 1 else next(iter(traced), None)


def is_literal(x: Any) -> bool:
    return isinstance(x, numbers.Real)


def is_scalar(x: Any) -> bool:
    return is_literal(x) or (isinstance(x, Traced) and isinstance(x.type, isa.ScalarType))


def unwrap(x: Any) -> Value:
    if isinstance(x, Traced):
        return x.value
    if isinstance(x, isa.VType):
        raise TraceError(f"this {x} placeholder is read before anything is assigned to it")
    raise TraceError(f"expected a run-time value, not {x!r}")


def _number(x: Any, t: isa.ScalarType) -> Value:
    number = scalars.literal(x, t.dtype).item() if isa.is_float(t.dtype) else scalars.wrapper(t.dtype)(int(x))
    return builder().constant(number, t)


def coerce(x: Any, t: isa.ScalarType) -> Value:
    """A literal, or a scalar of the same kind, as a value of type `t`."""
    if is_literal(x):
        require(not isinstance(x, bool) or t == I1, f"a bool literal does not fit {t}")
        require(isinstance(x, numbers.Integral) or isa.is_float(t.dtype), f"the float {x} does not fit {t}")
        return _number(x, t)
    value = unwrap(x)
    if value.type == t:
        return value
    require(is_scalar(x), f"expected a scalar, not a {value.type}; a one-lane vector goes through vbrc")
    require(isa.is_integer(value.type.dtype) == isa.is_integer(t.dtype), f"{value.type} needs a pto.cast to be {t}")
    return apply("cast", [value], t).value


def integer(x: Any) -> Value:
    """An offset, count or bound: any integer scalar."""
    if isinstance(x, Traced) and is_scalar(x) and isa.is_integer(x.type.dtype):
        return x.value
    return coerce(x, INDEX)


def condition(x: Any) -> Value:
    if is_literal(x):
        return _number(bool(x), I1)
    return unwrap(x if unwrap(x).type == I1 else cmp(x, 0, "ne"))


def apply(name: str, operands: list[Value], t: Any, **attrs: Any) -> Traced:
    """Emit a scalar operation, or fold it if its operands are constants."""
    for value in operands:
        builder().check_visible(value)
    types = [value.type for value in operands]
    for dtype in () if name in ("select", "bitcast") else map(scalars.element, (*types, t)):
        require(isa.is_integer(dtype) or isa.is_float(dtype), f"{name} on a scalar {dtype} is not simulated")
    constants: list[Any] = [value.const for value in operands]
    if None in constants or ((fault := scalars.fault_of(name, types[0])) and fault.holds(constants[1])):
        return Traced(builder().emit(name, operands, [t], **attrs).results[0])
    on_ints = scalars.on_ints(name, attrs, types, t)
    if on_ints is not None:
        return Traced(builder().constant(on_ints(*constants), t, operands[0].extent if name in POINTER_OPS else None))
    arrays = [scalars.literal(number, scalars.element(of)) for number, of in zip(constants, types, strict=True)]
    with np.errstate(all="ignore"):
        return Traced(_number(scalars.on_arrays(name, attrs, types, t)(*arrays).item(), t))


_SIGN_MATTERS = frozenset({*scalars.DIVISIONS, "shr", "cmp", "min", "max"})
_INTEGERS_ONLY = frozenset({"and", "or", "xor", "shl", "shr", "floordiv", "ceildiv"})
_FLOATS_ONLY = frozenset({"minimum", "maximum", "exp", "log", "sqrt", "sin", "cos", *scalars.LIBRARY})


def common_type(name: str, *operands: Any) -> isa.ScalarType:
    for x in operands:
        if not is_scalar(x):
            raise TraceError(f"{name} works on scalars, not on {x!r}; vectors use the pto.vmi calls")
    types: list[isa.ScalarType] = [x.type for x in operands if isinstance(x, Traced)]
    if not types:
        types = [INDEX if all(isinstance(x, numbers.Integral) for x in operands) else isa.ScalarType("f32")]
    left, right = types[0], types[-1]
    if left != right:
        require(isa.is_integer(left.dtype) and isa.is_integer(right.dtype), f"{name} cannot mix {left} and {right}")
        mixed = {left.dtype[0], right.dtype[0]} == {"s", "u"}
        require(not mixed or name not in _SIGN_MATTERS, f"{name} cannot mix the signedness of {left} and {right}")
        left = INDEX if INDEX in types else max(types, key=lambda t: isa.bits(t.dtype))
    wrong = _FLOATS_ONLY if isa.is_integer(left.dtype) else _INTEGERS_ONLY
    require(name not in wrong, f"{name} does not take {left}")
    return left


def binary(name: str, lhs: Any, rhs: Any) -> Traced:
    if name in ("add", "sub") and isinstance(lhs, Traced) and isinstance(lhs.type, isa.PtrType):
        return addptr(lhs, rhs if name == "add" else -rhs)
    t = common_type(name, lhs, rhs)
    return apply(name, [coerce(lhs, t), coerce(rhs, t)], t)


def unary(name: str, x: Any) -> Traced:
    t = common_type(name, x)
    return apply(name, [coerce(x, t)], t)


def cmp(lhs: Any, rhs: Any, predicate: str) -> Traced:
    require(predicate in COMPARISONS, f"the predicate is one of {', '.join(COMPARISONS)}, not {predicate!r}")
    t = common_type("cmp", lhs, rhs)
    return apply("cmp", [coerce(lhs, t), coerce(rhs, t)], I1, cmp=predicate)


def select(test: Any, on: Any, off: Any) -> Traced:
    if isinstance(on, Traced) and isinstance(off, Traced):
        require(on.type == off.type, f"select needs arms of one type, not {on.type} and {off.type}")
        if isinstance(on.type, isa.PtrType):
            return apply("select", [condition(test), on.value, off.value], on.type)
    t = common_type("select", on, off)
    return apply("select", [condition(test), coerce(on, t), coerce(off, t)], t)


def const(value: Any, *, dtype: Any = INDEX) -> Traced:
    require(is_literal(value), f"pto.const takes a Python number, not {value!r}")
    t = isa.ScalarType(dtype_name(dtype or INDEX))
    return Traced(coerce(int(value) if isinstance(value, bool) else value, t))


def cast(x: Any, dtype: Any, *, rounding: str | None = None, saturation: str | None = None) -> Traced:
    require(rounding is None or rounding in tuple("rafczoh"), f"rounding is one of r a f c z o h, not {rounding!r}")
    require(saturation in (None, "sat", "nosat"), f"saturation is 'sat' or 'nosat', not {saturation!r}")
    t = isa.ScalarType(dtype_name(dtype))
    if isinstance(x, numbers.Integral) or (is_literal(x) and isa.is_float(t.dtype)):
        return Traced(_number(x, t))
    value = coerce(x, common_type("cast", x))
    options = {key: v for key, v in (("rounding", rounding), ("saturation", saturation)) if v}
    return Traced(value) if value.type == t else apply("cast", [value], t, **options)


def _require_typed(name: str, *operands: Any) -> None:
    require(not all(map(is_literal, operands)), f"{name} has only Python numbers; give one a type with pto.const")


def bitcast(x: Any, dtype: Any) -> Traced:
    _require_typed("bitcast", x)
    source, t = common_type("bitcast", x), isa.ScalarType(dtype_name(dtype))
    require(isa.bits(source.dtype) == isa.bits(t.dtype), f"bitcast needs equal widths, not {source} and {t}")
    if isa.is_float(t.dtype):
        # Not folded: a Python float cannot hold every NaN pattern.
        return Traced(builder().emit("bitcast", [coerce(x, source)], [t]).results[0])
    return apply("bitcast", [coerce(x, source)], t)


def ptr(dtype: Any, space: str = "ub") -> isa.PtrType:
    space = _SPACE_NAMES.get(str(space).upper(), space)
    known = dict.fromkeys(_SPACE_NAMES.values())
    require(space in known, f"the memory space is one of {', '.join(known)}, not {space!r}")
    return isa.PtrType(dtype_name(dtype), space)


def pointer(x: Any, space: str | None = None) -> Value:
    value = unwrap(x)
    require(isinstance(value.type, isa.PtrType), f"expected a pointer, not a {value.type}")
    require(space in (None, value.type.space), f"expected a pointer into {space}, not a {value.type}")
    return value


def castptr(x: Any, t: Any) -> Traced:
    require(isinstance(t, isa.PtrType), f"castptr needs a pto.ptr type, not {t!r}")
    return apply("castptr", [integer(x) if is_scalar(x) else pointer(x, t.space)], t)


def addptr(base: Any, offset: Any) -> Traced:
    return apply("addptr", [pointer(base), integer(offset)], base.type)


def as_logical_bool(x: Any) -> Any:
    return x != 0 if is_literal(x) else Traced(condition(x))


def logical_not(x: Any) -> Any:
    return x == 0


def _on_one(name: str, x: Any) -> Traced:
    _require_typed(name, x)
    return unary(name, x)


def _on_two(name: str, lhs: Any, rhs: Any) -> Traced:
    _require_typed(name, lhs, rhs)
    return binary(name, lhs, rhs)


ARITHMETIC = {
    **family(_on_two, "add", "sub", "mul", "div", "floordiv", "ceildiv", "rem", "min", "max", "minimum", "maximum"),
    **family(_on_one, "neg", "abs", "exp", "log", "sqrt", "sin", "cos"),
}
PTO = {
    **ARITHMETIC,
    **by_name(cmp, select, const, castptr, addptr),
    **{name: DType(name) for name in DTYPES},
    **{f"int{width}": DType(f"i{width}") for width in (1, 8, 16, 32, 64)},
    **{f"float{width}": DType(f"f{width}") for width in (16, 32)},
    **{alias: ARITHMETIC[name] for alias, name in (("absf", "abs"), ("fmin", "min"), ("fmax", "max"))},
    "MemorySpace": Namespace("pto.MemorySpace", **_SPACE_NAMES),
    "bytewidth": lambda dtype: isa.itemsize(dtype_name(dtype)),
    "elements_per_vreg": lambda dtype: isa.lanes_per_register(dtype_name(dtype)),
}
TL = by_name(as_logical_bool, logical_not)
SIMULATOR_ONLY = family(
    lambda name, *args: (binary if args[1:] else unary)(name, *args), "sin", "cos", *scalars.LIBRARY
)
