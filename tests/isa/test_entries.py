"""Checks that hold for every entry of the two tables."""

import contextlib
import itertools

import numpy as np
import pytest
from tilelang import tvm

from tilelang_pto import isa
from tilelang_pto.isa import Inactive, Kind, effects, numerics
from tilelang_pto.isa.costs import cost_of

ENTRIES = {f"vmi.{name}": entry for name, entry in isa.INSTRUCTIONS.items()}
ENTRIES |= {f"simd.{name}": entry for name, entry in isa.PHYSICAL.items()}
KEYWORDS = {
    "size": (128,),
    "group": (None, 8),
    "reassoc": (True,),
    "cmp": ("lt",),
    "to_dtype": ("f16", "f32", "ui8"),
    "part": ("LOWER", "HIGHER", "EVEN", "ODD"),
    "position": (None, "HIGHEST"),
    "bits": (16,),
    "pattern": ("PAT_M3",),
}


def legal_calls(name):
    """The operand types, result types and keywords of each form of the instruction, in the first dtype that has it."""
    entry = ENTRIES[name]
    choices = {keyword: KEYWORDS[keyword] for keyword in entry.keywords if keyword in KEYWORDS}
    for values in itertools.product(*choices.values()):
        attrs = {keyword: value for keyword, value in zip(choices, values, strict=True) if value is not None}
        for dtype in ("f32", "ui16", "ui32", "ui8"):
            lanes = isa.lanes_per_register(dtype) if name.startswith("simd") or name == "vmi.vselr" else 128
            if all(operand.kind is Kind.MASK for operand in entry.operands):
                lanes = isa.lanes_per_register(attrs.get("to_dtype", "ui16"))
            kinds = {
                Kind.MASK: isa.MaskType(lanes),
                Kind.SEED: isa.VType(attrs.get("group", 1 if name.startswith("vmi") else lanes), dtype),
                Kind.SCALAR: isa.ScalarType(dtype),
                **dict.fromkeys((Kind.COUNT, Kind.INTEGER), isa.ScalarType("ui16")),
            }
            types = [None if x.optional else kinds.get(x.kind, isa.VType(lanes, dtype)) for x in entry.operands]
            if entry.lanes is effects.binned:
                types[0] = isa.VType(128, "ui16")
            with contextlib.suppress(isa.IsaError):
                yield types, entry.result_types(types, attrs), attrs
                break


def drawn(rng, t, rows):
    values = rng.integers(0, 2 if isinstance(t, isa.MaskType) else 200, (rows, getattr(t, "lanes", 1)))
    return values.astype(isa.lane_dtype(getattr(t, "dtype", "i1")))


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry.meaning])
def test_a_lane_map_agrees_with_its_meaning(name):
    """Changing one lane of an operand changes only the lanes that claim to read it; a copy has that lane's value."""
    entry, rng, calls = ENTRIES[name], np.random.default_rng(0), list(legal_calls(name))
    assert calls
    for types, result_types, attrs in calls:
        given = entry.split(types)[0]
        takes_mask = entry.inactive in (Inactive.IDENTITY, Inactive.ZERO_SOURCE)
        mask = [np.ones((1, types[-1].lanes), np.bool_)] if takes_mask else []
        function, operands = entry.meaning(types, result_types, attrs), [drawn(rng, t, 1) for t in given]
        counts = [x.shape[1] for x in operands]
        with np.errstate(all="ignore"):
            results = as_tuple(function(*operands, *mask))
        assert [x.shape[-1] for x in results] == [t.lanes for t in result_types]
        for index, result in enumerate(results):
            lane = np.arange(result.shape[-1])
            values = [x[0].astype(int) if x.shape[1] == len(lane) else None for x in operands]
            sources = entry.lanes(effects.ResultLane(lane, len(lane), index, counts, values, attrs))
            for k, (t, operand) in enumerate(zip(given, operands, strict=True)):
                own = np.arange(counts[k])[:, None]
                claimed = np.zeros((counts[k], len(lane)), np.bool_)
                for _, first, count, test in (source for source in sources if source.operand == k):
                    claimed |= (first <= own) & (own < first + count) & (True if test is None else test >= 0)
                # Row r has a new value in lane r.
                other = ~operand if operand.dtype == np.bool_ else drawn(rng, t, counts[k])
                changed = np.where(np.eye(counts[k], dtype=np.bool_), other, operand)
                with np.errstate(all="ignore"):
                    after = as_tuple(function(*operands[:k], changed, *operands[k + 1 :], *mask))[index]
                assert not (numerics.raw(after) != numerics.raw(result))[~claimed].any()
            if entry.fold == "copy":
                a, b = (np.take(operands[x.operand][0], x.first, mode="clip") for x in (sources[0], sources[-1]))
                assert (result[0] == (a if sources[0].test is None else np.where(sources[0].test >= 0, a, b))).all()


MODES = {
    f"{name}-{dist}": (entry.access.writes, mode)
    for name, entry in isa.PHYSICAL.items()
    for dist, mode in (entry.access.modes if entry.access else {}).items()
    if mode.offset
}


@pytest.mark.parametrize("name", MODES)
def test_a_mode_moves_each_lane_to_or_from_its_offset(name):
    (writes, mode), size = MODES[name], 4
    lanes, each = np.arange(isa.REGISTER_BYTES // size), int(size * mode.scale)
    addresses = mode.offset(lanes, size)[:, None] + np.arange(each)
    data = np.random.default_rng(0).integers(1, 256, 2 * isa.REGISTER_BYTES).astype(np.uint8)
    if writes:
        registers = np.split(data.view("u4")[None], 2, axis=1)[: max(int(mode.scale), 1)]
        memory = np.ascontiguousarray(mode.arrange(*registers)).view(np.uint8)[0]
        assert len(memory) == mode.span(size)
        compared = addresses[:, 0] < len(memory)
    else:
        memory = data[: mode.span(size)]
        registers = as_tuple(mode.arrange(memory.view("u4")[None]))
        compared = registers[0][0] != 0  # An unpacking load leaves gaps.
        assert addresses.max() < len(memory)
    held = np.stack([register[0] for register in registers], axis=1).view(np.uint8)[:, :each]
    assert compared.any() and (memory[addresses[compared]] == held[compared]).all()


@pytest.mark.parametrize(("family", "table", "count"), [("simd", isa.PHYSICAL, 83), ("vmi", isa.INSTRUCTIONS, 53)])
def test_every_operator_of_tilelang_has_an_entry(family, table, count):
    prefix = f"tl.{family}."
    operators = {name.removeprefix(prefix) for name in tvm.ir.Op.list_op_names() if name.startswith(prefix)}
    assert len(operators) == count
    # `pair_get` picks one of two results, and is no instruction.
    assert operators - {name for entry in table.values() for name in entry.operators} == {"pair_get"}


def test_only_casts_have_no_cost():
    free = {name for name, entry in ENTRIES.items() if not isa.PHYSICAL.get(entry.physical or entry.name, entry).costs}
    assert free == {"vmi.vinterpret_cast", "simd.vbitcast", "simd.pbitcast"}
    assert all(cost_of(name, "any").latency > 0 for name, entry in isa.PHYSICAL.items() if entry.costs)
