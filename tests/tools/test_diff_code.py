"""The code diff, and the explanation of a gap in cycles."""

import numpy as np
import pytest

from tests.sim.timing.programs import kernel
from tilelang_pto import sim
from tilelang_pto.tools.compare import Output
from tilelang_pto.tools.diff import Diff, Side
from tilelang_pto.tools.diff_code import code_diff

PLAIN = """
for i in range(32):
    a = ld(f32, i * 128)
    b = ld(f32, i * 128 + 64)
    st(vsub(a, b, full), f32, full, i * 64)
"""


def changes(first, second):
    lines = code_diff(sim.trace(first), sim.trace(second), ("a", "b"))
    return [line for line in lines[2:] if line[0] in "+-"]


def diff(first, second):
    args = {"X": np.zeros(65536, np.uint8), "n": 64}
    a, b = (sim.run_source(kernel(body), args, timing=True) for body in (first, second))
    return Diff(Side("first", a), Side("second", b), [Output("Y", "agrees exactly")])


def test_names_casts_and_the_spelling_of_addresses_are_ignored():
    respelled = """
        for row in range(32):
            k = pto.cast(row, si32)
            left = vload(pto.castptr(pto.addptr(ub, k * 512), pto.ptr(f32, "ub")), 0, size=64)
            right = vload(at(at(ub, f16), f32) + 64, (k << 6) * 2, size=64)
            st(vsub(left, right, full), f32, full, 64 * row)
    """
    renamed = kernel(respelled).replace("X", "Input").replace('name="k"', 'name="other"')
    assert changes(kernel(PLAIN), renamed) == []


@pytest.mark.parametrize(
    "old, new",
    [("vsub(a, b", "vsub(b, a"), ("vsub", "vadd"), ("+ 64", "+ 128"), ("range(32)", "range(31)"), ("b, full", "b, m")],
)
def test_a_real_change_shows_as_one_line(old, new):
    removed, added = changes(kernel(PLAIN), kernel(PLAIN.replace(old, new)))
    assert (removed[0], added[0]) == ("-", "+")


def test_an_added_line_renumbers_nothing():
    (added,) = changes(kernel(PLAIN), kernel(PLAIN.replace("    a =", "    vexp(brc(f32(1.0)))\n    a =")))[1:]
    assert "vexp" in added


def test_lines_added_to_long_repetitive_code_renumber_nothing():
    step, extra = "st(vadd(ld(f32, 0), ld(f32, 64), full), f32, full, 128)\n", "vexp(brc(f32(1.0)))\n"
    added = changes(kernel(step * 80), kernel(step * 5 + extra + step * 65 + extra + step * 10))
    assert [line[0] for line in added] == ["+"] * 4


def test_a_parameter_that_only_a_branch_hands_on():
    body = "row = n * 2\nif n > 3:\n    row = other\nst(ld(f32), f32, full, row * 64)"
    text = kernel(body).replace("n: pto.i32", "n: pto.i32, other: pto.i32")
    removed, added = changes(text, text.replace("row = other", "row = other + 1"))
    assert "yield arg" in removed and added == f"+{removed[1:]} + 1"


def test_a_narrowing_cast_is_a_change():
    narrowed = PLAIN.replace("full, i * 64", "full, pto.cast(pto.cast(i, si8), si32) * 64")
    assert any("si8" in line for line in changes(kernel(PLAIN), kernel(narrowed)))


@pytest.mark.parametrize(
    "slower, cause, evidence",
    [
        (PLAIN + '    mem_bar("VST_VLD")', "barriers", "32 more VST_VLD"),
        (PLAIN.replace("vsub(a, b, full)", "vadd(vexp(a), vexp(b))"), "vector compute", "64 more vexp"),
        (PLAIN.replace("range(32)", "range(n // 2)"), "scalar control", "33 more branch"),
        (PLAIN.replace("ld(f32, i * 128)", "vgather(at(ub, f32), iota(), full)"), "UB ports", "32 more vgather2_bc"),
    ],
)
def test_the_largest_cause_of_the_gap_comes_first(slower, cause, evidence):
    result = diff(PLAIN, slower)
    first = result.as_json()["gap"]["causes"][0]
    assert first["cause"] == cause and first["cycles"] > 0 and evidence in first["evidence"]
    assert result.verdict().startswith("B takes")
    assert f"more in B: {first['evidence']}" in result.text()
    assert f"more in A: {first['evidence']}" in diff(slower, PLAIN).text()


def test_equal_kernels_have_no_gap():
    result = diff(PLAIN, PLAIN)
    assert result.ok and result.code == result.causes() == []
    assert "the code is the same" in result.text()
