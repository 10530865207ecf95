"""Arguments, limits, failed runs and the report."""

import numpy as np
import pytest

from tests.sim.kernels import kernel, scalar_results, simulate
from tilelang_pto import sim
from tilelang_pto.sim import runner

PARAMS = 'X: pto.ptr(pto.f32, "gm"), Y: pto.ptr(pto.f32, "gm"), n: pto.si32'
COPY = kernel("for i in range(n):\n  pto.store(pto.load(X, i) + 1.0, Y, i)", PARAMS)


def floats(n=4):
    return np.zeros(n, np.float32)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"X": None}, "X must be a NumPy array"),
        ({"X": np.zeros(4)}, "X holds float64"),
        ({"X": np.zeros(4, np.int32)}, "X holds int32"),
        ({"X": floats(8)[::2]}, "X is not contiguous"),
        ({"Y": np.frombuffer(bytes(16), np.float32)}, "writes Y, but that array is read-only"),
        ({"n": 1.5}, "n must be an integer"),
        ({"n": 2**31}, "does not fit si32"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(sim.SimError, match=message):
        sim.run_source(COPY, {"X": floats(), "Y": floats(), "n": 4, **change})


def test_missing_argument_and_bad_grid():
    with pytest.raises(sim.SimError, match="missing argument Y, n"):
        sim.run_source(COPY, {"X": floats()})
    with pytest.raises(sim.SimError, match="grid"):
        sim.run_source(COPY, {"X": floats(), "Y": floats(), "n": 4}, grid=-1)
    assert not sim.run_source(COPY, {"X": floats(0), "Y": floats(0), "n": 4}, grid=0, timing=True).op_counts


def test_a_spare_argument_gets_a_note():
    report = sim.run_source(COPY, {"X": floats(), "Y": floats(), "n": 4, "Z": 1})
    assert report.notes == ["argument Z is no parameter of k"]


def test_a_failed_run_changes_nothing():
    y = floats(8)
    with pytest.raises(sim.SimError, match="out of range"):
        sim.run_source(COPY, {"X": floats(), "Y": y, "n": 5})
    with pytest.raises(sim.HazardError):
        sim.run_source(COPY, {"X": floats(), "Y": y, "n": 4}, grid=2)
    assert not y.any()


def test_overlapping_arguments_share_memory():
    both = floats(5)
    sim.run_source(COPY, {"X": both[:4], "Y": both[1:], "n": np.int64(4)})
    assert both.tolist() == [0, 1, 2, 3, 4]


def test_tensors_are_written_in_place():
    torch = pytest.importorskip("torch")
    y = torch.zeros(4, dtype=torch.bfloat16)
    sim.run_source(COPY.replace("f32", "bf16"), {"X": torch.ones(4, dtype=torch.bfloat16), "Y": y, "n": 3})
    assert y.tolist() == [2, 2, 2, 0]
    table = torch.zeros(2, 2)
    sim.run_source(COPY, {"X": torch.ones(1), "Y": table[1:, 1], "n": 1})
    assert table.tolist() == [[0, 0], [0, 2]]


@pytest.mark.parametrize(
    "body, message",
    [
        ("while n > 0:\n  n = n | 1", "never ends"),
        ("s = n\nwhile n > 0:\n  s = s + 1\n  for i in range(10**4):\n    pass", "never ends"),
        ("while True:\n  n = (n + 2) % 12\n  if n == 4:\n    break", "never ends"),
        ("for i in range(10**6):\n  pto.wait_flag('V', 'MTE2')\n  pto.set_flag('MTE2', 'V')", "queue behind it"),
        ("for i in range(10**6):\n  for j in range(10**6):\n    pass", "100,000,000 simulated steps"),
        ("for i in range(n * 2**30):\n  pass", "100,000,000 simulated steps"),
    ],
)
def test_endless_loops_stop(body, message):
    with pytest.raises(sim.SimError, match=message):
        scalar_results(body, n=1)


@pytest.mark.parametrize("test", ["pto.load(Y, 0) < 3", "s < 3"])
def test_a_loop_whose_carried_values_stand_still_may_end_through_memory(test):
    body = f"s = n\nwhile {test}:\n  pto.store(pto.load(Y, 0) + 1, Y, 0)\n  s = s + pto.load(Y, 0) // 3 * 3"
    assert scalar_results(body, n=0) == [3]


def test_a_long_dma_takes_more_steps():
    text = kernel("for i in range(200):\n  copy_in(X, at(0), n)\n  pto.pipe_barrier('MTE2')", PARAMS)
    arrays, limits = {"X": floats(1 << 14), "Y": floats()}, sim.Limits(steps=30_000)
    assert sim.run_source(text, {**arrays, "n": 256}, limits=limits).op_counts["mte_gm_ub"] == 200
    with pytest.raises(sim.SimError, match="Limits.steps"):
        sim.run_source(text, {**arrays, "n": 1 << 16}, limits=limits)


@pytest.mark.parametrize(
    "launch, store",
    [
        ("pto.vecscope()", "v.vscatter(v.vbrc(n, size=64), ub + i * 64, v.vci(pto.i32(0), size=64), FULL)"),
        ("pto.simt(64, 1, 1)", "pto.store(n, ub + i * 64, pto.get_tid_x())"),
    ],
)
def test_the_checks_keep_a_bounded_memory_for_each_launch(launch, store):
    store = store.replace("FULL", "v.create_mask(64, size=64)")
    body = f"ub = at(0, pto.si32)\nfor _ in range(50):\n  with {launch}:\n    for i in range(n):\n      {store}"
    text, limits = kernel(body, "n: pto.si32"), sim.Limits(check_bytes=20_000)
    sim.run_source(text, {"n": 2}, limits=limits)
    with pytest.raises(sim.SimError, match="Limits.check_bytes"):
        sim.run_source(text, {"n": 50}, limits=limits)


@pytest.mark.parametrize(
    "body, note",
    [
        ("v.vci(pto.i32(9), size=64, order='DESC')", "line 10: a descending vci"),
        ("i = v.vci(pto.i32(0), size=64)\nv.vscatter(i, at(4, pto.i32), i, v.create_mask(9, size=64))", "line 11: the"),
        ("v.vci(pto.i16(0), size=64)", "line 10: vci on a part-filled register"),
        ("a = v.vbrc(pto.f16(0), size=64)\nv.vintlv(a, a, v.create_mask(64, size=64))", "line 11: vintlv on a part"),
    ],
)
def test_what_a_device_may_get_wrong_gets_a_note(body, note):
    (found,) = sim.run_source(kernel(body), {}).notes
    assert found.startswith(note)


def test_what_only_the_older_assembler_is_known_to_refuse_gets_a_note():
    text = kernel("copy_in(X, at(0), N)", PARAMS + ", *, N: pto.const_expr").replace('"explicit"', '"auto"')
    default, mode = sim.run_source(text, {"X": floats(), "Y": floats(), "n": 0, "N": 16}).notes
    assert "needs a default" in default and 'mode="explicit"' in mode


def test_memory_limits():
    with pytest.raises(sim.SimError, match="Limits.scope_accesses"):
        simulate("for i in range(11):\n  v.vload(x, 0, size=64)", limits=sim.Limits(scope_accesses=10))
    with pytest.raises(sim.SimError, match="Limits.gm_runs"):
        sim.run_source(COPY, {"X": floats(), "Y": floats(), "n": 4}, limits=sim.Limits(gm_runs=7))


def test_progress_shows_only_when_wanted(monkeypatch, capsys):
    monkeypatch.setattr(runner, "_QUIET_SECONDS", 0)
    text = kernel("for i in range(30000):\n  pass")
    sim.run_source(text, {})
    assert capsys.readouterr().err == ""
    sim.run_source(text, {}, progress=True)
    assert "simulating k" in capsys.readouterr().err


def test_timing_takes_the_busiest_core():
    body = "for i in range(TRIPS):\n  v.vstore(v.vexp(v.vload(x, 0, size=64)), y, i * 64)"
    reports = [
        simulate(body.replace("TRIPS", trips), np.zeros((3, 64)), timing=True)[1]
        for trips in ("1", "21", "1 + core * 10")
    ]
    assert reports[0].vf_cycles < reports[1].vf_cycles
    assert [[launch.decisions for launch in core] for core in reports[2].launches] == [[(1,)], [(11,)], [(21,)]]
    assert reports[2].vf_cycles == sim.timing.launch_cycles(reports[2].program, *reports[2].launches[2])
    assert simulate(body.replace("TRIPS", "1"))[1].vf_cycles is None


def test_calls_count_under_the_name_that_the_text_uses():
    counts = simulate("v.vstore(v.vadds(v.vadd(v.vload(x, 0, size=64), 1.0, full), 1.0, full), y, 0)")[1].op_counts
    assert (counts["vadd"], counts["vadds"], counts["mem_bar"]) == (1, 1, 0)


def test_a_while_loop_of_few_long_iterations_is_not_endless():
    body = "while n < 50:\n  n = n + 1\n  for i in range(100):\n    pass"
    text = kernel(body, "n: pto.si32")
    assert sim.run_source(text, {"n": 0}, limits=sim.Limits(while_steps=1000)).op_counts["add"] == 50
    with pytest.raises(sim.SimError, match="may never end"):
        sim.run_source(text, {"n": 0}, limits=sim.Limits(while_steps=1000, while_iterations=40))
