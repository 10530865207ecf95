"""The notes and remarks of `check` and `explain`.

The compiler cannot see hand-written PTODSL or a cycle count, so those parts of the advice are made here.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from tilelang_pto import sim
from tilelang_pto.diagnostics import Diagnostic
from tilelang_pto.runtime.signature import Values
from tilelang_pto.sim import timing
from tilelang_pto.tile.expand import path_notes
from tilelang_pto.tools.advice import barriers, bottleneck, calls, copies, padding
from tilelang_pto.tools.kernels import Kernel, PtodslKernel

_BY_HAND = re.compile(r"\bv(load|store|gather|scatter)\(")


def remarks(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """The remarks to show, in source order."""
    shown = (found for found in diagnostics if found.severity == "remark" and not found.is_silenced)
    return sorted(dict.fromkeys(shown), key=lambda found: found.span)


def on_code(kernel: Kernel) -> list[Diagnostic]:
    """All that can be said without running the kernel."""
    if isinstance(kernel, PtodslKernel):
        return [*calls.describe(kernel.program, kernel), *padding.remarks(kernel.program, kernel)]
    found = [*path_notes(kernel.func), *kernel.diagnostics]
    covered = {span for note in found if note.code in ("access", "lanes") for span in (note.span, *note.related)}
    for name in sim.kernel_names(kernel.source):
        program = sim.trace(kernel.build.marked_source, kernel=name)
        found += padding.remarks(program, kernel)
        described = calls.describe(program, kernel)
        found += (note for note in described if note.span not in covered and _BY_HAND.search(note.span.text))
    return found


def on_run(kernel: Kernel, values: Values, report: sim.Report) -> list[Diagnostic]:
    """What a timed run adds. `values` are its arguments as they were before it."""
    profile = timing.profile(report)
    on_copies, limit = list(copies.remarks(report, kernel)), list(bottleneck.remarks(report, profile, kernel))
    if on_copies:  # They say why the copies take so long.
        limit = [remark for remark in limit if remark.code != "dma-bound"]
    return [*barriers.describe(kernel, values, report, profile), *limit, *on_copies]
