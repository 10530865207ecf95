"""Notes on what became of a region, and remarks on what its author could change. Both describe the final code."""

from __future__ import annotations

from tilelang_pto.diagnostics import Diagnostic, is_collecting, report
from tilelang_pto.ir.region import Region
from tilelang_pto.transform.advice import accesses, branches, fragments, lanes, precision

_FOR_THE_ADVICE = ("access", "recomputed", "tile")
"""Notes that tell the modules here what a pass saw or did. The author does not get them as they are."""


def advise(scalar: Region, vector: Region, notes: list[Diagnostic]) -> None:
    """Report on a region, given as imported and as optimized. `notes` are those that the passes made on the way."""
    if not is_collecting():
        return
    source, final = scalar.body, vector.body
    for diagnostic in (
        *(note for note in notes if note.code not in _FOR_THE_ADVICE),
        *lanes.advise(source, notes),
        *accesses.advise(source, final, notes),
        *fragments.advise(source, final, notes),
        *branches.advise(source, final),
        *precision.advise(source, notes),
    ):
        report(diagnostic)
