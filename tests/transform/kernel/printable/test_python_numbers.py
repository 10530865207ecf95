"""Constants, and the counters of loops that the printer expands, keep the kernel's arithmetic."""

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


def rows(in_threads, *functions):
    """Row k is `functions[k](j, x)`, in a loop that is expanded because `j` takes `x` from a local array."""

    def fill(held, x):
        for j in T.serial(ROUNDS):
            held[j] = x[j]

    def store(y, j, held):
        for row, function in enumerate(functions):
            T.buffer_store(y, T.cast(function(j, held[j]), "float32"), [row, j])

    fill = T.macro(fill)

    def body(x, y):
        held = T.alloc_local((ROUNDS,), "float32")
        if in_threads:
            with T.SimtVF(threads=1):
                fill(held, x)
            with T.SimtVF(threads=1):
                for j in T.serial(ROUNDS):
                    store(y, j, held)
        else:
            fill(held, x)
            for j in T.serial(ROUNDS):
                store(y, j, held)

    func, args = kernel(body, np.resize(X, 8), blank((len(functions), 8), "float32"), in_region=False)
    text = "\n".join(tilelang_pto.simulate(func, *args).program.lines)
    assert "static_range" in text and "~" not in text
    assert all(int(number) < 2**63 for number in re.findall(r"\b\d+\b", text))
    return args[1][:, :ROUNDS]


def check(in_threads, *pairs):
    functions, expected = zip(*pairs, strict=True)
    got = rows(in_threads, *functions)
    np.testing.assert_allclose(got, [np.broadcast_to(row, ROUNDS).astype(float) for row in expected], rtol=2e-6)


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
        (lambda j, x: T.abs(j - 2), [2, 1, 0, 1]),
        (lambda j, x: T.Select(T.And(j < 2, x > 1), x, 7.0), [7, 1.5, 7, 7]),
        (lambda j, x: T.if_then_else(j < 2, j, 7), [0, 1, 7, 7]),
        (lambda j, x: T.Select(x > 1, j < 2, j > 2), [0, 1, 0, 0]),
        (lambda j, x: T.if_then_else(x > 1, j < 2, j > 2), [0, 1, 0, 0]),
    )


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda j, held: held[T.min(j + 1, 3)], X[[1, 2, 3, 3]]),
        (lambda j, held: held[(j - 2) % 3], X[[1, 2, 0, 1]]),
        (lambda j, held: T.if_then_else(j < 3, held[j + 1], 0.0), [*X[1:], 0]),
    ],
)
def test_indices_that_a_python_list_cannot_take(function, expected):
    def body(x, y):
        held = T.alloc_local((ROUNDS,), "float32")
        for j in T.serial(ROUNDS):
            held[j] = x[j]
        for j in T.serial(ROUNDS):
            y[j] = function(j, held)

    func, args = kernel(body, np.resize(X, 8), blank(8, "float32"), in_region=False)
    tilelang_pto.simulate(func, *args)
    np.testing.assert_array_equal(args[1][:ROUNDS], expected)


@PLACES
def test_functions_of_constants(in_threads):
    names = "sqrt exp log tanh exp2 log2".split()
    check(
        in_threads,
        *((lambda j, x, f=f: getattr(T, f)(T.float32(1.3)) * x, getattr(np, f)(1.3) * X) for f in names),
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
