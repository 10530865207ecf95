"""The steps from optimized vector IR to TIR."""

from __future__ import annotations

from tilelang_pto import config
from tilelang_pto.codegen.alignment import align_accesses
from tilelang_pto.codegen.contract import contract
from tilelang_pto.codegen.emit import emit
from tilelang_pto.codegen.estimate import estimate
from tilelang_pto.codegen.legalize import legalize
from tilelang_pto.codegen.machine import Function
from tilelang_pto.codegen.registers import carry_registers
from tilelang_pto.codegen.scalarize import scalarize
from tilelang_pto.codegen.schedule import broadcast_scalars, schedule
from tilelang_pto.codegen.select import select
from tilelang_pto.ir.region import Estimate, Lowered, Region

_SPILL_SHARE = 0.25
"""How much longer code is taken to run for each register that it is short of."""


def _machine_code(region: Region, options: config.Options) -> tuple[Function, int]:
    body = align_accesses(scalarize(region.body))
    if "contract" not in options.disable_passes:  # Before the expansions, whose roundings are deliberate.
        body = contract(body, options.contract)
    function = select(carry_registers(legalize(body)), region.span)
    function.code, registers = schedule(function.code, interleave="schedule" not in options.disable_passes)
    return function, registers


def measure(region: Region, options: config.Options) -> Estimate:
    function, registers = _machine_code(region, options)
    cycles, busy, _ = estimate(function.code)
    return Estimate(
        cycles * (1 + _SPILL_SHARE * max(0, registers - 32)), busy, registers + broadcast_scalars(function.code)
    )


def generate(region: Region, options: config.Options) -> Lowered:
    return emit(region, _machine_code(region, options)[0])
