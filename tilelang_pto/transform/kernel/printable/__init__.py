"""Rewrites what stock TileLang prints as AscendC, and its PTO printer refuses or gets wrong."""

from __future__ import annotations

from typing import Any

from tilelang_pto.transform.kernel.printable.arrays import with_printable_arrays
from tilelang_pto.transform.kernel.printable.cube_calls import with_printable_cube
from tilelang_pto.transform.kernel.printable.debugging import with_printable_debugging
from tilelang_pto.transform.kernel.printable.float8 import with_float8_as_bytes
from tilelang_pto.transform.kernel.printable.operations import with_printable_operations
from tilelang_pto.transform.kernel.printable.python_numbers import with_typed_numbers
from tilelang_pto.transform.kernel.printable.sections import with_sections_outermost
from tilelang_pto.transform.kernel.printable.selects import with_guarded_selects
from tilelang_pto.transform.kernel.printable.short_vectors import with_printable_vectors
from tilelang_pto.transform.kernel.printable.simd_calls import with_printable_simd


def printable(kernel: Any) -> Any:
    """Takes a device function that has been through `without_views`. Each step leaves work for the later ones."""
    kernel = with_printable_cube(with_sections_outermost(kernel))
    kernel = with_printable_vectors(with_printable_debugging(kernel))
    kernel = with_float8_as_bytes(with_printable_arrays(with_guarded_selects(kernel)))
    return with_typed_numbers(with_printable_simd(with_printable_operations(kernel)))
