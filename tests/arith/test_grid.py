import pytest

from tilelang_pto.arith.formulas import TRUE, less
from tilelang_pto.arith.grid import bounds_at, points_where
from tilelang_pto.arith.terms import Var

THREAD, TILE = Var(0, 7), Var(1, 3)


def test_a_point_stays_if_some_value_of_an_unlisted_variable_passes():
    points = points_where(less(THREAD.term + TILE.term * 2, 5), [THREAD])
    assert points[THREAD].tolist() == [0, 1, 2]


def test_listed_variables_are_exact_and_the_others_are_intervals():
    low, high = bounds_at(THREAD.term // 4 * 10 + TILE.term, points_where(TRUE, [THREAD]))
    assert (low.tolist(), high.tolist()) == ([1] * 4 + [11] * 4, [3] * 4 + [13] * 4)


@pytest.mark.parametrize("var", [Var(0, 1 << 30), Var()])
def test_too_many_points_are_not_listed(var):
    with pytest.raises(OverflowError):
        points_where(TRUE, [THREAD, var])
