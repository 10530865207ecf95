"""SP2's twin: positions pass through UB, rows are gathered and results scattered.

As published it has no barrier and no test for a negative position. Like for like it masks such a pick, gives each
token its own position slots and sum, and has a barrier before each load of something that it stored.
"""

from typing import Any

from ptodsl import pto, scalar

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False
SCALED = True
ARM = "keep_acc"

TOKENS, PICKS, SLOTS, HIDDEN, SCALES = 32, 2, 64, 128, 4
GROUP = HIDDEN // SCALES
ROW_BYTES, SCALE_BYTES = 4 * HIDDEN, 4 * SCALES


@pto.jit(
    name="sp2", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def sp2(
    Out: pto.ptr(pto.f32, "gm"),
    Vx: pto.ptr(pto.f32, "gm"),
    Sf: pto.ptr(pto.f32, "gm"),
    W: pto.ptr(pto.f32, "gm"),
    Pos: pto.ptr(pto.i32, "gm"),
) -> None:
    vx = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    sf = pto.castptr(pto.const(0x8000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    w = pto.castptr(pto.const(0x8400, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pos = pto.castptr(pto.const(0x8800, dtype=pto.i64), pto.ptr(pto.i32, "ub"))
    out = pto.castptr(pto.const(0x9000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    wide = pto.castptr(pto.const(0x10000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    slots = pto.castptr(pto.const(0x18000, dtype=pto.i64), pto.ptr(pto.i32, "ub"))
    ub_sums = pto.castptr(pto.const(0x1C000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(Vx, vx, 0, SLOTS * ROW_BYTES, nburst=(1, SLOTS * ROW_BYTES, SLOTS * ROW_BYTES))
    pto.mte_load(Sf, sf, 0, SLOTS * SCALE_BYTES, nburst=(1, SLOTS * SCALE_BYTES, SLOTS * SCALE_BYTES))
    pto.mte_load(W, w, 0, 4 * SLOTS, nburst=(1, 4 * SLOTS, 4 * SLOTS))
    pto.mte_load(Pos, pos, 0, 4 * SLOTS, nburst=(1, 4 * SLOTS, 4 * SLOTS))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    def offsets_from(start: Any) -> Any:
        return pto.vmi.vadd(pto.vmi.vbrc(scalar.index_cast(pto.i32, start), size=64), lane, full)

    def order_stores() -> None:
        if not AS_PUBLISHED:
            pto.mem_bar("VST_VLD")

    def store_sums(values: list[Any], first: Any) -> None:
        for c, value in enumerate(values):
            pto.vmi.vstore(value, ub_sums, first + c * 64, full)

    def load_sums(first: Any) -> Any:
        return [pto.vmi.vload(ub_sums, first + at, size=64) for at in (0, 64)]

    full, one = pto.vmi.create_mask(64, size=64), pto.vmi.create_mask(1, size=64)
    if AS_PUBLISHED:
        pto.vmi.create_mask(GROUP, size=64)  # The published counts hold a third mask in every arm.
    lane = pto.vmi.vci(pto.i32(0), size=64)
    zero, unit = pto.vmi.vbrc(pto.f32(0.0), size=64), pto.vmi.vbrc(pto.f32(1.0), size=64)
    if SCALED:
        with pto.for_(0, SLOTS, step=1) as p:
            for g in range(SCALES):
                scale = pto.vmi.vbrc(pto.vmi.vload(sf, p * SCALES + g, size=1), size=64)
                pto.vmi.vscatter(scale, wide, offsets_from(p * HIDDEN + g * GROUP), pto.vmi.create_mask(GROUP, size=64))
    with pto.for_(0, TOKENS, step=1) as t:
        in_ub, home = ARM == "remat_acc", 0 if AS_PUBLISHED else t * HIDDEN
        sums = [zero, zero]
        if in_ub:
            store_sums(sums, home)
        for k in range(PICKS):
            pto.vmi.vstore(pto.vmi.vbrc(pto.vmi.vload(pos, t * PICKS + k, size=1), size=64), slots, home + k * 64, one)
        order_stores()
        for k in range(PICKS):
            row = pto.vmi.vbrc(pto.vmi.vload(slots, home + k * 64, size=1), size=64)
            # Signless lanes compare as unsigned, so a negative position is not below SLOTS.
            live = full if AS_PUBLISHED else pto.vmi.vcmps(row, SLOTS, full, "lt")
            left = pto.vmi.vadd(pto.vmi.vmul(row, pto.vmi.vbrc(pto.i32(HIDDEN), size=64), full), lane, full)
            right = pto.vmi.vadd(left, pto.vmi.vbrc(pto.i32(64), size=64), full)
            weight = unit
            if SCALED:
                weight = pto.vmi.vbrc(pto.vmi.vload(w, t * PICKS + k, size=1), size=64)
                weight = weight if AS_PUBLISHED else pto.vmi.vsel(live, weight, zero)
            terms = []
            for offsets in (left, right):
                factor = pto.vmi.vmul(weight, pto.vmi.vgather(wide, offsets, live), full) if SCALED else weight
                terms.append(pto.vmi.vmul(pto.vmi.vgather(vx, offsets, live), factor, full))
            if in_ub and k:
                order_stores()
            sums = [pto.vmi.vadd(*pair, full) for pair in zip(load_sums(home) if in_ub else sums, terms, strict=True)]
            if in_ub:
                store_sums(sums, home)
        if in_ub:
            order_stores()
            sums = load_sums(home)
        for c, total in enumerate(sums):
            pto.vmi.vscatter(total, out, offsets_from(t * HIDDEN + c * 64), full)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(out, Out, TOKENS * ROW_BYTES, nburst=(1, TOKENS * ROW_BYTES, TOKENS * ROW_BYTES))
