"""Steps for the physical-register calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa import Inactive, conversions, numerics
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine import access, compute, memory
from tilelang_pto.sim.engine.code import BUILDERS, Code, Step, builds
from tilelang_pto.sim.engine.compute import Function, by_bit, by_lane, lanewise, rearranged
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import Lanes, joined
from tilelang_pto.sim.engine.saturation import by_mode

_WIDTHS = (8, 16, 32)


def _simd(*names: str) -> Callable[[Callable[[Code, Op], Step]], object]:
    return builds(*(f"simd.{name}" for name in names))


def _sized(*stems: str) -> list[str]:
    return [f"{stem}_b{width}" for stem in stems for width in _WIDTHS]


@_simd(*(name for name, entry in isa.INSTRUCTIONS.items() if entry.meaning), "vmadd", "vbitcast")
def _like_vmi(code: Code, op: Op) -> Step:
    """Entries further down replace the names that mean something else here."""
    entry = isa.INSTRUCTIONS[op.attrs["like"]]
    return compute.instruction(op, entry, Inactive.ZERO if entry.inactive is Inactive.UNDEFINED else entry.inactive)


def _every(x: Array, ratio: int, part: int = 0) -> Array:
    return np.ascontiguousarray(x[:, part::ratio])


def _spaced(x: Array, ratio: int, part: int = 0) -> Array:
    """Each lane at place `part` of `ratio` lanes, among zeros."""
    return numerics.merge_channels(*(x if k == part else np.zeros_like(x) for k in range(ratio)))


def _half(x: Array, upper: bool) -> Array:
    return np.split(x, 2, axis=1)[upper]


def _in_half(x: Array, upper: bool) -> Array:
    return np.pad(x, ((0, 0), (x.shape[1], 0) if upper else (0, x.shape[1])))


def _at_front(x: Array, lanes: int) -> Array:
    return np.pad(x, ((0, 0), (0, lanes - x.shape[1])))


def _movement(op: Op) -> Function:
    name, result, upper = op.bare_name, op.results[0].type, op.attrs.get("upper", False)
    if name == "pbitcast":
        have = op.operands[0].type.lanes
        return lambda x: _every(x, have // result.lanes) if have > result.lanes else _spaced(x, result.lanes // have)
    if "intlv" in name:
        return numerics.deinterleave if "dintlv" in name else numerics.interleave
    movements: dict[str, Function] = {
        "ppack": lambda x: _in_half(_every(x, 2), upper),
        "punpack": lambda x: _spaced(_half(x, upper), 2),
        "vpack": lambda x: _in_half(x.astype(isa.lane_dtype(result.dtype)), upper),
        "vunpack": lambda x: _half(x, upper).astype(isa.lane_dtype(result.dtype)),
        "vbr": lambda x: numerics.broadcast(x, size=result.lanes),
        "vdup": lambda x: numerics.broadcast(x[:, -1:] if upper else x[:, :1], size=result.lanes),
    }
    return movements[name]


@_simd(
    "pbitcast", "ppack", "punpack", "vpack", "vunpack", "vbr", "vdup", "vintlv", "vdintlv", *_sized("pintlv", "pdintlv")
)
def _move(code: Code, op: Op) -> Step:
    sources, mask = (op.operands[:1], op.operands[1]) if op.bare_name == "vdup" else (op.operands, None)
    return lanewise(op, _movement(op), sources, mask, Inactive.ZERO, by_bit)


@_simd("pand", "por", "pxor", "pnot", "psel")
def _predicate_logic(code: Code, op: Op) -> Step:
    *sources, mask = op.operands
    if op.bare_name == "psel":
        return lanewise(op, numerics.select, [mask, *sources], None, Inactive.UNMASKED, compute.RULES["vsel"])
    name = "v" + op.bare_name[1:]
    function = {"vand": np.bitwise_and, "vor": np.bitwise_or, "vxor": np.bitwise_xor, "vnot": np.invert}[name]
    return lanewise(op, function, sources, mask, Inactive.ZERO, compute.RULES[name])


@_simd(*_sized("pset", "pge"))
def _pattern(code: Code, op: Op) -> Step:
    pattern, (result,) = op.attrs["pattern"], op.results
    lanes = result.type.lanes
    if pattern[0] == "M":
        mask = Lanes(np.arange(lanes)[None] % int(pattern[1]) == 0)
    else:
        counts = {"ALL": lanes, "ALLF": 0, "H": lanes // 2, "Q": lanes // 4}
        mask = compute.first_lanes(counts[pattern] if pattern in counts else min(int(pattern[2:]), lanes), lanes)
    return lambda cores, env: env.__setitem__(result.id, mask)


@_simd("vci")
def _vci(code: Code, op: Op) -> Step:
    """A descending sequence ends at its base."""
    size, direction = op.results[0].type.lanes, -1 if op.attrs["descending"] else 1

    def function(base: Array) -> Array:
        return np.ascontiguousarray(numerics.iota(base, size=size, order=None, group=None)[:, ::direction])

    return lanewise(op, function, op.operands, None, Inactive.UNMASKED, by_lane)


@_simd("vcvt")
def _vcvt(code: Code, op: Op) -> Step:
    return by_mode(op, functools.partial(_conversion, op))


def _conversion(op: Op, forced: bool | None) -> Step:
    (source, mask), (result,), part = op.operands, op.results, op.attrs["part"]
    fewer, more = max(source.type.lanes // result.type.lanes, 1), max(result.type.lanes // source.type.lanes, 1)
    to, rounding, saturate = (
        isa.lane_dtype(result.type.dtype),
        op.attrs["rnd"],
        op.attrs["sat"] if forced is None else forced,
    )

    def place(x: Array) -> Array:
        return _every(x, fewer, part) if fewer > 1 else _spaced(x, more, part)

    def function(x: Array, active: Array) -> Array:
        y = conversions.convert(
            x, source=source.type.dtype, target=result.type.dtype, rounding=rounding, saturate=saturate
        )
        return place(np.where(active, y, np.zeros(1, to)))

    def rule(function: Function, inputs: Sequence[Lanes], planes: list[Array], data: Array) -> Array:
        return by_lane(function, inputs, [place((planes[0] != 0) & inputs[1].data | planes[1])], data)

    return lanewise(op, function, [source, mask], None, Inactive.UNMASKED, rule)


@_simd("vcadd", "vcmax", "vcmin", "vcgadd", "vcgmax", "vcgmin", "vcpadd", "vsqz")
def _reduction(code: Code, op: Op) -> Step:
    name, result, (source, mask) = op.bare_name, op.results[0].type, op.operands
    reduce = {"add": numerics.reduce_add, "max": numerics.reduce_max, "min": numerics.reduce_min}.get(name[-3:])
    groups = {"g": isa.REGISTER_BYTES // isa.BLOCK_BYTES, "p": source.type.lanes // 2}.get(name[2], 1)

    def function(x: Array, active: Array | None) -> Array:
        x, active = np.broadcast_arrays(x.astype(isa.lane_dtype(result.dtype)), True if active is None else active)
        if reduce is None:
            kept = np.where(active, x, np.zeros(1, x.dtype))
            return np.take_along_axis(kept, np.argsort(~active, axis=1, kind="stable"), axis=1)
        value = reduce(x, active, group=groups)
        if name in ("vcmax", "vcmin"):
            first = np.argmax(active & ((x == value) | (x != x)), axis=1, keepdims=True)
            value = np.concatenate([value, first.astype(numerics.raw(x).dtype).view(x.dtype)], axis=1)
        return _at_front(value, result.lanes)

    def spoiled(flagged: Array) -> Array:
        by_group = flagged.reshape(len(flagged), groups, -1).max(axis=2)
        return by_group if groups == 1 else _at_front(by_group, result.lanes)

    return compute.reducing(op, function, [source], mask, spoiled)


@_simd("dhistv2", "chistv2")
def _histogram(code: Code, op: Op) -> Step:
    def function(acc: Array, source: Array, active: Array | None) -> Array:
        values = source.astype(np.int16) - acc.shape[1] * op.attrs["upper"]
        return numerics.histogram(acc, values, active, cumulative=op.bare_name == "chistv2")

    return compute.reducing(op, function, op.operands[:2], op.operands[2], None)


@_simd("vusqz")
def _prefix_count(code: Code, op: Op) -> Step:
    def function(mask: Array) -> Array:
        return (np.cumsum(mask, axis=1) - mask).astype(isa.lane_dtype(op.results[0].type.dtype))

    def rule(function: Function, inputs: Sequence[Lanes], planes: list[Array], data: Array) -> Array:
        return by_lane(function, inputs, [function(planes[0])], data)

    return lanewise(op, function, op.operands, None, Inactive.UNMASKED, rule)


@_simd("vgatherb")
def _gather_blocks(code: Code, op: Op) -> Step:
    """The first eight lanes hold the byte offsets of eight blocks, and govern them."""
    (pointer, *steering), (result,) = op.operands, op.results
    address, blocks = access.addresser(op, pointer, None), isa.REGISTER_BYTES // isa.BLOCK_BYTES

    def gather(cores: Cores, env: Env) -> None:
        base, after = address(cores, env)
        offsets, mask = (rearranged([env[x.id]], lambda lanes: lanes[:, :blocks], None)[0] for x in steering)
        starts, active = access.indexed(cores, op, base, offsets, mask, 1)
        where = memory.ub_bytes(cores, op, starts, isa.BLOCK_BYTES, isa.BLOCK_BYTES, writes=False, active=active)
        value = memory.scope_read(cores, op, "VLD", where, 1, joined([Lanes(active, deps=after), offsets, mask], 1))
        value.data = np.where(where.addresses() >= 0, value.data, np.uint8(0))
        env[result.id] = memory.from_bytes(value, isa.lane_dtype(result.type.dtype))

    return gather


def _unsigned(size: int, nbytes: int) -> isa.VType:
    return isa.VType(nbytes // size, f"ui{8 * size}")


@_simd("vlds", "vldsx2", "plds")
def _load(code: Code, op: Op) -> Step:
    address, result = access.addresser(op, *op.operands), op.results[0].type
    form, size, whole = op.attrs.get("form", "bits"), op.attrs.get("size", 1), isa.REGISTER_BYTES
    blocks = whole // isa.BLOCK_BYTES
    filled = functools.partial(numerics.broadcast, size=whole // size)
    # For each form: the bytes that it reads, and how they become registers.
    forms: dict[str, tuple[int, Function]] = {
        "NORM": (whole, np.asarray),
        "BRC": (size, filled),
        "E2B": (blocks * size, filled),
        "US": (whole // 2, filled),
        "DS": (2 * whole, lambda x: _every(x, 2)),
        "UNPK": (whole // 2, lambda x: _spaced(x, 2)),
        "UNPK4": (whole // 4, lambda x: _spaced(x, 4)),
        "BLK": (isa.BLOCK_BYTES, lambda x: np.tile(x, blocks)),
        "DINTLV": (2 * whole, lambda x: numerics.split_channels(x, channels=2)),
        "bits": (isa.BLOCK_BYTES, lambda x: np.unpackbits(x, axis=1, bitorder="little")),
    }
    nbytes, expand = forms[form]
    retype = functools.partial(numerics.reinterpret, to=isa.lane_dtype(getattr(result, "dtype", "i1")))

    def load(cores: Cores, env: Env) -> None:
        start, after = address(cores, env)
        value = access.load_vector(cores, op, start, _unsigned(size, nbytes), min(nbytes, isa.BLOCK_BYTES), after)
        for out, register in zip(op.results, rearranged([value], expand, result), strict=True):
            (env[out.id],) = rearranged([register], retype, result)

    return load


@_simd("vsts", "vstsx2", "psts")
def _store(code: Code, op: Op) -> Step:
    count = 2 if op.bare_name == "vstsx2" else 1
    sources, (pointer, offset, *masks) = op.operands[:count], op.operands[count:]
    address, form, size = access.addresser(op, pointer, offset), op.attrs.get("form", "bits"), op.attrs.get("size", 1)
    kept = {"PK": size // 2, "PK4": size // 4}.get(form, size)
    forms: dict[str, Function] = {
        "1PT": lambda x: x[:, :1],
        "INTLV": numerics.merge_channels,
        "bits": lambda x: np.packbits(x, axis=1, bitorder="little"),
    }
    pack = forms.get(form, lambda x: x.astype(f"u{kept}"))

    def arrange(*registers: Array) -> Array:
        return pack(*(numerics.reinterpret(x, to=np.dtype(f"u{size}")) for x in registers))

    def store(cores: Cores, env: Env) -> None:
        (value,) = rearranged([env[source.id] for source in sources], arrange, None)
        mask = env[masks[0].id] if masks and form != "1PT" else None
        access.store_vector(cores, op, address(cores, env)[0], value, mask, size if form == "1PT" else isa.BLOCK_BYTES)

    return store


BUILDERS.update(
    {"simd.vgather2": access.gather, "simd.vscatter": access.scatter, "simd.vsstb": BUILDERS["vmi.vstore"]},
    **{f"simd.{name}": compute.create_mask for name in _sized("plt")},
)
