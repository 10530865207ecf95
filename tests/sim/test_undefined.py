"""Undefined data that does no harm is no error, and each such case beside the fault that is still caught."""

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto
from tests.sim.kernels import kernel, run, scalar_results, simulate
from tests.sim.simt.launching import threads
from tilelang_pto import sim

JUNK = "junk = pto.load(at(4096, pto.si32), 0)\n"
KEEP = "\nv.vstore(v.vload(x, 64, size=64), y, 0)"
ROW = np.arange(64, 128)
LANES = "k = v.vload(at(4096, pto.si32), 0, size=64)\n"
UNSIGNED = "v.vinterpret_cast({}, to_dtype=pto.ui32)"
GUARD = "inside = v.vand(v.vcmps(k, 0, full, 'ge'), v.vcmps(k, {}, full, 'lt'))\n"
DISCARDED = {
    "chosen scalar": "n = pto.si32(3)\nif junk > 0:\n  n = pto.si32(5)\nr = v.vbrc(pto.cast(n, pto.f32), size=64)",
    "chosen register": "r = v.vload(x, 0, size=64)\nif junk > 0:\n  r = v.vadds(r, 1.0, full)",
    "chosen row": "r = v.vload(x, pto.select(junk > 0, pto.si32(64), pto.si32(0)), size=64)",
    "masked index": "r = v.vload(x, (junk & 3) * 64, size=64)",
    "clamped index": "r = v.vload(x + pto.max(pto.min(junk, 6), 0) * 64, 0, size=64)",
    "guarded index": """r = v.vload(x, 0, size=64)
if (junk >= 0) & (junk < 7):
  r = v.vload(x, pto.load(at(4096, pto.si32), 0) * 64, size=64)""",
    "guard with and": "r = v.vload(x, 0, size=64)\nif junk >= 0 and junk < 7:\n  r = v.vload(x, junk * 64, size=64)",
    "guard with or": """r = v.vload(x, 0, size=64)
if junk < 0 or junk >= 7:
  pass
else:
  r = v.vload(x, junk * 64, size=64)""",
    "guard on a wider copy": """r, wide = v.vload(x, 0, size=64), pto.cast(junk, pto.si64)
if (wide >= 0) & (wide < 7):
  r = v.vload(x, junk * 64, size=64)""",
    "guard on an aligned offset": """r, offset = v.vload(x, 0, size=64), (junk & 1023) * 64
if offset < 448:
  r = v.vload(x, offset, size=64)
  pto.vlds(x, offset, pto.vreg_type(64, pto.f32))""",
    "scatter mask": f"""v.vstore(v.vload(x, 0, size=64), t, 0)
pto.mem_bar("VV_ALL")
places = {UNSIGNED.format("v.vci(pto.si32(0), size=64)")}
v.vscatter(v.vload(x, 64, size=64), t, places, v.create_mask(junk, size=64))
pto.mem_bar("VST_VLD")
r = v.vload(t, 0, size=64)""",
    "clamped lanes": f"{LANES}r = v.vgather(x, {UNSIGNED.format('v.vmaxs(v.vmins(k, 511, full), 0, full)')}, full)",
    "guarded lanes": f"{LANES}{GUARD.format(512)}r = v.vgather(x, {UNSIGNED.format('k')}, inside)",
    "store in one arm": """v.vstore(v.vload(x, 0, size=64), t, 0)
pto.mem_bar("VV_ALL")
if junk > 0:
  v.vstore(v.vload(x, 64, size=64), t, 0)
pto.mem_bar("VST_VLD")
r = v.vload(t, 0, size=64)""",
    "store in both arms": """if junk > 0:
  v.vstore(v.vload(x, 64, size=64), t, 0)
else:
  v.vstore(v.vload(x, 0, size=64), t, 0)
pto.mem_bar("VST_VLD")
r = v.vload(t, 0, size=64)""",
}


@pytest.mark.parametrize("body", DISCARDED.values(), ids=DISCARDED)
def test_an_undefined_choice_is_harmless_and_its_result_undefined(body):
    assert (run(JUNK + body + KEEP) == ROW).all()
    with pytest.raises(sim.SimError, match="undefined data reaches global memory: .* UB byte 4096"):
        run(JUNK + body + "\nv.vstore(r, y, 0)")


def test_only_the_cores_with_undefined_data_are_in_doubt():
    body = """
        if core < 2:
            pto.store(core, at(4096, pto.si32), 0)
        r = v.vload(x, 0, size=64)
        if pto.load(at(4096, pto.si32), 0) > 0:
            r = v.vload(x, 64, size=64)
        v.vstore(r, y, 0)
    """
    y, _ = simulate(body, np.tile(np.arange(128), (3, 1)), poison=True, timing=True)
    assert (y[0] == ROW - 64).all() and (y[1] == ROW).all() and (y[2].view(np.int32) == -1).all()


@pytest.mark.parametrize(
    "address", ["pto.select(junk > 0, pto.si32(1 << 16), pto.si32(0))", "(junk & 1) * 64 - 64", "pto.min(junk, 0)"]
)
def test_a_choice_that_may_be_out_of_bounds(address):
    with pytest.raises(sim.SimError, match="undefined data reaches an address"):
        run(JUNK + f"v.vload(x, {address}, size=64)" + KEEP)


@pytest.mark.parametrize(
    "body",
    [
        "if junk < 7:\n  v.vload(x, junk * 64, size=64)",
        "if (junk >= 0) & (junk < 7):\n  pass\nelse:\n  v.vload(x, junk * 64, size=64)",
        "if junk >= 0 or junk < 7:\n  v.vload(x, junk * 64, size=64)",
        "if junk < 0 and junk >= 7:\n  pass\nelse:\n  v.vload(x, junk * 64, size=64)",
        "low = pto.cast(junk, pto.si8)\nif low >= 0 and low < 7:\n  v.vload(x, junk * 64, size=64)",
        "if (junk >= 0) | (junk < 7):\n  v.vload(x, junk * 64, size=64)",
        f"{LANES}v.vgather(x, {UNSIGNED.format('v.vmins(k, 511, full)')}, full)",
        f"{LANES}{GUARD.format(65537)}v.vgather(x, {UNSIGNED.format('k')}, inside)",
        f"{LANES}{GUARD.format(512)}v.vscatter(v.vload(x, 0, size=64), t, {UNSIGNED.format('k')}, inside)",
    ],
)
def test_a_guard_that_does_not_make_it_harmless(body):
    with pytest.raises(sim.SimError, match="undefined data reaches an address"):
        run(JUNK + body + KEEP)


@pytest.mark.parametrize(
    "guard, harmless", [("(junk >= 0) & (junk < 32)", True), ("junk >= 0 and junk < 32", True), ("junk >= 0", False)]
)
def test_threads_in_doubt(guard, harmless):
    body = f"""
        if t < 16:
            pto.store(t + 1, ub, t)
        junk = pto.load(ub, t)
        if {guard}:
            v = pto.load(x, junk)
    """
    x = np.arange(32, dtype=np.int32) * 10
    if harmless:
        assert threads(body, x, poison=True).tolist() == [*range(10, 170, 10), *[-1] * 16]
    with pytest.raises(sim.SimError, match=f"undefined data reaches {'global memory' if harmless else 'an address'}"):
        threads(body, x)


def test_a_choice_that_may_be_misaligned_or_is_stored_to():
    load = "pto.vlds(x, (junk & 1) * {}, pto.vreg_type(64, pto.f32))"
    assert (run(JUNK + load.format(8) + KEEP) == ROW).all()
    for body in (load.format(4), "v.vstore(v.vload(x, 0, size=64), t, (junk & 1) * 64)"):
        with pytest.raises(sim.SimError, match="undefined data reaches an address"):
            run(JUNK + body + KEEP)


def test_a_barrier_in_one_arm_orders_nothing_after_the_branch():
    body = "v.vstore(v.vload(x, 64, size=64), t, 0)\nif junk > 0:\n  pto.mem_bar('VST_VLD')\n{}"
    body = JUNK + body + "v.vstore(v.vload(t, 0, size=64), y, 0)"
    assert (run(body.format("else:\n  pto.mem_bar('VV_ALL')\n")) == ROW).all()
    with pytest.raises(sim.HazardError, match="RAW"):
        run(body.format(""))


@pytest.mark.parametrize(
    "harm", ["pto.store(1, Y, 0)", 'flag("V", "MTE3")', "copy_out(at(0, pto.si32), Y, 4)", 'pto.get_buf("V", 0)']
)
def test_a_harmful_path(harm):
    for guard in ("if junk > 0:\n  if n > 0:\n    {}", "if (junk > 0) & (n > 0):\n  {}"):
        assert scalar_results(JUNK + guard.format(harm), n=0) == [0]
        with pytest.raises(sim.SimError, match="undefined data reaches a branch that decides whether"):
            scalar_results(JUNK + guard.format(harm), n=1)


def test_poison_reaches_global_memory_but_no_integer_sum():
    body = 'pto.store(7, at(0, pto.si32), 0)\nflag("S", "MTE3")\n{}\ncopy_out(at(0, pto.si32), Y, 8)\n'
    body += "pto.store(pto.load(at(0, pto.si32), 1), Y, 2)"
    y = np.zeros(3, np.int32)
    sim.run_source(kernel(body.format(""), 'Y: pto.ptr(pto.si32, "gm")'), {"Y": y}, poison=True)
    assert y.tolist() == [7, -1, -1]
    with pytest.raises(sim.SimError, match="undefined data reaches global memory"):
        sim.run_source(kernel(body.format("pto.set_atomic_add()"), 'Y: pto.ptr(pto.si32, "gm")'), {"Y": y}, poison=True)


def test_unwritten_padding_is_poison_in_a_compiled_kernel_and_an_error_in_simulate():
    @T.prim_func
    def ragged(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x, y = T.alloc_shared((64,), "float32"), T.alloc_shared((64,), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(50):
                    y[i] = x[i] + 1
            T.copy(y, Y)

    x, y = np.ones(64, np.float32), np.zeros(64, np.float32)
    tilelang.compile(ragged, target="ascend")(x, y)
    assert (y[:50] == 2).all() and (y[50:].view(np.int32) == -1).all()
    with pytest.raises(sim.SimError, match="undefined data reaches global memory"):
        tilelang_pto.simulate(ragged, x, y)


def test_dead_rows_may_choose_a_row_of_a_table_but_none_outside_it():
    n = T.dynamic("n")

    @T.prim_func
    def choose(
        Flags: T.Tensor((n,), "bool"), Table: T.Tensor((2, 64), "float32"), Y: T.Tensor((n, 64), "float32"), k: T.int32
    ):
        with T.Kernel(1):
            flags, table = T.alloc_shared((32,), "bool"), T.alloc_shared((2, 64), "float32")
            y = T.alloc_shared((8, 64), "float32")
            T.copy(Flags[0:8], flags[0:8])
            T.copy(Table, table)
            with T.SimdVF():
                for r in T.serial(8):
                    which = T.alloc_var("int32", init=T.if_then_else(flags[r], k, 0))
                    T.simd.vsts(y[r, 0], T.simd.vld(table[which, 0]))
            T.copy(y, Y[0:8, :])

    compiled = tilelang.compile(choose, out_idx=[2], target="ascend")
    flags, table = np.array([True, False, False, True, True]), np.arange(128, dtype=np.float32).reshape(2, 64)
    assert (compiled(flags, table, 1) == table[flags.astype(int)]).all()
    with pytest.raises(sim.SimError, match="(?s)undefined data reaches an address.*outside table"):
        compiled(np.zeros(5, bool), table, 2)


def test_a_choice_between_addresses_that_differ_by_core():
    body = """
        core, ub = pto.cast(pto.get_block_idx(), pto.si32), at(0, pto.si32)
        for i in range(8):
            pto.store(pto.cast(i, pto.si32), ub, i)
        if core < 2:
            pto.store(1, ub, 8)
        place = pto.si32(0)
        base = core + 2
        if pto.load(ub, 8) > 0:
            place = base + 1
        got = pto.load(ub, place)
        pto.store(pto.select(core < 2, got, pto.si32(-1)), Y, core)
    """
    assert scalar_results(body, 5, grid=5) == [3, 4, -1, -1, -1]


def test_a_guard_whose_bound_only_some_cores_have_computed():
    body = """
        core, ub = pto.cast(pto.get_block_idx(), pto.si32), at(0, pto.si32)
        if core < 3:
            pto.store(-1, ub, 8)
        junk = pto.load(ub, 8)
        if junk >= 0 and junk < pto.load(Y, core) + core:
            pto.load(ub, junk)
        pto.store(core, Y, core)
    """
    assert scalar_results(body, 5, grid=5) == [0, 1, 2, 3, 4]


def test_a_guard_says_nothing_of_an_index_that_is_stored_over():
    body = """
        index = at(4096, pto.si32)
        if (pto.load(index, 0) >= 0) & (pto.load(index, 0) < 7):
            pto.store(pto.load(index, 0) + 100000, {}, 0)
            v.vload(x, pto.load(index, 0) * 64, size=64)
        v.vstore(v.vload(x, 64, size=64), y, 0)
    """
    assert (run(body.format("at(4100, pto.si32)")) == ROW).all()
    with pytest.raises(sim.SimError, match="undefined data reaches an address"):
        run(body.format("index"))


def test_an_undefined_shared_scalar_cannot_decide_a_store():
    with pytest.raises(sim.SimError, match="undefined data reaches a branch that decides whether store"):
        scalar_results("if tl.sim.load_shared_scalar('si32', 0) > 0:\n  pto.store(1, Y, 0)")


def test_a_loop_whose_undefined_bound_is_clamped():
    body = """
        if core < 2:
            pto.store(core + 1, at(4096, pto.si32), 0)
        junk, r = pto.load(at(4096, pto.si32), 0), v.vload(x, 0, size=64)
        v.vstore(r, y, 64)
        pto.mem_bar("VST_VST")
        for i in range({}):
            r = v.vadds(r, 1.0, full)
            if i == 2:
                v.vstore(r, y, 64)
        v.vstore(r, y, 0)
    """
    x = np.zeros((4, 64))
    for timing in (False, True):
        y, _ = simulate(body.format("pto.min(junk, core + 1)"), x, 128, poison=True, timing=timing)
        assert y[:2, ::64].tolist() == [[1, 0], [2, 0]] and (y[2:].view(np.int32) == -1).all()
    with pytest.raises(sim.SimError, match="undefined data reaches global memory.* a loop bound on line"):
        run(body.format("pto.min(junk, 3)"), x)
    with pytest.raises(sim.SimError, match="undefined data reaches a loop bound on core 2"):
        run(body.format("junk"), x, poison=True)
    with pytest.raises(sim.SimError, match="undefined data reaches a loop bound that decides whether store"):
        scalar_results(JUNK + "for i in range(junk & 3):\n  pto.store(1, Y, 0)")


def test_a_barrier_in_a_loop_that_may_not_run_orders_nothing():
    loop = "for i in range(junk & 3):\n  pto.mem_bar('VST_VLD')\n"
    with pytest.raises(sim.HazardError, match="RAW"):
        run(f"{JUNK}v.vstore(v.vload(x, 64, size=64), t, 0)\n{loop}v.vstore(v.vload(t, 0, size=64), y, 0)")


def test_threads_whose_undefined_loop_bound_is_clamped():
    body = """
        if t < 16:
            pto.store(t, ub, t)
        junk = pto.load(ub, t)
        for i in range({}):
            {}
    """
    x = np.zeros(32, np.int32)
    y = threads(body.format("pto.min(junk, 4)", "v = v + 1"), x, poison=True)
    assert y.tolist() == [0, 1, 2, 3, *[4] * 12, *[-1] * 16]
    for bound, work in (("junk", "v = v + 1"), ("pto.min(junk, 4)", "pto.store(v, x, t)")):
        with pytest.raises(sim.SimError, match="undefined data reaches a loop bound"):
            threads(body.format(bound, work), x, poison=True)


def test_dead_threads_may_guard_their_index_into_a_table():
    n = T.dynamic("n")

    @T.prim_func
    def look_up(Index: T.Tensor((n, 2), "int32"), Table: T.Tensor((32,), "float32"), Y: T.Tensor((n, 2), "float32")):
        with T.Kernel(1):
            y, index = T.alloc_shared((64, 2), "float32"), T.alloc_shared((64, 2), "int32")
            T.copy(Index[0:64, :], index)
            with T.SimtVF(threads=32):
                for i in T.Parallel(64):
                    y[i, 0] = 0
                    if index[i, 0] >= 0 and index[i, 0] < 32:
                        y[i, 0] = Table[index[i, 0]]
                    y[i, 1] = T.if_then_else(index[i, 1] < 0 or index[i, 1] >= 32, 0, Table[index[i, 1]])
            T.copy(y, Y[0:64, :])

    index, table = np.array([[1, -1], [40, 5]], np.int32), np.arange(1, 33, dtype=np.float32)
    assert tilelang.compile(look_up, out_idx=[2], target="ascend")(index, table).tolist() == [[2, 0], [0, 6]]
