"""Compiles, simulates and checks one side of a row."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path
from typing import Any

import tilelang_pto
from benchmarks.operators import experts
from benchmarks.operators.lines import vector_lines
from benchmarks.operators.rows import Row, blank
from outside.suites import FOLDER
from tilelang_pto.plugin.uncached import build
from tilelang_pto.sim import timing

LIBRARY = Path(__file__).resolve().parents[2] / "examples" / "operators"


@dataclasses.dataclass(frozen=True)
class Figures:
    #: Modelled: the time that the vector unit of the busiest core works, at both rates of gathers and scatters.
    cycles: int
    slow_gather_cycles: int
    #: Modelled, for the whole kernel.
    microseconds: float
    #: Processor time of the compile.
    seconds: float
    lines: int


def _run(row: Row, func: Any, args: list[Any], lines: int, **settings: Any) -> Figures:
    configs = {**func.attrs.get("tilelang_pass_configs", {}), "tl.enable_fast_math": not row.exact}
    start = time.process_time()
    built = build(func.with_attr("tilelang_pass_configs", configs))
    seconds = time.process_time() - start
    report = built.run(built.signature.bind(args), timing=True, **settings)
    (kernel,) = report.times
    cycles = report.vf_cycles or round(max(track.busy for track in kernel.tracks if track.pipe == "V"))
    with timing.slow_gathers():
        slow = timing.profile(report).cycles or cycles
    return Figures(cycles, slow, kernel.kernel_us, seconds, lines)


def ours(row: Row, output: str) -> Figures:
    inputs, expected = row.sample(row.tokens)
    outputs = blank(expected)
    with vector_lines(LIBRARY) as lines:
        func = row.ours(cores=row.cores)
    with tilelang_pto.options(output=output):
        figures = _run(row, func, [*inputs, *outputs], len(lines))
    row.check(outputs, expected)
    return figures


def expert(row: Row) -> Figures:
    """With the barriers that it ships with, and none of ours."""
    experts.load()
    inputs, expected = row.sample(row.tokens)
    outputs = blank(expected)
    with vector_lines(FOLDER) as lines:
        func, args = row.expert(*inputs, *outputs)
    with tilelang_pto.options(barriers=False):
        figures = _run(row, func, args, len(lines), hazards="list")
    row.check(outputs, expected)
    return figures
