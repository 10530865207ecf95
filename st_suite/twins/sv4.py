"""SV4's twin: fully unrolled with the batch outermost, so it gathers the weights again for every row."""

from ptodsl import pto

ARM = "keep_idx"

SIZE, BATCH = 256, 8
BYTES = 4 * SIZE


@pto.jit(
    name="sv4", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def sv4(
    Out: pto.ptr(pto.f32, "gm"), A: pto.ptr(pto.f32, "gm"), W: pto.ptr(pto.f32, "gm"), Idx: pto.ptr(pto.i32, "gm")
) -> None:
    a = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    w = pto.castptr(pto.const(BATCH * BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    idx = pto.castptr(pto.const((BATCH + 1) * BYTES, dtype=pto.i64), pto.ptr(pto.i32, "ub"))
    out = pto.castptr(pto.const((BATCH + 2) * BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(A, a, 0, BATCH * BYTES, nburst=(1, BATCH * BYTES, BATCH * BYTES))
    pto.mte_load(W, w, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.mte_load(Idx, idx, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full = pto.vmi.create_mask(64, size=64)
    sums = {at: pto.vmi.vbrc(pto.f32(0.0), size=64) for at in range(0, SIZE, 64)}
    for row in range(BATCH):
        if row == 0 or ARM == "remat_idx":
            indices = {at: pto.vmi.vload(idx, at, size=64) for at in sums}
        for at in sums:
            term = pto.vmi.vmul(pto.vmi.vload(a, row * SIZE + at, size=64), pto.vmi.vgather(w, indices[at], full), full)
            sums[at] = pto.vmi.vadd(sums[at], term, full)
    for at, total in sums.items():
        pto.vmi.vstore(total, out, at, full)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(out, Out, BYTES, nburst=(1, BYTES, BYTES))
