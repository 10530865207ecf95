"""What `check` and `explain` say of a kernel: the compiler's word, and what the PTODSL and a run of it add.

The compiler cannot see hand-written PTODSL or a cycle count, so those parts of the advice are made here.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from ... import sim
from ...diagnostics import Diagnostic
from ...plugin.signature import Values
from ...sim import timing
from ...tile.expand import path_notes
from ..kernels import Kernel, TileLangKernel
from . import barriers, bottleneck, calls, padding
from .places import Places

_ALLOW = re.compile(r"#\s*pto:\s*allow\(([^)]*)\)")
_BY_HAND = re.compile(r"\bv(load|store|gather|scatter)\(")


def is_silenced(diagnostic: Diagnostic) -> bool:
    """Whether this is a remark whose line has `# pto: allow(code)`."""
    allowed = re.findall(r"[\w-]+", " ".join(_ALLOW.findall(diagnostic.span.text)))
    return diagnostic.severity == "remark" and diagnostic.code in allowed


def remarks(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """The remarks to show, in source order."""
    shown = (found for found in diagnostics if found.severity == "remark" and not is_silenced(found))
    return sorted(dict.fromkeys(shown), key=lambda found: found.span)


def on_code(kernel: Kernel) -> list[Diagnostic]:
    """All that can be said without running the kernel."""
    places = Places(kernel)
    if not isinstance(kernel, TileLangKernel):
        return [*calls.describe(kernel.program, places), *padding.remarks(kernel.program, places)]
    found = [*path_notes(kernel.func), *kernel.diagnostics]
    covered = {span for note in found if note.code in ("access", "lanes") for span in (note.span, *note.related)}
    for name in sim.kernel_names(kernel.source):
        described = calls.describe(sim.trace(kernel.source, kernel=name), places)
        found += (note for note in described if note.span not in covered and _BY_HAND.search(note.span.text))
    return found


def on_run(kernel: Kernel, values: Values, report: sim.Report) -> list[Diagnostic]:
    """What a timed run adds. `values` are its arguments as they were before it."""
    places, profile = Places(kernel), timing.profile(report)
    return [*barriers.describe(kernel, values, report, profile, places), *bottleneck.remarks(report, profile, places)]
