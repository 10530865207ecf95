"""Keeps integers wrapping on the scalar unit.

TileLang simplifies scalar code as if nothing overflowed: it takes `(core * 1103515245 + 12345) % 1000` for the
remainder of a positive number. Sums and products come out right anyway, modulo 2**32. So a value that may have wrapped
is hidden only where something else uses it, behind two reinterpretations, which cost no instruction.
"""

from __future__ import annotations

from typing import Any

from tilelang import tvm
from tvm import tirx

from tilelang_pto.ir.bounds import exact_interval
from tilelang_pto.ir.expr import Computed, Expr
from tilelang_pto.ir.linear import linear
from tilelang_pto.isa import types
from tilelang_pto.tir import call_name, function_pass, opaque, rewrite

_RING = ("add", "sub", "mul", "neg", "shl")
_LARGEST_STRIDE = 1 << 20
_LOWEST, _HIGHEST = types.value_range("si32")


def _may_wrap(node: Expr) -> bool:
    if node.dtype != "si32":
        return False
    if node.op in ("floordiv", "truncdiv"):
        return bool(node.args[0].lo == _LOWEST and node.args[1].lo <= -1 <= node.args[1].hi)
    if node.op not in _RING:
        return isinstance(node, Computed)
    exact = exact_interval(node.op, node.args)
    return exact is None or exact[0] < _LOWEST or exact[1] > _HIGHEST


def wrapped(node: Expr, value: Any) -> Any:
    """`value`, the TIR of `node`, for a use that depends on its sign or size."""
    return opaque(value) if _may_wrap(node) else value


def _sheds_constant(side: Expr, other: Expr) -> bool:
    """Whether `side < other` breaks if TileLang moves the constant term of `side` across, as it likes to."""
    if side.dtype != "si32" or side.is_const or other.is_const:
        return False
    moved = linear(side).const
    return not (_LOWEST <= other.lo - moved and other.hi - moved <= _HIGHEST)


def _is_too_large(node: Expr) -> bool:
    """Whether TileLang might fail on a coefficient beyond 32 bits when it multiplies sums out."""
    if not _may_wrap(node) or (node.op in ("mul", "shl") and not node.args[1].is_const):
        return False
    terms = linear(node).terms
    return node in terms or (node.op in ("mul", "shl") and max(map(abs, terms.values()), default=0) > _LARGEST_STRIDE)


def operands(node: Expr, values: list[Any]) -> list[Any]:
    """`values`, the TIR of the operands of `node`, with those hidden that TileLang must not look into."""
    if node.op in ("lt", "le"):
        sides = zip(node.args, node.args[::-1], values, strict=True)
        return [opaque(value) if _sheds_constant(a, b) else wrapped(a, value) for a, b, value in sides]
    if node.op not in _RING:
        return [wrapped(arg, value) for arg, value in zip(node.args, values, strict=True)]
    if not _is_too_large(node):
        return values
    return [value if arg.is_const else opaque(value) for arg, value in zip(node.args, values, strict=True)]


def parameter(value: Any) -> Any:
    """TIR that the scalar unit computes for a region, with each sum or product hidden that may well wrap."""

    def hide(node: Any) -> Any:
        grows = isinstance(node, tirx.Mul) or (isinstance(node, tirx.Call) and node.op.name == "tirx.shift_left")
        adds = isinstance(node, (tirx.Add, tirx.Sub)) and str(node.dtype) == "int32"
        return opaque(node) if adds or (grows and str(node.dtype) in ("int32", "int64")) else None

    if isinstance(value, (tirx.Var, tirx.BufferLoad)):
        return value
    return tirx.stmt_functor.ir_transform(tirx.Evaluate(value), None, hide).value


def RetypeHiddenValues() -> Any:
    """A TVM pass, to run after TileLang's, which may leave a hidden value with a type that cannot be reinterpreted.

    They widen an index that they cannot bound to 64 bits. And a value that they fold to a constant is printed untyped.
    """

    def retype(func: Any) -> Any:
        folded = []

        def mend(call: Any) -> Any:
            if call_name(call) != "tirx.reinterpret" or str(call.dtype) not in ("int32", "uint32"):
                return None
            if isinstance(value := call.args[0], tirx.IntImm):
                folded.append(call)
                return tirx.const(types.represent(int(value), "si32" if call.dtype == "int32" else "ui32"), call.dtype)
            return tirx.reinterpret(call.dtype, tirx.Cast("int32", value)) if value.dtype == "int64" else None

        func = rewrite(func, mend, tirx.Call)
        # TileLang simplifies once more before it prints, which must not make new constants of hidden values.
        return retype(tirx.transform.Simplify()(tvm.IRModule({"main": func}))["main"]) if folded else func

    return function_pass("RetypeHiddenValues", retype)
