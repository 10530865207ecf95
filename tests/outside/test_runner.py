"""The runner of the outside suites, on a small suite of our own."""

import json

import pytest

import tilelang_pto.runtime.compiled  # noqa: F401  (pytester forgets the modules that its own run imports)
from outside import runs, table
from outside.plugin import read_records

pytest_plugins = ["pytester"]

SUITE = """
import pytest

def place():
    return "npu"

class Kernel:
    def get_kernel_source(self):
        return "ours"

@pytest.mark.parametrize("size", [1, 2, 3])
def test_on_device(size):
    text = Kernel().get_kernel_source()
    lines = text.split()
    assert "stock" in lines
    assert place() and size < 3

def test_on_host():
    assert Kernel()

def test_product():
    assert place() and not hasattr(Kernel, "gemm")

@pytest.mark.parametrize("hidden", [4096, 128])
@pytest.mark.parametrize("params", [{"num_tokens": 8001, "fused": fused} for fused in (False, True)])
def test_sized(params, hidden):
    assert (params["num_tokens"], hidden) == (65, 128)
"""


@pytest.fixture
def outcomes(pytester):
    pytester.makepyfile(test_theirs=SUITE)
    record = pytester.path / "record.jsonl"

    def run(*flags):
        pytester.runpytest_inprocess("-p", "outside.plugin", f"--record={record}", *flags)
        return {test.partition("::test_")[2]: found["outcome"] for test, found in read_records(record).items()}

    return run


def test_only_asserts_on_text_are_waived(outcomes):
    assert outcomes("--cases=vector", "--waive-text") == {"on_device[1]": "passed", "on_device[3]": "failed"}


def test_text_counts_unless_it_is_waived(outcomes):
    assert outcomes("--cases=vector")["on_device[1]"] == "failed"


def test_a_second_run_adds_to_the_record(outcomes):
    assert outcomes("--cases=cube") == {"product": "passed"}
    assert outcomes("-k", "host") == {"product": "passed", "on_host": "passed"}


DYING = """
import os
import pytest

@pytest.mark.parametrize("number", range(4))
def test_case(number):
    if number == 1 and "PYTEST_XDIST_WORKER" in os.environ:
        os._exit(1)
"""


def test_a_case_that_kills_its_worker_fails_and_is_tried_again(pytester, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    pytester.makepyfile(test_theirs=DYING)
    record = pytester.path / "record.jsonl"
    flags = "-p", "outside.plugin", f"--record={record}"
    pytester.runpytest_subprocess(*flags, "-n=1")
    assert [found["outcome"] for found in read_records(record).values()] == ["passed", "failed", "passed", "passed"]
    pytester.runpytest_inprocess(*flags).assert_outcomes(passed=1)
    assert {found["outcome"] for found in read_records(record).values()} == {"passed"}


def test_small_variants_are_narrow_and_stay_ragged(outcomes):
    found = outcomes("--cases=variants", "--small", "-k", "sized")
    assert found == {"sized[params0-128]": "passed", "sized[params1-128]": "passed"}


def test_the_list_of_failures_must_be_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "FAILURES", tmp_path / "failures.json")
    runs.FAILURES.write_text(json.dumps({runs.VECTOR.name: {"a cause": ["known", "mended"]}}))
    ends = {"known": "failed", "mended": "passed", "new": "failed", "sound": "passed"}
    records = {test: {"outcome": outcome, "error": "why"} for test, outcome in ends.items()}
    assert runs.VECTOR.surprises(records) == ["mended is listed as failing, but does not", "new fails: why"]


def test_a_kernel_file_is_judged_by_the_tests_of_its_folder():
    records = {
        "tests/a/test_x.py::one": {"outcome": "passed", "kernels": {"lib/a/x.py": 1, "lib/b/z.py": 1}},
        "tests/a/test_x.py::two": {"outcome": "failed", "kernels": {"lib/c/shared.py": 1}},
        "tests/c/test_shared.py::one": {"outcome": "passed", "kernels": {"lib/c/shared.py": 1}},
    }
    assert table.passing_files(records) == {"lib/c/shared.py"}
