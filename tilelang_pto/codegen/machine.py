"""Machine code: VMI calls and register moves in straight lines, between loops and branches."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tilelang_pto import isa
from tilelang_pto.diagnostics import Span
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import Buffer, Ref, Stmt


@dataclass(eq=False)
class Instr:
    """One VMI call, or one of `get` and `set` on a register, `load` and `store` on the scalar unit, and `part` of a pair.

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
