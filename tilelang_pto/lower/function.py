"""Turns one vector function of a traced program into physical code on virtual registers.

The result is in conventional SSA form: copies surround every phi, so all its values can share one register. Each loop
and branch has a `kind`: "hardware" for a counter, "software" for jumps, or "inline" if it needs neither.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilelang_pto.isa import REGISTER_BYTES, MaskType, VType, lanes_per_register
from tilelang_pto.lower import RECIPES
from tilelang_pto.lower.layouts import LayoutPlan
from tilelang_pto.lower.physical import PhysicalBuilder, Target, file_of, has_effect, instructions, mnemonic
from tilelang_pto.lower.values import Call, Wide, held
from tilelang_pto.mir.builder import remove_dead_code
from tilelang_pto.mir.program import Block, Op, Value, Variable

HARDWARE_LOOP_DEPTH = 4
HARDWARE_LOOP_TRIPS = 2**15 - 1

_RETYPING = ("cast", "bitcast", "castptr")
_LINEAR = ("add", "sub", "neg", "addptr")
_SCALING = ("mul", "shl")
_DIVIDING = ("div", "floordiv", "ceildiv", "rem")
_ACCESSES = ("load", "store")


class _Lowering:
    """Values become numbers, registers or `Wide`s. One from outside is a register with no operation."""

    def __init__(self, body: Block, target: Target) -> None:
        self.plan = LayoutPlan(body)
        self.builder = PhysicalBuilder(target)
        self.values: dict[Value, Any] = {}
        self.cells: dict[Variable, list[Variable]] = {}
        #: A load that merges with its broadcast must still read UB where it stands, before any later store.
        self.merged = {load: op for op in body.walk() if (load := self.plan.fused_load(op)) and target is Target.SIMD}
        self.varying: set[Value] = set()  # scalars that change within a launch
        self.irregular: set[Value] = set()  # those of them that are not linear in the loop counters
        self.folded: set[Value] = set()  # those that would vary, but are constants in a loop that is to be unrolled

    def get(self, value: Any) -> Any:
        if not isinstance(value, Value):
            return tuple(map(self.get, value)) if isinstance(value, list | tuple) else value
        if value.const is not None:
            return value.const
        if value not in self.values:
            self.values[value] = self.bind(value, [Value(value.id, t) for t in self.register_types(value)])
        return self.values[value]

    def register_types(self, value: Value | Variable) -> list[Any]:
        t = value.type
        if not isinstance(t, VType | MaskType):
            return [t]
        layout = self.plan.of(value)
        if isinstance(t, MaskType):
            return [MaskType(REGISTER_BYTES // layout.slot)] * layout.registers(t.lanes)
        return [VType(lanes_per_register(t.dtype), t.dtype)] * layout.registers(t.lanes)

    def bind(self, value: Value | Variable, registers: list[Value]) -> Any:
        if isinstance(value.type, VType | MaskType):
            dtype = getattr(value.type, "dtype", None)
            return held(self.builder, registers, value.type.lanes, dtype, self.plan.of(value))
        return registers[0]

    def block(self, block: Block) -> None:
        for op in (self.merged.get(op, op) for op in block.ops):
            self.builder.line, self.builder.span, self.builder.label = op.line, op.span, op.label
            if op.results and op.results[0] in self.values:
                continue
            if op.name.startswith("vmi."):
                results = self.logical(op)
            elif op.name in ("get", "set"):
                results = self.variable(op)
            elif "source" in op.attrs:
                results = self.verbatim(op)
            elif op.name.startswith("simd."):
                results = self.physical(op)
            elif op.name in ("for", "while"):
                results = self.loop(op)
            elif op.name == "if":
                results = self.branch(op)
            elif op.name == "mem_bar":
                results = self.builder.add("mem_bar", (), {"instruction": "mem_bar", "mode": op.attrs["kind"]}, ())
            elif op.name in ("undefined", "trap"):
                continue
            else:
                results = self.scalar(op)
            self.values.update(zip(op.results, results, strict=True))

    def logical(self, op: Op) -> Sequence[Any]:
        name, operands, attrs = op.bare_name, op.operands, op.attrs
        load = self.plan.fused_load(op)
        if load is not None:
            name, operands, attrs = "vload", load.operands, {**load.attrs, **attrs, "dist_mode": "brc"}
        keywords = {key: self.get(value) for key, value in attrs.items()}
        types = [result.type for result in op.results]
        return RECIPES[name](Call(self.builder, name, self.get(operands), keywords, types, self.plan.of(op)))

    def physical(self, op: Op) -> Sequence[Any]:
        """A call on physical registers is the one instruction that it names."""

        def register(x: Any) -> Any:
            value = self.get(x)
            return value.parts(value.layout)[0] if isinstance(value, Wide) and value.layout else value

        name = op.bare_name
        inputs, attrs = list(map(register, op.operands)), {key: register(x) for key, x in op.attrs.items()}
        vectors = [value.type.dtype for value in (*op.inputs, *op.results) if isinstance(value.type, VType)]
        attrs["dtype"] = f"{vectors[0]}>{vectors[-1]}" if name == "vcvt" else vectors[0] if vectors else ""
        splats = name == "vdup" and not isinstance(op.operands[0].type, VType)
        attrs["mode"] = "scalar" if splats else str(op.attrs.get("dist", ""))
        if name in ("vbitcast", "pbitcast"):
            registers = inputs[:1]
        else:
            registers = self.builder.add(op.name, inputs, attrs, [result.type for result in op.results])
        return [self.bind(value, [register]) for value, register in zip(op.results, registers, strict=True)]

    def variable(self, op: Op) -> Sequence[Any]:
        """A variable becomes one for each of its registers."""
        variable, append = op.attrs["variable"], self.builder.append
        if variable not in self.cells:
            self.cells[variable] = [Variable(variable.name, t) for t in self.register_types(variable)]
        cells = self.cells[variable]
        if op.name == "get":
            return [self.bind(variable, [append("get", (), {"variable": x}, [x.type]).results[0] for x in cells])]
        for cell, register in zip(cells, self.get(op.operands[0]).parts(self.plan.of(variable)), strict=True):
            append("set", (register,), {"variable": cell}, ())
        return ()

    def verbatim(self, op: Op) -> Sequence[Any]:
        """Scalar code and control flow that stay as their source has them."""
        if not op.regions:
            return self.builder.add(op.name, self.get(op.operands), op.attrs, [result.type for result in op.results])
        lowered = self.builder.create(op.name, (), dict(op.attrs), ())
        for region in op.regions:
            lowered.regions += (inner := Block(),)
            with self.builder.within(lowered, inner):
                inner.args = [self.builder.value(arg.type, lowered) for arg in region.args]
                self.values.update(zip(region.args, inner.args, strict=True))
                self.block(region)
        self.builder.blocks[-1].ops.append(lowered)
        return ()

    def scalar(self, op: Op) -> Sequence[Any]:
        """Arithmetic on launch arguments, or linear in the loop counters, is free: the address registers do it."""
        inputs, types = self.get(op.operands), [result.type for result in op.results]
        varying = [value for value in inputs if isinstance(value, Value) and value in self.varying]
        regular = self.irregular.isdisjoint(varying)
        linear = op.name in _LINEAR or (op.name in _SCALING and varying in ([inputs[0]], [inputs[-1]]))
        if op.name in _ACCESSES:
            instruction = "scalar_" + op.name
        elif not varying or op.name in _RETYPING or (regular and linear):
            instruction = ""
        elif op.name in ("mul", *_DIVIDING) and not (isinstance(inputs[-1], int) and inputs[-1].bit_count() == 1):
            # Dividing by a constant is a multiplication.
            instruction = "scalar_multiply" if op.name == "mul" or isinstance(inputs[-1], int) else "scalar_divide"
        else:
            instruction = "scalar"
        attrs = {**op.attrs, "instruction": instruction, "types": tuple(types)}
        results = self.builder.add(op.name, inputs, attrs, types)
        self.varying.update(results if varying or instruction else ())
        self.irregular.update(results if instruction or not regular else ())
        self.folded.update(results if not instruction and self.are_folded(inputs) else ())
        return results

    def are_folded(self, scalars: Sequence[Any]) -> bool:
        """Whether all are constants, and some only through unrolling."""
        unknown = {x for x in scalars if isinstance(x, Value) and x.const is None}
        return bool(unknown) and unknown <= self.folded

    def copies_in(self, op: Op, values: Sequence[Value]) -> list[Value]:
        """The inputs that `values` give to the phis of `op`. An undefined one has no type."""
        sources: list[Value] = []
        for result, value in zip(op.results, values, strict=True):
            if value.op is not None and value.op.name == "undefined":
                sources += [self.builder.value(None) for _ in self.register_types(result)]
            elif isinstance(source := self.get(value), Wide):
                sources += source.parts(self.plan.of(result))
            else:
                sources.append(self.builder.operand(source))
        self.builder.line = op.line
        for _ in range(2):  # A parallel copy: all are read before any is written.
            sources = [x if x.const is not None or x.type is None else self.builder.copy(x) for x in sources]
        return sources

    def copies_out(self, op: Op, lowered: Op, *, folded: bool = False) -> tuple[list[Value], list[Any]]:
        """New phi outputs for `lowered`, and the lowered value of each result of `op`, held in copies of them."""
        self.builder.line = op.line
        outputs, values = [], []
        for result in op.results:
            registers = [self.builder.value(t, lowered) for t in self.register_types(result)]
            copies = list(map(self.builder.copy, registers))
            if folded:
                self.folded.update(copies)
            elif file_of(result) == "s":
                self.varying.update(copies)
                self.irregular.update(copies)
            outputs += registers
            values.append(self.bind(result, copies))
        return outputs, values

    def scalars(self, values: Sequence[Value]) -> list[Value]:
        return list(map(self.builder.operand, self.get(values)))

    def close(self, op: Op, lowered: Op, *, folded: bool = False) -> Sequence[Any]:
        self.builder.blocks[-1].ops.append(lowered)
        outputs, values = self.copies_out(op, lowered, folded=folded)
        lowered.results = tuple(outputs)
        return values

    def loop(self, op: Op) -> Sequence[Any]:
        """The body of a `while` may use the values of its test."""
        phis, body = op.phis, Block()
        lowered = Op(op.name, tuple(self.copies_in(op, [phi[2] for phi in phis])), {"kind": _loop_kind(op)}, op.line)
        if lowered.attrs["kind"] == "hardware":
            lowered.attrs["trips"] = op.operands[1].const
        with self.builder.within(lowered, body):
            body.args, values = self.copies_out(op, lowered)
            self.values.update(zip((phi[1] for phi in phis), values, strict=True))
            if op.name == "for":
                index = op.regions[0].args[0]
                self.values[index] = counter = self.builder.value(index.type, lowered)
                is_unrolled = op.attrs.get("unroll") and all(bound.const is not None for bound in op.conditions)
                (self.folded if is_unrolled else self.varying).add(counter)
                body.args.insert(0, counter)
                lowered.operands, lowered.regions = (*self.scalars(op.conditions), *lowered.operands), (body,)
            else:
                self.block(op.regions[0])
                lowered.regions, body.ops = (Block(body.args, body.ops, self.scalars(op.conditions)), body), []
            self.block(op.regions[-1])
            body.results = self.copies_in(op, op.regions[-1].results)
        return self.close(op, lowered)

    def branch(self, op: Op) -> Sequence[Any]:
        """A branch needs no jump when its condition is constant or its arms only choose scalars."""
        lowered = Op("if", tuple(self.scalars(op.conditions)), {}, op.line, regions=(Block(), Block()))
        for arm, region in zip(lowered.regions, op.regions, strict=True):
            with self.builder.within(lowered, arm):
                self.block(region)
                arm.results = self.copies_in(op, region.results)
        work = (inner for arm in lowered.regions for inner in instructions(arm))
        needed = any(inner.name in _ACCESSES or not mnemonic(inner).startswith("scalar") for inner in work)
        is_known = lowered.operands[0].const is not None or self.are_folded(lowered.operands)
        lowered.attrs["kind"] = "software" if needed and not is_known else "inline"
        chosen = [value for arm in lowered.regions for value in arm.results if value.const is None]
        return self.close(op, lowered, folded=not chosen and self.are_folded(lowered.operands))


def _loop_kind(op: Op) -> str:
    """The best that the loop's bounds allow. Only a constant count from 0 in steps of 1 gets a hardware counter."""
    bounds = [value.const for value in op.operands[:3]]
    if op.name == "while" or None in bounds:
        return "software"
    start, stop, step = bounds
    if stop - start <= step:
        return "inline"
    return "hardware" if start == 0 and step == 1 and stop <= HARDWARE_LOOP_TRIPS else "software"


def _demote_loops(block: Block) -> float:
    """Make software loops of those that hold a jump or nest too deep. Returns the depth; a jump makes it infinite."""
    levels = 0.0
    for op in (op for op in block.ops if op.regions):
        inside = max(map(_demote_loops, op.regions))
        if op.attrs["kind"] == "hardware":
            inside += 1
            op.attrs["kind"] = "hardware" if inside <= HARDWARE_LOOP_DEPTH else "software"
        levels = max(levels, float("inf") if op.attrs["kind"] == "software" else inside)
    return levels


def lower(scope: Op, target: Target = Target.ASSEMBLER) -> Block:
    """The physical code of the vector function `scope`."""
    lowering = _Lowering(scope.regions[0], target)
    lowering.block(scope.regions[0])
    body = lowering.builder.blocks[0]
    for op in remove_dead_code(body, has_effect):
        op.attrs["kind"] = "inline"
    if target is Target.ASSEMBLER:
        _demote_loops(body)
    return body
