"""Reads a vector function of the final TIR, with its `tl.vmi.*` calls, as machine IR for `lower`.

Everything but vectors stays TIR, as a `Source`:

| Operation | Meaning |
|---|---|
| `expr` | a scalar or a pointer that reads no memory. Its operands are the counters and names that it uses |
| `verbatim` | a statement without VMI. It gives a value if it defines a name |
| `for`, `while`, `if` | the statement, around other bodies |
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

from tilelang import tvm

from tilelang_pto import isa, tir
from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.isa import types
from tilelang_pto.mir.builder import Builder
from tilelang_pto.mir.program import Block, Op, Value, Variable
from tilelang_pto.tir import tirx
from tilelang_pto.tir.regions import is_vector_function, uses_vmi
from tilelang_pto.tir.spans import span_of

_PREFIX, _VARIABLE = "tl.vmi.", "tl.vmi.alloc_kind"
_FP4 = "f4e2m1x2"
#: The elements that `T.simd` has, with TVM's name for each and the number of TVM's lanes that one of ours takes.
ELEMENTS = {
    **{dtype: (name, 1) for dtype, name in types.TVM_NAMES.items()},
    "f8e8m0": ("float8_e8m0fnu", 1),
    _FP4: ("float4_e2m1fn", 2),
    "bf16x2": ("bfloat16", 2),
}
_DTYPES = types.FROM_TVM | {ELEMENTS[dtype][0]: dtype for dtype in ("f8e8m0", _FP4)}
_CONTROL = {tirx.For: "for", tirx.While: "while", tirx.IfThenElse: "if"}


@dataclasses.dataclass(eq=False)
class Source:
    """A node of TIR. It compares by identity, which TIR's expressions do not."""

    node: Any


class _Pointer(NamedTuple):
    """A `tvm_access_ptr`, and its index as it was where the pointer was made."""

    call: Any
    index: Any


def element_of(dtype: Any) -> str:
    name = str(dtype.with_lanes(1))
    if name not in _DTYPES:
        raise isa.IsaError(f"T.simd has no lanes of {name}")
    return _DTYPES[name]


def _vector_type(dtype: Any) -> isa.VType:
    element = element_of(dtype)
    return isa.VType(dtype.lanes // ELEMENTS[element][1], element)


def _choice(expr: Any) -> list[Any]:
    """The condition and the two values of a select. Empty for anything else."""
    if isinstance(expr, tirx.Select):
        return [expr.condition, expr.true_value, expr.false_value]
    return list(expr.args) if tir.call_name(expr) == "tirx.if_then_else" else []


def _terms(total: Any) -> list[Any]:
    return [*_terms(total.a), *_terms(total.b)] if isinstance(total, tirx.Add) else [total]


def no_ascendc(span: Span, cause: str) -> VectorizeError:
    fix = 'write it another way, or build PTODSL with options(output="ptodsl")'
    return refusal("no-ascendc", span, "this vector code cannot be printed as AscendC", cause=cause, fix=fix)


class _Reader:
    def __init__(self, bindings: dict[Any, Any], span: Span) -> None:
        self.builder = Builder()
        self.builder.span = self._outer = span
        self._bindings = dict(bindings)
        self._expanded: dict[Any, Any] = {}
        self._scalars: dict[Any, Value] = {}
        self._vectors: dict[Any, tuple[Value, ...]] = {}
        self._pointers: dict[Any, _Pointer] = {}
        self._arrays: dict[Any, dict[int, Variable]] = {}
        self._sources: dict[int, list[Source]] = {}
        self._analyzer = tvm.arith.Analyzer()

    def _source(self, node: Any) -> Source:
        """Equal expressions get one object, so that the builder merges their users."""
        alike = self._sources.setdefault(tvm.ir.structural_hash(node), [])
        for source in alike:
            if tvm.ir.structural_equal(source.node, node):
                return source
        alike.append(Source(node))
        return alike[-1]

    def _verbatim(self, stmt: Any) -> None:
        if uses_vmi(stmt) or any(map(self._is_vector, tir.nodes(stmt, (tirx.Var, tirx.BufferLoad)))):
            raise isa.IsaError("a value of T.vmi is used by something that is no T.vmi call")
        names = isinstance(stmt, tirx.Bind)
        op = self.builder.append("verbatim", (), {"source": Source(stmt)}, [isa.ScalarType("index")] * names)
        if names:
            self._scalars[stmt.var], self._bindings[stmt.var] = op.results[0], stmt.value

    def _pinned(self, expr: Any) -> Any:
        """`expr`, under a name if it must be evaluated here: it reads memory, or it may trap."""
        found = tir.nodes(expr, (tirx.BufferLoad, *tir.DIVISIONS))
        if all(not isinstance(node, tirx.BufferLoad) and tir.constant(node.b) for node in found):
            return expr
        self._verbatim(bound := tirx.Bind(tirx.Var("scalar", expr.dtype), expr))
        return bound.var

    def _expression(self, expr: Any, kind: Any) -> Value:
        leaves = tuple(self._scalars[var] for var in tir.nodes(expr, tirx.Var) if var in self._scalars)
        return self.builder.pure("expr", leaves, {"source": self._source(expr)}, [kind]).results[0]

    def _scalar(self, expr: Any) -> Value:
        kind = isa.ScalarType(element_of(expr.dtype))
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return Value(-1, kind, const=expr.value)
        return self._expression(self._pinned(expr), kind)

    def _modular(self, expr: Any) -> Any:
        """`expr` for TVM's analysis of remainders: with names expanded, and without what that analysis misjudges.

        It takes floats and booleans for integers, and does not know that a dividend may have wrapped.
        """

        def change(node: Any) -> Any:
            if isinstance(node, tirx.Var):
                if node in self._bindings and node not in self._expanded:
                    self._expanded[node] = self._modular(self._bindings[node])
                return self._expanded.get(node)
            name = tir.call_name(node)
            if isinstance(node, tirx.Cast) or name == "tirx.reinterpret":
                operand = node.value if isinstance(node, tirx.Cast) else node.args[0]
                return tirx.Cast(node.dtype, operand) if "int" in str(operand.dtype) else tirx.Var("any", node.dtype)
            return tirx.Var("any", node.dtype) if name in ("", "tirx.shift_right") else None

        return tir.rewrite(tirx.Evaluate(expr), change, tirx.Var, tirx.Call, tirx.Cast, *tir.DIVISIONS).value

    def _shift(self, index: Any, unit: int) -> int | None:
        """The remainder of `index` by `unit`, if that is constant."""
        known = self._analyzer.modular_set(self._modular(index))
        return int(known.base) % unit if int(known.coeff) % unit == 0 else None

    def _pointer(self, expr: Any) -> _Pointer:
        if expr in self._pointers:
            return self._pointers[expr]
        if expr in self._bindings:
            return self._pointer(self._bindings[expr])
        if tir.call_name(expr) != "tirx.tvm_access_ptr":
            raise isa.IsaError("its address is not an element of a buffer")
        return _Pointer(expr, self._pinned(expr.args[2]))

    def _address(self, arguments: dict[str, Any], name: str, attrs: dict[str, Any]) -> None:
        """Replace the pointer `name` and the offset by values, and note how the address is aligned."""
        call, index = self._pointer(arguments[name])
        dtype = element_of(call.args[0].dtype)
        offset = self._pinned(arguments["offset"])
        index = index + (offset // 2 if dtype == _FP4 else offset)
        unit = isa.BLOCK_BYTES // isa.itemsize(dtype)
        element, storage, _, *rest = call.args

        def at(index: Any) -> Value:
            address = tirx.Call(call.dtype, call.op, [element, storage, index, *rest], call.annotations)
            return self._expression(address, isa.PtrType(dtype, "ub"))

        if "offsets" not in arguments:
            shift = self._shift(index, unit)
            attrs["aligned"] = shift == 0
            if shift is None:  # Whole blocks stay out of the remainder, so that neighbouring accesses share it.
                odd = [term for term in _terms(index) if self._shift(term, unit) != 0]
                odd = [term % unit if isinstance(term, tirx.IntImm) else term for term in odd]
                remainder = (part := functools.reduce(operator.add, odd)) & (unit - 1)
                block = (part - remainder) + self._analyzer.simplify(index - part)
                attrs.update(shift=self._scalar(tirx.Cast("int32", remainder)), block=at(block))
            elif shift:
                attrs.update(shift=shift, block=at(index - shift))
        arguments[name] = at(index)
        arguments["offset"] = self._scalar(tirx.const(0))

    def _is_vector(self, expr: Any) -> bool:
        if isinstance(expr, tirx.BufferLoad):
            return expr.buffer.data in self._arrays
        if choice := _choice(expr):
            return self._is_vector(choice[1])
        return tir.call_name(expr).startswith(_PREFIX) or expr in self._vectors

    def _chosen(self, condition: Any, *arms: Any) -> tuple[Value, ...]:
        """One of two vectors, by a scalar condition. Only that one is evaluated."""
        branch = tirx.IfThenElse(condition, tirx.Evaluate(0), tirx.Evaluate(0))
        op, variable = self.builder.create("if", (), {"source": Source(branch)}, ()), Variable("chosen", None)
        for arm in arms:
            op.regions += (region := Block(),)
            with self.builder.within(op, region):
                value = self._vector(arm)[0]
                variable.type = value.type
                self.builder.append("set", (value,), {"variable": variable}, ())
        self.builder.blocks[-1].ops.append(op)
        return self.builder.append("get", (), {"variable": variable}, [variable.type]).results

    def _variable(self, access: Any) -> Variable:
        index, variables = tir.constant(access.indices[0]), self._arrays[access.buffer.data]
        if index is None:
            raise isa.IsaError(f"{access.buffer.name} is an array of registers, so its index must be a constant")
        return variables.setdefault(index, Variable(str(access.buffer.name), _vector_type(access.buffer.dtype)))

    def _vector(self, expr: Any) -> tuple[Value, ...]:
        if isinstance(expr, tirx.BufferLoad):
            variable = self._variable(expr)
            return self.builder.append("get", (), {"variable": variable}, [variable.type]).results
        if isinstance(expr, tirx.Var):
            return self._vectors[expr]
        if choice := _choice(expr):
            return self._chosen(*choice)
        if tir.call_name(expr) == _PREFIX + "pair_get":
            return (self._vector(expr.args[0])[int(expr.args[1])],)
        return self._call(expr)

    def _operand(self, x: Any) -> Value | None:
        if x is None or isinstance(x, Value):
            return x
        return self._vector(x)[0] if self._is_vector(x) else self._scalar(x)

    def _keyword(self, key: str, x: Any) -> Any:
        if key == "to_dtype":
            return _DTYPES.get(tir.text(x), tir.text(x))
        if isinstance(x, str | tirx.StringImm):
            return tir.text(x).upper() if key in ("rounding", "saturate", "order") else tir.text(x)
        if isinstance(x, int | tirx.IntImm):
            return bool(x) if key == "reassoc" else int(x)
        return self._scalar(x)

    def _call(self, call: Any) -> tuple[Value, ...]:
        name = tir.call_name(call).removeprefix(_PREFIX)
        entry = isa.INSTRUCTIONS[name]
        names = [each for each in entry.operators[name] if each != "to_dtype"]
        arguments = dict(zip(names, call.args, strict=False))
        attrs = {str(key): self._keyword(str(key), x) for key, x in (call.annotations or {}).items()}
        if "cmp" in arguments:
            attrs["cmp"] = tir.text(arguments["cmp"])
        if name == "create_mask" and str((count := arguments["active_lanes"]).dtype) != "int32":
            limit = tirx.const(min(attrs["size"], tirx.max_value(count.dtype).value), count.dtype)
            arguments["active_lanes"] = tirx.Cast("int32", tirx.min(tirx.max(count, 0), limit))
        if name in ("vcvt", "vinterpret_cast", "vunzip", "vzip"):
            attrs["to_dtype"] = element_of(call.dtype)
        placed: dict[str, Any] = {}
        if entry.access:
            self._address(arguments, "destination" if entry.access.writes else "source", placed)
        if name == "vload":
            attrs["size"] = _vector_type(call.dtype).lanes
        operands = [self._operand(arguments.get(operand.name)) for operand in entry.operands]
        if name == "vcvt" and operands[0] and _FP4 in (operands[0].type.dtype, attrs["to_dtype"]):
            return self._convert_fp4(operands[0], attrs)
        return self._append(name, operands, attrs, placed)

    def _append(self, name: str, operands: list[Any], attrs: dict[str, Any], placed: Any = ()) -> tuple[Value, ...]:
        typed = {key: x.type if isinstance(x, Value) else x for key, x in attrs.items()}
        kinds = isa.result_types(name, [x and x.type for x in operands], typed)
        return self.builder.append("vmi." + name, operands, {**attrs, **dict(placed)}, kinds).results

    def _convert_fp4(self, source: Value, attrs: dict[str, Any]) -> tuple[Value, ...]:
        """A byte of two fp4 values converts to and from a word of two bfloat16 values."""
        if attrs["to_dtype"] == _FP4:
            return self._append(
                "vcvt", [*self._append("vinterpret_cast", [source], {"to_dtype": "bf16x2"}), None], attrs
            )
        words = self._append("vcvt", [source, None], {"to_dtype": "bf16x2"})
        halves = self._append("vinterpret_cast", [*words], {"to_dtype": "bf16"})
        return halves if attrs["to_dtype"] == "bf16" else self._append("vcvt", [*halves, None], attrs)

    def _control(self, stmt: Any) -> None:
        op = self.builder.create(_CONTROL[type(stmt)], (), {"source": Source(stmt)}, ())
        for body in tir.bodies(stmt):
            op.regions += (region := Block(),)
            with self.builder.within(op, region):
                if isinstance(stmt, tirx.For):
                    self._scalars[stmt.loop_var] = counter = self.builder.value(isa.ScalarType("index"), op)
                    region.args.append(counter)
                self.block(body)
        self.builder.blocks[-1].ops.append(op)

    def _statement(self, stmt: Any) -> None:
        value = getattr(stmt, "value", None)
        if type(stmt) in _CONTROL:
            self._control(stmt)
        elif isinstance(stmt, tirx.AllocBuffer) and _VARIABLE in stmt.annotations:
            self._arrays[stmt.buffer.data] = {}
        elif isinstance(stmt, tirx.DeclBuffer) and stmt.buffer.data in self._arrays:
            return
        elif isinstance(stmt, tirx.AttrStmt | tirx.SBlockRealize | tirx.SBlock) and uses_vmi(stmt):
            if not is_vector_function(stmt):
                for buffer in getattr(stmt, "alloc_buffers", ()):
                    self._verbatim(tirx.AllocBuffer(buffer))
            self.block(*tir.bodies(stmt))
        elif isinstance(stmt, tirx.BufferStore) and stmt.buffer.data in self._arrays:
            if not self._is_vector(value):
                raise isa.IsaError(f"{stmt.buffer.name} is a variable of T.vmi, and is given something else")
            self.builder.append("set", self._vector(value)[:1], {"variable": self._variable(stmt)}, ())
        elif isinstance(stmt, tirx.Bind) and self._is_vector(value):
            self._vectors[stmt.var] = self._vector(value)
        elif isinstance(stmt, tirx.Evaluate) and self._is_vector(value):
            self._vector(value)
        else:
            if isinstance(stmt, tirx.Bind) and tir.call_name(value) == "tirx.tvm_access_ptr":
                self._pointers[stmt.var] = self._pointer(value)
            self._verbatim(stmt)

    def block(self, body: Any) -> None:
        for stmt in tir.steps(body):
            self.builder.span = span = span_of(stmt, self.builder.span or self._outer)
            self.builder.label = str(stmt.var.name) if isinstance(stmt, tirx.Bind) else ""
            try:
                self._statement(stmt)
            except isa.IsaError as error:
                raise no_ascendc(span, str(error)) from None


def read(region: Any, bindings: dict[Any, Any], span: Span) -> Op:
    """The code of a `SIMD_VF` block. `bindings` has the definitions of the names around it."""
    reader = _Reader(bindings, span)
    reader.block(region.body)
    return Op("vecscope", (), {}, 0, regions=(reader.builder.blocks[0],))
