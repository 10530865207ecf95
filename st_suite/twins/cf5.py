"""CF5's twin, of our own design: divide every lane, then select zero."""

from ptodsl import pto

SIZE = 256
BYTES = 4 * SIZE


@pto.jit(
    name="cf5", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def cf5(Y: pto.ptr(pto.f32, "gm"), A: pto.ptr(pto.f32, "gm"), B: pto.ptr(pto.f32, "gm")) -> None:
    a = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    b = pto.castptr(pto.const(BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    y = pto.castptr(pto.const(2 * BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(A, a, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.mte_load(B, b, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full = pto.vmi.create_mask(64, size=64)
    zero, epsilon = (pto.vmi.vbrc(pto.f32(constant), size=64) for constant in (0.0, 1e-4))
    for at in range(0, SIZE, 64):
        value = pto.vmi.vload(a, at, size=64)
        quotient = pto.vmi.vdiv(value, pto.vmi.vload(b, at, size=64), full)
        pto.vmi.vstore(
            pto.vmi.vsel(pto.vmi.vcmp(pto.vmi.vabs(value, full), epsilon, full, "lt"), zero, quotient), y, at, full
        )

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(y, Y, BYTES, nburst=(1, BYTES, BYTES))
