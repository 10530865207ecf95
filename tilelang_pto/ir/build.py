"""Constructors of expressions. Each returns the simplest exact form that it knows.

Operands of one operation share a dtype; a Python number takes the dtype of the expression beside it.

| Operations | Meaning |
|---|---|
| `add sub mul neg abs min max` | integers wrap; float `min` and `max` propagate NaN |
| `div fma`, and maths such as `exp` | floats |
| `floordiv floormod truncdiv truncmod` | as named; any value where the divisor is 0 |
| `and or xor not shl shr mulhi` | bits, or logic on `bool`; `mulhi` is the high word of a `ui32` product |
| `eq ne lt le select cast bitcast` | only `ne` holds on NaN; casts follow C, and narrow floats as IEEE does |
| rounding to an 8-bit float | saturates, and gives 0 for NaN, unless the cast says otherwise |
| `nearest` | the `si32` nearest an `f32`, ties to even; it saturates as a cast does |
| `encode decode` | between a float and its code in a format of `ir/codes.py` |
| `pack unpack` | between `bf16` lanes and half as many bytes of two 4-bit codes each |
| `split join` | between words and their 16-bit halves, in twice as many lanes |
| `repeat` | each group's value in all its lanes, before any arithmetic on it |
| `keep` | its operand, in a form that nothing folds away |
| `lane first` | the lane number; the mask of the first n lanes |
| `reduce permute interleave deinterleave` | across lanes |
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tilelang_pto.arith.linear import Linear
from tilelang_pto.ir import evaluate
from tilelang_pto.ir.bounds import interval
from tilelang_pto.ir.expr import Expr, Var, intern, lookup, postorder, stamp
from tilelang_pto.ir.linear import fits, linear
from tilelang_pto.isa import types

Operand = Expr | int | float

COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
RESIZING = frozenset({"pack", "unpack", "split", "join", "repeat"})
"""Their attribute is the number of lanes that they give."""
CROSS_LANE = RESIZING | {"reduce", "permute", "interleave", "deinterleave"}
_EXACT = "exact"
_COMMUTATIVE = frozenset({"add", "mul", "min", "max", "and", "or", "xor", "eq", "ne"})
_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "neg", "abs", "min", "max"})
_RING: dict[str, Any] = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")}
_SCALAR_OPS = (evaluate.FOLDABLE - {"abs", "bitcast", "div"}) | {"const", "undef", "keep"}


def _const(value: Any, dtype: str) -> Expr:
    value = types.represent(value, dtype)
    return intern("const", (), dtype, 0, value, (value, value))


_integer_const = functools.lru_cache(4096)(_const)  # Not for floats: a cache takes -0.0 for 0.0.


def const(value: Any, dtype: str = "si32") -> Expr:
    return _integer_const(value, dtype) if isinstance(value, int) else _const(value, dtype)


ZERO, TRUE, FALSE = const(0), const(True, "bool"), const(False, "bool")


def undef(dtype: str) -> Expr:
    """The contents of storage that was never written."""
    return intern("undef", (), dtype, 0, None, types.value_range(dtype))


def lane(lanes: int) -> Expr:
    return intern("lane", (), "si32", lanes, lanes, (0, lanes - 1))


def identity(reduction: str, dtype: str) -> Expr:
    """The value that `reduction` leaves every operand unchanged with."""
    low, high = (-448, 448) if dtype == "f8e4m3" else types.value_range(dtype)  # It has no infinity.
    return const({"add": -0.0, "mul": 1, "max": low, "min": high, "and": -1, "or": 0, "xor": 0}[reduction], dtype)


def _lanes(name: str, args: tuple[Expr, ...], dtype: str, attr: Any) -> int:
    if name == "first" or name in RESIZING:
        return int(attr)
    if name in CROSS_LANE:
        return max(1, args[1].lanes) if name == "permute" else int(attr[-1])
    operands = (arg.dtype for arg in args)
    if name == "cast":
        scalar = dtype == "si32" and not types.is_float(args[0].dtype)
    else:
        scalar = name in _SCALAR_OPS and all(kind in ("si32", "bool") for kind in (dtype, *operands))
    return max(0 if scalar else 1, *(arg.lanes for arg in args))


def make(name: str, args: tuple[Expr, ...], dtype: str, attr: Any = None) -> Expr:
    """The node `name(*args)`, simplified."""
    if name == "cast" and args[0].dtype == dtype:  # Folding it would saturate an 8-bit float.
        return args[0]
    if name in evaluate.FOLDABLE and args[-1].is_const and all(arg.is_const for arg in args):
        if dtype == "si32" and name in _RING:  # Most folds are of addresses, and NumPy is slow on one number.
            return const(_RING[name](*(arg.attr for arg in args)))
        value = evaluate.apply(name, [evaluate.evaluate(arg) for arg in args], dtype, attr).item()
        if name != "bitcast" or not math.isnan(value):  # A constant NaN does not keep its bits.
            return const(value, dtype)
    if name in _COMMUTATIVE and args[0].is_const:
        args = args[::-1]
    if known := lookup(name, args, dtype, attr):  # It exists, so no rule simplifies it.
        return known
    # Arithmetic in an 8-bit float saturates, so not even `-(-x)` is `x`.
    rule = None if types.is_float8(dtype) and name in _ARITHMETIC else _RULES.get(name)
    simpler = rule(name, dtype, attr, *args) if rule else None
    if simpler is not None:
        return simpler
    low, high = interval(name, args, dtype)
    if low == high:
        return const(low, dtype)
    return intern(name, args, dtype, _lanes(name, args, dtype, attr), attr, (low, high))


def _typed(operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    first, last = operands[0], operands[-1]
    if isinstance(first, Expr) and len(operands) == 2:
        return first, last if isinstance(last, Expr) else const(last, first.dtype)
    dtype = next((x.dtype for x in operands if isinstance(x, Expr)), "si32")
    return tuple(x if isinstance(x, Expr) else const(x, dtype) for x in operands)


def op(name: str, *operands: Operand) -> Expr:
    """A lane-wise operation whose operands share one dtype."""
    args = _typed(operands)
    return make(name, args, "bool" if name in COMPARISONS else args[0].dtype)


def _binary(name: str) -> Callable[[Operand, Operand], Expr]:
    return lambda a, b: op(name, a, b)


add, sub, mul, div = map(_binary, ("add", "sub", "mul", "div"))
floordiv, floormod, minimum, maximum = map(_binary, ("floordiv", "floormod", "min", "max"))
and_, or_, xor, shl, shr = map(_binary, ("and", "or", "xor", "shl", "shr"))
eq, ne, lt, le = map(_binary, ("eq", "ne", "lt", "le"))


def not_(value: Expr) -> Expr:
    return op("not", value)


def clamp(value: Expr, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(value, low), high)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    arms = _typed((if_true, if_false))
    return make("select", (condition, *arms), arms[0].dtype)


def cast(value: Expr, dtype: str, saturate: bool = True) -> Expr:
    """`saturate` matters only for an 8-bit float. Turn it off to take back a value that was merely widened."""
    if dtype == "bf16" and types.is_integer(value.dtype) and max(-value.lo, value.hi) > 2**24:
        # The way is through f32, which must not round first: the low byte is folded into the bit above it.
        odd = and_(or_(value, add(and_(value, 255), 255)), -256)
        value = select(or_(lt(2**24, value), lt(value, max(value.lo, -(2**24)))), odd, value)
    return make("cast", (value,), dtype, evaluate.NO_SATURATION if types.is_float8(dtype) and not saturate else None)


def exact_cast(value: Expr, dtype: str) -> Expr:
    """A cast that is known to round nothing."""
    return make("cast", (value,), dtype, _EXACT)


def is_exact_cast(node: Expr) -> bool:
    return node.op == "cast" and node.attr == _EXACT


def saturates(node: Expr) -> bool:
    """Whether `node` is a saturating cast to an 8-bit float."""
    return node.op == "cast" and types.is_float8(node.dtype) and node.attr is None


def bitcast(value: Expr, dtype: str) -> Expr:
    return make("bitcast", (value,), dtype)


def first(count: Expr, lanes: int) -> Expr:
    """True in the lanes below `count`."""
    return make("first", (count,), "bool", lanes)


def reduce(reduction: str, value: Expr, mask: Expr, lanes: int, groups: int = 1) -> Expr:
    """`reduction` over the lanes of each group where `mask` holds, in any order."""
    return make("reduce", (value, mask), value.dtype, (reduction, lanes, groups))


def permute(value: Expr, index: Expr) -> Expr:
    """Lane `index` of a 64-lane value; any value where `index` is no lane."""
    return make("permute", (value, index), value.dtype)


def shuffle(name: str, a: Expr, b: Expr, part: int) -> Expr:
    """Result `part` (0 or 1) of `interleave` or `deinterleave` on two values of 64 lanes or more."""
    return make(name, (a, b), a.dtype, (part, max(a.lanes, b.lanes, types.LANES)))


def rebuild(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """`node` on other operands."""
    if args == node.args:
        return node
    return stamp(make(node.op, args, node.dtype, node.attr), node.span)


class Substitution:
    """Replaces variables, or nodes on them, and remembers what it has rebuilt. Bind each before its first use."""

    def __init__(self, bindings: Mapping[Any, Expr] | None = None) -> None:
        self._done: dict[Expr, Expr] = dict((bindings or {}).items())

    def bind(self, var: Var, value: Expr) -> None:
        self._done[var] = value

    def __call__(self, root: Expr) -> Expr:
        done = self._done
        if not root.free:
            return root
        if root not in done:
            for node in postorder([root], done):
                done[node] = rebuild(node, tuple([done[arg] for arg in node.args]))
        return done[root]


def at_lanes(root: Expr, lanes: int, index: Expr) -> Expr:
    """An integer that is arithmetic on `lane(lanes)`, with `index` for the lane."""
    done = {lane(lanes): index}
    for node in postorder([root], done):
        done[node] = rebuild(node, tuple(done[arg] for arg in node.args))
    return done[root]


def from_linear(form: Linear[Expr]) -> Expr:
    """The expression of `form`, with the terms that vary least added first so that their sum can be hoisted."""
    total = ZERO
    terms = sorted(form.terms.items(), key=lambda term: max((var.order for var in term[0].free), default=-1))
    for atom, coefficient in terms:
        if coefficient < 0 and total is not ZERO:
            total = sub(total, mul(atom, -coefficient))
        else:
            total = add(total, mul(atom, coefficient))
    return add(total, form.const)


def address_form(index: Expr) -> Linear[Expr]:
    """`linear(index)`, with each `x // c * c + x % c` put back together."""
    form = linear(index)
    for _ in range(len(form.terms) * 2):
        for atom, coefficient in form.terms.items():
            if atom.op == "floormod" and atom.args[1].is_const and atom.args[1].attr > 0:
                whole = linear(atom.args[0]).plus(linear(floordiv(*atom.args)), -atom.args[1].attr)
                merged = form.plus(whole - linear(atom), coefficient)
                if _divisions(merged) < _divisions(form) - 1:
                    form = merged
                    break
        else:
            break
    return form


def _divisions(form: Linear[Expr]) -> int:
    return sum(node.op in ("floordiv", "floormod") for atom in form.terms for node in postorder([atom]))


def canonical(index: Expr) -> Expr:
    """The standard spelling of an integer expression."""
    return from_linear(address_form(index)) if index.args and index.dtype == "si32" else index


def _is_negative_zero(node: Expr) -> bool:
    return node.equals(0) and math.copysign(1, node.attr) < 0


def _add(name: str, dtype: str, attr: Any, a: Expr, b: Expr) -> Expr | None:
    if types.is_float(dtype):
        if _is_negative_zero(b):
            return a
    elif b.equals(0):
        return a
    elif b.is_const and a.op == "add" and a.args[1].is_const:
        return add(a.args[0], add(a.args[1], b))
    return sub(a, b.args[0]) if b.op == "neg" else None


def _sub(name: str, dtype: str, attr: Any, a: Expr, b: Expr) -> Expr | None:
    if b.is_const:
        return add(a, op("neg", b))
    if b.op == "neg":
        return add(a, b.args[0])
    return const(0, dtype) if a is b and types.is_integer(dtype) else None


def _mul(name: str, dtype: str, attr: Any, a: Expr, b: Expr) -> Expr | None:
    if b.equals(1):
        return a
    if b.equals(-1):
        return op("neg", a)
    if b.is_const and a.op == "neg":
        return mul(a.args[0], op("neg", b))
    if types.is_integer(dtype) and b.is_const and a.op == "mul" and a.args[1].is_const:
        return mul(a.args[0], mul(a.args[1], b))
    return None


def _div(name: str, dtype: str, attr: Any, a: Expr, b: Expr) -> Expr | None:
    exact = b.is_const and abs(math.frexp(b.attr)[0]) == 0.5 and types.represent(1 / b.attr, dtype) == 1 / b.attr
    return mul(a, 1 / b.attr) if exact else None


def _unary(name: str, dtype: str, attr: Any, a: Expr) -> Expr | None:
    if name == "abs":
        if a.op in ("neg", "abs"):
            return op("abs", a.args[0])
        return a if types.is_integer(dtype) and a.lo >= 0 else None
    if a.op == name:
        return a.args[0]
    if name == "not" and a.op in COMPARISONS and (a.op in ("eq", "ne") or not types.is_float(a.args[0].dtype)):
        return op({"eq": "ne", "ne": "eq", "lt": "le", "le": "lt"}[a.op], *a.args[::-1])
    return None


def _difference(a: Expr, b: Expr) -> tuple[Any, Any]:
    """Bounds of `a - b`."""
    if a.dtype == "si32":
        left, right = linear(a), linear(b)
        if left.terms.keys() & right.terms.keys() and fits(left) and fits(right):
            return (left - right).bounds()
    return a.lo - b.hi, a.hi - b.lo


def _extremum(name: str, dtype: str, attr: Any, a: Expr, b: Expr) -> Expr | None:
    if a is b or (b.is_const and b.attr == types.value_range(dtype)[name == "min"]):
        return a
    if not types.is_float(dtype):
        low, high = _difference(a, b)
        if high <= 0 or low >= 0:
            return a if (high <= 0) == (name == "min") else b
    elif name == "max":
        for x, y in ((a, b), (b, a)):
            if y.op == "neg" and y.args[0] is x:
                return op("abs", x)
        if b.is_const and b.attr <= 0 and _never_negative(a):
            return a
    if b.is_const and a.op == name and a.args[1].is_const:
        return op(name, a.args[0], op(name, a.args[1], b))
    if b.is_const and a.op == name and any(arg.op == name and arg.args[1] is b for arg in a.args):
        return a  # One operand has met this limit already.
    return None


def _never_negative(value: Expr) -> bool:
    while value.op == "reduce" and value.args[1] is TRUE:
        value = value.args[0]
    return value.op == "abs"


def _compare(name: str, dtype: str, attr: Any, a: Expr, b: Expr) -> Expr | None:
    if a.dtype == "bool":
        return op(name, cast(a, "si32"), cast(b, "si32"))
    if types.is_float(a.dtype):
        return None
    low, high = _difference(a, b)
    if name in ("eq", "ne"):
        if low > 0 or high < 0 or low == high:
            return const((low == high == 0) == (name == "eq"), "bool")
        if b.is_const and a.op == "select" and a.args[1].is_const and a.args[2].is_const:
            return select(a.args[0], op(name, a.args[1], b), op(name, a.args[2], b))
        return None
    margin = int(name == "le")
    if high < margin or low >= margin:
        return const(high < margin, "bool")
    if a.dtype == "si32" and max(a.lanes, b.lanes) >= types.LANES and fits(linear(a)) and fits(linear(b)):
        # `lane + s < t` is a prefix mask, which takes one predicate instruction and no compare.
        lanes = max(a.lanes, b.lanes)
        rest = linear(b) - linear(a) + linear(lane(lanes)) + margin
        if fits(rest) and all(atom.lanes == 0 for atom in rest.terms):
            return first(from_linear(rest), lanes)
    return None


def _first(name: str, dtype: str, attr: Any, count: Expr) -> Expr | None:
    if count.lanes:
        return lt(lane(attr), count)
    return TRUE if count.lo >= attr else FALSE if count.hi <= 0 else None


def _logic(name: str, dtype: str, attr: Any, a: Expr, b: Expr) -> Expr | None:
    ones = const(-1, dtype)
    if b.equals(0):
        return b if name == "and" else a
    if b is ones:
        return {"and": a, "or": b, "xor": not_(a)}[name]
    if a is b:
        return const(0, dtype) if name == "xor" else a
    if dtype != "bool":
        covered = name == "and" and b.is_const and b.attr & (b.attr + 1) == 0 and a.lo >= 0 and a.hi <= b.attr
        return a if covered else None
    if name == "xor":
        return None
    if (a.op == "not" and a.args[0] is b) or (b.op == "not" and b.args[0] is a):
        return const(name == "or", "bool")
    if a.op == b.op == "first" and a.attr == b.attr:
        return first(op("min" if name == "and" else "max", a.args[0], b.args[0]), a.attr)
    return a if a.op == name and b in a.args else None


def _shift(name: str, dtype: str, attr: Any, a: Expr, b: Expr) -> Expr | None:
    if name == "shl" and a.op == "shr" and a.args[1] is b and b.is_const and 0 < b.attr < types.bits(dtype):
        return and_(a.args[0], -1 << b.attr)
    return a if b.equals(0) else None


def _select(name: str, dtype: str, attr: Any, condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if condition.is_const:
        return a if condition.attr else b
    if a is b or b.op == "undef":
        return a
    if a.op == "undef":
        return b
    if condition.op == "not":
        return select(condition.args[0], b, a)
    if a.op == "select" and a.args[0] is condition:
        return select(condition, a.args[1], b)
    if b.op == "select" and b.args[0] is condition:
        return select(condition, a, b.args[2])
    if dtype == "bool":
        if a is TRUE or b is FALSE:
            return or_(condition, b) if a is TRUE else and_(condition, a)
        return or_(and_(condition, a), and_(not_(condition), b))
    return None


def _cast(name: str, dtype: str, attr: Any, a: Expr) -> Expr | None:
    if a.op == "undef":
        return undef(dtype)
    if dtype == "bool":
        return ne(a, 0)
    if a.dtype == "bool":
        return select(a, const(1, dtype), 0)
    if a.op == "reduce" and (a.dtype, dtype, a.attr[0], a.attr[2]) == ("ui16", "ui32", "max", 1):
        return make("reduce", (cast(a.args[0], dtype), a.args[1]), dtype, a.attr)  # One narrow lane cannot be widened.
    if a.op == "cast":
        source = a.args[0].dtype
        same_bits = (
            types.is_integer(source) and types.is_integer(dtype) and types.itemsize(source) == types.itemsize(dtype)
        )
        kept_bits = same_bits and types.is_integer(a.dtype) and types.itemsize(a.dtype) >= types.itemsize(dtype)
        unchanged = not types.is_float8(dtype) or attr == evaluate.NO_SATURATION or saturates(a.args[0])
        if kept_bits or (source == dtype and a.dtype == types.widened(dtype) and unchanged):
            return cast(a.args[0], dtype)
    return None


def _bitcast(name: str, dtype: str, attr: Any, a: Expr) -> Expr | None:
    if a.dtype == dtype:
        return a
    if types.is_integer(dtype) and types.is_integer(a.dtype):
        return cast(a, dtype)
    return bitcast(a.args[0], dtype) if a.op == "bitcast" else None


def _divide(name: str, dtype: str, attr: Any, a: Expr, b: Expr) -> Expr | None:
    """Take multiples of a constant divisor out of a sum that cannot wrap."""
    if not types.is_integer(dtype):
        return None
    if name.startswith("trunc"):
        return op("floor" + name[5:], a, b) if a.lo >= 0 and b.lo >= 0 else None
    if not b.is_const or b.attr <= 0:
        return None
    divisor, quotient = b.attr, name == "floordiv"
    if divisor == 1:
        return a if quotient else const(0, dtype)
    if a.lo // divisor == a.hi // divisor:
        return const(a.lo // divisor, dtype) if quotient else sub(a, a.lo // divisor * divisor)
    if dtype != "si32":
        return None
    if a.op == "floordiv" and quotient and a.args[1].is_const and 0 < a.args[1].attr * divisor < 2**31:
        return floordiv(a.args[0], a.args[1].attr * divisor)
    form = linear(a)
    wraps_harmlessly = not quotient and divisor & (divisor - 1) == 0
    if not (fits(form) or wraps_harmlessly):
        return None
    whole, rest = form.divide(divisor)
    if (whole.terms or whole.const) and (fits(rest) or wraps_harmlessly):
        part = op(name, from_linear(rest), b)
        return add(from_linear(whole), part) if quotient else part
    for unit in sorted({math.gcd(value, divisor) for value in form.terms.values()} - {1}, reverse=True):
        # (unit * high + low) // (unit * n) is high // n when 0 <= low < unit.
        high, low = form.divide(unit)
        if low.bounds()[0] >= 0 and low.bounds()[1] < unit:
            part = op(name, from_linear(high), divisor // unit)
            return part if quotient else add(mul(part, unit), from_linear(low))
    return None


def _coding(name: str, dtype: str, attr: Any, a: Expr) -> Expr | None:
    if name == "decode":
        return a.args[0] if a.op == "encode" and a.attr == attr and a.args[0].op == "unpack" else None
    if a.op == "cast" and (a.dtype, a.args[0].dtype) == ("f32", "bf16"):
        return make(name, a.args, dtype, attr)
    return a.args[0] if a.op == "decode" and a.attr == attr else None


def _reduce(name: str, dtype: str, attr: Any, value: Expr, mask: Expr) -> Expr | None:
    neutral = identity(attr[0], dtype)
    if value is neutral or mask is FALSE:
        return neutral
    # A narrow type is reduced in 32 bits, where an empty mask gives the identity of the wide type.
    if (
        value.op == "select"
        and value.args[2] is neutral
        and identity(attr[0], types.widened(dtype)).equals(neutral.attr)
    ):
        return make(name, (value.args[1], and_(mask, value.args[0])), dtype, attr)
    return None


def _permute(name: str, dtype: str, attr: Any, value: Expr, index: Expr) -> Expr | None:
    if value.lanes <= 1 or index is lane(types.LANES):
        return value
    if dtype == "bool":
        return lt(index, value.args[0]) if value.op == "first" else ne(permute(cast(value, "si32"), index), 0)
    return None


def _shuffle(name: str, dtype: str, attr: Any, a: Expr, b: Expr) -> Expr | None:
    if a is b and a.lanes <= 1:
        return a
    inverse = "deinterleave" if name == "interleave" else "interleave"
    if a.op == b.op == inverse and a.args == b.args and (a.attr[0], b.attr[0]) == (0, 1):
        return a.args[attr[0]]
    return None


_RULES: dict[str, Callable[..., Expr | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "first": _first,
    "select": _select,
    "cast": _cast,
    "bitcast": _bitcast,
    "reduce": _reduce,
    "permute": _permute,
    **dict.fromkeys(("neg", "not", "abs"), _unary),
    **dict.fromkeys(("encode", "decode"), _coding),
    **dict.fromkeys(("min", "max"), _extremum),
    **dict.fromkeys(COMPARISONS, _compare),
    **dict.fromkeys(("and", "or", "xor"), _logic),
    **dict.fromkeys(("shl", "shr"), _shift),
    **dict.fromkeys(("floordiv", "floormod", "truncdiv", "truncmod"), _divide),
    **dict.fromkeys(("interleave", "deinterleave"), _shuffle),
}
