"""Typed scalar expressions whose value is exact: no float division, and no maths that is allowed an error."""

import numpy as np

from tests.fuzz import addresses
from tests.fuzz.draft import FLOATS, INTEGERS


def convert(text, source, target):
    return text if source == target else f'T.cast({text}, "{target}")'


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
    kind = k.weighted({"load": 12, "name": 8 * bool(names), "counter": 2 * bool(counters), "parameter": 1})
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
    if dtype not in FLOATS + INTEGERS:
        return convert(expression(k, "float32", depth), "float32", dtype)
    if depth <= 0 or not k.chance(75):
        return leaf(k, dtype)

    def inner():
        return expression(k, dtype, depth - 1)

    def second():
        return inner() if k.chance(65) else constant(k, dtype)

    kind = k.weighted({"arithmetic": 9, "order": 2, "choice": 2, "cast": 1, "sign": 1, "special": 4})
    if kind == "arithmetic":
        return f"({inner()} {k.pick('+*-+')} {second()})"
    if kind == "order":
        clamp = f"T.clamp({{}}, {literal(1, dtype)}, {literal(3, dtype)})"
        form = k.pick(("T.max({}, {})", "T.min({}, {})", clamp))
        return form.format(*(part() for part in (inner, second)[: form.count("{}")]))
    if kind == "choice":
        return f"T.{k.pick(('if_then_else', 'Select'))}({condition(k, depth - 2)}, {inner()}, {second()})"
    if kind == "cast":
        source = k.pick(FLOATS + INTEGERS + ("bool", "float8_e4m3fn"))
        return convert(expression(k, source, depth - 1), source, dtype)
    if kind == "sign":
        return k.pick(("T.abs({})", "(-{})")).format(inner()) if not dtype.startswith("u") else f"(~{inner()})"
    return _float_special(k, dtype, inner) if dtype in FLOATS else _integer_special(k, dtype, inner, second)


def _float_special(k, dtype, inner):
    kind = k.pick(("multiply-add", "multiply-add", "round", "round", "halve", "neighbour", "limit"))
    if kind == "multiply-add":
        return f"({inner()} * {inner()} + {inner()})"
    if kind == "round":
        return f"T.{k.pick(('floor', 'ceil', 'round', 'trunc'))}({inner()})"
    if kind == "halve":
        return f"({inner()} * {literal(0.125, dtype)})"
    if kind == "limit":
        return f'T.if_then_else({condition(k, 0)}, {inner()}, -T.infinity("{dtype}"))'
    return _neighbour(k, dtype)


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
    kind = k.weighted({"compare": 10, "counter": 4 * bool(counters), "logic": 4 * (depth > 0), "class": 1, "flag": 1})
    relation = k.pick((">", "<", ">=", "<=", "==", "!="))
    if kind == "counter":
        counter = k.pick(counters[::-1])
        bound = k.pick((counter.extent // 2, 1, counter.extent - 1, 64, k.pick(counters).text + " + 1"))
        return k.pick((f"({counter.text} {relation} {bound})", f"({counter.text} % {k.pick((2, 3, 8))} {relation} 1)"))
    if kind == "logic":
        form = k.pick(("({} and {})", "({} or {})", "(not {})"))
        return form.format(*(condition(k, depth - 1) for _ in range(form.count("{}"))))
    if kind == "class":
        return f"T.{k.pick(('isnan', 'isinf', 'isfinite'))}({expression(k, 'float32', depth)})"
    if kind == "flag":
        return convert(*addresses.load(k, "bool"), "bool")
    dtype = k.any_dtype()
    left = expression(k, dtype, depth)
    return f"({left} {relation} {expression(k, dtype, depth) if k.chance(45) else constant(k, dtype)})"
