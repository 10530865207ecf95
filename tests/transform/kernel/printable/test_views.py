import ml_dtypes  # noqa: F401  (it gives NumPy the names of the narrow floats)
import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto

THREADS, BYTES = 32, 8


@T.macro
def fill(array, source, row):
    for j in T.unroll(array.shape[0]):
        array[j] = source[row * array.shape[0] + j]


@T.macro
def drain(array, target, row):
    for j in T.unroll(array.shape[0]):
        target[row * array.shape[0] + j] = array[j]


def viewed(array, dtype):
    return T.view(array, (array.shape[0] * array.dtype.bits // T.dtype(dtype).bits,), dtype)


def own(like):
    return T.alloc_local((like.shape[0] // THREADS,), like.dtype)


@T.macro
def read_through_view(x, y):
    with T.SimtVF(threads=THREADS):
        held = own(x)
        fill(held, x, T.get_thread_binding())
        drain(viewed(held, y.dtype), y, T.get_thread_binding())


@T.macro
def written_through_view(x, y):
    with T.SimtVF(threads=THREADS):
        held = own(y)
        fill(viewed(held, x.dtype), x, T.get_thread_binding())
        drain(held, y, T.get_thread_binding())


@T.macro
def fragment(x, y):
    with T.SimtVF(threads=THREADS):
        held = T.alloc_fragment(x.shape, x.dtype)
        T.copy(x, held)
        T.copy(viewed(held, y.dtype), y)


@T.macro
def between_regions(x, y):
    held = own(x)
    with T.SimtVF(threads=THREADS):
        fill(held, x, T.get_thread_binding())
    with T.SimtVF(threads=THREADS):
        drain(viewed(held, y.dtype), y, T.get_thread_binding())


@T.macro
def scalar_unit(x, y):
    held = own(x)
    for row in T.serial(THREADS):
        fill(held, x, row)
        drain(viewed(held, y.dtype), y, row)


def kernel(body, source, target):
    n, m = (THREADS * BYTES * 8 // T.dtype(dtype).bits for dtype in (source, target))

    @T.prim_func
    def main(X: T.Tensor((n,), source), Y: T.Tensor((m,), target)):
        with T.Kernel(1):
            x, y = T.alloc_shared((n,), source), T.alloc_shared((m,), target)
            T.copy(X, x)
            body(x, y)
            T.copy(y, Y)

    return main


@pytest.mark.parametrize("body", [read_through_view, written_through_view, fragment, between_regions, scalar_unit])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("float32", "int32"),
        ("int16", "float16"),
        ("bfloat16", "uint32"),
        ("int64", "int8"),
        ("uint32", "float8_e4m3fn"),
        ("float8_e5m2", "uint64"),
        ("bool", "int32"),
    ],
)
def test_a_view_of_a_local_array_keeps_the_bits(body, source, target):
    data = np.random.default_rng(0).permutation(THREADS * BYTES).astype(np.uint8)
    x, y = (data % 2 if source == "bool" else data).view(source), np.zeros_like(data).view(target)
    tilelang.compile(kernel(body, source, target), target="ascend")(x, y)
    assert y.tobytes() == x.tobytes()


def test_a_view_as_four_bit_floats_is_refused():
    with pytest.raises(tilelang_pto.VectorizeError) as caught:
        tilelang_pto.emit(kernel(read_through_view, "uint32", "float4_e2m1fn"))
    assert caught.value.diagnostic.span.path == __file__
