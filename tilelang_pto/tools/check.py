"""`check`: the simulated result against the reference, which is the scalar meaning of the TileLang source."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from tilelang_pto import config, interpreter, sim
from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.runtime.assembler import missing
from tilelang_pto.runtime.signature import Values
from tilelang_pto.tools import advice, loader
from tilelang_pto.tools.advice import overflow
from tilelang_pto.tools.compare import Output, Tolerance, changed, compare
from tilelang_pto.tools.errors import UsageError
from tilelang_pto.tools.inputs import POSITIVE, SIGNED, Inputs, Shapes, given_values, passed_on, seeded
from tilelang_pto.tools.kernels import Kernel, TileLangKernel
from tilelang_pto.tools.record import Record, Section


@dataclasses.dataclass
class Trial:
    """One set of inputs. `outputs` has each tensor that either side changed, and is None if there is no reference."""

    name: str
    seed: int
    inputs: Values = dataclasses.field(repr=False)
    outputs: list[Output] | None = dataclasses.field(default_factory=list)

    def section(self) -> Section:
        scalars = {name: value for name, value in self.inputs.items() if isinstance(value, int | float)}
        shown = "".join(
            f", {name} = {value:{'g' if isinstance(value, float) else 'd'}}" for name, value in scalars.items()
        )
        alone = ["no hazard or fault; results not compared, since PTODSL has no reference (give one in TileLang)"]
        results = alone if self.outputs is None else map(str, self.outputs)
        return Section(f"{self.name} inputs, seed {self.seed}{shown}", [f"  {result}" for result in results])


@dataclasses.dataclass(repr=False)
class Check(Record):
    """`failures` has the hazard or fault that ended a run. `assembler` is the real tools' verdict, if asked for."""

    name: str
    remarks: list[Diagnostic]
    trials: list[Trial] = dataclasses.field(default_factory=list)
    failures: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    large_inputs: list[Section] = dataclasses.field(default_factory=list)
    assembler: str = ""

    _between_sections = "\n"

    @property
    def outputs(self) -> list[Output]:
        return [output for trial in self.trials for output in trial.outputs or ()]

    @property
    def ok(self) -> bool:
        return all(out.agrees for out in self.outputs) and not (self.failures or self.assembler.startswith("REFUSED"))

    def sections(self) -> Iterator[Section]:
        yield Section("", list(map(str, self.remarks)))
        yield from (trial.section() for trial in self.trials)
        yield from self.large_inputs
        yield Section("", [f"note: {note}" for note in self.notes])
        if self.assembler:
            yield Section("", [f"assembler: {self.assembler}"])
        yield Section(f"{self.name}: {'ok' if self.ok else 'FAILED'}")


def check(
    kernel: Any,
    inputs: Inputs = None,
    *,
    reference: Any = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    shapes: Shapes = None,
    grid: int = 1,
    assembler: bool = False,
) -> Check:
    """Simulate a kernel on two sets of seeded inputs, and compare its results with the reference's.

    Args:
        kernel: A `@T.prim_func`, a compiled kernel, a factory or `@tilelang.jit` function (in a `functools.partial`
            if it needs arguments), a path, `"FILE:NAME"`, or source text.
        inputs: Values in place of drawn ones, by name or in the order of the parameters. They are not changed.
        reference: The TileLang kernel that gives the expected result, if it is not `kernel` itself.
        shapes: The shape behind each bare pointer.
        grid: The number of cores for a PTODSL kernel.
        assembler: Whether to lower the code with the real `ptodsl` and `ptoas` too.
    """
    kernel = loader.load(kernel, inputs, grid)
    meaning = kernel if reference is None else loader.load(reference)
    if reference is not None and not isinstance(meaning, TileLangKernel):
        raise UsageError(f"the reference must be a TileLang kernel, and {meaning.name} is PTODSL")
    given = given_values(meaning, inputs, shapes, [kernel])
    draw = functools.partial(seeded, meaning, seed=seed, given=given, shapes=shapes)
    tolerance = Tolerance.between([kernel, meaning], rtol, atol)
    result = Check(kernel.name, advice.remarks(advice.on_code(kernel)))
    try:
        for style in (SIGNED, POSITIVE):
            result.trials.append(trial := Trial(style.name, seed, draw(style)))
            # The reference goes first, because its message for an index that leaves a buffer is the better one.
            want, got = _expected(meaning, trial.inputs), copy.deepcopy(trial.inputs)
            settings = {"timing": True, "print_to": "stderr"} if style is SIGNED else {}
            report = kernel.simulate(passed_on(got, meaning, kernel), **settings)
            trial.outputs = None if want is None else _outputs(kernel, meaning, trial.inputs, got, want, tolerance)
            result.notes += [note for note in dict.fromkeys(report.notes) if note not in result.notes]
            if style is SIGNED:  # One set of inputs is enough to find the bottleneck.
                found = advice.on_run(kernel, passed_on(trial.inputs, meaning, kernel), report)
                result.remarks += advice.remarks(found)
    except (sim.SimError, interpreter.InterpreterError) as error:
        result.failures.append(str(error))
        return result
    if isinstance(meaning, TileLangKernel):
        if not result.outputs:
            raise UsageError(f"{kernel.name} changed no tensor, so nothing was checked; give it other inputs")
        if kernel is meaning and any(remark.code == "late-widening" for remark in result.remarks):
            result.large_inputs += overflow.trials(meaning, draw)
    if assembler and (reason := missing(kernel.source)):
        result.assembler = f"skipped, because {reason}"
    elif assembler:
        result.assembler = f"REFUSED\n{complaint}" if (complaint := kernel.assembler_complaint()) else "accepted"
    return result


def _expected(meaning: Kernel, values: Values) -> Values | None:
    if not isinstance(meaning, TileLangKernel):
        return None
    values = copy.deepcopy(meaning.checked(values))
    interpreter.reference(meaning.func, *(values[parameter.name] for parameter in meaning.parameters))
    return values


def _outputs(
    kernel: Kernel, meaning: Kernel, inputs: Values, got: Values, want: Values, tolerance: Tolerance
) -> list[Output]:
    outputs = [compare(name, got[name], want[name], tolerance) for name in changed(meaning, inputs, got, want)]
    if any(output.zero_signs for output in outputs) and isinstance(kernel, TileLangKernel):
        # A fused multiply-add leaves a tiny value where the reference cancels to 0, and that can round to -0.
        # So a zero's sign counts only if it also differs without fusion.
        with config.options(contract=False):
            TileLangKernel(kernel.func).simulate(passed_on(unfused := copy.deepcopy(inputs), meaning, kernel))
        any_sign = dataclasses.replace(tolerance, signed_zeros=False)
        for index, name in enumerate(output.name for output in outputs):
            if not compare(name, unfused[name], want[name], tolerance).zero_signs:
                outputs[index] = compare(name, got[name], want[name], any_sign)
    return outputs
