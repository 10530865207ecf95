"""The VMI instruction set of the Ascend 950 vector core: types, machine sizes, and one entry per instruction."""

from tilelang_pto.isa.machine import BLOCK_BYTES, LEGAL_LANES, REGISTER_BYTES, UB_BYTES, UB_USABLE_BYTES
from tilelang_pto.isa.table import INSTRUCTIONS, Inactive, Instr, Kind, result_types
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

__all__ = [
    "BLOCK_BYTES",
    "INSTRUCTIONS",
    "LEGAL_LANES",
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
    "is_float",
    "is_integer",
    "itemsize",
    "lane_dtype",
    "lanes_per_register",
    "result_types",
    "scalar_dtype",
]
