"""Whole-kernel time: overlap, shared bandwidth, L2, waves, flags between cores, SIMT, and timing without data."""

import numpy as np
import pytest

import tilelang_pto
from benchmarks import kernel_time
from tests.sim.kernels import kernel
from tests.sim.simt import launching
from tilelang_pto import sim
from tilelang_pto.sim.timing.prices import BLOCK_START

TILE = 16384
BYTES = 'X: pto.ptr(pto.ui8, "gm"), Y: pto.ptr(pto.ui8, "gm")'
STREAM = """
core = pto.get_block_idx()
for k in pto.static_range({stages}):
    pto.set_flag("V", "MTE2", event_id=k)
    pto.set_flag("MTE3", "V", event_id=k)
for i in range({tiles}):
    k, first = i % {stages}, (core * 8 + i) * 16384
    x, y = pto.addptr(at(0, pto.ui8), k * 16384), pto.addptr(at(65536, pto.ui8), k * 16384)
    pto.wait_flag("V", "MTE2", event_id=k)
    copy_in(X + first, x, 16384)
    pto.set_flag("MTE2", "V", event_id=k)
    pto.wait_flag("MTE2", "V", event_id=k)
    pto.wait_flag("MTE3", "V", event_id=k)
    with pto.vecscope():
        for j in range(64):
            value = v.vload(pto.castptr(x, pto.ptr(pto.f32, "ub")), j * 64, size=64)
            for _ in pto.static_range(4):
                value = v.vsqrt(value, v.create_mask(64, size=64))
            v.vstore(value, pto.castptr(y, pto.ptr(pto.f32, "ub")), j * 64)
    pto.set_flag("V", "MTE2", event_id=k)
    pto.set_flag("V", "MTE3", event_id=k)
    pto.wait_flag("V", "MTE3", event_id=k)
    copy_out(y, Y + first, 16384)
    pto.set_flag("MTE3", "V", event_id=k)
for k in pto.static_range({stages}):
    pto.wait_flag("V", "MTE2", event_id=k)
    pto.wait_flag("MTE3", "V", event_id=k)
"""


def timed(body, grid=1, size=1 << 26, timing="only", **machine):
    args = {name: np.zeros(size, np.uint8) for name in "XY"}
    with tilelang_pto.options(machine=machine):
        return sim.run_source(kernel(body, BYTES), args, grid, timing)


def stream(stages=2, tiles=8, **settings):
    return timed(STREAM.format(stages=stages, tiles=tiles), **settings)


def test_a_second_stage_hides_the_copies_behind_the_vector_work():
    one, two = stream(1), stream(2)
    assert one.vf_cycles == two.vf_cycles
    assert one.pipe_us["V"] == two.pipe_us["V"] == pytest.approx(one.vf_cycles / 1650)
    assert one.kernel_us > 2 + one.pipe_us["V"] + one.pipe_us["MTE2"]
    assert two.kernel_us < 0.75 * one.kernel_us
    (track,) = (track for track in one.times[0].tracks if track.pipe == "V")
    assert max(track.stalls, key=track.stalls.get) == "MTE2"


def test_all_cores_share_the_memory():
    time = stream(grid=64).times[0]
    assert time.moved_bytes == time.memory_bytes == 64 * 8 * 2 * TILE and time.bound == "memory"
    assert 1 < (time.kernel_us - 2) / (time.moved_bytes / 1.6e6) < 1.1
    assert stream(grid=64, memory_tbps=0.8).kernel_us - 2 == pytest.approx(2 * (time.kernel_us - 2), rel=0.05)


def test_blocks_beyond_the_cores_run_in_turn():
    one, two, three = (stream(grid=grid, cores=2).times[0].cycles + BLOCK_START for grid in (2, 4, 5))
    assert two == pytest.approx(2 * one, rel=0.05) and three == pytest.approx(3 * one, rel=0.1)


def test_the_core_with_most_work_decides():
    time = stream(tiles="1 + core * 3", grid=3).times[0]
    assert time.block == 2 and time.kernel_us == pytest.approx(stream(tiles=7, grid=3).kernel_us, rel=0.01)


def test_l2_serves_what_still_fits():
    body = """
    for again in range(3):
        for i in range(4):
            copy_in(X + (pto.get_block_idx() * 4 + i) * 65536, at(0, pto.ui8), 65536)
    """
    fits, spills = (timed(body, 64, l2_mib=size).times[0] for size in (16, 15))
    assert (fits.memory_bytes, spills.memory_bytes) == (16 << 20, 48 << 20)
    assert fits.kernel_us < 0.65 * spills.kernel_us


def test_a_tile_changed_in_place_is_written_back():
    body = 'copy_in(X, at(0, pto.ui8), 4096); flag("MTE2", "MTE3"); copy_out(at(0, pto.ui8), X, 4096)'
    assert timed(body).times[0].memory_bytes == 8192


@pytest.mark.parametrize(("stored", "from_memory"), [(4, 0), (1, 3 * TILE)])
def test_l2_serves_what_was_stored_in_tiles_of_another_size(stored, from_memory):
    body = f"""
    for i in range({stored}): copy_out(at(0, pto.ui8), X + i * 16384, 16384)
    flag("MTE3", "MTE2")
    copy_in(X, at(0, pto.ui8), 65536)
    """
    assert timed(body).times[0].memory_bytes == stored * TILE + from_memory


def test_short_rows_and_small_copies_are_slower():
    def read(length, rows):
        copy = f"pto.mte_gm_ub(X + i * {rows} * 4096, at(0, pto.ui8), 0, {length}, nburst=({rows}, 4096, {length}))"
        return timed(f"for i in range({(1 << 17) // length // rows}): {copy}").kernel_us

    assert read(4096, 4) < read(1024, 1) < read(32, 512) < read(32, 1)


def test_timing_without_data_agrees_with_a_run_and_writes_nothing():
    text = kernel(STREAM.format(stages=2, tiles="2 + core"), BYTES)
    args = {"X": np.ones(3 * 8 * TILE // 4, np.float32).view(np.uint8), "Y": np.zeros(3 * 8 * TILE, np.uint8)}
    dry = sim.run_source(text, args, 3, "only")
    assert not dry.ran and not args["Y"].any() and "without its data" in dry.notes[0]
    full = sim.run_source(text, args, 3, True)
    assert full.ran and args["Y"].any()
    assert (dry.kernel_us, dry.pipe_us, dry.launches) == (full.kernel_us, full.pipe_us, full.launches)
    assert sim.run_source(text, args, 3).kernel_us is None


def test_a_count_from_memory_needs_the_run():
    text = kernel("copy_in(X, at(0, pto.ui8), pto.cast(pto.load(Y, 0), pto.si32) * 512)", BYTES)
    few, many = (
        sim.run_source(text, {"X": np.zeros(1 << 16, np.uint8), "Y": np.array([n], np.uint8)}, 1, "only")
        for n in (1, 100)
    )
    assert few.ran and (few.times[0].moved_bytes, many.times[0].moved_bytes) == (512, 51200)


def test_a_barrier_holds_every_core_for_the_slowest():
    body = """
    core = pto.get_block_idx()
    for i in range(1 + core * 7): copy_in(X + (core * 8 + i) * 65536, at(0, pto.ui8), 65536)
    {}
    for i in range(8 - core * 7): copy_in(Y + (core * 8 + i) * 65536, at(0, pto.ui8), 65536)
    """
    barrier = 'tl.ascend_cross_core_set_flag(0, "MTE2", 1); tl.ascend_cross_core_wait_flag(0, "MTE2", 1)'
    free, held = (timed(body.format(line), 2, launch_us=0).kernel_us for line in ("", barrier))
    assert held / free == pytest.approx(16 / 9, rel=0.1)
    with pytest.raises(sim.SimError, match="the machine runs only 1 at once"):
        timed(body.format(barrier), 2, cores=1)


def test_a_wait_with_no_set_cannot_be_timed():
    with pytest.raises(sim.SimError, match="pipe V would wait here for ever"):
        timed('pto.wait_flag("MTE2", "V", event_id=0)')


def test_published_timings():
    assert kernel_time.read(64, 1024, passes=4, parts=4) == pytest.approx(355.0, rel=0.1)
    assert kernel_time.read(64, 256, cube=True) == pytest.approx(190.5, rel=0.1)
    assert kernel_time.read(256, 64, rows=8192, columns=512, cube=True, passes=32, onward=1) == pytest.approx(
        187, rel=0.1
    )
    assert kernel_time.by_threads(1024, 2048, 0, cores=72) == pytest.approx(16.4, rel=0.1)
    assert kernel_time.product(2048) == pytest.approx(38.3, rel=0.15)


def test_simt_warps_overlap_until_their_units_are_full():
    body = """
    with pto.simt({threads}, 1, 1):
        for i in range(40):
            pto.store(pto.exp(pto.cast(pto.get_tid_x() + i, pto.f32)), ub, pto.get_tid_x())
    """
    x = np.zeros(1, np.float32)
    one, four, many = (launching.run(body.format(threads=n), x, timing="only")[1] for n in (32, 128, 1024))
    assert one.pipe_us["V"] == four.pipe_us["V"] < many.pipe_us["V"] / 2
    assert launching.run(body.format(threads=1024), x, timing=True)[1].pipe_us == many.pipe_us


def test_threads_load_no_faster_than_their_port():
    body = """
    with pto.simt(1024, 1, 1):
        total = pto.load(x, pto.get_tid_x())
        for i in pto.static_range(1, 64):
            total = total + pto.load(x, i * 1024 + pto.get_tid_x())
        pto.store(total, ub, pto.get_tid_x())
    """
    x = np.zeros(1 << 16, np.float32)
    assert launching.run(body, x, 2, timing="only")[1].pipe_us["V"] == pytest.approx(2 * x.nbytes / 100 / 1650)


@pytest.mark.parametrize(
    ("machine", "error"),
    [
        ("910B", "'950PR' or '950DT'"),
        ({"ghz": 1}, "clock_ghz"),
        ({"cores": 0}, "positive"),
        ({"cores": 1.5}, "whole"),
    ],
)
def test_a_wrong_machine_is_refused(machine, error):
    with pytest.raises((TypeError, ValueError), match=error), tilelang_pto.options(machine=machine):
        pass


def test_a_while_loop_is_followed_without_data():
    body = """
    k = pto.const(0, dtype=pto.si32)
    while k < 5:
        copy_in(X, at(0, pto.ui8), 256)
        k = k + 1
    """
    report = timed(body)
    assert not report.ran and report.times[0].moved_bytes == 5 * 256


def test_scalar_loads_overlap_unless_one_needs_another():
    def cycles(second_index):
        body = f"""
table = at(0, pto.i32)
pto.store(pto.i32(0), table, 0)
pto.store(pto.i32(0), table, 1)
first = pto.load(table, 0)
copy_in(X + first + pto.load(table, {second_index}), at(256, pto.ui8), 32)
"""
        return timed(body).pipe_us["S"] * 1650

    assert cycles("first") - cycles("1") == pytest.approx(20, abs=1)
