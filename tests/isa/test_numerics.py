"""What instructions compute, on the values where hardware and NumPy part ways."""

from fractions import Fraction

import numpy as np
import pytest

from tilelang_pto import isa
from tilelang_pto.isa import conversions, numerics

INF, NAN = float("inf"), float("nan")


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def compute(name, dtype, *lanes, **attrs):
    """One instruction on one lane of each operand."""
    entry = isa.INSTRUCTIONS[name]
    types = [isa.MaskType(64) if x.kind is isa.Kind.MASK else isa.VType(64, dtype) for x in entry.operands]
    types[len(lanes) :] = [None if x.optional else isa.MaskType(64) for x in entry.operands[len(lanes) :]]
    function = entry.meaning(types, isa.result_types(name, types, attrs), attrs)
    result = function(*(np.full((1, 64), x, isa.lane_dtype(dtype)) for x in lanes))
    return [x[0, 0].item() for x in result] if isinstance(result, tuple) else result[0, 0].item()


@pytest.mark.parametrize(
    "source, value, target, options, expected",
    [
        ("f32", 1e6, "f16", {}, 65504.0),
        ("f32", -INF, "f16", {}, -65504.0),
        ("f32", NAN, "bf16", {}, 0.0),
        ("f32", 1e6, "f16", {"saturate": "NOSAT"}, INF),
        ("f32", 500.0, "f8e4m3", {}, 448.0),
        ("f32", 500.0, "f8e4m3", {"saturate": "NOSAT"}, NAN),
        ("f32", 257.0, "bf16", {}, 256.0),
        ("f32", 257.0, "bf16", {"rounding": "A"}, 258.0),
        ("f32", -259.9, "bf16", {"rounding": "Z"}, -258.0),
        ("f32", 1.5 * 2**-24, "f16", {}, 2.0**-23),
        ("f32", 2.5, "si32", {}, 2),
        ("f32", -2.5, "si32", {"rounding": "A"}, -3),
        ("f32", -2.9, "si32", {"rounding": "Z"}, -2),
        ("f32", 3e9, "si32", {}, 2**31 - 1),
        ("f32", -65537.0, "si16", {"saturate": "NOSAT"}, -1),
        ("f32", -INF, "si16", {"saturate": "NOSAT"}, -32768),
        ("f32", NAN, "si32", {}, 0),
        ("si32", -5, "ui8", {}, 0),
        ("si32", 200, "si8", {"saturate": "NOSAT"}, -56),
        ("si32", 2**24 + 1, "f32", {}, 2.0**24),
        ("i8", 200, "i32", {}, 200),
    ],
)
def test_conversions(source, value, target, options, expected):
    assert repr(compute("vcvt", source, value, to_dtype=target, **options)) == repr(expected)


@pytest.mark.parametrize(
    "name, dtype, lanes, expected",
    [
        ("vmax", "f32", (-0.0, 0.0), 0.0),
        ("vmin", "bf16", (0.0, -0.0), -0.0),
        ("vmax", "i32", (2**32 - 1, 1), 2**32 - 1),
        ("vabs", "si8", (-128,), -128),
        ("vadd", "f32", (2.0**-149, 0.0), 2.0**-149),
        ("vdiv", "f32", (-(2.0**-126), 2.0), -0.0),
        ("vsqrt", "f32", (2.0**-140,), 0.0),
        ("vln", "f16", (2.0**-20,), -INF),
        ("vexp", "f32", (-90.0,), 0.0),
        ("vshr", "si16", (-8, 1), -4),
        ("vmull", "ui32", (2**32 - 1, 3), [2**32 - 3, 2]),
        ("vaddc", "ui32", (2**32 - 1, 3), [2, True]),
        ("vsubc", "ui32", (2, 3), [2**32 - 1, False]),
        ("vunzip", "ui32", (0x12345678,), [0x5678, 0x1234]),
        ("vzip", "ui8", (1, 2), 0x201),
    ],
)
def test_lanes(name, dtype, lanes, expected):
    assert repr(compute(name, dtype, *lanes)) == repr(expected)


def test_fused_multiply_add_rounds_once():
    # The product is just above half an ulp of the sum, by less than float64 can hold beside it.
    a, b = 1 + 2.0**-12, (1 - 2.0**-12 + 2.0**-24) * 2.0**-24
    assert Fraction(a) * Fraction(b) > Fraction(1, 2**24) and np.float32(1 + a * b) == 1
    assert compute("vmula", "f32", 1.0, a, b) == 1 + 2.0**-23


def test_sums_use_the_adjacent_pair_tree():
    x = np.array([[2.0**24, 0, 1, 1, NAN, 0, 0, 0]], np.float32)
    assert numerics.reduce_add(x, ~np.isnan(x), group=1).item() == 2**24 + 2
    assert numerics.reduce_max(x, np.arange(8)[None] < 2, group=2).tolist() == [[2**24, -INF]]


@pytest.mark.parametrize("fp4", ["f4e2m1x2", "f4e1m2x2"])
def test_every_fp4_pair_survives_a_round_trip(fp4):
    codes = np.arange(256, dtype=np.uint8)[None]
    wide = conversions.convert(codes, source=fp4, target="bf16x2", rounding="R", saturate=False)
    assert (conversions.convert(wide, source="bf16x2", target=fp4, rounding="R", saturate=False) == codes).all()


def test_histograms():
    acc, source = np.ones((1, 128), np.uint16), np.array([[0, 2, 2, 200]], np.uint8)
    assert numerics.histogram(acc, source, None, cumulative=False)[0, :4].tolist() == [2, 1, 3, 1]
    assert numerics.histogram(acc, source, source > 0, cumulative=True)[0, :4].tolist() == [1, 1, 3, 3]


@pytest.mark.parametrize("target", ["f8e4m3", "f8e5m2"])
@pytest.mark.parametrize("rounding", "RAZ")
@pytest.mark.parametrize("saturate", [False, True])
def test_the_table_for_float8_rounds_once(target, rounding, saturate):
    upper = np.arange(1 << 16, dtype=np.uint32)[None] << 16
    x = (upper + np.array([[0], [1], [0x8000], [0xFFFF]], np.uint32)).view(np.float32)
    with np.errstate(all="ignore"):
        got = conversions.convert(x, source="f32", target=target, rounding=rounding, saturate=saturate)
        assert got.tobytes() == conversions.to_float(x, got.dtype, rounding, saturate).tobytes()


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_are_those_of_float64(name):
    anything = np.random.default_rng(0).integers(0, 1 << 32, 100_000, np.uint32).view(np.float32)
    x = np.concatenate([anything, np.float32(np.arange(100_000) * np.pi / 2), np.float32([0, -0.0, np.inf])])[None]
    with np.errstate(all="ignore"):
        assert getattr(numerics, name)(x).tobytes() == np.float32(getattr(np, name)(np.float64(x))).tobytes()
