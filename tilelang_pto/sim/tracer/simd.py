"""The physical-register calls that `T.simd` emits. Each becomes one `simd.NAME` operation.

A register is a `VType` of 256 bytes, and a predicate is a `MaskType` with a lane for each element of its granularity.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from tilelang_pto import isa
from tilelang_pto.isa.conversions import CONVERSIONS
from tilelang_pto.isa.numerics import COMPARISONS
from tilelang_pto.isa.types import FP4_PAIRS
from tilelang_pto.mir.program import Value
from tilelang_pto.sim.tracer.builder import PTO, builder, names, require
from tilelang_pto.sim.tracer.values import (
    DType,
    Traced,
    binary,
    coerce,
    dtype_name,
    integer,
    is_literal,
    is_scalar,
    pointer,
    results,
    unwrap,
)

#: Calls that mean what the VMI instruction of the same name means, on one register.
_LIKE_VMI = (
    *"vadd vsub vmul vdiv vmax vmin vshl vshr vabs vneg vrelu vexp vln vsqrt".split(),
    *"vadds vmuls vmaxs vmins vshls vshrs vlrelu vprelu vmula vmull vaddc vaddcs vsubc vsubcs".split(),
)
_REDUCTIONS = ("vcadd", "vcmax", "vcmin", "vcgadd", "vcgmax", "vcgmin", "vcpadd", "vsqz")
_BITS = 8 * isa.REGISTER_BYTES
_POST_UPDATES = {"ON": True, "POST_UPDATE": True, "OFF": False, "NO_POST_UPDATE": False}


def _offer(call: Callable[..., Any], *spellings: str) -> None:
    """Make `call` available under each name, which it gets as its first argument."""
    for name in spellings:
        setattr(PTO, name, functools.partial(call, name))


def _register(dtype: str) -> isa.VType:
    return isa.VType(isa.lanes_per_register(dtype), dtype)


def _predicate(width: int) -> isa.MaskType:
    return isa.MaskType(_BITS // width)


def _emit(name: str, operands: Sequence[Value | None], *types: Any, **attrs: Any) -> Any:
    return results(builder().emit("simd." + name, operands, types, **attrs))


def _vector(x: Any) -> Value:
    value = unwrap(x)
    whole = isinstance(value.type, isa.VType) and value.type.nbytes == isa.REGISTER_BYTES
    require(whole, f"expected one whole vector register, not a {value.type}")
    return value


@PTO
def pbitcast(mask: Any, t: isa.MaskType) -> Traced:
    value = unwrap(mask)
    require(isinstance(value.type, isa.MaskType), f"expected a predicate, not a {value.type}")
    # A predicate keeps all its 256 bits through a chain of casts.
    if value.op is not None and value.op.name == "simd.pbitcast":
        value = value.op.operands[0]
    return Traced(value) if value.type == t else _emit("pbitcast", [value], t)


def _governing(mask: Any, lanes: int) -> Value:
    return pbitcast(mask, isa.MaskType(lanes)).value


def _like_vmi(name: str, meaning: str, *args: Any, **attrs: Any) -> Any:
    entry = isa.INSTRUCTIONS[meaning]
    require(len(args) == len(entry.operands), f"{name} takes {len(entry.operands)} operands, not {len(args)}")
    t = _vector(args[entry.operands[0].kind is isa.Kind.MASK]).type
    operands, types = [], []
    for operand, x in zip(entry.operands, args, strict=True):
        if operand.kind is isa.Kind.MASK:
            operands.append(_governing(x, t.lanes))
        elif operand.kind is isa.Kind.SCALAR:
            operands.append(coerce(x, isa.ScalarType("i16" if name in ("vshls", "vshrs") else t.dtype)))
        else:
            operands.append(_vector(x))
        # Unlike VMI, a shift count may differ in signedness, and a long multiply may be signed.
        counts = name in ("vshl", "vshr") and getattr(operands[-1].type, "dtype", "").lstrip("sui") == t.dtype.lstrip(
            "sui"
        )
        types.append(t if counts else operands[-1].type)
    if name == "vmull" and types[:2] == [_register("si32")] * 2:
        return _emit(name, operands, t, t, like=meaning)
    return _emit(name, operands, *isa.result_types(meaning, types, attrs), like=meaning, **attrs)


def _bitwise(name: str, *args: Any) -> Any:
    """Unlike VMI's, these take floats too."""
    dtypes = {_vector(x).type.dtype for x in args[:-1]}
    if len(dtypes) != 1 or isa.is_integer(dtype := dtypes.pop()):
        return _like_vmi(name, name, *args)
    raw = (PTO.vbitcast(x, DType(f"ui{8 * isa.itemsize(dtype)}")) for x in args[:-1])
    return PTO.vbitcast(_like_vmi(name, name, *raw, args[-1]), DType(dtype))


_offer(_bitwise, "vand", "vor", "vxor", "vnot")
for _name in _LIKE_VMI:
    setattr(PTO, _name, functools.partial(_like_vmi, _name, _name))
PTO.vmadd = lambda acc, lhs, rhs, mask: _like_vmi("vmadd", "vmula", rhs, acc, lhs, mask)
PTO.vaxpy = lambda alpha, x, y, mask: _like_vmi("vaxpy", "vaxpy", x, y, alpha, mask)
PTO.vsel = lambda on, off, mask: _like_vmi("vsel", "vsel", mask, on, off)
PTO.vselr = lambda source, index: _like_vmi("vselr", "vselr", source, index)
_offer(lambda name, lhs, rhs, mask, mode: _like_vmi(name, name, lhs, rhs, mask, cmp=mode.lower()), "vcmp", "vcmps")
PTO.vbitcast = lambda x, dtype: _like_vmi("vbitcast", "vinterpret_cast", x, to_dtype=dtype_name(dtype))


@PTO
def vexpdif(x: Any, largest: Any, mask: Any, part: str = "ODD") -> Traced:
    require(_vector(x).type.dtype == "f32", "vexpdif is simulated on f32 only")
    return _like_vmi("vexpdif", "vexpdif", x, largest, mask)


def _interleaving(name: str, lhs: Any, rhs: Any) -> Any:
    left, right = unwrap(lhs), unwrap(rhs)
    require(left.type == right.type, f"{name} needs operands of one type, not {left.type} and {right.type}")
    return _emit(name, [left, right], left.type, left.type)


def _pattern(name: str, t: isa.MaskType, pattern: str) -> Traced:
    known = re.fullmatch(r"PAT_(ALL|ALLF|H|Q|M3|M4|VL\d+)", pattern)
    require(known, f"{pattern!r} is not a predicate pattern")
    return _emit(name, [], t, pattern=pattern.removeprefix("PAT_"))


class _Tail(Traced):
    """A tail predicate. It also unpacks into itself and the count that remains."""

    def __init__(self, width: int, count: Any) -> None:
        t = _predicate(width)
        super().__init__(_emit(f"plt_b{width}", [integer(count)], t).value)
        self._pair = (Traced(self.value), binary("max", binary("sub", count, t.lanes), 0))

    def __getitem__(self, index: int) -> Traced:
        return self._pair[index]


@PTO
def make_mask(dtype: Any, value: Any) -> Any:
    width = isa.bits(dtype_name(dtype))
    return _pattern(f"pset_b{width}", _predicate(width), value) if isinstance(value, str) else _Tail(width, value)


def _predicate_pair(name: str, t: isa.MaskType, lhs: Any, rhs: Any) -> Any:
    return _interleaving(name, pbitcast(lhs, t), pbitcast(rhs, t))


for _width in (8, 16, 32):
    setattr(PTO, f"mask_b{_width}", _predicate(_width))
    setattr(PTO, f"plt_b{_width}", functools.partial(_Tail, _width))
    for _stem, _call in (
        ("pset", _pattern),
        ("pge", _pattern),
        ("pintlv", _predicate_pair),
        ("pdintlv", _predicate_pair),
    ):
        setattr(PTO, f"{_stem}_b{_width}", functools.partial(_call, f"{_stem}_b{_width}", _predicate(_width)))


def _predicate_logic(name: str, *masks: Any) -> Traced:
    require(len(masks) == 2 + (name != "pnot"), f"{name} has the wrong number of operands")
    t = unwrap(masks[0]).type
    return _emit(name, [_governing(mask, t.lanes) for mask in masks], t)


def _upper(part: Any) -> bool:
    part = unwrap(part).const if isinstance(part, Traced) else part
    require(part in ("LOWER", "HIGHER", 0, 1), f"the part is LOWER or HIGHER, not {part!r}")
    return part in ("HIGHER", 1)


def _repack_predicate(name: str, mask: Any, part: Any) -> Traced:
    return _emit(name, [_governing(mask, isa.REGISTER_BYTES)], _predicate(8), upper=_upper(part))


def _resized(dtype: str, factor: float) -> isa.VType:
    require(isa.is_integer(dtype) and isa.bits(dtype) * factor in (8, 16, 32), f"{dtype} has no such integer width")
    return _register(f"{dtype.rstrip('0123456789')}{int(isa.bits(dtype) * factor)}")


@PTO
def vpack(x: Any, part: Any) -> Traced:
    narrow = _resized(_vector(x).type.dtype, 0.5)
    return _emit("vpack", [x.value], _register(f"ui{isa.bits(narrow.dtype)}"), upper=_upper(part))


@PTO
def vunpack(x: Any, part: Any) -> Traced:
    return _emit("vunpack", [_vector(x)], _resized(x.type.dtype, 2), upper=_upper(part))


def _reduction(name: str, x: Any, mask: Any) -> Traced:
    """`vcgadd` also widens 16-bit integers, but its result is typed as its source."""
    t = _vector(x).type
    integers = isa.is_integer(t.dtype) and name != "vcpadd" and isa.bits(t.dtype) in (16, 32)
    require(name == "vsqz" or t.dtype in ("f16", "f32") or integers, f"{name} does not take {t.dtype}")
    if name in ("vcadd", "vcgadd") and integers and isa.bits(t.dtype) == 16:
        sums = _emit(name, [x.value, _governing(mask, t.lanes)], _resized(t.dtype, 2))
        return sums if name == "vcadd" else PTO.vbitcast(sums, DType(t.dtype))
    return _emit(name, [x.value, _governing(mask, t.lanes)], t)


_offer(_reduction, *_REDUCTIONS)
_offer(_predicate_logic, "pand", "por", "pxor", "pnot", "psel")
_offer(_repack_predicate, "ppack", "punpack")
_offer(_interleaving, "vintlv", "vdintlv")


def _histogram(name: str, acc: Any, source: Any, mask: Any, half: Any) -> Traced:
    """`half` says whether the 128 bins count the values from 0 or from 128."""
    t = _vector(acc).type
    require((t.dtype, _vector(source).type.dtype) == ("ui16", "ui8"), f"{name} counts ui8 lanes into ui16 bins")
    return _emit(name, [acc.value, source.value, _governing(mask, source.type.lanes)], t, upper=_upper(half))


_offer(_histogram, "dhistv2", "chistv2")


@PTO
def vusqz(carrier: Any, mask: Any) -> Traced:
    t = _vector(carrier).type
    return _emit("vusqz", [_governing(mask, t.lanes)], t)


def _typed(x: Any) -> Value:
    require(isinstance(x, Traced) and is_scalar(x), f"expected a typed scalar, such as pto.f32(0.0), not {x!r}")
    return unwrap(x)


@PTO
def vbr(x: Any) -> Traced:
    return _emit("vbr", [_typed(x)], _register(x.type.dtype))


@PTO
def vdup(x: Any, mask: Any, position: str | None = None) -> Traced:
    if is_literal(x):  # it takes the predicate's width
        x = DType(f"{'f' if isinstance(x, float) else 'i'}{_BITS // unwrap(mask).type.lanes}")(x)
    require(
        position in ((None,) if is_scalar(x) else (None, "LOWEST", "HIGHEST")), f"vdup has no position {position!r}"
    )
    value = _typed(x) if is_scalar(x) else _vector(x)
    t = _register(value.type.dtype)
    return _emit("vdup", [value, _governing(mask, t.lanes)], t, upper=position == "HIGHEST")


@PTO
def vci(base: Any, order: str | None = None) -> Traced:
    return _emit("vci", [_typed(base)], _register(base.type.dtype), descending=order == "DESC")


@PTO
def vcvt(x: Any, dtype: Any, mask: Any, *, rnd: Any = None, sat: Any = None, part: Any = None) -> Traced:
    source, result = _vector(x).type, _register(dtype_name(dtype))
    if {source.dtype, result.dtype} in ({"bf16", pair} for pair in FP4_PAIRS):
        # A byte of two fp4 values converts to and from a word of two bf16 values.
        words = DType("bf16x2")
        if source.dtype == "bf16":
            return vcvt(PTO.vbitcast(x, words), dtype, mask, rnd=rnd, part=part)
        return PTO.vbitcast(vcvt(x, words, mask, part=part), dtype)
    for name in () if (source.dtype, result.dtype) in CONVERSIONS else (source.dtype, result.dtype):
        plain = isa.is_float(name) or (isa.is_integer(name) and isa.bits(name) <= 32)
        require(plain, f"a physical vcvt with {name} is not simulated")
    require(rnd in (None, *"RAFCZOH") and sat in (None, "SAT", "NOSAT"), "vcvt has an unknown rnd or sat")
    parts = {"EVEN": 0, "ODD": 1, "P0": 0, "P1": 1, "P2": 2, "P3": 3}
    ratio = max(source.lanes, result.lanes) // min(source.lanes, result.lanes)
    require(
        ratio == 1 or parts.get(part, ratio) < ratio, f"{source.dtype} to {result.dtype} needs one of {ratio} parts"
    )
    operands = [x.value, _governing(mask, source.lanes)]
    return _emit("vcvt", operands, result, rnd=rnd or "R", sat=sat == "SAT", part=parts[part] if ratio > 1 else 0)


def _distribution(dist: str | None, dtype: str, forms: tuple[str, ...]) -> dict[str, Any]:
    """The attributes of a load or store: `dist` as written, its form, and the bytes of an element that it moves."""
    form, _, width = (dist or "NORM").replace("BRC_BLK", "BLK").partition("_B")
    require(form in forms and width in ("", "8", "16", "32", "64"), f"distribution {dist} is not simulated")
    return {
        "dist": dist,
        "form": form,
        "size": int(width) // 8 if width else 1 if form == "UNPK4" else isa.itemsize(dtype),
    }


@PTO
def vlds(source: Any, offset: Any = 0, result_vreg_type: Any = None, *, dist: str | None = None) -> Traced:
    t = result_vreg_type or _register(pointer(source).type.dtype)
    form = _distribution(dist, t.dtype, ("NORM", "BRC", "US", "DS", "UNPK", "UNPK4", "BLK", "E2B"))
    return _emit("vlds", [pointer(source, "ub"), integer(offset)], t, **form)


@PTO
def vldsx2(source: Any, offset: Any, dist: str, *, result_vreg_type: Any = None) -> Any:
    t = result_vreg_type or _register(pointer(source).type.dtype)
    return _emit("vldsx2", [pointer(source, "ub"), integer(offset)], t, t, **_distribution(dist, t.dtype, ("DINTLV",)))


@PTO
def vsts(x: Any, destination: Any, offset: Any, mask: Any, *, dist: str | None = None) -> None:
    dtype = _vector(x).type.dtype
    form = _distribution(dist, dtype, ("NORM", "1PT", "PK", "PK4"))
    if form["form"] == "NORM":
        # The predicate picks elements, whatever width the distribution is spelled with.
        form["size"] = isa.REGISTER_BYTES // unwrap(mask).type.lanes
    governing = _governing(mask, isa.REGISTER_BYTES // form["size"])
    _emit("vsts", [x.value, pointer(destination, "ub"), integer(offset), governing], **form)


@PTO
def vstsx2(low: Any, high: Any, destination: Any, offset: Any, dist: str, mask: Any = None) -> None:
    form = _distribution(dist, _vector(low).type.dtype, ("INTLV",))
    _emit("vstsx2", [low.value, _vector(high), pointer(destination, "ub"), integer(offset)], **form)


@PTO
def vsstb(
    x: Any, destination: Any, block_stride: Any, repeat_stride: Any, mask: Any, *, post_update: str = "OFF"
) -> Any:
    """With `post_update` it stores at the pointer and returns the next one; otherwise it stores at the next one."""
    require(post_update in _POST_UPDATES, f"post_update is pto.PostUpdate.ON or OFF, not {post_update!r}")
    moved = destination + repeat_stride * (isa.BLOCK_BYTES // isa.itemsize(pointer(destination, "ub").type.dtype))
    at = destination if _POST_UPDATES[post_update] else moved
    operands = [_vector(x), at.value, integer(0), _governing(mask, x.type.lanes)]
    _emit("vsstb", operands, block_stride=integer(block_stride))
    return moved if _POST_UPDATES[post_update] else None


def _offsets(x: Any) -> Value:
    value = _vector(x)
    require(isa.is_integer(value.type.dtype), f"offsets are integers, not {value.type}")
    return value


@PTO
def vgather2(source: Any, offsets: Any, mask: Any, result_vreg_type: Any = None) -> Traced:
    t, lanes = result_vreg_type or _register(pointer(source).type.dtype), _offsets(offsets).type.lanes
    require(t.lanes == lanes, f"a gather of {t} needs {t.lanes} offsets, not {lanes}")
    return _emit("vgather2", [pointer(source, "ub"), offsets.value, _governing(mask, lanes)], t)


@PTO
def vgatherb(source: Any, offsets: Any, mask: Any, result_vreg_type: Any = None) -> Traced:
    t = result_vreg_type or _register(pointer(source).type.dtype)
    require(isa.bits(_offsets(offsets).type.dtype) == 32, "vgatherb takes 32-bit byte offsets")
    return _emit("vgatherb", [pointer(source, "ub"), offsets.value, _governing(mask, offsets.type.lanes)], t)


@PTO
def vscatter(x: Any, destination: Any, offsets: Any, mask: Any) -> None:
    t, lanes = _vector(x).type, _offsets(offsets).type.lanes
    require(t.lanes == lanes, f"a scatter of {t} with {lanes} offsets is not simulated")
    require(isa.bits(t.dtype) == isa.bits(pointer(destination, "ub").type.dtype), f"{t} does not fit the pointer")
    _emit("vscatter", [x.value, destination.value, offsets.value, _governing(mask, lanes)])


@PTO
def plds(source: Any, offset: Any, *, dist: str = "NORM") -> Traced:
    require(dist == "NORM", f"distribution {dist} is not simulated")
    return _emit("plds", [pointer(source, "ub"), integer(offset)], _predicate(8))


@PTO
def psts(mask: Any, destination: Any, offset: Any, *, dist: str = "NORM") -> None:
    require(dist == "NORM", f"distribution {dist} is not simulated")
    _emit("psts", [_governing(mask, isa.REGISTER_BYTES), pointer(destination, "ub"), integer(offset)])


@PTO
def vreg_type(lanes: int, dtype: Any) -> isa.VType:
    t = _register(dtype_name(dtype))
    require(lanes == t.lanes, f"a register holds {t.lanes} lanes of {t.dtype}, not {lanes}")
    return t


PTO.mask_type = lambda granularity="b32": _predicate(int(granularity.removeprefix("b")))
PTO.unspecified_value = lambda t: t
PTO.CmpMode = names("pto.CmpMode", **{name.upper(): name for name in COMPARISONS})
PTO.PostUpdate = names("pto.PostUpdate", ON="ON", OFF="OFF")
PTO.MaskPattern = PTO.PAT = names(
    "pto.MaskPattern",
    **{name: "PAT_" + name for name in ("ALL", "ALLF", "H", "Q", "M3", "M4", *(f"VL{n}" for n in range(1, 129)))},
)
for _title, _members in {
    "PredicatePart": "LOWER HIGHER",
    "VPackPart": "LOWER HIGHER",
    "PartMode": "EVEN ODD",
    "PositionMode": "LOWEST HIGHEST",
    "VcvtRoundMode": "R A F C Z O H",
    "VcvtSatMode": "SAT NOSAT",
    "VcvtPartMode": "EVEN ODD P0 P1 P2 P3",
    "PredicateDist": "NORM US DS PK",
    "DeinterleaveDist": "DINTLV_B8 DINTLV_B16 DINTLV_B32",
    "InterleaveDist": "INTLV_B8 INTLV_B16 INTLV_B32",
    "VStoreDist": "NORM_B8 NORM_B16 NORM_B32 _1PT_B8 _1PT_B16 _1PT_B32 PK_B16 PK_B32 PK_B64 PK4_B32",
}.items():
    setattr(PTO, _title, names(f"pto.{_title}", **{member: member.lstrip("_") for member in _members.split()}))
