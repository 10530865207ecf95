"""The step that makes the AscendC output: `tl.vmi.*` in the final TIR becomes `tl.simd.*`."""

from __future__ import annotations

from typing import Any

from tilelang_pto import tir
from tilelang_pto.codegen.simd_reader import read
from tilelang_pto.codegen.simd_writer import write
from tilelang_pto.diagnostics import Span, refusal
from tilelang_pto.isa.machine import REGISTER_BYTES, VECTOR_REGISTERS, VECTOR_STACK_BYTES
from tilelang_pto.lower.allocate import peak_registers
from tilelang_pto.lower.function import lower
from tilelang_pto.lower.physical import Target
from tilelang_pto.mir.program import Block
from tilelang_pto.tir import tirx
from tilelang_pto.tir.outline import Outline, outside_regions
from tilelang_pto.tir.regions import uses_vmi
from tilelang_pto.tir.spans import span_of


def _check_stack(code: Block, span: Span) -> None:
    """Bisheng fails a vector function that spills more than the stack holds. This uses `code` up."""
    room = VECTOR_REGISTERS + VECTOR_STACK_BYTES // REGISTER_BYTES
    if sum(len(op.results) for op in code.walk()) > room and (live := peak_registers(code)) > room:
        raise refusal(
            "no-ascendc",
            span,
            "as AscendC, this region overflows the vector stack",
            cause=f"it keeps {live} registers live, and a core's registers and its stack hold {room}",
            fix="use fewer lanes or less unrolling, align its rows to 32 bytes, or keep some values in UB",
        )


def vmi_to_simd(kernel: Any, span: Span) -> Any:
    """`kernel` with each vector function in physical instructions. Accesses and barriers keep their order.

    It runs last. By then buffers have addresses, so alignment is known, and TileLang has scheduled the same accesses
    as for PTODSL.
    """
    outline = Outline(kernel)
    sites = list(outline.walk(outside_regions))
    bindings = {site.stmt.var: site.stmt.value for site in sites if isinstance(site.stmt, tirx.Bind)}

    def lowered(region: Any) -> Any:
        code = lower(read(region, bindings, own := span_of(region, span)), Target.SIMD)
        body = write(code)
        _check_stack(code, own)
        return tir.replace(region, body=body)

    return outline.rebuild(
        {site: lowered for site in sites if tir.is_block(site.stmt, tir.SIMD) and uses_vmi(site.stmt)}
    )
