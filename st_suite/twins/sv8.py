"""SV8's twin: scales found in one-lane vectors, then merged into a vector a group at a time, each through UB.

As published it is float32, and all scales share one scratch vector with no barrier before the next store. Like for
like it folds in float16, which is exact, converts the data, and gives each scale its own scratch vector.
"""

from typing import Any

from ptodsl import pto

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False
ARM = "live"

DATA, ITEM = (pto.f32, 4) if AS_PUBLISHED else (pto.f16, 2)
ROWS, COLS, GROUP = 64, 128, 16
BYTES = ROWS * COLS * ITEM


@pto.jit(
    name="sv8", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def sv8(Out: pto.ptr(DATA, "gm"), X: pto.ptr(DATA, "gm")) -> None:
    x = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(DATA, "ub"))
    out = pto.castptr(pto.const(BYTES, dtype=pto.i64), pto.ptr(DATA, "ub"))
    spread = pto.castptr(pto.const(2 * BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    scratch = pto.castptr(pto.const(2 * BYTES + 4 * ROWS * COLS, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(X, x, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full, one = pto.vmi.create_mask(64, size=64), pto.vmi.create_mask(1, size=1)
    minus_one = pto.vmi.vbrc(DATA(-1.0), size=1)

    def peak(values: Any) -> Any:
        best = pto.vmi.vbrc(DATA(0.0), size=1)
        for value in values:
            best = pto.vmi.vmax(best, pto.vmi.vmax(value, pto.vmi.vmul(value, minus_one, one), one), one)
        return best

    def inverse(row: Any, first: int) -> Any:
        best = peak(pto.vmi.vload(x, row * COLS + (first + t), size=1) for t in range(GROUP))
        lanes, mask = (1, one) if AS_PUBLISHED else (64, full)
        if not AS_PUBLISHED:
            best = pto.vmi.vcvt(pto.vmi.vbrc(best, size=64), pto.f32)
        best = pto.vmi.vmax(best, pto.vmi.vbrc(pto.f32(1e-6), size=lanes), mask)
        return pto.vmi.vdiv(pto.vmi.vbrc(pto.f32(1.0), size=lanes), best, mask)

    def apply(factor: Any, at: Any) -> None:
        value = pto.vmi.vload(x, at, size=64)
        result = pto.vmi.vmul(value if AS_PUBLISHED else pto.vmi.vcvt(value, pto.f32), factor, full)
        pto.vmi.vstore(result if AS_PUBLISHED else pto.vmi.vcvt(result, DATA, saturate="NOSAT"), out, at, full)

    lane = pto.vmi.vci(pto.i32(0), size=64)
    with pto.for_(0, ROWS, step=1) as row:
        scales = {first: inverse(row, first) for first in range(0, COLS, GROUP)}
        for start in range(0, COLS, 64):
            factor = pto.vmi.vbrc(pto.f32(0.0), size=64)
            for low in range(0, 64, GROUP):
                scale = scales[start + low]
                slot = 0 if AS_PUBLISHED else (row * (COLS // GROUP) + (start + low) // GROUP) * 64
                pto.vmi.vstore(pto.vmi.vbrc(scale, size=64) if AS_PUBLISHED else scale, scratch, slot, full)
                pto.mem_bar("VST_VLD")
                scale = pto.vmi.vload(scratch, slot, size=64)
                above = pto.vmi.vcmp(lane, pto.vmi.vbrc(pto.i32(low), size=64), full, "ge")
                below = pto.vmi.vcmp(lane, pto.vmi.vbrc(pto.i32(low + GROUP), size=64), full, "lt")
                factor = pto.vmi.vsel(above, pto.vmi.vsel(below, scale, factor), factor)
            if ARM == "live":
                apply(factor, row * COLS + start)
            else:
                pto.vmi.vstore(factor, spread, row * COLS + start, full)
        if ARM == "spill_dist":
            pto.mem_bar("VST_VLD")
            for start in range(0, COLS, 64):
                apply(pto.vmi.vload(spread, row * COLS + start, size=64), row * COLS + start)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(out, Out, BYTES, nburst=(1, BYTES, BYTES))
