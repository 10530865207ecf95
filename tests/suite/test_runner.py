"""`python -m st_suite`, as a user calls it."""

import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from st_suite import __main__ as runner
from st_suite import registry, results, run
from st_suite.kernels import sv1
from st_suite.registry import all_cases

SV1 = all_cases()["sv1_e256"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def add_case(monkeypatch):
    """Register a changed copy of SV1 under the kernel name `odd`."""

    def add(variant, **changes):
        case = dataclasses.replace(SV1, kernel="odd", variant=variant, twin=None, **changes)
        monkeypatch.setitem(all_cases(), case.name, case)

    return add


def read(path):
    return json.loads(Path(path).read_text())


def test_the_command_runs_as_a_module(tmp_path):
    command = [sys.executable, "-m", "st_suite", "cf4", "--json", tmp_path / "out.json"]
    done = subprocess.run(command, cwd=Path(runner.__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 passed, 0 failed" in done.stdout
    assert [(c["kernel"], c["name"], c["passed"]) for c in read("out.json")["cases"]] == [
        ("cf4", "cf4_pfat5", True),
        ("cf4", "cf4_pfat25", True),
    ]


def test_all_lane_counts_with_every_report(capsys):
    flags = ["--lanes", "all", "--json", "new/out.json", "--junit", "out.xml", "--emit", "code"]
    assert runner.main(["sv1", *flags]) == 0
    report = read("new/out.json")
    assert report["format"] == results.FORMAT
    assert [case["lanes"] for case in report["cases"]] == [64, 128, 256] * 2
    for case in report["cases"]:
        assert case["vf_cycles"] >= case["bound_cycles"] and case["input_sets"] == 2
        assert (case["twin_vf_cycles"] is None) == (case["name"] == "sv1_e2048")
    assert ElementTree.parse("out.xml").getroot().attrib.items() >= {("tests", "6"), ("failures", "0")}
    assert len(list(Path("code").iterdir())) == 7
    assert "pto.vmi.vadd" in Path("code/sv1_e2048-256.py").read_text()
    assert "without the weak twins" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        (["SV6"], ["sv6_reload", "sv6_keep_in_warp"]),
        (["sp4_pad25", "sv1_*6", "sp4"], ["sv1_e256", "sp4_pad25"]),
    ],
)
def test_filters(filters, names, capsys):
    assert runner.main([*filters, "--list"]) == 0
    assert capsys.readouterr().out.split() == names


def test_a_kernel_of_a_new_family_comes_last(monkeypatch):
    monkeypatch.setattr(sv1, "CASES", [dataclasses.replace(SV1, kernel="zeta"), *sv1.CASES])
    assert list(registry.all_cases.__wrapped__())[-1] == "zeta_e256"


def test_a_wrong_answer_a_crash_and_a_hang_do_not_stop_the_rest(add_case, capsys):
    add_case("wrong", golden=lambda a, b: (a + b + (a < 0),))
    add_case("raises", build=lambda frame: 1 / 0)
    add_case("dies", build=lambda frame: os._exit(7))
    add_case("fine")
    assert runner.main(["odd", "--json", "out.json", "--junit", "out.xml", "--artifacts", "kept"]) == 1
    wrong, raises, dies, fine = read("out.json")["cases"]
    assert [case["passed"] for case in (wrong, raises, dies, fine)] == [False, False, False, True]
    assert "input set 'random'" in wrong["error"]
    assert "ZeroDivisionError" in raises["error"]
    assert "exit code 7" in dies["error"]
    assert len(ElementTree.parse("out.xml").findall(".//failure")) == 3

    kept = Path(wrong["artifacts"])
    assert str(kept) in capsys.readouterr().out
    assert "vecscope" in (kept / "kernel.py").read_text()
    np.testing.assert_array_equal(np.load(kept / "C.npy"), np.load(kept / "A.npy") + np.load(kept / "B.npy"))
    assert (np.load(kept / "C.npy") != np.load(kept / "C.expected.npy")).any()

    add_case("hangs", build=lambda frame: time.sleep(600))
    assert runner.main(["odd_hangs", "--timeout", "1"]) == 1
    assert "no result after 1 s" in capsys.readouterr().out


def test_right_answers_from_code_that_is_not_vector_code_fail(add_case, capsys):
    add_case("threads", build=lambda frame: SV1.simt())
    assert runner.main(["odd", "--artifacts", "kept"]) == 1
    assert "not vector code" in capsys.readouterr().out
    with pytest.raises(run.CaseFailure, match="768 UB accesses"):
        run.require_vector_code({"vload": 512, "vstore": 256}, SV1.samples()[0])


def test_simt_mode_skips_what_tilelang_cannot_lower():
    assert runner.main(["sv4_e256_b8_*", "--mode", "simt", "--json", "out.json"]) == 0
    report = read("out.json")
    assert list(report["skipped"]) == ["sv4_e256_b8_remat_idx"]
    assert [(case["passed"], case["vf_cycles"]) for case in report["cases"]] == [(True, None)] * 2


def test_simt_source_can_run_as_vector_code():
    assert runner.main(["cf1_k8_keep", "--mode", "simt-to-simd", "--json", "out.json"]) == 0
    assert read("out.json")["cases"][0]["op_counts"]["vstore"] > 0


def test_one_cycle_over_the_baseline_fails(capsys):
    assert runner.main(["sv1", "--write-baseline", "base.json"]) == 0
    assert runner.main(["sv1", "--baseline", "base.json"]) == 0
    stored = read("base.json")
    stored["vf_cycles"]["sv1_e256-64"] -= 1
    stored["vf_cycles"]["sv1_e2048-64"] += 1
    Path("base.json").write_text(json.dumps(stored))
    assert runner.main(["sv1", "--baseline", "base.json"]) == 1
    out = capsys.readouterr().out
    assert "1 slower than the baseline" in out and "1 faster than the baseline" in out

    assert runner.main(["sv1_e256", "--write-baseline", "base.json"]) == 0
    assert read("base.json")["vf_cycles"]["sv1_e2048-64"] == stored["vf_cycles"]["sv1_e2048-64"]
    assert runner.main(["sv1", "--baseline", "base.json"]) == 0


@pytest.mark.parametrize("name", ["cf4_pfat5", "rmsnorm_d3001_bf16_streaming"])
def test_diff_against_the_twin(name, capsys):
    assert runner.main(["--diff", name]) == 0
    assert "cycles" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["sv10"], "no case matches 'sv10'"),
        (["--lanes", "32"], "'32' is not 64, 128, 256"),
        (["--jobs", "0"], "above 0"),
        (["--baseline", "missing.json"], "cannot read the baseline"),
        (["--baseline", "future.json"], "not a baseline of format st-suite-baseline/1"),
        (["--write-baseline", "future.json"], "not a baseline"),
        (["--json", "."], "is a folder"),
        (["--diff", "sv1_e2048"], "has no twin"),
        (["--diff", "sv8"], "choose from sv8_live, sv8_spill_dist"),
    ],
)
def test_a_bad_command_says_why_before_anything_runs(flags, message, capsys):
    Path("future.json").write_text('{"format": "st-suite-baseline/2", "vf_cycles": {}}')
    with pytest.raises(SystemExit) as stop:
        runner.main(flags)
    assert stop.value.code == 2
    assert message in capsys.readouterr().err
