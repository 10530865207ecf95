"""From a line of PTODSL to the line that its author wrote."""

from __future__ import annotations

from tilelang import ir

from ...diagnostics import Span
from ...plugin.errors import span_of
from ..kernels import Kernel, TileLangKernel


class Places:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    @property
    def kernel(self) -> Span:
        """The line that stands for the whole kernel."""
        if isinstance(self._kernel, TileLangKernel):
            return span_of(ir.get_prim_func_span(self._kernel.func)) or Span()
        program = self._kernel.program
        return Span(program.path, next((op.line for op in program.body.walk()), 1))

    def find(self, line: int | None) -> Span | None:
        """None for a line that TileLang made up, such as a flag."""
        if isinstance(self._kernel, TileLangKernel):
            return self._kernel.build.source_lines.get(line or 0)
        return Span(self._kernel.program.path, line) if line else None

    def __call__(self, line: int | None) -> Span:
        return self.find(line) or self.kernel
