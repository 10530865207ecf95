"""The bounds of one call, for the accesses that the simulator cannot see leave their buffers in the vector code."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilelang_pto.diagnostics import Span, VectorizeError
from tilelang_pto.interpreter import InterpreterError, reference
from tilelang_pto.runtime.arrays import numpy_dtype
from tilelang_pto.runtime.signature import Signature, Values
from tilelang_pto.sim import SimError
from tilelang_pto.transform.kernel.bounds import check_call


class CallBounds:
    """Proves the source again with the call's scalars. What depends on memory, the reference interpreter decides."""

    def __init__(self, func: Any, signature: Signature) -> None:
        self._func, self._signature = func, signature
        self._undecided = functools.lru_cache(maxsize=256)(self._prove)

    def _prove(self, *scalars: tuple[str, int]) -> set[Span]:
        given = dict(scalars)
        arguments = {var: given[name] for var, name in self._signature.names.items() if name in given}
        try:
            return check_call(self._func, arguments)
        except VectorizeError as error:
            raise SimError(str(error)) from None

    def check(self, values: Values) -> None:
        lines = self._undecided(*((name, value) for name, value in values.items() if isinstance(value, int)))
        if not lines:
            return
        args = (  # The reference takes no None for an unused tensor.
            np.zeros(p.shape(values), numpy_dtype(p.dtype)) if values[p.name] is None else values[p.name]
            for p in self._signature.parameters
        )
        try:
            reference(self._func, *(np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args))
        except (InterpreterError, TypeError, ValueError) as error:  # Any other fault is for the simulator to judge.
            if "is outside buffer" in str(error) and str(error).startswith(tuple(f"{span}:" for span in lines)):
                raise SimError(str(error)) from None
