"""The interpreter's meaning of each construct, against values worked out in plain Python or NumPy."""

import functools
import inspect

import numpy as np
import pytest
import tilelang.ascend.language as T
import torch

from tests.cases.common import BF16, FP8
from tests.cases.equality import assert_same
from tilelang_pto.interpreter import InterpreterError, loops, reference

F32, I32 = np.float32, np.int32
NAN, INF = np.nan, np.inf


def region_kernel(body, x, y, region=T.SimdVF):
    """A kernel that copies X and Y to UB, runs `body(x, y)` in a region, and copies y back."""
    body = T.macro(body)
    x_shape, x_type, y_shape, y_type = x.shape, str(x.dtype), y.shape, str(y.dtype)

    @T.prim_func
    def main(X: T.Tensor(x_shape, x_type), Y: T.Tensor(y_shape, y_type)):
        with T.Kernel(1):
            xs = T.alloc_shared(x_shape, x_type)
            ys = T.alloc_shared(y_shape, y_type)
            T.copy(X, xs)
            T.copy(Y, ys)
            with region():
                body(xs, ys)
            T.copy(ys, Y)

    return main


def run(body, x, y, region=T.SimdVF):
    reference(region_kernel(body, x, y, region), x, y)
    return y


@pytest.mark.parametrize(
    ("values", "source", "target", "expected"),
    [
        ([2.9, -2.9, NAN, INF, -INF, 3e9], F32, I32, [2, -2, 0, 2**31 - 1, -(2**31), 2**31 - 1]),
        ([300.7, -129, INF], F32, np.int8, [44, 127, -1]),
        ([3e9, INF, -2], F32, np.uint32, [3e9, 2**32 - 1, 0]),
        ([2**24 + 2**16 + 1], I32, BF16, [2**24 + 2**17]),  # Through float32 it would be 2**24.
        ([65519, 65520, 1 + 2**-11, 1 + 3 * 2**-11], F32, np.float16, [65504, INF, 1, 1 + 2**-9]),
        ([464, 465, -0.0], F32, FP8, [448, 448, -0.0]),
        ([0, -0.0, 0.25, NAN], F32, np.bool_, [0, 0, 1, 1]),
    ],
)
def test_casts(values, source, target, expected):
    def body(x, y):
        for i in T.Parallel(x.shape[0]):
            y[i] = T.cast(x[i], y.dtype)

    assert_same(run(body, np.array(values, source), np.zeros(len(values), target)), expected)


def test_max_and_min_propagate_nan_and_order_zeros():
    def body(x, y):
        for i in T.Parallel(4):
            y[0, i] = T.max(x[0, i], x[1, i])
            y[1, i] = T.min(x[0, i], x[1, i])
            y[4, i] = T.cast(x[0, i] != x[1, i], "float32")
        T.reduce_max(x, T.reshape(y, (20,))[8:12], dim=0)
        T.reduce_min(x, T.reshape(y, (20,))[12:16], dim=0)

    y = run(body, np.array([[NAN, 1, 0.0, -0.0], [1, NAN, -0.0, 0.0]], F32), np.zeros((5, 4), F32))
    assert_same(y, [[NAN, NAN, 0.0, 0.0], [NAN, NAN, -0.0, -0.0]] * 2 + [[1, 1, 0, 0]])


def test_narrow_floats_round_each_step_but_reduce_in_float32():
    def body(x, y):
        total = T.alloc_reducer((1,), "float16", op="sum")
        T.reducer_init(total)
        for i in T.Parallel(5):
            T.reducer_update(total[0], x[i])
        T.finalize_reducer(total, y[2:3])
        y[0] = x[0] + x[1] + x[2] + x[3] + x[4]
        T.reduce_sum(x, y[1:2], dim=0)

    assert_same(run(body, np.array([2048, 1, 1, 1, 1], np.float16), np.zeros(3, np.float16)), [2048, 2052, 2052])


def test_integer_operations():
    def body(x, y):
        for i in T.Parallel(3):
            y[0, i] = T.truncdiv(x[i], 4)
            y[1, i] = T.truncmod(x[i], 4)
            y[2, i] = x[i] * 2
            y[3, i] = T.popcount(x[i])
            y[4, i] = T.clz(x[i])

    y = run(body, np.array([-7, 7, 2**30], I32), np.zeros((5, 3), I32))
    assert y.tolist() == [[-1, 1, 2**28], [-3, 3, 0], [-14, 14, -(2**31)], [30, 3, 1], [0, 29, 1]]


def test_bitwise_reductions_and_scans():
    def body(x, y):
        T.reduce_bitand(x, y[:, 0:1], dim=1)
        T.reduce_bitor(x, y[:, 1:2], dim=1)
        T.reduce_bitxor(x, y[:, 2:3], dim=1)
        T.cumsum(x, y[:, 3:6], dim=1, reverse=True)
        T.cummax(x, y[:, 6:9], dim=0)

    y = run(body, np.array([[7, 3, 10], [5, 4, 6]], I32), np.zeros((2, 9), I32))
    assert y.tolist() == [[2, 15, 14, 20, 13, 10, 7, 3, 10], [4, 7, 7, 15, 10, 6, 7, 4, 10]]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_older_reducer_takes_plain_stores():
    def body(x, y):
        top = T.alloc_reducer((3,), "float32", op="max", replication="all")
        T.fill(top, -T.infinity("float32"))
        for i, j in T.Parallel(3, 50):
            top[i] = T.max(top[i], x[i, j])
        T.finalize_reducer(top)
        T.copy(top, y)

    x = np.random.default_rng(0).standard_normal((3, 50)).astype(F32)
    assert_same(run(body, x, np.zeros(3, F32)), x.max(1))


def test_while_break_and_continue_act_on_each_lane():
    def body(x, y):
        for i in T.Parallel(40):
            n = T.alloc_var("int32", init=x[i])
            odd = T.alloc_var("int32", init=0)
            while n != 1:
                if n % 2 == 0:
                    n = n // 2
                    continue
                odd += 1
                if odd == 9:
                    break
                n = 3 * n + 1
            y[i] = odd * 100000 + n

    def collatz(n, odd=0):
        while n != 1 and odd < 9:
            odd += n % 2
            n = n // 2 if n % 2 == 0 else n if odd == 9 else 3 * n + 1
        return odd * 100000 + n

    assert run(body, np.arange(1, 41, dtype=I32), np.zeros(40, I32)).tolist() == [collatz(n) for n in range(1, 41)]


def test_nested_parallel_loops_with_statements_between():
    def body(x, y):
        for i in T.Parallel(3):
            T.fill(y[i, :], -1)
            twice = T.alloc_var("int32", init=x[i] * 2)
            for j in T.Parallel(x[i]):
                y[i, j] = twice + j

    y = run(body, np.array([2, 0, 4], I32), np.zeros((3, 4), I32))
    assert y.tolist() == [[4, 5, -1, -1], [-1] * 4, [8, 9, 10, 11]]


def test_iterations_that_collide_run_one_after_another():
    def body(x, y):
        total = T.alloc_var("int32", init=0)
        for i in T.Parallel(5):
            y[4] += 1
            y[x[i]] += 1
            total += x[i]
        y[5] = total

    assert run(body, np.array([1, 3, 1, 1, 0], I32), np.zeros(6, I32)).tolist() == [1, 3, 0, 1, 5, 6]


def test_an_inner_extent_sees_what_earlier_iterations_wrote():
    def body(x, y):
        for i, j in T.Parallel(3, y[0, 0]):
            y[i, j] = x[j]

    y = run(body, np.array([1, 5, 6], I32), np.array([[3, 0, 0], [0, 0, 0], [0, 0, 0]], I32))
    assert y.tolist() == [[1, 5, 6], [1, 0, 0], [1, 0, 0]]


def test_an_atomic_update_collides_with_a_load_of_its_element():
    def body(x, y):
        for i in T.Parallel(3):
            T.atomic_add(y[0], x[i])
            y[1 + i] = y[0]

    assert run(body, np.array([1, 2, 4], I32), np.zeros(4, I32)).tolist() == [7, 1, 3, 7]


def test_a_variable_of_an_iteration_starts_at_zero_each_time():
    def body(x, y):
        for k in T.serial(2):
            for i in T.Parallel(3):
                total = T.alloc_var("int32")
                total += x[i]
                y[k, i] = total

    assert run(body, np.array([1, 2, 4], I32), np.zeros((2, 3), I32)).tolist() == [[1, 2, 4]] * 2


def test_an_index_that_is_always_negative_counts_from_the_end():
    def body(x, y):
        for i in T.Parallel(3):
            back = -1 - i
            y[0, i] = x[-1 - i] + x[-3]
            y[1, i] = x[back]
        T.copy(x, y[-1, :])

    y = run(body, np.array([10, 2, 3], I32), np.zeros((3, 3), I32))
    assert y.tolist() == [[13, 12, 20], [3, 2, 10], [10, 2, 3]]


def folded(step, count, x):
    """One expression: `step(value, element, k)` for each k below `count`, starting from the element."""

    def body(x, y):
        for i in T.Parallel(x.shape[0]):
            y[i] = functools.reduce(lambda value, k: step(value, x[i], k), range(count), x[i])

    return run(body, np.array(x, I32), np.zeros(len(x), I32)).tolist()


def test_long_expressions():
    assert folded(lambda value, x, k: value + x * k, 1000, [1, -2]) == [499501, -999002]
    assert folded(lambda value, x, k: x - T.max(value, -k), 1000, [0, 3]) == [0, 3]
    assert folded(lambda value, x, k: T.if_then_else(x == k, -k, value), 200, [0, 150, 999]) == [0, -150, 999]


def test_a_shared_part_has_the_right_lanes_in_each_arm():
    def step(value, x, k):
        return T.if_then_else(value % 2 == 0, value // 2, 3 * value + 1)

    assert folded(step, 5, [6, 7, 1]) == [8, 52, 2]


def test_selects_nested_too_deeply_name_the_line():
    with pytest.raises(InterpreterError, match=r"test_language.py:\d+: selects or statements nest"):
        folded(lambda value, x, k: T.if_then_else(x == k, -k, value), 1000, [0, 150])


def test_views_share_bytes():
    def body(x, y):
        halves = T.view(x, (4,), "uint16")
        for i in T.Parallel(4):
            y[i] = halves[i]

    assert run(body, np.array([0x00020001, 0x00040003], I32), np.zeros(4, I32)).tolist() == [1, 2, 3, 4]


def test_simt_threads_have_ids_and_private_variables():
    def body(x, y):
        thread = T.get_thread_binding()
        partial = T.alloc_var("int32", init=0)
        for i in T.Parallel(300):
            partial += x[i]
        T.atomic_add(y[0], partial)
        y[1 + thread // 32] = T.warp_reduce_max(thread)

    y = run(body, np.arange(300, dtype=I32), np.zeros(5, I32), region=T.SimtVF)
    assert y.tolist() == [299 * 150, 31, 63, 95, 127]


def test_hand_written_vmi_beside_a_parallel_loop():
    def body(x, y):
        for i in T.Parallel(100):
            x[i] = x[i] + 0.5
        full = T.vmi.create_mask(64, size=64)
        acc = T.vmi.alloc_var("float32", size=64)
        acc = T.vmi.vbrc(T.float32(0), size=64)
        for k in T.serial(2):
            live = T.vmi.create_mask(100 - k * 64, size=64)
            acc = T.vmi.vsel(live, T.vmi.vadd(acc, T.vmi.vload(x[k * 64], size=64)), acc)
        total = T.vmi.vcadd(acc, full, reassoc=True)
        T.vmi.vstore(total, y[0, 0])
        T.vmi.vstore(T.vmi.vbrc(total, size=64), y[0, 8], mask=T.vmi.create_mask(2, size=64))
        first = T.vmi.vload(x[0], size=64)
        T.vmi.vstore(T.vmi.vcvt(T.vmi.vcvt(first, "int32"), "float32"), y[1, 0])
        even, odd = T.vmi.vdintlv(first, T.vmi.vmuls(first, 2.0, full), full)
        T.vmi.vstore(odd, y[2, 0])
        places = T.vmi.vinterpret_cast(T.vmi.vci(T.int32(30), size=64), "uint32")
        T.vmi.vstore(T.vmi.vgather(x, places, full), y[3, 0])

    x = np.arange(100, dtype=F32)
    y, x = run(body, x, np.zeros((4, 64), F32)), x + 0.5
    assert np.flatnonzero(y[0]).tolist() == [0, 8, 9] and y[0, 0] == y[0, 9] == 5000
    assert_same(y[1:], [np.rint(x[:64]), np.concatenate([x[1:64:2], 2 * x[1:64:2]]), x[30:94]])


def persistent_kernel():
    rows = T.dynamic("rows")

    @T.prim_func
    def main(X: T.Tensor((rows, 16), "bfloat16"), Y: T.Tensor((rows, 16), "bfloat16"), gain: T.float32):
        with T.Kernel(3) as bx:
            x = T.alloc_shared((4, 8), "bfloat16")
            for r, c in T.Persistent([T.ceildiv(rows, 4), 2], 3, bx):
                T.copy(X[r * 4, c * 8], x)
                with T.SimdVF():
                    for i, j in T.Parallel(4, 8):
                        x[i, j] = x[i, j] * gain
                T.copy(x, Y[r * 4, c * 8])

    return main


def test_persistent_cores_clamped_copies_and_torch_tensors():
    x = torch.arange(160).reshape(10, 16).bfloat16()
    y = torch.zeros(16, 10, dtype=torch.bfloat16).T
    reference(persistent_kernel(), x, y, 0.5)
    assert torch.equal(y, x / 2)


def test_padded_copies_and_atomic_stores():
    @T.prim_func
    def main(X: T.Tensor((2, 5), "float32"), Y: T.Tensor((2, 16), "float32")):
        with T.Kernel(3):
            x = T.alloc_shared((2, 16), "float32")
            with T.SimdVF():
                T.clear(x)
            T.copy(X, x[:, :5], pad_value=7)
            T.atomic_add(Y, x)
            T.set_atomic("add", "float32")
            T.copy(x, Y)
            T.set_atomic_none()

    y = np.ones((2, 16), F32)
    reference(main, np.full((2, 5), 2, F32), y)
    assert y.tolist() == [[13] * 5 + [43] * 3 + [1] * 8] * 2


@pytest.mark.parametrize("index", [8, -1])
def test_an_index_outside_its_buffer_names_line_buffer_lane_and_index(index):
    line = inspect.currentframe().f_lineno + 5

    def body(x, y):
        for i in T.Parallel(4):
            if i != 1:
                y[i] = y[x[i]] + 1

    with pytest.raises(InterpreterError) as error:
        run(body, np.array([0, 99, 2, index], I32), np.zeros(8, I32))
    assert str(error.value).startswith(f"{__file__}:{line}: index [{index}] is outside buffer y")
    assert "i=3" in str(error.value)


def test_division_by_zero_is_an_error_only_in_an_active_lane():
    def body(x, y):
        for i in T.Parallel(3):
            y[i] = T.Select(i > 0, 6 // x[i], -1)

    assert run(body, np.array([0, 2, 3], I32), np.zeros(3, I32)).tolist() == [-1, 3, 2]
    with pytest.raises(InterpreterError, match="division by zero.*i=2"):
        run(body, np.array([0, 2, 0], I32), np.zeros(3, I32))


def test_an_endless_loop_stops_and_leaves_the_outputs_alone(monkeypatch):
    @T.prim_func
    def main(Y: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            while Y[0] != 3:
                Y[0] += 2

    monkeypatch.setattr(loops, "MAX_WHILE_TRIPS", 50)
    monkeypatch.setattr(loops, "MAX_WHILE_STEPS", 100)
    y = np.zeros(1, I32)
    with pytest.raises(InterpreterError, match="never to end"):
        reference(main, y)
    assert y[0] == 0


def test_a_loop_that_is_stuck_stops_long_before_the_limit():
    def never_counts(x, y):
        while x[0] < 4:
            y[0] += 1

    def settles(x, y):
        for i in T.Parallel(2):
            while y[i] >= x[i]:
                y[i] = y[i] // 2

    for body, lane in ((never_counts, "bx=0"), (settles, "i=1")):
        with pytest.raises(InterpreterError, match=f"never ends: .*{lane}"):
            run(body, np.array([1, 0], I32), np.array([9, 9], I32))


def test_a_loop_whose_condition_changes_late_is_not_stuck():
    def sets_a_flag(x, y):
        while x[0] == 0:
            y[0] += 1
            if y[0] == 300:
                x[0] = 1

    def breaks(x, y):
        while x[0] == 0:
            y[0] += 1
            if y[0] == 300:
                break

    for body in (sets_a_flag, breaks):
        assert run(body, np.zeros(1, I32), np.zeros(1, I32)).tolist() == [300]


def test_an_unknown_call_is_named():
    def body(x, y):
        y[0] = T.call_extern("float32", "mystery", x[0])

    with pytest.raises(InterpreterError, match="does not know the call mystery"):
        run(body, np.zeros(1, F32), np.zeros(1, F32))


def test_bad_arguments():
    func, x = persistent_kernel(), np.zeros((4, 16), BF16)
    for args, error, message in [
        ((x, x), TypeError, "takes 3 arguments"),
        ((x, x.astype(F32), 1), TypeError, "Y must have dtype bfloat16"),
        ((x, x[:3], 1), ValueError, r"Y must have shape \(4, 16\)"),
        ((x, [], 1), TypeError, "Y must be a NumPy array"),
        ((x, x, "1"), TypeError, "gain must be a number"),
        ((x, np.broadcast_to(x[0], x.shape), 1), ValueError, "read-only"),
    ]:
        with pytest.raises(error, match=message):
            reference(func, *args)
