"""A seeded slice of the fuzzer, and checks that the fuzzer would notice a fault."""

import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tilelang_pto
from tests.fuzz.campaign import Batch
from tests.fuzz.oracle import FAULTS, judge


@pytest.mark.parametrize("seed", range(2))
def test_generated_kernels_match_the_reference(seed, tmp_path):
    batch = Batch(tmp_path, shrink_seconds=0).run(seed, count=10)
    assert batch.counts["passed"] == 10, "\n".join(path.read_text() for path in tmp_path.glob("*/*.py"))


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("found").glob("*.py")), ids=lambda path: path.stem)
def test_a_fault_that_was_found_stays_fixed(path):
    source = path.read_text()
    verdict, _ = judge(source, [(int(re.search(r"lanes=(\d+)", source)[1]), ())])
    assert verdict.kind == "passed", verdict.detail


def test_a_miscompiled_operation_is_found_and_shrunk(tmp_path):
    def broken(func, *args):
        tilelang_pto.reference(func, *args)
        if "T.reduce(" in func.script():
            [x for x in args if isinstance(x, np.ndarray)][-1].view(np.uint8)[...] ^= 1

    with mock.patch.object(tilelang_pto, "simulate", broken, create=True):
        batch = Batch(tmp_path, shrink_seconds=60, quick=True)
        assert any(batch.run(0, count).counts["wrong"] for count in range(1, 50))
        assert sum(batch.counts[kind] for kind in FAULTS) == batch.counts["wrong"]
        shortest = min((path.read_text() for path in tmp_path.glob("wrong*/*-shrunk.py")), key=len)
        assert judge(shortest)[0].kind == "wrong"
    region = shortest.partition("T.SimdVF")[2].partition("ARGUMENTS")[0]
    assert "T.reduce_" in region and len(region.strip().splitlines()) <= 8
