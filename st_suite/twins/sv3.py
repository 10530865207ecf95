"""SV3's twin: fully unrolled, one register for each accumulator row.

As published it is float32. Like for like it widens each float16 vector that it loads.
"""

from typing import Any

from ptodsl import pto

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False
ROWS = 24
ARM = "keep"

DATA, ITEM = (pto.f32, 4) if AS_PUBLISHED else (pto.f16, 2)
STEPS = 16
CHUNK = 16 if ARM == "split" else ROWS
A_BYTES, X_BYTES, OUT_BYTES = STEPS * ROWS * 64 * ITEM, STEPS * ITEM, ROWS * 256


@pto.jit(
    name="sv3", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def sv3(Out: pto.ptr(pto.f32, "gm"), A: pto.ptr(DATA, "gm"), X: pto.ptr(DATA, "gm")) -> None:
    a = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(DATA, "ub"))
    x = pto.castptr(pto.const(A_BYTES, dtype=pto.i64), pto.ptr(DATA, "ub"))
    out = pto.castptr(pto.const(A_BYTES + 256, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_load(A, a, 0, A_BYTES, nburst=(1, A_BYTES, A_BYTES))
    pto.mte_load(X, x, 0, X_BYTES, nburst=(1, X_BYTES, X_BYTES))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    def widen(value: Any) -> Any:
        return value if AS_PUBLISHED else pto.vmi.vcvt(value, pto.f32)

    full = pto.vmi.create_mask(64, size=64)
    for first in range(0, ROWS, CHUNK):
        if first:
            pto.mem_bar("VST_VLD")  # Published, although nothing loads what was stored.
        sums = {row: pto.vmi.vbrc(pto.f32(0.0), size=64) for row in range(first, min(first + CHUNK, ROWS))}
        for k in range(STEPS):
            weight = widen(pto.vmi.vbrc(pto.vmi.vload(x, k, size=1), size=64))
            for row in sums:
                term = pto.vmi.vmul(widen(pto.vmi.vload(a, (k * ROWS + row) * 64, size=64)), weight, full)
                sums[row] = pto.vmi.vadd(sums[row], term, full)
        for row, total in sums.items():
            pto.vmi.vstore(total, out, row * 64, full)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(out, Out, OUT_BYTES, nburst=(1, OUT_BYTES, OUT_BYTES))
