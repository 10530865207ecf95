"""Copies, fills, reductions and scans, written out as the loops that they mean."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from tilelang_pto import tir
from tilelang_pto.diagnostics import VectorizeError, refusal
from tilelang_pto.ir import build, pairs
from tilelang_pto.ir.expr import Expr
from tilelang_pto.ir.stmt import AXIS, Buffer, Declare, Ref, Store, declare, read
from tilelang_pto.isa import types
from tilelang_pto.tir.spans import name_of
from tilelang_pto.tir.tiles import COPIES, is_reshape, is_tile, may_reshape, transposed_axes, unstretched
from tilelang_pto.transform.frontend import wide
from tilelang_pto.transform.frontend.builder import NestBuilder
from tilelang_pto.transform.frontend.expressions import Value
from tilelang_pto.transform.frontend.storage import dtype_of

REDUCTIONS = {
    "sum": "add", "abssum": "add", "add": "add", "max": "max", "absmax": "max", "min": "min", "bitand": "and",
    "bitor": "or", "bitxor": "xor",
}  # fmt: skip
_HINTS = (
    "batch", "coalesced_width", "disable_tma", "eviction_policy", "l2_cache_ctrl", "memory_order",
    "parallel_loop_layout", "prefer_instruction", "tl.ws_op_id", "use_tma",
)  # fmt: skip
"""The annotations of tile operations that change no value."""


class Tile(NamedTuple):
    """A box of a TIR buffer."""

    buffer: Any
    starts: list[Expr]
    extents: list[Expr]

    @property
    def shape(self) -> list[Expr]:
        """The extents other than 1, which are the ones that pair up between operands."""
        return [extent for extent in self.extents if not extent.equals(1)]

    def at(self, point: list[Expr]) -> list[Expr]:
        """The indices of the element at `point` of `shape`."""
        offsets = iter(point)
        axes = zip(self.starts, self.extents, strict=True)
        return [start if extent.equals(1) else build.add(start, next(offsets)) for start, extent in axes]


def _empty(reduction: str, dtype: str) -> Expr:
    """The result over no elements. That of a sum is +0.0, which is not its identity."""
    return build.const(0, dtype) if reduction == "add" else build.identity(reduction, dtype)


def _start(reduction: str, dtype: str) -> Value:
    empty = _empty(reduction, dtype)
    return wide.const(empty.attr, dtype) if types.bits(dtype) == 64 else empty


def _tile(into: NestBuilder, node: Any) -> Tile:
    if tir.call_name(node) == "":
        return Tile(node.buffer, [into.index(index) for index in node.indices], [build.const(1)] * len(node.indices))
    origin, _, *extents = node.args
    sizes = [build.canonical(into.count(extent)) for extent in extents]
    return Tile(origin.buffer, [into.index(index) for index in origin.indices], sizes)


def _each(
    into: NestBuilder, shape: list[Expr], body: Callable[[list[Expr]], None], point: tuple[Expr, ...] = ()
) -> None:
    """Call `body` inside parallel loops over `shape`."""
    if len(point) == len(shape):
        body(list(point))
        return
    with into.loop(f"{AXIS}{len(point)}", shape[len(point)], "parallel") as index:
        _each(into, shape, body, (*point, index))


def _shape_mismatch(into: NestBuilder, source: Tile, target: Tile, cause: str) -> VectorizeError:
    message = f"the parts of {name_of(source.buffer)} and {name_of(target.buffer)} differ in shape"
    fix = "give both the same shape, with T.reshape if they hold the same elements"
    return refusal("shape-mismatch", into.span, message, cause=cause, fix=fix)


def _paired(into: NestBuilder, source: Tile, target: Tile, may_cross: bool = False) -> list[Expr]:
    """The shape that both tiles cover."""
    if len(source.shape) != len(target.shape):
        raise _shape_mismatch(into, source, target, "axes are paired in order, leaving out those of extent 1")
    axes = list(zip(source.shape, target.shape, strict=True))
    if any(a.lo > b.hi for a, b in axes) and any(b.lo > a.hi for a, b in axes) and not may_cross:
        raise _shape_mismatch(into, source, target, "neither fits in the other, and they differ in size")
    return [build.minimum(a, b) for a, b in axes]


def _flattened(indices: list[Expr], sizes: list[int]) -> Expr:
    flat = build.ZERO
    for index, size in zip(indices, sizes, strict=True):
        flat = build.add(build.mul(flat, size), index)
    return build.canonical(flat)


def _unflattened(flat: Expr, shape: list[Expr]) -> list[Expr]:
    point = list[Expr]()
    for extent in reversed(shape[1:]):
        flat, last = build.floordiv(flat, extent), build.floormod(flat, extent)
        point.insert(0, last)
    return [flat, *point]


def _may_overlap(source: Tile, target: Tile, elementwise: bool) -> bool:
    """Whether writing `target` may change a part of `source` that is still to be read."""
    if not source.buffer.same_as(target.buffer):
        return bool(source.buffer.data.same_as(target.buffer.data))
    in_step = elementwise
    for a, b, m, n in zip(source.starts, target.starts, source.extents, target.extents, strict=True):
        ends = (build.canonical(build.sub(build.add(*first), last)) for first, last in (((a, m), b), ((b, n), a)))
        if min(a.hi, b.hi) >= 0 and any(end.hi <= 0 for end in ends):
            return False
        in_step &= m.equals(1) == n.equals(1) and (m.equals(1) or a is b)
    return not in_step


def _reader(into: NestBuilder, source: Tile, target: Tile, elementwise: bool) -> Callable[[list[Expr]], Value]:
    """Loads `source` at a buffer's indices as it is before the operation, through a copy if `target` may overlap it."""
    if not _may_overlap(source, target, elementwise):
        return lambda indices: into.load(source.buffer, indices)
    sizes = [
        max(1, min(extent.hi, int(size))) for extent, size in zip(source.extents, source.buffer.shape, strict=True)
    ]
    element, words = into.storage.element_type(source.buffer, into.span), 1 + (source.buffer.dtype.bits == 64)
    saved = Buffer(f"{name_of(source.buffer)}_saved", element, words * math.prod(sizes), "local", span=into.span)

    def ref(indices: list[Expr]) -> Ref:
        return Ref(saved, _flattened([*map(build.sub, indices, source.starts), build.ZERO], [*sizes, words]), element)

    def save(point: list[Expr]) -> None:
        into.put(source.buffer, ref(source.at(point)), into.load(source.buffer, source.at(point)))

    into.out.append(Declare(into.span, saved))
    _each(into, source.shape, save)
    return lambda indices: into.loaded(source.buffer, ref(indices))


def _copy(into: NestBuilder, args: list[Any], reduction: str | None = None) -> None:
    """Axes are paired in order. Tiles of equal size whose shapes differ are paired element by element."""
    regions = unstretched(*args[:2])
    source, target = (_tile(into, region) for region in regions)
    sizes = [functools.reduce(build.mul, tile.shape, build.const(1)) for tile in (source, target)]

    def copy(reshapes: bool) -> None:
        load = _reader(into, source, target, elementwise=not reshapes)

        def move(point: list[Expr]) -> None:
            points = [_unflattened(point[0], tile.shape) for tile in (source, target)] if reshapes else [point, point]
            into.store(target.buffer, target.at(points[1]), load(source.at(points[0])), reduction)

        _each(into, sizes[:1] if reshapes else _paired(into, source, target, may_reshape(*regions)), move)

    if is_reshape(*regions) or not may_reshape(*regions):
        copy(is_reshape(*regions))
        return
    differ = functools.reduce(build.or_, map(build.ne, source.shape, target.shape))
    into.either(build.and_(build.eq(*sizes), differ), lambda: copy(True), lambda: copy(False))


def _transpose(into: NestBuilder, args: list[Any]) -> None:
    """The last two axes change places."""
    source, target = _tile(into, args[0]), _tile(into, args[1])
    first, second = transposed_axes(*args[:2])

    def swapped(values: list[Expr]) -> list[Expr]:
        return [values[{first: second, second: first}.get(axis, axis)] for axis in range(len(values))]

    turned = Tile(source.buffer, swapped(source.starts), swapped(source.extents))
    shape = _paired(into, turned, target)
    if any(a.is_const and b.is_const and a is not b for a, b in zip(turned.shape, target.shape, strict=True)):
        raise _shape_mismatch(into, source, target, "the last two axes change places")
    load = _reader(into, source, target, elementwise=False)
    _each(into, shape, lambda point: into.store(target.buffer, target.at(point), load(swapped(turned.at(point)))))


def _fill(into: NestBuilder, args: list[Any], reduction: str | None = None) -> None:
    target = _tile(into, args[0])
    if len(args) > 1:
        value = into.value(args[1])
    else:
        kind = into.storage.around.reducers[target.buffer.data]
        value = _start(REDUCTIONS[kind], dtype_of(target.buffer, into.span))
    _each(into, target.shape, lambda point: into.store(target.buffer, target.at(point), value, reduction))


def _accumulator_type(result: str) -> str:
    return types.widened(result.replace("bool", "ui8"))


def _term(into: NestBuilder, element: Value, result: str, absolute: bool = False) -> Expr:
    """An element as it is accumulated: unrounded on its way to a float, and converted first for any other result."""
    value = into.narrowed(into.converted(element, "f32" if types.is_float(result) else result))
    return build.cast(build.op("abs", value) if absolute else value, _accumulator_type(result))


def _along(tile: Tile, axis: int, step: Expr) -> Tile:
    """The slice of `tile` at position `step` of `axis`."""
    starts, extents = list(tile.starts), list(tile.extents)
    starts[axis], extents[axis] = build.add(starts[axis], step), build.const(1)
    return Tile(tile.buffer, starts, extents)


def _reduce(into: NestBuilder, args: list[Any]) -> None:
    source, target = _tile(into, args[0]), _tile(into, args[1])
    into.check_reducible(target.buffer)
    kind, axis, clear = args[2].value, int(args[3]), bool(args[4].value)
    reduction, result = REDUCTIONS[kind], dtype_of(target.buffer, into.span)
    dtype, load = _accumulator_type(result), _reader(into, source, target, elementwise=False)

    def row(point: list[Expr]) -> None:
        first = build.identity if source.extents[axis].lo > 0 else _empty
        start = first(reduction, dtype) if clear else into.narrowed(into.load(target.buffer, target.at(point)))
        total = declare(into.span, Buffer(target.buffer.name, dtype), into.out, build.cast(start, dtype))
        with into.loop(f"{AXIS}{axis}", source.extents[axis], "parallel") as step:
            value = _term(into, load(_along(source, axis, step).at(point)), result, "abs" in kind)
            into.out.append(Store(into.span, total, value, reduction))
        into.store(target.buffer, target.at(point), read(into.span, total, into.out))

    def long_row(point: list[Expr]) -> None:
        def fold(name: str, word: Callable[[pairs.Pair], Expr]) -> Expr:
            with into.loop(f"{AXIS}{axis}", source.extents[axis], "parallel") as step:
                x = cast(wide.Wide, into.converted(load(_along(source, axis, step).at(point)), result)).pair()
                value = word(pairs.magnitude(x) if "abs" in kind and result == "si64" else x)
                total = Buffer(target.buffer.name, value.dtype)
                into.out.append(Store(into.span, Ref.of(total), value, name))
            loop = into.out.pop()
            cell = declare(into.span, total, into.out, build.identity(name, total.dtype))
            into.out.append(loop)
            return read(into.span, cell, into.out)

        most = min(source.extents[axis].hi, int(source.buffer.shape[axis]))
        total = wide.of_pair(pairs.reduced(reduction, fold, max(most, 1), result == "si64"), result)
        into.store(target.buffer, target.at(point), total, None if clear else reduction)

    _each(into, _paired(into, _along(source, axis, build.ZERO), target), long_row if types.bits(result) == 64 else row)


def _scan(into: NestBuilder, args: list[Any], reduction: str) -> None:
    source, target = _tile(into, args[0]), _tile(into, args[1])
    into.check_reducible(target.buffer)
    axis, backwards = int(args[2]) % len(source.extents), bool(args[3].value)
    result = dtype_of(target.buffer, into.span)
    dtype, load = _accumulator_type(result), _reader(into, source, target, elementwise=True)
    length, line = source.extents[axis], _along(source, axis, build.ZERO)

    def place(point: list[Expr], step: Expr) -> list[Expr]:
        before = sum(not extent.equals(1) for extent in source.extents[:axis])
        return target.at(point if length.equals(1) else [*point[:before], step, *point[before:]])

    def long_row(point: list[Expr]) -> None:
        total = Ref.of(Buffer(target.buffer.name, "ui32", 2, "local", span=into.span))
        into.out.append(Declare(into.span, total.buffer))
        into.put(target.buffer, total, _start(reduction, result))
        with into.loop(f"{AXIS}{axis}", length, "serial") as count:
            step = build.sub(build.sub(length, 1), count) if backwards else count
            into.put(target.buffer, total, load(_along(source, axis, step).at(point)), reduction)
            into.store(target.buffer, place(point, step), into.loaded(target.buffer, total))

    def row(point: list[Expr]) -> None:
        total = declare(into.span, Buffer(target.buffer.name, dtype), into.out, build.identity(reduction, dtype))
        with into.loop(f"{AXIS}{axis}", length, "scan") as count:
            step = build.sub(build.sub(length, 1), count) if backwards else count
            value = load(_along(source, axis, step).at(point))
            into.out.append(Store(into.span, total, _term(into, value, result), reduction))
            into.store(target.buffer, place(point, step), read(into.span, total, into.out))

    _paired(into, source, target)
    _each(into, line.shape, long_row if types.bits(result) == 64 else row)


def _atomic(into: NestBuilder, args: list[Any], reduction: str) -> None:
    if is_tile(args[0]):
        _copy(into, args, reduction)
    else:
        _fill(into, args[1::-1], reduction)


def _update(into: NestBuilder, element: Any, value: Any, reduction: str | None = None) -> None:
    reduction = reduction or REDUCTIONS[into.storage.around.reducers[element.buffer.data]]
    into.store(element.buffer, [into.index(index) for index in element.indices], into.value(value), reduction)


TILE_CALLS: dict[str, Callable[[NestBuilder, list[Any]], None]] = {
    **dict.fromkeys(COPIES, _copy),
    "tl.tileop.transpose": _transpose,
    "tl.tileop.fill": _fill,
    "tl.tileop.reduce": _reduce,
    "tl.tileop.cumsum": lambda into, args: _scan(into, args, "add"),
    "tl.tileop.cummax": lambda into, args: _scan(into, args, "max"),
    "tl.tileop.reducer_init": _fill,
    "tl.reducer_update": lambda into, args: _update(into, args[0], args[1]),
    "tl.tileop.finalize_reducer_v2": _copy,
    "tl.tileop.finalize_reducer": lambda into, args: None,
    "tl.tileop.atomicadd": lambda into, args: _atomic(into, args, "add"),
    "tl.tileop.atomicmax": lambda into, args: _atomic(into, args, "max"),
    "tl.tileop.atomicmin": lambda into, args: _atomic(into, args, "min"),
    "tl.atomic_add_elem_op": lambda into, args: _update(into, args[0].args[0], args[1], "add"),
    "tl.atomic_max_elem_op": lambda into, args: _update(into, args[0].args[0], args[1], "max"),
    "tl.atomic_min_elem_op": lambda into, args: _update(into, args[0].args[0], args[1], "min"),
}


def import_tile_call(into: NestBuilder, call: Any) -> None:
    """An annotation that may change a value is honoured or refused."""
    name = tir.call_name(call)
    operation = TILE_CALLS[name]
    for key, value in call.annotations.items():
        if key == "transpose" and name in COPIES:
            operation = _transpose if int(value) else operation
        elif key not in _HINTS and not (key == "nan_propagate" and value):
            raise into.unknown(f"{tir.callee(call).replace('ascend_', '')} with {key}={tir.text(value)}")
    operation(into, list(call.args))
