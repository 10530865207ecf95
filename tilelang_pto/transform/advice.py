"""Remarks on the final vector code."""

from __future__ import annotations

from tilelang_pto.ir.region import Region


def advise(scalar: Region, vector: Region) -> None:
    """Report what the author could change."""
