"""Scalar operations that the PTO printer refuses or gets wrong, in threads and on the scalar unit."""

from __future__ import annotations

import functools
import re
from typing import Any

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.printed_calls import parenthesized, ptodsl_call, simulator_call, typed
from tilelang_pto.transform.kernel.printable import float8
from tilelang_pto.transform.kernel.printable.maths import maths_call
from tilelang_pto.transform.kernel.repairs.scalar_atomics import ATOMIC

_SHIFTS = {"tirx.shift_left": "<<", "tirx.shift_right": ">>"}
_ALL_REDUCE = re.compile(r".*tl::AscendAllReduce<tl::(\w+)Op, (\d+), (\d+), (\d+).*")
_HELPERS_REDUCE = ("Sum", "Max", "Min"), ("float16", "float32", "int32", "uint32")
_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max)


def _shift(call: Any) -> Any:
    """The printer takes only a constant count."""
    if (symbol := _SHIFTS.get(tir.call_name(call))) is None or tir.constant(call.args[1]) is not None:
        return None
    operands = (typed(operand.astype(call.dtype)) for operand in call.args)
    return ptodsl_call(call.dtype, f"(lambda x, count: x {symbol} count)", *operands, pure=True)


def _wrapped(negative: int, dtype: Any) -> Any:
    """The integer with the bits of a negative one."""
    number = tirx.const(negative, str(dtype).removeprefix("u"))
    return number if number.dtype == dtype else tirx.Cast(dtype, typed(number))


def _on_integers(call: Any) -> Any:
    """What vector functions need too. PTODSL has no `~`, and no constants beyond those of int64."""
    if tir.call_name(call) == "tirx.large_uint_imm":
        low, high = map(int, call.args)
        return _wrapped((high << 32 | low) - 2**64, call.dtype)
    if tir.call_name(call) != "tirx.bitwise_not":
        return _shift(call)
    (value,) = call.args
    return tirx.Not(value) if call.dtype == "bool" else value ^ _wrapped(-1, call.dtype)


def _ballot(predicate: Any = None) -> Any:
    function = "(lambda vote: pto.cast(pto.vote_ballot(vote), pto.ui32))"
    return ptodsl_call("uint32", function, typed(tirx.const(True) if predicate is None else predicate.astype("bool")))


def _warp_call(call: Any) -> Any:
    match tir.call_name(call), list(call.args):
        case "tl.activemask" | "tl.ballot", predicate:
            return _ballot(*predicate).astype(call.dtype)
        case name, [tirx.IntImm() | tirx.FloatImm() as constant] if name.startswith("tl.warp_reduce_"):
            return tir.replace(call, args=[typed(constant)])
        case "tl.ballot_sync", [mask, predicate]:
            return (_ballot(predicate) & mask.astype("uint32")).astype(call.dtype)
    return None


def _sync_warp(stmt: Any) -> Any:
    """A vote makes the lanes meet, and the fence orders their accesses around it."""
    meeting = tir.sequence(map(tirx.Evaluate, [ptodsl_call("void", "pto.threadfence_block"), _ballot()]))
    for mask in stmt.value.args:
        own = ptodsl_call("uint32", "(lambda: pto.cast(pto.get_lanemask_eq(), pto.ui32))")
        meeting = tirx.IfThenElse(tirx.NE(mask.astype("uint32") & own, tirx.const(0, "uint32")), meeting, None)
    return meeting


def _atomic(call: Any, kind: str) -> Any:
    """AscendC drops the memory order too."""
    address, value, *order = call.args
    dtype = address.args[0].dtype if isinstance(address, tirx.Call) else value.dtype
    if str(dtype) == "bfloat16":
        return ptodsl_call(call.dtype, f"pto.atomic_{kind}", address, typed(value.astype(dtype)))
    return tir.replace(call, args=[address, value]) if any(map(tir.constant, order)) else None


def _all_reduce(call: Any) -> Any:
    """TileLang's PTODSL helper has three operations and four types."""
    found = _ALL_REDUCE.fullmatch(tir.text(call.args[0]))
    if found is None or (found[1] in _HELPERS_REDUCE[0] and str(call.dtype) in _HELPERS_REDUCE[1]):
        return None
    _, value, *scratch = call.args
    kind = found[1].lower().removeprefix("bit").replace("sum", "add")
    return simulator_call(call.dtype, "all_reduce", kind, typed(value), *map(int, found.groups()[1:]), *scratch)


def _differs(a: Any, b: Any) -> Any:
    """PTODSL's `!=` is false for NaN."""
    return tirx.Not(parenthesized(tirx.EQ(a, parenthesized(b))))


def _call(call: Any, in_threads: bool) -> Any:
    name = tir.call_name(call)
    if atomic := ATOMIC.fullmatch(name):
        return _atomic(call, atomic[1])
    if name == "tirx.call_extern":
        return _all_reduce(call)
    if name == "tirx.isnan":
        return _differs(call.args[0], call.args[0])
    if name == "tirx.reinterpret" and float8.is_float8(call) and in_threads:
        return float8.from_byte(call.args[0], call.dtype, in_threads)
    rewrites = (_on_integers(call), _warp_call(call), maths_call(call, in_threads))
    return next((found for found in rewrites if found is not None), None)


def _changed(in_threads: bool, node: Any) -> Any:
    match node:
        case tirx.SBlock():
            return None
        case tirx.Evaluate():
            return _sync_warp(node) if tir.call_name(node) == "tl.sync_warp" else None
        case tirx.Call():
            return _call(node, in_threads)
        case tirx.FloatImm():
            return float8.constant(node, in_threads) if float8.is_small(node) else None
        case tirx.Cast() if float8.is_small(node) or float8.is_small(node.value):
            return float8.cast(node.value, node.dtype, in_threads)
        case tirx.Cast():
            is_number = (str(node.value.dtype), str(node.dtype)) != ("bool", "bfloat16")
            return None if is_number else tirx.Select(node.value, tirx.const(1, node.dtype), tirx.const(0, node.dtype))
        case _ if float8.is_small(node.a):
            return float8.operation(node, in_threads)
        case tirx.Min() | tirx.Max() if str(node.dtype) == "bool":
            return node.a & node.b if isinstance(node, tirx.Min) else node.a | node.b
        case tirx.NE() if "float" in str(node.a.dtype):
            return _differs(node.a, node.b)
    return None


def _rewritten(root: Any, in_threads: bool) -> Any:
    kinds = (
        tirx.SBlock,
        tirx.Evaluate,
        tirx.Call,
        tirx.FloatImm,
        tirx.Cast,
        *_ARITHMETIC,
        *tir.COMPARISONS,
    )
    skipped = () if in_threads else (tir.SIMD, tir.SIMT)
    return tir.rewrite(root, functools.partial(_changed, in_threads), *kinds, skip=skipped)


def with_printable_operations(kernel: Any) -> Any:
    def region(block: Any) -> Any:
        if block.name_hint == tir.SIMD:
            return tir.rewrite(block, _on_integers, tirx.Call)
        return _rewritten(block, in_threads=True) if block.name_hint == tir.SIMT else None

    return tir.rewrite(_rewritten(kernel, in_threads=False), region, tirx.SBlock)
