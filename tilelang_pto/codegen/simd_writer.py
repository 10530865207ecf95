"""Writes physical machine code as the `tl.simd.*` TIR that TileLang prints as AscendC, or for the simulator."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from tilelang import tvm
from tilelang.ascend.language import simd
from tilelang.ir import make_span

from tilelang_pto import isa, tir
from tilelang_pto.codegen.simd_reader import ELEMENTS, no_ascendc
from tilelang_pto.diagnostics import Span
from tilelang_pto.isa import conversions, types
from tilelang_pto.lower.physical import SCALAR_OPS, element_of, file_of, mode_of, width_of
from tilelang_pto.mir.program import Block, Op, Value, Variable
from tilelang_pto.tir import tirx
from tilelang_pto.tir.regions import vector_function

_PREDICATE, _ZEROING = "boolx256", "MODE_ZEROING"
_COUNTER_LIMIT = 2**16 - 1
_SCALAR_OPS = {**SCALAR_OPS, "max": tirx.max, "min": tirx.min}
#: The instructions that only move bits, or combine them, and so take any lanes as unsigned integers.
_ON_INTEGERS = frozenset(("vand", "vor", "vxor", "vnot", "vselr"))
_MOVING = frozenset(("vsel", "vintlv", "vdintlv", "vdup"))
#: These take no mode. The first ones take their operands in another order, too.
_ORDERS = {"vsel": (1, 2, 0), "vaxpy": (1, 0, 2, 3)}
_MODELESS = frozenset("vsel vselr vintlv vdintlv vexpdif vlrelu vprelu vmull pand por pxor pnot".split())
_ACCUMULATING = frozenset(("vmula", "vmadd", "vaxpy", "dhistv2", "chistv2"))


@functools.cache
def _register(dtype: str) -> str:
    name, lanes = ELEMENTS[dtype]
    return f"{name}x{lanes * isa.lanes_per_register(dtype)}"


def _call(name: str, dtype: Any, *args: Any, **annotations: Any) -> Any:
    operands = [tirx.StringImm(x) if isinstance(x, str) else tirx.const(x) if isinstance(x, int) else x for x in args]
    return tirx.Call(dtype, tvm.ir.Op.get(f"tl.simd.{name}"), operands, annotations or None)


def retyped(register: Any, dtype: str) -> Any:
    if tir.call_name(register) == "tirx.reinterpret":
        register = register.args[0]
    return register if str(register.dtype) == _register(dtype) else tirx.reinterpret(_register(dtype), register)


def _signed(dtype: str) -> str:
    return f"si{isa.bits(dtype)}" if isa.is_integer(dtype) else dtype


def _with_short_counter(loop: Any) -> Any:
    """A hardware loop counts in 16 bits, from 0 in steps of 1."""
    counter, analyzer = loop.loop_var, tvm.arith.Analyzer()
    trips = analyzer.const_int_bound(loop.extent)
    if tir.constant(loop.min) != 0 or tir.constant(loop.step or tirx.const(1)) != 1 or trips.max_value > _COUNTER_LIMIT:
        return loop
    short = tirx.Var(counter.name, "uint16")
    extent = analyzer.simplify(tirx.Cast("uint16", tirx.max(loop.extent, 0)))
    body = tirx.stmt_functor.substitute(loop.body, {counter: tirx.Cast(counter.dtype, short)})
    return tir.replace(loop, loop_var=short, min=tirx.const(0, "uint16"), extent=extent, body=body, step=None)


class _Writer:
    def __init__(self) -> None:
        self.declarations: list[Any] = []
        self._values: dict[Value, Any] = {}
        self._cells: dict[Variable, Any] = {}
        self._out: list[Any] = []
        self._span: Any = None

    def _value(self, x: Any) -> Any:
        if not isinstance(x, Value):
            return x
        return self._values[x] if x.const is None else x.const

    def _declare(self, name: str, dtype: Any, where: list[Any]) -> Any:
        buffer = tirx.decl_buffer((1,), dtype, name, scope="local.var")
        where.append(tirx.AllocBuffer(buffer))
        return buffer

    def _assigned(self, name: str, value: Any) -> Any:
        """A new variable that holds `value`."""
        buffer = self._declare(name, value.dtype, self._out)
        self._out.append(tirx.BufferStore(buffer, value, [0], None, self._span))
        return buffer

    def _bound(self, name: str, value: Any) -> Any:
        self._out.append(tirx.Bind(var := tirx.Var(name, value.dtype), value, self._span))
        return var

    def _number(self, x: Any, dtype: str) -> Any:
        """A scalar operand. The PTO printer drops its casts, so one that needs them passes through a variable."""
        value, name = self._value(x), ELEMENTS[dtype][0]
        if isinstance(value, int | float):
            return tirx.const(types.represent(value, dtype), name)
        value = value if str(value.dtype) == name else tirx.Cast(name, value)
        if not isinstance(value, tirx.Cast):
            return value
        resizes = isa.is_integer(dtype) and str(value.value.dtype).startswith("int") and value.value.dtype.bits >= 32
        return value if resizes and not isinstance(value.value, tirx.Cast) else self._assigned("scalar", value)[0]

    def _pointer(self, op: Op, base: Value, lanes: int) -> Any:
        call = self._value(base)
        element, storage, index, _, mode = call.args
        index = index + self._value(op.attrs.get("displacement", 0))
        return tirx.Call(call.dtype, call.op, [element, storage, index, tirx.const(lanes), mode], call.annotations)

    def _access(self, op: Op) -> Any:
        name, dtype, mode = op.bare_name, element_of(op.attrs["dtype"]), mode_of(op)
        bits, lanes = isa.bits(dtype), isa.lanes_per_register(dtype)
        at = next(k for k, x in enumerate(op.operands) if isinstance(x.type, isa.PtrType))
        stored = [retyped(self._value(x), dtype) for x in op.operands[:at]]
        pointer = self._pointer(op, op.operands[at], lanes * (1 + name.endswith("x2")))
        *indices, mask = [self._value(x) for x in op.operands[at + 1 :] if file_of(x) != "s"] or [None]
        match name:
            case "vlds":
                dist = f"{mode}_B{bits}" if mode in ("BRC", "E2B") else mode or "NORM"
                return _call("vld", _register(dtype), pointer, dist)
            case "vldsx2":
                return _call("vld2", _register(dtype), pointer, f"DINTLV_B{bits}")
            case "vsts":
                dist = {"": f"NORM_B{bits}", "1PT": f"ONEPT_B{bits}"}.get(mode, mode)
                return _call("vsts", "void", pointer, *stored, mask, dist)
            case "vstsx2":
                return _call("vst2", "void", pointer, *stored)
            case "vsstb":
                strides = self._value(op.attrs["block_stride"]) * 2**16
                return _call("vsstb", "void", *stored, pointer, self._number(strides, "si32"), mask)
        offsets = retyped(indices[0], "ui32" if name == "vgatherb" else f"ui{max(bits, 16)}")
        return _call(name, "void" if stored else _register(dtype), *stored, pointer, offsets, mask)

    def _predicate(self, op: Op) -> Any:
        name, bits, operands = op.bare_name, 8 * width_of(op), list(map(self._value, op.operands))
        if name == "pset":
            return _call(
                name, _PREDICATE, bits, "PAT_" + (mode_of(op) or (f"VL{operands[0]}" if operands[0] else "ALLF"))
            )
        if name == "plt":
            return _call("update_mask", _PREDICATE, operands[0], bits)
        extra = [op.attrs["part"]] if name.endswith("pack") else [bits] * name.endswith("intlv")
        return _call(name, _PREDICATE, *operands, *extra)

    def _convert(self, op: Op) -> Any:
        """TileLang's own function knows which controls each pair of types takes."""
        source, target = op.attrs["dtype"].split(">")
        rounding, saturate = conversions.conversion_options(
            source, target, op.attrs.get("rounding"), op.attrs.get("saturate")
        )
        if target == "si8" and isa.is_integer(source):  # It keeps the low bits.
            source, target = types.unsigned(source), "ui8"
        register, mask = map(self._value, op.operands)
        options = {"round": f"ROUND_{rounding}", "sat": saturate, "part": op.attrs["part"]}
        return simd.vcvt(retyped(register, source), ELEMENTS[target][0], mask, **options)

    def _lane_type(self, op: Op) -> str:
        """The type in which an instruction takes its vectors. The vendor's functions do not take every one."""
        name, dtype = op.bare_name, element_of(op.attrs["dtype"])
        plain = dtype in types.INTEGERS + types.FLOATS
        if (name in _ON_INTEGERS and not isa.is_integer(dtype)) or (name in _MOVING and not plain):
            return types.unsigned(dtype)
        return _signed(dtype) if name in ("vci", "vneg") else dtype

    def _arguments(self, op: Op, dtype: str) -> Iterator[Any]:
        for operand, x in zip(isa.PHYSICAL[op.bare_name].operands, op.operands, strict=True):
            if file_of(x) == "p":
                yield self._value(x)
            elif file_of(x) == "s":
                yield self._number(x, "si16" if operand.kind is isa.Kind.COUNT else dtype)
            elif operand.name == "index":
                yield retyped(self._value(x), types.unsigned(dtype))
            elif operand.name == "rhs" and op.bare_name in ("vshl", "vshr"):
                yield retyped(self._value(x), _signed(dtype))
            else:
                counted = operand.name == "source" and op.bare_name.endswith("histv2")
                yield retyped(self._value(x), "ui8" if counted else dtype)

    def _compute(self, op: Op) -> Any:
        name, dtype = op.bare_name, self._lane_type(op)
        if mode_of(op) == "scalar" and (own := element_of(op.attrs["dtype"])) != dtype:
            bits = tirx.reinterpret(ELEMENTS[dtype][0], self._number(op.operands[0], own))
            return _call("vdup", _register(dtype), bits, self._value(op.operands[1]), _ZEROING)
        args, result = list(self._arguments(op, dtype)), _register(dtype)
        args = [args[at] for at in _ORDERS.get(name, range(len(args)))]
        if name in _ACCUMULATING:
            cell = self._assigned(op.label or "acc", args[0])
            rest = [op.attrs["part"]] if name.endswith("histv2") else [_ZEROING]
            self._out.append(tirx.Evaluate(_call(name, "void", cell.access_ptr("rw"), *args[1:], *rest), self._span))
            return cell[0]
        match name:
            case "vcmp" | "vcmps":
                return _call(name, _PREDICATE, *args, op.attrs["cmp"])
            case "vci":
                return _call(name, result, *args, "INC_ORDER")
            case "vdup" if mode_of(op) != "scalar":
                return _call("vdupv", result, *args, "POS_LOWEST", _ZEROING)
            case "vpack" | "vunpack":
                return _call(name, _register(op.results[0].type.dtype), *args, op.attrs["part"])
            case "vdiv":  # The hardware's own, as in VMI. TileLang would correct its rounding.
                return _call(name, result, *args, _ZEROING, precision=tirx.const(0))
            case "vcadd" if dtype in types.INT16:
                result = _register(types.widened(dtype))
        return _call(name, result, *args, *[_ZEROING] * (name not in _MODELESS))

    def _instruction(self, op: Op) -> None:
        name = op.bare_name
        if isa.PHYSICAL[name].access:
            value = self._access(op)
        else:
            value = (self._predicate if name[0] == "p" else self._convert if name == "vcvt" else self._compute)(op)
        if not op.results:
            self._out.append(tirx.Evaluate(value, self._span))
            return
        is_mask = file_of(op.results[0]) == "p"
        # TIR has no signless integers, so those are the lowering's own lane numbers.
        own = "index" if op.attrs["dtype"].startswith("i") else op.label or "v"
        label = f"all_b{8 * width_of(op)}" if mode_of(op) == "ALL" else "mask" if is_mask else own
        value = value if name in _ACCUMULATING else self._bound(label, value)
        for index, result in enumerate(op.results):
            self._values[result] = _call("pair_get", value.dtype, value, index) if len(op.results) > 1 else value

    def _variable(self, op: Op) -> None:
        variable = op.attrs["variable"]
        dtype = getattr(variable.type, "dtype", None)
        if variable not in self._cells:
            held = _register(dtype) if dtype else _PREDICATE
            self._cells[variable] = self._declare(variable.name, held, self.declarations)
        cell = self._cells[variable]
        if op.name == "get":
            self._values[op.results[0]] = self._bound(op.label or f"{variable.name}_v", cell[0])
        else:
            value = retyped(self._value(op.operands[0]), dtype) if dtype else self._value(op.operands[0])
            self._out.append(tirx.BufferStore(cell, value, [0], None, self._span))

    def _operation(self, op: Op) -> None:
        if op.regions:
            stmt = tir.with_bodies(op.attrs["source"].node, *map(self.block, op.regions))
            self._out.append(_with_short_counter(stmt) if op.name == "for" else stmt)
        elif op.name == "verbatim":
            self._out.append(op.attrs["source"].node)
        elif op.name == "expr":
            self._values[op.results[0]] = op.attrs["source"].node
        elif op.name in ("get", "set"):
            self._variable(op)
        elif op.name in _SCALAR_OPS:
            self._values[op.results[0]] = _SCALAR_OPS[op.name](*map(self._value, op.operands))
        else:
            self._instruction(op)

    def block(self, block: Block) -> list[Any]:
        outer, self._out = self._out, []
        for op in block.ops:
            span = op.span or Span()
            self._span = make_span(span.path, span.line)
            try:
                self._operation(op)
            except ValueError as error:
                raise no_ascendc(span, f"T.simd refuses it: {error}") from None
        written, self._out = self._out, outer
        return written


def write(code: Block) -> Any:
    """The body of a `SIMD_VF` block."""
    writer = _Writer()
    body = vector_function(tir.sequence(writer.block(code)))
    return tir.sequence([*writer.declarations, body])
