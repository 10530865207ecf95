"""The steps from optimized vector IR to TIR."""

from __future__ import annotations

from tilelang_pto import config
from tilelang_pto.codegen.alignment import align_stores
from tilelang_pto.codegen.contract import contract
from tilelang_pto.codegen.emit import emit
from tilelang_pto.codegen.legalize import legalize
from tilelang_pto.codegen.registers import initialize_registers
from tilelang_pto.codegen.scalarize import scalarize
from tilelang_pto.codegen.schedule import schedule
from tilelang_pto.codegen.select import select
from tilelang_pto.ir.region import Lowered, Region


def generate(region: Region, options: config.Options) -> Lowered:
    body = scalarize(align_stores(region.body))
    if "contract" not in options.disable_passes:  # Before the expansions, whose roundings are deliberate.
        body = contract(body, options.contract)
    body = initialize_registers(legalize(body, options.precise_division))
    function = select(body, region.span)
    function.code = schedule(function.code, interleave="schedule" not in options.disable_passes)
    return emit(region, function)
