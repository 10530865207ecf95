"""TIR expressions to IR expressions. Each load becomes a `Read` statement ahead of its user."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, cast

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.ir import build, codes, pairs, rounding
from tilelang_pto.ir.expr import Computed, Expr, Var, stamp
from tilelang_pto.ir.stmt import ANYWHERE, Ref, Stmt, loop_var, read
from tilelang_pto.isa import types
from tilelang_pto.tir.layouts import layout_offset
from tilelang_pto.tir.regions import is_vector_code
from tilelang_pto.transform.analysis.legality import out_of_bounds
from tilelang_pto.transform.analysis.points import Nest
from tilelang_pto.transform.frontend import casts, wide
from tilelang_pto.transform.frontend.storage import Storage, code_format, dtype_of, static, strides_of
from tilelang_pto.transform.frontend.wide import Wide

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
} | {"fabs": "abs", "nearbyint": "round", "round_ties_away_from_zero": "round_away"}  # fmt: skip
_PLAIN = (
    tirx.Var,
    tirx.IntImm,
    tirx.Cast,
    tirx.Select,
    tirx.expr.BinaryOpExpr,
    tirx.expr.CmpExpr,
    tirx.expr.LogicalExpr,
)
_PLAIN_CALLS = ("if_then_else", *(name for name in _BITWISE if name not in ("popcount", "clz")))
_INDEX_TYPES = ("int32", "int64", "bool")
_MULTIPLIED_POWERS = 8
_DEFAULT = rounding.Mode()

Value = Expr | Wide


def _is_index_arithmetic(node: Any) -> bool:
    if isinstance(node, tirx.Call):
        return tir.call_name(node).removeprefix("tirx.") in _PLAIN_CALLS and str(node.dtype) in ("int32", "bool")
    return isinstance(node, _PLAIN) and str(node.dtype) in _INDEX_TYPES


def _signed(index: Expr) -> Expr:
    """`index` as `si32`. Unsigned sums are redone in that type, in which an address can be seen to be contiguous."""
    if index.op == "cast" and index.args[0].dtype == "ui32" and index.dtype == "si32":
        return _signed(index.args[0])
    if index.dtype == "ui32" and index.op in ("add", "sub", "mul"):
        return build.op(index.op, *map(_signed, index.args))
    return build.cast(index, "si32")


def high_word(low: Ref) -> Ref:
    return low.but(index=build.add(low.index, 1), reach=low.reach and build.add(low.reach, 1))


class Expressions:
    """Holds the meaning of TIR variables, the current line, and the block that takes the reads."""

    def __init__(self, storage: Storage, span: Span) -> None:
        self.storage = storage
        self.span = span
        self.out: list[Stmt] = []
        self.nest = Nest()
        self.values: dict[Any, Value] = {}
        self.definitions: dict[Any, Any] = {}
        """The TIR behind each name that the region gives, or None for a loop's variable."""
        self.parameters: dict[Var, Any] = {}
        self.vectors: set[Any] = set()
        """The names of hand-written values. The type of one with a single lane does not tell it from a scalar."""
        self._guards = [build.TRUE]
        """The conditions under which the expression being imported is evaluated, each within the one before."""
        self._guard_uses = 0
        self._seen: dict[tuple[Any, Expr], Value] = {}
        """The statement's values, each with the guard that it holds under."""

    @property
    def _guard(self) -> Expr:
        return self._guards[-1]

    def begin_statement(self, span: Span) -> None:
        self.span = span
        self._seen.clear()

    def _known(self, node: Any) -> Value | None:
        for guard in self._guards:
            if (node, guard) in self._seen:
                self._guard_uses += guard is not build.TRUE
                return self._seen[node, guard]
        return None

    def value(self, node: Any) -> Value:
        # A long sum nests to the left. Starting from its far end keeps the recursion shallow.
        chain = [node]
        while type(chain[-1]).__name__ in _BINARY and self._known(chain[-1]) is None:
            chain.append(chain[-1].a)
        for link in reversed(chain):
            uses, found = self._guard_uses, self._known(link)
            if found is None:
                found = self._convert(link)
                if (form := code_format(link)) and isinstance(found, Expr):  # Each operation rounds to its type.
                    found = codes.decode(codes.encode(found, form), form)
                if not isinstance(link, tirx.IntImm):  # As keys, equal integers of different types would be one.
                    self._seen[link, build.TRUE if uses == self._guard_uses else self._guard] = found
                stamp(found.low if isinstance(found, Wide) else found, self.span)
        return cast(Value, found)

    def expr(self, node: Any) -> Expr:
        return self.narrowed(self.value(node))

    def index(self, node: Any) -> Expr:
        """An index. A valid one fits 32 bits, so its low word is enough."""
        value = self.value(node)
        return _signed(value.low if isinstance(value, Wide) else value)

    def count(self, node: Any) -> Expr:
        """An extent. One that is far below 0 must not wrap to a positive word."""
        if self.value(node).lo >= -(2**31):
            return self.index(node)
        return pairs.in_signed_words(self.index(tirx.Max(node, tirx.const(0, node.dtype))))

    def condition(self, node: Any) -> Expr:
        return cast(Expr, self.converted(self.value(node), "bool"))

    def narrowed(self, value: Value) -> Expr:
        if not isinstance(value, Wide):
            return value
        exact = wide.words(value)
        if exact is None:
            raise self.too_wide("this operation")
        return exact[0]

    def too_wide(self, what: str) -> VectorizeError:
        return refusal(
            "64-bit",
            self.span,
            f"{what} does not take 64-bit integers",
            cause="the vector unit has no 64-bit lanes, and we have no form of it on pairs of words",
            fix='write it in int32, with T.cast(value, "int32") on the operands',
        )

    def ref(self, buffer: Any, indices: list[Expr]) -> Ref:
        """The element `buffer[indices]`, once it is clear that nothing proves it out of bounds. Or its low word."""
        storage = self.storage.lookup(buffer, self.span)
        flat, axes = self.index(buffer.elem_offset), []
        for axis, (index, stride) in enumerate(zip(indices, strides_of(buffer, self.span), strict=True)):
            extent = static(buffer.shape[axis], buffer, self.span)
            origin = extent if index.hi < 0 else 0
            index = build.add(index, origin) if origin else index
            outside = self.nest.first_outside(index, extent, self._guard)
            if outside is not None:
                raise out_of_bounds(self.span, storage.name, axis, extent, outside[0] - origin, outside[1])
            if self._guard is build.TRUE:
                self.nest.learn_limit(index, extent)
            flat = build.add(flat, build.mul(index, stride))
            axes.append((index, extent, stride))
        ref = Ref(storage, build.canonical(flat), self.storage.element_type(buffer, self.span))
        ref = self._placed(buffer, ref, axes)
        if buffer.dtype.bits == 64:
            ref = ref.but(index=build.canonical(build.mul(ref.index, 2)), reach=ref.reach and build.mul(ref.reach, 2))
        if not ref.in_bounds:
            self._guard_uses += 1
            ref = ref.but(mask=self._guard)
        return ref

    def _placed(self, buffer: Any, ref: Ref, axes: list[tuple[Expr, int, int]]) -> Ref:
        """`ref` at the address that the layout of `buffer` gives it. An axis is an index, an extent and a stride."""
        layout = self.storage.around.layouts.get(buffer)
        if layout is not None:
            names = [tirx.Var("index", "int32") for _ in axes]
            self.values.update(zip(names, (index for index, _, _ in axes), strict=True))
            offset = buffer.elem_offset + layout_offset(buffer, layout, names)
            return ref.but(index=build.canonical(self.index(offset)))
        reach, counters = ref.index, {var for var, _ in self.nest.loops}
        for index, extent, stride in axes:
            if index.hi - index.lo >= extent and not index.free <= counters:
                reach = build.add(reach, build.mul(build.sub(loop_var(ANYWHERE, extent), index), stride))
        return ref if reach is ref.index else ref.but(reach=build.canonical(reach))

    def load(self, buffer: Any, indices: list[Expr]) -> Value:
        return self.loaded(buffer, self.ref(buffer, indices))

    def loaded(self, buffer: Any, ref: Ref) -> Value:
        """The element of the type of `buffer` that starts at `ref`."""
        first, dtype = read(self.span, ref, self.out), dtype_of(buffer, self.span)
        if types.bits(dtype) == 64:
            return wide.of_pair(pairs.Pair(first, read(self.span, high_word(ref), self.out)), dtype)
        return codes.decode(first, form) if (form := code_format(buffer)) else build.cast(first, dtype)

    @contextlib.contextmanager
    def guarded(self, condition: Expr) -> Iterator[None]:
        """What is imported inside the `with` block is evaluated only where `condition` holds."""
        self._guards.append(build.and_(self._guard, condition))
        try:
            yield
        finally:
            self._guards.pop()

    def _guarded(self, condition: Expr, node: Any) -> Value:
        with self.guarded(condition):
            return self.value(node)

    def _convert(self, node: Any) -> Value:
        kind = type(node).__name__
        if isinstance(node, tirx.Var):
            if node in self.vectors and node.dtype.lanes == 1:
                raise self.unknown(f"the T.vmi value {node.name} inside a scalar expression")
            if node not in self.values:
                self.values[node] = self._outer(node)
            return self.values[node]
        dtype = dtype_of(node, self.span)
        if kind in ("IntImm", "FloatImm"):
            if types.bits(dtype) == 64:
                return wide.const(node.value, dtype)
            return build.const(node.value, dtype)
        if kind in _BINARY:
            operands = (node.b, node.a) if kind in ("GT", "GE") else (node.a, node.b)
            return self._operation(node, _BINARY[kind], *operands)
        if kind in ("And", "Or"):
            first = self.condition(node.a)
            with self.guarded(first if kind == "And" else build.not_(first)):
                return build.op(kind.lower(), first, self.condition(node.b))
        if kind == "Not":
            return build.not_(self.condition(node.a))
        if kind == "Select":
            return self._select(node.condition, node.true_value, node.false_value)
        if kind == "Cast":
            if (
                isinstance(node.value, tirx.FloatImm)
                and node.value.dtype.bits == 64
                and not node.annotations
                and types.is_float(dtype)
            ):
                return build.cast(build.const(node.value.value, "f32"), "f32" if code_format(node) else dtype)
            value, mode = self.value(node.value), casts.cast_mode(node, self.span, self.index)
            if form := code_format(node):
                return codes.decode(self.encoded(value, form, mode), form)
            return self.converted(value, dtype, mode)
        if kind == "Let":
            self.bind(node.var, node.value)
            return self.value(node.body)
        if kind == "BufferLoad":
            if node.predicate is not None:
                raise self.unknown("a load with a predicate")
            if self.storage.is_outer_scalar(node.buffer) and all(isinstance(i, tirx.IntImm) for i in node.indices):
                return self._parameter(node, node.buffer.name, None)
            return self.load(node.buffer, [self.index(index) for index in node.indices])
        if kind == "Call":
            return self._call(node, dtype)
        raise self.unknown(kind)

    def bind(self, var: Any, node: Any) -> None:
        self.values[var], self.definitions[var] = self.value(node), node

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
        if bound is not None and all(map(_is_index_arithmetic, tir.nodes(bound))):
            self.definitions[var] = bound
            return self.value(bound)
        bounds = None
        if var in around.ranges:
            start, extent = around.ranges[var]
            if isinstance(start, tirx.IntImm) and isinstance(extent, tirx.IntImm):
                bounds = int(start), int(start) + int(extent) - 1
            elif isinstance(start, tirx.IntImm) and (var.dtype == "int32" or abs(int(start)) < 2**30):
                bounds = int(start), 2**31 - 1
        value = self._parameter(var, var.name, bounds)
        if around.certain and isinstance(value, Var) and bounds and bounds[0] == 0 and bounds[1] < 2**31 - 1:
            self.nest.loops.insert(0, (value, build.const(bounds[1] + 1)))
        return value

    def _parameter(self, node: Any, name: str, bounds: tuple[int, int] | None) -> Value:
        dtype = dtype_of(node, self.span)
        if form := code_format(node):
            raise self.unknown(f"a {form} from outside the region")
        if types.bits(dtype) < 64:
            return self._scalar(node, name, bounds)
        high = functools.cache(lambda: build.cast(self._scalar(wide.high_word(node), name), "ui32"))
        lo, hi = bounds or types.value_range(dtype)
        whole = Wide(build.ZERO, high, lo, hi, dtype)
        if whole.fits("si32"):
            return whole._replace(low=self._scalar(tirx.Cast("int32", node), name, bounds))
        return whole._replace(low=self._scalar(wide.low_word(node), name))

    def _scalar(self, node: Any, name: str = "scalar", bounds: tuple[int, int] | None = None) -> Expr:
        kind = Computed if isinstance(node, tirx.Var) and node in self.storage.around.bindings else Var
        var = kind(name, dtype_of(node, self.span), 0, bounds)
        self.parameters[var] = node
        return var

    def converted(self, value: Value, dtype: str, mode: rounding.Mode = _DEFAULT) -> Value:
        if types.bits(dtype) == 64:
            if isinstance(value, Wide) or not types.is_float(value.dtype):
                if mode.saturate:
                    raise self.too_wide("a saturating cast")
                return wide.widen(value).as_type(dtype)
            if mode.saturate is False:
                raise self.too_wide("a cast of a float with sat=False")
            x = build.cast(value, "f32")
            x = x if mode.rounding in ("", "rz") else rounding.to_whole(x, mode.rounding)
            return wide.of_pair(pairs.from_float(x, dtype == "si64"), dtype)
        if not isinstance(value, Wide):
            return rounding.convert(value, dtype, mode)
        if types.is_integer(dtype) and not mode.saturate:
            return rounding.convert(value.low, dtype, mode)
        if types.is_integer(dtype) or wide.words(value):
            return rounding.convert(self.narrowed(value), dtype, mode)
        if dtype == "bool":
            return build.not_(pairs.equal(value.pair(), pairs.const(0)))
        return pairs.to_float(value.pair(), value.lo < 0, dtype, mode)

    def encoded(self, value: Value, form: str, mode: rounding.Mode = _DEFAULT) -> Expr:
        def rounded(way: str) -> Expr:
            return cast(Expr, self.converted(value, "f32", rounding.Mode(way)))

        if form != codes.E8M0 or types.is_float(value.dtype) or mode.rounding not in ("rz", "rm", "rp"):
            return codes.encode(rounded(""), form, mode)
        # On its way through float32, the size of a long integer must not round the other way.
        size = build.maximum(rounded("rp"), build.op("neg", rounded("rm"))) if mode.rounding == "rp" else rounded("rz")
        return codes.encode(size, form, mode)

    def _operation(self, node: Any, name: str, *operands: Any) -> Value:
        values = list(map(self.value, operands))
        dtype = values[0].dtype
        name = "truncdiv" if name == "div" and not types.is_float(dtype) else name
        if any(isinstance(value, Wide) for value in values):
            wides = list(map(wide.widen, values))
            return wide.operation(name, wides) or self._in_64_bits(node, name, operands) or wide.on_pairs(name, wides)
        args = cast(list[Expr], values)
        if dtype == "bool" and name not in ("and", "or", "xor", "not", *build.COMPARISONS):
            return build.cast(build.op(name, *(build.cast(arg, "si32") for arg in args)), "bool")
        if types.is_float(dtype) and name in ("floordiv", "floormod", "truncmod"):
            raise self.unknown("a remainder or floor division of floats")
        if name == "sub" and args[0].equals(0) and types.is_integer(dtype):
            return build.op("neg", args[1])
        return build.op(name, *(build.cast(arg, dtype) for arg in args))

    def _in_64_bits(self, node: Any, name: str, operands: tuple[Any, ...]) -> Value | None:
        """Leave to the scalar unit an operation on the kernel's scalars, or their side of a comparison."""
        outside = wide.from_outside(node, self.definitions)
        if outside is not None:
            return self._parameter(outside, "scalar", None)
        if name not in build.COMPARISONS or str(operands[0].dtype) != "int64":
            return None
        inner, moved = wide.widen(build.ZERO), []
        for term, sign in wide.terms(tirx.Sub(*operands), self.definitions):
            outside = wide.from_outside(term, self.definitions)
            if outside is None:
                inner = cast(Wide, wide.operation("add" if sign > 0 else "sub", [inner, wide.widen(self.value(term))]))
            else:
                moved.append((outside, -sign))
        if not inner.fits("si32"):
            return None
        return wide.compare(name, inner.low, wide.bound_of(moved), self._scalar)

    def _select(self, test: Any, if_true: Any, if_false: Any) -> Value:
        condition = self.condition(test)
        a, b = self._guarded(condition, if_true), self._guarded(build.not_(condition), if_false)
        if isinstance(a, Wide) and isinstance(b, Wide):
            return wide.select(condition, a, b)
        return build.select(condition, self.narrowed(a), self.narrowed(b))

    def _call(self, node: Any, dtype: str) -> Value:
        full_name = tir.call_name(node)
        name, args = full_name.rpartition(".")[2].lstrip("_"), list(node.args)
        if is_vector_code(node):
            raise self.unknown(f"{full_name} inside a scalar expression")
        casts.check_attributes(node, tir.callee(node), self.span)
        if name == "if_then_else":
            return self._select(*args)
        if name == "likely":
            return self.value(args[0])
        if name == "infinity":
            return build.const(math.inf, dtype)
        if name == "large_uint_imm":
            number = int(args[1]) << 32 | int(args[0])
            return wide.const(number, dtype) if dtype == "ui64" else build.const(number, dtype)
        if name in _BITWISE:
            return self._operation(node, _BITWISE[name], *args)
        if name == "reinterpret" and types.bits(dtype) == 64:
            return wide.widen(self.value(args[0])).as_type(dtype)
        if name == "reinterpret" and args[0].dtype.bits < 64:
            value = self.expr(args[0])
            value = codes.encode(value, form) if (form := code_format(args[0])) else value
            if form := code_format(node):
                return codes.decode(build.bitcast(value, "ui8"), form)
            value = build.cast(value, "ui8") if value.dtype == "bool" else value
            return build.cast(value, dtype) if dtype == "bool" else build.bitcast(value, dtype)
        if name in _MATHS and types.is_float(dtype):
            return build.op(_MATHS[name], *(build.cast(self.expr(arg), dtype) for arg in args))
        if name in _DERIVED:
            return _DERIVED[name](*map(self.expr, args))
        raise self.unknown(tir.callee(node))


def integer_power(base: Expr, exponent: Expr) -> Expr:
    """A few multiplications in 32 bits. Their errors add up, so a high power of a float is left to `pow`."""
    factor, count = build.cast(base, types.widened(base.dtype)), exponent.attr
    if types.is_float(base.dtype) and not 0 <= count <= _MULTIPLIED_POWERS:
        return build.cast(build.op("pow", factor, count), base.dtype)
    result = build.const(1, factor.dtype)
    for bit in f"{abs(count):b}":
        result = build.mul(build.mul(result, result), factor if bit == "1" else 1)
    return build.cast(build.op("truncdiv", 1, result) if count < 0 else result, base.dtype)


_DERIVED: dict[str, Callable[..., Expr]] = {
    "isnan": lambda x: build.ne(x, x),
    "isinf": lambda x: build.eq(build.op("abs", build.cast(x, "f32")), math.inf),
    "isfinite": lambda x: build.lt(build.op("abs", build.cast(x, "f32")), math.inf),
    "fabs": lambda x: build.op("abs", x),
    "pow_of_int": integer_power,
}
