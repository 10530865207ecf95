"""Follows TileLang's lowered host function, to learn which kernels a call launches and with what."""

from __future__ import annotations

import ast
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from tilelang import tvm

from tilelang_pto.runtime import arrays
from tilelang_pto.runtime.evaluate import evaluate
from tilelang_pto.runtime.signature import Signature, Values
from tilelang_pto.sim import SimError
from tilelang_pto.tir import call_name, children, nodes, tirx

# Fields of tvm_struct_get.
_TENSOR_DATA, _ARGUMENT_VALUE = 1, 15
_MOST_LAUNCHES = 50_000


class ArgumentError(ValueError):
    """The host code stops at the arguments of this call."""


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
        scope = {var: flat[name] for var, name in self._names.items() if name in flat}
        found = (launch for body in self._scopes for launch in self._follow(body, scope))
        launches = list(itertools.islice(found, _MOST_LAUNCHES + 1))
        if len(launches) > _MOST_LAUNCHES:
            raise SimError(f"this call is past the limit of {_MOST_LAUNCHES} launches; move the loop inside T.Kernel")
        return launches

    def idle_launch(self) -> Launch:
        """A launch on no cores."""
        entry, kernel = next(iter(self._kernels.items()))
        args = [
            np.empty(0, arrays.numpy_dtype(str(var.type_annotation.element_type.dtype))) if var.dtype == "handle" else 0
            for var in kernel.params
        ]
        return Launch(entry, dict(zip(self._parameters[entry], args, strict=True)), 0)

    def _follow(self, stmt: Any, values: dict[Any, Any]) -> Iterator[Launch]:
        if isinstance(stmt, tirx.SeqStmt | tirx.AttrStmt):
            for child in children(stmt):
                yield from self._follow(child, values)
        elif isinstance(stmt, tirx.IfThenElse):
            taken = stmt.then_case if _value(stmt.condition, values) else stmt.else_case
            if taken is not None:
                yield from self._follow(taken, values)
        elif isinstance(stmt, tirx.For):
            first, step = _value(stmt.min, values), 1 if stmt.step is None else _value(stmt.step, values)
            for index in range(first, first + _value(stmt.extent, values), step):
                yield from self._follow(stmt.body, {**values, stmt.loop_var: index})
        elif isinstance(stmt, tirx.Bind):
            values[stmt.var] = _value(stmt.value, values)
        elif isinstance(stmt, tirx.AllocBuffer):
            shape = tuple(_value(size, values) for size in stmt.buffer.shape)
            values[stmt.buffer.data] = arrays.unwritten(shape, arrays.numpy_dtype(str(stmt.buffer.dtype)))
        elif isinstance(stmt, tirx.AssertStmt):
            if not _value(stmt.condition, values):
                raise ArgumentError(f"the arguments break the kernel's assertion `{stmt.condition}`")
        elif isinstance(stmt, tirx.Evaluate) and _callee(stmt.value) in self._kernels:
            for arg in stmt.value.args[1:]:
                if arg in self._names and values.get(arg, 0) is None:
                    raise TypeError(f"{self._names[arg]} is None, but the kernel uses it")
            yield self._launch(_callee(stmt.value), [_value(arg, values) for arg in stmt.value.args[1:]])
        elif not (isinstance(stmt, tirx.DeclBuffer) or isinstance(getattr(stmt, "value", None), tirx.IntImm)):
            raise _not_on_the_host(stmt)

    def _launch(self, entry: str, args: list[Any]) -> Launch:
        names = self._parameters[entry]
        settings = zip(self._kernels[entry].attrs["tirx.kernel_launch_params"], args[len(names) :], strict=True)
        grid = math.prod(value for tag, value in settings if tag.startswith("blockIdx."))
        return Launch(entry, dict(zip(names, args, strict=False)), grid)


def _not_on_the_host(node: Any) -> SimError:
    what = f"an access to {node.buffer.name}" if hasattr(node, "buffer") else f"a {type(node).__name__} statement"
    return SimError(
        f"{what} is outside T.Kernel, where the simulator follows only scalar arithmetic, `if` and counted loops; "
        "move it inside"
    )


def _value(expr: Any, values: dict[Any, Any]) -> Any:
    if loads := nodes(expr, tirx.BufferLoad):
        raise _not_on_the_host(loads[0])
    try:
        return evaluate(expr, values)
    except ValueError as error:
        raise ArgumentError(f"outside T.Kernel, {error}") from None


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
    return expr.args[0].value if call_name(expr) == "tirx.tvm_call_packed" else ""
