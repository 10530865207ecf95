"""SP1's twin: for every pick it sweeps all 64 destination rows and selects, never using a position as an address.

As published it has no barrier at all. Like for like one barrier precedes each sweep, and each pick has its own
position slot.
"""

from typing import Any

from ptodsl import pto, scalar

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False

TOKENS, PICKS, SLOTS, HIDDEN, SCALES = 32, 2, 64, 128, 4
ROW_BYTES, SCALE_BYTES = 4 * HIDDEN, 4 * SCALES


@pto.jit(
    name="sp1", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def sp1(
    Vx: pto.ptr(pto.f32, "gm"),
    Sx: pto.ptr(pto.f32, "gm"),
    V: pto.ptr(pto.f32, "gm"),
    Sf: pto.ptr(pto.f32, "gm"),
    Pos: pto.ptr(pto.i32, "gm"),
    Expert: pto.ptr(pto.i32, "gm"),
) -> None:
    v = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    sf = pto.castptr(pto.const(0x4000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pos = pto.castptr(pto.const(0x4400, dtype=pto.i64), pto.ptr(pto.i32, "ub"))
    expert = pto.castptr(pto.const(0x4800, dtype=pto.i64), pto.ptr(pto.i32, "ub"))
    vx = pto.castptr(pto.const(0x8000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    sx = pto.castptr(pto.const(0x10000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    slots = pto.castptr(pto.const(0x11000, dtype=pto.i64), pto.ptr(pto.i32, "ub"))
    pto.mte_load(V, v, 0, TOKENS * ROW_BYTES, nburst=(1, TOKENS * ROW_BYTES, TOKENS * ROW_BYTES))
    pto.mte_load(Sf, sf, 0, TOKENS * SCALE_BYTES, nburst=(1, TOKENS * SCALE_BYTES, TOKENS * SCALE_BYTES))
    pto.mte_load(Pos, pos, 0, 4 * SLOTS, nburst=(1, 4 * SLOTS, 4 * SLOTS))
    pto.mte_load(Expert, expert, 0, 4 * SLOTS, nburst=(1, 4 * SLOTS, 4 * SLOTS))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full, one, four = (pto.vmi.create_mask(count, size=64) for count in (64, 1, SCALES))
    lane, zero = pto.vmi.vci(pto.i32(0), size=64), pto.vmi.vbrc(pto.f32(0.0), size=64)
    chunks = range(0, HIDDEN, 64)

    def scale_offsets(row: Any) -> Any:
        return pto.vmi.vadd(pto.vmi.vbrc(scalar.index_cast(pto.i32, row * SCALES), size=64), lane, full)

    with pto.for_(0, SLOTS, step=1) as row:
        for at in chunks:
            pto.vmi.vstore(zero, vx, row * HIDDEN + at, full)
        pto.vmi.vscatter(zero, sx, scale_offsets(row), four)
    with pto.for_(0, TOKENS, step=1) as t:
        values = {at: pto.vmi.vload(v, t * HIDDEN + at, size=64) for at in chunks}
        scales = pto.vmi.vgather(sf, scale_offsets(t), four)
        places = [k * 64 if AS_PUBLISHED else (t * PICKS + k) * 64 for k in range(PICKS)]
        for k, place in enumerate(places):
            pto.vmi.vstore(pto.vmi.vbrc(pto.vmi.vload(pos, t * PICKS + k, size=1), size=64), slots, place, one)
        for place in places:
            if not AS_PUBLISHED:
                pto.mem_bar("VST_VLD")
            target = pto.vmi.vbrc(pto.vmi.vload(slots, place, size=1), size=64)
            with pto.for_(0, SLOTS, step=1) as row:
                number = scalar.index_cast(pto.i32, row)
                hit = pto.vmi.vcmps(target, number, full, "eq")
                for at, value in values.items():
                    old = pto.vmi.vload(vx, row * HIDDEN + at, size=64)
                    pto.vmi.vstore(pto.vmi.vsel(hit, value, old), vx, row * HIDDEN + at, full)
                offsets = scale_offsets(row)
                merged = pto.vmi.vsel(
                    pto.vmi.vcmps(target, number, four, "eq"), scales, pto.vmi.vgather(sx, offsets, four)
                )
                pto.vmi.vscatter(merged, sx, offsets, four)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(vx, Vx, SLOTS * ROW_BYTES, nburst=(1, SLOTS * ROW_BYTES, SLOTS * ROW_BYTES))
    pto.mte_store(sx, Sx, SLOTS * SCALE_BYTES, nburst=(1, SLOTS * SCALE_BYTES, SLOTS * SCALE_BYTES))
