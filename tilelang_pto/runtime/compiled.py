"""A compiled kernel, and running it in the simulator."""

from __future__ import annotations

import dataclasses
import functools
import operator
from typing import Any

import numpy as np
from tilelang import tvm

from tilelang_pto import sim
from tilelang_pto.diagnostics import Diagnostic, Span
from tilelang_pto.runtime import arrays, capacity, extents, printer
from tilelang_pto.runtime.call_bounds import CallBounds
from tilelang_pto.runtime.host import Host, Launch
from tilelang_pto.runtime.signature import Signature, Values


@dataclasses.dataclass(eq=False)
class Build:
    """A compiled kernel: its PTODSL text, its final TIR, and what the compiler had to say."""

    func: tvm.tirx.PrimFunc
    source: str
    host_mod: tvm.IRModule
    device_mod: tvm.IRModule
    diagnostics: tuple[Diagnostic, ...] = ()

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self.func)

    @functools.cached_property
    def source_lines(self) -> dict[int, Span]:
        """The author's line for each line number of `source` that has one."""
        return printer.source_lines(self.device_mod, self.source, self.func)

    @functools.cached_property
    def marked_source(self) -> str:
        return extents.marked_source(self.func, self.device_mod, self.source)

    @functools.cached_property
    def _bounds(self) -> CallBounds:
        return CallBounds(self.func, self.signature)

    @functools.cached_property
    def _host(self) -> Host:
        return Host(self.signature, self.host_mod, self.device_mod, self.source)

    @functools.cached_property
    def needs_data(self) -> bool:
        """Whether its time depends on the data in its tensors."""
        programs = (sim.trace(self.source, kernel=name) for name in sim.kernel_names(self.source))
        return any(map(sim.timing.data_dependence, programs))

    def launches(self, *args: Any) -> list[Launch]:
        """The grid and PTODSL arguments of each launch, given one argument per parameter."""
        return self._host.launches(self.signature.bind(args))

    def run(self, values: Values, **settings: Any) -> sim.Report:
        """Simulate a call that `signature.bind` has checked. `settings` go to `sim.run_source`."""
        settings = {"live_memory": arrays.live_memory, **settings}
        launches = self._host.launches(values)
        self._bounds.check(values)
        if not launches:  # A branch on the host skipped them all: report on an empty grid.
            return self._run(self._host.idle_launch(), settings)
        if settings.get("timing") == "only" and self.needs_data:
            settings["timing"] = True
        if len(launches) == 1 or settings.get("timing") == "only":
            return functools.reduce(operator.add, [self._run(launch, settings) for launch in launches])
        # The simulator writes nothing when a launch fails, but the launches before it have written.
        saved = [(v, v.copy()) for v in values.values() if isinstance(v, np.ndarray) and v.flags.writeable]
        try:
            return functools.reduce(operator.add, [self._run(launch, settings) for launch in launches])
        except BaseException:
            for array, before in saved:
                array[...] = before
            raise

    def _run(self, launch: Launch, settings: dict[str, Any]) -> sim.Report:
        if flags := capacity.noted_flags(self.device_mod):
            settings = {**settings, "limits": settings.get("limits", sim.Limits()).built_with(flags)}
        try:
            path = f"<PTODSL of {self.signature.name}>"
            settings = {"kernel": launch.entry, "path": path, "marked": self.marked_source, **settings}
            return sim.run_source(self.source, launch.args, launch.grid, **settings)
        except sim.SimError as error:
            lines = [line for line in error.lines if line in self.source_lines]
            origins = [f"  line {n} is from {self.source_lines[n]}: {self.source_lines[n].text.strip()}" for n in lines]
            error.args = ("\n".join([str(error), *dict.fromkeys(origins)]),)
            raise
