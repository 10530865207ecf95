"""Keeps float arithmetic that the kernel does before a region out of that region.

TileLang replaces a name by its definition, and a vector function has no scalar float unit. It leaves a load alone.

Before:  r = 1 / n;                     region: x[i] * r
After:   cell[0] = 1 / n; r = cell[0];  region: x[i] * r
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.tir.outline import Outline, outside_simd
from tilelang_pto.tir.regions import is_float_operation


def _computes_on_floats(value: Any) -> bool:
    if isinstance(value, (tirx.Var, tirx.FloatImm, tirx.BufferLoad)):
        return False
    return any("float" in str(node.dtype) for node in tir.nodes(value))


def takes_float_arithmetic(region: Any, bindings: dict[Any, Any]) -> bool:
    """Whether `region` uses a name among `bindings` for which TileLang would put in run-time float arithmetic."""
    needed = set(tir.nodes(region, tirx.Var))
    for var, value in reversed(bindings.items()):
        if var in needed and not tir.nodes(value, tirx.BufferLoad):
            if tir.nodes(value, tirx.Var) and any(map(is_float_operation, tir.nodes(value))):
                return True
            needed.update(tir.nodes(value, tirx.Var))
    return False


def floats_in_variables(body: Any, regions: Collection[Any], bindings: dict[Any, Any]) -> tuple[Any, list[Any]]:
    """`body` with each such name among `bindings` that `regions` need passed through a variable, and the variables."""
    if not any(map(_computes_on_floats, bindings.values())):
        return body, []
    needed, cells = {var for region in regions for var in tir.nodes(region, tirx.Var)}, {}
    for var, value in reversed(bindings.items()):
        if var in needed and _computes_on_floats(value):
            cells[var] = tirx.decl_buffer((1,), var.dtype, f"{var.name}_cell", scope="local.var")
        elif var in needed:
            needed.update(tir.nodes(value, tirx.Var))

    def through_cell(bind: Any) -> Any:
        store = tirx.BufferStore(cells[bind.var], bind.value, [0], None, get_stmt_span(bind))
        return tirx.SeqStmt([store, tir.replace(bind, value=cells[bind.var][0])])

    outline = Outline(body)
    binds = (site for site in outline.walk(outside_simd) if isinstance(site.stmt, tirx.Bind))
    inside = {site.stmt.var: site for site in binds}
    body = outline.rebuild({inside[var]: through_cell for var in cells if var in inside})
    for var in (var for var in cells if var not in inside):  # Named before `T.Kernel`.
        loaded = tirx.Var(var.name, var.dtype)
        head = [tirx.BufferStore(cells[var], var, [0]), tirx.Bind(loaded, cells[var][0])]
        body = tirx.SeqStmt([*head, *tir.steps(tirx.stmt_functor.substitute(body, {var: loaded}))])
    return body, list(cells.values())
