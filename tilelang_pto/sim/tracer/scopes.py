"""Vector functions: those that the text leaves implicit, and what none may contain."""

from __future__ import annotations

import dataclasses
import functools
import itertools

from tilelang_pto import isa
from tilelang_pto.mir.program import CONTROL_FLOW, Block, Op, Program, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.errors import SimError

_PURE = scalars.NAMES | {"undefined"}
_MOVES = ("select", "bitcast", "cast")
_READS_MEMORY = {name for name, entry in isa.entries() if entry.access and not entry.access.writes}


def _is_register(value: Value) -> bool:
    return isinstance(value.type, isa.VType | isa.MaskType)


def _is_vector(op: Op) -> bool:
    return op.name == "mem_bar" or op.name.startswith(("vmi.", "simd."))


def _fits(op: Op) -> bool:
    """Whether an inferred scope can hold `op`. A scalar load or store ends one."""
    if op.name in CONTROL_FLOW:
        return all(_fits(inner) for region in op.regions for inner in region.ops)
    return _is_vector(op) or op.name in _PURE


def _moved_out(run: Block) -> list[Op]:
    """Take from `run` the scalar work that needs nothing of its vector work. The scalar unit does that itself."""
    moved: list[Op] = []
    kept: dict[Op | None, None] = {}
    for op in run.ops:
        alone = Block(ops=[op])
        ops = list(alone.walk())
        values = [*alone.use_counts(), *(value for inner in ops for value in inner.results)]
        if any(map(_is_vector, ops)) or any(_is_register(value) or value.op in kept for value in values):
            kept[op] = None
        else:
            moved.append(op)
    run.ops = [op for op in run.ops if op in kept]
    return moved


def _infer(block: Block) -> None:
    grouped = []
    for fits, group in itertools.groupby(block.ops, _fits):
        run = Block(ops=list(group))
        first = next((op for op in run.walk() if _is_vector(op)), None) if fits else None
        if first is not None:
            grouped += [*_moved_out(run), Op("vecscope", (), {"inferred": True}, first.line, regions=(run,))]
            continue
        grouped += run.ops
        for op in run.ops:
            for region in op.regions if op.name in (*CONTROL_FLOW, "section") else ():
                _infer(region)
    block.ops = grouped


def _localize(program: Program, scope: Op) -> None:
    """Rematerialize the registers that `scope` takes from another. They must be pure, and `scope` inferred."""
    body = scope.regions[0]
    ops = list(body.walk())
    own = set(ops)
    copies: dict[Value, Value] = {}
    prologue: list[Op] = []

    def local(value: Value, user: Op) -> Value:
        if not isinstance(value, Value) or not _is_register(value) or value.op is None or value.op in own:
            return value
        if value not in copies:
            source = value.op
            written = "inferred" not in scope.attrs and source.name != "undefined"
            if written or source.regions or source.name in _READS_MEMORY:
                message = (
                    f"the register made on line {source.line} belongs to another vector function; "
                    "make it again in this one, or pass it through UB"
                )
                raise SimError.at(program, user.line, message, source.line)
            twin = dataclasses.replace(source, operands=tuple(local(x, user) for x in source.operands), results=())
            for result in source.results:
                copies[result] = Value(len(program.values), result.type, twin)
                program.values.append(copies[result])
                twin.results += (copies[result],)
            prologue.append(twin)
        return copies[value]

    for op in ops:
        op.replace_inputs(functools.partial(local, user=op))
    body.ops[:0] = prologue


def _problem(op: Op, *, inferred: bool) -> str | None:
    if op.name in ("load", "store"):
        space = op.operands[-2].type.space
        return None if space == "ub" else "a vector function cannot access global memory; copy the data to UB first"
    if op.name in scalars.NAMES:
        # Around an inferred scope, the assembler moves such arithmetic out.
        floats = any(isa.is_float(scalars.element(value.type)) for value in op.inputs)
        if floats and not inferred and op.name not in _MOVES:
            return "a vector function has no scalar float unit; compute this before the scope, or in a vector register"
    elif not (_is_vector(op) or op.name in (*CONTROL_FLOW, "undefined", "trap", "printf")):
        return f"{op.name} is not allowed inside a vector function; move it out of the scope"
    return None


def infer_scopes(program: Program) -> None:
    """Put every vector operation in a scope, and refuse what a scope cannot hold."""
    _infer(program.body)
    for scope in program.scopes():
        for op in scope.regions[0].walk():
            if problem := _problem(op, inferred="inferred" in scope.attrs):
                raise SimError.at(program, op.line, problem)
        _localize(program, scope)
