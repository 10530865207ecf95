"""What the assembler refuses in SIMT code: operations, the placement of `keep` and `resume`, persistent fragments."""

from __future__ import annotations

from tilelang_pto import isa
from tilelang_pto.isa.machine import SIMT_SLOTS
from tilelang_pto.mir.program import CONTROL_FLOW, Block, Op, Program, Value
from tilelang_pto.sim import scalars
from tilelang_pto.sim.errors import SimError
from tilelang_pto.sim.simt.calls import slots_of
from tilelang_pto.sim.simt.types import LocalArray, LocalPtr, width

_ALLOWED = {*scalars.NAMES, *CONTROL_FLOW, "undefined", "trap", "load", "store", "get_block_idx", "get_block_num"}


def _dominated(program: Program, launch: Op) -> set[Op]:
    """The operations that cannot be reached without passing `launch`."""
    blocks = (program.body, *(region for op in program.body.walk() for region in op.regions))
    ops = next(block.ops for block in blocks if launch in block.ops)
    return set(Block(ops=ops[ops.index(launch) :]).walk())


def _dims(launch: Op) -> list[int | float | None]:
    return [size.const for size in launch.operands]


def moved_value(op: Op) -> Value:
    """What a load gives, or a store or `keep` takes."""
    return op.results[0] if op.results else op.operands[0]


def _array(op: Op) -> LocalArray | None:
    t = op.operands[-2].type if op.name in ("load", "store") else None
    return t.array if isinstance(t, LocalPtr) else None


def check_simt(program: Program) -> None:
    launches = [op for op in program.body.walk() if op.name == "simt"]
    inside = {op for launch in launches for op in launch.regions[0].walk()}
    for op in program.body.walk():
        if op not in inside and any(isinstance(value.type, LocalPtr) for value in op.inputs):
            message = "an alloc_buffer lives in threads' registers: only SIMT code can use it"
            raise SimError.at(program, op.line, message)
    fragments: dict[LocalArray, list[tuple[Op, Op]]] = {}
    for launch in launches:
        for op in launch.regions[0].walk():
            if problem := _problem(op, launch):
                raise SimError.at(program, op.line, problem)
            if (array := _array(op)) and array.owner is None:
                fragments.setdefault(array, []).append((launch, op))
        _check_slots(program, launch.regions[0])
    taken = 0
    for array in sorted(fragments, key=lambda array: array.line):
        each = slots_of(array.dtype)
        taken += -taken % each + each * _resident_elements(program, array, fragments[array], launches)
        if taken > SIMT_SLOTS:
            message = f"persistent fragments need {taken} slots with this one, and there are {SIMT_SLOTS}"
            raise SimError.at(program, array.line, message)
    for op in (op for launch in launches for op in launch.regions[0].ops if op.name == "simt.keep"):
        if op.attrs["slot"] < taken:
            raise SimError.at(program, op.line, f"the assembler gives slots 0 to {taken - 1} to persistent fragments")


def _problem(op: Op, launch: Op) -> str | None:
    if op.name not in _ALLOWED and not op.name.startswith("simt."):
        return f"{op.bare_name} is not allowed inside SIMT code; move it out of the launch"
    if op.name in scalars.NAMES and max(width(value.type) for value in op.inputs) > width(op.results[0].type):
        return f"{op.name} needs a scalar here, not a short vector"
    if op.name in ("simt.keep", "simt.resume") and op not in launch.regions[0].ops:
        return f"{op.bare_name} belongs at the top level of a SIMT body, not in a loop or branch"
    array = _array(op)
    if array and array.owner is not launch and (array.owner or "launched" in launch.attrs):
        return f"the buffer from line {array.line} is not visible in this launch"
    return None


def _check_slots(program: Program, body: Block) -> None:
    ops = body.ops[:-1] if body.ops and body.ops[-1].name == "simt.syncthreads" else body.ops
    for name, end, place in (
        ("resume", ops, "first in a SIMT body"),
        ("keep", ops[::-1], "last, before an optional syncthreads"),
    ):
        group = [op for op in end if op.name == f"simt.{name}"]
        used: set[int] = set()
        for op, expected in zip(group, end, strict=False):
            if op is not expected:
                raise SimError.at(program, op.line, f"every {name} comes {place}")
            slots = {op.attrs["slot"] + i for i in range(slots_of(moved_value(op).type.dtype))}
            if slots & used:
                raise SimError.at(program, op.line, f"slot {min(slots & used)} has more than one {name} in this body")
            used |= slots


def _resident_elements(program: Program, array: LocalArray, uses: list[tuple[Op, Op]], launches: list[Op]) -> int:
    """Check one persistent fragment, and count the elements that get slots."""

    def require(condition: object, op: Op, problem: str) -> None:
        if not condition:
            raise SimError.at(program, op.line, f"the persistent fragment from line {array.line} {problem}", array.line)

    init = uses[0][0]
    dominated = _dominated(program, init)
    top_level = {op for launch in launches for op in launch.regions[0].ops}
    resident: set[int] = set()
    require(isa.is_integer(array.dtype) or isa.bits(array.dtype) > 8, init, f"cannot hold {array.dtype}")
    for launch, op in uses:
        address, offset = (value.const for value in op.operands[-2:])
        count = width(moved_value(op).type)
        require(op in top_level, op, "is accessed in a run-time loop or under a branch")
        require(address is not None and offset is not None, op, "needs a constant offset")
        require(count in (1, 2, 4), op, f"takes accesses of 1, 2 or 4 elements, not {count}")
        require(launch in dominated, op, f"is filled on line {init.line}, which this use may bypass")
        first = address // isa.itemsize(array.dtype) + offset
        require(0 <= first <= array.size - count, op, f"has {array.size} elements, and this access starts at {first}")
        elements = set(range(first, first + count))
        if launch is init and op.name == "store":
            resident |= elements
        require(elements <= resident, op, "is used at an element that its first region has not stored")
    for launch in launches:
        carries = "launched" not in launch.attrs and launch in dominated
        filled, own = _dims(init), _dims(launch)
        problem = f"is filled by a launch of {filled} threads, so every later region needs that size, not {own}"
        require(not carries or own == filled, launch, problem)
    return len(resident)
