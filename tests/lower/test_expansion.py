"""The expansion gives the instructions that the real assembler gives."""

import re
from collections import Counter

import pytest

from tests.lower.idioms import IDIOMS
from tests.sim.test_verdicts import VERDICTS
from tests.sim.timing.programs import kernel, physical_counts
from tilelang_pto import isa
from tilelang_pto.lower import RECIPES

# Where the model differs from the 2026-08 assembler: (what it lacks, what it adds).
KNOWN = {
    "vgather-ui16-ui16-64": ({"pand": 1, "plt": 1}, {}),  # the assembler also masks off the register's spare lanes
    "narrow twice": ({"vlds": 2, "vpack": 2}, {"vldsx2": 1}),  # the model finds a layout that needs no packing
}
ROWS = [row for row in VERDICTS["rows"] if row["verdict"] == "ok" and row["stable"]]


def parsed(listing):
    return Counter({op: int(count or 1) for count, op in re.findall(r"(?:(\d+) )?(\w+)", listing)})


def assert_counts(name, text, expected):
    counts = physical_counts(text)
    assert (expected - counts, counts - expected) == KNOWN.get(name, ({}, {}))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["id"])
def test_verdict_counts(row):
    expected = Counter()
    for op, count in row["physical"].items():
        expected[re.sub(r"_b\d+$", "", op)] += count
    del expected["pset"], expected["vbitcast"]
    assert_counts(row["id"], VERDICTS["template"].replace("{body}", row["body"]), expected)


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom_counts(name):
    lanes, body, listing = IDIOMS[name]
    assert_counts(name, kernel(body, lanes), parsed(listing))


@pytest.mark.parametrize(
    "lanes, body, listing",
    [
        (128, "st(vaxpy(ld(f32), ld(f32, 128), 2.0, full), f32)", "4 vlds, 2 vaxpy, 2 vsts"),
        (64, "st(vgather(at(ub, f32), ld(ui32), full), f32)", "vlds, vgather2_bc, vsts"),
        (64, "st(cvt(ld(f16, 1), f32), f32)", "vldas, vldus, vzunpack, vcvt, vsts"),
        (64, "st(cvt(cvt(ld(ui32), ui8), ui32), ui32)", "vlds, vcvt, vsts"),
        (64, "st(vcmax(ld(f16), full), f16)", "vlds, vcmax, vsts"),
        (8, "st(vcmax(ld(f32), full, group=2), f32)", "vsldb, 2 pnot, 4 pand, 2 vcmax, 2 vdup, vsel, vsts"),
        (128, "a, b = vunzip(ld(ui32))\nst(vzip(b, a), ui32)", "2 vlds, vdintlv, vintlv, 2 vsts"),
        (
            256,
            "st(pto.vmi.channel_merge(*pto.vmi.channel_split(ld(f32), 4)[::-1]), f32)",
            "4 vlds, 4 vdintlv, 4 vintlv, 4 vsts",
        ),
        (64, 'st((ld(f32), ld(f32, 64)), f32, full, dist_mode="intlv")', "2 vlds, vstsx2"),
        (
            64,
            "st(ld(f32), f32, pto.vmi.create_mask(n, size=64, group=4))",
            "vlds, vci, vshrs, vshls, vsub, vcmps, pand, vsts",
        ),
    ],
)
def test_forms_of_the_later_assembler(lanes, body, listing):
    assert physical_counts(kernel(body, lanes)) == parsed(listing)


def test_every_instruction_has_a_recipe():
    assert set(isa.INSTRUCTIONS) == set(RECIPES)
