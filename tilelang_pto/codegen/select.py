"""Chooses the VMI instructions for legal vector IR. Each is placed outside the loops that it does not depend on."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from tilelang_pto import isa
from tilelang_pto.codegen.machine import Code, Control, Function, Instr
from tilelang_pto.codegen.short import ShortVectors
from tilelang_pto.diagnostics import Span
from tilelang_pto.ir import build, types
from tilelang_pto.ir.expr import Expr, Var, postorder
from tilelang_pto.ir.stmt import Block, Buffer, Declare, For, Loop, Read, Ref, Store
from tilelang_pto.ir.types import LANES

_PLAIN = {
    "add": "vadd", "sub": "vsub", "mul": "vmul", "div": "vdiv", "min": "vmin", "max": "vmax", "and": "vand",
    "or": "vor", "xor": "vxor", "not": "vnot", "shl": "vshl", "shr": "vshr", "abs": "vabs", "exp": "vexp",
    "log": "vln", "sqrt": "vsqrt",
}  # fmt: skip
_WITH_SCALAR = ("add", "mul", "min", "max", "shl", "shr")
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge"}


class _Level(NamedTuple):
    code: Code
    is_loop: bool


def held_lanes(register: Buffer) -> int:
    """A uniform value is carried in all 64 lanes."""
    return LANES if register.lanes == 1 else register.lanes


def _cast_operand(node: Expr) -> Expr:
    """An integer loses its high bits before it is narrowed, since a core in global saturation ignores `NOSAT`."""
    value = node.args[0]
    narrows = (
        types.is_int(value.dtype)
        and types.is_int(node.dtype)
        and types.size_of(node.dtype) < types.size_of(value.dtype)
    )
    return build.and_(value, (1 << types.bits_of(node.dtype)) - 1) if narrows else value


class _Selector:
    def __init__(self, block: Block, span: Span) -> None:
        self.registers: list[Buffer] = []
        self._short = ShortVectors(block)
        self._span = span
        self._levels: list[_Level] = []
        self._homes: dict[Instr | Var, tuple[int, Code]] = {}
        self._made: dict[Hashable, Instr] = {}
        self._values: dict[tuple[Expr, int], Instr] = {}
        self._reads: dict[Expr, Instr] = {}

    def _visible(self, instr: Instr | None) -> bool:
        if instr is None:
            return False
        depth, code = self._homes[instr]
        return depth < len(self._levels) and self._levels[depth].code is code

    def _place(self, instr: Instr, depth: int = -1) -> Instr:
        depth %= len(self._levels)
        self._levels[depth].code.append(instr)
        self._homes[instr.defines or instr] = self._homes[instr] = depth, self._levels[depth].code
        return instr

    def _type(
        self, name: str, operands: tuple[Instr | Expr, ...], attrs: dict[str, Any], ref: Ref | None = None
    ) -> Any:
        """The result type of a call, from the instruction table, which refuses what the assembler would."""
        kinds: list[Any] = [x.type if isinstance(x, Instr) else isa.ScalarType(x.dtype) for x in operands]
        if ref is not None:
            at = int(name in ("vstore", "vscatter"))
            kinds[at:at] = [isa.PtrType(ref.dtype, "ub"), isa.ScalarType("si32")][: 1 + (ref.offsets is None)]
        return next(iter(isa.result_types(name, kinds, attrs)), None)

    def _call(self, name: str, *operands: Instr | Expr, **attrs: Any) -> Instr:
        """A pure instruction, shared with an equal one, outside every loop that none of its operands is made in."""
        key = (name, operands, *attrs.items())
        if not self._visible(self._made.get(key)):
            sources = [var for x in operands for var in ([x] if isinstance(x, Instr) else x.free) if var in self._homes]
            needed = max((self._homes[source][0] for source in sources), default=0)
            loops = [depth for depth, level in enumerate(self._levels) if level.is_loop and depth > needed]
            kind = (
                operands[0].type
                if name == "part" and isinstance(operands[0], Instr)
                else self._type(name, operands, attrs)
            )
            self._made[key] = self._place(Instr(name, operands, kind, self._span, attrs), loops[0] - 1 if loops else -1)
        return self._made[key]

    def _access(self, name: str, ref: Ref, *operands: Instr, **attrs: Any) -> Instr:
        return self._place(Instr(name, operands, self._type(name, operands, attrs, ref), self._span, attrs, ref))

    def _all(self, lanes: int) -> Instr:
        return self._call("create_mask", build.const(lanes), size=lanes)

    def _as(self, value: Instr, dtype: str) -> Instr:
        if value.name == "vinterpret_cast" and isinstance(value.operands[0], Instr):
            value = (
                value.operands[0]
                if getattr(value.operands[0].type, "lanes", 0) == getattr(value.type, "lanes", 0)
                else value
            )
        same = isinstance(value.type, isa.VType) and value.type.dtype == dtype
        return value if same else self._call("vinterpret_cast", value, to_dtype=dtype)

    def vector(self, root: Expr, lanes: int) -> Instr:
        """`root` in a vector or mask of `lanes` lanes."""

        def lane_wise(node: Expr) -> bool:
            return not self._visible(self._values.get((node, lanes))) and self._source_lanes(node, lanes) == lanes

        outer = self._span
        inner = postorder(
            [root], enter=lambda node: lane_wise(node) and node.lanes > 0 and node.op not in build.CROSS_LANE
        )
        for node in (*inner, root):
            if not self._visible(self._values.get((node, lanes))):
                self._span = node.span or outer
                self._values[node, lanes] = self._compute(node, lanes)
        self._span = outer
        return self._values[root, lanes]

    def _source_lanes(self, node: Expr, lanes: int) -> int:
        """The lanes in which `node` is computed before it is broadcast to `lanes`."""
        if node in self._reads:
            return int(getattr(self._reads[node].type, "lanes", lanes))
        if node.op == "reduce":
            return node.lanes
        if node.op in build.CROSS_LANE:
            return LANES
        if node.dtype == "bool" or types.is_narrow(node.dtype) or node.lanes in (0, lanes):
            return lanes
        if node.lanes == 1:
            return 1 if self._short.fits(node) and self._short.follows_reduction(node) else lanes
        return node.lanes if self._short.fits_groups(node) else lanes

    def _broadcast(self, node: Expr, source: int, lanes: int) -> Instr:
        value = self._reads[node] if node in self._reads else self.vector(node, source)
        if source >= LANES:  # Every lane holds the value already, but there are not enough of them or too many.
            top = self._call("vcmax", self._as(value, "si32"), self._call("create_mask", build.const(1), size=source))
            return self._as(self._call("vbrc", top, size=lanes), node.dtype)
        fused = value.name == "vload" and source == 1 and lanes >= LANES and not types.is_narrow(node.dtype)
        if node.dtype.startswith("f8"):  # The assembler broadcasts neither an 8-bit float nor a constant of one.
            return self._as(self._call("vbrc", self._as(value, "ui8"), size=lanes), node.dtype)
        return self._call("vbrc", value, size=lanes, **({"group": source} if source > 1 or fused else {}))

    def _compute(self, node: Expr, lanes: int) -> Instr:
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

    def _arithmetic(self, node: Expr, lanes: int) -> Instr:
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
        if op == "keep":
            return self._call("vsel", self._all(lanes), operands[0], operands[0])
        if op == "expdif":
            return self._call("vexpdif", *[*operands, self._all(lanes)][:3])
        if op == "mulhi":
            return self._call("part", self._call("vmull", *operands, self._all(lanes)), index=1)
        return self._call("vsel" if op == "select" else _PLAIN[op], *operands)

    def _compare(self, node: Expr, lanes: int) -> Instr:
        (a, b), cmp = node.args, node.op
        if cmp == "ne" and types.is_float(a.dtype):  # What `ne` gives on NaN is not documented.
            return self._call("vnot", self.vector(build.eq(a, b), lanes))
        if a.lanes == 0:
            a, b, cmp = b, a, _MIRRORED[cmp]
        if b.lanes == 0 and b.op != "undef":
            return self._call("vcmps", self.vector(a, lanes), b, self._all(lanes), cmp=cmp)
        return self._call("vcmp", self.vector(a, lanes), self.vector(b, lanes), self._all(lanes), cmp=cmp)

    def _convert(self, node: Expr, value: Instr) -> Instr:
        source, target = node.args[0].dtype, node.dtype
        if node.op == "bitcast" or (
            types.is_int(source) and types.is_int(target) and types.size_of(source) == types.size_of(target)
        ):
            return self._as(value, target)
        if types.is_float(source) and types.is_int(target):
            return self._call("vcvt", value, to_dtype=target, rounding="Z", saturate="SAT")
        if types.size_of(target) < types.size_of(source):
            if types.is_float(source):
                return self._call("vcvt", value, to_dtype=target, saturate="SAT" if build.saturates(node) else "NOSAT")
            low = self._call(
                "vcvt", self._as(value, types.unsigned(source)), to_dtype=types.unsigned(target), saturate="NOSAT"
            )
            return self._as(low, target)
        if types.is_float(target):
            return self._call("vcvt", value, to_dtype=target)
        if types.size_of(source) == 1 and getattr(value.type, "lanes", 0) > LANES:
            value = self._call("vcvt", value, to_dtype=source[:2] + "16")
        return self._as(self._call("vcvt", value, to_dtype=source[:2] + target[2:]), target)

    def _across(self, node: Expr) -> Instr:
        if node.op == "reduce":
            reduction, lanes, groups = node.attr
            attrs: dict[str, Any] = {"group": groups} if groups > 1 else {}
            if reduction == "add" and types.is_float(node.dtype):
                attrs["reassoc"] = True
            return self._call(f"vc{reduction}", *(self.vector(arg, lanes) for arg in node.args), **attrs)
        operands = [self.vector(arg, LANES) for arg in node.args]
        if node.op == "permute":
            return self._call("vselr", *operands)
        pair = self._call("vintlv" if node.op == "interleave" else "vdintlv", *operands, self._all(LANES))
        return self._call("part", pair, index=node.attr[0])

    def _indexed(self, ref: Ref) -> tuple[Ref, Instr]:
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
            self._place(Instr("get" if ref.buffer.is_register else "load", (), None, stmt.span, ref=ref, defines=var))
        elif ref.buffer.is_register:
            self._reads[var] = self._place(
                Instr("get", (), isa.VType(held_lanes(ref.buffer), ref.dtype), stmt.span, ref=ref)
            )
        elif ref.offsets is None:
            self._reads[var] = self._access("vload", ref, size=ref.lanes)
        else:
            ref, offsets = self._indexed(ref)
            if ref.dtype == "ui16":
                offsets = self._call("vcvt", offsets, to_dtype="ui16", saturate="NOSAT")
            self._reads[var] = self._access("vgather", ref, offsets, self.vector(ref.active, ref.lanes))

    def _store(self, stmt: Store) -> None:
        ref, value = stmt.ref, stmt.value
        if ref.buffer.is_register:
            operand = self.vector(value, held_lanes(ref.buffer)) if ref.buffer.lanes else value
            self._place(Instr("set", (operand,), None, stmt.span, ref=ref))
        elif ref.offsets is not None:
            data, (ref, offsets) = self.vector(value, ref.lanes), self._indexed(ref)
            if ref.dtype == "ui16":  # Each word becomes two lanes, of which the even one is active.
                on = self._as(self.vector(build.cast(ref.active, "ui32"), LANES), "ui16")
                mask = self._call("vcmps", on, build.const(0, "ui16"), self._all(2 * LANES), cmp="ne")
                self._access("vscatter", ref, self._as(data, "ui16"), self._as(offsets, "ui16"), mask)
            else:
                self._access("vscatter", ref, data, offsets, self.vector(ref.active, ref.lanes))
        elif (
            ref.lanes == 1 and value.op == "var" and value.lanes == 0 and value in self._homes and value.dtype == "ui8"
        ):
            self._place(Instr("store", (value,), None, stmt.span, ref=ref))
        else:
            loaded = ref.lanes == 1 and value in self._reads and self._source_lanes(value, 1) == 1
            data = self._reads[value] if loaded else self.vector(value, ref.lanes)
            self._access(
                "vstore", ref, data, *([] if ref.active is build.TRUE else [self.vector(ref.active, ref.lanes)])
            )

    def block(self, block: Block, owner: Loop | None = None) -> Code:
        code: Code = []
        self._levels.append(_Level(code, owner is not None))
        if isinstance(owner, For):
            self._homes[owner.var] = len(self._levels) - 1, code
        for stmt in block:
            self._span = stmt.span
            if isinstance(stmt, Read):
                self._read(stmt)
            elif isinstance(stmt, Store):
                self._store(stmt)
            elif not isinstance(stmt, Declare):
                blocks = [self.block(inner, stmt if isinstance(stmt, Loop) else None) for inner in stmt.blocks]
                code.append(Control(stmt, blocks))
            elif stmt.buffer.is_register:
                self.registers.append(stmt.buffer)
        self._levels.pop()
        return code


def select(block: Block, span: Span) -> Function:
    selector = _Selector(block, span)
    return Function(selector.block(block), selector.registers)
