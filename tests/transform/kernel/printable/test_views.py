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
    compiled = tilelang.compile(kernel(body, source, target), target="ascend")
    compiled(x, y)
    assert y.tobytes() == x.tobytes()
    assert "shuffle_vec(pto.ui" not in compiled.get_kernel_source()  # The assembler refuses it.


def result(body, x, target):
    y = np.zeros(THREADS * BYTES, np.uint8).view(target)
    tilelang_pto.simulate(kernel(T.macro(body), x.dtype.name, target), x, y)
    return y


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "float16", "float32", "float8_e5m2"])
@pytest.mark.parametrize("target", ["uint8", None], ids=["viewed", "plain"])
def test_values_that_are_known_while_tracing(dtype, target):
    def body(x, y):
        held = own(x)
        with T.SimtVF(threads=THREADS):
            for j in T.unroll(held.shape[0]):
                held[j] = j - 3
        with T.SimtVF(threads=THREADS):
            drain(viewed(held, y.dtype), y, T.get_thread_binding())

    count = BYTES // np.dtype(dtype).itemsize
    expected = np.tile(np.arange(count) - 3, THREADS).astype(dtype)
    assert result(body, np.zeros_like(expected), target or dtype).tobytes() == expected.tobytes()


def test_a_wide_store_may_overwrite_its_own_index():
    def body(x, y):
        with T.SimtVF(threads=THREADS):
            held = own(x)
            fill(held, x, T.get_thread_binding())
            words = viewed(held, "uint32")
            words[T.cast(held[0], "int32") % 2] = T.uint32(0x04030201)
            drain(held, y, T.get_thread_binding())

    x = np.arange(THREADS * BYTES, dtype=np.uint8) // BYTES
    expected = x.view(np.uint32).reshape(THREADS, 2).copy()
    expected[np.arange(THREADS), x[::BYTES] % 2] = 0x04030201
    assert result(body, x, "uint8").tobytes() == expected.tobytes()


@pytest.mark.parametrize("stored_as", ["uint8", "int64"])
def test_the_index_of_a_wide_load_has_its_effect_once(stored_as):
    def body(x, y):
        with T.SimtVF(threads=THREADS):
            held, at = T.alloc_local((32,), stored_as), T.get_thread_binding()
            for j in T.unroll(32):
                held[j] = 0
            wide = viewed(held, "int64")
            y[2 * at] = T.cast(wide[T.atomic_add(x[at], 1, return_prev=True)], "int32")
            y[2 * at + 1] = x[at]

    np.testing.assert_array_equal(result(body, np.zeros(2 * THREADS, np.int32), "int32"), [0, 1] * THREADS)


def test_a_vector_region_reads_a_view_of_the_scalar_units_array():
    def body(x, y):
        held = own(x)
        fill(held, x, 0)
        bits = viewed(held, "int32")
        with T.SimdVF():
            for i in T.Parallel(2 * THREADS):
                y[i] = bits[1]

    x = np.full(2 * THREADS, 0.3, np.float32)
    assert result(body, x, "int32").tobytes() == x.tobytes()


def in_pairs(x, y):
    held = own(x)
    with T.SimtVF(threads=THREADS):
        fill(held, x, T.get_thread_binding())
    with T.SimtVF(threads=THREADS):
        pairs = [T.view(each, (each.shape[0] // 2,), f"{x.dtype}x2") for each in (held, y)]
        drain(*pairs, T.get_thread_binding())


@pytest.mark.parametrize("dtype", ["float16", "int32", "float32"])
def test_a_view_as_short_vectors(dtype):
    x = np.arange(THREADS * BYTES // np.dtype(dtype).itemsize).astype(dtype)
    np.testing.assert_array_equal(result(in_pairs, x, dtype), x)


def test_the_reference_says_that_it_has_no_short_vectors():
    x = np.zeros(2 * THREADS, np.float32)
    with pytest.raises(tilelang_pto.InterpreterError, match="no short vectors"):
        tilelang_pto.reference(kernel(T.macro(in_pairs), "float32", "float32"), x, x.copy())


def test_a_view_as_four_bit_floats_is_refused():
    with pytest.raises(tilelang_pto.VectorizeError, match="uint32 is viewed as float4_e2m1fn") as caught:
        tilelang_pto.emit(kernel(read_through_view, "uint32", "float4_e2m1fn"))
    assert "= array[j]" in caught.value.diagnostic.span.text
