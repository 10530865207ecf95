"""The simplifier and the solver against plain evaluation, on formulas small enough to list."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tilelang_pto.arith.formulas import COMPARE, exists
from tilelang_pto.arith.solver import extremes, satisfiable
from tilelang_pto.arith.terms import Var, apply, constant

VARS = (Var(0, 11), Var(-5, 6), Var(2, 4))
GRID = np.meshgrid(*(np.arange(var.lo, var.hi + 1) for var in VARS), indexing="ij")
VALUES = dict(zip(VARS, GRID, strict=True))
PLAIN = {"min": np.minimum, "max": np.maximum, "xor": operator.xor, "or": operator.or_, "mul": operator.mul}
SETTINGS = settings(max_examples=150, deadline=None, derandomize=True)


def terms(names):
    """Pairs of a term and its values on the grid, worked out separately."""
    numbers, divisors = st.integers(-9, 9), st.sampled_from([2, 3, 4, 8])
    leaves = st.sampled_from([(var.term, VALUES[var]) for var in VARS]) | numbers.map(
        lambda k: (constant(k), k + 0 * GRID[0])
    )

    def grow(inner):
        return st.one_of(
            st.builds(lambda a, b, k: (a[0] + b[0] * k, a[1] + b[1] * k), inner, inner, numbers),
            st.builds(lambda a, k: (a[0] // k, a[1] // k), inner, divisors),
            st.builds(lambda a, k: (a[0] % k, a[1] % k), inner, divisors),
            st.builds(lambda a, k: (apply("and", a[0], constant(k)), a[1] & k), inner, st.sampled_from([-4, 3, 6, 8])),
            st.builds(
                lambda f, a, b: (apply(f, a[0], b[0]), PLAIN[f](a[1], b[1])), st.sampled_from(names), inner, inner
            ),
        )

    return st.recursive(leaves, grow, max_leaves=4)


def formulas(names):
    def compared(name, a, b):
        return COMPARE[name](a[0], b[0]), getattr(operator, name)(a[1], b[1])

    def quantified(axis, formula):
        bound = VARS[axis].copy()
        holds = np.broadcast_to(formula[1].any(axis, keepdims=True), formula[1].shape)
        return exists(bound, formula[0].substitute({VARS[axis]: bound.term})), holds

    def grow(inner):
        return st.one_of(
            st.builds(lambda a, b: (a[0] & b[0], a[1] & b[1]), inner, inner),
            st.builds(lambda a, b: (a[0] | b[0], a[1] | b[1]), inner, inner),
            st.builds(lambda a: (~a[0], ~a[1]), inner),
            st.builds(quantified, st.integers(0, 2), inner),
        )

    return st.recursive(
        st.builds(compared, st.sampled_from(list(COMPARE)), terms(names), terms(names)), grow, max_leaves=4
    )


@SETTINGS
@given(terms(list(PLAIN)))
def test_a_term_keeps_its_values_and_lies_in_its_range(pair):
    term, values = pair
    assert np.all(term.evaluate(VALUES) == values)
    assert term.lo <= values.min() and values.max() <= term.hi


@SETTINGS
@given(formulas(["min", "max"]))
def test_affine_formulas_are_decided_exactly(pair):
    formula, holds = pair
    assert np.all(formula.evaluate(VALUES) == holds)
    assert satisfiable(formula) == holds.any()
    assert satisfiable(~formula) == (not holds.all())


@SETTINGS
@given(terms(list(PLAIN)), formulas(list(PLAIN)))
def test_extremes_enclose_the_values(term, formula):
    low, high = extremes(term[0], formula[0])
    values = term[1][formula[1]]
    assert np.all((low <= values) & (values <= high))


@SETTINGS
@given(formulas(list(PLAIN)))
def test_other_formulas_are_never_wrongly_refuted(pair):
    formula, holds = pair
    assert satisfiable(formula) >= holds.any()
    assert satisfiable(~formula) >= (not holds.all())
