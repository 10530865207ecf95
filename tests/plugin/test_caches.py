"""No cache hands back a kernel built another way, whoever compiles and however the compile ends."""

import linecache
import os
import runpy
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tilelang
import z3
from tilelang.autotuner import AutoTuner

import tilelang_pto
from tests.plugin import kernels
from tilelang_pto import VectorizeError, config
from tilelang_pto.plugin import stages
from tilelang_pto.sim import HazardError

X = np.arange(64, dtype=np.float32)


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "cache"))
    forget_memory_cache()


@pytest.fixture
def compiles(monkeypatch):
    """Grows by one for each run of the pipeline in this process."""
    runs, lower = [], stages.lower
    monkeypatch.setattr(stages, "lower", lambda *args: runs.append(None) or lower(*args))
    return runs


def forget_memory_cache():
    tilelang.cache._pto_dispatch_map["sim"]._memory_cache.clear()


def compiled(func):
    return tilelang.compile(func, out_idx=[-1], target="ascend")


def fenced(kernel):
    return "mem_bar" in kernel.get_kernel_source()


def test_memory_and_disk_caches_see_the_options(compiles):
    for _ in range(2):
        for barriers in (True, False, True):
            with tilelang_pto.options(barriers=barriers):
                assert fenced(compiled(kernels.unfenced())) == barriers
        forget_memory_cache()
    assert len(compiles) == 2


def test_a_kernel_from_disk_runs(compiles):
    compiled(kernels.scale_rows())
    forget_memory_cache()
    x = np.ones((2, 100), np.float32)
    np.testing.assert_array_equal(compiled(kernels.scale_rows())(x, 4.0), x * 5)
    assert len(compiles) == 1


def test_an_error_quotes_the_file_as_it_is_now(tmp_path):
    copy = tmp_path / "copy.py"
    for heading in ("", "# Two more\n# lines.\n"):
        copy.write_text(heading + Path(kernels.__file__).read_text())
        linecache.checkcache()
        with tilelang_pto.options(barriers=False), pytest.raises(HazardError, match=r"copy.py:\d+: again = "):
            compiled(runpy.run_path(str(copy))["unfenced"]())(X)
        forget_memory_cache()


def test_another_version_misses(compiles, monkeypatch):
    compiled(kernels.unfenced())
    monkeypatch.setattr(tilelang_pto, "__version__", "99")
    compiled(kernels.unfenced())
    assert len(compiles) == 2


def test_asking_for_a_dump_always_compiles(compiles, tmp_path):
    with tilelang_pto.options(dump_dir=tmp_path / "dump"):
        compiled(kernels.unfenced())
        compiled(kernels.unfenced())
    assert len(compiles) == 2


def test_jit_remembers_one_kernel_for_each_set_of_options():
    factory = tilelang.jit(out_idx=[-1], target="ascend")(kernels.unfenced)
    first = factory(2.0)
    with tilelang_pto.options(barriers=False):
        assert not fenced(factory(2.0))
    assert fenced(first) and factory(2.0) is first
    with tilelang_pto.disabled():
        assert not factory._kernel_cache and not factory._call_form_cache


def test_the_autotuners_key_sees_the_options():
    tuner = AutoTuner(kernels.unfenced, [{"factor": 2.0}]).set_compile_args(target="pto")
    keys = {tuner.generate_cache_key({}, {})}
    for context in (tilelang_pto.options(barriers=False), tilelang_pto.disabled()):
        with context:
            keys.add(tuner.generate_cache_key({}, {}))
    assert len(keys) == 3


def test_threads_keep_their_own_options():
    def job(index):
        with tilelang_pto.options(barriers=index % 2 == 0):
            return fenced(compiled(funcs[index // 2]))

    funcs = [kernels.unfenced(float(factor)) for factor in range(2, 6)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, range(8))) == [True, False] * 4


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_par_compile_carries_options_and_refusals(executor):
    def par_compile(*funcs):
        return tilelang.par_compile(funcs, [-1], target="ascend", num_workers=1, executor=executor)

    with tilelang_pto.options(barriers=False):
        bare, other = par_compile(kernels.unfenced(), kernels.scale_rows())
    assert not fenced(bare)
    np.testing.assert_array_equal(other(np.ones((1, 100), np.float32), 2.0), np.full((1, 100), 3))
    np.testing.assert_array_equal(compiled(kernels.unfenced())(X), X * 3)
    with pytest.raises(VectorizeError, match="kernels.py"):
        par_compile(kernels.dependent())


def test_an_interrupted_compile_leaves_nothing_behind(monkeypatch):
    @tilelang.tvm.transform.module_pass(opt_level=0)
    def interrupt(mod, context):
        raise KeyboardInterrupt

    factory = tilelang.jit(out_idx=[-1], target="ascend")(kernels.unfenced)
    usual = stages.stages
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), tilelang_pto.options(contract=False):
        patch.setattr(stages, "stages", lambda *args, **kwargs: [*usual(*args, **kwargs), interrupt])
        factory()
    assert config.current() == config.Options()
    assert tilelang.tvm.target.Target.current(allow_none=True) is None
    with tilelang_pto.options(contract=False):
        np.testing.assert_array_equal(factory()(X), X * 3)


def test_an_interrupt_that_tilelangs_scheduler_catches_still_stops_the_compile(monkeypatch, compiles):
    # A job in the background starts with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(z3, "Context", lambda: signal.raise_signal(signal.SIGINT))
        compiled(kernels.unfenced())
    assert signal.signal(signal.SIGINT, inherited) is signal.default_int_handler
    compiled(kernels.unfenced())
    assert len(compiles) == 2, "the kernel with the fallback schedule was cached"


def test_the_text_does_not_depend_on_the_hash_seed():
    script = """
import tilelang_pto
from tests.cases import CASES
for name in sorted(CASES)[::4]:
    print(tilelang_pto.emit(CASES[name]()["func"]))
"""
    texts = {
        subprocess.run(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
        for seed in ("1", "2")
    }
    assert len(texts) == 1 and b"pto.vmi." in texts.pop()
