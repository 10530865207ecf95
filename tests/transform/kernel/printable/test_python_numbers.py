"""Constants, and the counters of loops that the printer expands, keep the kernel's arithmetic."""

import contextlib
import functools
import re

import ml_dtypes  # noqa: F401  (it gives NumPy the names of the narrow floats)
import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import blank, kernel
from tilelang_pto.sim.tracer import control, values

ROUNDS = 4
J, X = np.arange(ROUNDS), np.float32([0.5, 1.5, 2.25, 3])
PLACES = pytest.mark.parametrize("in_threads", [True, False])


@pytest.fixture(autouse=True)
def choices_need_a_run_time_condition(monkeypatch):
    """The simulator lets a Python bool choose, and the real front end does not."""
    stock = values.condition

    def condition(x):
        assert not values.is_literal(x)
        return stock(x)

    for module in (values, control):
        monkeypatch.setattr(module, "condition", condition)


def rounds(in_threads, step, shape):
    """`y` and the text after `step(j, held, x, y)`, in a loop that is expanded if `j` indexes `held`, a copy of `x`."""
    unit = functools.partial(T.SimtVF, threads=1) if in_threads else contextlib.nullcontext

    def body(x, y):
        held = T.alloc_local((ROUNDS,), "float32")
        with unit():
            for j in T.serial(ROUNDS):
                held[j] = x[j]
        with unit():
            for j in T.serial(ROUNDS):
                step(j, held, x, y)

    func, args = kernel(body, np.resize(X, 8), np.zeros(shape, np.float32), in_region=False)
    return args[1], "\n".join(tilelang_pto.simulate(func, *args).program.lines)


def check(in_threads, *pairs):
    """Each pair is a function of `j` and `x[j]`, and its values."""
    functions, expected = zip(*pairs, strict=True)

    def step(j, held, x, y):
        T.buffer_store(y, held[j], [len(functions), j])
        for row, function in enumerate(functions):
            T.buffer_store(y, T.cast(function(j, x[j]), "float32"), [row, j])

    y, text = rounds(in_threads, step, (len(functions) + 1, 8))
    assert text.count("static_range") == 2 and "~" not in text
    assert all(int(number) < 2**63 for number in re.findall(r"\b\d+\b", text))
    wanted = [np.broadcast_to(row, ROUNDS).astype(float) for row in expected]
    np.testing.assert_allclose(y[:-1, :ROUNDS], wanted, rtol=2e-6)


@PLACES
def test_arithmetic_on_the_counter(in_threads):
    check(
        in_threads,
        (lambda j, x: (j - 2) // 3, [-1, -1, 0, 0]),
        (lambda j, x: (j - 2) % 3, [1, 2, 0, 1]),
        (lambda j, x: T.truncmod(j - 2, 3), [-2, -1, 0, 1]),
        (lambda j, x: T.truncdiv(j - 3, 2), [-1, -1, 0, 0]),
        (lambda j, x: T.min(j | 1, 2), [1, 1, 2, 2]),
        (lambda j, x: (j * 0x40000000) >> 30, [0, 1, -2, -1]),
        (lambda j, x: (j << 30) < 0, [0, 0, 1, 1]),
        (lambda j, x: T.reinterpret((j + 127) << 23, "float32"), 2**J),
        (lambda j, x: ~j, ~J),
    )


@PLACES
def test_choices_by_the_counter(in_threads):
    check(
        in_threads,
        (lambda j, x: T.Select(T.cast(j, "bool"), x, 7.0), [7, *X[1:]]),
        (lambda j, x: (j < 2) ^ (x > 1), [1, 0, 1, 1]),
        (lambda j, x: T.abs(j - 2), [2, 1, 0, 1]),
        (lambda j, x: T.Select(T.And(j < 2, x > 1), x, 7.0), [7, 1.5, 7, 7]),
        (lambda j, x: T.if_then_else(j < 2, j, 7), [0, 1, 7, 7]),
        (lambda j, x: T.Select(x > 1, j < 2, j > 2), [0, 1, 0, 0]),
        (lambda j, x: T.if_then_else(x > 1, j < 2, j > 2), [0, 1, 0, 0]),
    )


def even_rounds(j, held, x, y):
    if j % 2 == 0:
        y[j] = held[j] + held[j + 1]


def first_half(j, held, x, y):
    if j // 2 == 0:
        y[j] = held[j + 2]


def first_three(j, held, x, y):
    if j // 3 == 0:
        y[j] = held[j + 1]


def by_counter_and_data(j, held, x, y):
    if j < 3 and x[j] > 1:
        y[j] = held[j + 1]


def by_a_choice(j, held, x, y):
    y[j] = T.if_then_else(j < 3, held[j + 1], 0.0)


def clamped(j, held, x, y):
    y[j] = held[T.min(j + 1, 3)]


def wrapped(j, held, x, y):
    y[j] = held[(j - 2) % 3]


@pytest.mark.parametrize(
    ("step", "places", "expected"),
    [
        (even_rounds, [True, False], [2, 0, 5.25, 0]),
        (first_half, [True, False], [2.25, 3, 0, 0]),
        (first_three, [False], [1.5, 2.25, 3, 0]),
        (by_counter_and_data, [False], [0, 2.25, 3, 0]),
        (by_a_choice, [True, False], [1.5, 2.25, 3, 0]),
        (clamped, [True, False], [1.5, 2.25, 3, 3]),
        (wrapped, [False], [1.5, 2.25, 0.5, 1.5]),
    ],
)
def test_the_counter_keeps_a_load_inside_its_array(step, places, expected):
    for in_threads in places:
        np.testing.assert_array_equal(rounds(in_threads, T.macro(step), 8)[0][:ROUNDS], expected)


@PLACES
def test_functions_of_constants(in_threads):
    names = "sqrt exp log tanh exp2 log2".split()
    check(
        in_threads,
        *((lambda j, x, f=f: getattr(T, f)(T.float32(1.3)) * x, getattr(np, f)(1.3) * X) for f in names),
        (lambda j, x: T.reinterpret(-T.infinity("float32"), "int32") >> 23, -1),
        (lambda j, x: T.copysign(T.infinity("float32"), 1 - x), [np.inf, *[-np.inf] * 3]),
        (lambda j, x: T.call_extern("float32", "sqrtf", T.float32(4)), 2),
        (lambda j, x: T.sqrt(T.float16(2)), np.sqrt(np.float16(2))),
        (lambda j, x: T.copysign(T.float32(2), 1 - x), [2, -2, -2, -2]),
        (lambda j, x: T.reinterpret(T.float32(2), "int32"), 2**30),
    )


@PLACES
def test_complements_and_the_largest_constants(in_threads):
    whole = X.astype(np.uint64)
    check(
        in_threads,
        (lambda j, x: ~x.astype("int32"), [-1, -2, -3, -4]),
        (lambda j, x: ~x.astype("uint8"), [255, 254, 253, 252]),
        (lambda j, x: ~(x > 1), [1, 0, 0, 0]),
        (lambda j, x: ~x.astype("uint64") >> 50, 2**14 - 1),
        (lambda j, x: x.astype("uint64") * T.uint64(2**63 + 2**52) >> 50, whole * (2**63 + 2**52) >> 50),
    )


def test_the_scalar_unit_moves_float8_as_bytes():
    def body(x, y):
        for i in T.serial(32):
            kept = T.alloc_var("float8_e5m2")
            if i % 3 == 0:
                kept = T.Select(i < 16, x[i], T.cast(1.5, "float8_e5m2"))
            y[i] = kept
        y[1] = T.cast(-2.0, "float8_e5m2")

    x = np.arange(100, 132, dtype=np.uint8).view("float8_e5m2")
    func, args = kernel(body, x, blank(32, "float8_e5m2"), in_region=False)
    program = tilelang_pto.simulate(func, *args).program
    expected = np.zeros_like(x)
    expected[::3], expected[18::3], expected[1] = x[::3], 1.5, -2
    assert args[1].tobytes() == expected.tobytes()
    moves = [op for op in program.body.walk() if op.name in ("select", "store", "if")]
    assert moves and not any("f8" in str(value.type) for op in moves for value in (*op.operands, *op.results))
