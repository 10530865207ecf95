"""The calls of CANN's `libascendcl.so` that PyTorch has no form of, so that programs reach them through `ctypes`."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

_OK, _INVALID_PARAM = 0, 100000
#: The host memory that the device may address: the size of each range, by its start.
_mapped: dict[int, int] = {}


def is_mapped(address: int) -> bool:
    return any(start <= address < start + size for start, size in _mapped.copy().items())


def _device_pointer(address: int | None, result: Any, flags: int) -> int:
    if not (address and result and is_mapped(address)):
        return _INVALID_PARAM
    result[0] = address
    return _OK


def _register(address: int | None, size: int, kind: int, result: Any) -> int:
    if not (address and size and result) or is_mapped(address):
        return _INVALID_PARAM
    _mapped[address] = size
    return _device_pointer(address, result, 0)


def _unregister(address: int) -> int:
    return _OK if _mapped.pop(address, 0) else _INVALID_PARAM


def _functions() -> dict[str, Any]:
    pointer, result = ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)
    taking = functools.partial(ctypes.CFUNCTYPE, ctypes.c_int)
    return {
        "aclrtHostRegister": taking(pointer, ctypes.c_uint64, ctypes.c_int, result)(_register),
        "aclrtHostGetDevicePointer": taking(pointer, result, ctypes.c_uint32)(_device_pointer),
        "aclrtHostUnregister": taking(pointer)(_unregister),
        "aclrtGetLastError": taking(ctypes.c_int)(lambda level: _OK),  # No error outlasts its call.
        "aclrtDeviceL2CacheFlush": taking(pointer)(lambda reserved: _OK),
    }


def show_library() -> None:
    stock = ctypes.CDLL.__init__

    @functools.wraps(stock)
    def load(library: ctypes.CDLL, name: Any, *args: Any, **kwargs: Any) -> None:
        is_ours = name is not None and os.path.basename(os.fsdecode(name)) == "libascendcl.so"
        stock(library, None if is_ours else name, *args, **kwargs)
        if is_ours:
            vars(library).update(_functions())

    ctypes.CDLL.__init__ = load  # type: ignore[assignment, method-assign]
