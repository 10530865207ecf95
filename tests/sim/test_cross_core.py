"""Barriers across the grid, and flags between a cube and its vector cores."""

import textwrap

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tests.sim.kernels import kernel
from tilelang_pto import sim

PARAMS = 'X: pto.ptr(pto.f32, "gm"), Box: pto.ptr(pto.f32, "gm")'
ARRIVE, WAIT = 'pto.set_cross_block("MTE3", {})', 'pto.wait_cross_block("MTE2", {})'
#: In each round every core takes the row of the next.
ROTATE = f"""
me, all = pto.get_block_idx(), pto.get_block_num()
copy_in(X + me * 8, at(0), 32)
for _ in range(3):
    flag("MTE2", "MTE3")
    copy_out(at(0), Box + me * 8, 32)
    {ARRIVE.format(0)}
    {WAIT.format(0)}
    pto.pipe_barrier("MTE2")
    copy_in(Box + (me + 1) % all * 8, at(0), 32)
    pto.set_cross_block("MTE2", 1)
    pto.wait_cross_block("MTE3", 1)
flag("MTE2", "MTE3")
copy_out(at(0), X + me * 8, 32)
"""


def run(body, grid, rows=None, **settings):
    x = np.arange((rows or grid) * 8, dtype=np.float32).reshape(-1, 8)
    report = sim.run_source(kernel(body, PARAMS), {"X": x, "Box": np.zeros_like(x)}, grid, **settings)
    return (x[:, 0] // 8).tolist(), report


@pytest.mark.parametrize("grid", [1, 5, 64])
def test_barriers_order_global_memory(grid):
    rows, report = run(ROTATE, grid)
    assert rows == [(k + 3) % grid for k in range(grid)] and not report.notes


def test_a_barrier_still_holds_after_the_next_one_of_its_flag():
    again = f'{WAIT.format(0)}; pto.set_cross_block("V", 0); {WAIT.format(0)}'
    assert run(ROTATE.replace(WAIT.format(0), again), 5)[0] == [3, 4, 0, 1, 2]


def test_cores_may_come_to_a_barrier_by_different_ways():
    wait = WAIT.format(0)
    body = ROTATE.replace(f"{ARRIVE.format(0)}\n    {wait}", f"if me % 2 == 0:\n        {wait}\n    {ARRIVE.format(0)}")
    body = body.replace('pto.pipe_barrier("MTE2")', f'if me % 2 == 1:\n        {wait}\n    pto.pipe_barrier("MTE2")')
    assert run(body, 5)[0] == [3, 4, 0, 1, 2]


@pytest.mark.parametrize(
    "right, wrong, kind",
    [
        (WAIT.format(0), 'flag("MTE3", "MTE2")', "RAW"),
        (WAIT.format(0), 'flag("MTE3", "MTE2"); pto.wait_cross_block("V", 0)', "RAW"),
        (ARRIVE.format(0), 'pto.set_cross_block("V", 0); flag("MTE3", "MTE2")', "RAW"),
        ('pto.wait_cross_block("MTE3", 1)', "pass", "WAR"),
    ],
)
def test_a_missing_or_misplaced_barrier_is_a_race(right, wrong, kind):
    with pytest.raises(sim.HazardError, match=f"{kind} hazard on global memory .Box.*cores . and . race") as error:
        run(ROTATE.replace(right, wrong), 4)
    assert "put a barrier between them" in str(error.value)


def test_only_the_core_that_skips_its_wait_races():
    body = ROTATE.replace(WAIT.format(0), f'flag("MTE3", "MTE2")\n    if me != 2:\n        {WAIT.format(0)}')
    (hazard,) = run(body, 4, hazards="list")[1].hazards
    assert "cores 3 and 2 race" in hazard.message


def test_a_core_that_never_arrives():
    body = ROTATE.replace(ARRIVE.format(0), f"if me != 2:\n        {ARRIVE.format(0)}")
    with pytest.raises(
        sim.HazardError, match="(?s)deadlock.*pipe MTE2 of core 0 waits for flag 0 of mode 0 from core 2"
    ):
        run(body, 4)


def test_only_resident_cores_can_meet():
    with pytest.raises(sim.HazardError, match="all 65 blocks, and only 64 are resident"):
        run(ROTATE, 65)
    assert run(ROTATE, 80, limits=sim.Limits(vector_cores=80))[0][-1] == 2


def test_sets_that_nothing_waits_for():
    assert "set more often than it is waited for" in run(ARRIVE.format(7), 2)[1].notes[0]
    with pytest.raises(sim.HazardError, match="counts to 15"):
        run(f"for _ in range(16):\n  {ARRIVE.format(7)}", 2)


@pytest.mark.parametrize(
    "call, message",
    [
        (ARRIVE.format(16), "0 to 15, not 16"),
        ('pto.set_cross_block("S", 0)', "cannot arrive at a barrier on pipe S"),
        ('pto.set_intra_block("V", 0)', "no such partner"),
        ('tl.ascend_cross_core_wait_flag(1, "V", 0)', "no such partner"),
        ('tl.ascend_cross_core_set_flag(3, "V", 0)', "0, 1, 2 or 4"),
    ],
)
def test_bad_flags(call, message):
    with pytest.raises(sim.SimError, match=message):
        run(call, 1)


def mixed(cube, vector):
    cube, vector = (textwrap.indent(textwrap.dedent(part).strip(), "    ") for part in (cube, vector))
    return f"""
me, sid = pto.get_block_idx(), pto.get_subblock_idx()
signal, await_ = tl.ascend_cross_core_set_flag, tl.ascend_cross_core_wait_flag
with pto.section("cube"):
{cube}
with pto.section("vector"):
{vector}
"""


#: Each vector core hands its cube a number, and gets the sum of both.
CUBE = """
for _ in range(3):
    {wait}
    total = pto.load(Box, me * 16) + pto.load(Box, me * 16 + 8)
    pto.store(total, X, me * 16)
    pto.store(total, X, me * 16 + 8)
    {set}
"""
VECTOR = """
for _ in range(3):
    pto.store(pto.load(X, me * 16 + sid * 8), Box, me * 16 + sid * 8)
    signal({mode}, "S", 1)
    await_({mode}, "S", 2)
"""
ONE_TO_ONE = mixed(
    CUBE.format(wait='await_(4, "S", 1); await_(4, "S", 17)', set='signal(4, "S", 2); signal(4, "S", 18)'),
    VECTOR.format(mode=4),
)
BOTH_AT_ONCE = mixed(CUBE.format(wait='await_(2, "S", 1)', set='signal(2, "S", 2)'), VECTOR.format(mode=2))


@pytest.mark.parametrize("body", [ONE_TO_ONE, BOTH_AT_ONCE], ids=["mode 4", "mode 2"])
def test_a_cube_and_its_vector_cores_take_turns(body):
    rows, report = run(body, 2, 4, timing=True)
    assert rows == [4, 4, 20, 20] and len(report.launches) == 4


def test_the_cube_must_wait_for_each_vector_core():
    with pytest.raises(sim.HazardError, match="global memory .*the cube of block 0 and sub-core 1 of block 0 race"):
        run(ONE_TO_ONE.replace('; await_(4, "S", 17)', ""), 1, 2)


def test_both_vector_cores_may_store_the_same_bytes():
    store = 'copy_in(X + 8 * {}, at(0), 32); flag("MTE2", "MTE3"); copy_out(at(0), Box, 32)\n'
    run(mixed("pass", store.format(1)), 1, 2)
    with pytest.raises(sim.HazardError, match="WAW"):
        run(mixed("pass", store.format("sid")), 1, 2)
    for waited in (0, 16):
        with pytest.raises(sim.HazardError, match=f"WAW.*sub-core {1 - waited // 16} of block 0 and the cube"):
            cube = f'await_(4, "S", {waited}); await_(2, "S", 1); pto.store(1.0, Box, 0)'
            run(mixed(cube, store.format(1) + 'signal(4, "MTE3", 0); signal(2, "V", 1)'), 1, 2)


@pytest.mark.parametrize(
    "store",
    [
        'copy_in(row, at(0), 32); flag("MTE2", "MTE3"); copy_out(at(0), Box + me * 8, 4 + 4 * me)',
        'copy_in(row, at(0), 32); flag("MTE2", "MTE3"); copy_out(at(0), Box + me * 40, 36 + 4 * me)',
        "with pto.simt(8, 1, 1):\n  pto.store(pto.load(row, pto.get_tid_x()), Box, me * 8 + pto.get_tid_x())",
        "with pto.simt(8, 1, 1):\n  if pto.get_tid_x() > 2:\n    pto.store(pto.load(row, 0), Box, me * 8)",
    ],
    ids=["sizes by core", "in several pieces", "threads", "threads at one address"],
)
def test_however_both_vector_cores_store_the_same_bytes(store):
    run(mixed("pass", f"row = X + 8\n{store}"), 6, 48, poison=True)
    with pytest.raises(sim.HazardError, match="WAW"):
        run(mixed("pass", f"row = X + 8 * sid\n{store}"), 6, 48, poison=True)


def test_queued_work_does_not_come_after_what_the_scalar_unit_waits_for_later():
    lines = [
        'await_(2, "MTE2", 0); copy_in(X, at(0), 32)',
        'signal(2, "S", 1)',
        'if sid == 0: copy_out(at(0), Box, 32); flag("MTE3", "S")',
    ]
    cube = 'await_(2, "S", 1); signal(2, "S", 0)'
    run(mixed(cube, "\n".join([lines[0], lines[2], lines[1]])), 1, 2, poison=True)
    with pytest.raises(sim.HazardError, match="WAR hazard on UB"):
        run(mixed(cube, "\n".join(lines)), 1, 2, poison=True)


def test_a_deadlock_lists_the_waits_that_form_it():
    with pytest.raises(sim.HazardError, match="deadlock") as error:
        run(ONE_TO_ONE.replace('; signal(4, "S", 18)', ""), 1, 2)
    assert "pipe S of the cube of block 0 waits for flag 17 of mode 4 from sub-core 1 of block 0" in str(error.value)
    assert "pipe S of sub-core 1 of block 0 waits for flag 2 of mode 4 from the cube of block 0" in str(error.value)
    assert len(error.value.lines) == 2


def test_order_passes_from_a_cube_through_a_barrier_of_vector_cores():
    cube = 'pto.store(pto.load(X, me * 16), Box, me * 16); signal(4, "S", 0)'
    vector = """
        if sid == 0:
            await_(4, "V", 0)
        signal(0, "V", 5); await_(0, "S", 5)
        pto.store(pto.load(Box, (1 - me) * 16), X, me * 16 + sid * 8)
    """
    assert run(mixed(cube, vector), 2, 4)[0] == [2, 2, 0, 0]
    with pytest.raises(sim.HazardError, match="race"):
        run(mixed(cube, vector.replace('await_(4, "V"', 'await_(4, "MTE2"')), 2, 4)


@pytest.mark.parametrize("run", [tilelang_pto.simulate, tilelang_pto.reference])
def test_a_compiled_barrier_whose_wait_the_scheduler_puts_first(run):
    @T.prim_func
    def rotate(X: T.Tensor((4, 64), "float32"), Box: T.Tensor((4, 64), "float32"), Y: T.Tensor((4, 64), "float32")):
        with T.Kernel(4) as me:
            mine, theirs = T.alloc_shared((64,), "float32"), T.alloc_shared((64,), "float32")
            T.copy(X[me, :], mine)
            T.copy(mine, Box[me, :])
            T.ascend_sync_inter_arrive("PIPE_MTE3", 3)
            T.ascend_sync_inter_wait("PIPE_MTE2", 3)
            T.copy(Box[(me + 1) % 4, :], theirs)
            T.copy(theirs, Y[me, :])

    x = np.arange(256, dtype=np.float32).reshape(4, 64)
    y = np.zeros_like(x)
    run(rotate, x, np.zeros_like(x), y)
    np.testing.assert_array_equal(y, np.roll(x, -1, 0))
