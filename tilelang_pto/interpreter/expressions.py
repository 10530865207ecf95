"""TIR expressions, variables and buffers, translated into closures over `Lanes`."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tilelang import tvm

from tilelang_pto import tir
from tilelang_pto.interpreter import casts, numerics
from tilelang_pto.interpreter.lanes import Expression, Fault, Lanes, Slot, Value
from tilelang_pto.interpreter.memory import Storage, Use, View
from tilelang_pto.interpreter.numerics import BOOL, dtype_of
from tilelang_pto.tir import tirx

ELEMENT = Slot("element")
"""The position within a slice, in a store such as `y[0:4] = x[4:8]`."""

_LEAVES = (tirx.IntImm, tirx.FloatImm, tirx.Var)
_PLAIN_CALLS = (*numerics.OPERATIONS, "if_then_else", "reinterpret")


@dataclasses.dataclass(frozen=True)
class Access:
    """One mention of a buffer. `indices` is None when it covers a region or goes through a pointer."""

    view: View
    indices: Any
    use: Use

    @property
    def writes(self) -> bool:
        return self.use != Use.READ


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
        self.in_threads = False
        """Whether this is `T.SimtVF` code, which reaches global memory with no DMA."""
        self._intrinsics = intrinsics
        self._slots: dict[Any, Slot] = {}
        self._views: dict[Any, View] = {}
        self.storages: dict[Any, Storage] = {}
        self._computed: dict[Any, Slot] = {}
        """The parts of the current expression that have their value by the time the next part runs."""

    def declare(self, var: Any) -> Slot:
        return self._slots.setdefault(var, Slot(var.name))

    def is_declared(self, var: Any) -> bool:
        return var in self._slots or var in self.inlined or var in self.storages

    def view(self, buffer: Any) -> View:
        if buffer.data in self.inlined:
            raise Fault(f"the reference interpreter cannot follow the address that {buffer.name} is made from")
        if buffer not in self._views:
            dtype, width = numerics.vector_type(str(buffer.dtype))
            held = numerics.widened(dtype) if buffer.data in self.reducers else dtype
            storage = self.storages.setdefault(buffer.data, Storage())
            with self._given({}):  # A view outlives the expression that first mentions it.
                shape, strides = self.each(buffer.shape), self.each(buffer.strides)
            self._views[buffer] = View(buffer.name, buffer.scope(), dtype, held, width, shape, strides, storage)
        return self._views[buffer]

    def access(self, buffer: Any, indices: Any = None, use: Use = Use.READ) -> View:
        """The view of `buffer`, with a record that lets enclosing loops see what their bodies touch."""
        view = self.view(buffer)
        self.accesses.append(Access(view, indices, use))
        return view

    def element(self, node: Any, use: Use = Use.READ) -> tuple[View, Expression]:
        """The buffer of a load or store, and its checked element offsets."""
        view, indices = self.access(node.buffer, node.indices, use), self.indices(node.buffer, node.indices)
        return view, lambda lanes: view.offsets(lanes, [index(lanes) for index in indices])

    def indices(self, buffer: Any, nodes: Any) -> list[Expression]:
        """In TileLang an index that is negative by its very form, as in `x[-1 - i]`, counts from the end."""
        return self.each(
            index + size if index.dtype.lanes == 1 and self.ranges.const_int_bound(index).max_value < 0 else index
            for index, size in zip(nodes, buffer.shape, strict=True)
        )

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

    def __call__(self, root: Any) -> Expression:
        """Parts run in a row, each once however many share it. Only the arms of a choice make this recurse."""
        if root in self._computed:
            return operator.itemgetter(self._computed[root])
        steps = []
        with self._given(dict(self._computed)):
            for part in self._parts(root):
                steps.append((Slot("part"), self._translate(part)))
                self._computed[part] = steps[-1][0]
        *steps, (_, last) = steps

        def run(lanes: Lanes) -> Value:
            lanes = lanes.scope()
            for slot, step in steps:
                lanes[slot] = step(lanes)
            return last(lanes)

        return run if steps else last

    @contextlib.contextmanager
    def _given(self, computed: dict[Any, Slot]) -> Iterator[None]:
        outer, self._computed = self._computed, computed
        yield
        self._computed = outer

    def _parts(self, root: Any) -> Iterator[Any]:
        """What `root` always evaluates and is not computed yet, operands first. Numbers and names are left out."""
        stack = [(root, False)]
        while stack:
            node, has_operands = stack.pop()
            if has_operands:
                yield node
            elif node not in self._computed:
                stack.append((node, True))
                stack += [(part, False) for part in reversed(_operands(node)) if not isinstance(part, _LEAVES)]

    def _translate(self, node: Any) -> Expression:
        name = _function(node) if isinstance(node, tirx.Call) else type(node).__name__
        if isinstance(node, tirx.Call) and name in _PLAIN_CALLS:
            casts.check_attributes(node, f"T.{name}")
        if name in numerics.OPERATIONS:
            return self._operation(name, node)
        match node:
            case tirx.IntImm():
                return constant(np.array(node.value).astype(dtype_of(node))[()])
            case tirx.FloatImm():
                return constant(numerics.cast(np.float64(node.value), dtype_of(node), saturate=False))
            case tirx.Var():
                return self._variable(node)
            case tirx.BufferLoad():
                view, offsets = self.element(node)
                return lambda lanes: view.read(lanes, offsets(lanes))
            case tirx.Cast():
                return casts.translate(self, node)
            case tirx.Select():
                return _choice(self(node.condition), self(node.true_value), self(node.false_value), dtype_of(node))
            case tirx.Call() if name == "if_then_else":
                return _choice(self(node.args[0]), self(node.args[1]), self(node.args[2]), dtype_of(node))
            case tirx.And():
                return _choice(self(node.a), self(node.b), constant(np.False_), BOOL)
            case tirx.Or():
                return _choice(self(node.a), constant(np.True_), self(node.b), BOOL)
            case tirx.Let():
                self.inlined[node.var] = node.value
                return self(node.body)
            case tirx.Broadcast():
                return self(node.value)
            case tirx.Ramp():
                base, stride = self(node.base), self(node.stride)
                return lambda lanes: base(lanes) + stride(lanes) * lanes[ELEMENT]
            case tirx.Call() if name == "infinity":
                return constant(numerics.cast(np.float32("inf"), dtype_of(node), saturate=False))
            case tirx.Call() if name == "large_uint_imm":
                return constant(np.uint64(int(node.args[1]) << 32 | int(node.args[0])))
            case tirx.Call() if name == "reinterpret":
                value, dtype = self(node.args[0]), dtype_of(node)
                return lambda lanes: np.asarray(value(lanes)).view(dtype)
            case tirx.Call():
                return self._intrinsics(self, node)
        raise Fault(f"the reference interpreter does not know the expression {name}")

    def _variable(self, var: Any) -> Expression:
        if var in self.inlined:
            return self(self.inlined[var])
        slot = self.declare(var)
        self.used.append(slot)
        return lambda lanes: lanes[slot]

    def _operation(self, name: str, node: Any) -> Expression:
        operands, dtype = self.each(_operands(node)), dtype_of(node)
        needs_divisor = name in numerics.DIVISIONS and not numerics.is_float(dtype)

        def run(lanes: Lanes) -> Value:
            values = [operand(lanes) for operand in operands]
            if needs_divisor and not values[1].all():
                raise lanes.fault("integer division by zero", values[1] == 0)
            return numerics.apply(name, dtype, *values)

        return run


def _function(call: Any) -> str:
    """The name of a call, without the namespace if that is TVM's or TileLang's own."""
    namespace, _, name = call.op.name.rpartition(".")
    return name if namespace in ("tirx", "tl") else call.op.name


def _operands(node: Any) -> list[Any]:
    """The operands that every lane evaluates. Those of an intrinsic may not be values, so they are left to it."""
    if isinstance(node, tirx.Let) or isinstance(node, tirx.Call) and _function(node) not in _PLAIN_CALLS:
        return []
    if isinstance(node, tirx.Select):
        return [node.condition]
    return [part for part, guard in tir.operands(node) if guard is None]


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
