"""Steps that write down what each core hands to its pipes, in program order. Only a timed run's code has them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from tilelang_pto import isa
from tilelang_pto.mir.program import Block, Op, Program, Value
from tilelang_pto.sim.engine import cross
from tilelang_pto.sim.engine.code import Code, Step, StepBuilder
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.timing import prices

FUNCTIONS = ("vecscope", "simt")
DMAS = ("mte_gm_ub", "mte_ub_gm", "mte_ub_ub")
_SYNC = ("set_flag", "wait_flag", "get_buf", "rls_buf", "pipe_barrier", cross.SET, cross.WAIT)


class Mark(NamedTuple):
    """An operation that the model sees."""

    op: Op
    #: The scalar unit's cycles since the mark before it.
    scalar: float
    #: The operands that its time depends on. With a unit flag, the last field is its address in L0C.
    fields: tuple[Value, ...] = ()
    #: Its pointer into global memory.
    address: Value | None = None

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (*self.fields, self.address) if self.address else self.fields


def is_work(op: Op) -> bool:
    return op.name in DMAS or op.name.startswith("cube.")


def _mark(op: Op, scalar: float) -> Mark:
    if not is_work(op):
        return Mark(op, scalar, op.operands if op.name in _SYNC else ())
    pointers = {value.type.space: value for value in op.operands if isinstance(value.type, isa.PtrType)}
    fields = [value for value in op.operands if not isinstance(value.type, isa.PtrType)]
    sums = [pointers["acc"]] if "unit_flag" in op.attrs else []
    return Mark(op, scalar, (*fields, *sums), pointers.get("gm"))


@functools.lru_cache(maxsize=16)
def marks(program: Program) -> dict[Op, Mark]:
    """All work and synchronization. A block that has none is marked at its end, for the scalar unit's time."""
    found: dict[Op, Mark] = {}

    def visit(block: Block) -> None:
        since, last = list[Op](), None
        for op in block.ops:
            since.append(op)
            if is_work(op) or op.name in (*FUNCTIONS, *_SYNC):
                found[op], since, last = _mark(op, prices.scalar_cycles(since)), [], op
            for region in op.regions if op.name not in FUNCTIONS else ():
                visit(region)
        scalar = prices.scalar_cycles(since)
        if scalar and last:
            found[last] = found[last]._replace(scalar=found[last].scalar + scalar)
        elif scalar:
            found[block.ops[-1]] = Mark(block.ops[-1], scalar)

    visit(program.body)
    return found


def recorder(mark: Mark) -> Step:
    slots = [value.id for value in mark.inputs]

    def record(cores: Cores, env: Env) -> None:
        cores.run.events.append((cores.member, cores.ids, mark, tuple([env[slot] for slot in slots])))

    return record


def recording(program: Program, builders: Mapping[str, StepBuilder]) -> Code:
    """The code of `program`, with a step before each mark."""
    marked = marks(program)

    def build(code: Code, op: Op) -> Step | None:
        if op in marked:
            code.add(recorder(marked[op]))
        return builders[op.name](code, op)

    return Code(program, dict.fromkeys(builders, build))
