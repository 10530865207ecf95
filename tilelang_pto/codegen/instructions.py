"""What the selector's machine IR has besides VMI calls, and what each of its operations costs.

| Operation | Meaning |
|---|---|
| `expr` | the scalar expression `attrs["expr"]`, of the loads and counters that are its operands; it is in no block |
| `get`, `set` | a read or write of a variable that loops carry and branches merge |
| `vmi.pair_get` | one half of the result of an instruction that gives two |
| `for`, `while`, `if`, `verbatim` | the statement `attrs["stmt"]`; a `while` tests a variable |

An access has its `Ref` in `attrs["ref"]`, and a scalar read has the variable that it defines in `attrs["var"]`.
"""

from __future__ import annotations

from typing import Any

from tilelang_pto import isa
from tilelang_pto.isa import planning
from tilelang_pto.isa.types import LANES
from tilelang_pto.mir.program import Op

WRITES = frozenset(("vmi.vstore", "vmi.vscatter", "store", "set"))
CONTROL = frozenset(("for", "while", "if", "verbatim"))
_FREE = frozenset(("vmi.vinterpret_cast", "vmi.pair_get", "get", "set"))


def vector_sources(op: Op) -> list[Op]:
    """The operations whose vectors and masks `op` reads."""
    return [x.op for x in op.operands if x.op.name != "expr"]


def scalar_sources(op: Op) -> list[Op]:
    """The scalar reads that the expressions of `op` depend on."""
    return [leaf.op for x in op.operands if x.op.name == "expr" for leaf in x.op.operands if leaf.op.name != "for"]


def _is_loaded(op: Op) -> bool:
    """Whether it is a load, or lane-wise work on loads and constants whose registers can be laid out at will."""
    passes_on = op.name in ("vmi.vand", "vmi.vinterpret_cast")
    return op.name in ("vmi.vload", "vmi.vbrc") or (passes_on and all(map(_is_loaded, vector_sources(op))))


def _is_part_of_load(op: Op) -> bool:
    """A load can deinterleave two registers, broadcast to groups, and unpack unsigned integers into one register."""
    if op.name == "vmi.vdintlv":
        return op.results[0].type.registers == 2 and all(_is_loaded(x.op) for x in op.operands[:2])
    if op.name not in ("vmi.vbrc", "vmi.vcvt") or op.operands[0].op.name != "vmi.vload":
        return False
    if op.name == "vmi.vbrc":
        return "group" in op.attrs
    ref = op.operands[0].op.attrs["ref"]
    return bool(ref.dtype in ("ui8", "ui16") and ref.aligned and op.results[0].type == isa.VType(LANES, "ui32"))


def cost(op: Op) -> tuple[int, tuple[tuple[str, int], ...]]:
    """Cycles from the start of `op` to the start of a user, and the units that it needs, each with its cycles."""
    if op.name in _FREE or _is_part_of_load(op):
        return 0, ()
    name = op.bare_name
    if name in ("load", "store"):
        return planning.latency(name), ()
    kinds: list[Any] = [value.type for value in (*op.results, *op.operands)]
    size = max([kind.registers for kind in kinds if type(kind) is isa.VType], default=1)
    if name in ("vload", "vstore") and op.attrs["ref"].lanes > 1 and not op.attrs["ref"].aligned:
        size *= 3
    elif name == "vstore" and op.attrs["ref"].pitch:
        size *= 2
    elif name == "vscatter" and op.attrs["ref"].dtype == "ui16":
        size *= planning.NARROW_SCATTER
    units = planning.occupancy(name)
    return planning.latency(name), units if size == 1 else tuple((unit, cycles * size) for unit, cycles in units)
