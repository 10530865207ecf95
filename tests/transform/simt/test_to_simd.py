import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tilelang_pto.plugin import build

N = 256


@T.macro
def centred(x, y):
    values = T.alloc_fragment((N,), "float32")
    peak = T.alloc_fragment((1,), "float32")
    T.copy(x, values)
    T.reduce_max(values, peak)
    T.sync_threads()
    for i in T.Parallel(N):
        y[i] = values[i] - peak[0]


@T.macro
def by_thread_id(x, y):
    tx = T.get_thread_binding()
    for k in T.serial(N // 128):
        y[k * 128 + tx] = x[k * 128 + tx] - 255.0


@T.macro
def atomically(x, y):
    T.fill(y, -255.0)
    T.sync_threads()
    for i in T.Parallel(N):
        T.atomic_add(y[i], x[i])


def kernel(body):
    @T.prim_func
    def main(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((N,), "float32")
            y = T.alloc_shared((N,), "float32")
            T.copy(X, x)
            with T.SimtVF(threads=128):
                body(x, y)
            T.copy(y, Y)

    return main


@T.prim_func
def from_global_memory(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
    with T.Kernel(1), T.SimtVF(threads=128):
        for i in T.Parallel(N):
            Y[i] = X[i] - 255.0


def sharing(second_uses_thread_id):
    @T.prim_func
    def main(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((N,), "float32")
            y = T.alloc_shared((N,), "float32")
            held = T.alloc_fragment((N,), "float32")
            T.copy(X, x)
            with T.SimtVF(threads=128):
                T.copy(x, held)
            with T.SimtVF(threads=128):
                for i in T.Parallel(N):
                    y[i] = held[i] - 255.0
                if second_uses_thread_id:
                    x[T.get_thread_binding()] = 0.0
            T.copy(y, Y)

    return main


def run(func, **options):
    with tilelang_pto.options(**options):
        built = build(func)
    x, y = np.arange(N, dtype=np.float32), np.zeros(N, np.float32)
    built.run(built.signature.bind((x, y)))
    np.testing.assert_array_equal(y, x - 255)
    return built.source, [found for found in built.diagnostics if "simt" in found.code]


def test_it_is_off_by_default():
    source, found = run(kernel(centred))
    assert "pto.simt(" in source
    assert not found


@pytest.mark.parametrize("func", [kernel(centred), sharing(False)])
def test_a_body_without_thread_ids_becomes_vector_code(func):
    source, found = run(func, simt_to_simd=True)
    assert "pto.simt(" not in source
    assert "vmi.vstore" in source
    assert {note.code for note in found} == {"simt-to-simd"}


@pytest.mark.parametrize(
    ("func", "cause"),
    [
        (kernel(by_thread_id), "uses a thread id"),
        (kernel(atomically), "atomic_add"),
        (from_global_memory, "the vectorizer refuses"),
        (sharing(True), "shares a fragment"),
    ],
)
def test_any_other_stays_simt_with_a_remark(func, cause):
    source, found = run(func, simt_to_simd=True)
    assert source == run(func)[0]
    assert (found[0].severity, found[0].code) == ("remark", "stays-simt")
    assert cause in found[0].cause
    assert "T.SimtVF" in found[0].span.text


def test_simd_and_simt_regions_mix():
    @T.prim_func
    def main(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((N,), "float32")
            y = T.alloc_shared((N,), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(N):
                    x[i] = x[i] * 2.0
            with T.SimtVF(threads=N):
                y[T.get_thread_binding()] = x[N - 1 - T.get_thread_binding()]
            with T.SimtVF(threads=64):
                for i in T.Parallel(N):
                    y[i] = y[i] * -0.5
            T.copy(y, Y)

    for convert, simd_regions in ((False, 1), (True, 2)):
        source, _ = run(main, simt_to_simd=convert)
        assert (source.count("pto.vecscope("), source.count("pto.simt(")) == (simd_regions, 3 - simd_regions)
