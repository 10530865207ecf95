"""SP5's twin: all offsets are vector arithmetic, rows are gathered and results scattered.

As published, `interleave` passes all scales through one scratch slot with no barrier. Like for like each query has
its own slot and one barrier.
"""

from typing import Any

from ptodsl import pto, scalar

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False
ARM = "sideband"

ROWS, HIDDEN, SCALES, QUERIES = 64, 128, 4, 32
V_BYTES, SF_BYTES, OUT_BYTES = 4 * ROWS * HIDDEN, 4 * ROWS * SCALES, 4 * QUERIES * HIDDEN


def constant(value: int) -> Any:
    return pto.vmi.vbrc(pto.i32(value), size=64)


if ARM == "sideband":

    @pto.jit(
        name="sp5",
        target="a5",
        backend="vpto",
        mode="explicit",
        kernel_kind="vector",
        insert_sync=False,
        ast_rewrite=False,
    )
    def sp5(
        Out: pto.ptr(pto.f32, "gm"), V: pto.ptr(pto.f32, "gm"), Sf: pto.ptr(pto.f32, "gm"), Idx: pto.ptr(pto.i32, "gm")
    ) -> None:
        v = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        sf = pto.castptr(pto.const(V_BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        idx = pto.castptr(pto.const(0x9000, dtype=pto.i64), pto.ptr(pto.i32, "ub"))
        out = pto.castptr(pto.const(0xA000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        pto.mte_load(V, v, 0, V_BYTES, nburst=(1, V_BYTES, V_BYTES))
        pto.mte_load(Sf, sf, 0, SF_BYTES, nburst=(1, SF_BYTES, SF_BYTES))
        pto.mte_load(Idx, idx, 0, 4 * QUERIES, nburst=(1, 4 * QUERIES, 4 * QUERIES))
        pto.set_flag("MTE2", "V", event_id=0)
        pto.wait_flag("MTE2", "V", event_id=0)

        full = pto.vmi.create_mask(64, size=64)
        lane, hidden, scales = pto.vmi.vci(pto.i32(0), size=64), constant(HIDDEN), constant(SCALES)
        with pto.for_(0, QUERIES, step=1) as q:
            row = pto.vmi.vbrc(pto.vmi.vload(idx, q, size=1), size=64)
            values_at, scales_at = pto.vmi.vmul(row, hidden, full), pto.vmi.vmul(row, scales, full)
            out_at = pto.vmi.vbrc(scalar.index_cast(pto.i32, q * HIDDEN), size=64)
            for chunk in range(2):
                start = constant(chunk * 64)
                group = pto.vmi.vadd(pto.vmi.vshr(lane, 5, full), constant(chunk * 2), full)
                value = pto.vmi.vgather(v, pto.vmi.vadd(values_at, pto.vmi.vadd(lane, start, full), full), full)
                result = pto.vmi.vmul(value, pto.vmi.vgather(sf, pto.vmi.vadd(scales_at, group, full), full), full)
                pto.vmi.vscatter(result, out, pto.vmi.vadd(out_at, pto.vmi.vadd(lane, start, full), full), full)

        pto.set_flag("V", "MTE3", event_id=0)
        pto.wait_flag("V", "MTE3", event_id=0)
        pto.mte_store(out, Out, OUT_BYTES, nburst=(1, OUT_BYTES, OUT_BYTES))
else:

    @pto.jit(
        name="sp5",
        target="a5",
        backend="vpto",
        mode="explicit",
        kernel_kind="vector",
        insert_sync=False,
        ast_rewrite=False,
    )
    def sp5(Out: pto.ptr(pto.f32, "gm"), Pack: pto.ptr(pto.f32, "gm"), Idx: pto.ptr(pto.i32, "gm")) -> None:
        pack = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        idx = pto.castptr(pto.const(0x9000, dtype=pto.i64), pto.ptr(pto.i32, "ub"))
        out = pto.castptr(pto.const(0xA000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        scratch = pto.castptr(pto.const(0x9400, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
        pto.mte_load(Pack, pack, 0, V_BYTES + SF_BYTES, nburst=(1, V_BYTES + SF_BYTES, V_BYTES + SF_BYTES))
        pto.mte_load(Idx, idx, 0, 4 * QUERIES, nburst=(1, 4 * QUERIES, 4 * QUERIES))
        pto.set_flag("MTE2", "V", event_id=0)
        pto.wait_flag("MTE2", "V", event_id=0)

        full, half, four = (pto.vmi.create_mask(count, size=64) for count in (64, 32, SCALES))
        lane, hidden, pitch = pto.vmi.vci(pto.i32(0), size=64), constant(HIDDEN), constant(HIDDEN + SCALES)
        clamped = pto.vmi.vmin(lane, constant(SCALES - 1), full)
        with pto.for_(0, QUERIES, step=1) as q:
            values_at = pto.vmi.vmul(pto.vmi.vbrc(pto.vmi.vload(idx, q, size=1), size=64), pitch, full)
            slot = scratch if AS_PUBLISHED else pto.addptr(scratch, q * 8)
            gathered = pto.vmi.vgather(pack, pto.vmi.vadd(values_at, pto.vmi.vadd(hidden, clamped, full), full), four)
            pto.vmi.vscatter(gathered, slot, clamped, four)
            if not AS_PUBLISHED:
                pto.mem_bar("VST_VLD")
            scales = [pto.vmi.vbrc(pto.vmi.vload(slot, g, size=1), size=64) for g in range(SCALES)]
            out_at = pto.vmi.vbrc(scalar.index_cast(pto.i32, q * HIDDEN), size=64)
            for chunk in range(2):
                start = constant(chunk * 64)
                value = pto.vmi.vgather(pack, pto.vmi.vadd(values_at, pto.vmi.vadd(lane, start, full), full), full)
                result = pto.vmi.vmul(value, pto.vmi.vsel(half, scales[2 * chunk], scales[2 * chunk + 1]), full)
                pto.vmi.vscatter(result, out, pto.vmi.vadd(out_at, pto.vmi.vadd(lane, start, full), full), full)

        pto.set_flag("V", "MTE3", event_id=0)
        pto.wait_flag("V", "MTE3", event_id=0)
        pto.mte_store(out, Out, OUT_BYTES, nburst=(1, OUT_BYTES, OUT_BYTES))
