"""Calls that TileLang's PTO printer has no handler for. It prints an external call as it is named, so we name it.

Make them after the barrier pass, which refuses what it does not know. Strings print as strings, and constants as
Python numbers without a type.
"""

from __future__ import annotations

from typing import Any

from tilelang_pto.isa import types
from tilelang_pto.tir import tirx

SIMULATOR = "tl.sim"
"""The namespace of the calls that only the simulator has. `sim/dialects.py` lists them."""


def ptodsl_call(dtype: Any, function: str, *args: Any, pure: bool = False) -> Any:
    """Prints as `function(*args)`. For a keyword or a dtype, let `function` be a lambda in parentheses.

    A `pure` call reads no memory and has no effect, so TileLang may move, repeat or drop it.
    """
    return (tirx.call_pure_extern if pure else tirx.call_extern)(str(dtype), function, *args)


def simulator_call(dtype: Any, name: str, *args: Any, pure: bool = False) -> Any:
    """Prints as `tl.sim.NAME(*args)`, for what PTODSL cannot say. A build for a device refuses such text."""
    return ptodsl_call(dtype, f"{SIMULATOR}.{name}", *args, pure=pure)


def parenthesized(value: Any) -> Any:
    """A call without a name, which TileLang's simplifier cannot look into."""
    return ptodsl_call(value.dtype, "", value, pure=True)


def typed(value: Any) -> Any:
    """An argument that keeps its type in print, even if it is a constant."""
    if not isinstance(value, (tirx.IntImm, tirx.FloatImm)):
        return value
    name = types.FROM_TVM[str(value.dtype)]
    name, number = ("i1", tirx.const(int(value))) if name == "bool" else (name, value)
    return ptodsl_call(value.dtype, f"(lambda x: pto.const(x, dtype=pto.{name}))", number, pure=True)


def run_time_value(value: Any) -> Any:
    """Like `typed`, for any scalar that may be a Python number while tracing."""
    if isinstance(value, (tirx.IntImm, tirx.FloatImm)):
        return typed(value)
    name = types.FROM_TVM[str(value.dtype)]
    operands = "tl.as_logical_bool(x) | 0, pto.i1" if name == "bool" else f"x, pto.{name}"  # A cast takes no `True`.
    return ptodsl_call(value.dtype, f"(lambda x: pto.cast({operands}))", value, pure=True)
