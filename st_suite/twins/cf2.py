"""CF2's twin: every round loads, selects and stores. As published it has no barrier between the rounds."""

from ptodsl import pto

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False

SIZE, ROUNDS = 256, 8
BYTES = 4 * SIZE
LOW = -3.4028234663852886e38 if AS_PUBLISHED else -3.402823e38


@pto.jit(
    name="cf2", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def cf2(Out: pto.ptr(pto.f32, "gm"), A: pto.ptr(pto.f32, "gm"), Keys: pto.ptr(pto.f32, "gm")) -> None:
    a = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    keys = pto.castptr(pto.const(BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    out = pto.castptr(pto.const(2 * BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(A, a, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.mte_load(Keys, keys, 0, 4 * ROUNDS, nburst=(1, 4 * ROUNDS, 4 * ROUNDS))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full = pto.vmi.create_mask(64, size=64)
    low = pto.vmi.vbrc(pto.f32(LOW), size=64)
    for k in range(ROUNDS):
        threshold = pto.vmi.vbrc(pto.vmi.vload(keys, k, size=1), size=64)
        for at in range(0, SIZE, 64):
            value = pto.vmi.vload(a, at, size=64)
            pto.vmi.vstore(pto.vmi.vsel(pto.vmi.vcmp(value, threshold, full, "gt"), low, value), a, at, full)
        if not AS_PUBLISHED:
            pto.mem_bar("VST_VLD")
    for at in range(0, SIZE, 64):
        pto.vmi.vstore(pto.vmi.vload(a, at, size=64), out, at, full)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(out, Out, BYTES, nburst=(1, BYTES, BYTES))
