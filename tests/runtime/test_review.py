"""Printed code names what the author named, and still computes the same."""

import re

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.language.harness import blank, check, floats, ints, kernel
from tilelang_pto.cli import main
from tilelang_pto.runtime.review import with_decimal_floats


def body(x, y):
    for i in T.Parallel(64):
        scaled = x[i] * 0.1
        y[i] = T.exp(scaled)


@pytest.mark.parametrize(("output", "comment", "tenth"), [("ptodsl", "#", " 0.1,"), ("ascendc", "//", "1.000000e-01")])
def test_names_floats_and_source_lines(output, comment, tenth):
    with tilelang_pto.options(output=output):
        text = tilelang_pto.emit(kernel(body, floats(64), blank(64))[0])
    group = re.search(rf"{comment} test_review.py:\d+: scaled = x\[i\] \* 0.1\n((?:[^#\n]* = .*\n)+)", text)[1]
    assert re.search(r"x_v = .*\bx_ub\b", group) and re.search(rf"scaled_v = .*vmuls\(x_v,.*{tenth}", group)
    assert re.search(r"y_v = .*vexp\(scaled_v", text)


@pytest.mark.parametrize("output", ["ptodsl", "ascendc"])
def test_a_scalar_load_in_a_region_names_its_buffer(output):
    def body(x, rows, y):
        for i in T.Parallel(64):
            y[i] = x[rows[3], i]

    with tilelang_pto.options(output=output):
        check(body, floats((4, 64)), ints(8, 0, 4), blank(64))
        text = tilelang_pto.emit(kernel(body, floats((4, 64)), ints(8, 0, 4), blank(64))[0])
    assert "pto.load(rows_ub, 3)" in text or "rows_ub[3]" in text


@pytest.mark.parametrize(
    ("value", "text"),
    [(np.float32(0.1), "0.1"), (0.1 + 2**-40, "0.1000000000009095"), (-0.0, "-0.0"), (-np.inf, "float('-inf')")],
)
def test_a_float_has_the_fewest_digits(value, text):
    assert with_decimal_floats(f"float.fromhex('{float(value).hex()}')") == text


def test_a_tie_between_two_halves_keeps_its_digits():
    tie = 1 + 2**-11
    assert np.float16(float(with_decimal_floats(f"float.fromhex('{tie.hex()}')"))) == np.float16(tie)


def test_the_commands_take_the_output(capsys):
    named = "tests/plugin/kernels.py:add()"
    assert main(["emit", named, "--output", "ascendc"]) == 0 and "simd_inst::vadd(" in capsys.readouterr().out
    assert main(["check", named, "--output", "ascendc"]) == 0
    assert main(["explain", named, "--output", "ascendc"]) == 0 and "vlds" in capsys.readouterr().out
    assert main(["diff", named, named, "--output", "ascendc"]) == 0
