"""Machine code: VMI calls and register moves in straight lines, between loops and branches."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tilelang_pto import isa
from tilelang_pto.diagnostics import Span
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import Buffer, Ref, Stmt

_LATENCY = {
    "vload": 6, "vgather": 26, "load": 20, "vexp": 13, "vexpdif": 15, "vln": 15, "vsqrt": 14, "vdiv": 14, "vcadd": 19,
    "vcmax": 13, "vcmin": 13, "vselr": 13, "vintlv": 9, "vdintlv": 9, "vbrc": 8, "vmula": 5, "vaxpy": 5, "vmul": 4,
    "vmuls": 4, "vmax": 2, "vmin": 2, "vsel": 2, "vcmp": 2, "vcmps": 2,
}  # fmt: skip
# A unit holds only 7 instructions in flight, so one of long latency counts twice.
_UNITS: dict[str, tuple[tuple[str, int], ...]] = {
    **dict.fromkeys(("vexp", "vexpdif", "vln", "vsqrt", "vdiv"), (("compute", 2), ("slow", 2))),
    **dict.fromkeys(("vcadd", "vcmax", "vcmin", "vbrc"), (("compute", 2), ("across", 1))),
    **dict.fromkeys(("vselr", "vintlv", "vdintlv"), (("compute", 2), ("across", 2))),
    **dict.fromkeys(("vgather", "vscatter"), (("gather", 10),)),
    "vload": (("memory", 1),),
    "vstore": (("memory", 1), ("store", 1)),
}


@dataclass(eq=False)
class Instr:
    """One VMI call, `get` or `set` of a register, `load` or `store` on the scalar unit, or `part` of a pair.

    An operand is another instruction, or an expression of the scalar unit. `ref` is the address of an access.
    """

    name: str
    operands: tuple[Instr | Expr, ...]
    type: isa.VType | isa.MaskType | None
    span: Span
    attrs: dict[str, Any] = field(default_factory=dict)
    ref: Ref | None = None
    defines: Var | None = None

    @property
    def writes(self) -> bool:
        return self.name in ("vstore", "vscatter", "store", "set")

    @property
    def scalars(self) -> list[Expr]:
        return [operand for operand in self.operands if isinstance(operand, Expr)] + (
            [self.ref.index] if self.ref else []
        )


def latency(instr: Instr) -> int:
    """Cycles from the start of `instr` to the start of one that uses its result."""
    return _LATENCY.get(instr.name, 3) if not _is_free(instr) else 0


def _is_free(instr: Instr) -> bool:
    source = instr.operands[0] if instr.name == "vbrc" else None
    return instr.name in ("vinterpret_cast", "part", "get", "set") or (
        isinstance(source, Instr) and source.name == "vload" and "group" in instr.attrs
    )


def occupancy(instr: Instr) -> tuple[tuple[str, int], ...]:
    """The units that `instr` needs, each with a number of cycles."""
    if _is_free(instr) or instr.name in ("load", "store"):
        return ()
    kinds = (instr.type, *(x.type for x in instr.operands if isinstance(x, Instr)))
    size = max((kind.registers for kind in kinds if isinstance(kind, isa.VType)), default=1)
    if instr.name in ("vload", "vstore") and instr.ref:
        size *= 1 if instr.ref.aligned or instr.ref.lanes == 1 else 3
    return tuple((unit, cycles * size) for unit, cycles in _UNITS.get(instr.name, (("compute", 1),)))


@dataclass(eq=False)
class Control:
    """A loop, a branch or a hand-written statement, with the code of its blocks."""

    stmt: Stmt
    blocks: list[Code]


Code = list[Instr | Control]


@dataclass
class Function:
    """The code of a region, and the registers that it carries round loops and out of branches."""

    code: Code
    registers: list[Buffer]
