"""Which vector accesses are provably 32-byte aligned. Only those can be stores under a mask.

The proof is as strong as the assembler's (`PTOAddressAnalysis.cpp`) and no stronger. It follows constants, casts, `+`,
`-`, `*`, selects and loop counters.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tilelang_pto import isa
from tilelang_pto.mir.program import Block, Op, Program, Value
from tilelang_pto.sim.errors import SimError

_WIDEST = 1 << 32


class Residue(NamedTuple):
    """A number known to equal `rest` modulo `modulus`, which is a power of two."""

    modulus: int
    rest: int


def _residue(modulus: int, rest: int) -> Residue:
    modulus = math.gcd(modulus, _WIDEST)
    return Residue(modulus, rest % modulus)


_UNKNOWN = Residue(1, 0)


def _either(a: Residue, b: Residue) -> Residue:
    return _residue(math.gcd(a.modulus, b.modulus, a.rest - b.rest), a.rest)


def _sum(a: Residue, b: Residue, scale: int = 1) -> Residue:
    return _residue(math.gcd(a.modulus, b.modulus * scale), a.rest + b.rest * scale)


def _scaled(a: Residue, factor: int) -> Residue:
    return _residue(a.modulus * factor, a.rest * factor)


def _product(a: Residue, b: Residue) -> Residue:
    """Known where both factors are, or where one is zero: the assembler does not see that 4i * 2j divides by 8."""
    return _residue(max(min(a.modulus, b.modulus), math.gcd(*a), math.gcd(*b)), a.rest * b.rest)


def _constant_factor(op: Op | None) -> tuple[int, Value] | None:
    """If `op` multiplies by a constant: that constant, and the other operand."""
    if op is not None and op.name == "mul":
        for factor, other in (op.operands, op.operands[::-1]):
            if isinstance(factor.const, int):
                return factor.const, other
    return None


def _arithmetic(op: Op, of: Callable[[Value], Residue]) -> Residue:
    name, inputs = op.name, [of(value) for value in op.inputs]
    if name in ("castptr", "bitcast"):
        return inputs[0]
    if name == "cast" and isa.is_integer(op.operands[0].type.dtype):
        return _residue(math.gcd(inputs[0].modulus, 1 << isa.bits(op.results[0].type.dtype)), inputs[0].rest)
    if name in ("add", "sub", "addptr"):
        scale = isa.itemsize(op.results[0].type.dtype) if name == "addptr" else 1 if name == "add" else -1
        return _sum(inputs[0], inputs[1], scale)
    if name == "neg":
        return _scaled(inputs[0], -1)
    if name == "mul":
        # Canonicalization has merged the constants of `x * 4 * 2` by the time of the proof.
        if (outer := _constant_factor(op)) and _constant_factor(outer[1].op):
            return _scaled(of(outer[1]), outer[0])
        return _product(*inputs)
    return _either(*inputs[-2:]) if name == "select" else _UNKNOWN


def _mark_aligned(body: Block) -> None:
    known: dict[Value, Residue] = {}

    def of(value: Value) -> Residue:
        return _residue(0, value.const) if isinstance(value.const, int) else known.get(value, _UNKNOWN)

    for op in body.walk():
        if op.name == "for":
            start, stop, step = op.operands[:3]
            once = None not in (start.const, stop.const, step.const) and stop.const - start.const <= step.const
            stride = _residue(0, 0) if once else _product(of(step), _UNKNOWN)
            known[op.regions[0].args[0]] = _sum(of(start), stride)
        elif op.name == "if":
            # Canonicalization makes a select of a branch that only chooses between values from outside it.
            inside = {inner for region in op.regions for inner in region.walk()}
            for result, *arms in op.phis:
                if inside.isdisjoint(arm.op for arm in arms):
                    known[result] = _either(*map(of, arms))
        elif op.name in ("vmi.vload", "vmi.vstore"):
            base, offset = op.operands[:2] if op.name == "vmi.vload" else op.operands[1:3]
            address = _sum(of(base), of(offset), isa.itemsize(base.type.dtype))
            op.attrs["aligned"] = math.gcd(*address) % isa.BLOCK_BYTES == 0
        elif op.bare_name == "vscatter":
            op.attrs["aligned"] = math.gcd(*of(op.operands[1])) % isa.BLOCK_BYTES == 0
        elif not op.regions and op.results and isinstance(op.results[0].type, isa.ScalarType | isa.PtrType):
            known[op.results[0]] = _arithmetic(op, of)


def _needs_proof(store: Op) -> bool:
    value, _, _, mask = store.operands
    if mask is None or store.attrs.get("dist_mode") == "intlv":
        return False
    lanes = value.type.lanes
    maker = mask.op
    count = maker.operands[0].const if maker.name == "vmi.create_mask" else None
    return lanes > 8 or count is None or count * maker.attrs.get("group", 1) < lanes


def prove_alignment(program: Program) -> None:
    """Set `aligned` on each VMI load and store and on each scatter, and refuse a masked store that is not."""
    _mark_aligned(program.body)
    for op in program.body.walk():
        if op.name == "vmi.vstore" and not op.attrs["aligned"] and _needs_proof(op):
            message = (
                "a masked vstore needs an address that is provably 32-byte aligned, and this one is not\n"
                "  cause: the assembler follows only constants, casts, +, -, *, selects and loop counters\n"
                "  fix: make the offset a multiple of 32 bytes in its last step, drop the mask, or use vscatter"
            )
            raise SimError.at(program, op.line, message)
