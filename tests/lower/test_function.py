"""Physical code is SSA, and keeps what its instructions need to run."""

from collections import Counter

from tests.sim.timing.programs import kernel
from tilelang_pto import sim
from tilelang_pto.lower.function import lower


def lowered(body, lanes=64):
    (scope,) = sim.trace(kernel(body, lanes)).scopes()
    return lower(scope)


def named(code, name):
    return [op for op in code.walk() if op.name == name]


def test_constants_modes_and_offsets_are_kept():
    code = lowered('x = ld(f32, 256)\nst(vadds(x, 2.5, full), f32, vcmp(x, ld(f32), full, "lt"))', 128)
    places = {(op.operands[1].const, op.attrs["displacement"]) for op in named(code, "simd.vlds")}
    assert places == {(256, 0), (256, 64), (0, 0), (0, 64)}
    assert [op.operands[1].const for op in named(code, "simd.vadds")] == [2.5, 2.5]
    assert [op.attrs["cmp"] for op in named(code, "simd.vcmp")] == ["lt", "lt"]


def test_parts_of_a_conversion_are_kept():
    code = lowered("st(cvt(ld(f16), f32), f32)", 128)
    assert [(op.attrs["dtype"], op.attrs["part"]) for op in named(code, "simd.vcvt")] == [
        ("f16>f32", 0),
        ("f16>f32", 1),
    ]


def test_zeros_of_different_sign_do_not_merge():
    code = lowered("st(brc(f32(0.0)), f32)\nst(brc(f32(-0.0)), f32, None, 64)")
    assert [str(op.operands[0].const) for op in named(code, "simd.vdup")] == ["0.0", "-0.0"]


def test_a_carried_vector_has_a_phi_for_each_register():
    code = lowered("x = ld(f32)\nfor i in range(4):\n    x = vadd(x, ld(f32, i * 128))\nst(x, f32)", 128)
    (loop,) = named(code, "for")
    assert [bound.const for bound in loop.conditions] == [0, 4, 1] and len(loop.phis) == 2
    assert set(Counter(result for op in code.walk() for result in op.results).values()) == {1}


def test_a_branch_between_constants_keeps_its_condition():
    code = lowered("for i in range(4):\n    k = i32(0)\n    if i > 1:\n        k = i32(64)\n    st(ld(f32, k), f32)")
    (branch,) = named(code, "if")
    assert [value.const for value in branch.phis[0][1:]] == [64, 0]
    assert branch.conditions[0].op in named(code, "cmp")
