"""The steps from optimized vector IR to TIR."""

from __future__ import annotations

from typing import NamedTuple

from tilelang_pto import config
from tilelang_pto.codegen.alignment import align_accesses
from tilelang_pto.codegen.constants import POOL_BYTES, pool_constants
from tilelang_pto.codegen.contract import contract
from tilelang_pto.codegen.emit import emit
from tilelang_pto.codegen.estimate import estimate
from tilelang_pto.codegen.legalize import legalize
from tilelang_pto.codegen.registers import carry_registers
from tilelang_pto.codegen.scalarize import scalarize
from tilelang_pto.codegen.schedule import broadcast_scalars, schedule
from tilelang_pto.codegen.select import Function, select
from tilelang_pto.diagnostics import Diagnostic, collecting, report
from tilelang_pto.ir.region import Estimate, Lowered, Region
from tilelang_pto.ir.stmt import Block

_SPILL_SHARE = 0.25
"""How much longer code is taken to run for each register that it is short of."""
_POOLING_PAYS = 34
"""The live registers beyond which spills are certain, and constants are better loaded where they are used."""


class _MachineCode(NamedTuple):
    """`held` counts the registers that the code's own values take at once, and `registers` adds the assembler's."""

    function: Function
    held: int
    registers: int


def _scheduled(body: Block, options: config.Options) -> _MachineCode:
    function = select(body)
    held = schedule(function.code, interleave="schedule" not in options.disable_passes)
    return _MachineCode(function, held, held + broadcast_scalars(function.code))


def _machine_code(region: Region, options: config.Options) -> _MachineCode:
    body = align_accesses(scalarize(region.body))
    if "contract" not in options.disable_passes:  # Before the expansions, whose roundings are deliberate.
        body = contract(body, options.contract)
    body = carry_registers(legalize(body))
    code = _scheduled(body, options)
    if code.registers > _POOLING_PAYS and region.spare_bytes >= POOL_BYTES:
        pooled = _scheduled(pool_constants(body, region.span), options)
        return min(code, pooled, key=lambda form: form.registers)
    return code


class Compiled(NamedTuple):
    """A region's machine code, and the remarks to make if it is the form that gets emitted."""

    region: Region
    function: Function
    estimate: Estimate
    remarks: list[Diagnostic]


def compile_region(region: Region, options: config.Options) -> Compiled:
    with collecting() as remarks:
        function, held, registers = _machine_code(region, options)
    cycles, busy, _ = estimate(function.code)
    cycles *= 1 + _SPILL_SHARE * max(0, held - 32)
    return Compiled(region, function, Estimate(cycles, busy, registers), remarks)


def generate(compiled: Compiled) -> Lowered:
    for remark in compiled.remarks:
        report(remark)
    return emit(compiled.region, compiled.function)
