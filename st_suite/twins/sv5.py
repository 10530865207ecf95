"""SV5's twin: a scalar program in one-lane vectors, over groups of 16.

As published it is float32 and stores each result as a whole vector. Like for like it folds in float16, which is
exact, widens once a group and stores one lane.
"""

from typing import Any

from ptodsl import pto

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False
ARM = "ub_stream"
GROUP = 16

DATA, ITEM = (pto.f32, 4) if AS_PUBLISHED else (pto.f16, 2)
ROWS, COLS = 64, 128
GROUPS = COLS // GROUP
X_BYTES, Y_BYTES = ROWS * COLS * ITEM, ROWS * GROUPS * (256 if AS_PUBLISHED else 4)


@pto.jit(
    name="sv5", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def sv5(Y: pto.ptr(pto.f32, "gm"), X: pto.ptr(DATA, "gm")) -> None:
    x = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(DATA, "ub"))
    y = pto.castptr(pto.const(X_BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(X, x, 0, X_BYTES, nburst=(1, X_BYTES, X_BYTES))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full, one = pto.vmi.create_mask(64, size=64), pto.vmi.create_mask(1, size=1)
    minus_one = pto.vmi.vbrc(DATA(-1.0), size=1)

    def peak(values: Any) -> Any:
        best = pto.vmi.vbrc(DATA(0.0), size=1)
        for value in values:
            best = pto.vmi.vmax(best, pto.vmi.vmax(value, pto.vmi.vmul(value, minus_one, one), one), one)
        return best

    def store_inverse(best: Any, place: Any) -> None:
        if not AS_PUBLISHED:
            # A one-lane vector cannot be widened, so it goes through a full one.
            best = pto.vmi.vcmax(pto.vmi.vcvt(pto.vmi.vbrc(best, size=64), pto.f32), full)
        best = pto.vmi.vmax(best, pto.vmi.vbrc(pto.f32(1e-6), size=1), one)
        inverse = pto.vmi.vdiv(pto.vmi.vbrc(pto.f32(1.0), size=1), best, one)
        if AS_PUBLISHED:
            pto.vmi.vstore(pto.vmi.vbrc(inverse, size=64), y, place * 64, full)
        else:
            pto.vmi.vstore(inverse, y, place)

    if ARM == "keep_in_rf":
        zero = pto.vmi.vbrc(DATA(0.0), size=1)
    with pto.for_(0, ROWS, step=1) as row:
        for g in range(GROUPS):
            values: Any = (pto.vmi.vload(x, row * COLS + (g * GROUP + t), size=1) for t in range(GROUP))
            if ARM == "keep_in_rf":
                # Adding value * 0 is meant to stop the back end from loading the value again.
                values = [pto.vmi.vadd(value, pto.vmi.vmul(value, zero, one), one) for value in values]
            store_inverse(peak(values), row * GROUPS + g)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(y, Y, Y_BYTES, nburst=(1, Y_BYTES, Y_BYTES))
