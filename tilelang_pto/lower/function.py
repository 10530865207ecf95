"""Turns one vector function of a traced program into physical code on virtual registers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tilelang_pto.isa import MaskType, VType
from tilelang_pto.lower import expand
from tilelang_pto.lower.code import (
    Branch,
    Builder,
    Loop,
    Node,
    Register,
    blocks_of,
    instructions,
    move,
    remove_dead_code,
)
from tilelang_pto.lower.layouts import LayoutPlan, merges
from tilelang_pto.lower.values import Call, Wide, held
from tilelang_pto.mir.program import Block, Op, Value

HARDWARE_LOOP_DEPTH = 4
HARDWARE_LOOP_TRIPS = 2**15 - 1

_RETYPING = ("cast", "bitcast", "castptr")
_LINEAR = ("add", "sub", "neg", "addptr")
_SCALING = ("mul", "shl")
_DIVIDING = ("div", "floordiv", "ceildiv", "rem")
_SCALAR_ACCESSES = {"load": ("scalar_load", "s"), "store": ("scalar_store", "")}


def _file(value: Value) -> str:
    return "v" if isinstance(value.type, VType) else "p" if isinstance(value.type, MaskType) else "s"


class _Lowering:
    """Values become constants, registers or `Wide`s. A scalar from outside is a register that nothing writes."""

    def __init__(self, scope: Op) -> None:
        self.plan = LayoutPlan(scope.regions[0])
        self.builder = Builder()
        self.values: dict[Value, Any] = {}
        self.varying: set[Register] = set()  # scalars that change within a launch
        self.irregular: set[Register] = set()  # those of them that are not linear in the loop counters

    def get(self, value: Any) -> Any:
        if not isinstance(value, Value):
            return tuple(map(self.get, value)) if isinstance(value, list | tuple) else value
        if value.const is not None:
            return value.const
        if value not in self.values:
            self.values[value] = self.bind(value, self.fresh(value, depth=0))
        return self.values[value]

    def fresh(self, value: Value, depth: int) -> list[Register]:
        count = self.plan.of(value).registers(value.type.lanes) if isinstance(value.type, VType | MaskType) else 1
        return [Register(_file(value), depth) for _ in range(count)]

    def bind(self, value: Value, registers: list[Register]) -> Any:
        if isinstance(value.type, VType | MaskType):
            dtype = getattr(value.type, "dtype", None)
            return held(self.builder, registers, value.type.lanes, dtype, self.plan.of(value))
        return registers[0]

    def block(self, block: Block) -> None:
        for op in block.ops:
            self.builder.line = op.line
            if op.name.startswith("vmi."):
                results = self.logical(op)
            elif op.name.startswith("simd."):
                results = self.physical(op)
            elif op.name in ("for", "while"):
                results = self.loop(op)
            elif op.name == "if":
                results = self.branch(op)
            elif op.name == "mem_bar":
                results = self.builder.emit("mem_bar", "", gives="", mode=op.attrs["kind"])
            elif op.name == "undefined":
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
        return expand(Call(self.builder, name, self.get(operands), keywords, types, self.plan.of(op)))

    def physical(self, op: Op) -> Sequence[Any]:
        """A call on physical registers is the one instruction that it names."""
        name = re.sub(r"_b(8|16|32)$", "", op.bare_name)
        inputs = [self.get(value) for value in (*op.operands, *op.attrs.values())]
        inputs = [
            value.parts(value.layout)[0] if isinstance(value, Wide) and value.layout else value for value in inputs
        ]
        vectors = [value.type.dtype for value in (*op.inputs, *op.results) if isinstance(value.type, VType)]
        dtype = f"{vectors[0]}>{vectors[-1]}" if name == "vcvt" else vectors[0] if vectors else op.bare_name
        mode = str(op.attrs.get("dist", ""))
        if name == "vdup" and not isinstance(op.operands[0].type, VType):
            mode = "scalar"
        if name in ("vbitcast", "pbitcast"):
            registers = inputs[:1]
        else:
            registers = self.builder.emit(name, dtype, *inputs, gives="".join(map(_file, op.results)), mode=mode)
        return [self.bind(value, [register]) for value, register in zip(op.results, registers, strict=True)]

    def scalar(self, op: Op) -> Sequence[Any]:
        """Arithmetic on launch arguments, or linear in the loop counters, is free: the address registers do it."""
        inputs = self.get(op.operands)
        if op.name in _SCALAR_ACCESSES:
            name, gives = _SCALAR_ACCESSES[op.name]
            results = self.builder.emit(name, "", *inputs, gives=gives)
            self.varying.update(results)
            self.irregular.update(results)
            return results
        varying = [value for value in inputs if isinstance(value, Register) and value in self.varying]
        regular = self.irregular.isdisjoint(varying)
        linear = op.name in _LINEAR or (op.name in _SCALING and varying in ([inputs[0]], [inputs[-1]]))
        identity = (*inputs, op.name, str(op.attrs), *(result.type for result in op.results))
        if not varying or op.name in _RETYPING or (regular and linear):
            result = self.builder.address(op.name, *identity)
        else:
            by_shift = isinstance(inputs[-1], int) and inputs[-1].bit_count() == 1
            name = "scalar"
            if op.name in ("mul", *_DIVIDING) and not by_shift:  # dividing by a constant is a multiplication
                name = "scalar_multiply" if op.name == "mul" or isinstance(inputs[-1], int) else "scalar_divide"
            result, regular = self.builder.one(name, "", *identity, gives="s"), False
        if varying:
            self.varying.add(result)
        if not regular:
            self.irregular.add(result)
        return [result] * len(op.results)

    def variables(self, op: Op) -> list[list[Register]]:
        """The registers through which a loop or a branch passes its results."""
        registers = [self.fresh(result, self.builder.register("s").depth) for result in op.results]
        for result, (first, *_) in zip(op.results, registers, strict=True):
            if _file(result) == "s":
                self.varying.add(first)
                self.irregular.add(first)
        return registers

    def assign(self, op: Op, variables: list[list[Register]], values: Sequence[Value]) -> None:
        """Copy all values at once, by way of temporaries, since one may be another's old contents."""
        copies: list[tuple[Register, Register]] = []
        for result, targets, value in zip(op.results, variables, values, strict=True):
            if value.op is None or value.op.name != "undefined":
                source = self.get(value)
                sources = source.parts(self.plan.of(result)) if isinstance(source, Wide) else [source]
                copies += [pair for pair in zip(targets, sources, strict=True) if isinstance(pair[1], Register)]
        between = [self.builder.register(target.file) for target, _ in copies]
        self.builder.nodes.extend(
            move(step, source, op.line) for step, (_, source) in zip(between, copies, strict=True)
        )
        self.builder.nodes.extend(
            move(target, step, op.line) for step, (target, _) in zip(between, copies, strict=True)
        )

    def read(self, op: Op, variables: list[list[Register]]) -> list[Any]:
        """What the variables hold now, in registers that nothing writes again."""
        values = []
        for result, sources, copies in zip(op.results, variables, self.variables(op), strict=True):
            self.builder.nodes.extend(move(*pair, op.line) for pair in zip(copies, sources, strict=True))
            values.append(self.bind(result, copies))
        return values

    def scalars(self, values: Sequence[Value]) -> list[Register]:
        return [value for value in self.get(values) if isinstance(value, Register)]

    def loop(self, op: Op) -> Sequence[Any]:
        carried = merges(op)
        variables, body, test = self.variables(op), op.regions[-1], None
        self.assign(op, variables, [variable[2] for variable in carried])
        with self.builder.block(is_loop=True) as nodes:
            self.values.update(zip((variable[1] for variable in carried), self.read(op, variables), strict=True))
            if op.name == "for":
                self.values[body.args[0]] = counter = self.builder.register("s")
                self.varying.add(counter)
                deciding = self.scalars(op.operands[:3])
            else:
                self.block(op.regions[0])
                deciding = self.scalars(op.regions[0].results)
                test, nodes[:] = list(nodes), []
            self.block(body)
            self.assign(op, variables, body.results)
        self.builder.nodes.append(Loop(_loop_kind(op), nodes, test, deciding, op.line))
        return self.read(op, variables)

    def branch(self, op: Op) -> Sequence[Any]:
        variables, arms = self.variables(op), []
        for region in op.regions:
            with self.builder.block(is_loop=False) as nodes:
                self.block(region)
                self.assign(op, variables, region.results)
            arms.append(nodes)
        condition = self.scalars(op.operands)
        jumps = bool(condition) and any(
            not node.op.startswith("scalar") or node.op in ("scalar_load", "scalar_store")
            for arm in arms
            for node in instructions(arm)
        )
        self.builder.nodes.append(Branch(jumps, (arms[0], arms[1]), condition, op.line))
        return self.read(op, variables)


def _loop_kind(op: Op) -> str:
    """The best that the loop's bounds allow. Only a constant count from 0 in steps of 1 gets a hardware counter."""
    bounds = [value.const for value in op.operands[:3]]
    if op.name == "while" or None in bounds:
        return "software"
    start, stop, step = bounds
    if stop - start <= step:
        return "inline"
    return "hardware" if start == 0 and step == 1 and stop <= HARDWARE_LOOP_TRIPS else "software"


def _demote_loops(nodes: list[Node]) -> float:
    """Make software loops of those that hold a jump or nest too deep. Returns the levels used: all, by a jump."""
    levels = 0.0
    for node in nodes:
        if isinstance(node, Loop | Branch):
            inside = max(map(_demote_loops, blocks_of(node)))
            if isinstance(node, Loop) and node.kind == "hardware":
                inside += 1
                node.kind = "hardware" if inside <= HARDWARE_LOOP_DEPTH else "software"
            jumps = node.jumps if isinstance(node, Branch) else node.kind == "software"
            levels = max(levels, float("inf") if jumps else inside)
    return levels


def lower(scope: Op) -> list[Node]:
    """The physical code of the vector function `scope`, as the assembler leaves it."""
    lowering = _Lowering(scope)
    lowering.block(scope.regions[0])
    nodes = lowering.builder.nodes
    remove_dead_code(nodes)
    _demote_loops(nodes)
    return nodes
