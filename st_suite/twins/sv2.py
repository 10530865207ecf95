"""SV2's twin: fold a row 64 wide, then divide it.

As published it is float32, and in `reload` all rows share one scratch vector with no barrier before the next store.
Like for like it converts float16 at each load and store, and each row has its own scratch vector.
"""

from typing import Any

from ptodsl import pto

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False
ROWS = 32
COLS = 64
ARM = "input_stream"

DATA, ITEM = (pto.f32, 4) if AS_PUBLISHED else (pto.f16, 2)
BYTES = ROWS * COLS * ITEM


@pto.jit(
    name="sv2", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def sv2(Out: pto.ptr(DATA, "gm"), X: pto.ptr(DATA, "gm")) -> None:
    x = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(DATA, "ub"))
    out = pto.castptr(pto.const(BYTES, dtype=pto.i64), pto.ptr(DATA, "ub"))
    scratch = pto.castptr(pto.const(2 * BYTES, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(X, x, 0, BYTES, nburst=(1, BYTES, BYTES))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    full = pto.vmi.create_mask(64, size=64)
    minus_one = pto.vmi.vbrc(pto.f32(-1.0), size=64)
    floor = pto.vmi.vbrc(pto.f32(1e-6), size=64)

    def load(at: Any) -> Any:
        value = pto.vmi.vload(x, at, size=64)
        return value if AS_PUBLISHED else pto.vmi.vcvt(value, pto.f32)

    def normalize(row: Any, fetch: Any) -> None:
        places = [row * COLS + start for start in range(0, COLS, 64)]
        scale = floor
        for at in places:
            value = fetch(at)
            scale = pto.vmi.vmax(scale, pto.vmi.vmax(value, pto.vmi.vmul(value, minus_one, full), full), full)
        scale = pto.vmi.vmax(scale, floor, full)
        if ARM == "reload":
            slot = 0 if AS_PUBLISHED else row * 64
            pto.vmi.vstore(scale, scratch, slot, full)
            pto.mem_bar("VST_VLD")
            scale = pto.vmi.vload(scratch, slot, size=64)
        for at in places:
            result = pto.vmi.vdiv(fetch(at), scale, full)
            pto.vmi.vstore(result if AS_PUBLISHED else pto.vmi.vcvt(result, DATA, saturate="NOSAT"), out, at, full)

    if ARM == "input_keep":
        held = {}
        for at in range(0, ROWS * COLS, 64):
            # Adding value * 0 is meant to stop the back end from loading the value again.
            value = load(at)
            held[at] = pto.vmi.vadd(value, pto.vmi.vmul(value, pto.vmi.vbrc(pto.f32(0.0), size=64), full), full)
        for row in range(ROWS):
            normalize(row, held.get)
    else:
        with pto.for_(0, ROWS, step=1) as row:
            normalize(row, load)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(out, Out, BYTES, nburst=(1, BYTES, BYTES))
