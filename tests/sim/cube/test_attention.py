"""The flash attention example, and what the checks make of it when a flag is taken out."""

import functools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilelang_pto
from tilelang_pto import sim
from tilelang_pto.plugin import build

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "flash_attention.py"))
FLAG = re.compile(r'pto\.(?:set|wait)_flag\((.*)\)|tl\.ascend_cross_core_(?:set|wait)_flag\(4, "\w+", (\d+)\)')


@functools.cache
def built():
    """A head that takes three parts."""
    return build(EXAMPLE["flash_attention"](256, 144))


def run(text):
    q, k, v = EXAMPLE["inputs"](256, 144)
    out = np.zeros(q.shape, np.float32)
    (launch,) = built().launches(q, k, v, out)
    sim.run_source(text, launch.args, launch.grid, poison=True)
    return out, EXAMPLE["expected"](q, k, v)


def flag_of(line):
    """The cube's flags to its two vector cores count as one."""
    found = FLAG.fullmatch(line.strip())
    return found and (found[1] or int(found[2]) % 16 + 1)


def test_a_wide_head_with_the_mask():
    np.testing.assert_allclose(*run(built().source), atol=1e-2)


def test_overlapped_steps_with_the_mask():
    q, k, v = EXAMPLE["inputs"](384, 16)
    out = np.zeros(q.shape, np.float32)
    tilelang_pto.simulate(EXAMPLE["flash_attention"](384, 16, overlap=True), q, k, v, out)
    np.testing.assert_allclose(out, EXAMPLE["expected"](q, k, v), atol=1e-2)


@pytest.mark.parametrize("causal", [False, True])
def test_its_scalar_meaning(causal):
    q, k, v = EXAMPLE["inputs"](256, 16)
    out = np.zeros(q.shape, np.float32)
    tilelang_pto.reference(EXAMPLE["flash_attention"](256, 16, causal), q, k, v, out)
    np.testing.assert_allclose(out, EXAMPLE["expected"](q, k, v, causal), atol=1e-2)


def test_a_deleted_flag_is_missed():
    """All the sets and waits of a flag go together, so that nothing hangs and only the hazard check can tell."""
    lines = built().source.splitlines()
    flags = dict.fromkeys(filter(None, map(flag_of, lines)))
    assert len(flags) > 10
    unnoticed = []
    for flag in flags:
        kept = (re.sub(r"\S.*", "pass", line) if flag_of(line) == flag else line for line in lines)
        try:
            run("\n".join(kept))
        except sim.HazardError as error:
            assert error.hazard.kind in ("RAW", "WAR", "WAW")
        else:
            unnoticed.append(flag)
    # That the second product has read its operands also follows from the flag for the first one of the next step.
    assert len(unnoticed) <= 1 and all(str(flag).startswith('"M", "MTE1"') for flag in unnoticed)


def test_the_tools_take_it():
    masked, unmasked = (EXAMPLE["flash_attention"](128, 16, causal) for causal in (True, False))
    checked = tilelang_pto.check(masked)
    assert checked.ok and checked.outputs
    assert "mte_ub_l1" in tilelang_pto.explain(masked).as_html()
    assert not tilelang_pto.diff(masked, unmasked).ok


def test_the_softmax_keeps_its_scratch_where_ub_is_tight():
    """Two versions of every buffer would leave no room, but the few values of each row still get theirs."""
    assert "highest_ub" in tilelang_pto.emit(EXAMPLE["flash_attention"](256, 128, causal=False))
