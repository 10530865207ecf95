"""Running trips at once, and remembering clean orders, change nothing that a run reports."""

import random

import numpy as np
import pytest
import tilelang.ascend.language as T

from tests.language.harness import blank, check, floats
from tests.sim.kernels import simulate
from tilelang_pto import sim
from tilelang_pto.sim.engine import overlaps, trips, widening

CORES = 3
X = np.random.default_rng(0).integers(0, 64, (CORES, 2048))
PROLOGUE = """
acc = v.vbrc(pto.f32(0), size=64)
a = b = v.vload(x, 0, size=64)
lanes = v.vci(pto.si32(0), size=64)
for i in range(32):
    v.vstore(a, y, i * 64)
pto.mem_bar("VV_ALL")
"""


def _offset(rng):
    tame = rng.random() < 0.8
    return rng.choice(
        ["i * 64", "i * 64", "i * 128", "(7 - i) * 64", "i * 64 + 1024", "i * 64 + core * 64"]
        if tame
        else ["i * 32", "i * 64 + 64", "0", "i // 2 * 64", "i * 64 + 8", "i * 16384"]
    )


def _statement(rng, stores):
    r, s, at = rng.choice("ab"), rng.choice("ab"), _offset(rng)
    source, target = rng.choice("xxxxyt"), rng.choice("yyytx")
    mask = f"v.create_mask({rng.choice(['64', '32', '400 - i * 64', 'core * 30', '0'])}, size=64)"
    index = rng.choice(["lanes", "lanes", "v.vcvt(v.vload(x, i * 64, size=64), pto.si32)"])
    index = f"v.vinterpret_cast({index}, pto.ui32)"
    if stores:
        return rng.choice(
            [
                f"v.vstore({r}, {target}, {at})",
                f"v.vstore({r}, {target}, {at}, {mask})",
                f"v.vstore(v.vload({source}, i * 128, size=128), {target}, i * 128)",
                f"v.vstore(v.vcmax({r}, full), {target}, i)",
                f"v.vscatter({r}, {target} + ({at}), {index}, {mask})",
                f"for j in range(2):\n    v.vstore(v.vload({source}, j * 64, size=64), {target}, i * 128 + j * 64)",
                f"if {rng.choice(['i < 5', 'core > 0', 'core < 9'])}:\n    v.vstore({r}, {target}, {at})",
            ]
        )
    return rng.choice(
        [
            f"{r} = v.vload({source}, {at}, size=64)",
            f"{r} = v.vgather({source} + ({at}), {index}, {mask})",
            f"{r} = v.vadd({r}, {s}, {mask})",
            f"{r} = v.vmula({r}, {s}, {s}, {mask})",
            f"acc = v.vadd(acc, {r}, full)",
            f"acc = v.vmul(acc, acc, full)\nacc = {r}",
        ]
    )


def _body(rng):
    lines = []
    for _ in range(rng.randint(1, 3)):
        loop = [f"a = b = v.vload({rng.choice('xxy')}, {_offset(rng)}, size=64)"]
        loop += [_statement(rng, stores=False) for _ in range(rng.randint(0, 3))]
        loop += [_statement(rng, stores=True) for _ in range(rng.choice([0, 1, 1, 1, 2]))]
        lines += ["for i in range(8):", *("    " + line for line in "\n".join(loop).split("\n"))]
        lines += rng.choice([[], [f"v.vstore(acc, {rng.choice('xy')}, {rng.choice([0, 448, 1984])})"]])
        lines += rng.choice([[], *([f'pto.mem_bar("{kind}")'] for kind in ("VV_ALL", "VV_ALL", "VST_VLD", "VLD_VST"))])
    return PROLOGUE + "\n".join(lines)


def _outcome(body, hazards):
    try:
        y, report = simulate(body, X, 2048, hazards=hazards, timing=True, poison=True)
    except sim.SimError as error:
        assert any(word in str(error) for word in ("hazard", "out of range", "undefined data", "one address")), error
        return str(error)
    return y.tobytes(), [x.message for x in report.hazards], report.op_counts, report.ub_bytes_read, report.vf_cycles


@pytest.mark.parametrize("seed", range(2))
def test_the_fast_paths_agree_with_the_plain_one(seed, monkeypatch):
    rng, commits, commit = random.Random(seed), [], trips.Trips.commit
    monkeypatch.setattr(trips.Trips, "commit", lambda self: commits.append(commit(self)))
    outcomes = []
    for _ in range(25):
        body, hazards = _body(rng), rng.choice(["list", "list", "raise"])
        with monkeypatch.context() as plain:
            plain.setattr(widening, "ROWS", 0)
            plain.setattr(overlaps, "_MEMORY_BYTES", 0)
            outcomes.append(_outcome(body, hazards))
        monkeypatch.setattr(widening, "ROWS", rng.choice([4, 100]) * CORES)
        assert _outcome(body, hazards) == outcomes[-1], body
        assert _outcome(body, hazards) == outcomes[-1], body  # This time it remembers the order.
    finished = [bool(outcome[1]) for outcome in outcomes if not isinstance(outcome, str)]
    assert len(commits) > 100 and True in finished and False in finished


def test_a_remembered_order_does_not_hide_the_race_of_a_later_launch():
    body = """
    for i in range(8):
        v.vstore(v.vload(x, i * 64, size=64), y, i * 64)
    v.vstore(v.vload({}, 448, size=64), y, 512)
    """
    scope = "for k in range(3):\n  with pto.vecscope():"
    simulate(body.format("x"), n=576, scope=scope)
    with pytest.raises(sim.HazardError, match="VST_VLD"):
        simulate(body.format("x + k // 2 * 2048"), n=576, scope=scope)


def test_the_bounds_check_of_a_gather_finds_its_indices_from_before_the_loop():
    def body(x, y):
        for i, j in T.Parallel(128, 64):
            y[i, j] = x[j, i]

    check(body, floats((64, 128), dtype="bfloat16"), blank((128, 64), "bfloat16"), lanes=64, indexed=True)
