import json

from tests.cli.sources import PTODSL, factory, save


def test_a_kernel_against_its_own_emitted_text(cli):
    save(factory())
    assert cli("emit", "k.py:make(256)", "-o", "emitted.py").status == 0
    result = cli("diff", "emitted.py", "k.py:make(256)")
    assert result.status == 0
    assert "outputs agree" in result.out and "the code is the same" in result.out


def test_a_kernel_against_hand_written_code_as_json(cli):
    result = cli("diff", save(factory()) + ":make(64)", save(PTODSL, "hand.py"), "--json")
    report = json.loads(result.out)
    assert (result.status, report["format"], report["outputs_agree"]) == (0, "tilelang-pto-diff/1", True)
    assert [output["name"] for output in report["outputs"]] == ["Y"]
    assert (report["a"]["barriers"], report["b"]["barriers"]) == ({}, {"VST_VLD": 1})
    assert report["a"]["vf_cycles"] < report["b"]["vf_cycles"]
    assert report["b"]["op_counts"]["vadd"] == report["b"]["peak_registers"] == 2
    assert any(line.startswith("+") and "mem_bar" in line for line in report["code_diff"])


def test_outputs_that_differ_fail(cli):
    save(factory())
    result = cli("diff", "k.py:make(64)", "k.py:make(64, 3.01)")
    assert result.status == 1 and "outputs DO NOT AGREE" in result.out and "Y DIFFERS" in result.out
    assert cli("diff", "k.py:make(64)", "k.py:make(64, 3.01)", "--rtol", "0.01").status == 0


def test_a_hazard_fails_even_when_the_numbers_agree(cli):
    racy = save(PTODSL.replace("= True", "= False"), "racy.py")
    result = cli("diff", save(PTODSL, "hand.py"), racy, "--shape", "Source=64", "--shape", "Result=64")
    assert result.status == 1 and "hazard in B" in result.out


def test_a_hazard_on_the_second_set_of_inputs_fails_too(cli):
    flagged = PTODSL.replace("*, FENCED: pto.const_expr = True", "FENCED: pto.i1")
    result = cli("diff", save(flagged), "k.py", "--shape", "Source=64", "--shape", "Result=64")
    assert result.status == 1 and "hazard in A" in result.out
    assert cli("diff", "k.py", "k.py", "--shape", "Source=64", "--shape", "Result=64", "--set", "FENCED=1").status == 0


def test_simt_is_compared_by_time_alone(cli):
    simt = save(factory().replace("SimdVF()", "SimtVF(threads=32)"), "simt.py")
    result = cli("diff", save(factory()) + ":make(64)", simt + ":make(64)")
    assert result.status == 0 and "cannot be compared, because SIMT regions count only in the time" in result.out
    assert "us more modelled time than A" in result.out


def test_kernels_that_take_different_arguments_are_a_usage_error(cli):
    save(factory())
    result = cli("diff", "k.py:make(64)", "k.py:make(128)")
    assert result.status == 2 and len(result.err.splitlines()) == 1


MOVE = """
import tilelang.ascend.language as T

@T.prim_func
def move({}: T.Tensor((64,), "float32"), {}: T.Tensor((64,), "float32"), {}: T.Tensor((64,), "float32")):
    with T.Kernel(1):
        tile = T.alloc_shared((64,), "float32")
        T.copy({}, tile)
        T.copy(tile, {})
"""


def test_outputs_pair_with_outputs_and_inputs_keep_their_order(cli):
    last = save(MOVE.format("X", "W", "Y", "X", "Y"), "last.py")
    first = save(MOVE.format("out", "a", "b", "a", "out"), "first.py")
    assert cli("diff", last, first).status == 0
    assert cli("diff", last, save(MOVE.format("out", "a", "b", "b", "out"), "second.py")).status == 1


def test_a_ptodsl_twin_may_take_its_output_first(cli):
    twin = PTODSL.replace("(Source:", "(Result:").replace(", Result:", ", Source:")
    result = cli("diff", save(factory()) + ":make(64)", save(twin, "hand.py"), "--json")
    assert (result.status, [output["name"] for output in json.loads(result.out)["outputs"]]) == (0, ["Y"])


PAIR = """
import tilelang.ascend.language as T
floats, ints = (lambda: T.Tensor((1,), "float32")), (lambda: T.Tensor((1,), "int32"))

@T.prim_func
def plain(X: floats(), W: floats(), N: ints(), Y: floats(), Total: ints()):
    with T.Kernel(1):
        Y[0] = X[0] - W[0]
        Total[0] += N[0]

@T.prim_func
def shuffled(count: ints(), out: floats(), w_gm: floats(), n_gm: ints(), x_gm: floats()):
    with T.Kernel(1):
        out[0] = x_gm[0] - w_gm[0]
        T.atomic_add(count[0], n_gm[0])
"""


def test_parameters_in_another_order_pair_by_name_or_by_dtype(cli):
    save(PAIR)
    assert cli("diff", "k.py:plain", "k.py:shuffled").status == 0
