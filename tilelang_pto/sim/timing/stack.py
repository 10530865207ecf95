"""Refuses a vector function whose live registers fit neither the register file nor the vector stack."""

from __future__ import annotations

import functools

from tilelang_pto import isa
from tilelang_pto.isa.machine import VECTOR_REGISTERS
from tilelang_pto.lower.allocate import peak_registers
from tilelang_pto.lower.function import lower
from tilelang_pto.mir.program import Op, Program
from tilelang_pto.sim.errors import SimError

#: For each register of a VMI value: itself, a copy in another layout, and a temporary or index vector.
_EXPANSION = 3
_WIDEST_LANES = isa.lanes_per_register("f32")


def _most_registers(op: Op) -> int:
    """A bound on the registers that `op` adds. A short vector may keep each lane in a register of its own."""
    lanes = [value.type.lanes for value in op.results if isinstance(value.type, isa.VType | isa.MaskType)]
    if op.name.startswith("simd."):
        return len(lanes)
    return _EXPANSION * sum(count // _WIDEST_LANES or count for count in lanes)


@functools.lru_cache(maxsize=64)
def _excess(scope: Op, capacity: int) -> int:
    if sum(map(_most_registers, scope.regions[0].walk())) <= capacity:
        return 0
    return max(peak_registers(lower(scope)) - capacity, 0)


def check_stack(program: Program, stack_bytes: int) -> None:
    """The device compiler fails such a build, whether or not the function runs."""
    slots = stack_bytes // isa.REGISTER_BYTES
    for scope in program.scopes():
        if excess := _excess(scope, VECTOR_REGISTERS + slots):
            message = (
                f"this vector function overflows the vector stack: it keeps {VECTOR_REGISTERS + slots + excess} "
                f"registers live, a core has {VECTOR_REGISTERS}, and the stack of {stack_bytes:,} bytes holds {slots}\n"
                "  fix: use fewer lanes or less unrolling, or keep some values in UB"
            )
            raise SimError.at(program, scope.line, message)
