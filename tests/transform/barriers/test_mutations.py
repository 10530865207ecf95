"""A quick slice of `benchmarks.mutations`."""

import pytest

from benchmarks import mutations


@pytest.fixture(scope="module")
def results():
    kernels = mutations.kernels()
    names = ("write_then_shifted_read", "read_then_overwrite", "loop_carried_through_ub", "in_place_then_sum_1000")
    return [result for name in names for result in mutations.outcomes(name, *kernels[name](), per_kind=3)]


def verdicts(results, kind):
    return {result.verdict for result in results if result.kind == kind}


@pytest.mark.parametrize("kind", [mutations.DROP_BARRIER, mutations.WEAKEN_BARRIER, mutations.DROP_FLAG])
def test_a_check_catches_broken_ordering(results, kind):
    assert verdicts(results, kind) == {mutations.BY_CHECK}


@pytest.mark.parametrize("kind", [mutations.WIDEN_MASK, mutations.SHIFT_ADDRESS])
def test_changed_lanes_are_caught(results, kind):
    assert verdicts(results, kind) - {mutations.NO_EFFECT}


def test_the_summary_counts_unnecessary_barriers():
    results = [mutations.Outcome("k", mutations.DROP_BARRIER, 1, x) for x in (mutations.BY_CHECK, mutations.NO_EFFECT)]
    summary = mutations.summary(results)
    assert "50.0%" in summary and summary.endswith("1 of 2\n  k: 1")
