"""SV1's twin: a device loop that loads two vectors, adds and stores."""

from ptodsl import pto

SIZE = 256
BYTES = 4 * SIZE


@pto.jit(name="sv1", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False)
def sv1(C: pto.ptr(pto.f32, "gm"), A: pto.ptr(pto.f32, "gm"), B: pto.ptr(pto.f32, "gm")) -> None:
    a = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    b = pto.castptr(pto.const(BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    c = pto.castptr(pto.const(2 * BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(A, a, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.mte_load(B, b, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full = pto.vmi.create_mask(64, size=64)
    for chunk in range(SIZE // 64):
        at = chunk * 64
        pto.vmi.vstore(pto.vmi.vadd(pto.vmi.vload(a, at, size=64), pto.vmi.vload(b, at, size=64), full), c, at, full)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(c, C, BYTES, nburst=(1, BYTES, BYTES))
