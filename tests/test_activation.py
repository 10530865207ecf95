"""The plugin is on after any order of imports, and TileLang loads only when it is needed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilelang_pto

ROOT = Path(__file__).parents[1]
COMPILES = """
import tilelang
from tests.plugin import kernels
assert "pto.vmi.vadd" in tilelang.compile(kernels.add(), target="ascend").get_kernel_source()
"""
#: Threads use every public name and import TileLang, all at once. `most` is how many of them ran modules together.
THREADS = """
import importlib, sys, threading, tilelang_pto
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import SourceFileLoader

running, most, run = [], 0, SourceFileLoader.exec_module
def watched(loader, module):
    global most
    running.append(threading.get_ident())
    most = max(most, len(set(running)))
    try:
        run(loader, module)
    finally:
        running.remove(threading.get_ident())
SourceFileLoader.exec_module = watched

jobs = [(importlib.import_module, "tilelang"), *((getattr, tilelang_pto, name) for name in tilelang_pto.__all__)]
with ThreadPoolExecutor(len(jobs)) as pool:
    for job in [pool.submit(*job) for job in jobs[::{step}]]:
        job.result()
assert most == 1, most
"""


def python(script, *path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT]))}
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "imports",
    [
        "import tilelang_pto",
        "import tilelang, tilelang_pto",
        "from tilelang_pto.transform import VectorizeParallel",
        "import tilelang_pto.tile",
        "import pickle; pickle.loads(b'ctilelang_pto.plugin.state\\nWithCallerState\\n.')",  # As a worker process does.
    ],
    ids=["before", "after", "transform", "tile", "worker"],
)
def test_the_plugin_is_on(imports):
    result = python(imports + COMPILES)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("step", [1, -1], ids=["tilelang first", "tilelang last"])
def test_threads_load_the_package_one_at_a_time(step):
    result = python(THREADS.format(step=step) + COMPILES)
    assert result.returncode == 0, result.stderr


def test_help_and_the_simulator_load_no_tilelang():
    result = python("""
import contextlib, sys
from tilelang_pto.cli import main
for argv in (["--help"], ["check", "--help"], ["--version"]):
    with contextlib.suppress(SystemExit):
        main(argv)
assert not {"numpy", "tilelang"} & set(sys.modules)
import tilelang_pto.sim
assert not {"tilelang", "tvm", "torch"} & set(sys.modules)
""")
    assert result.returncode == 0 and "--no-precise-division" in result.stdout, result.stderr


@pytest.mark.parametrize("installed", [True, False])
def test_another_release_is_refused(tmp_path, installed):
    (tmp_path / "tilelang.py").write_text('__version__ = "0.2.0"')
    if installed:
        (tmp_path / "tilelang-0.2.0.dist-info").mkdir()
        (tmp_path / "tilelang-0.2.0.dist-info" / "METADATA").write_text("Name: tilelang\nVersion: 0.2.0\n")
    result = python("import tilelang_pto" if installed else "import tilelang_pto, tilelang", tmp_path)
    assert result.stderr.splitlines()[-1].startswith("ImportError: tilelang_pto needs TileLang 0.1.16, but 0.2.0")


def test_the_public_names_are_listed_and_load():
    assert set(tilelang_pto.__all__) <= set(dir(tilelang_pto))
    for name in tilelang_pto.__all__:
        assert getattr(tilelang_pto, name).__name__.rpartition(".")[2] == name
    assert not hasattr(tilelang_pto, "no_such_name")
