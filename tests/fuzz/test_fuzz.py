"""A seeded slice of the fuzzer, and checks that the fuzzer would notice a fault."""

import contextlib
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

import tilelang_pto
from tests.fuzz.campaign import Batch, Enough
from tests.fuzz.kernels import kernels
from tests.fuzz.oracle import FAULTS, judge
from tilelang_pto.interpreter import numerics

_BODY = r"(?:\1 .*\n)*?\1 +"  # Leads to a later line that is indented more than group 1.
FEATURES = {
    "directed rounding": r'round="r[zpm]"',
    "stochastic rounding": r"rbits=",
    "no saturation": r'"float8_\w+".{0,12}, sat=False',
    "overflow from the core index": r"\(bx \* 1103515245|\(bx \+ 2147483646",
    "overflow from a parameter": r"\(huge [*+]",
    "overflow from a loop counter": r"\([ku]\d+ (\* 1103515245|\+ 2147483646|\+ 46341)",
    "a product with zero": r"\* 0\.0\)",
    "a NaN test": r"T\.isnan\(",
    "exact division of any bits": r"quotient\d+\[.* / a\d+\[",
    "an indexed sum": r"bins\d+\[.*p\d+\[.*\] \+= ",
    "an indexed maximum": r"T\.max\(bins\d+\[",
    **{
        f"T.alloc_{kind} in a parallel loop": rf"(?m)^( +)for .*T\.Parallel.*\n{_BODY}\w+ = T\.alloc_{kind}"
        for kind in ("var", "local", "fragment", "shared")
    },
    "a temporary in a macro": r"def macro.*\n(?: .*\n)*? +t\d+ = T\.alloc_",
    "a variable that restarts at 0": r'T\.serial.*\n +v\d+ = T\.alloc_var\("\w+"\)',
    "a transposing copy": r"transpose=True",
    "a copy to another shape": r"T\.copy\(\w+, reshaped\d+\)",
    "a constant overlap": r"T\.copy\((\w+)\[.*[1-9]\d*:\d+ \+ \d+.*\1\[|T\.copy\((\w+)\[.*\2\[.*[1-9]\d*:\d+ \+",
    "a run-time overlap": r"T\.copy\(.*shift\d+:",
    "a NaN test on the scalar unit": r"g\d+ \+?= .*\bodd\b",
    "a scalar loop": r"for i\d+ in T\.serial",
    "strips": r"\[j // \d+, i, j % \d+\]",
    "4-bit floats": r"float4_e2m1fn",
    "64-bit data": r'alloc_shared\(.*int64"',
    "SIMT code": r"T\.SimtVF",
    "tail tiles": r"T\.copy\(G\d+\[top",
    "stock's T.vmi": r"STOCK = \('vmi'",
    "stock's T.simd": r"STOCK = \('simd'",
}

_PLAIN = """
import tilelang.ascend.language as T

from tests.fuzz import data


@T.prim_func
def main(X: T.Tensor((2, 128), "float32")):
    with T.Kernel(1):
        x = T.alloc_shared((2, 128), "float32")
        T.copy(X, x)
        with T.SimdVF():
            for j in T.Parallel(128):
                x[0, j] = {}
        T.copy(x, X)


ARGUMENTS = [data.patterns((2, 128), "float32", 0)]
TOLERANCES = {{}}
STOCK = ("simd", "vmi")
"""


def test_the_generator_writes_every_feature():
    missing = dict(FEATURES)

    @seed(0)
    @settings(
        max_examples=2000,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    @given(kernels())
    def sample(source):
        for name in [name for name, pattern in missing.items() if re.search(pattern, source)]:
            del missing[name]
        if not missing:
            raise Enough

    with contextlib.suppress(Enough):
        sample()
    assert not missing


@pytest.mark.parametrize(
    ("value", "outcome"),
    [
        ("x[0, j] * x[1, j]", "equal"),
        ("x[1, j] + x[0, j] - x[0, j]", "with a known fault"),
        ("x[0, j] / x[1, j]", "with a known fault"),
    ],
)
def test_stock_code_runs_on_both_routes(value, outcome):
    verdict, _ = judge(_PLAIN.format(value), [(64, ())])
    assert verdict.stock == (f"T.simd {outcome}", f"T.vmi {outcome}"), verdict


def test_stock_shows_a_fault_that_compiler_and_reference_share():
    product = _PLAIN.format("x[0, j] * x[1, j]")
    assert judge(product, [(64, ())])[0].kind == "passed"
    with (
        mock.patch.object(tilelang_pto, "simulate", tilelang_pto.reference),
        mock.patch.dict(numerics.OPERATIONS, Mul=np.add),
    ):
        verdict, _ = judge(product, [(64, ())])
    assert (verdict.kind, verdict.signature) == ("wrong", "not as stock simd")


@pytest.mark.parametrize("first_seed", range(2))
def test_generated_kernels_match_the_reference(first_seed, tmp_path):
    batch = Batch(tmp_path, shrink_seconds=0).run(first_seed, count=10)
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
