"""SP3's twin: device loops over rows and groups, with half the lanes idle.

As published, `e8m0` has no barrier between decoding the scales and loading them.
"""

from ptodsl import pto

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False
ARM = "fp32"

ROWS, HIDDEN, GROUP, SCALES = 32, 128, 32, 4
BYTES = 4 * ROWS * HIDDEN
SCALE_TYPE, SCALE_BYTES = (pto.ui8, ROWS * SCALES) if ARM == "e8m0" else (pto.f32, 4 * ROWS * SCALES)


@pto.jit(name="sp3", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False)
def sp3(Out: pto.ptr(pto.f32, "gm"), V: pto.ptr(pto.f32, "gm"), Sf: pto.ptr(SCALE_TYPE, "gm")) -> None:
    v = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    sf = pto.castptr(pto.const(BYTES, dtype=pto.i64), pto.ptr(SCALE_TYPE, "ub"))
    out = pto.castptr(pto.const(BYTES + 2048, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    decoded = pto.castptr(pto.const(BYTES + 1024, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(V, v, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.mte_load(Sf, sf, 0, SCALE_BYTES, nburst=(1, SCALE_BYTES, SCALE_BYTES))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full = pto.vmi.create_mask(64, size=64)
    if ARM == "e8m0":
        for chunk in range(ROWS * SCALES // 64):
            exponents = pto.vmi.vcvt(pto.vmi.vload(sf, chunk * 64, size=64), pto.ui32)
            pto.vmi.vstore(
                pto.vmi.vinterpret_cast(pto.vmi.vshl(exponents, 23, full), pto.f32), decoded, chunk * 64, full
            )
        if not AS_PUBLISHED:
            pto.mem_bar("VST_VLD")
    for m in range(ROWS):
        for g in range(SCALES):
            group = pto.vmi.create_mask(GROUP, size=64)
            if ARM == "e8m0":
                scale = pto.vmi.vload(decoded, m * SCALES + g, size=64, dist_mode="brc")
            else:
                scale = pto.vmi.vbrc(pto.vmi.vload(sf, m * SCALES + g, size=1), size=64)
            at = m * HIDDEN + g * GROUP
            pto.vmi.vstore(pto.vmi.vmul(pto.vmi.vload(v, at, size=64), scale, group), out, at, group)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(out, Out, BYTES, nburst=(1, BYTES, BYTES))
