import numpy as np
import pytest

from tests.sim.simt.launching import ramp, run, threads
from tilelang_pto import sim

T = np.arange(64)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("pto.shuffle_idx(v, 5)", T // 32 * 32 + 5),
        ("pto.shuffle_idx(v, 15 - t % 16, width=16)", T ^ 15),
        ("pto.shuffle_bfly(v, 4)", T ^ 4),
        ("pto.select(t % 32 >= 3, pto.shuffle_up(v, 3), -1)", np.where(T % 32 >= 3, T - 3, -1)),
        ("pto.select(t % 16 < 14, pto.shuffle_down(v, 2, width=16), -1)", np.where(T % 16 < 14, T + 2, -1)),
        ("pto.redux_add(v)", np.repeat([496, 1520], 32)),
        ("pto.redux_max(v - 8, signedness='signed')", np.repeat([23, 55], 32)),
        ("pto.redux_max(v - 8, signedness='unsigned')", np.repeat([-1, 55], 32)),
        ("pto.redux_min(v - 8, signedness='signed')", np.repeat([-8, 24], 32)),
        ("pto.vote_ballot((v == 0) | (v >= 62))", np.repeat([1, -(2**30)], 32)),
        ("pto.select(pto.vote_all(v > 3), v * 0 + 1, 0)", T // 32),
        ("pto.select(pto.vote_any(v == 3), v * 0 + 1, 0)", 1 - T // 32),
        ("pto.select(pto.vote_uni(v < 3), v * 0 + 1, 0)", T // 32),
    ],
)
def test_warp_collectives(expression, expected):
    np.testing.assert_array_equal(threads(f"v = {expression}", ramp(64, dtype=np.int32)), expected)


def test_only_running_lanes_take_part():
    y = threads("if t % 2 == 1:\n    v = pto.redux_add(v)", ramp(36))
    np.testing.assert_array_equal(y, np.where(T % 2, np.where(T < 32, 256, 33 + 35), T)[:36])
    with pytest.raises(sim.SimError, match="not running"):
        threads("if t % 2 == 1:\n    v = pto.shuffle_bfly(v, 1)", ramp(32))


@pytest.mark.parametrize(
    ("launch", "group", "scale"),
    [
        *[(64, group, 1) for group in (1, 4, 16, 32, 64)],
        *[(128, 128, scale) for scale in (1, 4, 16, 64)],
        (32, 32, 8),
        (256, 64, 1),
        (256, 128, 2),
        (96, 96, 1),
        (48, 24, 3),
        (2048, 1024, 1),
    ],
)
@pytest.mark.parametrize(("kind", "dtype"), [("sum", np.float32), ("max", np.int32), ("min", np.uint32)])
def test_all_reduce(launch, group, scale, kind, dtype):
    x = np.random.default_rng(1).integers(-1000, 1000, (2, launch)).astype(dtype)
    y = threads(f"v = tl.simt_allreduce_{kind}(v, threads={group}, scale={scale}, scratch=ub)", x)
    groups = x.reshape(2, -1, group // scale, scale)
    expected = np.broadcast_to(getattr(groups, kind)(axis=2, keepdims=True), groups.shape)
    np.testing.assert_array_equal(y, expected.reshape(x.shape))


def test_an_all_reduce_that_tilelang_gets_wrong_is_refused():
    with pytest.raises(sim.SimError, match="at most 32 warps"):
        threads("v = tl.simt_allreduce_sum(v, threads=2048, scratch=ub)", ramp(2048))


def test_the_all_reduce_over_128_threads_has_two_levels():
    body = """
    with pto.simt(128, 1, 1):
        pto.store(tl.simt_allreduce_sum(pto.load(x, pto.get_tid_x()), threads=128, scratch=ub), y, 0)
    """
    y, report = run(body, ramp(128))
    assert y[0] == ramp(128).sum()
    assert (report.op_counts["redux_add"], report.op_counts["syncthreads"]) == (2, 3)
    assert report.ub_bytes_read == 4 * (32 + 128)


@pytest.mark.parametrize(
    ("call", "step"),
    [
        ("add(cell, v)", lambda old, v: old + v),
        ("sub(cell, v)", lambda old, v: old - v),
        ("max(cell, v, signedness='signed')", max),
        ("min(cell, v, signedness='unsigned')", lambda old, v: min(old, v, key=lambda n: n % 2**32)),
        ("and(cell, v)", lambda old, v: old & v),
        ("or(cell, v)", lambda old, v: old | v),
        ("xor(cell, v)", lambda old, v: old ^ v),
        ("exch(cell, v)", lambda old, v: v),
        ("cas(cell, 7, v)", lambda old, v: v if old == 7 else old),
    ],
)
def test_atomics_return_the_old_value(call, step):
    body = f"""
    cell = ub + t % 3
    if t < 3:
        pto.store(7, cell, 0)
    pto.syncthreads()
    v = pto.atomic_{call}
    """
    x = np.random.default_rng(2).integers(-50, 50, (2, 40)).astype(np.int32)
    expected = np.full(x.shape, 7)
    for core, t in np.ndindex(2, 37):
        expected[core, t + 3] = step(int(expected[core, t]), int(x[core, t]))
    np.testing.assert_array_equal(threads(body, x), expected)


def test_atomics_from_many_cores_meet_in_global_memory():
    body = """
    with pto.simt(64, 1, 1):
        t = pto.get_tid_x()
        if t < 50:
            tl.atomic_add(y + t % 4, pto.load(x, t), pto.f32)
    """
    y, _ = run(body, ramp(64), grid=3)
    assert y[:5].tolist() == [3 * sum(range(k, 50, 4)) for k in range(4)] + [0]


def test_philox_matches_the_published_known_answer():
    body = """
    stream = tl.PhiloxRNG(0, 0, t)
    v = pto.cast(stream.rand(pto.const(0, dtype=pto.ui64))[0], pto.ui32)
    """
    assert threads(body, np.zeros(4, np.uint32)).tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_normal_draws_are_the_sine_and_then_the_cosine_of_two_uniform_ones():
    body = """
    stream = tl.PhiloxRNG(0, 0, 0)
    state = pto.ui64(0), pto.f32(0), pto.i32(0)
    for k in pto.static_range(4):
        draw, *state = stream.rand_normal(*state)
        v = pto.select(t == k, draw, v)
    """
    first, second = (np.array([[0x6627E8D5, 0xBC57AC4C], [0xE169C58D, 0x9B00DBD8]]) + 0.5) / 2**32
    expected = np.sqrt(-2 * np.log(first)) * [np.sin(2 * np.pi * second), np.cos(2 * np.pi * second)]
    np.testing.assert_allclose(threads(body, np.zeros(4, np.float32)), expected.T.ravel(), rtol=1e-5)
