"""Files as people save them."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.cli.sources import HEADER, PTODSL, factory, kernel, save

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "chinese": lambda text: text.replace(":\n", ":  # 向量计算\n").encode(),
    "declared_gbk": lambda text: ("# coding: gbk\n" + text.replace(":\n", ":  # 向量计算\n")).encode("gbk"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_way_a_file_is_saved_changes_nothing(cli, form):
    plain = cli("emit", save(factory() + "k = make(128)"))
    path = Path("my kernels: 二", "a b.py")
    path.parent.mkdir()
    path.write_bytes(SAVED_AS[form](HEADER + factory()))
    saved = cli("emit", f"{path}:make(128)")
    assert (saved.status, saved.err) == (plain.status, plain.err) and "pto.vmi" in plain.out
    assert re.sub(r"# .*", "", saved.out) == re.sub(r"# .*", "", plain.out) and "# a b.py:" in saved.out
    path.write_bytes(SAVED_AS[form](PTODSL))
    assert cli("check", path, "--grid", 2, "--reference", "k.py").status == 0


def test_a_script_keeps_its_prints_its_arguments_and_its_main_block_to_itself(cli):
    save("FACTOR = 7.0", "beside.py")
    script = """
import argparse, beside
argparse.ArgumentParser().parse_args()
print("loading")
k = same = make(64, beside.FACTOR)
if __name__ == "__main__":
    import torch_npu
"""
    outcome = cli("emit", save(factory() + script))
    assert (outcome.status, outcome.err) == (0, "loading\n")
    assert outcome.out.startswith("import") and ", 7.0," in outcome.out


@pytest.mark.parametrize("source", ["common", ".common", "kernels.common"])
def test_each_file_imports_its_own_neighbours(cli, source):
    for copy, factor in (("old", 2.0), ("new", 3.0)):
        Path(copy, "kernels").mkdir(parents=True)
        Path(copy, "kernels", "__init__.py").touch()
        save(f"FACTOR = {factor}", f"{copy}/kernels/common.py")
        save(f"from {source} import FACTOR\n{factory()}k = make(64, FACTOR)", f"{copy}/kernels/k.py")
    outcome = cli("diff", "old/kernels/k.py", "new/kernels/k.py")
    assert outcome.status == 1 and "DIFFERS" in outcome.out


def test_a_ptodsl_script_does_too(cli):
    text = PTODSL + 'print("loading")\nif __name__ == "__main__":\n    import torch_npu\n'
    outcome = cli("emit", save(text))
    assert (outcome.status, outcome.out, outcome.err) == (0, text, "loading\n")


def test_one_of_several_kernels_is_chosen_by_name(cli):
    save(kernel(name="first") + kernel(name="second"))
    assert "def second_kernel" in cli("emit", "k.py:second").out
    assert (
        cli("emit", "k.py").err
        == "tilelang-pto: k.py has several kernels: first, second. Choose one, as in k.py:first\n"
    )
    save(PTODSL + PTODSL.replace("triple", "other"))
    assert "other: ok" in cli("check", "k.py:other").out
    assert "triple, other" in cli("check", "k.py").err


def test_a_ptodsl_factory_is_called(cli):
    head, _, body = PTODSL.replace("256", "size").partition("\n\n\n")
    text = f"{head}\n\ndef make(size):\n{textwrap.indent(body, '    ')}    return triple\n"
    save(text)
    assert "triple: ok" in cli("check", "k.py:make(256)").out
    large = cli("check", "k.py:make(1 << 19)")  # Not the program of the call before.
    assert large.status == 1 and "k.py:8" in large.out + large.err
    assert cli("check", "k.py").err == "tilelang-pto: k.py:make needs arguments. Write 'k.py:make(size=...)'\n"
    assert "no kernel named mak; it has make" in cli("check", "k.py:mak(1)").err
    save(text.replace("make(size)", "make(size=256)"))
    assert cli("check", "k.py").status == 0
    save(text + "small, large = make(256), make(1 << 19)\n")
    assert "several kernels: small, large" in cli("check", "k.py").err
    assert [cli("check", f"k.py:{name}").status for name in ("small", "large")] == [0, 1]
    save(text.replace("return triple", "return size"))
    assert "k.py:make(2) is of type int" in cli("check", "k.py:make(2)").err


def test_a_ptodsl_factory_may_be_cached_compile_its_kernel_and_use_a_neighbour(cli):
    save("from ptodsl import pto\n\n@pto.func\ndef stop(n):\n    if n > 0:\n        pto.trap()\n", "parts.py")
    save("""import functools
from ptodsl import pto
from parts import stop

@functools.cache
def make(start=1):
    @pto.jit(mode="explicit")
    def main(n: pto.i32, *, START: pto.const_expr = 0):
        stop(n * START)
    return main.compile(START=start)
""")
    assert cli("check", "k.py:make(0)").status == 0
    trapped = cli("check", "k.py:make")
    assert trapped.status == 1 and "stop(n * START)" in trapped.out + trapped.err


@pytest.mark.parametrize("decorator", ["", "@tilelang.jit", '@tilelang.jit(out_idx=[-1], target="ascend")'])
def test_a_factory_is_called(cli, decorator):
    save(factory(decorator))
    assert "0, 400," in cli("emit", "k.py:make(100, factor=2.0)").out
    assert cli("emit", "k.py").err == "tilelang-pto: k.py:make needs arguments. Write 'k.py:make(n=...)'\n"
    save(factory(decorator).replace("(n, factor", "(n=50, factor"))
    assert "0, 200," in cli("emit", "k.py").out


def test_an_eager_function_takes_its_sizes_by_name(cli):
    save("""
@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_AUTO_SCHEDULE: False})
def copy(A, B):
    n = T.const("n")
    A: T.Tensor[[n], T.float32]
    B: T.Tensor[[n], T.float32]
    with T.Kernel(1):
        a = T.alloc_shared((n,), "float32")
        T.copy(A, a)
        T.copy(a, B)
""")
    text = cli("emit", "k.py:copy(n=100)").out
    assert "0, 400," in text
    assert "set_flag" not in text, "the decorator's pass_configs were dropped"


def test_a_kernel_that_the_file_compiles_is_found(cli):
    save(factory() + 'compiled = tilelang.compile(make(64), target="ascend")')
    assert cli("emit", "k.py").out.startswith("import tilelang.contrib")


@pytest.mark.parametrize(
    ("content", "choice", "message"),
    [
        (None, "", "k.py: No such file or directory"),
        (None, ":main", "k.py: No such file or directory"),
        (b"", "", "no kernel found"),
        (b"x = (\n", "", "k.py:1: SyntaxError"),
        (b"\x93NUMPY\x00", "", "k.py"),
        ("x = 1".encode("utf-16"), "", "k.py"),
        (b"\nimport no_such_module", "", "k.py:2: ModuleNotFoundError"),
        (b"raise SystemExit(0)", "", "k.py:1: SystemExit"),
        (b"x = 1" + b" + 1" * 20000, "", "k.py"),
        (b"x = 1", ":x", "is of type int"),
        ((HEADER + kernel("y[i] = z[i]")).encode(), "", "NameError"),
        ((HEADER + kernel()).encode(), ":nope", "no kernel named nope; it has gather"),
        ((HEADER + kernel()).encode(), ":make(", "neither a kernel's name nor a call"),
        (("import no_such_module\n" + PTODSL).encode(), "", "k.py:1: ModuleNotFoundError"),
        (PTODSL.encode(), ":nope", "no kernel named nope; it has triple"),
    ],
    ids=range(15),
)
def test_a_bad_file_gets_one_line(cli, content, choice, message):
    if content is not None:
        Path("k.py").write_bytes(content)
    outcome = cli("emit", f"k.py{choice}")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err


def test_the_command_as_a_process(tmp_path):
    (tmp_path / "k.py").write_text(HEADER + kernel("y[i] = z[i]"))
    command = [sys.executable, "-m", "tilelang_pto", "check", "k.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "tilelang-pto: k.py:14: NameError: name 'z' is not defined\n"
