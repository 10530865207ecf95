"""Reads TIR expressions into the value graph."""

from __future__ import annotations

import functools
import math
from typing import Any

from tilelang import tvm

from tilelang_pto.arith.formulas import COMPARE, FALSE, TRUE, Formula, choose, equal
from tilelang_pto.arith.terms import ARITHMETIC, ZERO, Var, constant, manageable
from tilelang_pto.tir import UB_SCOPES, call_name, in_ub, tirx
from tilelang_pto.tir.terms import TIR_NAMES
from tilelang_pto.tir.ub_buffers import Buffer, bits, identity, pointer_buffer
from tilelang_pto.transform.barriers import instructions
from tilelang_pto.transform.barriers.builder import Builder, Place, Shape
from tilelang_pto.transform.barriers.lanes import Edge, Value
from tilelang_pto.transform.barriers.model import LANE, Block, Kind

Register = tuple[int, int]
"""The identity of a local array, and an index into it."""
_LOGIC = {name: name.lower() for name in ("And", "Or", "Not")} | {
    f"tirx.bitwise_{name}": name for name in ("and", "or", "xor", "not")
}
_INSTRUCTIONS = ("tl.vmi.", "tl.simd.")
_INDEXED = ("tl.vmi.vgather", "tl.vmi.vscatter")


def _bound_by_pointer(call: Any, pointer: Value) -> None:
    """TileLang gives a gather or a scatter a pointer that spans its buffer, which serves if there is no record."""
    if pointer.buffer is None and isinstance(call, tirx.Call) and isinstance(call.args[3], tirx.IntImm):
        if pointer.term is not None and math.isfinite(pointer.term.hi - pointer.term.lo):
            stop = int(pointer.term.hi) + call.args[3].value * pointer.width
            pointer.buffer = Buffer("UB", int(pointer.term.lo), stop)


@functools.cache
def shape_of(dtype: str) -> Shape:
    """Packed 4-bit floats count in pairs, as PTODSL counts them."""
    parsed = tvm.DataType(dtype or "bool")
    signed = dtype.startswith("int") if dtype.startswith(("int", "uint")) else None
    if parsed.bits == 4:
        return Shape(max(parsed.lanes // 2, 1), 1)
    return Shape(parsed.lanes, max(parsed.bits // 8, 1), signed)


class Expressions:
    """Holds what the names and the local arrays stand for at the statement being read."""

    def __init__(self, buffers: dict[int, Buffer | None]) -> None:
        self.builder = Builder()
        self.names: dict[int, Any] = {}
        self.registers: dict[Register, Value] = {}
        self.arrays: dict[int, Any] = {}
        """The local arrays, by the identity of their storage."""
        self._buffers = buffers

    def unknown(self, dtype: str, inputs: list[Value], block: Block | None = None) -> Value:
        return self.symbolize(self.builder.mixing(shape_of(dtype), inputs), dtype, block)

    def symbolize(self, value: Value, dtype: str, block: Block | None = None) -> Value:
        """Give an unknown scalar integer or boolean a variable, so that its uses agree with each other."""
        shape = shape_of(dtype)
        value.is_mask = dtype.startswith("bool")
        if dtype == "bool" and value.may != value.must:
            value.may = value.must = equal(self.builder.declare(Var(0, 1, runtime=True), block), 1)
        elif shape.lanes == 1 and shape.signed is not None and (value.term is None or not manageable(value.term)):
            value.term = self.builder.data(shape, block)
        return value

    def read(self, expr: Any) -> Any:
        """A `Value`, or a pair of them, or None for a call without a result."""
        kind, dtype = type(expr).__name__, str(expr.dtype)
        builder = self.builder
        match kind:
            case "Var" | "SizeVar":
                if identity(expr) not in self.names:
                    self.names[identity(expr)] = self.unknown(dtype, [], builder.body)
                return self.names[identity(expr)]
            case "IntImm":
                truth = TRUE if expr.value else FALSE
                return Value(builder.block, term=constant(expr.value), may=truth, must=truth, is_mask=dtype == "bool")
            case "FloatImm" | "StringImm":
                return Value(builder.block)
            case "BufferLoad":
                return self._load(expr, dtype)
            case "Call":
                return self._call(expr, dtype)
            case "And" | "Or" if dtype == "bool":
                return self._short_circuit(kind, expr)
            case "Let":
                self.names[identity(expr.var)] = self.read(expr.value)
                return self.read(expr.body)
        fields = ("condition", "true_value", "false_value", "value", "a", "b", "base", "stride")
        operands = [self.read(getattr(expr, field)) for field in fields if hasattr(expr, field)]
        operands += [self.read(vector) for vector in (expr.vectors if kind == "Shuffle" else ())]
        return self._operation(kind, dtype, operands)

    def _only_if(self, condition: Formula, expr: Any) -> tuple[Value, int]:
        """An operand that is evaluated only where `condition` holds, and the bits of the loads in it."""
        builder = self.builder
        outer, earlier = builder.evaluated, builder.block.bits
        builder.evaluated = outer & condition
        value = self.read(expr)
        builder.evaluated = outer
        return value, builder.block.bits & ~earlier

    def _short_circuit(self, name: str, expr: Any) -> Value:
        """The result is one operand or the other. A branch picks it, and a branch orders nothing."""
        first = self.read(expr.a)
        second, loads = self._only_if(first.may if name == "And" else ~first.must, expr.b)
        value = self._operation(name, "bool", [first, second])
        value.deps = (second.deps[0] & (first.deps[0] | loads),)
        return value

    def _if_then_else(self, call: Any, dtype: str) -> Value:
        """The result waits only for the arm that is taken."""
        test = self.read(call.args[0])
        (a, in_a), (b, in_b) = self._only_if(test.may, call.args[1]), self._only_if(~test.must, call.args[2])
        value = self._operation("Select", dtype, [test, a, b])
        sure = [x & y | x & in_a | y & in_b for x, y in zip(a.deps, b.deps, strict=False)]
        value.deps = tuple(sure) if len(sure) == len(value.deps) else (0,) * len(value.deps)
        return value

    def _operation(self, name: str, dtype: str, operands: list[Value]) -> Value:
        """One of TIR's own operations, which are nearly always scalar here."""
        builder, shape = self.builder, shape_of(dtype)
        terms: list[Any] = [operand.term for operand in operands]
        known = all(term is not None for term in terms)
        if name == "Ramp" and known:
            return builder.lanewise(shape, operands, term=terms[0] + terms[1] * LANE.term)
        if shape.lanes > 1:
            return self.unknown(dtype, operands)
        if dtype == "bool" and name in _LOGIC:
            when, facts = instructions.logic(_LOGIC[name], operands)
            return self.symbolize(builder.value(shape, map(Edge, operands, when), **facts), dtype)
        value = builder.lanewise(shape, operands)
        if name.lower() in COMPARE and known:
            value.may = value.must = COMPARE[name.lower()](*terms)
        elif name == "Select" and terms[1] is not None and terms[2] is not None:
            value.term = choose(operands[0].must, terms[1], terms[2])
        elif name in ("Cast", "tirx.likely") and operands[0].is_mask:
            value.may = value.must = operands[0].must
            value.term = choose(value.must, constant(1), ZERO)
        elif name in ("Cast", "tirx.reinterpret") and known:
            value.term = shape.fit(terms[0])
        elif name in TIR_NAMES and known:
            term = ARITHMETIC[TIR_NAMES[name]](*terms)
            value.term = term if shape.signed and shape.width >= 4 else shape.fit(term)
        return self.symbolize(value, dtype)

    def truth(self, expr: Any) -> Any:
        value = self.read(expr)
        return value.must if value.is_mask else ~equal(value.term, 0)

    def _call(self, call: Any, dtype: str) -> Any:
        name, args = call_name(call), list(call.args)
        if name == "tirx.tvm_access_ptr":
            return self._pointer(call)
        if name == "tirx.reinterpret" and shape_of(dtype).lanes > 1:
            source = self.read(args[0])
            return instructions.read(self.builder, "tl.vmi.vinterpret_cast", shape_of(dtype), False, [source], {})
        if name == "tirx.reinterpret" and shape_of(dtype).signed is not None:
            source = args[0].args[0] if call_name(args[0]) == name else args[0]  # A pair only hides a value from TVM.
            return self._operation(name, dtype, [self.read(source)])
        if name == "tirx.if_then_else":
            return self._if_then_else(call, dtype)
        if name == "tirx.address_of" and in_ub(args[0].buffer):
            return self._element(args[0].buffer, self.read(args[0].indices[0])).pointer
        if name.endswith(".pair_get"):
            pair = self.read(args[0])
            value = pair[args[1].value] if isinstance(pair, tuple) else pair
            typed = value is not pair and value.is_mask == dtype.startswith("bool")  # A carry has its sum's type.
            return value if typed else self.unknown(dtype, [value])
        target = self.written_register(call)
        values = [self._argument(arg) for arg in args[bool(target) :]]
        if name in _INDEXED:
            _bound_by_pointer(*next(pair for pair in zip(args, values, strict=True) if pair[1].in_ub))
        if target:
            return self._update(name, target, values)
        if not name.startswith(_INSTRUCTIONS):
            return self._foreign(name, dtype, [value for value in values if isinstance(value, Value)])
        keywords = {str(key): self._argument(value) for key, value in (call.annotations or {}).items()}
        result = instructions.read(self.builder, name, shape_of(dtype), dtype.startswith("bool"), values, keywords)
        return self.symbolize(result, dtype) if isinstance(result, Value) else result

    def _argument(self, value: Any) -> Any:
        if isinstance(value, tirx.StringImm):
            return value.value
        return self.read(value) if isinstance(value, tirx.PrimExpr) else value

    def _foreign(self, name: str, dtype: str, values: list[Value]) -> Value:
        """A call that is not a vector instruction. Given a UB pointer, it may do anything anywhere in the buffer."""
        for value in values:
            self.builder.use(value)
            if value.in_ub:
                for load, store in ((Kind.LD, Kind.ST), (Kind.VLD, Kind.VST)):
                    self.builder.use(self.builder.load(load, Shape(), Place(value, None, 1)))
                    self.builder.store(store, Value(self.builder.block), Place(value, None, 1))
        return self._operation(name, dtype, values)

    def _pointer(self, call: Any) -> Value:
        element, storage, offset = list(call.args)[:3]
        index, width = self.read(offset), max(bits(element.dtype) // 8, 1)
        if getattr(storage.type_annotation, "storage_scope", "") not in UB_SCOPES:
            return self.builder.lanewise(Shape(), [index])
        term = index.term * bits(element.dtype) // 8
        return self.builder.lanewise(Shape(1, width), [index], term=term, buffer=pointer_buffer(call), in_ub=True)

    def _element(self, buffer: Any, index: Value) -> Place:
        """The place of a `BufferLoad` or a `BufferStore` on UB. A vector index gives each lane its own."""
        width = max(bits(buffer.dtype) // 8, 1)
        term = index.term and index.term * bits(buffer.dtype) // 8
        owner = self._buffers.get(identity(buffer))
        self.builder.use(index)
        return Place(self.builder.lanewise(Shape(1, width), [index], term=term, buffer=owner, in_ub=True), ZERO, width)

    def _load(self, load: Any, dtype: str) -> Value:
        buffer, shape = load.buffer, shape_of(dtype)
        indices = [self.read(index) for index in load.indices]
        scope = buffer.scope()
        if scope in UB_SCOPES:
            kind = Kind.LD if shape.lanes == 1 else Kind.VLD
            return self.symbolize(self.builder.load(kind, shape, self._element(buffer, indices[0])), dtype)
        if not scope.startswith("local"):
            return self.unknown(dtype, indices)
        return self._register(buffer.data, indices[0], dtype)

    def _register(self, storage: Any, index: Value, dtype: str) -> Value:
        if index.term is not None and index.term.value is not None:
            return self.register((identity(storage), index.term.value), dtype)
        for (array, _), value in self.registers.items():
            if array == identity(storage):
                self.builder.use(value)
        return self.unknown(dtype, [])

    def register(self, key: Register, dtype: str) -> Value:
        """One that the function has not assigned yet holds the same unknown value wherever it is read."""
        if key not in self.registers:
            self.registers[key] = self.unknown(dtype, [], self.builder.body)
        return self.registers[key]

    def store(self, stmt: Any) -> None:
        value, indices = self.read(stmt.value), [self.read(index) for index in stmt.indices]
        scope = stmt.buffer.scope()
        if scope in UB_SCOPES:
            self.builder.store(Kind.ST if value.lanes == 1 else Kind.VST, value, self._element(stmt.buffer, indices[0]))
        elif scope.startswith("local"):
            self._assign(stmt.buffer, indices[0], value)
        else:
            self.builder.use(value)

    def _assign(self, buffer: Any, index: Value, value: Value) -> None:
        array, dtype = identity(buffer.data), str(buffer.dtype)
        if index.term is not None and index.term.value is not None:
            self.registers[array, index.term.value] = value
            return
        self.builder.use(value)
        for slot in range(int(buffer.shape[0])):
            self.builder.use(self.register((array, slot), dtype))
            self.registers[array, slot] = self.unknown(dtype, [])

    def written_register(self, node: Any) -> tuple[Any, Any] | None:
        """The local array and the index that a store writes, or that a call such as `T.simd.vmula` updates in place."""
        if isinstance(node, tirx.BufferStore) and node.buffer.scope().startswith("local"):
            return node.buffer, node.indices[0]
        is_statement = isinstance(node, tirx.Call) and str(node.dtype) in ("", "void")
        first: Any = node.args[0] if is_statement and len(node.args) else None
        name = call_name(first)
        if name == "tirx.address_of" and first.args[0].buffer.scope().startswith("local"):
            return first.args[0].buffer, first.args[0].indices[0]
        if name == "tirx.tvm_access_ptr" and identity(first.args[1]) in self.arrays:
            return self.arrays[identity(first.args[1])], first.args[2]
        return None

    def _update(self, call: str, target: tuple[Any, Any], args: list[Any]) -> None:
        buffer, index = target[0], self.read(target[1])
        shape = shape_of(str(buffer.dtype))
        old = self._register(buffer.data, index, str(buffer.dtype))
        if call.startswith(_INSTRUCTIONS):
            new = instructions.read(self.builder, call, shape, False, args, {}, old)
        else:
            values = [value for value in args if isinstance(value, Value)]
            self._foreign(call, "void", values)
            new = self.builder.mixing(shape, [old, *values])
        self._assign(buffer, index, new)
