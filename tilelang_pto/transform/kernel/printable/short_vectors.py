"""Splits into its elements a statement on short vectors that the PTO printer cannot print, or that may be misaligned.

TileLang vectorizes loops outside `T.SimdVF` for its AscendC printer, which does the same where it has to.

Before:  y[5:7] = Select(x[0:2] > 0, x[0:2], 0)
After:   y[5] = Select(x[0] > 0, x[0], 0);  y[6] = Select(x[1] > 0, x[1], 0)
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.loops import walk_with_facts
from tilelang_pto.tir.outline import Outline, Site, outside_simd
from tilelang_pto.transform.kernel.printable.float8 import FLOAT8
from tilelang_pto.transform.kernel.printable.maths import PRINTED_MATHS
from tilelang_pto.transform.kernel.printable.slots import disguised

_FLOATS = ("float16", "bfloat16", "float32")
_MOVED_IN_THREADS = (*_FLOATS, *FLOAT8, "int32", "uint32", "int8", "uint8")
_PAIRWISE = tuple(f"tirx.{name}" for name in PRINTED_MATHS)


def _element(dtype: Any) -> str:
    return str(dtype).rpartition("x")[0] if dtype.lanes > 1 else str(dtype)


def _is_vector(node: Any) -> bool:
    """A pair of 4-bit floats is a byte, which is never split."""
    return isinstance(node, tirx.PrimExpr) and node.dtype.lanes > 1 and "float4" not in str(node.dtype)


def _is_kept_whole(node: Any) -> bool:
    """PTODSL takes an element only out of a vector of wide floats. It refuses integers whose type has a sign."""
    return _is_vector(node) and _element(node.dtype) not in _FLOATS


def _draws(value: Any) -> bool:
    return any(tir.call_name(call).startswith("tl.rng_") for call in tir.nodes(value, tirx.Call))


def _is_in_memory(buffer: Any) -> bool:
    return buffer.scope() not in (*tir.VARIABLE_SCOPES, *tir.FRAGMENT_SCOPES)


def has_vector_slots(buffer: Any) -> bool:
    """Whether this is a local array of vectors that the printer takes. Any other becomes an array of scalars."""
    is_array = buffer.dtype.lanes > 1 and not _is_in_memory(buffer) and buffer.scope() != "local.var"
    return is_array and _element(buffer.dtype) in set(_MOVED_IN_THREADS) - {"int32"}


class _Splitter:
    def __init__(self, by_element: Collection[Any]) -> None:
        self.facts = tvm.arith.Analyzer()
        self._by_element = by_element
        """The data of the buffers that take no vector access."""
        self._parts: dict[Any, list[Any]] = {}
        """The elements of each name that is split."""
        self._views: dict[Any, Any] = {}
        """The scalars of each buffer of vectors."""

    def _is_plain_access(self, use: Any, dtype: Any, in_threads: bool) -> bool:
        buffer, index = use.buffer, use.indices[0]
        if buffer.dtype.lanes > 1:
            return has_vector_slots(buffer)
        if buffer.data in self._by_element or not (isinstance(index, tirx.Ramp) and tir.constant(index.stride) == 1):
            return False
        known = _element(dtype) in _MOVED_IN_THREADS if in_threads else _is_in_memory(buffer)
        return known and bool(self.facts.can_prove_equal(index.base % dtype.lanes, 0))

    def _is_printable(self, node: Any, in_threads: bool) -> bool:
        """Whether the printer is right on this expression and all its operands."""
        operands = [operand for operand, _ in tir.operands(node)]
        if isinstance(node, tirx.BufferLoad):
            if _is_vector(node) and not self._is_plain_access(node, node.dtype, in_threads):
                return False
        elif isinstance(node, tirx.Shuffle):
            if any(_element(vector.dtype) in FLOAT8 or _is_kept_whole(vector) for vector in node.vectors):
                return False
        elif any(map(_is_vector, [node, *operands])) and not self._has_form(node, in_threads):
            return False
        return all(self._is_printable(operand, in_threads) for operand in operands)

    def _has_form(self, node: Any, in_threads: bool) -> bool:
        element, is_pair = _element(node.dtype), node.dtype.lanes == 2 and in_threads
        match node:
            case tirx.Var():
                return node not in self._parts
            case tirx.Ramp() | tirx.Let():
                return True
            case tirx.Broadcast():
                return element in _FLOATS and not _draws(node)
            case tirx.Add() | tirx.Sub() | tirx.Mul():
                return in_threads and element != "bool"
            case tirx.Div():
                return is_pair and element == "float32"
            case tirx.Min() | tirx.Max():
                return is_pair and element in _FLOATS
            case tirx.Cast():
                ends = {element, _element(node.value.dtype)}
                return ends <= {*_FLOATS} or (is_pair and ends <= {*_FLOATS, *FLOAT8})
        if (name := tir.call_name(node)) in _PAIRWISE:
            return is_pair and element != "bfloat16"
        is_address = str(node.dtype) == "handle"
        return is_address or (name == "tirx.call_pure_extern" and not tir.text(node.args[0]))

    def _is_fine(self, stmt: Any, in_threads: bool) -> bool:
        if isinstance(stmt, tirx.BufferStore) and _is_vector(value := stmt.value):
            if not self._is_plain_access(stmt, value.dtype, in_threads):
                return False
            if isinstance(value, tirx.Broadcast) and value.dtype.lanes == 2 and _draws(value):
                return True  # Only here does the printer draw once for each element.
        if isinstance(stmt, tirx.Bind) and _is_kept_whole(stmt.var):
            return False  # A later statement could not take it apart.
        return all(self._is_printable(operand, in_threads) for operand, _ in tir.operands(stmt))

    def _place(self, use: Any, lane: int) -> tuple[Any, list[Any]]:
        """The buffer and index of one element of an access."""
        buffer, index = use.buffer, use.indices[0]
        if (size := buffer.dtype.lanes) == 1:
            return buffer, [self._lane(index, lane)]
        if (key := buffer if _is_in_memory(buffer) else buffer.data) not in self._views:
            shape, dtype = (buffer.shape[0] * size,), _element(buffer.dtype)
            data, scope = (buffer.data, buffer.scope()) if _is_in_memory(buffer) else (None, "local")
            self._views[key] = tirx.decl_buffer(shape, dtype, buffer.name, data, scope=scope)
        return self._views[key], [self._lane(index, lane // size) * size + lane % size]

    def allocation(self, stmt: Any) -> Any:
        """Allocate the scalars in place of a local buffer of vectors. A variable starts at 0."""
        if (view := self._views.get(stmt.buffer.data)) is None:
            return None
        lanes = range(stmt.buffer.dtype.lanes if stmt.buffer.scope() == "local.var" else 0)
        zeros = (tirx.BufferStore(view, tirx.const(0, view.dtype), [lane]) for lane in lanes)
        return tir.sequence([tirx.AllocBuffer(view), *zeros])

    def _bits(self, call: Any, lane: int) -> Any:
        """One element of a reinterpretation that changes the number of elements."""
        (source,), dtype = call.args, _element(call.dtype)
        have, want = source.dtype.bits, call.dtype.bits
        piece = lambda at: tirx.reinterpret(f"uint{have}", self._lane(source, at))  # noqa: E731
        if have > want:
            bits = (piece(lane * want // have) >> lane * want % have).astype(f"uint{want}")
        else:
            pieces = (piece(lane * want // have + at).astype(f"uint{want}") << at * have for at in range(want // have))
            bits = functools.reduce(tirx.bitwise_or, pieces)
        return tirx.reinterpret(dtype, bits)

    def _lane(self, node: Any, lane: int) -> Any:
        """One element of a vector, or a scalar with no vectors left in it."""
        lane = lane if _is_vector(node) else 0
        if not any(map(_is_vector, tir.nodes(node))):
            return node
        dtype, each = _element(node.dtype), functools.partial(self._lane, lane=lane)
        match node:
            case tirx.Var() if node in self._parts:
                return self._parts[node][lane]
            case tirx.Broadcast():
                return each(node.value)
            case tirx.Ramp():
                return each(node.base) + each(node.stride) * lane
            case tirx.BufferLoad() if not has_vector_slots(node.buffer):
                return tirx.BufferLoad(*self._place(node, lane))
            case tirx.Shuffle():
                joined = [(vector, at) for vector in node.vectors for at in range(vector.dtype.lanes)]
                return self._lane(*joined[int(node.indices[lane])])
            case tirx.Cast():
                return tirx.Cast(dtype, each(node.value))
            case tirx.Let():
                return self._lane(tirx.stmt_functor.substitute(node.body, {node.var: node.value}), lane)
            case tirx.Call() if (
                tir.call_name(node) == "tirx.reinterpret" and node.dtype.bits != node.args[0].dtype.bits
            ):
                return self._bits(node, lane)
            case tirx.Call():
                return tir.replace(node, dtype=dtype, args=list(map(each, node.args)))
            case tirx.Var() | tirx.BufferLoad():
                return tirx.Shuffle([node], [lane])
        return type(node)(*(each(operand) for operand, _ in tir.operands(node)))

    def _named(self, value: Any, name: str, span: Any) -> list[Any]:
        lanes = range(value.dtype.lanes)
        return [tirx.Bind(tirx.Var(name, _element(value.dtype)), self._lane(value, lane), span) for lane in lanes]

    def _store(self, stmt: Any) -> list[Any]:
        buffer, span, lanes = stmt.buffer, get_stmt_span(stmt), list(range(stmt.value.dtype.lanes))
        if has_vector_slots(buffer):
            return [tir.replace(stmt, value=tirx.Shuffle([self._lane(stmt.value, lane) for lane in lanes], lanes))]
        # Every element is computed before any is stored.
        rereads = any(load.buffer.data.same_as(buffer.data) for load in tir.nodes(stmt, tirx.BufferLoad))
        names = self._named(stmt.value, "element", span) if rereads else []
        values = [name.var for name in names] or [self._lane(stmt.value, lane) for lane in lanes]
        places = (self._place(stmt, lane) for lane in lanes)
        return [*names, *(tirx.BufferStore(to, x, at, None, span) for (to, at), x in zip(places, values, strict=True))]

    def split(self, site: Site) -> list[Any] | None:
        stmt = site.stmt
        if site.bodies or not any(map(_is_vector, site.nodes)) or self._is_fine(stmt, site.region is not None):
            return None
        if any("float4" in str(use.buffer.dtype) for use in tir.accesses(site.nodes)):  # Half a byte has no address.
            return None
        if isinstance(stmt, tirx.BufferStore):
            return self._store(stmt)
        if isinstance(stmt, tirx.Bind) and _is_vector(stmt.var):
            names = self._named(stmt.value, stmt.var.name, get_stmt_span(stmt))
            self._parts[stmt.var] = [name.var for name in names]
            return names
        return None if _is_vector(stmt.value) else [tir.replace(stmt, value=self._lane(stmt.value, 0))]


def as_scalar(value: Any) -> Any:
    """A scalar expression, with no vectors left in it."""
    return _Splitter(())._lane(value, 0)


def _moved_as_bytes(store: Any) -> Any:
    """A copy of pairs of 4-bit floats."""
    load = getattr(store, "value", None)
    if not (isinstance(load, tirx.BufferLoad) and all(map(_holds_pairs, (store.buffer, load.buffer)))):
        return None
    to, source = (
        tirx.decl_buffer(each.shape, "uint8", each.name, each.data, scope=each.scope())
        for each in (store.buffer, load.buffer)
    )
    return tir.replace(store, buffer=to, value=tirx.BufferLoad(source, load.indices))


def _holds_pairs(buffer: Any) -> bool:
    return str(buffer.dtype) == "float4_e2m1fnx2" and _is_in_memory(buffer)


def with_printable_vectors(kernel: Any) -> Any:
    kernel = tir.rewrite(kernel, _moved_as_bytes, tirx.SBlock, tirx.BufferStore, skip=(tir.SIMD,))
    outline = Outline(kernel)
    if not any(map(_is_vector, outline.nodes(outside_simd))):
        return kernel
    splitter = _Splitter(disguised(outline))

    def is_index(value: Any) -> bool:
        return str(value.dtype) in ("int32", "int64") and not tir.nodes(value, tirx.BufferLoad)

    sites = walk_with_facts(outline.top, splitter.facts, outside_simd, is_index)
    splits = {site: tir.sequence(parts) for site in sites if (parts := splitter.split(site))}
    kernel = outline.rebuild({site: lambda _, new=new: new for site, new in splits.items()})
    return tir.rewrite(kernel, splitter.allocation, tirx.AllocBuffer)
