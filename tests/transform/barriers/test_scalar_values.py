"""A scalar load orders a store only if its value reaches the store's data whichever way the conditions fall."""

import pytest
import tilelang.ascend.language as T

from barriers.checks import check_barriers, region_arguments
from barriers.regions import V, kernel


@T.macro
def chosen_by_a_branch(old, n):
    value = T.alloc_var("int32", init=n)
    if old > n:
        value = 1
    return value


@T.macro
def counted(old, n):
    value = T.alloc_var("int32", init=n)
    for k in T.serial(old - n):
        value ^= k
    return value


@T.macro
def counted_by_a_while(old, n):
    value = T.alloc_var("int32", init=n)
    while value < old:
        value += 2
    return value


def flag(condition):
    return T.Select(condition, 3, 5)


FORMS = {
    "first of and": lambda old, n: flag(T.And(old > n, n > 0)),
    "second of and": lambda old, n: flag(T.And(n > 0, old > n)),
    "first of or": lambda old, n: flag(T.Or(old > n, n % 2 == 0)),
    "second of or": lambda old, n: flag(T.Or(n % 2 == 0, old > n)),
    "both of and": lambda old, n: flag(T.And(old > n, old % 3 == n % 3)),
    "nested": lambda old, n: flag(T.And(T.Or(old > n, n < -1), n % 3 != 1)),
    "negated": lambda old, n: flag(T.Not(T.And(old > n, n > 0))),
    "bitwise and": lambda old, n: flag(T.bitwise_and(old > n, n > 0)),
    "bitwise or": lambda old, n: flag(T.bitwise_or(old > n, n % 2 == 0)),
    "test of a select": lambda old, n: flag(old > n),
    "arm of a select": lambda old, n: T.Select(n > 0, old, 1),
    "test of a choice": lambda old, n: T.if_then_else(old > n, n * n, 1),
    "arm of a choice": lambda old, n: T.if_then_else(n > 0, old, 1),
    "minimum": lambda old, n: T.min(old, n),
    "quotient": lambda old, n: n // (old - 4) + n % (old - 20),
    "branch": chosen_by_a_branch,
    "loop": counted,
    "while": counted_by_a_while,
}


@pytest.mark.parametrize("form", FORMS)
def test_no_hazard_on_any_path(form):
    @T.macro
    def region(x, y, z, ix, n):
        old = ix[3]
        V.vstore(V.vbrc(old + n, size=64), T.view(y, dtype="int32")[0])
        V.vstore(V.vbrc(FORMS[form](old, n), size=64), ix[0])

    func = kernel(region)
    for n in (-1, 0, 3, 201):
        check_barriers(func, region_arguments(n), exact=False)
