"""The simulator agrees with the real assembler wherever its verdict is stable."""

import json
from pathlib import Path

import numpy as np
import pytest

from tilelang_pto import sim

VERDICTS = json.loads(Path(__file__).with_name("assembler-verdicts.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("row", [row for row in VERDICTS["rows"] if row["stable"]], ids=lambda row: row["id"])
def test_stable_verdict(row):
    text = VERDICTS["template"].replace("{body}", row["body"])
    args = {"X": np.zeros(4096, np.uint8), "Y": np.zeros(4096, np.uint8)}
    if row["verdict"] == "ok":
        counts = sim.run_source(text, args).op_counts
        assert counts["vstore"] + counts["vscatter"] >= 1
    else:
        with pytest.raises(sim.SimError) as refusal:
            sim.run_source(text, args)
        # A refusal comes from a rule and points into the body; it is not a stray Python exception.
        assert refusal.value.__cause__ is None
        assert refusal.value.lines[-1] >= VERDICTS["template"].count("\n")
