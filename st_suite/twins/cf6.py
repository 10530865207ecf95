"""CF6's twin: near-zero lanes are replaced by 1 before the division and zeroed after the three steps."""

from ptodsl import pto

SIZE = 256
BYTES = 4 * SIZE


@pto.jit(
    name="cf6", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def cf6(Y: pto.ptr(pto.f32, "gm"), X: pto.ptr(pto.f32, "gm")) -> None:
    x = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    y = pto.castptr(pto.const(BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(X, x, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full = pto.vmi.create_mask(64, size=64)
    minus_one, zero, one, two, epsilon = (pto.vmi.vbrc(pto.f32(c), size=64) for c in (-1.0, 0.0, 1.0, 2.0, 1e-4))
    for at in range(0, SIZE, 64):
        value = pto.vmi.vload(x, at, size=64)
        near_zero = pto.vmi.vcmp(pto.vmi.vmax(value, pto.vmi.vmul(value, minus_one, full), full), epsilon, full, "lt")
        value = pto.vmi.vsel(near_zero, one, value)
        result = pto.vmi.vdiv(one, value, full)
        for _ in range(3):
            result = pto.vmi.vmul(result, pto.vmi.vsub(two, pto.vmi.vmul(value, result, full), full), full)
        pto.vmi.vstore(pto.vmi.vsel(near_zero, zero, result), y, at, full)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(y, Y, BYTES, nburst=(1, BYTES, BYTES))
