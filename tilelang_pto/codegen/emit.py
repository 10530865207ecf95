"""Writes machine code as the `tl.vmi.*` TIR that TileLang schedules and prints."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from tilelang import tvm
from tvm import tirx

from tilelang_pto import isa
from tilelang_pto.codegen import wrapping
from tilelang_pto.codegen.instructions import CONTROL, WRITES, vector_sources
from tilelang_pto.codegen.select import Function, held_lanes
from tilelang_pto.diagnostics import Span
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, postorder
from tilelang_pto.ir.region import Lowered, Region
from tilelang_pto.ir.stmt import Buffer, For, If, Ref, Verbatim, While
from tilelang_pto.isa import types
from tilelang_pto.mir.program import Block, Op, Value
from tilelang_pto.tir import sequence
from tilelang_pto.tir.loops import EXPLICIT_UNROLL

_READ, _WRITE = 1, 2
_LARGEST_TREE = 100
_PAIRS = {"bf16x2": "bfloat16", "f4e2m1x2": "float4_e2m1fn"}
"""TileLang counts the single values of these types, and its printer pairs them."""
_NODES: dict[str, Callable[..., Any]] = {
    "add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul, "min": tirx.Min, "max": tirx.Max, "floordiv": tirx.FloorDiv,
    "floormod": tirx.FloorMod, "truncdiv": tirx.Div, "truncmod": tirx.Mod, "eq": tirx.EQ, "ne": tirx.NE,
    "lt": tirx.LT, "le": tirx.LE, "select": tirx.Select, "and": tirx.bitwise_and, "or": tirx.bitwise_or,
    "xor": tirx.bitwise_xor, "not": tirx.bitwise_not, "shl": tirx.shift_left, "shr": tirx.shift_right,
    "keep": lambda a: tirx.bitwise_or(a, a), "neg": lambda a: tirx.Sub(_int(0), a),
}  # fmt: skip


def _int(value: int) -> Any:
    return tirx.IntImm("int32", value)


def _shifted(node: Expr, value: Any, count: Any) -> Any:
    """A scalar shift by a run-time count, which TileLang cannot print, through a power of two made bit by bit."""

    def power(bit: int) -> Any:
        """2**2**bit if the count has that bit, else 1. TileLang's solver is slow on a select."""
        return _int(1) + tirx.bitwise_and(tirx.shift_right(count, _int(bit)), _int(1)) * _int(2**2**bit - 1)

    # A negative x shifts right as ~(~x / 2**count). A floor division in its place takes the solver many seconds.
    sign = tirx.shift_right(value, _int(31)) if node.op == "shr" and node.args[0].lo < 0 else None
    value = value if sign is None else tirx.bitwise_xor(value, sign)
    for bits in ((0, 1, 2, 3), (4,)):  # Two steps, since 2**31 is no int32.
        factors = [power(bit) for bit in bits if 1 << bit <= node.args[1].hi]
        value = (tirx.Mul if node.op == "shl" else tirx.Div)(value, functools.reduce(tirx.Mul, factors, _int(1)))
    return value if sign is None else tirx.bitwise_xor(value, sign)


@functools.cache
def _op(name: str) -> Any:
    return tvm.ir.Op.get(name)


def _tvm_type(kind: isa.VType | isa.MaskType) -> str:
    if isinstance(kind, isa.VType) and kind.dtype in _PAIRS:
        return f"{_PAIRS[kind.dtype]}x{2 * kind.lanes}"
    element = types.TVM_NAMES[kind.dtype] if isinstance(kind, isa.VType) else "bool"
    return element if kind.lanes == 1 else f"{element}x{kind.lanes}"


def _static_accesses(code: Block, counters: frozenset[Expr] = frozenset()) -> Iterator[tuple[Op, Ref]]:
    """The contiguous accesses whose address is a sum of the counters of constant loops."""
    for op in code.ops:
        fixed = [op.attrs["stmt"].var] if op.name == "for" and op.attrs["stmt"].trips else []
        for region in op.regions:
            yield from _static_accesses(region, counters.union(fixed))
        if op.name in ("vmi.vload", "vmi.vstore") and op.attrs["ref"].form.terms.keys() <= counters:
            yield op, op.attrs["ref"]


def _reach(ref: Ref) -> int:
    """The elements from the first that a load or a store touches to the last."""
    return ref.byte_span[1] // types.itemsize(ref.dtype) if ref.pitch else ref.lanes


def _envelope(op: Op) -> int:
    """The same as TileLang counts it, which takes a vector load to read a whole register."""
    ref = op.attrs["ref"]
    whole_register = 1 if op.name in WRITES or ref.lanes == 1 else 4 * types.LANES // types.itemsize(ref.dtype)
    return max(_reach(ref), whole_register)


def _hulls(code: Block) -> dict[Op, tuple[int, int]]:
    """For each such access, one range of elements that holds all the loads, or all the stores, of its buffer.

    TileLang's scheduler gives each pair of distinct ranges to a solver, so sharing one keeps it quick.
    """
    groups: dict[tuple[Buffer, str, bool], dict[Op, tuple[int, int]]] = {}
    for op, ref in _static_accesses(code):
        low, high = ref.form.bounds()
        if low >= 0:
            group = groups.setdefault((ref.buffer, ref.dtype, op.name in WRITES), {})
            group[op] = low, high + _envelope(op)
    hulls = {}
    for group in groups.values():
        lows, highs = zip(*group.values(), strict=True)
        hulls.update(dict.fromkeys(group, (min(lows), max(highs))))
    return hulls


def _name(op: Op) -> str:
    """A value is called after the buffer that it is read from, or else after what its line assigns."""
    if ref := op.attrs.get("ref"):
        return f"{ref.buffer.name}_v"
    if isinstance(op.results[0].type, isa.MaskType):
        return "mask"
    return f"{op.span.assigns}_v" if op.span and op.span.assigns else "v"


class _Emitter:
    def __init__(self, region: Region, function: Function) -> None:
        self._region = region
        self._scalars: dict[Expr, Any] = {var: wrapping.parameter(x) for var, x in region.parameters.items()}
        self._vectors: dict[Value, Any] = {}
        self._views: dict[tuple[Buffer, str, bool], Any] = {}
        self._foreseen: set[Expr] = set(region.parameters)
        self._tree_sizes: dict[Op, int] = {}
        self._hulls = _hulls(function.code)
        self._spans: dict[Span, Any] = {}
        self.allocations: dict[Buffer, Any] = {}
        self.registers = {register: self._register(register) for register in function.registers}

    @staticmethod
    def _register(register: Buffer) -> Any:
        dtype = _tvm_type(isa.VType(held_lanes(register), register.dtype)) if register.lanes else "int32"
        return tirx.decl_buffer((1,), dtype, register.name, scope="local.var")

    def _span(self, span: Span | None) -> Any:
        assert span is not None
        if span not in self._spans:
            self._spans[span] = tvm.ir.Span(tvm.ir.SourceName(span.path), span.line, span.line, 0, 0)
        return self._spans[span]

    def scalar(self, root: Expr) -> Any:
        for node in postorder([root], self._scalars):
            args, dtype = (
                wrapping.operands(node, [self._scalars[arg] for arg in node.args]),
                types.TVM_NAMES[node.dtype],
            )
            if not args:
                value = tirx.const(node.attr or (0 if node.attr is None else node.attr), dtype)
            elif node.op == "cast" and node.args[0].dtype == "ui32":  # TileLang refuses an address that may wrap.
                value = tirx.reinterpret(dtype, args[0])
            elif node.op == "cast":
                value = tirx.Cast(dtype, args[0])
            elif node.op == "not" and node.dtype == "bool":
                value = tirx.Not(args[0])
            elif node.op in ("shl", "shr") and not (node.args[1].is_const and 0 <= node.args[1].attr < 32):
                value = _shifted(node, *args)
            else:
                if node.op.endswith(("div", "mod")) and node.args[1].lo <= 0 <= node.args[1].hi:
                    # Both arms of a select are evaluated, and the arm that is not chosen must not trap.
                    args[1] = tirx.Select(tirx.EQ(args[1], _int(0)), _int(1), args[1])
                value = _NODES[node.op](*args)
            self._scalars[node] = value
        return self._scalars[root]

    def _view(self, ref: Ref, as_row: bool = False) -> Any:
        """A buffer of the access's type over the bytes of its buffer: flat, or the one row of a matrix."""
        buffer, dtype = ref.buffer, types.TVM_NAMES[ref.dtype]
        if buffer not in self.allocations:
            # Unrolling copies a temporary, and the copies may be live together: only one of them gets its home.
            fresh = buffer.home is None or any(buffer.home.same_as(taken) for taken in self.allocations.values())
            element = types.TVM_NAMES[buffer.dtype]
            self.allocations[buffer] = (
                tirx.decl_buffer((buffer.size,), element, buffer.name, scope="shared.dyn", span=self._span(buffer.span))
                if fresh
                else buffer.home
            )
        owner = self.allocations[buffer]
        key = buffer, dtype, as_row
        if key not in self._views:
            same = len(owner.shape) == 1 and str(owner.dtype) == dtype and int(owner.shape[0]) == ref.capacity
            shape = (1,) * as_row + (-(-buffer.nbytes // types.itemsize(ref.dtype)),)
            self._views[key] = (
                owner
                if same and not as_row
                else tirx.decl_buffer(shape, dtype, buffer.name, owner.data, scope=owner.scope())
            )
        return self._views[key]

    def _element(self, ref: Ref, start: Any) -> Any:
        """Where a vector access starts.

        TileLang's scheduler joins the addresses in a flat buffer into one formula, and can take minutes over it. For a
        run-time address in a matrix it assumes the whole buffer. That is all there is to know when data decides, and
        about all that it could prove of a quotient.
        """
        quotients = (node for node in postorder([ref.index]) if node.op == "floordiv")
        hard = any(not node.free.isdisjoint(self._region.parameters) for node in quotients)
        if not ref.indexed and (hard or not ref.index.free <= self._foreseen):
            return tirx.BufferLoad(self._view(ref, as_row=True), [_int(0), start])
        return tirx.BufferLoad(self._view(ref), [start])

    def _base(self, ref: Ref) -> Any:
        """Where the offsets of a gather or scatter count from, which TileLang must prove to lie inside the buffer.

        It lacks some of our bounds, such as the limit of a loop whose extent comes from memory. So they are spelt out,
        and it drops the ones that it can prove.
        """
        start = self.scalar(ref.index)
        return start if ref.index.is_const else tirx.Max(tirx.Min(start, _int(ref.capacity - 1)), _int(0))

    def _column(self, ref: Ref) -> int:
        """Where an access starts within a row that data chooses.

        With that as the offset, all accesses to the row share one pointer, and the scalar arithmetic for it.
        """
        by_data = not ref.indexed and not ref.index.free <= self._foreseen
        return ref.form.const % ref.form.step if by_data and ref.form.terms else 0

    def _address(self, op: Op) -> list[Any]:
        """The pointer and offset operands. A store that may leave old contents in place is declared to read them."""
        ref, writes = op.attrs["ref"], op.name in WRITES
        keeps_old = writes and ref.buffer.space != "local" and ref.buffer not in self._region.overwritten
        start, extent, offset = self._base(ref) if ref.indexed else self.scalar(ref.index), _reach(ref), _int(0)
        column = self._column(ref)
        if op in self._hulls:
            low, high = self._hulls[op]
            start, extent, offset = _int(low), high - low, self.scalar(build.sub(ref.index, low))
        elif column:
            start = self.scalar(build.from_linear(ref.form - column))
            extent, offset = column + _envelope(op), _int(column)
        element = self._element(ref, start)
        if not (keeps_old or column or op in self._hulls):
            return [element, offset]
        mode = _READ | _WRITE if keeps_old else _WRITE if writes else _READ
        return [tirx.Call("handle", _op("tl.access_ptr"), [element, _int(extent), _int(mode)]), offset]

    def _call(self, op: Op, operands: list[Any]) -> Any:
        attrs = dict(op.attrs)
        if op.name == "vmi.pair_get":
            return tirx.Call(str(operands[0].dtype), _op("tl.vmi.pair_get"), [operands[0], _int(attrs["index"])])
        if attrs.pop("ref", None):
            at = int(op.name in WRITES)
            operands[at:at] = self._address(op)
        if "cmp" in attrs:
            operands.append(tirx.StringImm(attrs.pop("cmp")))
        if "to_dtype" in attrs:
            if op.name == "vmi.vinterpret_cast" and "bf16x2" in (attrs["to_dtype"], op.operands[0].type.dtype):
                return operands[0]
            attrs["to_dtype"] = _PAIRS.get(attrs["to_dtype"]) or types.TVM_NAMES[attrs["to_dtype"]]
        annotations = {
            key: tirx.StringImm(value) if isinstance(value, str) else tirx.const(value) for key, value in attrs.items()
        }
        return tirx.Call(
            _tvm_type(op.results[0].type) if op.results else "void", _op(f"tl.{op.name}"), operands, annotations
        )

    def _instr(self, op: Op) -> Any:
        ref, span, values = op.attrs.get("ref"), self._span(op.span), list(op.operands)
        if ref is not None:  # The address is written from the `Ref`.
            at = int(op.name in WRITES)
            del values[at : at + 2 - ref.indexed]
        operands = [self.scalar(x.op.attrs["expr"]) if x.op.name == "expr" else self._vectors[x] for x in values]
        if ref is not None and op.name in ("get", "set", "load", "store"):
            buffer = self.registers[ref.buffer] if ref.buffer.is_register else self._view(ref)
            if op.name in WRITES:
                return tirx.BufferStore(buffer, operands[0], [self.scalar(ref.index)], None, span)
            value = tirx.BufferLoad(buffer, [self.scalar(ref.index)])
        else:
            value = self._call(op, operands)
        if op.name in WRITES:
            return tirx.Evaluate(value, span)
        (result,) = op.results
        self._vectors[result] = var = tirx.Var(_name(op), value.dtype)
        if "var" in op.attrs:
            self._scalars[op.attrs["var"]] = var
        return tirx.Bind(var, value, span)

    def _statement(self, op: Op) -> Any:
        """`op` as a binding, or at the end of a long chain as a store to a variable of its own.

        TileLang's analyses expand each bound name into its definition, in time exponential in the chain's length.
        They stop at a variable.
        """
        stmt, kind = self._instr(op), op.results[0].type if op.results else None
        size = self._tree_sizes[op] = 1 + sum(self._tree_sizes[source] for source in vector_sources(op))
        pair = op.bare_name in ("vmull", "vintlv", "vdintlv") or getattr(kind, "dtype", "") in _PAIRS
        if size <= _LARGEST_TREE or not isinstance(kind, isa.VType) or kind.lanes < types.LANES or pair:
            return stmt
        register = Buffer(_name(op), kind.dtype, lanes=kind.lanes)
        self.registers[register] = cell = self._register(register)
        self._vectors[op.results[0]], self._tree_sizes[op] = tirx.BufferLoad(cell, [_int(0)]), 1
        return tirx.BufferStore(cell, stmt.value, [_int(0)], None, self._span(op.span))

    def _control(self, op: Op) -> Any:
        stmt, span = op.attrs["stmt"], self._span(op.span)
        if isinstance(stmt, Verbatim):
            node, placeholders = stmt.payload
            values = [
                tirx.Cast(var.dtype, self.scalar(x)) if str(var.dtype) != types.TVM_NAMES[x.dtype] else self.scalar(x)
                for var, x in zip(placeholders, stmt.operands, strict=True)
            ]
            self.allocations.update((buffer, buffer.home) for buffer in stmt.buffers)
            return tirx.stmt_functor.substitute(node, dict(zip(placeholders, values, strict=True))) if values else node
        if isinstance(stmt, For):
            name = "".join(
                char if char.isalnum() else "_" for char in stmt.var.name.replace(", ", "_").replace(" ", "")
            )
            self._scalars[stmt.var] = var = tirx.Var(name.strip("_") or "i", "int32")
            extent = wrapping.wrapped(stmt.extent, self.scalar(stmt.extent))
            if stmt.extent.free <= self._foreseen:
                self._foreseen.add(stmt.var)
            kind = tirx.ForKind.UNROLLED if stmt.expanded else tirx.ForKind.SERIAL
            notes = {EXPLICIT_UNROLL: True} if stmt.expanded else None
            loop = tirx.For(var, _int(0), extent, kind, self.code(op.regions[-1]), annotations=notes, span=span)
            # TileLang simplifies an extent on the assumption that it is positive, so an empty loop might run.
            plain = stmt.extent.lo > 0 or (not stmt.extent.args and stmt.extent.hi > 1 and stmt.extent.lo < 0)
            return loop if plain else tirx.IfThenElse(tirx.LT(_int(0), extent), loop, None, span)
        if isinstance(stmt, While):
            return tirx.While(tirx.NE(self.registers[stmt.flag][0], _int(0)), self.code(op.regions[-1]), span)
        assert isinstance(stmt, If)
        then, otherwise = op.regions
        return tirx.IfThenElse(
            self.scalar(stmt.condition), self.code(then), self.code(otherwise) if otherwise.ops else None, span
        )

    def code(self, code: Block) -> Any:
        return sequence([self._control(op) if op.name in CONTROL else self._statement(op) for op in code.ops])


def emit(region: Region, function: Function) -> Lowered:
    emitter = _Emitter(region, function)
    body = emitter.code(function.code)
    return Lowered(body, list(emitter.registers.values()), list(emitter.allocations.values()))
