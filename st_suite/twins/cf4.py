"""CF4's twin: multiply every lane, then select the lower bound and the upper bound."""

from ptodsl import pto

SIZE = 256
BYTES = 4 * SIZE


@pto.jit(
    name="cf4", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def cf4(
    Y: pto.ptr(pto.f32, "gm"),
    A: pto.ptr(pto.f32, "gm"),
    Scale: pto.ptr(pto.f32, "gm"),
    Lo: pto.ptr(pto.f32, "gm"),
    Hi: pto.ptr(pto.f32, "gm"),
) -> None:
    a = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    scale = pto.castptr(pto.const(BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    lo = pto.castptr(pto.const(2 * BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    hi = pto.castptr(pto.const(2 * BYTES + 32, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    y = pto.castptr(pto.const(3 * BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(A, a, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.mte_load(Scale, scale, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.mte_load(Lo, lo, 0, 4, nburst=(1, 4, 4))
    pto.mte_load(Hi, hi, 0, 4, nburst=(1, 4, 4))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full = pto.vmi.create_mask(64, size=64)
    low, high = (pto.vmi.vbrc(pto.vmi.vload(bound, 0, size=1), size=64) for bound in (lo, hi))
    for at in range(0, SIZE, 64):
        value = pto.vmi.vload(a, at, size=64)
        result = pto.vmi.vmul(value, pto.vmi.vload(scale, at, size=64), full)
        result = pto.vmi.vsel(pto.vmi.vcmp(value, low, full, "lt"), low, result)
        pto.vmi.vstore(pto.vmi.vsel(pto.vmi.vcmp(value, high, full, "gt"), high, result), y, at, full)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(y, Y, BYTES, nburst=(1, BYTES, BYTES))
