"""Typing rules that the tables' entries share. Each takes a call and returns its result types."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tilelang_pto.isa.conversions import REGISTER_CONVERSIONS, conversion_options
from tilelang_pto.isa.effects import pattern_lanes
from tilelang_pto.isa.machine import BLOCK_BYTES, LEGAL_LANES, REGISTER_BYTES
from tilelang_pto.isa.numerics import COMPARISONS, ROUNDINGS
from tilelang_pto.isa.types import (
    INT8,
    INT16,
    INTEGERS,
    LANE_DTYPES,
    IsaError,
    MaskType,
    ScalarType,
    VType,
    bits,
    is_float,
    is_integer,
    itemsize,
    lanes_per_register,
)

Types = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Call:
    """Operand types, whose kinds are checked already, and the keywords that are set."""

    operands: tuple[Any, ...]
    attrs: Mapping[str, Any]
    dtypes: tuple[str, ...]

    def vector(self, lanes: Any, dtype: str) -> VType:
        """A vector type that this instruction works on."""
        require(dtype in self.dtypes, f"it does not take {dtype}, only {', '.join(self.dtypes)}")
        return VType(lanes if lanes == lanes_per_register(dtype) else legal_lanes(lanes), dtype)

    def needs(self, keyword: str) -> Any:
        require(keyword in self.attrs, f"{keyword}= is required")
        return self.attrs[keyword]

    def common(self) -> VType:
        """The one type of all vector operands. Masks must have its lane count, and scalars its kind."""
        first = next(t for t in self.operands if isinstance(t, VType))
        for t in self.operands:
            if isinstance(t, VType):
                require(t == first, f"operands must have one type, not {first} and {t}; nothing converts or broadcasts")
            elif isinstance(t, ScalarType):
                require(is_integer(t.dtype) == is_integer(first.dtype), f"a scalar of type {t} does not fit {first}")
        self.masks_cover(first.lanes)
        return self.vector(first.lanes, first.dtype)

    def masks_cover(self, lanes: int) -> None:
        for t in self.operands:
            require(not isinstance(t, MaskType) or t.lanes == lanes, f"a {t} cannot govern {lanes} lanes")

    def groups(self, lanes: int) -> int:
        group = self.attrs.get("group", 1)
        require(type(group) is int and group > 0 and lanes % group == 0, f"group={group} must divide {lanes} lanes")
        return int(group)


def require(condition: object, message: str) -> None:
    if not condition:
        raise IsaError(message)


def legal_lanes(lanes: Any) -> int:
    require(type(lanes) is int and lanes in LEGAL_LANES, f"{lanes} lanes is not one of the legal sizes {LEGAL_LANES}")
    return int(lanes)


def lanewise(call: Call) -> Types:
    return (call.common(),)


def logic(call: Call) -> Types:
    """Bitwise on vectors, boolean on masks."""
    *inputs, governing = call.operands
    if all(isinstance(t, VType) for t in inputs):
        return lanewise(call)
    require(all(t == inputs[0] for t in inputs), f"operands must have one type, not {inputs[0]} and {inputs[-1]}")
    require(governing is None and "pmode" not in call.attrs, "logic on masks takes no governing mask and no pmode")
    return (inputs[0],)


def exp_difference(call: Call) -> Types:
    return (VType(call.common().lanes, "f32"),)


def multiply_long(call: Call) -> Types:
    vector = call.common()
    require(vector.lanes >= 64, "it needs at least 64 lanes")
    return vector, vector


def with_carry(call: Call) -> Types:
    vector = call.common()
    return vector, MaskType(vector.lanes)


def histogram(call: Call) -> Types:
    acc, source, _ = call.operands
    require(acc.dtype in ("ui16", "i16") and acc.lanes >= 128, f"the bins are 128 or 256 x ui16, not {acc}")
    call.masks_cover(call.vector(source.lanes, source.dtype).lanes)
    return (acc,)


def compare(call: Call) -> Types:
    vector = call.common()
    known = [*COMPARISONS, *("o" + name for name in COMPARISONS if is_float(vector.dtype))]
    require(call.needs("cmp") in known, f"cmp is one of {', '.join(known)}, not {call.attrs['cmp']!r}")
    return (MaskType(vector.lanes),)


def create_mask(call: Call) -> Types:
    lanes = legal_lanes(call.needs("size"))
    call.groups(lanes)
    return (MaskType(lanes),)


def broadcast(call: Call) -> Types:
    (value,) = call.operands
    result = call.vector(call.needs("size"), value.dtype)
    groups = call.groups(result.lanes)
    if isinstance(value, ScalarType):
        require("group" not in call.attrs, "group= needs a vector with one lane for each group")
    else:
        require(value.lanes == groups, f"the source must have one lane for each of {groups} group(s), not {value}")
    return (result,)


def iota(call: Call) -> Types:
    (base,) = call.operands
    result = call.vector(call.needs("size"), "i32" if base.dtype == "index" else base.dtype)
    call.groups(result.lanes)
    require(call.attrs.get("order", "ASC") in ("ASC", "DESC"), "order is 'ASC' or 'DESC'")
    return (result,)


def permute(call: Call) -> Types:
    source, index = call.operands
    fits = index.dtype in INTEGERS and bits(index.dtype) == bits(source.dtype) and index.lanes == source.lanes
    require(fits, f"the index must be integers of the same width and lane count as {source}, not {index}")
    require(source.lanes >= 64 and source.registers == 1, f"it needs 64 or more lanes in one register, not {source}")
    return (source,)


def pair(call: Call) -> Types:
    return (call.common(),) * 2


def reinterpret(call: Call) -> Types:
    (source,) = call.operands
    dtype = call.vector(1, call.needs("to_dtype")).dtype
    require(source.nbytes % itemsize(dtype) == 0, f"{source} is not a whole number of {dtype}")
    return (call.vector(source.nbytes // itemsize(dtype), dtype),)


def _resized(call: Call, width: int) -> VType:
    dtype = call.attrs.get("to_dtype", f"ui{width}")
    require(dtype in LANE_DTYPES and bits(dtype) == width, f"to_dtype must be {width} bits wide, not {dtype}")
    return VType(call.operands[0].lanes, dtype)


def unzip(call: Call) -> Types:
    return (_resized(call, bits(call.common().dtype) // 2),) * 2


def zip_halves(call: Call) -> Types:
    return (_resized(call, bits(call.common().dtype) * 2),)


def split_channels(call: Call) -> Types:
    source, channels = call.common(), call.attrs.get("channels", 2)
    require(channels in (2, 4), "there are 2 or 4 channels")
    return (call.vector(source.lanes // channels, source.dtype),) * int(channels)


def merge_channels(call: Call) -> Types:
    channel, channels = call.common(), sum(t is not None for t in call.operands)
    require(channels in (2, 4), "there are 2 or 4 channels")
    return (call.vector(channel.lanes * channels, channel.dtype),)


def reduction(call: Call) -> Types:
    source = call.common()
    groups = call.groups(source.lanes)
    require(groups <= 8, f"group is the number of groups: 1, 2, 4 or 8, not {groups}")
    return (VType(groups, source.dtype),)


def sum_reduction(call: Call) -> Types:
    allowed = call.attrs.get("reassoc", is_integer(call.operands[0].dtype))
    require(allowed is True, "it needs reassoc=True: the hardware sums in a tree")
    return reduction(call)


def convert(call: Call) -> Types:
    source, mask = call.operands
    require(mask is None, "it takes no mask")
    result = call.vector(source.lanes, call.needs("to_dtype"))
    conversion_options(source.dtype, result.dtype, call.attrs.get("rounding"), call.attrs.get("saturate"))
    return (result,)


def _access_form(call: Call, vector: VType, dist_modes: tuple[str, ...]) -> tuple[int, int | None]:
    """Check the keywords that loads and stores share. Returns the groups, and the stride in bytes if it is constant."""
    attrs = call.attrs
    mode = attrs.get("dist_mode")
    require(mode is None or mode in dist_modes, f"dist_mode is one of {dist_modes}, not {mode!r}")
    require(("group" in attrs) == ("stride" in attrs), "group= and stride= come together")
    forms = ("group" in attrs) + ("block_stride" in attrs) + (mode is not None)
    require(forms <= 1 + (mode == "brc" and "group" in attrs), "group, block_stride and dist_mode exclude one another")
    if mode == "dintlv":
        require(vector.nbytes % REGISTER_BYTES == 0, f"dist_mode='dintlv' needs whole registers, not {vector}")
    stride = attrs.get("stride")
    return call.groups(vector.lanes), stride * itemsize(vector.dtype) if isinstance(stride, int) else None


def _whole_blocks(stride: int | None) -> bool:
    return stride is not None and stride > 0 and stride % BLOCK_BYTES == 0


def load(call: Call) -> Types:
    vector = call.vector(call.needs("size"), call.operands[0].dtype)
    groups, stride = _access_form(call, vector, ("continuous", "brc", "dintlv"))
    row, mode = vector.nbytes // groups, call.attrs.get("dist_mode")
    if groups > 1 and row % REGISTER_BYTES:
        dense = stride == itemsize(vector.dtype)
        if mode == "brc":
            legal = dense or (stride is not None and row in (32, 64, 128))
            require(legal, f"a broadcast to groups of {row} bytes needs stride=1")
        elif groups == vector.lanes:
            require(dense or _whole_blocks(stride), "the stride must be 1, or a constant multiple of 32 bytes")
        else:
            legal = stride == row or (vector.dtype == "f32" and row in (32, 64, 128) and _whole_blocks(stride))
            require(legal, "strided rows are whole registers, or 32 to 128 bytes of f32 at a multiple of 32 bytes")
    return (vector,) * (2 if mode == "dintlv" else 1)


def store(call: Call) -> Types:
    vector, destination, _, mask = call.operands
    paired = call.attrs.get("dist_mode") in ("intlv", "dintlv")
    require(paired == ("second" in call.attrs), "a pair of values goes with dist_mode='intlv', and only with it")
    require(call.attrs.get("second", vector) == vector, "the two values must have one type")
    require(vector.dtype == destination.dtype, f"{vector} cannot be stored through a {destination}")
    call.masks_cover(vector.lanes)
    groups, stride = _access_form(call, vector, ("continuous", "intlv", "dintlv"))
    row = vector.nbytes // groups
    if "block_stride" in call.attrs:
        require(vector.registers == 1, f"a store with block_stride takes one register, not {vector}")
    require(mask is None or "group" not in call.attrs, "a grouped store takes no mask")
    if groups == vector.lanes:
        require(groups == 1 or stride is None or stride > 0, "the stride must be positive")
    elif groups > 1 and row % REGISTER_BYTES:
        legal = row == BLOCK_BYTES and _whole_blocks(stride)
        require(legal, "stored rows are whole registers, or 32 bytes at a constant multiple of 32 bytes")
    return ()


def _indexed(call: Call, dtype: str, offsets: VType) -> None:
    width = max(bits(dtype), 16)
    require(
        offsets.dtype in (f"ui{width}", f"i{width}"),
        f"{dtype} data needs ui{width} offsets, not {offsets.dtype}; signed offsets need a vinterpret_cast",
    )
    call.masks_cover(call.vector(offsets.lanes, dtype).lanes)


def gather(call: Call) -> Types:
    source, offsets, _ = call.operands
    _indexed(call, source.dtype, offsets)
    return (VType(offsets.lanes, source.dtype.replace("8", "16") if source.dtype in INT8 else source.dtype),)


def scatter(call: Call) -> Types:
    value, destination, offsets, _ = call.operands
    require(value.dtype == destination.dtype, f"{value} cannot be stored through a {destination}")
    require(value.lanes == offsets.lanes, f"{value} needs {value.lanes} offsets, not {offsets.lanes}")
    _indexed(call, value.dtype, offsets)
    return ()


# The rules below are for physical instructions, whose vectors are whole registers.


def register(dtype: str) -> VType:
    return VType(lanes_per_register(dtype), dtype)


def one_of(call: Call, keyword: str, *allowed: Any) -> None:
    value = call.attrs.get(keyword)
    require(value in allowed, f"it has no {keyword} {value!r}, only {', '.join(map(repr, filter(None, allowed)))}")


def shift(call: Call) -> Types:
    """The count may differ from the source in signedness."""
    source, count, _ = call.operands
    require(is_integer(count.dtype) and count.lanes == source.lanes, f"a {count} cannot shift a {source}")
    return (call.vector(source.lanes, source.dtype),)


def predicate(call: Call) -> Types:
    """A predicate like the operands, or with a lane for each element of `bits` bits."""
    lanes = 8 * REGISTER_BYTES // call.attrs["bits"] if "bits" in call.attrs else call.operands[0].lanes
    pattern = call.attrs.get("pattern", "PAT_ALL")
    require(pattern_lanes(pattern, lanes), f"{pattern!r} is not a predicate pattern")
    return (MaskType(lanes),)


def filled(call: Call) -> Types:
    """A register of the dtype that `to_dtype` or the first operand has."""
    first = call.operands[0]
    one_of(call, "position", None, *(("LOWEST", "HIGHEST") if isinstance(first, VType) else ()))
    return (register(call.attrs.get("to_dtype") or first.dtype),)


def halved(call: Call) -> Types:
    return (register(f"ui{bits(call.common().dtype) // 2}"),)


def doubled(call: Call) -> Types:
    dtype = call.common().dtype
    return (register(f"{dtype.rstrip('0123456789')}{2 * bits(dtype)}"),)


def register_exp_difference(call: Call) -> Types:
    require(call.common().dtype == "f32", "it is simulated on f32 only")
    return lanewise(call)


def register_sum(call: Call) -> Types:
    return doubled(call) if call.operands[0].dtype in INT16 else lanewise(call)


def register_histogram(call: Call) -> Types:
    acc, source, _ = call.operands
    require((acc.dtype, source.dtype) == ("ui16", "ui8"), "it counts ui8 lanes into ui16 bins")
    return (acc,)


PARTS = {"EVEN": 0, "ODD": 1, "P0": 0, "P1": 1, "P2": 2, "P3": 3}


def signed(dtype: str) -> str:
    """What the physical `vcvt` takes a dtype for: a signless integer is signed."""
    return "s" + dtype if dtype[0] == "i" else dtype


def register_convert(call: Call) -> Types:
    source, result = call.operands[0], register(call.needs("to_dtype"))
    of, to = signed(source.dtype), signed(result.dtype)
    require("hif8" not in (of, to), "a conversion with hif8 is not simulated")
    targets = REGISTER_CONVERSIONS.get(of, ())
    require(to in targets, f"there is no conversion from {of} to {to}, only to {', '.join(targets) or 'nothing'}")
    one_of(call, "rnd", None, *(name for name in ROUNDINGS if name != "O" or (of, to) == ("f32", "f16")))
    one_of(call, "sat", None, "SAT", "NOSAT")
    ratio = max(source.lanes, result.lanes) // min(source.lanes, result.lanes)
    fits = ratio == 1 or PARTS.get(call.attrs.get("part", ""), ratio) < ratio
    require(fits, f"{source.dtype} to {result.dtype} needs one of {ratio} parts")
    return (result,)


def loaded(call: Call) -> Types:
    return (call.attrs.get("result_vreg_type") or register(call.operands[0].dtype),)


def _offsets(offsets: VType, lanes: int) -> None:
    require(is_integer(offsets.dtype), f"offsets are integers, not {offsets}")
    require(offsets.lanes == lanes, f"it needs {lanes} offsets of {8 * REGISTER_BYTES // lanes} bits, not a {offsets}")


def register_gather(call: Call) -> Types:
    """Bytes arrive in lanes of 16 bits."""
    (result,), dtype = loaded(call), call.operands[0].dtype
    if dtype in INT8 and "result_vreg_type" not in call.attrs:
        result = register(dtype.replace("8", "16"))
    require(bits(result.dtype) in (16, 32), f"it gathers into lanes of 16 or 32 bits, not {result.dtype}")
    _offsets(call.operands[1], result.lanes)
    return (result,)


def block_gather(call: Call) -> Types:
    _offsets(call.operands[1], lanes_per_register("ui32"))
    return loaded(call)


def register_scatter(call: Call) -> Types:
    """Of bytes, it stores the even lanes."""
    value, destination, offsets, _ = call.operands
    require(bits(value.dtype) <= 32, f"it scatters elements of 8, 16 or 32 bits, not {value.dtype}")
    _offsets(offsets, min(value.lanes, lanes_per_register("ui16")))
    require(bits(value.dtype) == bits(destination.dtype), f"{value} does not fit the pointer")
    return ()
