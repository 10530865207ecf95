"""Physical instructions as machine IR, and a builder that merges and hoists them as the assembler does.

A vector instruction is a `simd.NAME` operation on one register, with the operands of its entry. It reads them as its
`dtype`, whatever made them. That and its `mode` choose its cost. Any other operation keeps its name, and has an
`instruction` if it takes one; address arithmetic takes none.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from tilelang_pto import isa
from tilelang_pto.isa.costs import Cost, Unit, cost_of
from tilelang_pto.mir.builder import Builder
from tilelang_pto.mir.program import Block, Op, Value

#: The type of the state that unaligned accesses pass on.
ALIGNMENT = "align"
MOVES = {"v": "simd.vmov", "p": "simd.pmov"}
_WRITERS = frozenset((Unit.STORE, Unit.SCATTER, Unit.SCALAR_STORE, Unit.BARRIER))
_READERS = frozenset((Unit.LOAD, Unit.GATHER, Unit.SCALAR_LOAD))
#: The arithmetic that recipes do on scalars.
SCALAR_OPS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "floordiv": operator.floordiv, "max": max, "min": min
}  # fmt: skip
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


class Target(enum.Enum):
    ASSEMBLER = "as PTOAS does"
    SIMD = "what T.simd can spell"


def file_of(value: Value) -> str:
    """The register file: `v` vector, `p` predicate, `u` unaligned-access state or `s` scalar."""
    t = value.type
    return "v" if isinstance(t, isa.VType) else "p" if isinstance(t, isa.MaskType) else "u" if t is ALIGNMENT else "s"


def mnemonic(op: Op) -> str:
    """Empty if `op` takes no instruction."""
    return op.bare_name if op.name.startswith("simd.") else op.attrs.get("instruction", "")


def mode_of(op: Op | None) -> str:
    return op.attrs.get("mode", "") if op else ""


def cost(op: Op) -> Cost:
    return cost_of(mnemonic(op), op.attrs.get("dtype", ""), mode_of(op))


def has_effect(op: Op) -> bool:
    return op.name in ("set", "verbatim") or (bool(mnemonic(op)) and cost(op).unit in _WRITERS)


def instructions(block: Block) -> Iterator[Op]:
    return filter(mnemonic, block.walk())


def element_of(dtype: str, *, result: bool = False) -> str:
    """`dtype` is an element type, a conversion such as `f32>f16`, a width such as `b32`, or empty for a byte."""
    element = dtype.split(">")[-result] or "b8"
    return "ui" + element[1:] if element[1:].isdigit() and element[0] in "bi" else element


def width_of(op: Op, *, result: bool = False) -> int:
    """The bytes of a lane that an instruction reads, or that it gives."""
    return isa.itemsize(element_of(op.attrs.get("dtype", ""), result=result))


@functools.cache
def _register_type(file: str, dtype: str) -> Any:
    element = element_of(dtype, result=True)
    lanes = isa.lanes_per_register(element)
    return {"v": isa.VType(lanes, element), "p": isa.MaskType(lanes), "u": ALIGNMENT}[file]


class PhysicalBuilder(Builder):
    """A load never moves, and repeats another only in the same block with no store or barrier between them."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.for_simd = target is Target.SIMD
        self._loaded: dict[Hashable, Op] = {}
        self._immediates: dict[str, Value] = {}

    def operand(self, x: Any) -> Any:
        """A number becomes an immediate, which the instruction reads in its own type."""
        if not isinstance(x, int | float):
            return x
        if repr(x) not in self._immediates:
            self._immediates[repr(x)] = Value(-1, isa.ScalarType("f32" if isinstance(x, float) else "i64"), const=x)
        return self._immediates[repr(x)]

    def add(self, name: str, inputs: Sequence[Any], attrs: dict[str, Any], types: Sequence[Any]) -> list[Value]:
        operands, attrs = tuple(map(self.operand, inputs)), {key: x for key, x in attrs.items() if x not in (None, "")}
        like = Op(name, operands, attrs, self.line)
        unit = cost(like).unit if mnemonic(like) else None
        if unit in _WRITERS or name == "verbatim":
            self._loaded.clear()
            op = self.append(name, operands, attrs, types)
        elif unit in _READERS:
            key = (self.blocks[-1], name, operands, *attrs.items())
            op = self._loaded[key] = self._loaded.get(key) or self.append(name, operands, attrs, types)
        else:
            op = self.pure(name, operands, attrs, types)
        return list(op.results)

    def emit(self, name: str, dtype: str, *inputs: Any, gives: str = "v", **attrs: Any) -> list[Value]:
        """Add a vector instruction, with a result in each register file of `gives`. An absent mask is all true."""
        operands = isa.PHYSICAL[name].operands
        if self.for_simd and len(inputs) == len(operands) - 1 and operands[-1].name == "mask":
            inputs = (*inputs, self.all_true(isa.itemsize(element_of(dtype))))
        types = [_register_type(file, dtype) for file in gives]
        return self.add("simd." + name, inputs, {"dtype": dtype, **attrs}, types)

    def one(self, name: str, dtype: str, *inputs: Any, gives: str = "v", **attrs: Any) -> Value:
        return self.emit(name, dtype, *inputs, gives=gives, **attrs)[0]

    def all_true(self, slot: int) -> Value:
        return self.one("pset", f"b{8 * slot}", gives="p", mode="ALL")

    def scalar(self, name: str, a: Any, b: Any) -> Any:
        """Arithmetic on integers that are numbers or registers."""
        registers = [x for x in (a, b) if isinstance(x, Value)]
        if not registers:
            return SCALAR_OPS[name](a, b)
        if b == _NEUTRAL.get(name):
            return a
        if name == "mul" and 0 in (a, b):
            return 0
        return b if name == "add" and a == 0 else self.add(name, (a, b), {}, [registers[0].type])[0]

    def copy(self, source: Value) -> Value:
        """A copy that is neither merged nor hoisted. Scalar copies are free."""
        return self.append(MOVES.get(file_of(source), "copy"), (source,), {}, [source.type]).results[0]
