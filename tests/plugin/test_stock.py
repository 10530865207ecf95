"""What worked before the plugin still works, and what is not ours is not touched."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto
from tests.plugin import kernels

S = T.simd


def lowered(func, target):
    with tilelang.backend.target.determine_target(target, return_object=True) as resolved:
        return tilelang.lower(func, target=resolved).kernel_source


def stock(func):
    with tilelang_pto.disabled():
        return lowered(func, "pto")


def two_to_two(body, dtype="float32", n=64, out_dtype=None):
    """A kernel whose one vector function is `body(a, b, c, d)`, from two buffers to two."""
    out_dtype = out_dtype or dtype

    @T.prim_func
    def main(
        A: T.Tensor((n,), dtype), B: T.Tensor((n,), dtype), C: T.Tensor((n,), out_dtype), D: T.Tensor((n,), out_dtype)
    ):
        with T.Kernel(1):
            a = T.alloc_shared((n,), dtype)
            b = T.alloc_shared((n,), dtype)
            c = T.alloc_shared((n,), out_dtype)
            d = T.alloc_shared((n,), out_dtype)
            T.copy(A, a)
            T.copy(B, b)
            with T.SimdVF():
                body(a, b, c, d)
            T.copy(c, C)
            T.copy(d, D)

    return main


@T.macro
def vmi_interleave(a, b, c, d):
    every = T.vmi.create_mask(64, size=64)
    low, high = T.vmi.vintlv(T.vmi.vload(a[0], size=64), T.vmi.vload(b[0], size=64), every)
    T.vmi.vstore(low, c[0], every)
    T.vmi.vstore(high, d[0], every)


@T.macro
def vmi_arithmetic(a, b, c, d):
    every = T.vmi.create_mask(64, size=64)
    x, y = T.vmi.vload(a[0], size=64), T.vmi.vload(b[0], size=64)
    T.vmi.vstore(T.vmi.vadd(x, y, every), c[0], every)
    T.vmi.vstore(T.vmi.vmul(x, y, every), d[0], every)


@T.macro
def simd_arithmetic(a, b, c, d):
    x, y = S.vld(a[0]), S.vld(b[0])
    S.vsts(c[0], S.vadd(x, y))
    S.vsts(d[0], S.vmul(x, y))


@T.macro
def simd_interleave(a, b, c, d):
    low, high = S.vintlv(S.vld(a[0]), S.vld(b[0]))
    S.vsts(c[0], low)
    S.vsts(d[0], high)


@T.macro
def simd_select_and_reduce(a, b, c, d):
    x, y = S.vld(a[0]), S.vld(b[0])
    S.vsts(c[0], S.vsel(x, y, S.vcmp(x, y, op="gt")))
    S.vsts(d[0], S.vdupv(S.vcadd(x)))


@T.macro
def simd_convert(a, b, c, d):
    S.vsts(c[0], S.vcvt(S.vld(a[0]), "int32", round="ROUND_Z"))
    S.vsts(d[0], S.vcvt(S.vld(b[0]), "int32", round="ROUND_F"))


def interleaved(a, b):
    return np.stack([a, b], axis=1).reshape(2, -1)


HAND_WRITTEN = {
    "vmi_arithmetic": (vmi_arithmetic, "float32", lambda a, b: (a + b, a * b)),
    "vmi_interleave": (vmi_interleave, "float32", interleaved),
    "simd_arithmetic": (simd_arithmetic, "float32", lambda a, b: (a + b, a * b)),
    "simd_interleave": (simd_interleave, "float32", interleaved),
    "simd_select_and_reduce": (simd_select_and_reduce, "float32", lambda a, b: (np.maximum(a, b), [a.sum()] * 64)),
    "simd_convert": (simd_convert, "int32", lambda a, b: (np.trunc(a), np.floor(b))),
}


@pytest.mark.parametrize("name", HAND_WRITTEN)
def test_hand_written_vector_code_is_untouched_and_runs(name):
    body, out_dtype, golden = HAND_WRITTEN[name]
    func = two_to_two(body, out_dtype=out_dtype)
    kernel = tilelang.compile(func, out_idx=[2, 3], target="ascend")
    assert kernel.get_kernel_source() == stock(func)
    a, b = (np.random.default_rng(1).integers(-64, 64, (2, 64)) / 8).astype(np.float32)
    np.testing.assert_array_equal(kernel(a, b), golden(a, b))


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", "int8", "uint8", "int16", "uint16", "int32", "uint32"]
)
def test_vector_add_in_each_dtype(dtype):
    @T.macro
    def add_and_copy(a, b, c, d):
        for i in T.Parallel(256):
            c[i] = a[i] + b[i]
            d[i] = b[i]

    a, b = np.random.default_rng(2).integers(0, 60, (2, 256)).astype(getattr(ml_dtypes, dtype, dtype))
    kernel = tilelang.compile(two_to_two(add_and_copy, dtype, 256), out_idx=[2, 3], target="ascend")
    assert "vmi.vadd" in kernel.get_kernel_source()
    np.testing.assert_array_equal(kernel(a, b), [a + b, b])


@pytest.mark.parametrize("func", [kernels.copy("float16"), kernels.add(region=T.SimtVF)], ids=["dma", "simt"])
def test_code_without_a_simd_parallel_loop_is_identical_to_stock(func):
    assert tilelang_pto.emit(func) == stock(func)


def test_a_needed_barrier_is_the_only_difference_from_stock():
    ours = tilelang_pto.emit(kernels.unfenced()).splitlines()
    theirs = stock(kernels.unfenced()).splitlines()
    assert [line for line in ours if "mem_bar" not in line] == theirs
    assert len(ours) == len(theirs) + 1


def test_simd_and_simt_regions_share_a_kernel():
    @T.prim_func
    def main(X: T.Tensor((256,), "float32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((256,), "float32")
            y = T.alloc_shared((256,), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(256):
                    x[i] = x[i] * 2
            with T.SimtVF(threads=128):
                for i in T.Parallel(256):
                    y[i] = x[255 - i] + 1
            T.copy(y, Y)

    x = np.arange(256, dtype=np.float32)
    np.testing.assert_array_equal(tilelang.compile(main, out_idx=-1, target="ascend")(x), x[::-1] * 2 + 1)


def test_simt_vector_bits_widens_simt_accesses():
    func = kernels.add(1024, T.SimtVF)
    assert "contiguous=2" in tilelang_pto.emit(func)
    with tilelang_pto.options(simt_vector_bits=128):
        assert "contiguous=4" in tilelang_pto.emit(func)


def test_text_matches_a_process_that_never_imported_the_plugin():
    script = """
import sys, tilelang
from tests.plugin import kernels
for target in sys.argv[1:]:
    with tilelang.backend.target.determine_target(target, return_object=True) as resolved:
        print(tilelang.lower(kernels.add(), target=resolved).kernel_source)
assert "tilelang_pto" not in sys.modules
"""
    command = [sys.executable, "-c", script, "asc", "ascend", "pto"]
    untouched = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True, check=True)
    texts = [lowered(kernels.add(), "asc")]
    with tilelang_pto.disabled():
        texts += [lowered(kernels.add(), "ascend"), lowered(kernels.add(), "pto")]
    assert untouched.stdout == "\n".join(texts) + "\n"
    assert "ptodsl" not in texts[0] + texts[1]


def test_another_target_is_untouched():
    import tilelang.language as L

    @L.prim_func
    def main(A: L.Tensor((8,), "float32")):
        with L.Kernel(1):
            for i in L.serial(8):
                A[i] = A[i] + 1

    with tilelang_pto.disabled():
        before = lowered(main, "c")
    assert lowered(main, "c") == before and "ptodsl" not in before


def test_a_cube_kernel_is_printed_as_stock_tilelang_does():
    @T.prim_func
    def matmul(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            a = T.alloc_l1((64, 64), "float16")
            b = T.alloc_l1((64, 64), "float16")
            c = T.alloc_l0c((64, 64), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    assert tilelang_pto.emit(matmul) == stock(matmul)


def test_a_region_after_a_matrix_product_leaves_its_layout_alone():
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            a = T.alloc_l1((64, 64), "float16")
            c = T.alloc_l0c((64, 64), "float32")
            half = T.alloc_shared((32, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.dual_copy(c, half)
            with T.SimdVF():
                for i, j in T.Parallel(32, 64):
                    half[i, j] *= 2
            T.dual_copy(half, C)

    ours, theirs = ([line for line in text(main).splitlines() if "l0c" in line] for text in (tilelang_pto.emit, stock))
    assert ours and ours == theirs


@pytest.mark.parametrize("indexed", [False, True])
def test_a_copy_into_the_cube_layout(indexed):
    @T.prim_func
    def main(A: T.Tensor((32, 64), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            rows = T.alloc_shared((32, 64), "float16")
            packed = T.alloc_shared((32, 64), "float16")
            T.annotate_layout({packed: tilelang.layout.make_ascend_compact_nz_layout(packed)})
            T.copy(A, rows)
            with T.SimdVF():
                for i, j in T.Parallel(32, 64):
                    rows[i, j] *= 2
            T.copy(rows, packed)
            if indexed:
                with T.SimdVF():
                    for i, j in T.Parallel(32, 64):
                        packed[i, j] += 1
                T.copy(packed, A)
            else:
                a = T.alloc_l1((32, 64), "float16")
                c = T.alloc_l0c((32, 32), "float32")
                T.copy(packed, a)
                T.gemm(a, a, c, transpose_B=True, clear_accum=True)
                T.copy(c, C)

    assert "vsstb" in tilelang_pto.emit(main)
    if indexed:
        a = (np.arange(32 * 64) % 100).astype(np.float16).reshape(32, 64)
        expected = (a * 2 + 1).reshape(32, 4, 16).swapaxes(0, 1).reshape(32, 64)  # A DMA moves the bytes as they lie.
        tilelang_pto.simulate(main, a, np.zeros((32, 32), np.float32))
        np.testing.assert_array_equal(a, expected)


def test_float_constants_and_loads_leave_a_hand_written_region_as_it_is():
    @T.macro
    def body(a, b, c, d):
        mask, lowest = T.vmi.create_mask(64, size=64), -T.infinity("float32")
        scaled = T.vmi.vmuls(T.vmi.vload(a[0], size=64), b[0], mask)
        T.vmi.vstore(T.vmi.vmaxs(scaled, lowest, mask), c[0])
        T.vmi.vstore(scaled, d[0])

    func = two_to_two(body)
    assert lowered(func, "pto") == stock(func)
