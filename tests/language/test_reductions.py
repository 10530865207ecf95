"""`T.reduce_*`, reducers and scans."""

import numpy as np
import pytest
import tilelang.ascend.language as T

from tests.language.harness import agrees, blank, check, edge_values, floats, ints

older_reducer = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize(
    ("kind", "shape", "dim", "dtype"),
    [
        ("sum", (3, 5, 70), 0, "float32"),
        ("max", (3, 5, 70), 1, "float16"),
        ("min", (3, 5, 70), 2, "bfloat16"),
        ("sum", (19, 16), 1, "float16"),
        ("absmax", (16, 32), -1, "bfloat16"),
        ("abssum", (100, 3), 0, "float32"),
        ("max", (70, 5), 1, "int8"),
        ("sum", (2, 300), 1, "int16"),
        ("min", (8, 8), 1, "uint32"),
        ("absmax", (3, 100), 1, "int32"),
        ("max", (3, 100), 1, "float8_e4m3fn"),
        ("bitand", (9, 8), 1, "int32"),
        ("bitor", (5, 70), 0, "uint8"),
        ("bitxor", (3, 200), 1, "uint16"),
        ("sum", (7, 1), 1, "float32"),
    ],
)
def test_reduce_with_and_without_clearing(kind, shape, dim, dtype):
    def body(x, fresh, kept):
        T.reduce(x, fresh, kind, dim % len(shape), True)
        T.reduce(x, kept, kind, dim % len(shape), False)

    make, result = (floats, 8) if "float" in dtype else (ints, -100), tuple(np.delete(shape, dim).tolist())
    x, old = (make[0](size, make[1], dtype=dtype) for size in (shape, result))
    check(body, x, old, old, indexed=shape[-1] < 8 or "bit" in kind)


@agrees(
    np.where(ints((4, 70), 0, 4) < np.arange(4)[:, None] * 2, -np.inf, floats((4, 70)) - 9).astype("float32"),
    blank(12),
)
def test_rows_of_minus_infinity(x, y):
    T.reduce_max(x, y[0:4], dim=1)
    T.reduce_min(x, y[4:8], dim=1)
    T.reduce_sum(x, y[8:12], dim=1)


@agrees(edge_values("float32", 280).reshape(4, 70), blank((4, 1)), blank((1, 70)))
def test_nan_propagates_and_the_dimension_may_stay(x, rows, columns):
    T.reduce_max(x, rows, dim=1)
    T.reduce_min(x, columns, dim=0)


@agrees(floats((6, 100)), blank(8), blank(100), np.int32(3))
def test_slices(x, y, z, n):
    T.reduce_sum(x[1:4, 5:90], y[2:5], dim=1)
    T.reduce_max(x[n, :], y[n + 3 : n + 4], dim=1)
    T.reduce_min(x[n : n + 2, 10:77], z[1:68], dim=0)


@agrees(floats(200), blank(2), np.int32(131))
def test_slice_of_run_time_length(x, y, n):
    T.reduce_sum(x[0:n], y[0:1], dim=0)
    T.reduce_max(x[0:n], y[1:2], dim=0)


@agrees(floats((4, 70)), floats(4), blank(70))
def test_between_fragments_and_ub(x, y, z):
    f = T.alloc_fragment((4, 70), "float32")
    columns = T.alloc_fragment((70,), "float32")
    T.copy(x, f)
    T.reduce_sum(f, y, dim=1, clear=False)
    T.fill(columns, 1)
    T.reduce_max(x, columns, dim=0, clear=False)
    T.reduce_sum(f, columns, dim=0, clear=False)
    T.copy(columns, z)


@agrees(floats((2, 3000), dtype="float16"), blank(2), ints((2, 300), dtype="int8"), blank(2, "int32"))
def test_wider_result(x, y, k, z):
    T.reduce_sum(x, y, dim=1)
    T.reduce_sum(k, z, dim=1)


@agrees(ints((3, 100), 0, 100) == 0, blank(3, "bool"), blank(3, "bool"), blank(3, "int32"))
def test_any_all_and_count(x, some, every, count):
    T.reduce_max(x, some, dim=1)
    T.reduce_bitand(x, every, dim=1)
    T.reduce_sum(x, count, dim=1)


@pytest.mark.parametrize(
    ("op", "dtype"), [("sum", "float32"), ("max", "float16"), ("min", "int16"), ("bitxor", "int32")]
)
def test_reducer(op, dtype):
    def body(x, rows, columns):
        across = T.alloc_reducer((5,), dtype, op=op)
        down = T.alloc_reducer((70,), dtype, op=op)
        result = T.alloc_fragment((5,), dtype)
        T.reducer_init(across)
        T.reducer_init(down, 3)
        for i, j in T.Parallel(5, 70):
            T.reducer_update(down[j], x[i, j])
            if j % 3 != 0:
                T.reducer_update(across[i], x[i, j])
        T.finalize_reducer(across, result)
        T.finalize_reducer(down, columns)
        T.copy(result, rows)

    check(body, ints((5, 70), dtype=dtype), blank(5, dtype), blank(70, dtype))


@agrees(floats(256), ints(256, 0, 6), blank(8), blank(6), indexed=True)
def test_reducer_of_groups_and_of_run_time_bins(x, bins, y, z):
    groups = T.alloc_reducer((8,), "float32", op="max")
    histogram = T.alloc_reducer((6,), "float32")
    T.reducer_init(groups)
    T.reducer_init(histogram)
    for i in T.Parallel(256):
        T.reducer_update(groups[i // 32], x[i])
    for i in T.Parallel(256):
        T.reducer_update(histogram[bins[i]], x[i])
    T.finalize_reducer(groups, y)
    T.finalize_reducer(histogram, z)


@agrees(floats((3, 100)), blank(1), in_region=False)
def test_reducer_kept_round_a_kernel_loop(x, y):
    total = T.alloc_reducer((1,), "float32")
    T.reducer_init(total)
    for k in T.serial(3):
        with T.SimdVF():
            for i in T.Parallel(100):
                T.reducer_update(total[0], x[k, i])
    with T.SimdVF():
        T.finalize_reducer(total, y)


@older_reducer
@agrees(floats((5, 70)), blank(5), blank(1), stores=12)
def test_older_reducer(x, y, z):
    top = T.alloc_reducer((5,), "float32", op="max", replication="all")
    total = T.alloc_reducer((1,), "float32", op="sum", replication="all")
    T.fill(top, -T.infinity("float32"))
    T.clear(total)
    for i, j in T.Parallel(5, 70):
        top[i] = T.max(x[i, j], top[i])
        total[0] += x[i, j] * x[i, j]
    T.finalize_reducer(top)
    T.finalize_reducer(total)
    T.copy(top, y)
    z[0] = total[0]


@older_reducer
@agrees(floats(100), blank(3), stores=10)
def test_older_reducer_in_longer_expressions(x, y):
    total = T.alloc_reducer((2,), "float32", op="sum", replication="all")
    low = T.alloc_reducer((1,), "float32", op="min", replication="none")
    T.clear(total)
    T.fill(low, 100)
    for i in T.Parallel(100):
        total[0] = total[0] + x[i] + 1
        total[1] -= x[i]
        low[0] = T.min(T.min(low[0], x[i]), -x[i])
    T.finalize_reducer(total)
    T.finalize_reducer(low)
    T.copy(total, y[0:2])
    y[2] = low[0]


@agrees(floats((4, 70)), blank(70), blank(1))
def test_atomics(x, y, z):
    for i, j in T.Parallel(4, 70):
        T.atomic_add(y[j], x[i, j])
        T.atomic_max(z[0], x[i, j])


@pytest.mark.parametrize(
    ("shape", "dim", "reverse", "dtype"),
    [
        ((200,), 0, False, "float32"),
        ((130,), 0, True, "int32"),
        ((3, 70), 1, True, "float16"),
        ((5, 70), 0, False, "int16"),
        ((9, 8), -1, False, "float32"),
    ],
)
def test_cumsum(shape, dim, reverse, dtype):
    def body(x, y):
        T.cumsum(x, y, dim=dim, reverse=reverse)
        T.cummax(x, dim=dim, reverse=reverse)

    check(body, ints(shape, -9, 9, dtype), blank(shape, dtype), indexed=shape[-1] == 8)


@agrees(floats((2, 100)), blank((2, 100)))
def test_cumsum_of_a_fragment_and_of_a_slice(x, y):
    f = T.alloc_fragment((2, 100), "float32")
    T.copy(x, f)
    T.cumsum(f, dim=1)
    T.copy(f, y)
    T.cumsum(x[1, 10:90], dim=-1)


@agrees(floats((4, 70)), blank(4, "int32"), ints((4, 70), dtype="int8"), blank(4))
def test_result_of_another_kind(x, y, k, z):
    T.reduce_sum(x, y, dim=1)
    T.reduce_absmax(k, z, dim=1)


@agrees(np.array([[-128] * 70, [-128, 5] * 35], np.int8), blank(2, "int8"), blank(2, "int32"), blank(2, "uint8"))
def test_absmax_of_the_least_integer(k, y, z, w):
    T.reduce_absmax(k, y, dim=1)
    T.reduce_absmax(k, z, dim=1)
    T.reduce_max(k, w, dim=1, clear=False)


@agrees(floats((4, 70)), blank(4), blank(70))
def test_slices_of_fragments(x, y, z):
    f = T.alloc_fragment((4, 70), "float32")
    r = T.alloc_fragment((2,), "float32")
    T.copy(x, f)
    T.reduce_sum(f[1:3, 3:69], r, dim=1)
    T.copy(r, y[1:3])
    T.fill(f[0, :], 2)
    T.reduce_max(f, z, dim=0)


@agrees(ints((16, 16)), blank(16, "int32"), blank(2, "int32"))
def test_integer_division_of_one_value_and_of_group_results(k, means, first):
    total = T.alloc_fragment((16,), "int32")
    T.reduce_sum(k, total, dim=1)
    for i in T.Parallel(16):
        means[i] = total[i] // 7
    first[0] = T.truncdiv(k[0, 0], 3)
    first[1] = k[0, 1] % 5


@agrees(floats((64,)), ints((64,)))
def test_scalar_floats_beside_hand_written_code(x, k):
    x[4] = x[0] * 0.5 + x[7]
    loaded = T.vmi.vload(k[0], size=64)
    T.vmi.vstore(T.vmi.vadd(loaded, loaded), k[0])


@agrees(np.tile(np.float32([0, 1, 0, 0]), 16), floats((64,)))
def test_a_carried_vector_value_steers_a_loop(steps, x):
    count = T.alloc_var("int32", init=0)
    for k in T.serial(40):
        count = (count * 3 + T.cast(steps[k], "int32")) % 50
    for k in T.serial(count):
        x[k + 1] = x[k] * 0.5
