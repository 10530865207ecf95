"""A loaded kernel. The tools treat one in TileLang and one in PTODSL alike."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tilelang_pto import isa, sim
from tilelang_pto.diagnostics import Diagnostic, Span
from tilelang_pto.mir.program import reachable
from tilelang_pto.plugin import Build, build
from tilelang_pto.runtime import arrays, assembler
from tilelang_pto.runtime.signature import Signature, Values
from tilelang_pto.sim.tracer.loader import Kernel as PtoJit
from tilelang_pto.sim.tracer.loader import Source
from tilelang_pto.tir import call_name, nodes, tiles, tirx
from tilelang_pto.tir.spans import span_of
from tilelang_pto.tools.conditions import Conditions
from tilelang_pto.tools.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Parameter:
    """`dtype` is that of the NumPy array or scalar. A bare pointer is a tensor with no declared shape."""

    name: str
    dtype: np.dtype
    is_scalar: bool
    has_shape: bool = False


class _Loaded:
    parameters: list[Parameter]
    #: The scalar parameters, and the `T.dynamic` sizes or `pto.const_expr` parameters.
    scalar_names: list[str]
    #: The line that stands for the whole kernel.
    span: Span

    @property
    def tensors(self) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.parameters if not parameter.is_scalar}

    def origin(self, line: int | None) -> Span | None:
        """The author's line behind a line of the PTODSL. None for one that TileLang made up, such as a flag."""
        return Span(self.span.path, line) if line else None

    def span_of(self, line: int | None) -> Span:
        return self.origin(line) or self.span


class TileLangKernel(_Loaded):
    def __init__(self, func: Any) -> None:
        self.func = func
        self.signature = Signature(func)
        self.name = self.signature.name
        self.conditions = Conditions(func, self.signature)
        self.parameters = [
            Parameter(p.name, arrays.numpy_dtype(p.dtype), p.is_scalar, p.sizes is not None)
            for p in self.signature.parameters
        ]
        self.scalar_names = [*(p.name for p in self.parameters if p.is_scalar), *self.signature.size_names]
        self.span = span_of(func)

    @functools.cached_property
    def written(self) -> set[str]:
        """The tensors that a store, a tile operation or an atomic writes."""
        found = nodes(self.func)
        pointers = (node for node in found if isinstance(node, tirx.Call) and call_name(node) == "tl.access_ptr")
        targets = (pointer.args[0].buffer for pointer in pointers if int(pointer.args[2]) > 1)
        data = {buffer.data for buffer in (*tiles.written(found), *targets)}
        buffers = self.func.buffer_map
        return {
            self.signature.names[var]
            for var in self.func.params
            if (buffers[var].data if var in buffers else var) in data
        }

    @functools.cached_property
    def build(self) -> Build:
        with contextlib.redirect_stdout(sys.stderr):  # TileLang logs to standard output.
            return build(self.func)

    @property
    def source(self) -> str:
        return self.build.source

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self.build.diagnostics

    @property
    def needs_data(self) -> bool:
        return self.build.needs_data

    def origin(self, line: int | None) -> Span | None:
        return self.build.source_lines.get(line or 0)

    def checked(self, given: Mapping[str, Any]) -> Values:
        """Some of the arguments, checked, with the run-time sizes that they imply."""
        for name in self.signature.size_names:
            if not isinstance(size := given.get(name, 0), int) or not 0 <= size < 2**31:
                raise UsageError(f"{name} is a size, so it must be a whole number from 0 to 2^31 - 1, not {size!r}")
        try:
            values = self.signature.resolve(given, any_strides=True)
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(str(error)) from None
        if broken := self.conditions.broken(values):
            raise UsageError(f"{broken}; give other values")
        return values

    def _laid_out(self, values: Values) -> Values:
        """Files and drawn arrays hold just the elements, whatever strides the kernel declares."""
        copies = self.signature.laid_out(values)
        for name, copy in copies.items():
            if copy.tobytes() != values[name].tobytes():
                raise UsageError(f"elements of {name} share memory by its strides, so give it with equal ones")
        return copies

    def last_launch(self, values: Values) -> tuple[Mapping[str, Any], int]:
        """The PTODSL arguments and the grid."""
        values = self.checked(values)
        values |= self._laid_out(values)
        launch = self.build.launches(*(values[parameter.name] for parameter in self.parameters))[-1]
        return launch.args, launch.grid

    def shape(self, name: str, values: Values) -> tuple[int, ...]:
        try:
            return next(p for p in self.signature.parameters if p.name == name).shape(values)
        except ValueError as error:
            raise UsageError(f"the shape of {name} is unknown: {error}; give it a value") from None

    def simulate(self, values: Values, **settings: Any) -> sim.Report:
        """Run on one value for each parameter, by name. Outputs are written in place."""
        values = self.checked(values)
        copies = self._laid_out(values)
        try:
            arguments = self.signature.resolve(values | copies)
        except ValueError as error:
            raise UsageError(str(error)) from None
        report = self.build.run(arguments, **{"print_to": None, **settings})
        for name, copy in copies.items():
            values[name][...] = copy
        return report

    def assembler_complaint(self) -> str:
        return assembler.complaint(self.source)


def _is_pointer(value: Any) -> bool:
    return isinstance(getattr(value, "type", None), isa.PtrType)


class PtodslKernel(_Loaded):
    diagnostics: tuple[Diagnostic, ...] = ()

    def __init__(
        self, text: str, file: Source, entry: PtoJit, expression: str, settings: Mapping[str, Any], grid: int
    ) -> None:
        """`expression` gives `entry` in the file's names."""
        self.source, self.name, self._expression, self._grid = text, entry.name, expression, grid
        self._constants = {key: value for key, value in settings.items() if key in entry.constants}
        self.program = file.trace(entry, self._constants)
        self.parameters = [
            Parameter(name, isa.scalar_dtype(value.type.dtype), isinstance(value.type, isa.ScalarType))
            for name, value in self.program.params.items()
        ]
        self.scalar_names = [*(p.name for p in self.parameters if p.is_scalar), *entry.constants]
        self.span = Span(file.path, next((op.line for op in self.program.body.walk()), 1))

    @functools.cached_property
    def written(self) -> set[str]:
        """Loads and DMAs name their source first, so a pointer in a later place is written, as is an atomic's."""
        uses = (op for op in self.program.body.walk() if not op.regions and not any(map(_is_pointer, op.results)))
        targets = (value for op in uses for value in op.operands["atomic" not in op.name :] if _is_pointer(value))
        roots = reachable(targets, lambda value: filter(_is_pointer, value.phi or getattr(value.op, "inputs", ())))
        return {name for name, value in self.program.params.items() if value in roots}

    @property
    def needs_data(self) -> bool:
        return sim.timing.data_dependence(self.program) is not None

    def checked(self, given: Mapping[str, Any]) -> Values:
        """A pointer would take any bytes, but a float64 file behind a float32 pointer is surely a slip."""
        for parameter in self.parameters:
            whole = parameter.dtype.kind in "iub"
            if parameter.is_scalar and not isinstance(given.get(parameter.name, 0), int if whole else int | float):
                raise UsageError(f"{parameter.name} must be a {'whole ' * whole}number, not {given[parameter.name]!r}")
            have, want = getattr(given.get(parameter.name), "dtype", parameter.dtype), parameter.dtype
            as_bits = want.kind in "iu" and (want.itemsize == 1 or have.kind in "iu" and have.itemsize == want.itemsize)
            if have != want and not as_bits:
                raise UsageError(f"{parameter.name} has dtype {have}, but the kernel declares {want}")
        return dict(given)

    def last_launch(self, values: Values) -> tuple[Mapping[str, Any], int]:
        return {name: values[name] for name in self.program.params}, self._grid

    def simulate(self, values: Values, **settings: Any) -> sim.Report:
        settings.setdefault("print_to", None)
        return sim.run_program(self.program, *self.last_launch(self.checked(values)), **settings)

    def assembler_complaint(self) -> str:
        with tempfile.TemporaryDirectory(prefix="tilelang-pto-") as folder:
            if not os.path.isfile(path := self.span.path):  # The kernel was given as text.
                Path(path := os.path.join(folder, "kernel.py")).write_text(self.source, "utf-8")
            return assembler.complaint_about_file(path, self._expression, self._constants)


Kernel = TileLangKernel | PtodslKernel
