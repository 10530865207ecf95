"""The scalar meaning of a TileLang kernel, computed with NumPy and no compiler.

This is the oracle for compiled code, so it shares no arithmetic with `isa` or `sim`. The front-end TIR is translated
once into Python closures (`statements`, `expressions`), which then run core after core.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from tilelang import tvm

from tilelang_pto.interpreter.arguments import Arguments
from tilelang_pto.interpreter.lanes import InterpreterError
from tilelang_pto.interpreter.statements import Statements

__all__ = ["InterpreterError", "reference"]


def reference(func: Any, *args: Any) -> None:
    """Run `func` by its scalar meaning, with one NumPy array, CPU tensor or number per parameter.

    Outputs are written in place, and only if the whole run succeeds. An index outside its buffer, an integer division
    by zero and a loop that does not end raise `InterpreterError`, which names the line and the iteration.
    """
    if not isinstance(func, tvm.tirx.PrimFunc):
        raise TypeError(f"reference takes a @T.prim_func, not {type(func).__name__}")
    statements = Statements(func)
    with np.errstate(all="ignore"):
        arguments = Arguments(func, args, statements.expressions)
        program = statements.program()
        arguments.check_use()
        program(arguments.lanes)
    arguments.write_back()
