"""Local arrays. Outside threads the PTO printer makes a name of each element, and in threads it knows few types.

Before:  for k in unroll(2): held[k] = load(k);      counts[n] += 1
After:   held[0] = load(0); held[1] = load(1);       new = Select(n < 1, counts_0, counts_1) + 1; counts_0 = ...
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.loops import iterations
from tilelang_pto.tir.outline import Access, Outline
from tilelang_pto.transform.kernel.printable.python_numbers import is_plain_index
from tilelang_pto.transform.kernel.printable.slots import WORDS, disguised, with_float32_slots
from tilelang_pto.transform.kernel.repairs.last_values import with_carries

_SCOPES = ("local", "local.fragment")


def _arrays(kernel: Any) -> list[Any]:
    allocated = [stmt.buffer for stmt in tir.nodes(kernel, tirx.AllocBuffer)]
    return [buffer for buffer in allocated if buffer.scope() in _SCOPES]


def _size(array: Any) -> int:
    return math.prod(map(int, array.shape))


def _counters(value: Any) -> set[Any]:
    """The variables that decide `value`. There are none if data has a part in it."""
    return set() if tir.nodes(value, tirx.BufferLoad) else tir.variables(value)


def _unrolled(kernel: Any, arrays: Collection[Any]) -> Any:
    """Expand the loops whose variables choose an element of `arrays`, unless they are far longer than those."""
    outline, sizes = Outline(kernel), {array.data: _size(array) for array in arrays}
    uses = (use.node for use in outline.accesses if use.node.buffer.data in sizes)
    choosing = {var for use in uses for var in _counters(use.indices[0])}
    for site in reversed(outline.sites):
        if isinstance(site.stmt, tirx.Bind) and site.stmt.var in choosing:
            choosing |= _counters(site.stmt.value)
        elif isinstance(site.stmt, tirx.For) and site.stmt.loop_var in choosing:
            choosing |= _counters(site.stmt.min + site.stmt.extent)
    facts = tvm.arith.Analyzer()

    def expand(loop: Any) -> Any:
        if loop.loop_var not in choosing or any(map(tir.is_jump, tir.nodes(loop, tirx.Evaluate))):
            return None
        values = iterations(tir.replace(loop, min=facts.simplify(loop.min), extent=facts.simplify(loop.extent)))
        if values is None or (len(values) > max(sizes.values()) and loop.kind != tirx.ForKind.UNROLLED):
            return None
        rounds = ({loop.loop_var: tirx.const(value, loop.loop_var.dtype)} for value in values)
        return tir.sequence(expanded(tirx.stmt_functor.substitute(loop.body, each)) for each in rounds)

    def expanded(stmt: Any) -> Any:
        return tirx.stmt_functor.ir_transform(stmt, expand, None, ["tirx.For"])

    if not choosing or (body := expanded(kernel.body)).same_as(kernel.body):
        return kernel
    mod = tvm.IRModule({"kernel": kernel.with_body(body, kernel.span)})
    return tirx.transform.Simplify()(tirx.transform.ConvertSSA()(mod))["kernel"]


def _indexed_registers(kernel: Any) -> list[Any]:
    """The arrays that a `T.SimdVF` region indexes at run time."""
    regions = [block for block in tir.nodes(kernel, tirx.SBlock) if block.name_hint == tir.SIMD]
    uses = (use for region in regions for use in tir.nodes(region, tir.ACCESSES) if use.buffer.scope() in _SCOPES)
    indexed = {use.buffer.data for use in uses if tir.constant(use.indices[0]) is None}
    return [array for array in _arrays(kernel) if array.data in indexed] if indexed else []


def with_constant_registers(kernel: Any) -> Any:
    """A register is chosen best at compile time."""
    return _unrolled(kernel, arrays) if (arrays := _indexed_registers(kernel)) else kernel


def _may_be_dead(load: Access) -> bool:
    """Whether it may be traced in a round that skips it, where its element can be unset or past the end.

    Python skips only an `if` statement, and only if no part of the condition needs a type.
    """
    parts = [node for guard in load.lazy_guards for node in tir.nodes(guard) if node.dtype == "bool"]
    typed = (*tir.DIVISIONS, tirx.Min, tirx.Max, tirx.Select, tirx.Cast)
    parts += [node for guard in load.site.guards for node in tir.nodes(guard, typed)]
    return bool(tir.variables(load.node.indices[0])) and any(map(_counters, parts))


def _is_traced(use: Access) -> bool:
    """Whether PTODSL can make this access to a Python list: in loops that the printer expands, and no others."""
    needed = tir.variables(use.node.indices[0])
    expanded = [
        site
        for site in use.site.loops
        if iterations(site.stmt) is not None and site.stmt.kind == tirx.ForKind.SERIAL and site.stmt.loop_var in needed
    ]
    if len(expanded) < len(needed) or not is_plain_index(use.node.indices[0]):
        return False
    if use.is_store:
        return expanded == use.site.loops and not use.guards
    return not _may_be_dead(use)


def _chosen(index: Any, variables: list[Any], first: int = 0) -> Any:
    if len(variables) == 1:
        return variables[0][0]
    half = len(variables) // 2
    low, high = _chosen(index, variables[:half], first), _chosen(index, variables[half:], first + half)
    return (tirx.Select if low.dtype.lanes == 1 else tirx.if_then_else)(index < first + half, low, high)


def _store_if(condition: Any, variable: Any, value: Any) -> Any:
    if value.dtype.lanes > 1:
        return tirx.IfThenElse(condition, tirx.BufferStore(variable, value, [0]), None)
    return tirx.BufferStore(variable, tirx.Select(condition, value, variable[0]), [0])


def _as_variables(kernel: Any, arrays: list[Any]) -> Any:
    """A variable for each element, since PTODSL carries only names through its loops and branches."""
    homes = {
        array.data: [
            tirx.decl_buffer((1,), array.dtype, f"{array.name}_{at}", scope="local.var") for at in range(_size(array))
        ]
        for array in arrays
    }

    def change(node: Any) -> Any:
        if (variables := homes.get(node.buffer.data)) is None:
            return None
        if isinstance(node, tirx.AllocBuffer):
            return tir.sequence(map(tirx.AllocBuffer, variables))
        index, name = node.indices[0], tirx.Var("index", node.indices[0].dtype)
        known = tir.constant(index)
        if isinstance(node, tirx.BufferLoad):
            return variables[known][0] if known is not None else tirx.Let(name, index, _chosen(name, variables))
        span, value = get_stmt_span(node), tirx.Var("value", node.value.dtype)
        if known is not None:
            return tirx.BufferStore(variables[known], node.value, [0], None, span)
        stores = (
            _store_if(tirx.EQ(name, tirx.const(at, name.dtype)), each, value) for at, each in enumerate(variables)
        )
        return tir.sequence([tirx.Bind(name, index, span), tirx.Bind(value, node.value, span), *stores])

    body = tir.rewrite(_unrolled(kernel, arrays).body, change, tirx.AllocBuffer, *tir.ACCESSES)
    scalars = [each for variables in homes.values() for each in variables if each.dtype.lanes == 1]
    return kernel.with_body(with_carries(body, scalars), kernel.span)


def _in_words(kernel: Any, arrays: list[Any]) -> Any:
    homes = {}
    for array in arrays:
        dtype, count = WORDS[str(array.dtype)]
        homes[array.data] = tirx.decl_buffer((_size(array) * count,), dtype, array.name, scope="local")

    def change(node: Any) -> Any:
        if (home := homes.get(node.buffer.data)) is None:
            return None
        if isinstance(node, tirx.AllocBuffer):
            return tirx.AllocBuffer(home)
        index, dtype = node.indices[0], node.buffer.dtype
        if isinstance(node, tirx.BufferLoad):
            if dtype.bits < 64:
                return home[index].astype(dtype)
            at = tirx.Var("index", index.dtype) if tir.nodes(index, tirx.Call) else index  # It may have an effect.
            whole = (home[at * 2].astype("uint64") | home[at * 2 + 1].astype("uint64") << 32).astype(dtype)
            return whole if at is index else tirx.Let(at, index, whole)
        if dtype.bits < 64:
            return tir.replace(node, buffer=home, value=node.value.astype(home.dtype))
        bits, first = tirx.Var("bits", "uint64"), tirx.Var("first", index.dtype)  # The index may read this array.
        halves = (
            tir.replace(node, buffer=home, value=(bits >> 32 * at).astype("uint32"), indices=[first + at])
            for at in (0, 1)
        )
        value = tirx.reinterpret("uint64", node.value)
        return tir.sequence([tirx.Bind(bits, value), tirx.Bind(first, index * 2), *halves])

    return tir.rewrite(kernel, change, tirx.AllocBuffer, *tir.ACCESSES)


def with_printable_arrays(kernel: Any) -> Any:
    if not _arrays(kernel):
        return kernel
    kernel = with_constant_registers(kernel)
    outline = Outline(kernel)
    in_threads = {use.node.buffer.data for use in outline.accesses if use.site.in_region(tir.SIMT)}
    scalars = {array.data: array for array in _arrays(kernel) if array.dtype.lanes == 1}
    untraced = {
        use.node.buffer.data for use in outline.accesses if use.node.buffer.data in scalars and not _is_traced(use)
    }
    listed = [array for data, array in scalars.items() if data in untraced - in_threads]
    if listed := listed + [array for array in _indexed_registers(kernel) if array.dtype.lanes > 1]:
        kernel = _as_variables(kernel, listed)
    odd = [array for data, array in scalars.items() if data in in_threads and str(array.dtype) in WORDS]
    kernel = _in_words(kernel, odd) if odd else kernel
    return with_float32_slots(kernel) if disguised(outline) else kernel
