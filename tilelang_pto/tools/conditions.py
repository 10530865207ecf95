"""What a kernel's `T.assume` and `assert` statements ask of its sizes and scalar parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tilelang import tvm

from tilelang_pto.runtime.evaluate import evaluate
from tilelang_pto.runtime.signature import Signature
from tilelang_pto.tir import call_name, nodes, tirx
from tilelang_pto.tir.outline import Outline

#: How far from a drawn value to look for one that the conditions allow.
_REACH = 4096


def _stated(func: Any) -> Iterator[Any]:
    """The conditions that no branch guards."""
    for site in Outline(func).walk(lambda site: not isinstance(site.stmt, tirx.IfThenElse | tirx.While)):
        if isinstance(site.stmt, tirx.AssertStmt):
            yield site.stmt.condition
        elif call_name(site.stmt) == "tirx.assume":
            yield site.stmt.value.args[0]


class Conditions:
    """The compiler relies on an assumption, so a run that breaks one says nothing about the kernel."""

    def __init__(self, func: tvm.tirx.PrimFunc, signature: Signature) -> None:
        self._conditions: list[tuple[Any, dict[Any, str]]] = []
        for condition in _stated(func):
            used = tirx.analysis.undefined_vars(condition)
            if used and all(var in signature.names for var in used) and not nodes(condition, tirx.BufferLoad):
                self._conditions.append((condition, {var: signature.names[var] for var in used}))

    def broken(self, values: Mapping[str, Any]) -> str:
        """The first condition that is false for `values`, in words. One that they do not decide counts as true."""
        for condition, names in self._conditions:
            if all(name in values for name in names.values()):
                try:
                    holds = evaluate(condition, {var: values[name] for var, name in names.items()})
                except ValueError:
                    continue
                if not holds:
                    given = ", ".join(f"{name} = {values[name]}" for name in names.values())
                    return f"the kernel requires `{condition}`, which is false for {given}"
        return ""

    def nearest(self, name: str, drawn: int, values: Mapping[str, Any]) -> int:
        """The positive integer nearest to `drawn` that `name` may be, given `values`; `drawn` if there is none."""
        if self.broken(values):
            return drawn
        around = (value for step in range(_REACH) for value in (drawn - step, drawn + step) if value > 0 or not step)
        return next((value for value in around if not self.broken({**values, name: value})), drawn)
