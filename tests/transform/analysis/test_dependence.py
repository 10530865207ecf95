"""`overlap` against the bytes that two accesses really touch."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from tilelang_pto.ir import build
from tilelang_pto.ir.evaluate import evaluate
from tilelang_pto.ir.stmt import Buffer, Ref, loop_var
from tilelang_pto.isa import types
from tilelang_pto.transform.analysis.dependence import overlap

BUFFER = Buffer("x", "f32", 4096, "ub")
OUTER, ACROSS, INNER = VARIABLES = loop_var("outer", 2), loop_var("across", 4), loop_var("inner", 3)
ATOMS = (*VARIABLES, build.floordiv(ACROSS, 2), build.floormod(build.add(ACROSS, INNER), 3))
POINTS = list(itertools.product(*(range(var.hi + 1) for var in VARIABLES)))


@st.composite
def refs(draw):
    index = build.const(draw(st.integers(400, 416)))
    for atom in ATOMS:
        index = build.add(index, build.mul(atom, draw(st.sampled_from([0, 0, 0, 1, -1, 2, 4, -4, 12]))))
    stride = draw(st.sampled_from([None, None, 2, -1]))
    offsets = stride and build.mul(build.lane(8), stride)
    dtype = draw(st.sampled_from(["f32", "f32", "f32", "ui16"]))
    index = build.mul(index, 4 // types.itemsize(dtype))
    return Ref(BUFFER, index, dtype, 8, build.const(draw(st.sampled_from([1, 1, 2, 4, 8]))), offsets=offsets)


def touched(ref, point):
    start, size = int(evaluate(ref.index, dict(zip(VARIABLES, point, strict=True)))), types.itemsize(ref.dtype)
    offsets = range(ref.lanes) if ref.offsets is None else evaluate(ref.offsets).tolist()
    return {(start + offset) * size + byte for offset in offsets[: ref.width] for byte in range(size)}


@settings(max_examples=200, deadline=None, derandomize=True)
@given(refs(), st.none() | refs(), st.integers(-8, 8))
def test_no_overlap_is_missed(a, b, shift):
    b = b or a.but(index=build.add(a.index, shift))
    first, second = ({point: touched(ref, point) for point in POINTS} for ref in (a, b))
    meetings = [(p, q) for p in POINTS for q in POINTS if p[0] == q[0] and first[p] & second[q]]
    assert overlap(a, b) or not any(p == q for p, q in meetings)
    assert overlap(a, b, [INNER]) or not any(p[1] == q[1] for p, q in meetings)
    assert overlap(a, b, [INNER], ACROSS) or not any(p[1] != q[1] for p, q in meetings)


def test_rows_and_phases_are_told_apart():
    element = Ref(BUFFER, build.add(build.mul(ACROSS, 3), INNER), "f32")
    assert not overlap(element, element, [INNER], ACROSS)
    even, odd = (Ref(BUFFER, build.add(build.mul(INNER, 2), phase), "f32") for phase in (0, 1))
    assert not overlap(even, odd, [INNER])
