"""SP4's twin: every row is loaded, then selected against zero. Expert is `si32` so that it compares as signed."""

from ptodsl import pto

SLOTS, HIDDEN = 64, 128
BYTES = 4 * SLOTS * HIDDEN


@pto.jit(
    name="sp4", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def sp4(Out: pto.ptr(pto.f32, "gm"), Buf: pto.ptr(pto.f32, "gm"), Expert: pto.ptr(pto.si32, "gm")) -> None:
    buf = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    expert = pto.castptr(pto.const(BYTES, dtype=pto.i64), pto.ptr(pto.si32, "ub"))
    out = pto.castptr(pto.const(BYTES + 4 * SLOTS, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(Buf, buf, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.mte_load(Expert, expert, 0, 4 * SLOTS, nburst=(1, 4 * SLOTS, 4 * SLOTS))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full = pto.vmi.create_mask(64, size=64)
    zero, minus_one = pto.vmi.vbrc(pto.f32(0.0), size=64), pto.vmi.vbrc(pto.si32(-1), size=64)
    with pto.for_(0, SLOTS, step=1) as row:
        keep = pto.vmi.vcmp(pto.vmi.vbrc(pto.vmi.vload(expert, row, size=1), size=64), minus_one, full, "gt")
        for start in range(0, HIDDEN, 64):
            at = row * HIDDEN + start
            pto.vmi.vstore(pto.vmi.vsel(keep, pto.vmi.vload(buf, at, size=64), zero), out, at, full)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(out, Out, BYTES, nburst=(1, BYTES, BYTES))
