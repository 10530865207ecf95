"""SP6's twin: look both codes up, and scatter them to even and odd places.

As published the codes are unsigned, the table is padded to 64 entries, and `unpack_sf` has no barrier between the
scatters and the loads that follow. LOOKUP is `vselr` or `vgather`; like for like takes the faster, `vselr`.
"""

from typing import Any

from ptodsl import pto, scalar

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False
ARM = "unpack"
LOOKUP = "vselr"

ROWS, HIDDEN, GROUP, SCALES = 32, 128, 32, 4
CODE_TYPE, LUT_BYTES = (pto.ui8, 256) if AS_PUBLISHED else (pto.si8, 64)
SF_BYTES, OUT_BYTES = 4 * ROWS * SCALES, 4 * ROWS * HIDDEN


def decode(lut: Any, out: Any, sf: Any = None) -> None:
    # The four-bit fields are the same whether the bytes are signed or not, and unsigned ones widen for free.
    codes = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.ui8, "ub"))
    full = pto.vmi.create_mask(64, size=64)
    one, two, fifteen = (pto.vmi.vbrc(pto.i32(constant), size=64) for constant in (1, 2, 15))
    even = pto.vmi.vmul(pto.vmi.vci(pto.i32(0), size=64), two, full)
    odd = pto.vmi.vadd(even, one, full)
    if LOOKUP == "vselr":
        table = pto.vmi.vload(lut, 0, size=64)
    with pto.for_(0, ROWS, step=1) as row:
        wide = pto.vmi.vcvt(pto.vmi.vload(codes, row * 64, size=64), pto.i32)
        start = pto.vmi.vbrc(scalar.index_cast(pto.i32, row * HIDDEN), size=64)
        for field, places in ((wide, even), (pto.vmi.vshr(wide, 4, full), odd)):
            index = pto.vmi.vand(field, fifteen, full)
            value = pto.vmi.vselr(table, index) if LOOKUP == "vselr" else pto.vmi.vgather(lut, index, full)
            pto.vmi.vscatter(value, out, pto.vmi.vadd(start, places, full), full)
        if sf is not None:
            if not AS_PUBLISHED:
                pto.mem_bar("VST_VLD")
            for g in range(SCALES):
                group, at = pto.vmi.create_mask(GROUP, size=64), row * HIDDEN + g * GROUP
                scale = pto.vmi.vbrc(pto.vmi.vload(sf, row * SCALES + g, size=1), size=64)
                pto.vmi.vstore(pto.vmi.vmul(pto.vmi.vload(out, at, size=64), scale, group), out, at, group)


if ARM == "unpack":

    @pto.jit(
        name="sp6",
        target="a5",
        backend="vpto",
        mode="explicit",
        kernel_kind="vector",
        insert_sync=False,
        ast_rewrite=False,
    )
    def sp6(Out: pto.ptr(pto.f32, "gm"), Code: pto.ptr(CODE_TYPE, "gm"), Lut: pto.ptr(pto.f32, "gm")) -> None:
        code = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(CODE_TYPE, "ub"))
        lut = pto.castptr(pto.const(0x1000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        out = pto.castptr(pto.const(0x2000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        pto.mte_load(Code, code, 0, ROWS * 64, nburst=(1, ROWS * 64, ROWS * 64))
        pto.mte_load(Lut, lut, 0, LUT_BYTES, nburst=(1, LUT_BYTES, LUT_BYTES))
        pto.set_flag("MTE2", "V", event_id=0)
        pto.wait_flag("MTE2", "V", event_id=0)

        decode(lut, out)

        pto.set_flag("V", "MTE3", event_id=0)
        pto.wait_flag("V", "MTE3", event_id=0)
        pto.mte_store(out, Out, OUT_BYTES, nburst=(1, OUT_BYTES, OUT_BYTES))
else:

    @pto.jit(
        name="sp6",
        target="a5",
        backend="vpto",
        mode="explicit",
        kernel_kind="vector",
        insert_sync=False,
        ast_rewrite=False,
    )
    def sp6(
        Out: pto.ptr(pto.f32, "gm"),
        Code: pto.ptr(CODE_TYPE, "gm"),
        Sf: pto.ptr(pto.f32, "gm"),
        Lut: pto.ptr(pto.f32, "gm"),
    ) -> None:
        code = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(CODE_TYPE, "ub"))
        sf = pto.castptr(pto.const(0x1400, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        lut = pto.castptr(pto.const(0x1000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        out = pto.castptr(pto.const(0x2000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        pto.mte_load(Code, code, 0, ROWS * 64, nburst=(1, ROWS * 64, ROWS * 64))
        pto.mte_load(Sf, sf, 0, SF_BYTES, nburst=(1, SF_BYTES, SF_BYTES))
        pto.mte_load(Lut, lut, 0, LUT_BYTES, nburst=(1, LUT_BYTES, LUT_BYTES))
        pto.set_flag("MTE2", "V", event_id=0)
        pto.wait_flag("MTE2", "V", event_id=0)

        decode(lut, out, sf)

        pto.set_flag("V", "MTE3", event_id=0)
        pto.wait_flag("V", "MTE3", event_id=0)
        pto.mte_store(out, Out, OUT_BYTES, nburst=(1, OUT_BYTES, OUT_BYTES))
