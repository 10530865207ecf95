"""The step that makes the AscendC output: `tl.vmi.*` in the final TIR becomes `tl.simd.*`."""

from __future__ import annotations

from typing import Any

from tilelang_pto import tir
from tilelang_pto.codegen.simd_reader import read, uses_vmi
from tilelang_pto.codegen.simd_writer import write
from tilelang_pto.diagnostics import Span
from tilelang_pto.lower.function import lower
from tilelang_pto.lower.physical import Target
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline, outside_regions
from tilelang_pto.tir.spans import span_of


def vmi_to_simd(kernel: Any, span: Span) -> Any:
    """`kernel` with each vector function in physical instructions. Accesses and barriers keep their order.

    It runs last. By then buffers have addresses, so alignment is known, and TileLang has scheduled the same accesses
    as for PTODSL.
    """
    outline = Outline(kernel)
    sites = list(outline.walk(outside_regions))
    bindings = {site.stmt.var: site.stmt.value for site in sites if isinstance(site.stmt, tirx.Bind)}

    def lowered(region: Any) -> Any:
        code = lower(read(region, bindings, span_of(region, span)), Target.SIMD)
        return tir.replace(region, body=write(code))

    return outline.rebuild(
        {site: lowered for site in sites if tir.is_block(site.stmt, tir.SIMD) and uses_vmi(site.stmt)}
    )
