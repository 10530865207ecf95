"""Rewrites vector IR in the types and operations that the machine has.

Narrow values are widened to 32 bits right after their load and narrowed right before their store, unless they fill
whole registers and the operation exists for them. Registers hold 32-bit values, masks included.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tilelang_pto.codegen import integers, maths
from tilelang_pto.ir import build, codes, evaluate
from tilelang_pto.ir.expr import Expr, Var, postorder, stamp
from tilelang_pto.ir.stmt import Block, Buffer, Declare, Read, Ref, Stmt, Store, While, read, scalar_unit_variables
from tilelang_pto.isa import types
from tilelang_pto.isa.types import LANES

_MOVES = ("select", "permute", "interleave", "deinterleave")
_LOW_BITS_SUFFICE = ("add", "sub", "mul", "neg", "and", "or", "xor", "not")
_HALF_RANGE = 1 << 16
"""A 16-bit gather or scatter reaches this many elements."""


class _Forms(NamedTuple):
    """One value as its own type holds it, exactly in 32 bits, and in 32 bits that only narrow to it."""

    own: Expr
    wide: Expr
    loose: Expr
    raw: Expr | None = None
    """The zero-extended bits of a narrow float that is only being moved."""


def _from_own(own: Expr) -> _Forms:
    wide = build.cast(own, types.widened(own.dtype))
    moved = types.is_narrow(own.dtype) and types.is_float(own.dtype) and own.op != "cast"
    return _Forms(own, wide, wide, build.cast(build.bitcast(own, types.unsigned(own.dtype)), "ui32") if moved else None)


def _from_word(raw: Expr) -> _Forms:
    """A `bf16` whose bits are the low half of a word. A shift widens it sooner than a conversion would."""
    wide = build.bitcast(build.shl(raw, 16), "f32")
    return _Forms(build.bitcast(build.cast(raw, "ui16"), "bf16"), wide, wide, raw)


def _from_loose(loose: Expr, dtype: str, exact: bool = False) -> _Forms:
    own, (low, high) = build.cast(loose, dtype, saturate=False), types.value_range(dtype)
    if exact or not types.is_narrow(dtype) or (types.is_integer(dtype) and low <= loose.lo and loose.hi <= high):
        return _Forms(own, loose, loose)
    if types.is_float(dtype):
        return _Forms(own, build.cast(own, "f32"), loose)
    spare = 32 - types.bits(dtype)
    return _Forms(own, build.shr(build.shl(loose, spare), spare) if low else build.and_(loose, high), loose)


def _saturated(value: Expr, dtype: str) -> _Forms:
    """An `f32` as an 8-bit float. The value before the cast may narrow to something else, so it is not kept."""
    return _from_own(build.cast(value, dtype))


def _converted(value: Expr, dtype: str) -> Expr:
    """A cast between 32-bit types."""
    if (value.dtype, dtype) == ("ui32", "f32"):
        return integers.to_float(value)
    return integers.from_float(value) if (value.dtype, dtype) == ("f32", "ui32") else build.cast(value, dtype)


def _butterfly(reduction: str, value: Expr, mask: Expr) -> Expr:
    """A reduction that has no instruction, in six exchanges."""
    value = build.select(mask, value, build.identity(reduction, value.dtype))
    for distance in (32, 16, 8, 4, 2, 1):
        value = build.op(reduction, value, build.permute(value, build.xor(build.lane(LANES), distance)))
    return build.permute(value, build.ZERO)


def _reduces_groups_natively(node: Expr) -> bool:
    """The assembler widens the results of groups of `ui16`, but not the one result of a whole vector."""
    if node.op != "reduce" or node.dtype != "ui16" or node.args[1] is not build.TRUE:
        return False
    reduction, lanes, groups = node.attr
    return bool(reduction in ("min", "max") and lanes > LANES and groups > 1)


class _Legalizer:
    def __init__(self, block: Block) -> None:
        self._forms: dict[Expr, _Forms] = {}
        self._registers: dict[Buffer, Buffer] = {}
        self._expansions = {**integers.EXPANSIONS, **maths.EXPANSIONS}
        self._scalars = scalar_unit_variables(block)

    def forms(self, root: Expr) -> _Forms:
        for node in postorder([root], self._forms):
            found = self._forms[node] = self._legal(node, [self._forms[arg] for arg in node.args])
            for form in found[:2]:
                stamp(form, node.span)
        return self._forms[root]

    def expr(self, root: Expr) -> Expr:
        return self.forms(root).own

    def _wide(self, node: Expr, args: tuple[Expr, ...], dtype: str) -> Expr:
        new = build.make(node.op, args, dtype, node.attr)
        if new.op == "reduce" and new.attr[0] not in ("add", "min", "max"):
            return _butterfly(new.attr[0], *new.args)
        if not new.lanes or node.op not in self._expansions:
            return new
        if new.op == node.op and (new.args == args or new.args == args[::-1]):
            return self._expansions[new.op](*new.args)
        return self.expr(new) if types.is_integer(dtype) else new  # Simplifying a division can leave other divisions.

    def _legal(self, node: Expr, args: list[_Forms]) -> _Forms:
        dtype, wide = node.dtype, types.widened(node.dtype)
        if not args:
            return _from_own(node)
        source = node.args[-1].dtype
        if node.op == "cast":
            both_int = types.is_integer(source) and types.is_integer(dtype)
            value = args[0].loose if both_int and types.bits(dtype) <= types.bits(source) else args[0].wide
            if types.is_float(source) and types.is_integer(dtype) and dtype != "ui32":
                value = self._to_integer(node.args[0])
            return (_saturated if build.saturates(node) else _from_loose)(_converted(value, wide), dtype)
        if node.op == "bitcast":
            forms = _from_own(build.bitcast(args[0].own, dtype))
            if dtype == "bf16" and types.is_integer(source) and args[0].own.op == "cast":  # Its bits are in a word.
                exact = build.bitcast(build.shl(args[0].loose, 16), "f32")
                return forms._replace(wide=exact, loose=exact)
            return forms
        if node.op == "encode":
            return _from_loose(codes.encoded(args[0].wide, node.attr), dtype)
        if node.op == "decode":
            return _from_loose(codes.decoded(args[0].wide, node.attr), dtype, exact=True)
        if node.op in build.RESIZING:
            return _from_own(build.rebuild(node, (args[0].own,)))
        if node.op in ("popcount", "clz") and types.is_narrow(source):
            bits = build.and_(args[0].wide, (1 << types.bits(source)) - 1)
            count = self._expansions[node.op](bits)
            return _from_loose(build.sub(count, 32 - types.bits(source)) if node.op == "clz" else count, dtype)
        if not types.is_narrow(dtype):
            return _from_own(self._wide(node, tuple(arg.wide for arg in args), dtype))
        if node.lanes * types.itemsize(dtype) >= 4 * LANES and types.is_native(node.op, dtype):
            return _from_own(build.op(node.op, *(arg.own for arg in args)))
        if _reduces_groups_natively(node) or (node.op.endswith("interleave") and node.lanes > LANES):
            return _from_own(build.make(node.op, tuple(arg.own for arg in args), dtype, node.attr))
        if node.op in _MOVES:
            return self._moved(node, args)
        low_bits = types.is_integer(dtype) and node.op in _LOW_BITS_SUFFICE
        value = self._wide(node, tuple(arg.loose if low_bits else arg.wide for arg in args), wide)
        if types.is_float8(dtype) and node.op not in ("reduce", "keep", *evaluate.EXACT):
            return _saturated(value, dtype)
        rounds_nothing = node.op in ("min", "max") or (types.is_float(dtype) and node.op in ("abs", "neg"))
        return _from_loose(value, dtype, exact=rounds_nothing)

    def _to_integer(self, value: Expr) -> Expr:
        for names, expansion in maths.TO_INTEGER.items() if value.dtype == "f32" else ():
            inner: Expr | None = value
            for name in names:
                inner = inner.args[0] if inner and inner.op == name else None
            if inner:
                return expansion(self.expr(inner))
        return build.cast(self.forms(value).wide, "si32")

    def _moved(self, node: Expr, args: list[_Forms]) -> _Forms:
        """Moving lanes commutes with narrowing, so each form moves as it is."""
        data = [arg.dtype == node.dtype for arg in node.args]

        def move(forms: Iterable[Expr | None], dtype: str) -> Expr:
            operands = (
                form if is_data and form else arg.own for form, arg, is_data in zip(forms, args, data, strict=True)
            )
            return build.make(node.op, tuple(operands), dtype, node.attr)

        dtype = types.widened(node.dtype)
        wide, loose = move((arg.wide for arg in args), dtype), move((arg.loose for arg in args), dtype)
        if not all(arg.raw for arg, is_data in zip(args, data, strict=True) if is_data):
            return _Forms(build.cast(loose, node.dtype, saturate=False), wide, loose)
        raw = move((arg.raw for arg in args), "ui32")
        shifted = all(arg.raw and arg.wide is _from_word(arg.raw).wide for arg in args[1:])
        if shifted and (node.op, node.dtype) == ("select", "bf16"):
            return _from_word(raw)
        return _Forms(build.bitcast(build.cast(raw, types.unsigned(node.dtype)), node.dtype), wide, loose, raw)

    def _register(self, old: Buffer) -> Ref:
        if old not in self._registers:
            fills = old.dtype != "bool" and old.lanes * types.itemsize(old.dtype) >= 4 * LANES
            dtype = old.dtype if fills else "si32" if old.dtype == "bool" else types.widened(old.dtype)
            self._registers[old] = old.but(dtype=dtype)
        return Ref.of(self._registers[old])

    def _read(self, stmt: Read, out: list[Stmt]) -> _Forms:
        var, ref = stmt.var, stmt.ref.map(self.expr)
        if ref.buffer.is_register:
            value = read(stmt.span, self._register(ref.buffer), out)
            if value.dtype == var.dtype or var.dtype == "bool":
                return _from_own(build.cast(value, var.dtype))
            return _from_loose(value, var.dtype, exact=True)
        if ref.offsets is None and (ref.dtype, ref.lanes) == ("bf16", LANES) and ref.aligned:
            return _from_word(build.cast(read(stmt.span, ref.but(dtype="ui16"), out), "ui32"))  # The load unpacks it.
        if ref.offsets is None:
            # A broadcast load is far cheaper than a scalar one, so it serves unless the scalar unit needs the value.
            new = Var(var.name, var.dtype, 0 if var in self._scalars else ref.lanes, (var.lo, var.hi))
            out.append(Read(stmt.span, new, ref))
            return _from_own(new)
        size = types.itemsize(ref.dtype)
        if size == 4 or (size == 2 and ref.capacity <= _HALF_RANGE):
            value = read(stmt.span, ref.but(dtype="ui16") if size == 2 else ref, out)
            return _from_own(build.bitcast(value, ref.dtype))
        byte = build.mul(build.add(ref.offsets, ref.index), size)
        word = read(stmt.span, ref.but(index=build.ZERO, dtype="ui32", offsets=build.shr(byte, 2)), out)
        bits = build.and_(build.shr(word, build.cast(build.shl(build.and_(byte, 3), 3), "ui32")), (1 << 8 * size) - 1)
        if types.is_integer(ref.dtype):
            return _from_loose(build.cast(bits, types.widened(ref.dtype)), ref.dtype)
        return _from_own(build.bitcast(build.cast(bits, types.unsigned(ref.dtype)), ref.dtype))._replace(raw=bits)

    def _store(self, stmt: Store, out: list[Stmt]) -> None:
        ref, value = stmt.ref.map(self.expr), self.forms(stmt.value)
        if ref.buffer.is_register:
            ref = self._register(ref.buffer)
            kept = value.own if value.own.dtype == ref.dtype else build.cast(value.wide, ref.dtype)
            out.append(Store(stmt.span, ref, kept))
        elif ref.offsets is not None and ref.indexed and types.itemsize(ref.dtype) == 2:
            # Selection spreads these 64 words over the 128 lanes that a 16-bit scatter needs.
            words = value.loose if types.is_integer(ref.dtype) else value.raw
            words = build.cast(words or build.bitcast(value.own, "ui16"), "ui32")
            element = build.add(ref.offsets, ref.index)
            for start in range(0, ref.capacity, _HALF_RANGE):
                here = build.eq(build.shr(element, 16), start >> 16) if ref.capacity > _HALF_RANGE else build.TRUE
                part = ref.but(
                    index=build.const(start),
                    dtype="ui16",
                    offsets=build.sub(element, start),
                    mask=build.and_(ref.mask, here),
                )
                out.append(Store(stmt.span, part, words))
        else:
            out.append(Store(stmt.span, ref, value.own))

    def block(self, block: Block) -> Block:
        out: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Read):
                self._forms[stmt.var] = self._read(stmt, out)
            elif isinstance(stmt, Store):
                self._store(stmt, out)
            elif isinstance(stmt, Declare) and stmt.buffer.is_register:
                out.append(Declare(stmt.span, self._register(stmt.buffer).buffer))
            elif isinstance(stmt, While):
                out.append(While(stmt.span, self.block(stmt.body), self._register(stmt.flag).buffer))
            else:
                out.append(stmt.map(self.expr).with_blocks(self.block))
        return tuple(out)


def legalize(block: Block) -> Block:
    return _Legalizer(block).block(block)
