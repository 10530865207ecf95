"""The rows of the table of results."""

from __future__ import annotations

from collections import Counter
from pathlib import PurePosixPath

from outside.runs import Records, Run
from outside.suites import TILE_KERNELS

Row = tuple[str, str]


def cases(run: Run, records: Records) -> Row:
    ends = Counter(record["outcome"] for record in records.values())
    ran, seconds = ends["passed"] + ends["failed"], sum(record["seconds"] for record in records.values())
    share = f"{ends['passed']} of {ran} pass ({ends['passed'] / max(ran, 1):.1%})"
    return run.title, f"{share}, {ends['skipped']} skip themselves, {seconds:,.0f} s"


def passing_files(records: Records) -> set[str]:
    """A kernel file passes if tests of its own folder launch it, and no case of their modules fails."""
    failing = {test.partition("::")[0] for test, record in records.items() if record["outcome"] == "failed"}
    judges = {
        (kernel, module)
        for test, record in records.items()
        for kernel in record["kernels"]
        if PurePosixPath(module := test.partition("::")[0]).parent.name == PurePosixPath(kernel).parent.name
    }
    return {kernel for kernel, _ in judges} - {kernel for kernel, module in judges if module in failing}


def kernel_files(records: Records) -> Row:
    files = {path.relative_to(TILE_KERNELS.root).as_posix() for path in TILE_KERNELS.root.rglob("*_asc.py")}
    missing = sorted(files - passing_files(records))
    return "TileKernels' kernel files", ", not ".join([f"{len(files) - len(missing)} of {len(files)} pass", *missing])


def swiglu_backward(records: Records) -> Row:
    file = "tile_kernels/quant/swiglu_backward_asc.py"
    slowest = max((record["kernels"].get(file, 0) for record in records.values()), default=0)
    return "Simulating its SwiGLU backward at small sizes, the slowest case", f"{slowest:.1f} s"


def divergence() -> Row:
    from benchmarks.divergence import CASES, ratio

    ratios = sorted(map(ratio, CASES))
    return "64 cores that go different ways, against the uniform kernel", f"{ratios[0]:.1f} to {ratios[-1]:.1f} times"
