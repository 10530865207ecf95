"""A loaded kernel. Both kinds have a `name`, a `source`, `parameters` and `diagnostics`, and can be simulated."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from tilelang import tvm

from .. import isa, sim
from ..diagnostics import Diagnostic
from ..plugin import Build, arrays, assembler, build
from ..plugin.host import Launch
from ..plugin.signature import Signature, Values
from ..sim.tracer.loader import load
from ..tir import nodes
from .conditions import Conditions
from .errors import UsageError


@dataclasses.dataclass(frozen=True)
class Parameter:
    """`dtype` is that of the NumPy array or scalar. A bare pointer is a tensor with no declared shape."""

    name: str
    dtype: np.dtype
    is_scalar: bool
    has_shape: bool = False


class TileLangKernel:
    def __init__(self, func: Any) -> None:
        self.func = func
        self.signature = Signature(func)
        self.name = self.signature.name
        self.conditions = Conditions(func, self.signature)
        self.parameters = [
            Parameter(p.name, arrays.numpy_dtype(p.dtype), p.is_scalar, p.sizes is not None)
            for p in self.signature.parameters
        ]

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
    def setting_names(self) -> list[str]:
        """What `--set` may name."""
        return [*(parameter.name for parameter in self.parameters if parameter.is_scalar), *self.signature.size_names]

    @functools.cached_property
    def arithmetic_dtypes(self) -> list[np.dtype]:
        """The types that the kernel adds, multiplies or calls functions in. Loads and casts round as written."""
        tirx = tvm.tirx
        found = {str(node.dtype) for node in nodes(self.func, tirx.Add | tirx.Sub | tirx.Mul | tirx.Div | tirx.Call)}
        return [
            arrays.numpy_dtype(dtype) for dtype in ("float16", "bfloat16") if any(f.startswith(dtype) for f in found)
        ]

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
            raise UsageError(f"{broken}; give other values with --set or --in")
        return values

    def _laid_out(self, values: Values) -> Values:
        """Files and drawn arrays hold just the elements, whatever strides the kernel declares."""
        copies = self.signature.laid_out(values)
        for name, copy in copies.items():
            if copy.tobytes() != values[name].tobytes():
                raise UsageError(f"elements of {name} share memory by its strides, so they must be equal; use --in")
        return copies

    def launches(self, given: Mapping[str, Any]) -> list[Launch]:
        values = self.checked(given)
        values |= self._laid_out(values)
        return self.build.launches(*(values[parameter.name] for parameter in self.parameters))

    def shape(self, name: str, values: Values) -> tuple[int, ...]:
        try:
            return next(p for p in self.signature.parameters if p.name == name).shape(values)
        except ValueError as error:
            raise UsageError(f"the shape of {name} is unknown: {error}; give it with --set") from None

    def simulate(self, values: Mapping[str, Any], **settings: Any) -> sim.Report:
        """Run on one value for each parameter, by name. Outputs are written in place."""
        values = self.checked(values)
        copies = self._laid_out(values)
        try:
            arguments = self.signature.resolve(values | copies)
        except ValueError as error:
            raise UsageError(str(error)) from None
        report = self.build.run(arguments, **settings)
        for name, copy in copies.items():
            values[name][...] = copy
        return report

    def assembler_complaint(self) -> str:
        return assembler.complaint(self.source)


class PtodslKernel:
    diagnostics: tuple[Diagnostic, ...] = ()

    def __init__(self, source: str, path: str, name: str, settings: Mapping[str, Any], grid: int) -> None:
        self.source, self.name, self.grid = source, name, grid
        self._entry = load(source, path).entry(name)
        self._constants = {key: value for key, value in settings.items() if key in self._entry.constants}
        self.program = sim.trace(source, kernel=name, path=path, constants=self._constants)
        self.parameters = [
            Parameter(name, isa.scalar_dtype(value.type.dtype), isinstance(value.type, isa.ScalarType))
            for name, value in self.program.params.items()
        ]

    @property
    def setting_names(self) -> list[str]:
        """What `--set` may name."""
        return [*(parameter.name for parameter in self.parameters if parameter.is_scalar), *self._entry.constants]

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

    def simulate(self, values: Mapping[str, Any], **settings: Any) -> sim.Report:
        """Run on one value for each parameter, by name. Outputs are written in place."""
        args = {name: values[name] for name in self.program.params}
        return sim.run_program(self.program, args, self.grid, **settings)

    def assembler_complaint(self) -> str:
        return assembler.complaint_about_file(self.program.path, self._entry.__name__, self._constants)


Kernel = TileLangKernel | PtodslKernel
