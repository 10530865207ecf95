"""Hazards inside a vector function."""

import numpy as np
import pytest

from tests.sim.kernels import run, simulate
from tilelang_pto import sim

X = np.arange(512, dtype=np.float32)

#: Each needs the barrier that stands for BAR.
NEEDS = {
    "store then load": (
        "VST_VLD",
        "v.vstore(v.vload(x, 0, size=64), t, 0)\nBAR\nv.vstore(v.vload(t, 0, size=64), y, 0)",
    ),
    "load then independent store": (
        "VLD_VST",
        "v.vstore(v.vload(x, 0, size=64), y, 0)\nBAR\nv.vstore(v.vbrc(pto.f32(1), size=64), x, 0)",
    ),
    "load, store over it, and only then the use": (
        "VLD_VST",
        "a = v.vload(x, 0, size=64)\nBAR\nv.vstore(v.vbrc(pto.f32(1), size=64), x, 0)\nv.vstore(a, y, 0)",
    ),
    "two stores": ("VST_VST", "a = v.vload(x, 0, size=64)\nv.vstore(a, y, 0)\nBAR\nv.vstore(a, y, 0)"),
    "a store against itself": ("VST_VST", "for i in range(2):\n  v.vstore(v.vload(x, i * 64, size=64), y, 0)\n  BAR"),
    "store then scalar load": (
        "VST_LD",
        "v.vstore(v.vload(x, 0, size=64), t, 0)\nBAR\nv.vstore(v.vbrc(pto.load(t, 3), size=64), y, 0)",
    ),
    "scalar store then load": ("ST_VLD", "pto.store(2.0, x, 5)\nBAR\nv.vstore(v.vload(x, 0, size=64), y, 0)"),
    "load then scalar store": ("VLD_ST", "v.vstore(v.vload(x, 0, size=64), y, 0)\nBAR\npto.store(2.0, x, 5)"),
    "store then scalar store": ("VST_ST", "v.vstore(v.vload(x, 0, size=64), y, 0)\nBAR\npto.store(2.0, y, 5)"),
    "scalar store then store": ("ST_VST", "pto.store(2.0, y, 5)\nBAR\nv.vstore(v.vload(x, 0, size=64), y, 0)"),
    "scalar load then store": (
        "LD_VST",
        "v.vstore(v.vbrc(pto.load(x, 3), size=64), y, 0)\nBAR\nv.vstore(v.vload(x, 64, size=64), x, 0)",
    ),
    "a load used only by the mask": (
        "VLD_VST",
        "m = v.vcmps(v.vload(x, 0, size=64), 5.0, full, 'gt')\nb = v.vload(x, 64, size=64)\nv.vstore(b, y, 0)\n"
        "BAR\nv.vstore(b, x, 0, m)",
    ),
    "a shifted update of several registers": (
        "VLD_VST",
        "a = v.vload(x, 8, size=128)\nv.vstore(a, y, 0)\nBAR\nv.vstore(a, x, 0)",
    ),
    "scatter then gather": (
        "VST_VLD",
        "i = v.vci(pto.i32(0), size=64)\nv.vscatter(v.vload(x, 0, size=64), t, i, full)\nBAR\n"
        "v.vstore(v.vgather(t, i, full), y, 0)",
    ),
    "a raced lane in a reduction": (
        "VST_VLD",
        "a = v.vload(x, 0, size=64)\nv.vstore(a, y, 0)\nv.vstore(a, t, 0)\nBAR\nv.vcmax(v.vload(t, 0, size=64), full)",
    ),
    "an accumulator in UB": (
        "VST_VLD",
        "for i in range(3):\n  v.vstore(v.vadds(v.vload(x, 0, size=64), 1.0, full), x, 0)\n  BAR\n"
        "v.vstore(v.vload(x, 0, size=64), y, 0)",
    ),
    "a chain that also orders a later overwrite": (
        "VST_VLD",
        "v.vstore(v.vload(x, 0, size=64), t, 0)\nBAR\nb = v.vload(t, 0, size=64)\nv.vstore(b, x, 0)\nv.vstore(b, y, 0)",
    ),
}
#: These are also ordered by a chain: the barrier holds an access whose value, or whose source, is the one in question.
CHAINS = {
    "load then independent store": "VST_VST",
    "a store against itself": "VST_VLD",
    "load then scalar store": "VST_ST",
    "scalar store then store": "ST_VLD",
    "scalar load then store": "VST_VST VST_VLD VV_ALL",
    "a shifted update of several registers": "VST_VST",
}
KINDS = sorted({kind for kind, _ in NEEDS.values()})


def covering(kind):
    return "".join("V" if side[0] == "V" else "S" for side in kind.split("_")) + "_ALL"


@pytest.mark.parametrize("name", NEEDS)
def test_only_the_right_barrier_orders(name):
    needed, body = NEEDS[name]
    for kind in [*KINDS, "VV_ALL", "VS_ALL", "SV_ALL", "SS_ALL", None]:
        text = body.replace("BAR", f"pto.mem_bar({kind!r})" if kind else "pass")
        if kind in (needed, covering(needed), *CHAINS.get(name, "").split()):
            run(text)
        else:
            with pytest.raises(sim.HazardError, match=needed):
                run(text)


@pytest.mark.parametrize(
    "body",
    [
        "a = v.vload(x, 0, size=256)\nv.vstore(v.vadd(a, a), x, 0)\nv.vstore(v.vload(x, 256, size=64), y, 0)",
        "for i in range(64):\n  v.vstore(v.vload(x, i, size=1), y, i)",
        "pto.store(1.0, t, 0)\npto.store(2.0, t, 0)\nv.vstore(v.vbrc(pto.load(t, 0), size=64), y, 0)",
        "a = v.vload(x, 0, size=64)\nm = v.vcmps(a, 9.0, full, 'gt')\n"
        "v.vstore(a, y, 0, m)\nv.vstore(a, y, 0, v.vnot(m))",
        "m = v.vcmps(v.vload(x, 0, size=64), 9.0, full, 'gt')\nb = v.vload(x, 64, size=64)\n"
        "v.vstore(v.vsel(m, b, b), x, 0)\nv.vstore(b, y, 0)",
    ],
    ids=["in place", "disjoint elements", "scalar order", "disjoint lanes", "through a select's mask"],
)
def test_needs_no_barrier(body):
    assert simulate(body)[1].hazards == []


TAIL_STORE = "v.vstore(v.vbrc(pto.f32(1), size=64), x, 40)"
TAIL_LOAD = "a = v.vload(x, 0, size=64)"


@pytest.mark.parametrize("first, second", [(TAIL_STORE, TAIL_LOAD), (TAIL_LOAD, TAIL_STORE)], ids=["RAW", "WAR"])
@pytest.mark.parametrize(
    "use",
    [
        "v.vstore(a, y, 0, m)",
        "v.vstore(v.vsel(m, a, v.vbrc(pto.f32(0), size=64)), y, 0)",
        "v.vstore(v.vadd(a, a, m), y, 0)",
        "v.vstore(v.vbrc(v.vcmax(a, m), size=64), y, 0)",
    ],
)
def test_only_used_lanes_of_a_load_race(first, second, use):
    body = f"{first}\n{second}\nm = v.create_mask(ACTIVE, size=64)\n{use}"
    run(body.replace("ACTIVE", "40"), n=40)
    with pytest.raises(sim.HazardError):
        run(body.replace("ACTIVE", "41"), n=40)


def test_a_store_read_back_both_ways_needs_two_barriers():
    body = """
        v.vstore(v.vload(x, 0, size=128), t, 0)
        pto.mem_bar("VST_LD")
        BAR
        v.vstore(v.vload(t, pto.load(t, 3), size=64), y, 0)
    """
    assert (run(body.replace("BAR", "pto.mem_bar('VST_VLD')"), dtype="si32") == X[3:67]).all()
    with pytest.raises(sim.HazardError, match="VST_VLD"):
        run(body.replace("BAR", "pass"), dtype="si32")


def test_a_barrier_under_a_branch_protects_only_its_cores():
    body = NEEDS["store then load"][1].replace("BAR", "if core != 2:\n  pto.mem_bar('VST_VLD')")
    assert (run(body, np.tile(X, (2, 1))) == X[:64]).all()
    with pytest.raises(sim.HazardError):
        run(body, np.tile(X, (3, 1)))


def test_run_time_indices_race_only_where_they_meet_on_one_core():
    body = """
        v.vscatter(v.vload(x, 0, size=64), x + 128, v.vload(x, 0, size=64), full)
        v.vstore(v.vgather(x + 128, v.vload(x, 64, size=64), full), y, 0)
    """
    low, high, table = np.arange(64), np.arange(64, 128), np.arange(128) * 3
    apart = np.array([np.r_[low, high, table], np.r_[high, low, table]])
    assert (run(body, apart, dtype="ui32") == [table[high], table[low]]).all()
    apart[1, 70] = 99
    with pytest.raises(sim.HazardError, match="VST_VLD"):
        run(body, apart, dtype="ui32")


def test_error_names_both_accesses_and_the_cure():
    with pytest.raises(sim.HazardError) as error:
        run(NEEDS["store then load"][1].replace("BAR", "pass"), path="k.py")
    store, load = error.value.lines
    assert load == store + 2
    assert str(error.value).splitlines() == [
        f"k.py:{load}: RAW hazard on UB bytes 16384 to 16639: vstore on line {store} writes what vload on line {load} "
        "reads, and nothing orders them",
        f"{store:5} | v.vstore(v.vload(x, 0, size=64), t, 0)",
        f"{load:5} | v.vstore(v.vload(t, 0, size=64), y, 0)",
        '  fix: put pto.mem_bar("VST_VLD") between them',
    ]


ADD_THEN_READ = "v.vstore(v.vadds(v.vload(x, 0, size=64), 1.0, full), x, 0)\nv.vstore(v.vload(x, 0, size=64), y, 0)"


def test_listing_hazards_keeps_program_order():
    y, report = simulate(ADD_THEN_READ + "\nv.vstore(v.vload(x, 0, size=1), y, 0)", hazards="list")
    assert (y == X[:64] + 1).all()
    assert sorted(hazard.kind for hazard in report.hazards) == ["RAW", "RAW", "WAW"]


def test_stale_loads_see_the_old_bytes():
    y, report = simulate(ADD_THEN_READ, stale_loads=True)
    assert (y == X[:64]).all() and len(report.hazards) == 1
    y, report = simulate(ADD_THEN_READ.replace("\n", "\npto.mem_bar('VST_VLD')\n"), stale_loads=True)
    assert (y == X[:64] + 1).all() and not report.hazards


def test_inferred_scopes_have_hazards_and_written_ones_are_ordered():
    with pytest.raises(sim.HazardError):
        run(ADD_THEN_READ, scope="if True:")
    scope = "with pto.vecscope():\n  full = v.create_mask(64, size=64)\n  "
    body = "\n".join(scope + line for line in ADD_THEN_READ.split("\n"))
    assert (run(body, scope="if True:") == X[:64] + 1).all()
