"""`check`, `explain` and `diff`, called from Python."""

import functools
import html
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T
import torch

import tilelang_pto
from tests.cli.sources import HEADER, PTODSL, factory, kernel, save
from tests.plugin import kernels, toolchain

X = np.arange(64, dtype=np.float32)
FORMS = {
    "prim_func": lambda make: make(64),
    "partial": lambda make: functools.partial(make, 64),
    "jit": lambda make: functools.partial(tilelang.jit(make), n=64),
    "compiled": lambda make: tilelang.compile(make(64), target="ascend"),
    "name": lambda make: "k.py:built",
    "path": lambda make: Path("k.py"),
    "tilelang_text": lambda make: Path("k.py").read_text(),
    "ptodsl_text": lambda make: tilelang_pto.emit(make(64)),
}


@pytest.fixture
def make(cli):
    return runpy.run_path(save(factory() + "built = make(64)\n"))["make"]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_kernel_is_taken_and_nothing_is_printed(make, form, capsys):
    given = FORMS[form](make)
    capsys.readouterr()
    checked = tilelang_pto.check(given, reference=make(64))
    explained, compared = tilelang_pto.explain(given), tilelang_pto.diff(given, make(64))
    assert capsys.readouterr() == ("", "")
    assert [str(output) for output in checked.outputs] == ["Y agrees exactly"] * 2
    assert explained.vf_cycles == compared.b.profile.cycles > 0 and compared.code == []
    assert any("factor" in line.span.text or "vmul" in line.span.text for line in explained.lines)
    for record in (checked, explained, compared):
        assert record and record.ok and repr(record) == str(record)


def test_an_eager_function_takes_its_sizes_from_the_inputs():
    @tilelang.jit
    def copy(A, B):
        n = T.const("n")
        A: T.Tensor[[n], T.float32]
        B: T.Tensor[[n], T.float32]
        with T.Kernel(1):
            a = T.alloc_shared((n,), "float32")
            T.copy(A, a)
            T.copy(a, B)

    for result in (tilelang_pto.check(copy, {"A": X}), tilelang_pto.check(copy, [torch.ones(64)])):
        assert result.ok and result.trials[0].inputs["B"].shape == (64,)


def test_a_record_shows_what_the_command_prints(cli, make):
    assert cli("check", "k.py").out == f"{tilelang_pto.check('k.py')}\n"
    assert cli("diff", "k.py", "k.py:make(64, 2.0)").out == f"{tilelang_pto.diff('k.py', 'k.py:make(64, 2.0)')}\n"
    assert json.loads(cli("explain", "k.py", "--json").out) == json.loads(
        json.dumps(tilelang_pto.explain("k.py").as_json())
    )


@pytest.mark.parametrize("inputs", [{"X": X}, [X], (torch.from_numpy(X),), {"X": Path("x.npy")}], ids=range(4))
def test_given_inputs_replace_drawn_ones(make, inputs):
    np.save("x.npy", X)
    first, second = (trial.inputs for trial in tilelang_pto.check(make(64), inputs).trials)
    assert np.array_equal(first["X"], X) and np.array_equal(second["X"], X)
    assert not np.array_equal(first["Y"], second["Y"])


def test_given_arrays_are_not_written_and_the_seed_decides_the_rest(make):
    y = np.zeros(64, np.float32)
    drawn = [tilelang_pto.check(make(64), {"Y": y}, seed=seed).trials[0].inputs["X"].tobytes() for seed in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2] and not y.any()


def test_a_hazard_is_in_the_record():
    with tilelang_pto.options(barriers=False):
        records = tilelang_pto.check(kernels.unfenced), tilelang_pto.explain(kernels.unfenced)
    for record in records:
        assert not record and "hazard" in record.failures[0] and record.failures[0] in str(record)
    assert tilelang_pto.check(PTODSL) and not tilelang_pto.check(PTODSL, {"FENCED": False})


def test_a_refusal_is_raised():
    with pytest.raises(tilelang_pto.VectorizeError, match=r"y\[0\] = x\[i\]"):
        tilelang_pto.check(HEADER + kernel("y[0] = x[i]"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda make: tilelang_pto.check(make), r"functools.partial\(make, n=...\)"),
        (lambda make: tilelang_pto.check(3), "of type int"),
        (lambda make: tilelang_pto.check("gone.py"), "No such file"),
        (lambda make: tilelang_pto.check(make(64), X), "must be a dict"),
        (lambda make: tilelang_pto.check(make(64), rtol=float("nan")), "tolerance"),
        (lambda make: tilelang_pto.explain(make(64), {"Z": X}), "no tensor named Z"),
        (lambda make: tilelang_pto.diff(make(64), PTODSL, {"X": X[:8]}), "has shape"),
    ],
    ids=range(7),
)
def test_a_wrong_argument_is_a_value_error(make, call, message):
    with pytest.raises(ValueError, match=message):
        call(make)


def test_a_notebook_shows_the_users_text_as_text(cli):
    markup = "</pre><script>f()</script>&amp;"
    name = save(kernel(f"y[i] = x[i * 37 % 128]  # {markup}"), "<b>.py")
    for record in (tilelang_pto.check(name), tilelang_pto.explain(name), tilelang_pto.diff(name, name)):
        shown = record._repr_html_()
        assert "&lt;b&gt;.py" in shown and "<b>" not in shown and "<script" not in shown
        assert (html.escape(markup) in shown) == (markup in str(record))
    assert "<table>" in shown


def test_text_goes_to_the_assembler(tmp_path, monkeypatch):
    calls = toolchain.install_ptoas(tmp_path, monkeypatch)
    toolchain.install_ptodsl(tmp_path, monkeypatch)
    assert tilelang_pto.check(PTODSL, {"FENCED": 1}, assembler=True).assembler == "accepted"
    assert "module {'FENCED': 1}" in calls.read_text()
