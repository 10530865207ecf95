"""Which vector accesses are provably 32-byte aligned. Only those can be stores under a mask."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilelang_pto import isa
from tilelang_pto.sim.errors import SimError
from tilelang_pto.sim.program import Block, Op, Program, Value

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


def _product(a: Residue, b: Residue) -> Residue:
    return _residue(math.gcd(a.modulus * b.modulus, a.modulus * b.rest, b.modulus * a.rest), a.rest * b.rest)


def _arithmetic(op: Op, inputs: list[Residue]) -> Residue:
    name = op.name
    if name in ("castptr", "bitcast"):
        return inputs[0]
    if name == "cast":
        return _residue(math.gcd(inputs[0].modulus, 1 << isa.bits(op.results[0].type.dtype)), inputs[0].rest)
    if name in ("add", "sub", "addptr"):
        scale = isa.itemsize(op.results[0].type.dtype) if name == "addptr" else 1 if name == "add" else -1
        return _sum(inputs[0], inputs[1], scale)
    if name == "neg":
        return _residue(inputs[0].modulus, -inputs[0].rest)
    if name == "mul":
        return _product(*inputs)
    if name in ("select", "min", "max"):
        return _either(*inputs[-2:])
    if name == "and":
        return _residue(max(math.gcd(*known) for known in inputs), 0)
    if name in ("or", "xor"):
        return _residue(math.gcd(*inputs[0], *inputs[1]), 0)
    if name == "rem":
        return _residue(math.gcd(inputs[0].modulus, *inputs[1]), inputs[0].rest)
    right = op.operands[1].const if name in ("shl", "shr", "div", "floordiv") else None
    if isinstance(right, int) and right >= 0:
        factor = 1 << min(right, 32) if name in ("shl", "shr") else right
        if name == "shl":
            return _product(inputs[0], _residue(0, factor))
        if factor and math.gcd(*inputs[0]) % factor == 0:
            return _residue(inputs[0].modulus // factor, inputs[0].rest // factor)
    return _UNKNOWN


class _Analysis:
    def __init__(self) -> None:
        self._known: dict[Value, Residue] = {}

    def of(self, value: Value) -> Residue:
        return _residue(0, value.const) if isinstance(value.const, int) else self._known.get(value, _UNKNOWN)

    def block(self, block: Block) -> None:
        for op in block.ops:
            if op.name in ("for", "while"):
                self._loop(op)
            elif op.regions:
                for region in op.regions:
                    self.block(region)
                for result, *arms in zip(op.results, *(region.results for region in op.regions), strict=True):
                    self._known[result] = _either(*map(self.of, arms))
            elif op.name in ("vmi.vload", "vmi.vstore"):
                base, offset = op.operands[:2] if op.name == "vmi.vload" else op.operands[1:3]
                address = _sum(self.of(base), self.of(offset), isa.itemsize(base.type.dtype))
                op.attrs["aligned"] = math.gcd(*address) % isa.BLOCK_BYTES == 0
            elif op.results and isinstance(op.results[0].type, isa.ScalarType | isa.PtrType):
                self._known[op.results[0]] = _arithmetic(op, [self.of(value) for value in op.inputs])

    def _loop(self, op: Op) -> None:
        args, initial = op.regions[0].args, op.operands
        if op.name == "for":
            start, stop, step, *initial = op.operands  # type: ignore[assignment]
            once = None not in (start.const, stop.const, step.const) and stop.const - start.const <= step.const
            index, *args = args
            self._known[index] = _sum(self.of(start), _product(self.of(step), _residue(0, 0) if once else _UNKNOWN))
        current, previous = [self.of(value) for value in initial], None
        while current != previous:
            self._known.update(zip(args, current, strict=True))
            for region in op.regions:
                self.block(region)
            previous, current = current, list(map(_either, current, map(self.of, op.regions[-1].results)))
        self._known.update(zip(op.results, current, strict=True))


def _needs_proof(store: Op) -> bool:
    value, _, _, mask = store.operands
    if mask is None or store.attrs.get("dist_mode") == "intlv":
        return False
    lanes = value.type.lanes
    maker = mask.op
    count = maker.operands[0].const if maker.name == "vmi.create_mask" else None
    return lanes > 8 or count is None or count * maker.attrs.get("group", 1) < lanes


def prove_alignment(program: Program) -> None:
    """Set `aligned` on each VMI load and store, and refuse a masked store that is not."""
    _Analysis().block(program.body)
    for op in program.body.walk():
        if op.name == "vmi.vstore" and not op.attrs["aligned"] and _needs_proof(op):
            message = (
                "a masked vstore needs an address that is provably 32-byte aligned, and this one is not\n"
                "  fix: align it, drop the mask, or use vscatter"
            )
            raise SimError.at(program, op.line, message)
