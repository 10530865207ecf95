"""`emit`, `check` and `run`."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.cli.sources import PTODSL, factory, kernel, save
from tests.plugin import kernels, toolchain

X = np.arange(128, dtype=np.float32)
INDEX = np.arange(128, dtype=np.int32)[::-1]
GATHER = ["--in", "X=x.npy", "--in", "Index=i.npy", "--out", "Y=y.npy"]
TRIPLE = ["--in", "Source=x.npy", "--out", "Result=y.npy", "--shape", "Result=2x64", "--grid", 2]


@pytest.fixture
def arrays(cli):
    np.save("x.npy", X)
    np.save("i.npy", INDEX)


def test_emit_takes_options_and_writes_a_file(cli):
    spec = f"{kernels.__file__}:unfenced"
    assert "mem_bar" not in cli("emit", spec, "--no-barriers").out
    assert cli("emit", spec, "-o", "out.py").out == ""
    assert "mem_bar" in Path("out.py").read_text()
    assert cli("emit", "out.py").out == Path("out.py").read_text()


def test_emit_refuses_ptodsl_that_the_assembler_would(cli):
    outcome = cli("emit", save(PTODSL.replace("ub, 0, size=64", "ub, 0, size=63")))
    assert (outcome.status, outcome.out) == (1, "") and "k.py:13" in outcome.err


def test_a_refusal_is_printed_without_a_traceback(cli):
    outcome = cli("emit", save(kernel("y[0] = x[i]")))
    assert (outcome.status, outcome.out) == (1, "")
    assert "k.py:14: error[" in outcome.err and "Traceback" not in outcome.err


@pytest.mark.parametrize("statement", ["y[i] = x[index[i]]", "y[index[i]] = x[i]", "y[i] = x[2 * index[i] + 1]"])
def test_check_passes_kernels_with_index_tensors(cli, statement):
    outcome = cli("check", save(kernel(statement)))
    assert outcome.status == 0 and outcome.out.count("Y agrees exactly") == 2


def test_check_names_an_index_outside_its_buffer(cli):
    np.save("i.npy", np.where(np.arange(128) == 5, 999, INDEX).astype(np.int32))
    outcome = cli("check", save(kernel()), "--in", "Index=i.npy")
    assert outcome.status == 1 and all(part in outcome.err for part in ("k.py:14", "buffer x", "999", "i=5"))


def test_check_reports_a_hazard(cli):
    outcome = cli("check", f"{kernels.__file__}:unfenced", "--no-barriers")
    assert outcome.status == 1 and "hazard" in outcome.err
    assert cli("check", save(PTODSL), "--set", "FENCED=False").status == 1
    assert "not compared" in cli("check", "k.py").out


def test_check_compares_ptodsl_with_a_tilelang_reference(cli):
    save(factory(), "meaning.py")
    assert cli("check", save(PTODSL), "--grid", 2, "--reference", "meaning.py:make(128)").status == 0
    close = ["check", "k.py", "--grid", 2, "--reference", "meaning.py:make(128, 3.001)"]
    outcome = cli(*close)
    assert outcome.status == 1 and "Y DIFFERS" in outcome.out and outcome.out.endswith("triple: FAILED\n")
    assert cli(*close, "--rtol", 0.01).status == 0
    assert cli("check", "k.py", "--reference", "meaning.py:make(128)").status == 1, "one core leaves half unwritten"


def test_check_takes_a_dynamic_size(cli):
    outcome = cli("check", f"{kernels.__file__}:scale_rows", "--set", "rows=3", "--set", "factor=2")
    assert outcome.status == 0 and outcome.out.count("rows = 3") == 2


@pytest.mark.parametrize(
    ("size", "message"), [("0", "nothing was checked"), ("-1", "is a size"), ("many", "is a size")]
)
def test_check_refuses_a_size_that_tests_nothing(cli, size, message):
    outcome = cli("check", f"{kernels.__file__}:scale_rows", "--set", f"rows={size}")
    assert outcome.status == 2 and message in outcome.err


def test_check_says_that_it_skipped_the_assembler(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    outcome = cli("check", save(kernel()), "--assembler")
    assert outcome.status == 0 and "assembler: skipped, because" in outcome.out


def test_check_passes_on_the_assemblers_verdict(cli, tmp_path, monkeypatch):
    calls = toolchain.install_ptoas(tmp_path, monkeypatch)
    toolchain.install_ptodsl(tmp_path, monkeypatch)
    assert "assembler: accepted" in cli("check", save(kernel()), "--assembler").out
    assert "--emit-vpto" in calls.read_text()
    monkeypatch.setenv("STAND_IN_REFUSES", "no such layout")
    outcome = cli("check", "k.py", "--assembler")
    assert outcome.status == 1 and "no such layout" in outcome.out


def test_the_assembler_gets_the_chosen_kernel_with_its_constants_and_neighbours(cli, tmp_path, monkeypatch):
    calls = toolchain.install_ptoas(tmp_path, monkeypatch)
    toolchain.install_ptodsl(tmp_path, monkeypatch)
    Path("kernels").mkdir()
    Path("kernels/sizes.py").write_text("LANES = 64")
    save("import sizes\n" + PTODSL + PTODSL.replace("triple", "other"), "kernels/k.py")
    assert "assembler: accepted" in cli("check", "kernels/k.py:triple", "--set", "FENCED=1", "--assembler").out
    assert "module {'FENCED': 1}" in calls.read_text()


def test_a_ptodsl_that_is_too_old_is_not_taken_for_a_refusal(cli, tmp_path, monkeypatch):
    toolchain.install_ptoas(tmp_path, monkeypatch)
    toolchain.install_ptodsl(tmp_path, monkeypatch)
    monkeypatch.setenv("STAND_IN_IS_OLD", "1")
    outcome = cli("check", save(kernel()), "--assembler")
    assert outcome.status == 0 and "skipped, because the installed ptodsl is not a release" in outcome.out
    assert "assembler: accepted" in cli("check", save(PTODSL), "--assembler").out


ASSUMING = """
n = T.dynamic("n")

@T.prim_func
def main(X: T.Tensor((n,), "float32"), m: T.int32):
    T.assume(n % 64 == 0)
    with T.Kernel(1):
        T.assume(m % 8 == 0)
        x = T.alloc_shared((16,), "float32")
        T.copy(X[0:16], x)
        x[0] = m % 8 + 100
        T.copy(x, X[0:16])
"""


def test_check_keeps_to_what_the_kernel_assumes(cli):
    outcome = cli("check", save(ASSUMING))
    assert outcome.status == 0 and "positive inputs, seed 0, n = 64, m = 8\n" in outcome.out
    outcome = cli("check", "k.py", "--set", "m=9")
    assert outcome.status == 2 and "`m % 8 == 0`, which is false for m = 9" in outcome.err


def test_tensors_with_gaps_between_their_rows(cli, arrays):
    save("""
@T.prim_func
def main(X: T.StridedTensor((2, 64), (128, 1), "float32"), Y: T.StridedTensor((2, 64), (72, 1), "float32")):
    with T.Kernel(1):
        x = T.alloc_shared((2, 64), "float32")
        T.copy(X, x)
        T.copy(x, Y)
""")
    assert cli("check", "k.py").out.count("Y agrees exactly") == 2
    np.save("x.npy", X.reshape(2, 64))
    assert cli("run", "k.py", "--in", "X=x.npy", "--out", "Y=y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), X.reshape(2, 64))


def test_check_passes_on_the_simulators_notes(cli):
    outcome = cli("check", save(PTODSL.replace(" = True", "")), "--set", "FENCED=True")
    assert outcome.status == 0 and outcome.out.count("needs a default") == 1


def test_check_fails_a_flag_that_is_left_set(cli):
    outcome = cli("check", save(PTODSL + '    pto.set_flag("MTE3", "V", event_id=0)\n'))
    assert outcome.status == 1 and "is still set" in outcome.err and outcome.out.endswith("triple: FAILED\n")


def test_check_says_how_much_of_an_agreement_is_nan(cli):
    assert cli("check", save(kernel("y[i] = T.sqrt(x[i] - 9)"))).out.count("128 of 128 elements are NaN in both") == 2


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["emit", "k.py", "-o", "./k.py"], "it is the kernel's source"),
        (["run", "k.py:gather", *GATHER[:4], "--out", "Y=k.py"], "it is the kernel's source"),
        (["check", "k.py", "--dump-dir", "k.py"], "File exists"),
        (["check", "p.py", "--shape", "Source=100000000000x10000000000"], "2^28 elements"),
        (["run", "p.py", *TRIPLE[:4], "--shape", "Result=100000000000x10000000000"], "2^28 elements"),
        (["check", "p.py", "--set", "FENCE=1"], "no scalar named FENCE; it has FENCED"),
    ],
    ids=range(6),
)
def test_a_slip_gets_one_line_and_spares_the_source(cli, arrays, argv, message):
    save(PTODSL, "p.py")
    before = Path(save(kernel())).read_text()
    outcome = cli(*argv)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1) and message in outcome.err
    assert Path("k.py").read_text() == before


@pytest.mark.parametrize("flag", ["--grid=0", "--rtol=nan", "--atol=-1"])
def test_a_flag_that_would_void_the_check_is_refused(cli, flag):
    with pytest.raises(SystemExit, match="2"):
        cli("check", save(PTODSL), flag)


def test_run_a_tilelang_kernel(cli, arrays):
    np.save("x.npy", X.astype(">f4"))
    report = json.loads(cli("run", save(kernel()), *GATHER, "--json", "--timing").out)
    np.testing.assert_array_equal(np.load("y.npy"), X[::-1] * 2)
    assert report["format"] == 1 and report["op_counts"]["mte_gm_ub"] == 2 and report["vf_cycles"] > 0


def test_run_a_ptodsl_kernel(cli, arrays):
    assert cli("run", save(PTODSL), *TRIPLE).status == 0
    np.testing.assert_array_equal(np.load("y.npy"), X.reshape(2, 64) * 3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2"])
def test_types_that_numpy_lacks_travel_as_raw_bytes(cli, dtype):
    x = np.arange(256).astype(getattr(ml_dtypes, dtype))
    np.save("x.npy", x.view(f"V{x.itemsize}"))
    assert cli("run", f"{kernels.__file__}:copy('{dtype}')", "--in", "X=x.npy", "--out", "Y=y.npy").status == 0
    assert np.load("y.npy").tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("text", "flags", "status", "message"),
    [
        (PTODSL, [*TRIPLE, "--set", "FENCED=False"], 1, "hazard"),
        (PTODSL, [*TRIPLE, "--set", "FENCED=False", "--list-hazards"], 1, "hazard"),
        (PTODSL, TRIPLE[:4], 2, "--shape Result="),
        (PTODSL, [*TRIPLE, "--in", "Source=i.npy"], 2, "Source has dtype int32"),
        (kernel(), GATHER[2:], 2, "also needs --in or --out X=FILE"),
        (kernel(), [*GATHER, "--in", "X=i.npy"], 2, "X has dtype int32"),
        (kernel(), [*GATHER, "--in", "X=k.py"], 2, "k.py: not a .npy file"),
        (kernel(), [*GATHER, "--in", "X=gone.npy"], 2, "gone.npy: No such file"),
        (kernel(), [*GATHER, "--in", "Z=x.npy"], 2, "no tensor named Z; it has X, Index, Y"),
        (kernel(), [*GATHER, "--out", "X=y.npy"], 2, "the same file"),
        (kernel(), [*GATHER, "--out", "X=nowhere/x.npy"], 2, "cannot write nowhere/x.npy"),
    ],
    ids=range(11),
)
def test_a_failed_run_leaves_the_files_alone(cli, arrays, text, flags, status, message):
    save(text)
    Path("y.npy").write_text("precious")
    outcome = cli("run", "k.py", *flags)
    assert outcome.status == status and message in outcome.err
    assert Path("y.npy").read_text() == "precious"
    assert sorted(path.name for path in Path().iterdir()) == ["i.npy", "k.py", "x.npy", "y.npy"]


@pytest.mark.parametrize(
    ("flags", "forced"), [([], None), (["--precise-division"], True), (["--no-precise-division"], False)]
)
def test_division_is_forced_only_by_a_flag(cli, flags, forced):
    outcome = cli(
        "emit", save("import tilelang_pto\nprint(tilelang_pto.config.current().precise_division)" + kernel()), *flags
    )
    assert (outcome.status, outcome.err) == (0, f"{forced}\n")


def test_an_unknown_pass_gets_the_list_of_passes(cli, capsys):
    assert cli("emit", save(kernel()), "--disable-pass", "fuse").status == 0
    with pytest.raises(SystemExit, match="2"):
        cli("emit", "k.py", "--disable-pass", "fuze")
    assert "'fuze' is not one of" in capsys.readouterr().err
