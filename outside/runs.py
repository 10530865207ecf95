"""The ways in which the outside suites are run, and the list of what is known to fail."""

from __future__ import annotations

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from outside.plugin import read_records
from outside.suites import FOLDER, TILE_KERNELS, TILELANG, Suite

Records = dict[str, dict[str, Any]]
FAILURES = Path(__file__).with_name("failures.json")
_TESTS_FAILED, _NONE_LEFT = 1, 5


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    title: str
    suite: Suite
    flags: tuple[str, ...]
    #: The slice that CI runs.
    quick: tuple[str, ...] = ()

    @property
    def record(self) -> Path:
        return FOLDER / f"{self.name}.jsonl"

    def execute(self, *, quick: bool, resume: bool, jobs: int) -> Records:
        self.suite.download()
        if not resume:
            self.record.unlink(missing_ok=True)
        pytest = ["-m", "pytest", "-q", "--tb=no", "-p", "outside.plugin", f"--record={self.record}", *self.flags]
        pytest += [f"-n={jobs}"] * (jobs > 1) + list(self.quick if quick else self.suite.tests)
        paths = os.pathsep.join([str(FOLDER.parent), str(self.suite.root)])
        settings = {"PYTHONPATH": paths, "TK_TEST_LEVEL": "0", "TILELANG_CACHE_DIR": str(FOLDER / "cache")}
        command = [sys.executable, "-m", "tilelang_pto", "exec", *pytest]
        status = subprocess.run(command, cwd=self.suite.root, env=os.environ | settings).returncode
        if status not in (0, _TESTS_FAILED, *[_NONE_LEFT] * resume):
            raise RuntimeError(f"pytest did not get through {self.name}: its exit status is {status}")
        return read_records(self.record)

    def surprises(self, records: Records) -> list[str]:
        """Cases that fail and are not listed, or are listed and do not fail."""
        causes = json.loads(FAILURES.read_text(encoding="utf-8")).get(self.name, {})
        listed = {test for tests in causes.values() for test in tests}
        return [
            f"{test} {'is listed as failing, but does not' if test in listed else 'fails: ' + record['error']}"
            for test, record in records.items()
            if (record["outcome"] == "failed") != (test in listed)
        ]


SMALL = Run(
    "tile-kernels-small",
    "TileKernels, each variant at a small size",
    TILE_KERNELS,
    ("--cases=variants", "--small"),
    quick=("tests/engram/test_engram_hash.py", "tests/moe/test_topk_gate.py", "tests/moe/test_normalize_weight.py"),
)
WHOLE = Run("tile-kernels-whole", "TileKernels, all of TK_TEST_LEVEL=0", TILE_KERNELS, ())
VECTOR = Run(
    "tilelang-vector",
    "TileLang's device tests without the cube",
    TILELANG,
    ("--cases=vector", "--waive-text"),
    quick=("examples/ascend/test_rmsnorm.py", "testing/ascend/language/test_tilelang_ascend_warp_vote.py"),
)
CUBE = Run(
    "tilelang-cube",
    "TileLang's device tests with the cube",
    TILELANG,
    # That test's reference alone holds 8 GiB of scores.
    ("--cases=cube", "--waive-text", "--ignore=examples/ascend/flash_attention/test_gqa.py"),
    quick=("testing/ascend/layout/test_ascend_l0_transpose.py",),
)
RUNS = {run.name: run for run in (SMALL, VECTOR, CUBE, WHOLE)}
