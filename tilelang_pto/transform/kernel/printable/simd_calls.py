"""Rewrites the `T.simd` calls that TileLang's AscendC takes, and that its PTO printer or PTODSL refuses or misreads.

Before:  vsts(y, vsel(a_fp8, b_fp8, m), m, "NORM_B32")
After:   vsts(y, fp8(vsel(bytes(a_fp8), bytes(b_fp8), m)), m, "NORM_B8")
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from tilelang import tvm
from tilelang.ir import get_stmt_span

from tilelang_pto import tir
from tilelang_pto.ir.codes import E8M0
from tilelang_pto.isa import REGISTER_BYTES, effects
from tilelang_pto.tir import tirx
from tilelang_pto.tir.printed_calls import ptodsl_call
from tilelang_pto.transform.kernel.printable.simd_masks import MASK, cast_masks

_PREFIX, _BYTES = "tl.simd.", f"uint8x{REGISTER_BYTES}"
_ZEROING, _MERGING = "MODE_ZEROING", "MODE_MERGING"
#: AscendC takes predicates for these too.
_MASK_LOGIC = [_PREFIX + name for name in ("vand", "vor", "vxor", "vnot")]
_MOVES = ("reinterpret", "if_then_else", "type_annotation", "extern")
_CONSTANTS = (tirx.IntImm, tirx.FloatImm)
_CONVERSION_KEYWORDS = {"ROUND": "rnd", "RS": "sat", "PART": "part"}
_SATURATIONS = {"ENABLE": "SAT", "DISABLE": "NOSAT"}


def _element(value: Any) -> str:
    return str(value.dtype).partition("x")[0]


def _bits(value: Any) -> int:
    """Of a lane. Two 4-bit floats share one."""
    return max(int(value.dtype.bits), 8)


def _register(kind: str, bits: int) -> str:
    return f"{kind}{bits}x{8 * REGISTER_BYTES // bits}"


def _is_small_float(value: Any) -> bool:
    return str(value.dtype).startswith(("float8", "float4"))


def _is_integer(value: Any) -> bool:
    return "int" in str(value.dtype)


def _simd(dtype: Any, name: str, *args: Any) -> Any:
    return tirx.call_intrin(str(dtype), tvm.ir.Op.get(_PREFIX + name), *args)


def _viewed(value: Any, dtype: Any) -> Any:
    return value if str(value.dtype) == str(dtype) else tirx.call_intrin(str(dtype), "tirx.reinterpret", value)


def _all_lanes(bits: int) -> Any:
    return _simd(MASK, "pset", bits, "PAT_ALL")


def _with_argument(call: Any, index: int, value: Any) -> Any:
    args = list(call.args)
    args[index] = tirx.StringImm(value) if isinstance(value, str) else value
    return tir.replace(call, args=args)


def _constant(value: Any) -> Any:
    """The value of a constant under casts, as a NumPy scalar; otherwise None."""
    number = value.value if isinstance(value, _CONSTANTS) else None
    number = _constant(value.value) if isinstance(value, tirx.Cast) else number
    if number is None:
        return None
    name = "float8_e4m3fn" if value.dtype == "float8_e4m3" else str(value.dtype)
    if name == E8M0:  # It has neither a sign nor a zero.
        number = max(abs(float(number)), 2.0**-127)
    elif _is_small_float(value):  # As every cast to these, it saturates and takes NaN for 0.
        largest = float(ml_dtypes.finfo(name).max)
        number = np.nan_to_num(np.clip(float(number), -largest, largest))
    with np.errstate(all="ignore"):
        return np.array(number).astype(getattr(ml_dtypes, name, name))


class _Rewriter:
    """Each rule takes a call and returns what replaces it, or None. It may define names before the statement."""

    def __init__(self) -> None:
        self.has_masks = False
        self._definitions = list[Any]()
        rules: dict[str, Callable[[Any], Any]] = {
            "vld vld2 vsts": self._element_width,
            "vst2": self._pair_store,
            "pset pge": self._wide_pattern,
            "update_mask": self._wide_tail,
            "vsel vselr vdupv vand vor vxor": self._on_bytes,
            "vnot": self._inversion,
            "vsqz": self._squeeze,
            "vintlv vdintlv": self._pair_on_bytes,
            "pair_get": self._half_of_pair,
            "vgather2": self._gather,
            "vgatherb": self._block_gather,
            "vpack vusqz": self._signedness,
            "vdiv": self._unsigned_division,
            "vcvt": self._long_conversion,
            "vdup": self._broadcast,
            "vadds vmuls vmaxs vmins vlrelu vcmps": lambda call: self._scalar(call, 1, call.args[0]),
            "vaxpy": lambda call: self._scalar(call, 2, call.args[1]),
        }
        self._rules = {_PREFIX + name: rule for names, rule in rules.items() for name in names.split()}

    def __call__(self, node: Any) -> Any:
        if type(node) is not tirx.Call:
            definitions, self._definitions = self._definitions, []
            return (
                tir.sequence([*(tirx.Bind(*x, get_stmt_span(node)) for x in definitions), node])
                if definitions
                else None
            )
        name = tir.call_name(node)
        self.has_masks |= name.startswith(_PREFIX) and node.dtype == MASK
        if name in _MASK_LOGIC and node.dtype == MASK and tir.text(node.args[-1]) == _ZEROING:
            return _simd(MASK, "p" + name.removeprefix(_PREFIX + "v"), *list(node.args)[:-1])
        if name not in self._rules:
            return None
        last = node.args[-1]
        merges = name != _PREFIX + "vaxpy" and type(last) is tirx.StringImm and last.value == _MERGING
        return self._merging(node, self._rules[name]) if merges else self._rules[name](node)

    def _named(self, value: Any, name: str) -> Any:
        if not isinstance(value, tirx.Var):
            self._definitions.append((tirx.Var(name, value.dtype), value))
            return self._definitions[-1][0]
        return value

    def _merging(self, call: Any, rule: Callable[[Any], Any]) -> Any:
        """TileLang has made it a statement, with the register that it updates as its first argument."""
        target, *args, mode = call.args
        zeroing = tir.replace(call, dtype=target.args[0].dtype, args=[*args, tirx.StringImm(_ZEROING)])
        new = rule(zeroing)
        if new is None:
            return None
        if new.op.same_as(call.op) and new.dtype == zeroing.dtype:
            return tir.replace(call, args=[target, *list(new.args)[:-1], mode])
        mask = next(arg for arg in args if arg.dtype == MASK)
        new = self._named(_viewed(new, _BYTES) if _is_small_float(new) else new, "merged")
        return _simd(call.dtype, "vor", target, new, new, mask, mode)

    def _element_width(self, call: Any) -> Any:
        """AscendC takes a mode's width from the elements, and the PTO printer from its name."""
        index, register = (3, call.args[1]) if tir.call_name(call).endswith("vsts") else (1, call)
        dist = effects.by_element(call.args[index].value, _bits(register) // 8).replace("NORM_B64", "NORM_B32")
        return None if dist == call.args[index].value else _with_argument(call, index, dist)

    def _pair_store(self, call: Any) -> Any:
        address, low, high = call.args
        return ptodsl_call("void", "pto.vstsx2", low, high, address, 0, f"INTLV_B{_bits(low)}", _all_lanes(_bits(low)))

    def _wide_pattern(self, call: Any) -> Any:
        """There is no predicate for 64-bit lanes, so each gets two lanes of 32 bits."""
        if tir.constant(call.args[0]) != 64:
            return None
        narrow = _with_argument(call, 0, tirx.const(32))
        if call.args[1].value in ("PAT_ALL", "PAT_ALLF", "PAT_H", "PAT_Q"):
            return narrow
        return _simd(MASK, "pair_get", self._named(_simd(MASK, "pintlv", narrow, narrow, 32), "doubled"), 0)

    def _wide_tail(self, call: Any) -> Any:
        count, bits = call.args
        return _simd(MASK, "update_mask", tirx.min(count, 32) * 2, 32) if tir.constant(bits) == 64 else None

    def _on_bytes(self, call: Any) -> Any:
        """PTODSL only loads, stores and converts 8-bit and 4-bit floats."""
        if not _is_small_float(call):
            return None
        args = [_viewed(arg, _BYTES) if _is_small_float(arg) else arg for arg in call.args]
        return _viewed(tir.replace(call, dtype=_BYTES, args=args), call.dtype)

    def _inversion(self, call: Any) -> Any:
        """The printer would ask for a predicate of 64-bit lanes."""
        if _bits(call) < 64:
            return self._on_bytes(call)
        words = _viewed(call.args[0], _register("uint", 32))
        return _viewed(tir.replace(_with_argument(call, 0, words), dtype=words.dtype), call.dtype)

    def _squeeze(self, call: Any) -> Any:
        """AscendC ignores the mode, and the PTO printer takes only one."""
        stored = _with_argument(call, 2, "MODE_STORED")
        return self._on_bytes(stored) if _is_small_float(call) else stored

    def _pair_on_bytes(self, call: Any) -> Any:
        return tir.replace(call, args=[_viewed(arg, _BYTES) for arg in call.args]) if _is_small_float(call) else None

    def _half_of_pair(self, call: Any) -> Any:
        return _viewed(tir.replace(call, dtype=_BYTES), call.dtype) if _is_small_float(call) else None

    def _gather(self, call: Any) -> Any:
        """Like other bytes, small floats arrive in the even lanes."""
        if not _is_small_float(call):
            return None
        address = ptodsl_call("handle", '(lambda p: pto.castptr(p, pto.ptr(pto.ui8, "ub")))', call.args[0], pure=True)
        return _viewed(_simd(_register("uint", 16), "vgather2", address, *list(call.args)[1:]), call.dtype)

    def _block_gather(self, call: Any) -> Any:
        """Its mask governs the 32-bit offsets. The printer would also count 4-bit floats as lanes."""
        args = [*call.args, _all_lanes(32)][:3]
        return _viewed(tir.replace(call, dtype=_BYTES if call.dtype.bits < 8 else call.dtype, args=args), call.dtype)

    def _signedness(self, call: Any) -> Any:
        """In PTODSL, `vpack` takes integers and gives unsigned ones, and `vusqz` gives signed ones."""
        packs = tir.call_name(call).endswith("vpack")
        dtype = _register("uint" if packs else "int", _bits(call))
        if dtype == str(call.dtype):
            return None
        source = _viewed(call.args[0], _register("uint", _bits(call.args[0]))) if packs else call.args[0]
        return _viewed(tir.replace(_with_argument(call, 0, source), dtype=dtype), call.dtype)

    def _unsigned_division(self, call: Any) -> Any:
        """The assembler divides only signed integers. Half the dividend is one, and gives all but the last bit."""
        if not tir.is_unsigned(call):
            return None
        n, d, mask = map(self._named, call.args, ("dividend", "divisor", "active"))
        dtype, signed = call.dtype, _register("int", _bits(call))

        def op(name: str, *args: Any) -> Any:
            return _simd(args[0].dtype, name, *args, mask, _ZEROING)

        # A divisor with its top bit set fits at most once, which the last step finds.
        is_small = _simd(MASK, "vcmps", _viewed(d, signed), 0, mask, "ge")
        half = _simd(signed, "vdiv", _viewed(op("vshrs", n, 1), signed), _viewed(d, signed), is_small, _ZEROING)
        even = self._named(op("vshls", _viewed(half, dtype), 1), "quotient")
        fits = _simd(MASK, "vcmp", op("vsub", n, op("vmul", even, d)), d, mask, "ge")
        return _simd(dtype, "vsel", op("vadds", even, 1), even, fits)

    def _long_conversion(self, call: Any) -> Any:
        """The printer would ask for a predicate of 64-bit lanes: for the source, or to merge the result."""
        source, mask, *options = call.args
        if max(_bits(source), _bits(call)) < 64:
            return None
        words = [option.value.partition("_") for option in options]
        keywords = [
            f'{_CONVERSION_KEYWORDS[kind]}="{_SATURATIONS.get(x, x)}"' for kind, _, x in words if kind != "MODE"
        ]
        target = f"pto.si{_bits(call)}" if _is_integer(call) else "pto.f32"
        function = f"(lambda x, m: pto.vcvt(x, {target}, pto.pbitcast(m, pto.mask_b32), {', '.join(keywords)}))"
        return ptodsl_call(call.dtype, function, source, mask, pure=True)

    def _broadcast(self, call: Any) -> Any:
        """PTODSL broadcasts neither small floats nor 64-bit integers."""
        value, mask, mode = call.args
        if _bits(call) == 64:
            value = tirx.Cast("int64", value)
            words = (self._typed(word, "int32") for word in (value, value >> 32))
            low, high = (_simd(_register("int", 32), "vdup", word, _all_lanes(32), mode) for word in words)
            both = _simd(low.dtype, "pair_get", self._named(_simd(low.dtype, "vintlv", low, high), "words"), 0)
            return _viewed(_simd(low.dtype, "vor", both, both, mask, mode), call.dtype)
        if not _is_small_float(call):
            return self._scalar(call, 0, call)
        value = value if str(value.dtype) == _element(call) else tirx.Cast(_element(call), value)
        if (number := _constant(value)) is None:
            byte = _viewed(value, "uint8")
        else:
            byte = tirx.const(int(number.view(np.uint8)) * (0x11 if call.dtype.bits == 4 else 1), "uint8")
        return _viewed(_simd(_BYTES, "vdup", byte, mask, mode), call.dtype)

    def _scalar(self, call: Any, index: int, register: Any) -> Any:
        """The printer drops the casts around a scalar operand, and PTODSL converts none between integer and float."""
        value = call.args[index]
        if not isinstance(value, tirx.Cast) and _is_integer(value) == _is_integer(register):
            if _is_integer(value) or isinstance(value, _CONSTANTS) or str(value.dtype) == _element(register):
                return None
        return _with_argument(call, index, self._typed(value, _element(register)))

    def _typed(self, value: Any, dtype: str) -> Any:
        value = value if str(value.dtype) == dtype else tirx.Cast(dtype, value)
        number = _constant(value)
        if number is None:
            return ptodsl_call(dtype, "", value, pure=True)  # In parentheses, its casts stay.
        return tirx.const(int(number) if "int" in dtype else float(number), dtype)


def _scales_as_bytes(kernel: Any) -> Any:
    """The printer has no e8m0. Such values are only moved, so bytes serve unless a conversion is left."""
    if not any(E8M0 in str(node.dtype) for node in tir.nodes(kernel, (tirx.Call, tirx.BufferLoad))):
        return kernel
    if any(E8M0 in str(node.dtype) + str(getattr(node.value, "dtype", "")) for node in tir.nodes(kernel, tirx.Cast)):
        return kernel
    calls = (call for call in tir.nodes(kernel, tirx.Call) if tir.call_name(call).startswith("tirx."))
    if any(str(call.dtype) == E8M0 and not tir.call_name(call).endswith(_MOVES) for call in calls):
        return kernel  # A maths function, for the printer to refuse.
    return tvm.ir.load_json(re.sub(rf'"{E8M0}(x\d+)?"', r'"uint8\1"', tvm.ir.save_json(kernel)))


def with_printable_simd(kernel: Any) -> Any:
    """Takes a lowered kernel, whose barriers are placed."""
    rewriter = _Rewriter()
    kernel = tir.rewrite(kernel, rewriter, tirx.Call, tirx.Bind, tirx.BufferStore, tirx.Evaluate)
    kernel = cast_masks(kernel) if rewriter.has_masks else kernel
    return _scales_as_bytes(kernel)
