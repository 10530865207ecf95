"""Chooses the VMI instructions for legal vector IR. Each is placed outside the loops that it does not depend on."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

from tilelang_pto import isa
from tilelang_pto.codegen.short import ShortVectors
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, postorder
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, If, Read, Ref, Stmt, Store, Verbatim, While, nodes
from tilelang_pto.isa import types
from tilelang_pto.isa.machine import BLOCKS, REGISTER_BYTES
from tilelang_pto.isa.types import LANES
from tilelang_pto.mir import program
from tilelang_pto.mir.builder import Builder
from tilelang_pto.mir.program import Op, Value

_PLAIN = {
    "add": "vadd", "sub": "vsub", "mul": "vmul", "div": "vdiv", "min": "vmin", "max": "vmax", "and": "vand",
    "or": "vor", "xor": "vxor", "not": "vnot", "shl": "vshl", "shr": "vshr", "abs": "vabs", "exp": "vexp",
    "log": "vln", "sqrt": "vsqrt",
}  # fmt: skip
_WITH_SCALAR = ("add", "mul", "min", "max", "shl", "shr")
_STATEMENTS = {For: "for", While: "while", If: "if", Verbatim: "verbatim"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge"}


class Function(NamedTuple):
    """The code of a region, and the variables that it carries round loops and out of branches."""

    code: program.Block
    registers: list[Buffer]


def held_lanes(register: Buffer) -> int:
    """A uniform value is carried in all 64 lanes."""
    return LANES if register.lanes == 1 else register.lanes


def _cast_operand(node: Expr) -> Expr:
    """An integer loses its high bits before it is narrowed, since a core in global saturation ignores `NOSAT`."""
    value = node.args[0]
    narrows = (
        types.is_integer(value.dtype)
        and types.is_integer(node.dtype)
        and types.itemsize(node.dtype) < types.itemsize(value.dtype)
    )
    return build.and_(value, (1 << types.bits(node.dtype)) - 1) if narrows else value


@functools.lru_cache(maxsize=4096)
def _result_types(name: str, kinds: tuple[Any, ...], *attrs: tuple[str, Any]) -> tuple[Any, ...]:
    """From the instruction table, which refuses what the assembler would. A pair is one value."""
    return kinds if name == "pair_get" else tuple(isa.result_types(name, kinds, dict(attrs)))[:1]


class _Selector:
    def __init__(self, block: Block) -> None:
        self.registers: list[Buffer] = []
        self.builder = Builder(speculate=True)
        self._short = ShortVectors(block)
        self._long_products = {node.args for node in nodes(block) if node.op == "mulhi"}
        self._defined: dict[Expr, Value] = {}  # loop counters and scalar reads
        self._scalars: dict[Hashable, Value] = {}
        self._values: dict[tuple[Expr, int], Value] = {}
        self._reads: dict[Expr, Value] = {}

    def _scalar(self, node: Expr, points_to: str | None = None) -> Value:
        """An expression of the scalar unit, or the pointer to the element that it numbers."""
        leaves = tuple([self._defined[var] for var in node.free if var in self._defined])
        key = node, points_to, leaves
        if key not in self._scalars:
            kind = isa.PtrType(points_to, "ub") if points_to else isa.ScalarType(node.dtype)
            op = self.builder.create("expr", leaves, {"expr": node}, [kind], self.builder.innermost(leaves))
            self._scalars[key] = op.results[0]
        return self._scalars[key]

    def _call(self, name: str, *args: Value | Expr, **attrs: Any) -> Value:
        operands = tuple([x if isinstance(x, Value) else self._scalar(x) for x in args])
        kinds = _result_types(name, tuple([x.type for x in operands]), *attrs.items())
        return self.builder.pure("vmi." + name, operands, attrs, kinds).results[0]

    def _address(self, ref: Ref) -> tuple[Value, ...]:
        if ref.buffer.is_register:
            return ()
        return (self._scalar(ref.index, ref.dtype), self._scalar(build.ZERO))[: 2 - ref.indexed]

    def _access(self, name: str, ref: Ref, *args: Value, **attrs: Any) -> Op:
        at = int(name in ("vstore", "vscatter"))
        operands = (*args[:at], *self._address(ref), *args[at:])
        kinds = _result_types(name, tuple([x.type for x in operands]), *attrs.items())
        return self.builder.append("vmi." + name, operands, {**attrs, "ref": ref}, kinds)

    def _all(self, lanes: int) -> Value:
        return self._call("create_mask", build.const(lanes), size=lanes)

    def _as(self, value: Value, dtype: str) -> Value:
        if (op := value.op) and op.name == "vmi.vinterpret_cast" and op.operands[0].type.lanes == value.type.lanes:
            value = op.operands[0]
        same = isinstance(value.type, isa.VType) and value.type.dtype == dtype
        return value if same else self._call("vinterpret_cast", value, to_dtype=dtype)

    def vector(self, root: Expr, lanes: int) -> Value:
        """`root` in a vector or mask of `lanes` lanes."""
        builder, visible = self.builder, self.builder.is_visible
        if visible(self._values.get((root, lanes))):
            return self._values[root, lanes]

        def lane_wise(node: Expr) -> bool:
            return not visible(self._values.get((node, lanes))) and self._source_lanes(node, lanes) == lanes

        outer = builder.span
        inner = postorder(
            [root], enter=lambda node: lane_wise(node) and node.lanes > 0 and node.op not in build.CROSS_LANE
        )
        for node in (*inner, root):
            if not visible(self._values.get((node, lanes))):
                builder.span = node.span or outer
                self._values[node, lanes] = self._compute(node, lanes)
        builder.span = outer
        return self._values[root, lanes]

    def _source_lanes(self, node: Expr, lanes: int) -> int:
        """The lanes in which `node` is computed before it is broadcast to `lanes`."""
        if node in self._reads:
            return self._reads[node].type.lanes
        if node.op == "reduce" or node.op in build.RESIZING:
            return node.lanes
        if node.op in build.CROSS_LANE:
            return max(node.lanes, LANES)
        if node.dtype == "bool" or types.is_narrow(node.dtype) or node.lanes in (0, lanes):
            return lanes
        if node.lanes == 1:
            return 1 if self._short.fits(node) and self._short.follows_reduction(node) else lanes
        return node.lanes if self._short.fits_groups(node) else lanes

    def _broadcast(self, node: Expr, source: int, lanes: int) -> Value:
        value = self._reads[node] if node in self._reads else self.vector(node, source)
        if source >= LANES:  # Every lane holds the value already, but there are not enough of them or too many.
            top = self._call("vcmax", self._as(value, "si32"), self._call("create_mask", build.const(1), size=source))
            return self._as(self._call("vbrc", top, size=lanes), node.dtype)
        loaded = value.op is not None and value.op.name == "vmi.vload"
        fused = (
            loaded
            and source == 1
            and lanes * types.itemsize(node.dtype) >= REGISTER_BYTES
            and types.bits(node.dtype) > 8
        )
        if node.dtype.startswith("f8"):  # The assembler broadcasts neither an 8-bit float nor a constant of one.
            return self._as(self._call("vbrc", self._as(value, "ui8"), size=lanes), node.dtype)
        return self._call("vbrc", value, size=lanes, **({"group": source} if source > 1 or fused else {}))

    def _compute(self, node: Expr, lanes: int) -> Value:
        source, op = self._source_lanes(node, lanes), node.op
        if source != lanes or (lanes == 1 and node in self._reads):
            return self._broadcast(node, source, lanes)
        if node in self._reads:
            return self._reads[node]
        if op == "undef":
            node = build.const(0, node.dtype)
        if node.dtype == "bool" and (node.lanes == 0 or op == "first"):
            if op == "first" and node.lanes != lanes:
                return self.vector(build.first(build.mul(node.args[0], lanes // node.lanes), lanes), lanes)
            return self._call(
                "create_mask", node.args[0] if op == "first" else build.select(node, lanes, 0), size=lanes
            )
        if node.is_const and node.dtype.startswith("f8"):
            return self._as(self.vector(build.bitcast(node, "ui8"), lanes), node.dtype)
        if node.lanes == 0:
            return self._call("vbrc", node, size=lanes)
        if op == "lane":
            ramp = self._call("vci", build.ZERO, size=lanes)
            spread = build.const((lanes // node.lanes).bit_length() - 1)
            return ramp if node.lanes == lanes else self._call("vshrs", ramp, spread, self._all(lanes))
        if op in build.CROSS_LANE:
            return self._across(node)
        if op in build.COMPARISONS:
            return self._compare(node, lanes)
        if op in ("cast", "bitcast"):
            return self._convert(node, self.vector(_cast_operand(node), lanes))
        return self._arithmetic(node, lanes)

    def _arithmetic(self, node: Expr, lanes: int) -> Value:
        op, args = node.op, node.args
        if op == "neg" and types.is_float(node.dtype):  # A multiplication gives -0.0 and NaN for certain.
            op, args = "mul", (args[0], build.const(-1, node.dtype))
        elif op == "neg":
            op, args = "sub", (build.const(0, node.dtype), args[0])
        if op in ("add", "mul", "min", "max", "fma") and args[0].lanes == 0:
            args = (args[1], args[0], *args[2:])
        scalar = (
            len(args) > 1
            and args[1].lanes == 0
            and args[1].op != "undef"
            and not (node.dtype == "bf16" and op == "mul")
        )
        if scalar and op in _WITH_SCALAR and (args[1].is_const or op not in ("shl", "shr")):
            return self._call(_PLAIN[op] + "s", self.vector(args[0], lanes), args[1], self._all(lanes))
        if scalar and op == "fma":
            return self._call(
                "vaxpy", self.vector(args[0], lanes), self.vector(args[2], lanes), args[1], self._all(lanes)
            )
        operands = [self.vector(arg, lanes) for arg in args]
        if op == "fma":
            return self._call("vmula", operands[2], *operands[:2], self._all(lanes))
        if op == "nearest":
            return self._call("vcvt", operands[0], to_dtype="si32", rounding="R", saturate="SAT")
        if op == "keep":
            return self._call("vsel", self._all(lanes), operands[0], operands[0])
        if op == "expdif":
            return self._call("vexpdif", *[*operands, self._all(lanes)][:3])
        if op == "mulhi" or (op == "mul" and args in self._long_products and lanes >= LANES):
            return self._call("pair_get", self._call("vmull", *operands, self._all(lanes)), index=int(op == "mulhi"))
        return self._call("vsel" if op == "select" else _PLAIN[op], *operands)

    def _compare(self, node: Expr, lanes: int) -> Value:
        (a, b), cmp = node.args, node.op
        if cmp == "ne" and types.is_float(a.dtype):  # What `ne` gives on NaN is not documented.
            return self._call("vnot", self.vector(build.eq(a, b), lanes))
        if a.lanes == 0:
            a, b, cmp = b, a, _MIRRORED[cmp]
        if b.lanes == 0 and b.op != "undef":
            return self._call("vcmps", self.vector(a, lanes), b, self._all(lanes), cmp=cmp)
        return self._call("vcmp", self.vector(a, lanes), self.vector(b, lanes), self._all(lanes), cmp=cmp)

    def _convert(self, node: Expr, value: Value) -> Value:
        source, target = node.args[0].dtype, node.dtype
        if node.op == "bitcast" or (
            types.is_integer(source) and types.is_integer(target) and types.itemsize(source) == types.itemsize(target)
        ):
            return self._as(value, target)
        if types.is_float(source) and types.is_integer(target):
            return self._call("vcvt", value, to_dtype=target, rounding="Z", saturate="SAT")
        if types.itemsize(target) < types.itemsize(source):
            if types.is_float(source):
                return self._call("vcvt", value, to_dtype=target, saturate="SAT" if build.saturates(node) else "NOSAT")
            low = self._call(
                "vcvt", self._as(value, types.unsigned(source)), to_dtype=types.unsigned(target), saturate="NOSAT"
            )
            return self._as(low, target)
        if types.is_float(target):
            return self._call("vcvt", value, to_dtype=target)
        if types.itemsize(source) == 1 and value.type.lanes > LANES:
            value = self._call("vcvt", value, to_dtype=source[:2] + "16")
        return self._as(self._call("vcvt", value, to_dtype=source[:2] + target[2:]), target)

    def _across(self, node: Expr) -> Value:
        if node.op == "reduce":
            reduction, lanes, groups = node.attr
            attrs: dict[str, Any] = {"group": groups} if groups > 1 else {}
            if reduction == "add" and types.is_float(node.dtype):
                attrs["reassoc"] = True
            return self._call(f"vc{reduction}", *(self.vector(arg, lanes) for arg in node.args), **attrs)
        if node.op in ("split", "join", "repeat"):
            lanes = node.lanes * types.itemsize(node.dtype) // types.itemsize(node.args[0].dtype)
            return self._as(self.vector(node.args[0], lanes), node.dtype)
        if node.op == "pack":
            pairs = self._as(self.vector(node.args[0], 2 * node.lanes), "bf16x2")
            return self._as(self._call("vcvt", pairs, to_dtype="f4e2m1x2", rounding="R"), "ui8")
        if node.op == "unpack":
            pairs = self._as(self.vector(node.args[0], node.lanes // 2), "f4e2m1x2")
            return self._as(self._call("vcvt", pairs, to_dtype="bf16x2"), "bf16")
        lanes = max(node.lanes, LANES)
        operands = [self.vector(arg, lanes) for arg in node.args]
        if node.op == "permute":
            return self._call("vselr", *operands)
        pair = self._call("vintlv" if node.op == "interleave" else "vdintlv", *operands, self._all(lanes))
        return self._call("pair_get", pair, index=node.attr[0])

    def _indexed(self, ref: Ref) -> tuple[Ref, Value]:
        """The base and the unsigned offsets of a gather or scatter. A base that moves in a loop stays a scalar."""
        assert ref.offsets is not None
        if ref.index.lanes or ref.index.lo < 0 or ref.offsets.lo < 0 or ref.index.hi >= ref.capacity:
            if not (ref.dtype == "ui16" and ref.index.is_const and ref.index.attr >= 1 << 16):
                ref = ref.but(index=build.ZERO, offsets=build.add(ref.offsets, ref.index))
        assert ref.offsets is not None
        return ref, self._as(self.vector(ref.offsets, ref.lanes), "ui32")

    def _read(self, stmt: Read) -> None:
        var, ref = stmt.var, stmt.ref
        if var.lanes == 0:
            name = "get" if ref.buffer.is_register else "load"
            op = self.builder.append(name, self._address(ref), {"ref": ref, "var": var}, [isa.ScalarType(ref.dtype)])
            self._defined[var] = op.results[0]
        elif ref.buffer.is_register:
            held = isa.VType(held_lanes(ref.buffer), ref.dtype)
            (self._reads[var],) = self.builder.append("get", (), {"ref": ref}, [held]).results
        elif ref.offsets is None:
            (self._reads[var],) = self._access("vload", ref, size=ref.lanes).results
        else:
            ref, offsets = self._indexed(ref)
            if ref.dtype == "ui16":
                offsets = self._call("vcvt", offsets, to_dtype="ui16", saturate="NOSAT")
            (self._reads[var],) = self._access("vgather", ref, offsets, self.vector(ref.active, ref.lanes)).results

    def _store(self, stmt: Store) -> None:
        ref, value = stmt.ref, stmt.value
        if ref.buffer.is_register:
            operand = self.vector(value, held_lanes(ref.buffer)) if ref.buffer.lanes else self._scalar(value)
            self.builder.append("set", (operand,), {"ref": ref}, ())
        elif ref.pitch:
            self._access("vstore", ref, self.vector(value, ref.lanes), group=BLOCKS, stride=ref.pitch)
        elif ref.offsets is not None:
            data, (ref, offsets) = self.vector(value, ref.lanes), self._indexed(ref)
            if ref.dtype == "ui16":  # Each word becomes two lanes, of which the even one is active.
                on = self._as(self.vector(build.cast(ref.active, "ui32"), LANES), "ui16")
                mask = self._call("vcmps", on, build.const(0, "ui16"), self._all(2 * LANES), cmp="ne")
                self._access("vscatter", ref, self._as(data, "ui16"), self._as(offsets, "ui16"), mask)
            else:
                self._access("vscatter", ref, data, offsets, self.vector(ref.active, ref.lanes))
        elif ref.lanes == 1 and value in self._defined and value.dtype == "ui8":
            self.builder.append("store", (self._scalar(value), *self._address(ref)), {"ref": ref}, ())
        else:
            loaded = ref.lanes == 1 and value in self._reads and self._source_lanes(value, 1) == 1
            data = self._reads[value] if loaded else self.vector(value, ref.lanes)
            self._access(
                "vstore", ref, data, *([] if ref.active is build.TRUE else [self.vector(ref.active, ref.lanes)])
            )

    def _control(self, stmt: Stmt) -> None:
        name = _STATEMENTS[type(stmt)]
        exprs = (build.ZERO, stmt.extent, build.const(1)) if isinstance(stmt, For) else stmt.exprs
        op = self.builder.create(name, tuple(map(self._scalar, exprs)), {"stmt": stmt}, ())
        for block in ((), *stmt.blocks) if name == "while" else stmt.blocks:
            op.regions += (program.Block(),)
            with self.builder.within(op, op.regions[-1]):
                if isinstance(stmt, For):
                    self._defined[stmt.var] = self.builder.value(isa.ScalarType(stmt.var.dtype), op)
                    op.regions[-1].args.append(self._defined[stmt.var])
                self.block(block)
        self.builder.blocks[-1].ops.append(op)

    def block(self, block: Block) -> None:
        for stmt in block:
            self.builder.span = stmt.span
            if isinstance(stmt, Read):
                self._read(stmt)
            elif isinstance(stmt, Store):
                self._store(stmt)
            elif not isinstance(stmt, Declare):
                self._control(stmt)
            elif stmt.buffer.is_register:
                self.registers.append(stmt.buffer)


def select(block: Block) -> Function:
    selector = _Selector(block)
    selector.block(block)
    return Function(selector.builder.blocks[0], selector.registers)
