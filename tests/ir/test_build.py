"""Folds, bounds and linear forms keep the value of an integer expression."""

import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tilelang_pto.ir import build
from tilelang_pto.ir.evaluate import evaluate
from tilelang_pto.ir.expr import Var
from tilelang_pto.isa import types


def truncdiv(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


ARITHMETIC = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "min": min, "max": max, "and": operator.and_,
    "or": operator.or_, "xor": operator.xor,
}  # fmt: skip
DIVISIONS = {
    "floordiv": operator.floordiv, "floormod": operator.mod, "truncdiv": truncdiv,
    "truncmod": lambda a, b: a - truncdiv(a, b) * b,
}  # fmt: skip
SHIFTS = {"shl": operator.lshift, "shr": operator.rshift}
UNARY = {"neg": operator.neg, "not": operator.invert}
TESTS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}
DTYPES = ("si32", "ui32", "si16", "ui16", "si8", "ui8")
NUMBERS = (0, 1, -1, 2, 3, 4, 7, 8, 12, 63, 64, -64, 255, 2**16, 2**30, 2**31 - 1, -(2**31))


def wrapped(number, dtype):
    bits = types.bits(dtype)
    number %= 1 << bits
    return number - (1 << bits) if types.is_signed(dtype) and number >> (bits - 1) else number


@st.composite
def programs(draw):
    """Expressions of one type, each built on earlier ones and paired with its value in plain Python."""

    def pick(choices):
        return draw(st.sampled_from(list(choices)))

    def constant(choices=NUMBERS):
        number = wrapped(pick(choices), dtype)
        return build.const(number, dtype), number

    dtype, known, pool = pick(("si32",) * 6 + DTYPES), {}, []
    for name in "xyz":
        low, high = sorted((constant()[1], constant()[1]))
        number, var = draw(st.sampled_from([low, high]) | st.integers(low, high)), Var(name, dtype, 0, (low, high))
        known[var] = types.lane_dtype(dtype).type(number)
        pool.append((var, number))
    for _ in range(draw(st.integers(1, 10))):
        name = pick([*ARITHMETIC, *DIVISIONS, *SHIFTS, *UNARY, *TESTS, *DTYPES[2:4], "add", "affine", "affine"])
        (a, x), (b, y) = pick([pool[-1], pick(pool)]), pick([constant(), pick(pool)])
        if name == "affine":
            c, z = constant()
            node, number = build.add(build.mul(a, c), b), x * z + y
        elif name in DTYPES:
            node, number = build.cast(build.cast(a, name), dtype), wrapped(x, name)
        elif name in UNARY:
            node, number = build.op(name, a), UNARY[name](x)
        elif name in TESTS:
            (c, z), (d, w) = pick([constant(), pick(pool)]), constant()
            node, number = build.select(build.not_(build.op(name, a, b)), c, d), w if TESTS[name](x, y) else z
        else:
            b, y = constant(range(8)) if name in SHIFTS else (b, y)
            assume(y or name not in DIVISIONS)
            node, number = build.op(name, a, b), (ARITHMETIC | DIVISIONS | SHIFTS)[name](x, y)
        pool.append((node, wrapped(number, dtype)))
    return known, pool


@settings(max_examples=300, deadline=None, derandomize=True)
@given(programs())
def test_folds_and_bounds_keep_the_value(program):
    known, pool = program
    for node, number in pool:
        assert node.lo <= number <= node.hi
        assert evaluate(node, known) == number
        assert evaluate(build.canonical(node), known) == number


@pytest.mark.parametrize("dtype", [*DTYPES, "f32", "f16", "bf16", "f8e4m3", "f8e5m2"])
@pytest.mark.parametrize("reduction", ["add", "mul", "min", "max"])
def test_an_identity_changes_nothing(reduction, dtype):
    for number in (0, 5, -5):
        value = build.const(number, dtype)
        assert build.op(reduction, value, build.identity(reduction, dtype)) is value


def test_a_limit_that_an_operand_has_met_is_not_applied_again():
    x, y = Var("x", "f32", 64), Var("y", "f32", 64)
    inner = build.maximum(build.maximum(x, 0.5), y)
    assert build.maximum(inner, 0.5) is inner
    assert build.maximum(inner, 0.75) is not inner and build.minimum(inner, 0.5) is not inner
