"""TIR expressions to IR expressions. Each load becomes a `Read` statement ahead of its user."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from tvm import tirx

from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.ir import build, types
from tilelang_pto.ir.bounds import exact_interval
from tilelang_pto.ir.expr import Expr, Var, stamp
from tilelang_pto.ir.stmt import Ref, Stmt, read
from tilelang_pto.transform.analysis.points import Nest
from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.frontend.storage import Storage, static, strides_of

_BINARY = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Mod": "truncmod", "FloorDiv": "floordiv",
    "FloorMod": "floormod", "Min": "min", "Max": "max", "EQ": "eq", "NE": "ne", "LT": "lt", "LE": "le",
    "GT": "lt", "GE": "le",
}  # fmt: skip
_BITWISE = {
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "bitwise_not": "not", "shift_left": "shl",
    "shift_right": "shr", "popcount": "popcount", "clz": "clz",
}  # fmt: skip
_MATHS = {
    name: name
    for name in (
        "exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "pow", "sigmoid", "tanh", "erf",
        "sin", "cos", "floor", "ceil", "round", "trunc", "copysign",
    )
} | {"fabs": "abs", "nearbyint": "round"}  # fmt: skip
_RING = ("add", "sub", "mul", "and", "or", "xor", "not", "select")


class Wide(NamedTuple):
    """A 64-bit integer, known by its low word and its bounds."""

    low: Expr
    lo: int
    hi: int
    dtype: str = "si64"


Value = Expr | Wide


class Expressions:
    """Holds the meaning of TIR variables, the current line, and the block that takes the reads."""

    def __init__(self, storage: Storage, span: Span) -> None:
        self.storage = storage
        self.span = span
        self.out: list[Stmt] = []
        self.nest = Nest()
        self.values: dict[Any, Value] = {}
        self.parameters: dict[Var, Any] = {}
        self._guard = build.TRUE
        self._seen: dict[tuple[Any, Expr], Value] = {}

    def begin_statement(self, span: Span) -> None:
        self.span = span
        self._seen.clear()

    def value(self, node: Any) -> Value:
        key = (node, self._guard)
        if key not in self._seen:
            self._seen[key] = found = self._convert(node)
            stamp(found.low if isinstance(found, Wide) else found, self.span)
        return self._seen[key]

    def expr(self, node: Any) -> Expr:
        return self.narrowed(self.value(node))

    def index(self, node: Any) -> Expr:
        """An index or extent. A valid one fits 32 bits, so its low word is enough."""
        value = self.value(node)
        return build.cast(value.low if isinstance(value, Wide) else value, "si32")

    def condition(self, node: Any) -> Expr:
        return build.cast(self.expr(node), "bool")

    def narrowed(self, value: Value) -> Expr:
        if not isinstance(value, Wide):
            return value
        if value.lo < -(2**31) or value.hi >= 2**31:
            raise self._too_wide()
        return value.low

    def _too_wide(self) -> VectorizeError:
        return refusal(
            "64-bit",
            self.span,
            "this 64-bit value may not fit 32 bits",
            cause="the vector unit has no 64-bit lanes, so only arithmetic that provably fits is narrowed",
            fix='compute in int32, for example with T.cast(value, "int32") on the operands',
        )

    def ref(self, buffer: Any, indices: list[Expr]) -> Ref:
        """The element `buffer[indices]`, once it is clear that nothing proves it out of bounds."""
        storage = self.storage.lookup(buffer, self.span)
        flat = self.index(buffer.elem_offset)
        for axis, (index, stride) in enumerate(zip(indices, strides_of(buffer, self.span), strict=True)):
            extent = static(buffer.shape[axis], buffer, self.span)
            if index.hi < 0:
                index = build.add(index, extent)
            outside = self.nest.first_outside(index, extent, self._guard)
            if outside is not None:
                raise refusal(
                    "out-of-bounds",
                    self.span,
                    f"index {outside[0]} is outside axis {axis} of {storage.name}, which has {extent} elements",
                    cause=f"the access is reached{outside[1]}",
                    fix=f"shorten the loop, guard the access with an if, or enlarge {storage.name}",
                )
            if self._guard is build.TRUE:
                self.nest.learn_limit(index, extent)
            flat = build.add(flat, build.mul(index, stride))
        ref = Ref(storage, build.canonical(flat), self.storage.element_type(buffer, self.span))
        return ref if ref.in_bounds else ref.but(mask=self._guard)

    def load(self, buffer: Any, indices: list[Expr]) -> Expr:
        return build.cast(read(self.span, self.ref(buffer, indices), self.out), tir.dtype_of(buffer, self.span))

    def _guarded(self, condition: Expr, node: Any) -> Value:
        outer = self._guard
        self._guard = build.and_(outer, condition)
        try:
            return self.value(node)
        finally:
            self._guard = outer

    def _convert(self, node: Any) -> Value:
        kind = type(node).__name__
        if isinstance(node, tirx.Var):
            if node not in self.values:
                self.values[node] = self._outer(node)
            return self.values[node]
        dtype = tir.dtype_of(node, self.span)
        if kind in ("IntImm", "FloatImm"):
            if types.bits_of(dtype) == 64:
                return Wide(build.const(node.value), node.value, node.value)
            return build.const(node.value, dtype)
        if kind in _BINARY:
            a, b = self.value(node.a), self.value(node.b)
            return self._operation(_BINARY[kind], *((b, a) if kind in ("GT", "GE") else (a, b)))
        if kind in ("And", "Or"):
            first = self.condition(node.a)
            second = self._guarded(first if kind == "And" else build.not_(first), node.b)
            return build.op(kind.lower(), first, build.cast(self.narrowed(second), "bool"))
        if kind == "Not":
            return build.not_(self.condition(node.a))
        if kind == "Select":
            return self._select(node.condition, node.true_value, node.false_value)
        if kind == "Cast":
            if isinstance(node.value, tirx.FloatImm) and types.is_float(dtype):
                return build.const(node.value.value, dtype)
            return self.converted(self.value(node.value), dtype)
        if kind == "Let":
            self.values[node.var] = self.value(node.value)
            return self.value(node.body)
        if kind == "BufferLoad":
            if self.storage.is_outer_scalar(node.buffer) and all(isinstance(i, tirx.IntImm) for i in node.indices):
                return self._parameter(node, node.buffer.name, None)
            return self.load(node.buffer, [self.index(index) for index in node.indices])
        if kind == "Call":
            return self._call(node, dtype)
        raise self.unknown(kind)

    def unknown(self, what: str) -> VectorizeError:
        return refusal(
            "unknown-call",
            self.span,
            f"{what} has no vector form",
            cause="it is not among the operations that T.SimdVF supports",
            fix="write it with the operations of docs/language.md, or move it to a T.SimtVF region",
        )

    def _outer(self, var: Any) -> Value:
        """A scalar of the kernel. Integer arithmetic on such scalars is taken in, to know its bounds and alignment."""
        around = self.storage.around
        bound = around.bindings.get(var)
        plain = (tirx.Var, tirx.IntImm, tirx.Add, tirx.Sub, tirx.Mul, tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max)
        if bound is not None and all(isinstance(n, plain) and str(n.dtype) == "int32" for n in tir.nodes(bound)):
            return self.value(bound)
        bounds = None
        if var in around.ranges:
            start, extent = around.ranges[var]
            if isinstance(start, tirx.IntImm):
                bounds = int(start), int(start) + int(extent) - 1 if isinstance(extent, tirx.IntImm) else 2**31 - 1
        return self._parameter(var, var.name, bounds)

    def _parameter(self, node: Any, name: str, bounds: tuple[int, int] | None) -> Value:
        dtype = tir.dtype_of(node, self.span)
        wide = types.bits_of(dtype) == 64
        var = Var(name, "si32" if wide else dtype, 0, bounds)
        self.parameters[var] = tirx.Cast("int32", node) if wide else node
        return Wide(var, *(bounds or types.value_range(dtype))) if wide else var

    def converted(self, value: Value, dtype: str) -> Value:
        if types.bits_of(dtype) == 64:
            if isinstance(value, Wide):
                return value if dtype == "si64" or value.lo >= 0 else Wide(value.low, 0, 2**64 - 1)
            if types.is_float(value.dtype):
                raise self._too_wide()
            return self.converted(Wide(build.cast(value, "si32"), int(value.lo), int(value.hi)), dtype)
        if isinstance(value, Wide):
            value = value.low if types.is_int(dtype) else self.narrowed(value)
        return build.cast(value, dtype)

    def _operation(self, name: str, *operands: Value) -> Value:
        if any(isinstance(operand, Wide) for operand in operands):
            return self._wide_operation(name, [cast(Wide, self.converted(operand, "si64")) for operand in operands])
        args = cast(tuple[Expr, ...], operands)
        dtype = args[0].dtype
        if dtype == "bool" and name not in ("and", "or", "xor", "not", *build.COMPARISONS):
            return build.cast(build.op(name, *(build.cast(arg, "si32") for arg in args)), "bool")
        if types.is_float(dtype) and name in ("floordiv", "floormod", "truncmod"):
            raise self.unknown("a remainder or floor division of floats")
        if name == "sub" and args[0].equals(0) and types.is_int(dtype):
            return build.op("neg", args[1])
        name = "truncdiv" if name == "div" and types.is_int(dtype) else name
        return build.op(name, *(build.cast(arg, dtype) for arg in args))

    def _wide_operation(self, name: str, operands: list[Wide]) -> Value:
        name = "truncdiv" if name == "div" else name
        low_word_suffices = name in _RING or (name == "shl" and operands[1].lo >= 0 and operands[1].hi < 32)
        words = [operand.low if low_word_suffices else self.narrowed(operand) for operand in operands]
        if name in ("shl", "shr") and not low_word_suffices:
            if name == "shl":
                raise self._too_wide()
            words[1] = build.minimum(words[1], 31)
        low = build.op(name, *words)
        if name in build.COMPARISONS:
            return low
        exact = exact_interval(name, cast(Any, tuple(operands)))
        return Wide(low, *(exact or (types.value_range("si64") if low_word_suffices else (low.lo, low.hi))))

    def _select(self, test: Any, if_true: Any, if_false: Any) -> Value:
        condition = self.condition(test)
        a, b = self._guarded(condition, if_true), self._guarded(build.not_(condition), if_false)
        if isinstance(a, Wide) and isinstance(b, Wide):
            return Wide(build.select(condition, a.low, b.low), min(a.lo, b.lo), max(a.hi, b.hi))
        return build.select(condition, self.narrowed(a), self.narrowed(b))

    def _call(self, node: Any, dtype: str) -> Value:
        full_name = tir.call_name(node)
        name, args = full_name.rpartition(".")[2].lstrip("_"), list(node.args)
        if tir.is_vector_code(node):
            raise self.unknown(f"{full_name} inside a scalar expression")
        if name == "if_then_else":
            return self._select(*args)
        if name == "likely":
            return self.value(args[0])
        if name == "infinity":
            return build.const(math.inf, dtype)
        if name == "large_uint_imm":
            return build.const(int(args[0]), dtype) if types.bits_of(dtype) <= 32 else Wide(build.ZERO, 0, 2**64 - 1)
        if name in _BITWISE:
            return self._operation(_BITWISE[name], *map(self.value, args))
        if name == "reinterpret" and 64 not in (types.bits_of(dtype), args[0].dtype.bits):
            value = self.expr(args[0])
            value = build.cast(value, "ui8") if value.dtype == "bool" else value
            return build.cast(value, dtype) if dtype == "bool" else build.bitcast(value, dtype)
        if name in _MATHS and types.is_float(dtype):
            return build.op(_MATHS[name], *(build.cast(self.expr(arg), dtype) for arg in args))
        if name in _DERIVED:
            return _DERIVED[name](*map(self.expr, args))
        if name == "call_extern" or name == "call_pure_extern":
            raise self.unknown(f"the external function {args[0].value}")
        raise self.unknown(f"T.{name}")


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """Repeated multiplication, in 32 bits."""
    wide = build.cast(base, types.widened(base.dtype))
    result = build.const(1, wide.dtype)
    for _ in range(abs(exponent.attr)):
        result = build.mul(result, wide)
    return build.cast(build.div(1, result) if exponent.attr < 0 else result, base.dtype)


_DERIVED: dict[str, Callable[..., Expr]] = {
    "isnan": lambda x: build.ne(x, x),
    "isinf": lambda x: build.eq(build.op("abs", build.cast(x, "f32")), math.inf),
    "isfinite": lambda x: build.lt(build.op("abs", build.cast(x, "f32")), math.inf),
    "fabs": lambda x: build.op("abs", x),
    "pow_of_int": _integer_power,
}
