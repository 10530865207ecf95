import pytest

from tests.sim.simt.launching import ramp, run, threads
from tilelang_pto import sim

FILLED = "pto.store(v, ub, t)\npto.syncthreads()\n"


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("pto.store(v, ub, t)", "v = pto.load(ub, t ^ 1)", "RAW"),
        ("pto.store(v, ub, t)", "v = pto.load(ub, t ^ 32)", "RAW"),
        (FILLED + "v = pto.load(ub, t ^ 1)", "pto.store(v, ub, t)", "WAR"),
        ("pto.store(v, ub, t)", "pto.store(v, ub, t ^ 1)", "WAW"),
        ("pto.store(v, ub, t)", "pto.load(pto.castptr(ub, pto.ptr(pto.ui8, 'ub')), (t ^ 1) * 4 + 3)", "RAW"),
        ("pto.store(v, y, row + (t ^ 1))", "v = v + 1.0", "WAW"),
        # Every thread stores the same sum, but which one depends on the schedule.
        (FILLED + "v = pto.load(ub, 0) + 1.0", "pto.store(v, ub, 0)", "WAR"),
        (FILLED + "pto.atomic_add(ub, v)", "v = pto.load(ub, 0)", "RAW"),
        ("if t % 2 == 0:\n    pto.store(1.0, ub, 0)", "v = pto.load(ub, 0)", "RAW"),
        ("pto.store(v, ub, t)\nv = pto.redux_add(v)", "v = pto.load(ub, t ^ 32)", "RAW"),
        ("pto.store(v, ub, t)\npto.threadfence_block()", "v = pto.load(ub, t ^ 1)", "RAW"),
        ("pto.store(v, ub, t)", "v = pto.select(t == 3, pto.load(ub, t ^ 1), v)", "RAW"),
    ],
)
def test_a_race_is_reported_and_a_barrier_cures_it(first, second, kind):
    with pytest.raises(sim.HazardError, match="threads .* race") as caught:
        threads(f"{first}\n{second}", ramp(2, 64))
    assert caught.value.hazard.kind == kind
    assert "syncthreads" in caught.value.hazard.cure
    threads(f"{first}\npto.syncthreads()\n{second}", ramp(2, 64))


def test_one_store_of_different_values_to_one_address():
    with pytest.raises(sim.HazardError, match="UB byte 12.*race"):
        threads("pto.store(v, ub, 3)", ramp(32))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("pto.store(5.0, ub, 0)\nv = pto.load(ub, 0)", lambda t: 5),
        ("pto.store(v, ub, t)\npto.vote_any(t > 0)\nv = pto.load(ub, t ^ 1)", lambda t: t ^ 1),
        (FILLED + "v = pto.redux_max(pto.load(ub, t ^ 1))\npto.store(v, ub, t)", lambda t: t | 31),
        ("pto.store(v, ub, t)\nv = pto.select(t == 0, pto.load(ub, 0), v)", lambda t: t),
    ],
)
def test_harmless_patterns(body, expected):
    assert threads(body, ramp(64)).tolist() == [expected(t) for t in range(64)]


@pytest.mark.parametrize("head", ["if t < 32:", "for i in range(t % 2):"])
def test_divergent_syncthreads(head):
    with pytest.raises(sim.SimError, match="divergent syncthreads"):
        threads(f"{head}\n    pto.syncthreads()", ramp(64))


def test_cores_may_differ_in_their_barriers():
    body = """
    pto.store(v, ub, t)
    if row == 0:
        pto.syncthreads()
    if row <= READERS:
        v = pto.load(ub, t ^ 1)
    """
    assert threads(body, ramp(2, 32), prelude="READERS = 0")[:, 0].tolist() == [1, 32]
    with pytest.raises(sim.HazardError, match="of core 1 race"):
        threads(body, ramp(2, 32), prelude="READERS = 32")


def test_races_can_be_listed():
    body = """
    with pto.simt(32, 1, 1):
        t = pto.get_tid_x()
        pto.store(pto.load(x, t), ub, t)
        pto.store(pto.load(ub, t ^ 1), y, t)
    """
    _, report = run(body, ramp(32), hazards="list")
    assert [(hazard.kind, hazard.lines[1] - hazard.lines[0]) for hazard in report.hazards] == [("RAW", 1)]


def test_cores_race_on_global_memory():
    with pytest.raises(sim.HazardError, match="cores 0 and 1 race"):
        run("with pto.simt(4, 1, 1):\n    pto.store(1.0, y, pto.get_tid_x())", ramp(4), grid=2)
