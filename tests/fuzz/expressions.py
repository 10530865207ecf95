"""Typed scalar expressions whose value is exact: no maths that is allowed an error."""

import numpy as np

from tests.fuzz import addresses
from tests.fuzz.draft import FLOAT8, FLOATS, INTEGERS

NAN_TESTS = (
    "T.isnan({})",
    "T.isinf({})",
    "T.isfinite({})",
    "({0} != {0})",
    "({0} == {0})",
    "(not ({} < 1.0))",
    "({} != 1.0)",
)


def convert(text, source, target):
    return text if source == target else f'T.cast({text}, "{target}")'


def hinted_cast(k, dtype, depth):
    """A cast of a float to a narrower one, with a rounding mode, a choice of saturation, or both."""
    source = k.pick(("float32",) * 3 + FLOATS[1:]) if dtype in FLOAT8 else "float32"
    hints = [f', round="{k.pick(("rz", "rn", "rp", "rm"))}"', f", sat={k.chance(25)}"]
    value = expression(k, source, depth)
    if k.chance(10):
        hints[0] = f', round="rs", rbits={expression(k, "uint32", 0)}'
    return f'T.cast({value}, "{dtype}"{k.pick((*hints, "".join(hints)))})'


def overflowing(k):
    """An int32 that wraps. It is made of the core index, parameters and counters, so it is often uniform."""
    sources = ["bx", "step", "huge", *(c.text for c in addresses.counters(k) * 2)]
    source = k.pick(sources)
    if source in ("step", "huge"):
        k.scalar(source, "int32", 3 if source == "step" else k.pick((2**31 - 1, -(2**31), 1 << 30, -1234567891)))
    forms = ("({} * 1103515245 + 1234567891)", "({} + 2147483646)", "(({} + 1) << 30)", "(-2147483647 - {})")
    return k.pick((*forms, "(({0} + 46341) * ({0} + 46341))", "(({} + 2) * 1073741824)")).format(source)


def wrapped(k):
    """A use of an overflowing int32 whose result shows whether it wrapped."""
    forms = ("({} % 1000)", "T.max({}, 0)", "({} // 4)", "({} >> 7)", "T.if_then_else({} < 0, 1, 2)", "T.abs({})", "{}")
    return k.pick((*forms, "T.truncmod({}, 7)", 'T.cast(T.cast({}, "int16"), "int32")')).format(overflowing(k))


def literal(value, dtype):
    return f"{value}" if dtype in ("float32", "int32") else f'T.cast({value}, "{dtype}")'


def constant(k, dtype):
    if dtype == "bool":
        return k.pick(("T.bool(True)", "T.bool(False)"))
    if dtype in INTEGERS:
        return literal(k.pick((1, 2, 3, 0, 7, 100) + (() if dtype.startswith("u") else (-1, -5))), dtype)
    return literal(k.pick((1.0, 2.0, 0.5, 0.0, -1.0, 3.0, -0.25, 1.5)), dtype)


def leaf(k, dtype):
    names = [name for name in k.names if not name.extent]
    counters = addresses.counters(k)
    kinds = {"load": 12, "name": 8 * bool(names), "counter": 2 * bool(counters), "parameter": 1}
    kind = k.weighted({**kinds, "wrapped": k.favour("overflow", 1)})
    if kind == "wrapped":
        return convert(wrapped(k), "int32", dtype)
    if kind == "load":
        return convert(*addresses.load(k, dtype), dtype)
    if kind == "parameter":
        if dtype in FLOATS:
            return convert(k.scalar("alpha", "float32", 1.5), "float32", dtype)
        return convert(k.pick((k.scalar("step", "int32", 3), "bx")), "int32", dtype)
    name = k.pick((names if kind == "name" else counters)[::-1])
    return convert(name.text, name.dtype, dtype)


def expression(k, dtype, depth=2):
    return k.unit(lambda: _expression(k, dtype, depth))


def _expression(k, dtype, depth):
    if dtype == "bool":
        return condition(k, depth - 1)
    if dtype in FLOAT8 + FLOATS[1:] and k.chance(50 if dtype in FLOAT8 else k.favour("rounding", 5)):
        return hinted_cast(k, dtype, depth - 1)
    if dtype in FLOAT8:
        return convert(expression(k, "float32", depth), "float32", dtype)
    if depth <= 0 or not k.chance(75):
        return leaf(k, dtype)

    def inner():
        return expression(k, dtype, depth - 1)

    def second():
        return inner() if k.chance(65) else constant(k, dtype)

    kind = k.weighted({"arithmetic": 9, "order": 2, "choice": 2, "cast": 1, "sign": 1, "special": 4})
    if dtype in FLOATS and k.chance(k.favour("nan", 5)):  # Each of these is zero unless its operand is not finite.
        return k.pick(("({0} * {1})", "({1} * {0})", "({0} - {0})")).format(inner(), literal(0.0, dtype))
    if kind == "arithmetic":
        return f"({inner()} {k.pick('+*-+')} {second()})"
    if kind == "order":
        clamp = f"T.clamp({{}}, {literal(1, dtype)}, {literal(3, dtype)})"
        form = k.pick(("T.max({}, {})", "T.min({}, {})", clamp))
        return form.format(*(part() for part in (inner, second)[: form.count("{}")]))
    if kind == "choice":
        return f"T.{k.pick(('if_then_else', 'Select'))}({condition(k, depth - 2)}, {inner()}, {second()})"
    if kind == "cast":
        source = k.pick(FLOATS + INTEGERS + ("bool", *FLOAT8, *FLOAT8))
        return convert(expression(k, source, depth - 1), source, dtype)
    if kind == "sign":
        return k.pick(("T.abs({})", "(-{})")).format(inner()) if not dtype.startswith("u") else f"(~{inner()})"
    return _float_special(k, dtype, inner) if dtype in FLOATS else _integer_special(k, dtype, inner, second)


def _float_special(k, dtype, inner):
    kind = k.pick(("multiply-add", "multiply-add", "round", "round", "halve", "neighbour", "limit", "divide", "divide"))
    if kind == "divide":
        return quotient(k, dtype, inner())
    if kind == "multiply-add":
        return f"({inner()} * {inner()} + {inner()})"
    if kind == "round":
        return f"T.{k.pick(('floor', 'ceil', 'round', 'trunc'))}({inner()})"
    if kind == "halve":
        return f"({inner()} * {literal(0.125, dtype)})"
    if kind == "limit":
        return f'T.if_then_else({condition(k, 0)}, {inner()}, -T.infinity("{dtype}"))'
    return _neighbour(k, dtype)


def quotient(k, dtype, dividend):
    """The divisor is never one that TileLang can fold to zero, which it refuses."""
    kind = k.pick(("load", "load", "guarded", "constant"))
    if kind == "constant":
        return f"({dividend} / {literal(k.pick((3.0, 2.0, 0.1, -7.0)), dtype)})"
    divisor, zero = convert(*addresses.load(k, dtype), dtype), literal(0.0, dtype)
    text = f"({dividend} / {divisor})"
    return f"T.if_then_else({divisor} > {zero}, {text}, {zero})" if kind == "guarded" else text


def _neighbour(k, dtype):
    """A load that would be out of bounds but for its guard."""
    counters = addresses.counters(k)
    if not counters:
        return leaf(k, dtype)
    counter, distance = counters[-1], k.pick((1, 2, 8, 64))
    buffer = k.new_shared((counter.extent,), dtype)
    for nest in k.nests:
        nest.read.add(buffer)
    text = counter.text
    guard, index = k.pick(
        (
            (f"{text} >= {distance}", f"{text} - {distance}"),
            (f"{text} + {distance} < {counter.extent}", f"{text} + {distance}"),
        )
    )
    return f"T.if_then_else({guard}, {buffer.name}[{index}], {constant(k, dtype)})"


def _integer_special(k, dtype, inner, second):
    bits = 8 * np.dtype(dtype).itemsize
    kind = k.pick(("bits", "bits", "shift", "divide", "divide", "vector divide", "vector shift", "reinterpret", "near"))
    if kind == "bits":
        return f"({inner()} {k.pick('&|^')} {second()})"
    if kind == "shift":
        return f"({inner()} {k.pick(('>>', '<<'))} {literal(k.pick((1, 3, bits - 1)), dtype)})"
    if kind == "vector shift":
        return f"({inner()} {k.pick(('>>', '<<'))} ({inner()} & {literal(bits - 1, dtype)}))"
    if kind == "reinterpret" and bits > 8:
        # The bits of a computed NaN are not defined, so they come from a buffer that nothing writes.
        source = k.new_shared((k.columns,), f"float{bits}", "normal", "r")
        return f'T.reinterpret({source.name}[{addresses.any_index(k, k.columns)[0]}], "{dtype}")'
    if kind == "near":
        return _neighbour(k, dtype)
    form = k.pick(("({} // {})", "({} % {})", "({} // {})", "({} % {})", "T.truncdiv({}, {})", "T.truncmod({}, {})"))
    if kind == "vector divide":
        divisor, zero = inner(), literal(0, dtype)
        return f"T.if_then_else({divisor} != {zero}, {form.format(inner(), divisor)}, {constant(k, dtype)})"
    divisors = (2, 3, 8, 7, 10, 64, 100) + (() if dtype.startswith("u") else (-3, -4))
    return form.format(inner(), literal(k.pick(divisors), dtype))


def condition(k, depth=1):
    return k.unit(lambda: _condition(k, depth))


def _condition(k, depth):
    counters = addresses.counters(k)
    kinds = {"compare": 10, "counter": 4 * bool(counters), "logic": 4 * (depth > 0), "flag": 1}
    kind = k.weighted({**kinds, "class": k.favour("nan", 2)})
    relation = k.pick((">", "<", ">=", "<=", "==", "!="))
    if kind == "counter":
        counter = k.pick(counters[::-1])
        bound = k.pick((counter.extent // 2, 1, counter.extent - 1, 64, k.pick(counters).text + " + 1"))
        return k.pick((f"({counter.text} {relation} {bound})", f"({counter.text} % {k.pick((2, 3, 8))} {relation} 1)"))
    if kind == "logic":
        form = k.pick(("({} and {})", "({} or {})", "(not {})"))
        return form.format(*(condition(k, depth - 1) for _ in range(form.count("{}"))))
    if kind == "class":
        return k.pick(NAN_TESTS).format(expression(k, "float32", depth))
    if kind == "flag":
        return convert(*addresses.load(k, "bool"), "bool")
    dtype = k.any_dtype()
    left = expression(k, dtype, depth)
    return f"({left} {relation} {expression(k, dtype, depth) if k.chance(45) else constant(k, dtype)})"
