"""Matches the caller's arguments to a kernel's parameters."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import INT8, Array
from tilelang_pto.mir.program import Program
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine.lanes import Lanes
from tilelang_pto.sim.errors import SimError


def _check_elements(name: str, given: str, size: int, t: isa.PtrType) -> None:
    """Bytes go with anything. Otherwise widths agree, and a type that NumPy or torch has is passed as that type."""
    if given == "uint8" or t.dtype in INT8:
        return
    native = str(isa.scalar_dtype(t.dtype))
    as_bits = not isa.is_float(t.dtype) or ("int" in given and t.dtype not in ("f16", "f32"))
    if size != isa.itemsize(t.dtype) or not (as_bits or given == native):
        raise SimError(f"argument {name} holds {given}, but the kernel's parameter is a {t}")


def _bytes_of(name: str, value: Any, t: isa.PtrType) -> Array:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.device.type != "cpu":
            raise SimError(f"argument {name} is on {value.device}; the simulator takes CPU tensors")
        given, size, contiguous = str(value.dtype).removeprefix("torch."), value.element_size(), value.is_contiguous()
        # A tensor of one element is contiguous whatever its stride, and `reshape` would keep that stride.
        value = value.detach().as_strided((value.numel(),), (1,)).view(torch.uint8).numpy() if contiguous else None
    elif isinstance(value, np.ndarray):
        given, size, contiguous = str(value.dtype), value.itemsize, value.flags.c_contiguous
    else:
        raise SimError(f"argument {name} must be a NumPy array or a CPU tensor, not {type(value).__name__}")
    if not contiguous:
        raise SimError(f"argument {name} is not contiguous; pass a contiguous copy")
    if value.dtype.hasobject or not value.dtype.isnative:
        raise SimError(f"argument {name} holds {given}, which is not a device type")
    _check_elements(name, given, size, t)
    return np.asarray(value).reshape(-1).view(np.uint8)


def _scalar(name: str, value: Any, dtype: str) -> int | Lanes:
    number = value.item() if getattr(value, "shape", None) == () else value
    if isa.is_float(dtype) and isinstance(number, numbers.Real):
        return Lanes(scalars.literal(float(number), dtype))
    if not isinstance(number, numbers.Integral):
        kind = "a number" if isa.is_float(dtype) else "an integer"
        raise SimError(f"argument {name} must be {kind} ({dtype}), not {type(number).__name__}")
    wrapped = scalars.wrapper(dtype)(int(number))
    if wrapped != number and not (dtype[0] == "i" and wrapped % (1 << isa.bits(dtype)) == number):
        raise SimError(f"argument {name} is {number}, which does not fit {dtype}")
    return wrapped


def makes_pointers(program: Program) -> bool:
    """Whether the kernel turns an integer into a pointer to global memory."""
    casts = ((op.operands[0], op.results[0].type) for op in program.body.walk() if op.name == "castptr")
    return any(
        isinstance(to, isa.PtrType) and to.space == "gm" and not isinstance(getattr(value, "type", None), isa.PtrType)
        for value, to in casts
    )


def bind(program: Program, args: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, int | Lanes]]:
    """The bytes of each array argument, and the value of each scalar one."""
    if missing := [name for name in program.params if name not in args]:
        raise SimError(
            f"{program.name} is missing argument {', '.join(missing)}; its parameters are {', '.join(program.params)}, "
            f"and it was given {', '.join(map(str, args)) or 'nothing'}"
        )
    arrays, values = {}, {}
    for name, parameter in program.params.items():
        if isinstance(parameter.type, isa.PtrType):
            arrays[name] = _bytes_of(name, args[name], parameter.type)
        else:
            values[name] = _scalar(name, args[name], parameter.type.dtype)
    return arrays, values
