"""Follows TileLang's lowered host function, to learn which kernels a call launches and with what."""

from __future__ import annotations

import ast
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from tilelang import tvm

from ..tir import nodes
from . import arrays
from .signature import Signature, Values
from .tir import evaluate

tirx = tvm.tirx

# Fields of tvm_struct_get.
_TENSOR_DATA, _ARGUMENT_VALUE = 1, 15


@dataclasses.dataclass(frozen=True)
class Launch:
    """One launch of the PTODSL function `entry`. `args` has its parameter names, in its order."""

    entry: str
    args: dict[str, Any]
    grid: int


class Host:
    """The host side of one compiled kernel."""

    def __init__(self, signature: Signature, host_mod: tvm.IRModule, device_mod: tvm.IRModule, source: str) -> None:
        self._kernels = {str(func.attrs["global_symbol"]): func for func in device_mod.functions.values()}
        self._parameters = {
            node.name: [arg.arg for arg in node.args.args]
            for node in ast.parse(source).body
            if isinstance(node, ast.FunctionDef)
        }
        # Before its compute scope the host only unpacks and checks the arguments, which `Signature` does for us.
        notes = [note for func in host_mod.functions.values() for note in nodes(func, tirx.AttrStmt)]
        self._scopes = [note.body for note in notes if note.attr_key == "compute_scope"]
        self._names = signature.names | {
            var: signature.parameters[position].name
            for func in host_mod.functions.values()
            for var, position in _unpacked_arguments(func).items()
        }

    def launches(self, values: Values) -> list[Launch]:
        """The launches of a call whose checked arguments are `values`, in order."""
        flat = {name: arrays.flat_memory(v) if isinstance(v, np.ndarray) else v for name, v in values.items()}
        scope = {var: flat[name] for var, name in self._names.items()}
        return [launch for body in self._scopes for launch in self._follow(body, scope)]

    def idle_launch(self) -> Launch:
        """A launch on no cores."""
        entry, kernel = next(iter(self._kernels.items()))
        args = [
            np.empty(0, arrays.numpy_dtype(str(var.type_annotation.element_type.dtype))) if var.dtype == "handle" else 0
            for var in kernel.params
        ]
        return Launch(entry, dict(zip(self._parameters[entry], args, strict=True)), 0)

    def _follow(self, stmt: Any, values: dict[Any, Any]) -> Iterator[Launch]:
        if isinstance(stmt, tirx.SeqStmt):
            for child in stmt.seq:
                yield from self._follow(child, values)
        elif isinstance(stmt, tirx.AttrStmt):
            yield from self._follow(stmt.body, values)
        elif isinstance(stmt, tirx.IfThenElse):
            taken = stmt.then_case if evaluate(stmt.condition, values) else stmt.else_case
            if taken is not None:
                yield from self._follow(taken, values)
        elif isinstance(stmt, tirx.For):
            first = evaluate(stmt.min, values)
            for index in range(first, first + evaluate(stmt.extent, values)):
                yield from self._follow(stmt.body, {**values, stmt.loop_var: index})
        elif isinstance(stmt, tirx.Bind):
            values[stmt.var] = evaluate(stmt.value, values)
        elif isinstance(stmt, tirx.AllocBuffer):
            shape = tuple(evaluate(size, values) for size in stmt.buffer.shape)
            values[stmt.buffer.data] = arrays.unwritten(shape, arrays.numpy_dtype(str(stmt.buffer.dtype)))
        elif isinstance(stmt, tirx.AssertStmt):
            if not evaluate(stmt.condition, values):
                raise ValueError(f"the arguments break the kernel's assertion `{stmt.condition}`")
        elif isinstance(stmt, tirx.Evaluate) and _callee(stmt.value) in self._kernels:
            yield self._launch(_callee(stmt.value), [evaluate(arg, values) for arg in stmt.value.args[1:]])
        elif not (isinstance(stmt, tirx.DeclBuffer) or isinstance(getattr(stmt, "value", None), tirx.IntImm)):
            raise NotImplementedError(f"the simulator runs only kernel launches on the host, not `{stmt}`")

    def _launch(self, entry: str, args: list[Any]) -> Launch:
        names = self._parameters[entry]
        settings = zip(self._kernels[entry].attrs["tirx.kernel_launch_params"], args[len(names) :], strict=True)
        grid = math.prod(value for tag, value in settings if tag.startswith("blockIdx."))
        return Launch(entry, dict(zip(names, args, strict=False)), grid)


def _unpacked_arguments(func: tvm.tirx.PrimFunc) -> dict[Any, int]:
    """For each variable that holds a scalar argument, a tensor or its data, the argument's position."""
    packed_args = func.params[1]
    positions: dict[Any, int] = {}
    for bind in nodes(func, tirx.Bind):
        for call in nodes(bind.value, tirx.Call):
            if call.op.name == "tirx.tvm_struct_get":
                struct, index, field = call.args
                if struct.same_as(packed_args) and field.value == _ARGUMENT_VALUE:
                    positions[bind.var] = index.value
                elif struct in positions and field.value == _TENSOR_DATA:
                    positions[bind.var] = positions[struct]
    return positions


def _callee(expr: Any) -> str:
    return expr.args[0].value if isinstance(expr, tirx.Call) and expr.op.name == "tirx.tvm_call_packed" else ""
