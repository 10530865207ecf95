import numpy as np
import pytest

from tests.sim.simt.launching import kernel, ramp, run, threads
from tilelang_pto import sim


def test_thread_ids_in_three_dimensions():
    body = """
    with pto.simt(8, 3, 2):
        tx, ty, tz = pto.get_tid()
        nx, ny, nz = pto.get_block_dim()
        block = pto.get_block_idx_x() * nx * ny * nz
        digits = pto.get_grid_dim_x() * 100000 + pto.get_laneid() * 1000 + tz * 100 + ty * 10 + tx
        pto.store(digits, y, block + tx + nx * (ty + ny * tz))
    """
    y, _ = run(body, np.zeros((2, 48), np.int32), grid=2)
    expected = [200000 + i % 32 * 1000 + i // 24 * 100 + i // 8 % 3 * 10 + i % 8 for i in range(48)]
    assert y.tolist() == [expected] * 2


def test_lane_masks():
    y = threads("v = pto.get_lanemask_le()", np.zeros(40, np.int32))
    assert y.view(np.uint32).tolist() == [(2 << t % 32) - 1 for t in range(40)]


def test_a_launched_body_takes_run_time_sizes():
    prelude = """
    @pto.simt
    def count(out: GM, start: pto.i32, *, STEP: pto.const_expr):
        if pto.get_tid_x() > 0:
            pto.store(start + STEP * pto.get_tid_x(), out, pto.get_tid_x())
    """
    body = """
    core = pto.get_block_idx()
    count[pto.load(x, core), 1, 1](y + core * 4, 10, STEP=2)
    """
    y, _ = run(body, np.array([4, 2, 0, 0, 0, 0, 0, 0], np.int32), grid=2, prelude=prelude)
    assert y.tolist() == [0, 12, 14, 16, 0, 12, 0, 0]
    with pytest.raises(sim.SimError, match="1 to 1024 threads"):
        run(body, np.array([1025], np.int32), prelude=prelude)


@pytest.mark.parametrize("n", [2, 4])
def test_short_vectors_through_every_memory(n):
    body = f"""
    with pto.simt(32, 1, 1):
        t = pto.get_tid_x()
        local = pto.alloc_buffer(({n},), pto.f32)
        total = pto.Vec(pto.f32, {n}, init=[float(k) for k in range({n})])
        for _ in range(3):
            total = total + pto.load(x, t * {n}, contiguous={n})
        pto.store(total, local, 0)
        pto.store(pto.load(local, 0, contiguous={n}) * pto.Vec(pto.f32, {n}, init=2.0), ub, t * {n})
        pto.syncthreads()
        pto.store(pto.load(ub, (31 - t) * {n}, contiguous={n}), y, t * {n})
    """
    x = ramp(32, n)
    y, report = run(body, x)
    np.testing.assert_array_equal(y, 2 * (3 * x + np.arange(n))[::-1])
    assert report.ub_bytes_read == x.nbytes


def test_divergent_branches_and_loops():
    body = """
    steps = pto.const(0, dtype=pto.i32)
    while v > 1:
        if v % 2 == 0:
            v = v // 2
        else:
            v = 3 * v + 1
        steps = steps + 1
    for i in range(t % 3, t % 7, 2):
        if i == 4:
            break
        steps = steps + 1000
    for i in range(t % 4):
        steps = steps + 100000
    v = steps
    """

    def collatz(n):
        return 0 if n <= 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    def extra(t):
        return 1000 * [*range(t % 3, t % 7, 2), 4].index(4) + 100000 * (t % 4)

    x = ramp(3, 40, dtype=np.int32)
    assert threads(body, x).tolist() == [[collatz(n) + extra(t) for t, n in enumerate(row)] for row in x.tolist()]


def test_each_thread_indexes_its_own_array():
    body = """
    local = pto.alloc_buffer((4,), pto.f32)
    for k in range(4):
        pto.store(v + pto.cast(k, pto.f32), local, (k + t) % 4)
    v = pto.load(local, t // 4 % 4)
    """
    t = np.arange(64)
    np.testing.assert_array_equal(threads(body, ramp(2, 64)), ramp(2, 64) + (t // 4 - t) % 4)


def test_threads_that_a_guard_turns_off_cannot_fault():
    body = """
    if t < 3:
        v = 12 // (3 - t) + pto.load(x, t * 10)
    """
    assert threads(body, ramp(32, dtype=np.int32))[:4].tolist() == [4, 16, 32, 3]


def test_vector_helpers():
    body = """
    pair = tl.vectorize_unary_f32x2(tl.scalar_rsqrt, tl.vector_from_list(pto.f32, (v, 4.0)))
    pair = tl.vectorize_binary_f32x2(tl.scalar_div, pair, pto.Vec(pto.f32, 2, init=0.25))
    items = [None] * 4
    tl.store_vector_to_list(items, 1, tl.shuffle_vec(pto.f32, (v, pair), (2, 0, 1)))
    v = items[1] * 1000.0 + items[2] * 10.0 + items[3]
    """
    assert threads(body, np.float32([1, 16])).tolist() == [2014, 2161]


def test_the_scalar_unit_moves_short_vectors_too():
    body = "pto.store(pto.cast(pto.cast(pto.load(x, 2, contiguous=2), pto.f16), pto.f32), y, 0, contiguous=2)"
    assert run(body, ramp(4))[0].tolist() == [2, 3, 0, 0]


def test_float_maths():
    y = threads("v = pto.fma(pto.round(v), pto.pow(pto.ceil(v), 2.0), pto.floor(v))", np.float32([2.5, -1.5]))
    assert y.tolist() == [3 * 9 + 2, -2 * 1 - 2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("v = pto.load(ub, t)", "undefined data reaches global memory"),
        ("v = pto.load(pto.alloc_buffer((2,), pto.i32), 1)", "undefined data reaches global memory"),
        ("v = pto.load(x, pto.load(ub, t))", "undefined data reaches an address"),
        ("if pto.load(ub, t) > 0:\n    v = t", "undefined data reaches global memory"),
        ("if pto.load(ub, t) > 0:\n    pto.store(t, x, t)", "undefined data reaches a branch that decides"),
        ("v = pto.redux_add(pto.select(t == 7, pto.load(ub, t), v))", "undefined data reaches global memory"),
        ("v = pto.shuffle_down(v, 1)", "outside the group"),
        ("v = v // (t - 5)", "division by zero"),
        ("v = pto.load(pto.alloc_buffer((8,), pto.i32), t)", "element 8 in thread 8 is out of range"),
        ("v = pto.load(x, t + 1)", "out of range"),
        ("pto.store(v, ub, t - 1)", "out of range"),
        ("pto.load(ub, t * 2, contiguous=4)", "thread 1 is misaligned"),
        ("pto.store(v, ub, t * 2, contiguous=2)", "does not match"),
        ("while v >= 0:\n    v = v | 1", "never ends"),
        ("while v >= 0:\n    v = v + 1", "may never end"),
        ("if t == 9:\n    pto.trap()", "trapped in thread 9"),
        ("pto.vmi.create_mask(1, size=64)", "not allowed inside SIMT"),
        ("pto.set_flag('V', 'MTE3')", "not allowed inside SIMT"),
        ("with pto.simt(1, 1, 1):\n    pass", "cannot launch"),
        ("v = pto.ld_dev(x, t)", "not allowed inside SIMT"),
        ("v = pto.redux_max(v)", "needs signedness"),
    ],
)
def test_faults(body, message):
    with pytest.raises(sim.SimError, match=message):
        threads(body, ramp(32, dtype=np.int32), limits=sim.Limits(while_steps=1000, while_iterations=100))


def test_a_while_loop_of_few_long_iterations_is_not_endless():
    body = "while v < 40:\n    v = v + 1\n    for i in range(50):\n        pass"
    assert (threads(body, ramp(32, dtype=np.int32), limits=sim.Limits(while_steps=1000)) == 40).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pto.get_tid_x()", "only works inside SIMT"),
        ("with pto.simt(64, 33, 1):\n    pass", "2112 threads"),
        ("with pto.simt(1, 1, 1):\n    v = pto.load(x, 0)\npto.store(v, y, 0)", "is used outside"),
        ("with pto.vecscope(), pto.simt(1, 1, 1):\n    pass", "not allowed inside a vector function"),
    ],
)
def test_refused_launches(body, message):
    with pytest.raises(sim.SimError, match=message):
        sim.trace(kernel(body))


def test_undefined_values_pass_through_ub_and_a_select_drops_them():
    body = """
    pto.store(pto.select(t < 8, v, pto.load(ub, 64 + t)), ub, t)
    v = pto.select(t < LIMIT, pto.load(ub, t), -1.0)
    """
    assert threads(body, ramp(32), prelude="LIMIT = 8").tolist() == [*range(8), *[-1] * 24]
    with pytest.raises(sim.SimError, match="undefined"):
        threads(body, ramp(32), prelude="LIMIT = 9")


def test_a_launch_needs_flags_like_any_work_on_the_vector_pipe():
    body = """
    pto.mte_gm_ub(x, ub, 0, 128, nburst=(1, 128, 128))
    if FLAGS:
        pto.set_flag("MTE2", "V")
        pto.wait_flag("MTE2", "V")
    with pto.simt(32, 1, 1):
        pto.store(pto.load(ub, pto.get_tid_x()), y, pto.get_tid_x())
    """
    y, report = run(body, ramp(32), prelude="FLAGS = True", timing=True)
    np.testing.assert_array_equal(y, ramp(32))
    assert report.vf_cycles == 0 < report.pipe_us["V"]
    with pytest.raises(sim.HazardError, match="set_flag"):
        run(body, ramp(32), prelude="FLAGS = False")


def test_the_value_of_an_atomic_does_not_select_a_buffer_version():
    body = """
    counts = tl._in_buffer(ub, "counts", 0, 32, 2, 32, False)
    for k in range(2):
        with pto.simt(1, 1, 1):
            pto.store(0, counts, 0)
            pto.atomic_add(counts, (pto.cast(k, pto.i32) & 1) * 8)
            pto.store(pto.load(counts, 0), y, k)
    """
    assert run(body, ramp(2, dtype=np.int32))[0].tolist() == [0, 8]
