"""How refusals reach the user."""

import pickle
import subprocess
import sys
import traceback

import pytest
import tilelang
import tilelang.ascend.language as T
from tilelang import tvm

import tilelang_pto
from tests.plugin import kernels
from tilelang_pto import VectorizeError


def refused(func):
    with pytest.raises(VectorizeError) as caught:
        tilelang.compile(func, target="ascend")
    return caught.value


def test_a_refusal_crosses_tvm_as_itself():
    error = refused(kernels.dependent())
    assert error.diagnostic.span.path == kernels.__file__
    assert error.diagnostic.cause and error.diagnostic.fix
    shown = "".join(traceback.format_exception(error))
    assert "tvm_ffi" not in shown and "tvm::" not in shown
    assert pickle.loads(pickle.dumps(error)).diagnostic == error.diagnostic


def test_a_refusal_keeps_its_type_in_someone_elses_pipeline():
    passes = tvm.transform.Sequential([tilelang_pto.transform.VectorizeParallel()])
    with pytest.raises(VectorizeError, match="kernels.py"):
        passes(tvm.IRModule({"main": kernels.dependent()}))


def test_tilelangs_semantic_check_gives_way_only_in_our_regions():
    def nested(region):
        @T.prim_func
        def main(X: T.Tensor((8, 64), "float32")):
            with T.Kernel(1):
                x = T.alloc_shared((8, 64), "float32")
                T.copy(X, x)
                with region():
                    for i in T.Parallel(8):
                        step = T.Cast("float32", i)
                        for j in T.Parallel(64):
                            x[i, j] = x[i, j] + step
                T.copy(x, X)

        return main

    assert "pto.vmi." in tilelang_pto.emit(nested(T.SimdVF))
    error = refused(nested(T.SimtVF))
    assert isinstance(error, ValueError) and "Nested parallel loops" in error.diagnostic.cause
    with pytest.raises(ValueError, match="Nested parallel loops"):
        tilelang.lower(nested(T.SimdVF), target="asc")
    with tilelang_pto.disabled(), pytest.raises(ValueError, match="Nested parallel loops"):
        tilelang.lower(nested(T.SimdVF), target="pto")


def test_a_call_that_ptodsl_lacks_is_never_printed():
    @T.prim_func
    def main(X: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((128,), "float32")
            T.copy(X, x)
            with T.SimtVF(threads=128):
                for i in T.Parallel(128):
                    x[i] = T.call_pure_extern("float32", "mine", x[i])
            T.copy(x, X)

    diagnostic = refused(main).diagnostic
    assert diagnostic.code == "unknown-call" and "mine" in diagnostic.span.text and 'target="asc"' in diagnostic.fix


def test_a_c_name_is_refused_with_the_way_out():
    @T.prim_func
    def main(X: T.Tensor((8,), "int32")):
        with T.Kernel(1):
            X[0] = T.call_extern("int32", "mine::next")

    diagnostic = refused(main).diagnostic
    assert "mine::next" in diagnostic.span.text and 'target="asc"' in diagnostic.fix


def test_what_the_printer_refuses_has_its_line_and_the_way_out():
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1), T.SimtVF(threads=32):
            lane = T.get_thread_binding()
            Y[lane] = X[lane] + 1
            Y[lane + 32] = T.any_sync(X[lane])
            X[lane + 32] = 0

    diagnostic = refused(main).diagnostic
    assert "any_sync" in diagnostic.cause and "T.any_sync" in diagnostic.span.text and 'target="asc"' in diagnostic.fix


@pytest.mark.parametrize(("region", "available"), [(T.SimdVF, 253952), (T.SimtVF, 221184)])
def test_buffers_must_fit_in_ub(region, available):
    def increment(n):
        @T.prim_func
        def main(X: T.Tensor((n,), "float32")):
            with T.Kernel(1):
                tile = T.alloc_shared((n,), "float32")
                T.copy(X, tile)
                with region():
                    for i in T.Parallel(n):
                        tile[i] = tile[i] + 1
                T.copy(tile, X)

        return main

    assert tilelang_pto.emit(increment(available // 4))
    diagnostic = refused(increment(available // 4 + 256)).diagnostic
    assert str(available) in str(diagnostic) and "tile = T.alloc_shared" in diagnostic.span.text


def test_emit_says_what_it_takes():
    with pytest.raises(TypeError, match="Call a kernel factory first"):
        tilelang_pto.emit(kernels.add)


def test_another_tilelang_gets_one_message():
    # A stand-in with none of the names that the plugin uses: the check must come before all of them.
    script = "import sys, types; m = sys.modules['tilelang'] = types.ModuleType('tilelang'); m.__version__ = '0.2.0'"
    result = subprocess.run([sys.executable, "-c", f"{script}; import tilelang_pto"], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].startswith("ImportError: tilelang_pto needs TileLang 0.1.16, but 0.2.0")
    assert result.stderr.count("Traceback") == 1
