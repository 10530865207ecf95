"""TIR expressions, variables and buffers, translated into closures over `Lanes`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from tilelang import tvm

from tilelang_pto.interpreter import numerics
from tilelang_pto.interpreter.lanes import Expression, Fault, Lanes, Slot, Value
from tilelang_pto.interpreter.memory import Storage, View
from tilelang_pto.interpreter.numerics import BOOL, dtype_of

tirx = tvm.tirx

ELEMENT = Slot("element")
"""The position within a slice, in a store such as `y[0:4] = x[4:8]`."""


@dataclasses.dataclass(frozen=True)
class Access:
    """One mention of a buffer. `indices` is None when it covers a region or goes through a pointer."""

    view: View
    indices: Any
    writes: bool


def constant(value: Value) -> Expression:
    return lambda lanes: value


class Expressions:
    """Translates expressions. `intrinsics` translates the calls that are not plain arithmetic."""

    def __init__(self, intrinsics: Callable[[Expressions, Any], Expression]) -> None:
        self.accesses: list[Access] = []
        self.used: list[Slot] = []
        self.inlined: dict[Any, Any] = {}
        self.reducers: dict[Any, numerics.Combiner] = {}
        self.ranges = tvm.arith.Analyzer()
        self._intrinsics = intrinsics
        self._slots: dict[Any, Slot] = {}
        self._views: dict[Any, View] = {}
        self._storages: dict[Any, Storage] = {}

    def declare(self, var: Any) -> Slot:
        return self._slots.setdefault(var, Slot(var.name))

    def is_declared(self, var: Any) -> bool:
        return var in self._slots or var in self.inlined or var in self._storages

    def share_storage(self, buffer: Any, storage: Storage) -> None:
        self._storages[buffer.data] = storage

    def view(self, buffer: Any) -> View:
        if buffer not in self._views:
            dtype, width = numerics.vector_type(str(buffer.dtype))
            held = numerics.widened(dtype) if buffer.data in self.reducers else dtype
            storage = self._storages.setdefault(buffer.data, Storage())
            shape, strides = self.each(buffer.shape), self.each(buffer.strides)
            self._views[buffer] = View(buffer.name, buffer.scope(), dtype, held, width, shape, strides, storage)
        return self._views[buffer]

    def access(self, buffer: Any, indices: Any = None, writes: bool = False) -> View:
        """The view of `buffer`, with a record that lets enclosing loops see what their bodies touch."""
        view = self.view(buffer)
        self.accesses.append(Access(view, indices, writes))
        return view

    def element(self, node: Any, writes: bool = False) -> tuple[View, Expression]:
        """The buffer of a load or store, and its checked element offsets."""
        view, indices = self.access(node.buffer, node.indices, writes), self.each(self._from_start(node))
        return view, lambda lanes: view.offsets(lanes, [index(lanes) for index in indices])

    def _from_start(self, node: Any) -> list[Any]:
        """In TileLang an index that is negative by its very form, as in `x[-1 - i]`, counts from the end."""
        return [
            index + size if index.dtype.lanes == 1 and self.ranges.const_int_bound(index).max_value < 0 else index
            for index, size in zip(node.indices, node.buffer.shape, strict=True)
        ]

    def pointee(self, node: Any) -> Any:
        """The `BufferLoad` that an address operand stands for."""
        while not isinstance(node, tirx.BufferLoad):
            if isinstance(node, tirx.Var) and node in self.inlined:
                node = self.inlined[node]
            elif isinstance(node, tirx.Call) and node.op.name in ("tl.access_ptr", "tirx.address_of"):
                node = node.args[0]
            else:
                raise Fault(f"the reference interpreter cannot follow the pointer {node}")
        return node

    def each(self, nodes: Any) -> list[Expression]:
        return [self(node) for node in nodes]

    def __call__(self, node: Any) -> Expression:
        match node:
            case tirx.IntImm():
                return constant(np.array(node.value).astype(dtype_of(node))[()])
            case tirx.FloatImm():
                return constant(numerics.cast(np.float64(node.value), dtype_of(node)))
            case tirx.Var():
                return self._variable(node)
            case tirx.BufferLoad():
                view, offsets = self.element(node)
                return lambda lanes: view.read(lanes, offsets(lanes))
            case tirx.Cast():
                value, dtype = self(node.value), dtype_of(node)
                return lambda lanes: numerics.cast(value(lanes), dtype)
            case tirx.Select():
                return _choice(self(node.condition), self(node.true_value), self(node.false_value), dtype_of(node))
            case tirx.And():
                return _choice(self(node.a), self(node.b), constant(np.False_), BOOL)
            case tirx.Or():
                return _choice(self(node.a), constant(np.True_), self(node.b), BOOL)
            case tirx.Not():
                return self._operation("Not", node, [node.a])
            case tirx.Let():
                self.inlined[node.var] = node.value
                return self(node.body)
            case tirx.Broadcast():
                return self(node.value)
            case tirx.Ramp():
                base, stride = self(node.base), self(node.stride)
                return lambda lanes: base(lanes) + stride(lanes) * lanes[ELEMENT]
            case tirx.Call():
                return self._call(node)
        if type(node).__name__ not in numerics.OPERATIONS:
            raise Fault(f"the reference interpreter does not know the expression {type(node).__name__}")
        return self._operation(type(node).__name__, node, [node.a, node.b])

    def _variable(self, var: Any) -> Expression:
        if var in self.inlined:
            return self(self.inlined[var])
        slot = self.declare(var)
        self.used.append(slot)
        return lambda lanes: lanes[slot]

    def _operation(self, name: str, node: Any, arguments: Any) -> Expression:
        operands, dtype = self.each(arguments), dtype_of(node)
        needs_divisor = name in numerics.DIVISIONS and not numerics.is_float(dtype)

        def run(lanes: Lanes) -> Value:
            values = [operand(lanes) for operand in operands]
            if needs_divisor and not values[1].all():
                raise lanes.fault("integer division by zero", values[1] == 0)
            return numerics.apply(name, dtype, *values)

        return run

    def _call(self, call: Any) -> Expression:
        namespace, _, name = call.op.name.rpartition(".")
        if namespace in ("tirx", "tl") and name in numerics.OPERATIONS:
            return self._operation(name, call, call.args)
        if name == "if_then_else":
            condition, if_true, if_false = self.each(call.args)
            return _choice(condition, if_true, if_false, dtype_of(call))
        if name == "infinity":
            return constant(numerics.cast(np.float32("inf"), dtype_of(call)))
        if name == "reinterpret":
            value, dtype = self(call.args[0]), dtype_of(call)
            return lambda lanes: np.asarray(value(lanes)).view(dtype)
        return self._intrinsics(self, call)


def _choice(condition: Expression, if_true: Expression, if_false: Expression, dtype: np.dtype) -> Expression:
    """Each arm runs only in the lanes that choose it."""

    def run(lanes: Lanes) -> Value:
        chosen = condition(lanes)
        if chosen.all():
            return if_true(lanes)
        if not chosen.any():
            return if_false(lanes)
        result = np.empty(lanes.count, dtype)
        for arm, picks in ((if_true, np.flatnonzero(chosen)), (if_false, np.flatnonzero(~chosen))):
            result[picks] = arm(lanes.take(picks))
        return result

    return run
