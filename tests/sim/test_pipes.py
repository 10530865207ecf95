"""DMA, flags, buffer ids, and races on global memory."""

import numpy as np
import pytest

from tests.sim.kernels import kernel
from tilelang_pto import sim

PARAMS = 'X: pto.ptr(pto.f32, "gm"), Y: pto.ptr(pto.f32, "gm")'
X = np.arange(1024, dtype=np.float32)


def run(body, n=1024, grid=1, **settings):
    y = np.zeros(n, np.float32)
    sim.run_source(kernel(body, PARAMS), {"X": X, "Y": y}, grid, **settings)
    return y


DOUBLE_BUFFERED = """
    for slot in pto.static_range(2):
        pto.set_flag("V", "MTE2", event_id=slot)
        pto.set_flag("MTE3", "V", event_id=slot)
    for i in range(8):
        slot = i & 1
        pto.wait_flag("V", "MTE2", event_id=slot)
        copy_in(X + i * 40, at(0) + slot * 40, 160)
        flag("MTE2", "V")
        pto.wait_flag("MTE3", "V", event_id=slot)
        with pto.vecscope():
            m = v.create_mask(40, size=64)
            v.vstore(v.vmuls(v.vload(at(0), slot * 40, size=64), 2.0, m), at(4096), slot * 40, m)
        pto.set_flag("V", "MTE2", event_id=slot)
        flag("V", "MTE3")
        copy_out(at(4096) + slot * 40, Y + i * 40, 160)
        pto.set_flag("MTE3", "V", event_id=slot)
    for slot in pto.static_range(2):
        pto.wait_flag("V", "MTE2", event_id=slot)
        pto.wait_flag("MTE3", "V", event_id=slot)
"""


def test_tail_loads_may_run_into_the_other_buffer():
    assert (run(DOUBLE_BUFFERED, 320) == 2 * X[:320]).all()


@pytest.mark.parametrize("pair", ['"MTE2", "V"', '"V", "MTE2"', '"V", "MTE3"', '"MTE3", "V"'])
def test_every_flag_is_needed(pair):
    body = "\n".join(line for line in DOUBLE_BUFFERED.splitlines() if pair not in line)
    with pytest.raises(sim.HazardError, match="set_flag|pipe_barrier"):
        run(body, 320)


def test_buffer_ids_replace_flags():
    body = """
        pto.get_buf("MTE2", 3); copy_in(X, at(0), 256); pto.rls_buf("MTE2", 3)
        pto.get_buf(pto.Pipe.MTE3, 3, MODE); copy_out(at(0), Y, 256); pto.rls_buf("PIPE_MTE3", 3)
    """
    assert (run(body.replace("MODE", "0"), 64) == X[:64]).all()
    with pytest.raises(sim.HazardError):
        run(body.replace("MODE", "1"))


@pytest.mark.parametrize(
    "first, between, second",
    [
        ("copy_in(X, at(0), 64)", 'pto.pipe_barrier("MTE2")', "copy_in(X, at(32), 64)"),
        ("copy_in(X, at(0), 64)", 'flag("MTE2", "S")', "pto.store(pto.load(at(0), 1), Y, 0)"),
        ("pto.store(1.0, at(0), 0)", 'flag("S", "MTE3")', "copy_out(at(0), Y, 4)"),
        ("copy_in(X, at(0), 64)", 'flag("MTE2", "V"); flag("V", "MTE3")', "copy_out(at(0), Y, 64)"),
        ("copy_in(X, at(0), 64)", 'flag("MTE2", "S")', "copy_out(at(0), Y, 64)"),
        ("copy_in(X, at(0), 64)", "pto.pipe_barrier(pto.Pipe.ALL)", "copy_out(at(0), Y, 64)"),
        (
            'copy_in(X, at(0), 64); flag("MTE2", "MTE3"); copy_out(at(0), Y, 64)',
            'flag("MTE3", "MTE2")',
            "copy_in(Y, at(64), 8)",
        ),
        (
            'copy_in(X, at(0), 64); flag("MTE2", "MTE3"); copy_out(at(0), Y, 64)',
            'pto.pipe_barrier("MTE3")',
            "copy_out(at(0), Y + 3, 8)",
        ),
    ],
)
def test_dependences_across_pipes(first, between, second):
    run(f"{first}\n{between}\n{second}")
    with pytest.raises(sim.HazardError):
        run(f"{first}\n{second}")


@pytest.mark.parametrize(
    "body",
    [
        'pto.wait_flag("MTE2", "V", event_id=0)',
        'pto.wait_flag("V", "S", event_id=0)\npto.set_flag("V", "S", event_id=0)',
        'pto.set_flag("MTE2", "V", event_id=1)\npto.wait_flag("MTE2", "V", event_id=0)',
        'pto.wait_flag("MTE3", "V", event_id=0)\nflag("V", "MTE3")\npto.set_flag("MTE3", "V", event_id=0)',
    ],
)
def test_wait_that_hangs(body):
    with pytest.raises(sim.HazardError, match="hang"):
        run(body)


def test_a_pipe_may_wait_for_a_flag_that_is_queued_later():
    body = """
        pto.wait_flag("MTE2", "MTE3", event_id=0)
        copy_out(at(0), Y, 256)
        copy_in(X, at(0), 256)
        pto.set_flag("MTE2", "MTE3", event_id=0)
    """
    assert (run(body, 64) == X[:64]).all()


def test_strided_padded_and_looped_copies():
    body = """
        pto.mte_gm_ub(X, at(0), 0, 20, nburst=(3, 40, 64), loops=[(2, 400, 192)], pad=(-1.0, 1, 2))
        flag("MTE2", "V")
        pto.mte_ub_ub(at(0), at(1024), 1, nburst=(6, 1, 0))
        flag("V", "MTE3")
        pto.mte_ub_gm(at(1024), Y, 32, nburst=(6, 32, 36))
    """
    rows = [[-1, *X[start : start + 5], -1, -1, 0] for start in (0, 10, 20, 100, 110, 120)]
    assert run(body, 54).reshape(6, 9).tolist() == rows


@pytest.mark.parametrize("pad", ["(-1.0,)", "(-1.0, 0, 0)", "(-1.0, 0, 1)"])
def test_padding_fills_the_last_block_of_a_row_and_no_more(pad):
    body = f'pto.mte_gm_ub(X, pto.castptr(0, pto.ptr(pto.f32, "UB")), 0, 20, nburst=(2, 40, 64), pad={pad})\n'
    body += 'flag("MTE2", "MTE3")\npto.mte_ub_gm(at(0), Y, BYTES, nburst=(2, 64, BYTES))'
    assert run(body.replace("BYTES", "32"), 16).tolist() == [*X[:5], -1, -1, -1, *X[10:15], -1, -1, -1]
    with pytest.raises(sim.SimError, match="undefined"):
        run(body.replace("BYTES", "36"))


def test_a_ragged_row_leaves_its_block_undefined():
    body = 'copy_in(X, at(0), 64)\npto.pipe_barrier("MTE2")\ncopy_in(X, at(0), 20)\nflag("MTE2", "MTE3")\n'
    assert (run(body + "copy_out(at(32), Y, 32)", 8) == X[8:16]).all()
    with pytest.raises(sim.SimError, match="undefined.*filler"):
        run(body + "copy_out(at(0), Y, 24)")


@pytest.mark.parametrize(
    "body, message",
    [
        ("copy_in(X, at(16), 32)", "32-byte aligned"),
        ("copy_in(X + 1020, at(0), 32)", "bytes 4080 to 4111 of X, which has 4096"),
        ("copy_in(X - 1, at(0), 32)", "bytes -4 to 27 of X"),
        ("copy_in(X, at(248 * 1024 - 32), 64)", "out of range"),
        ("pto.mte_gm_ub(X + 64, at(0), 0, 32, nburst=(2, -32, 32))", "strides cannot be negative"),
        ("pto.mte_gm_ub(X, at(0), 0, 20, nburst=(1, 32, 32), pad=(0.0, -1, 0))", "negative amount of padding"),
        ("pto.store(1.0, Y, 1024)", "out of range"),
    ],
)
def test_bad_addresses(body, message):
    with pytest.raises(sim.SimError, match=message):
        run(body)


EACH_CORE = 'copy_in(X, at(0), 32)\nflag("MTE2", "MTE3")\n{}\ncopy_out(at(0), Y + pto.get_block_idx() * {}, 32)'


def test_cores_race_on_global_memory():
    assert (run(EACH_CORE.format("", 8), 800, grid=100) == np.tile(X[:8], 100)).all()
    with pytest.raises(sim.HazardError, match=r"\(Y, byte 28\), cores 0 and 1"):
        run(EACH_CORE.format("", 7), grid=2)
    with pytest.raises(sim.HazardError, match="cores"):
        run("i = pto.get_block_idx()\npto.store(pto.load(Y, i + 1), Y, i)", grid=2)


def test_atomic_stores_combine_and_do_not_race():
    atomic = EACH_CORE.format("pto.set_atomic_f32(); pto.set_atomic_add()", 0)
    assert (run(atomic, 8, grid=5) == 5 * X[:8]).all()
    with pytest.raises(sim.HazardError):
        run(atomic + "\nif pto.get_block_idx() == 3:\n  pto.load(Y, 0)", grid=5)


def test_insert_sync_leaves_the_flags_to_the_assembler():
    y = np.zeros(8, np.float32)
    sim.run_source(
        kernel("copy_in(X, at(0), 32)\ncopy_out(at(0), Y, 32)", PARAMS, ", insert_sync=True"), {"X": X, "Y": y}
    )
    assert (y == X[:8]).all()
