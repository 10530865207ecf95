"""The parts of the operators' benchmark that need no download."""

import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from benchmarks.operators import report
from benchmarks.operators.lines import vector_lines
from benchmarks.operators.measure import Figures
from benchmarks.operators.rows import ROWS

KERNEL = '''
import tilelang.ascend.language as T

@T.macro
def double(x, i):
    """Not code."""
    x[i] = (
        x[i] * 2
    )

def make(more):
    @T.prim_func
    def kernel(X: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64,), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(64):
                    double(x, i)
                    if more:
                        x[i] += 1
            T.copy(x, X)
'''


@pytest.mark.parametrize(("more", "lines"), [(False, [7, 18, 19]), (True, [7, 18, 19, 21])])
def test_only_the_vector_statements_of_the_traced_variant_count(more, lines, tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    make = runpy.run_path(str(tmp_path / "kernel.py"))["make"]
    with vector_lines(tmp_path) as found:
        make(more)
    assert sorted(line for _, line in found) == lines


def result(name, ptodsl, ascendc, simt=False):
    ours = [Figures(cycles, cycles, 3.0, 1.0, 5) for cycles in (ptodsl, ascendc)]
    return report.Result(name, simt, ours, Figures(100, 200, 3.0, 1.0, 40))


RESULTS = [result("a", 50, 400), result("b", 128, 25), result("c", 700, 700, simt=True)]


def test_simt_rows_have_their_own_mean():
    text = report.headline(RESULTS)
    assert "2 `T.simd` kernels | 0.80 | 1.28 (`b`) | 1.00 | 4.00 (`a`) |" in text
    assert "1 SIMT kernels | 7.00 |" in text
    assert "10 lines of scalar source" in text and "80 lines of `T.simd`" in text
    assert "slow gathers | 0.40 |" in report.other_measures(RESULTS)


def test_the_chart_names_every_row():
    assert {"a", "b", "c (SIMT)", "5 / 40"} <= {node.text for node in ElementTree.fromstring(report.chart(RESULTS))}


@pytest.mark.parametrize(
    ("page", "section"), [("README.md", "operators"), ("docs/operators.md", "cycles"), ("docs/operators.md", "others")]
)
def test_the_pages_have_the_sections_that_the_benchmark_rewrites(page, section, tmp_path):
    copy = tmp_path / "page.md"
    copy.write_bytes((Path(__file__).parents[2] / page).read_bytes())
    report.replace_section(copy, section, "fresh")
    assert f"<!-- {section} -->\n\nfresh\n\n<!-- /{section} -->" in copy.read_text("utf-8")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int64])
def test_a_wrong_result_fails_the_check(dtype):
    with pytest.raises(AssertionError):
        ROWS["rescale"].check([torch.tensor([8, 9]).to(dtype)], [torch.tensor([8, 10]).to(dtype)])
