"""Each interval rule against plain evaluation."""

import itertools
import math
import operator

import pytest

from tilelang_pto.arith.intervals import Interval, interval
from tilelang_pto.arith.terms import Var, apply

PLAIN = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "xor")},
    **{"and": operator.and_, "or": operator.or_, "floormod": operator.mod},
    **{"shl": operator.lshift, "shr": operator.rshift, "min": min, "max": max},
}
ENDS = (-math.inf, -5, 0, 1, 6, math.inf)
INTERVALS = [
    Interval(*ends) for ends in itertools.combinations_with_replacement(ENDS, 2) if set(ends) - {-math.inf, math.inf}
] + [Interval(-math.inf, math.inf)]


def values(bounds):
    return range(max(bounds.lo, -9), min(bounds.hi, 9) + 1)


@pytest.mark.parametrize("op", PLAIN)
def test_an_interval_holds_every_result(op):
    operands = [x for x in INTERVALS if op not in ("shl", "shr") or math.isfinite(x.hi - x.lo)]
    bounded = [(a, b, found) for a in operands for b in operands if (found := interval(op, (a, b)))]
    assert bounded
    for a, b, (low, high) in bounded:
        assert all(low <= PLAIN[op](x, y) <= high for x in values(a) for y in values(b)), (a, b)


@pytest.mark.parametrize("op", ["div", "mod"])
def test_the_bounds_of_a_term_allow_for_a_divisor_of_zero(op):
    for a, b in itertools.product(INTERVALS, repeat=2):
        x, y = Var(*a), Var(*b)
        term = apply(op, x.term, y.term)
        assert all(term.lo <= term.evaluate({x: i, y: j}) <= term.hi for i in values(a) for j in values(b)), (a, b)
