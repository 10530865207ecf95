"""The published figures of the ST suite, and the twins run as they were published."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from st_suite import twin
from st_suite.registry import all_cases
from tilelang_pto import sim

_DATA = json.loads(Path(__file__).with_name("published.json").read_text(encoding="utf-8"))

SIMT_CYCLES: dict[str, int] = _DATA["simt_cycles"]
# Their published twins work one lane at a time, or sweep every row to write one.
WEAK_TWINS = ("sv5", "sv6", "sv7", "sv8", "sp1")


@dataclasses.dataclass(frozen=True)
class PublishedRun:
    """One published run of a twin. `cycles` and `op_counts` are None where they are not published."""

    case: str
    cycles: int | None = None
    op_counts: dict[str, int] | None = None
    lacks_barriers: bool = False
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return "_".join([self.case, *self.settings.values()])

    def source(self) -> str:
        case = all_cases()[self.case]
        settings = {**(case.twin or {}), **self.settings}
        if "\nAS_PUBLISHED = " in twin.source(case.kernel, {}):
            settings["AS_PUBLISHED"] = True
        return twin.source(case.kernel, settings)

    def arguments(self) -> dict[str, Any]:
        """The case's inputs and blank outputs, in the types and shapes that the published twin takes."""
        case = all_cases()[self.case]
        # SP2's twin has no test for a negative position, so it gets the one input set without any.
        sample = next(s for s in case.samples() if s.name == ("permutation" if case.kernel == "sp2" else "published"))
        arrays = [
            a.astype(np.float32) if a.dtype == np.float16 else a for a in (*sample.inputs, *sample.blank_outputs())
        ]
        named = twin.named_arguments(case.simd(), tuple(arrays))
        if case.kernel in ("sv5", "sv6", "sv7"):
            named["Y"] = named["Y"][..., None].repeat(64, axis=-1)
        if case.kernel == "sp6":
            named.update(Code=named["Code"].view(np.uint8), Lut=np.pad(named["Lut"], (0, 48)))
        return named

    def run(self, **settings: Any) -> sim.Report:
        """Simulate it, listing its hazards instead of stopping at the first."""
        return twin.run_text(all_cases()[self.case], self.source(), self.arguments(), hazards="list", **settings)


TWIN_RUNS = [PublishedRun(**entry) for entry in _DATA["twin_runs"]]


def twin_cycles(case: str) -> int | None:
    """The best published figure for a case's twin."""
    return min((run.cycles for run in TWIN_RUNS if run.case == case and run.cycles), default=None)
