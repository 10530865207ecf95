"""The instruction sets of the Ascend 950 vector core: types, machine sizes, and one entry for each instruction."""

from tilelang_pto.isa.instr import Inactive, Instr, Kind
from tilelang_pto.isa.machine import BLOCK_BYTES, LEGAL_LANES, REGISTER_BYTES, UB_BYTES, UB_USABLE_BYTES
from tilelang_pto.isa.simd import PHYSICAL
from tilelang_pto.isa.types import (
    IsaError,
    MaskType,
    PtrType,
    ScalarType,
    Type,
    VType,
    bits,
    is_float,
    is_integer,
    itemsize,
    lane_dtype,
    lanes_per_register,
    scalar_dtype,
)
from tilelang_pto.isa.vmi import INSTRUCTIONS, result_types

__all__ = [
    "BLOCK_BYTES",
    "INSTRUCTIONS",
    "LEGAL_LANES",
    "PHYSICAL",
    "REGISTER_BYTES",
    "UB_BYTES",
    "UB_USABLE_BYTES",
    "Inactive",
    "Instr",
    "IsaError",
    "Kind",
    "MaskType",
    "PtrType",
    "ScalarType",
    "Type",
    "VType",
    "bits",
    "entries",
    "entry_of",
    "is_float",
    "is_integer",
    "itemsize",
    "lane_dtype",
    "lanes_per_register",
    "result_types",
    "scalar_dtype",
]


_DIALECTS = {"vmi": INSTRUCTIONS, "simd": PHYSICAL}


def entry_of(op: str) -> Instr | None:
    """The entry of an operation of the machine IR, such as "vmi.vadd" or "simd.vlds". None if it is no instruction."""
    dialect, _, name = op.partition(".")
    return _DIALECTS.get(dialect, {}).get(name)


def entries() -> list[tuple[str, Instr]]:
    """The entries that PTODSL offers, each with the name of its operation."""
    named = ((f"{dialect}.{name}", entry) for dialect, table in _DIALECTS.items() for name, entry in table.items())
    return [(name, entry) for name, entry in named if entry.ptodsl is not None]
