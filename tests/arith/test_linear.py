from tilelang_pto.arith.linear import Linear
from tilelang_pto.arith.terms import Var


def test_a_cancelled_atom_leaves_and_the_others_keep_their_order():
    form = Linear({"a": 1, "b": 2, "c": 3}, 4) - Linear({"d": 1, "b": 2, "a": -1}, 1)
    assert (list(form.terms.items()), form.const) == ([("a", 2), ("c", 3), ("d", -1)], 3)
    assert form - form == form * 0 == Linear({})


def test_division_keeps_what_does_not_divide_in_the_rest():
    form = Linear({"a": 8, "b": -6}, -3)
    quotient, rest = form.divide(4)
    assert (quotient, rest) == (Linear({"a": 2}, -1), Linear({"b": -6}, 1))
    assert quotient * 4 + rest == form


def test_bounds_follow_the_sign_of_each_coefficient():
    assert Linear({Var(0, 3): 4, Var(-1, 2): -1}, 10).bounds() == (8, 23)
