"""Seeded inputs suit the kernel."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.cases import CASES
from tests.cli.sources import HEADER
from tests.cli.sources import kernel as source
from tilelang_pto.tools import inputs, loader
from tilelang_pto.tools.kernels import TileLangKernel


@pytest.mark.parametrize("name", sorted(CASES))
def test_the_reference_takes_the_seeded_inputs_of_every_case(name):
    kernel = TileLangKernel(CASES[name]()["func"])
    for style in (inputs.SIGNED, inputs.POSITIVE):
        values, before = (inputs.seeded(kernel, style) for _ in range(2))
        tilelang_pto.reference(kernel.func, *(values[parameter.name] for parameter in kernel.parameters))
        assert any(not np.array_equal(values[name], before[name]) for name in values)


def test_integers_fill_the_range_that_their_use_allows():
    rows = T.dynamic("rows")

    @T.prim_func
    def main(
        Pairs: T.Tensor((4096,), "int32"),
        Slots: T.Tensor((64,), "int16"),
        Divisors: T.Tensor((4096,), "int32"),
        Table: T.Tensor((rows, 64), "int32"),
        Picks: T.Tensor((4096,), "int32"),
        count: T.int32,
    ):
        with T.Kernel(1):
            pairs = T.alloc_shared((4096,), "int32")
            small = T.alloc_shared((20,), "int32")
            row = T.alloc_shared((64,), "int32")
            T.copy(Pairs, pairs)
            for i in T.serial(4096):
                T.copy(Table[Picks[i], :], row)
                first = pairs[i] * 2 - 4
                for j in T.serial(2):
                    row[j] = small[first + j] // Divisors[i]
            for i in T.serial(count):
                row[Slots[i]] = small[i]

    kernel = TileLangKernel(main)
    values = inputs.seeded(kernel, given={"rows": 9})
    assert set(values["Pairs"]) == set(range(2, 12))
    assert set(values["Picks"]) == set(range(9))
    assert sorted(values["Slots"]) == list(range(64))
    assert values["Divisors"].min() == 1
    assert 10 <= values["count"] <= 20
    assert not np.array_equal(values["Slots"], inputs.seeded(kernel, seed=1)["Slots"])


@pytest.mark.parametrize(
    ("statement", "old", "new", "repeats"),
    [
        ("y[index[i]] += x[i]", "", "", True),
        ("k = index[i]; before = y[k]; y[k] = T.max(before, x[i])", "", "", True),
        ("y[index[i]] = x[i]", "", "", False),
        ("y[index[i]] += x[i]", "SimdVF()", "SimtVF(threads=128)", False),
        ("y[index[i]] += x[i]", "Parallel(128", 'Parallel(128, annotations={"pto.independent": True}', False),
    ],
)
def test_indices_repeat_where_an_update_must_bear_it(statement, old, new, repeats):
    drawn = inputs.seeded(loader.load(HEADER + source(statement).replace(old, new)), inputs.POSITIVE)
    assert len(set(drawn["Index"])) <= 16 if repeats else len(set(drawn["Index"])) == 128
