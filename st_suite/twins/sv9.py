"""SV9's twin: eight unrolled rounds of maximum, lowest matching index and removal.

As published, `remat_scores` has no barrier between one round's stores and the next round's loads.
"""

from typing import Any

from ptodsl import pto

# True gives the program as published; False gives the like-for-like form.
AS_PUBLISHED = False
ARM = "keep"

SIZE, ROUNDS = 256, 8
LOW = -3.4028234663852886e38 if AS_PUBLISHED else -3.402823e38


@pto.jit(
    name="sv9", target="a5", backend="vpto", mode="explicit", kernel_kind="vector", insert_sync=False, ast_rewrite=False
)
def sv9(Out: pto.ptr(pto.i32, "gm"), A: pto.ptr(pto.f32, "gm")) -> None:
    a = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    out = pto.castptr(pto.const(4 * SIZE, dtype=pto.i64), pto.ptr(pto.i32, "ub"))
    pto.mte_load(A, a, 0, 4 * SIZE, nburst=(1, 4 * SIZE, 4 * SIZE))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)

    def tree(combine: Any, four: list[Any]) -> Any:
        return combine(combine(four[0], four[1], full), combine(four[2], four[3], full), full)

    full = pto.vmi.create_mask(64, size=64)
    places = range(0, SIZE, 64)
    lane = pto.vmi.vci(pto.i32(0), size=64)
    low, no_bid = pto.vmi.vbrc(pto.f32(LOW), size=64), pto.vmi.vbrc(pto.i32(2**31 - 1), size=64)
    for k in range(ROUNDS):
        if k and ARM == "remat_scores" and not AS_PUBLISHED:
            pto.mem_bar("VST_VLD")
        if k == 0 or ARM == "remat_scores":
            scores = [pto.vmi.vload(a, at, size=64) for at in places]
        if k == 0 or ARM == "remat_idx":
            indices = [pto.vmi.vadd(lane, pto.vmi.vbrc(pto.i32(at), size=64), full) for at in places]
        top = pto.vmi.vbrc(pto.vmi.vcmax(tree(pto.vmi.vmax, scores), full), size=64)
        bids = [pto.vmi.vsel(pto.vmi.vcmp(scores[c], top, full, "eq"), indices[c], no_bid) for c in range(4)]
        winner = pto.vmi.vcmin(tree(pto.vmi.vmin, bids), full)
        pto.vmi.vstore(winner, out, k)
        winner = pto.vmi.vbrc(winner, size=64)
        scores = [pto.vmi.vsel(pto.vmi.vcmp(indices[c], winner, full, "eq"), low, scores[c]) for c in range(4)]
        if ARM == "remat_scores":
            for c, at in enumerate(places):
                pto.vmi.vstore(scores[c], a, at, full)

    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_store(out, Out, 4 * ROUNDS, nburst=(1, 4 * ROUNDS, 4 * ROUNDS))
