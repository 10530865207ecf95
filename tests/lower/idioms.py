"""Common patterns, and the instructions that the 2026-08 assembler makes of them: (lanes, code, instructions)."""

SCALE = "st(wrap(vmuls(cvt(ld(f16), f32), 2.0, m), f16), f16, m)"
WIDEN = "st(vmuls(cvt(ld(f16), f32), 2.0, m), f32, m)"
TO_INT8 = "st(wrap(cvt(vmins(vmaxs(ld(f32), -128.0, m), 127.0, m), si32), si8), si8, m)"
SOFTMAX = """
x = ld(f32)
e = vexpdif(x, brc(vcmax(x, m)), m)
st(vdiv(e, brc(vcadd(e, m, reassoc=True)), m), f32, m)
"""
SUM = """
acc = brc(f32(0.0))
for i in range(8):
    p = first(n - i * 128)
    acc = vsel(p, vadd(acc, {}, full), acc)
st(vcadd(acc, full, reassoc=True), f32)
"""
PEAKS = """
x = {}
r = vdiv(brc(f32(1.0), size={groups}), vcmax(vabs(x, full), full, group={groups}))
"""
STORE_PEAKS = PEAKS + "st(r, f32, group={groups}, stride=1)"
APPLY_PEAKS = PEAKS + "st(vmul(x, brc(r, {groups}), full), f32, full)"
FP8_BLOCKS = STORE_PEAKS + "\nst(cvt(vmul(x, brc(r, 8), full), f8e4m3), f8e4m3, full, 256)"
NIBBLES = """
i = cvt(ld(si8), si32)
t = ld(f32, 64)
low = vselr(t, vand(i, brc(si32(15)), full))
high = vselr(t, vand(vshrs(i, 4, full), brc(si32(15)), full))
a, b = vintlv(low, high, full)
st(a, f32, full)
st(b, f32, full, 64)
"""

IDIOMS = {
    "scale f16": (64, SCALE, "plt, vlds, 2 vcvt, vmuls, vsts"),
    "scale f16 at 128": (128, SCALE, "2 plt, 2 vlds, 4 vcvt, 2 vmuls, 2 vsts"),
    "scale f16 at 256": (256, SCALE, "4 plt, 4 vlds, 8 vcvt, 4 vmuls, 4 vsts"),
    "widen": (64, WIDEN, "plt, vlds, vcvt, vmuls, vsts"),
    "widen at 128": (128, WIDEN, "2 plt, vlds, 2 vcvt, 2 vmuls, vintlv, pintlv, 2 vsts"),
    "widen at 256": (256, WIDEN, "4 plt, 2 vlds, 4 vcvt, 4 vmuls, 2 vintlv, 2 pintlv, 4 vsts"),
    "widening copy": (128, "st(cvt(ld(f16), f32), f32)", "vlds, 2 vcvt, vstsx2"),
    "widening copy, full mask": (128, "st(cvt(ld(f16), f32), f32, full)", "vlds, 2 vcvt, vintlv, 2 vsts"),
    "narrow to fp8": (256, "st(cvt(ld(f32), f8e4m3), f8e4m3, m)", "4 plt, 4 vlds, 4 vcvt, 4 vsts"),
    "narrow to int8": (128, TO_INT8, "2 plt, 2 vlds, 2 vmaxs, 2 vmins, 2 vcvt, 2 vsts"),
    "narrow twice": (128, "st(cvt(cvt(ld(f32), f16), si8), si8, m)", "plt, 2 vlds, 3 vcvt, 2 vpack, vor, vsts"),
    "int8 to f32": (64, "st(cvt(cvt(ld(si8), si32), f32), f32, m)", "plt, vlds, 2 vcvt, vsts"),
    "int8 to f32 at 128": (
        128,
        "st(cvt(cvt(cvt(ld(si8), si16), si32), f32), f32, m)",
        "2 plt, vlds, 5 vcvt, vintlv, pintlv, 2 vsts",
    ),
    "uint8 to f32": (64, "st(cvt(bits(cvt(ld(ui8), ui32), si32), f32), f32, m)", "plt, vlds, vcvt, vsts"),
    "f32 compare masks f16": (
        64,
        'st(ld(f16, 512), f16, vcmps(ld(f32), 0.0, m, "gt"))',
        "plt, 2 vlds, vdup, vcmp, pand, vsts",
    ),
    "compare masks its narrowed value": (
        128,
        'x = ld(f32)\nst(cvt(x, f16), f16, vcmps(x, 0.0, m, "gt"))',
        "vdup, 2 plt, 2 vlds, 2 vcmp, 2 pand, 2 vcvt, 2 vsts",
    ),
    "mask as bytes": (
        128,
        "st(wrap(vsel(m, brc(ui32(1)), brc(ui32(0))), ui8), ui8, m)",
        "2 plt, 2 vdup, 2 vsel, 2 vsts",
    ),
    "bytes as mask": (
        64,
        'st(ld(f32), f32, vcmps(cvt(ld(ui8), ui32), 0, m, "ne"))',
        "plt, 2 vlds, vdup, vcmp, pand, vsts",
    ),
    "carried sum": (128, SUM.format("ld(f32, i * 128)"), "vdup, 2 plt, 2 vlds, 3 vadd, 2 vsel, vcadd, vsts"),
    "carried sum of f16": (
        128,
        SUM.format("cvt(ld(f16, i * 128), f32)"),
        "vdup, 2 plt, vlds, 2 vcvt, 3 vadd, 2 vsel, vcadd, vsts",
    ),
    "sum of int8": (
        128,
        "st(vcadd(cvt(cvt(ld(si8), si16), si32), full), si32)",
        "vlds, 3 vcvt, vadd, vcadd, vsts",
    ),
    "softmax": (
        128,
        SOFTMAX,
        "2 vdup, 2 plt, 2 vlds, 2 vcmax, 2 vexpdif, 2 vcadd, 2 vdiv, 2 vsts, vmax, vadd",
    ),
    "narrowed sum": (
        64,
        "st(cvt(vcadd(ld(f32), m, reassoc=True), f16), f16, offset=3)",
        "plt, vlds, vcadd, vcvt, vsts",
    ),
    "groups of 16": (
        128,
        STORE_PEAKS.format("ld(f32)", groups=8),
        "vldsx2, 2 vabs, vmax, vcgmax, vdup, vdiv, vsts",
    ),
    "groups of 32": (
        256,
        STORE_PEAKS.format("ld(f32)", groups=8),
        "2 vldsx2, 2 vdintlv, 4 vabs, 3 vmax, vcgmax, vdup, vdiv, vsts",
    ),
    "groups of 32 from f16": (
        256,
        STORE_PEAKS.format("cvt(ld(f16), f32)", groups=8),
        "vldsx2, 4 vcvt, 4 vabs, 3 vmax, vcgmax, vdup, vdiv, vsts",
    ),
    "four groups": (
        64,
        STORE_PEAKS.format("ld(f32)", groups=4),
        "vlds, vdintlv, 2 vabs, vmax, vcgmax, vdup, vdiv, vsts",
    ),
    "four groups, unaligned": (
        64,
        "st(vcmax(ld(f32), full, group=4), f32, offset=4, group=4, stride=1)",
        "vlds, vdintlv, vmax, vcgmax, 4 vsts, 3 vdup, 3 vselr",
    ),
    "narrowed group results": (
        128,
        "st(cvt(vcmax(ld(f32), full, group=8), f16), f16, first(8, 8))",
        "vldsx2, vmax, vcgmax, vcvt, vpack, vsts",
    ),
    "groups with a tail": (
        128,
        "st(vcmax(ld(f32), m, group=8), f32, group=8, stride=1)",
        "2 plt, vldsx2, 2 vcgmax, vmax, vsts",
    ),
    "scale by groups": (
        256,
        APPLY_PEAKS.format("ld(f32)", groups=8),
        "2 vldsx2, 2 vdintlv, 4 vabs, 3 vmax, vcgmax, vdup, vdiv, vci, vshrs, vselr, 4 vmul, 4 vintlv, 4 vsts",
    ),
    "fp8 blocks": (
        256,
        FP8_BLOCKS.format("cvt(ld(f16), f32)", groups=8),
        "vldsx2, 8 vcvt, 4 vabs, 3 vmax, vcgmax, vdup, vdiv, vci, vshrs, vselr, 4 vmul, 3 vor, 2 vsts",
    ),
    "eight loaded scales": (
        128,
        "st(vmul(ld(f32), brc(ld(f32, 512, 8), 8), full), f32)",
        "vlds, vldsx2, 2 vmul, vstsx2",
    ),
    "four loaded scales": (
        128,
        "st(vmul(ld(f32), brc(ld(f32, 512, 4), 4), full), f32)",
        "2 vlds, vsldb, vci, vshrs, 2 vselr, vadds, 2 vmul, 2 vsts",
    ),
    "f16 scales for f32": (128, "st(cvt(brc(ld(f16, 0, 8), 8), f32), f32)", "vlds, vcvt, vstsx2"),
    "one f16 element": (64, "st(cvt(brc(ld(f16, 3, 1)), f32), f32)", "vlds, vdup, vcvt, vsts"),
    "nibble table": (64, NIBBLES, "2 vlds, vcvt, vdup, 2 vand, vshrs, 2 vselr, vintlv, 2 vsts"),
    "stride 2": (64, "st(vdintlv(ld(f32), ld(f32, 64), full)[0], f32)", "2 vlds, vdintlv, vsts"),
    "stride 2 at 128": (128, "st(vdintlv(ld(f32), ld(f32, 128), full)[0], f32)", "2 vldsx2, 2 vsts"),
    "any stride": (
        64,
        "st(vgather(at(ub, f32), vmuls(iota(), 3, m), m), f32, m)",
        "plt, vci, vmuls, vdup, vgather2_bc, vsel, vsts",
    ),
    "reversal": (64, "st(vselr(ld(f32), vsub(brc(ui32(63)), iota())), f32)", "vlds, vdup, vci, vsub, vselr, vsts"),
    "unaligned tail": (128, "vscatter(ld(f32), at(out, f32), iota(), m)", "2 plt, 2 vlds, 2 vci, 2 vscatter"),
    "rows of 32 bytes": (64, "st(ld(f32), f32, group=8, stride=16)", "vlds, vsstb"),
    "rows of 64 bytes": (
        128,
        "st(vcadd(ld(f32, group=8, stride=32), full, group=8, reassoc=True), f32, group=8, stride=1)",
        "2 vsldb, vadd, vcgadd, vsts",
    ),
    "division by a constant": (
        128,
        "st(vshrs(vmull(ld(ui32), brc(ui32(0x55555556)), full)[1], 1, full), ui32)",
        "2 vlds, vdup, 2 vmull, 2 vshrs, 2 vsts",
    ),
}
