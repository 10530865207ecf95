"""Runs one case: compile once for each lane count, then check every input set against the golden."""

from __future__ import annotations

import dataclasses
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tilelang

import tilelang_pto
from st_suite import twin
from st_suite.case import Arrays, Case, PrimFunc, Sample
from st_suite.results import COST_SCALES, Result
from tilelang_pto import sim

MODES = ("simd", "simt", "simt-to-simd")
OUTPUTS = ("ptodsl", "ascendc")
_VECTOR_STORES = ("vstore", "vscatter", "vsts", "vstsx2", "vsstb")
_UB_ACCESSES = (*_VECTOR_STORES, "vload", "vgather", "vlds", "vldsx2", "vgather2", "vgatherb", "load", "store")


class CaseFailure(Exception):
    """A case compiled and ran, but not as it should."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """How to run the cases. Failures leave their files in `artifacts`; all printed code goes to `emit`."""

    mode: str = "simd"
    lanes: tuple[int, ...] = (64,)
    artifacts: Path | None = None
    emit: Path | None = None
    output: str = "ptodsl"

    @property
    def lane_counts(self) -> tuple[int | None, ...]:
        """A `T.SimtVF` region has no lane count."""
        return self.lanes if self.mode == "simd" else (None,)

    def skip_reason(self, case: Case) -> str:
        return case.not_simt if self.mode == "simt" else case.not_simd


def _options(case: Case, mode: str, output: str) -> Any:
    """The twins divide with the machine's `vdiv`, so the kernels do too."""
    shared = {"simt_to_simd": mode == "simt-to-simd", "precise_division": False, "output": output}
    return tilelang_pto.options(**{**shared, **case.options})


def compile_case(case: Case, func: PrimFunc, mode: str = "simd", output: str = "ptodsl") -> Any:
    with _options(case, mode, output):
        return tilelang.compile(func, target="ascend", execution_backend="sim")


def require_vector_code(op_counts: Mapping[str, int], sample: Sample) -> None:
    """Scalar code, also when it is spelled in one-lane vectors, makes about one UB access for each element."""
    accesses = sum(op_counts.get(name, 0) for name in _UB_ACCESSES)
    elements = sum(array.size for array in (*sample.inputs, *sample.expected))
    if not any(map(op_counts.get, _VECTOR_STORES)):
        raise CaseFailure("not vector code: no vector store ran")
    if 2 * accesses > elements:
        raise CaseFailure(f"not vector code: {accesses:,} UB accesses for {elements:,} elements")


def _require_golden(case: Case, sample: Sample, outputs: Arrays) -> None:
    if problem := case.mismatch(sample, outputs):
        raise CaseFailure(problem)


def _rescaled_cycles(report: sim.Report) -> list[int]:
    if report.vf_cycles is None:
        return []
    if not sim.timing.profile(report).assumed_ops:
        return [report.vf_cycles] * len(COST_SCALES)
    cycles = []
    for scale in COST_SCALES:
        with sim.timing.assumed_costs(scale):
            cycles.append(sim.timing.profile(report).cycles)
    return cycles


def _slow_gather_cycles(report: sim.Report) -> int | None:
    if report.vf_cycles is None or "gather and scatter" not in sim.timing.profile(report).pressure:
        return report.vf_cycles
    with sim.timing.slow_gathers():
        return sim.timing.profile(report).cycles


class _Attempt:
    """One case at one lane count. It remembers what it has made so far, to keep it if a step fails."""

    def __init__(self, case: Case, plan: Plan, lanes: int | None) -> None:
        self.case, self.plan = case, plan
        self.result = Result.blank(case, plan.mode, lanes, output=plan.output)
        self.texts: dict[str, str] = {}
        self.arrays: dict[str, np.ndarray] = {}

    def run(self, previous: Result | None) -> Result:
        started = time.perf_counter()
        try:
            self._check(previous)
            self.result.passed = True
        except Exception as error:  # Whatever goes wrong in one case, the others still run.
            self.result.error = f"{type(error).__name__}: {error}"
            self.result.vf_cycles = None
            self.texts["error.txt"] = traceback.format_exc()
            self._keep()
        self.result.seconds = round(time.perf_counter() - started, 3)
        return self.result

    def _check(self, previous: Result | None) -> None:
        case, result = self.case, self.result
        vector = self.plan.mode != "simt"
        func = case.simd(result.lanes) if result.lanes else case.simt()
        self.texts["kernel.tir.txt"] = func.script()
        samples = case.samples()
        if case.twin is not None and (vector or case.not_simd) and self.plan.output == "ptodsl":
            text = self._record("twin.py", f"{case.name}-twin.py", twin.source(case.kernel, case.twin))
            if previous and previous.twin_vf_cycles:
                result.twin_vf_cycles, result.rescaled_twin_cycles = (
                    previous.twin_vf_cycles,
                    previous.rescaled_twin_cycles,
                )
                result.slow_gather_twin_cycles = previous.slow_gather_twin_cycles
            else:
                try:
                    report = self._measure(func, text, samples[0], timing=vector)
                except (CaseFailure, sim.SimError) as error:
                    raise CaseFailure(f"in the twin: {error}") from error
                result.twin_vf_cycles, result.rescaled_twin_cycles = report.vf_cycles, _rescaled_cycles(report)
                result.slow_gather_twin_cycles = _slow_gather_cycles(report)

        kernel = compile_case(case, func, self.plan.mode, self.plan.output)
        if self.plan.emit and self.plan.output == "ascendc":
            with _options(case, self.plan.mode, self.plan.output):
                self._record("kernel.cpp", f"{result.label}.cpp", tilelang_pto.emit(func))
        text = self._record("kernel.py", f"{result.label}.py", kernel.get_kernel_source())
        report = self._measure(func, text, samples[0], timing=vector)
        result.vf_cycles, result.op_counts = report.vf_cycles, dict(sorted(report.op_counts.items()))
        result.rescaled_cycles, result.slow_gather_cycles = _rescaled_cycles(report), _slow_gather_cycles(report)
        if vector:
            require_vector_code(report.op_counts, samples[0])
        for sample in samples:
            outputs = self._blank_outputs(func, sample)
            kernel(*sample.inputs, *outputs)
            _require_golden(case, sample, outputs)
            result.input_sets += 1

    def _measure(self, func: PrimFunc, text: str, sample: Sample, timing: bool) -> sim.Report:
        outputs = self._blank_outputs(func, sample)
        report = twin.run_text(self.case, text, twin.named_arguments(func, (*sample.inputs, *outputs)), timing=timing)
        _require_golden(self.case, sample, outputs)
        return report

    def _blank_outputs(self, func: PrimFunc, sample: Sample) -> Arrays:
        outputs = sample.blank_outputs()
        names = [func.buffer_map[parameter].name for parameter in func.params]
        names += [f"{name}.expected" for name in names[len(sample.inputs) :]]
        self.arrays = dict(zip(names, (*sample.inputs, *outputs, *sample.expected), strict=True))
        return outputs

    def _record(self, kept_as: str, emitted_as: str, text: str) -> str:
        self.texts[kept_as] = text
        if self.plan.emit:
            (self.plan.emit / emitted_as).write_text(text, encoding="utf-8")
        return text

    def _keep(self) -> None:
        if self.plan.artifacts is None:
            return
        folder = self.plan.artifacts / self.result.label
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in self.texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        for name, array in self.arrays.items():
            np.save(folder / f"{name}.npy", array)
        self.result.artifacts = str(folder)


def run_case(case: Case, plan: Plan) -> list[Result]:
    """A result for each lane count. The twin is the same at all of them, so it runs once."""
    results: list[Result] = []
    for lanes in plan.lane_counts:
        results.append(_Attempt(case, plan, lanes).run(results[-1] if results else None))
    return results
