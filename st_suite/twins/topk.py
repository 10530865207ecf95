"""TopK by hand: scores and tickets stay in registers through eight unrolled rounds.

A round is one chain of latencies, so everything that can wait on a lane maximum instead of the whole maximum does.
Only the vector function is tuned, since only it is timed.
"""

from typing import Any

from ptodsl import pto

EXPERTS = 256

CORES, PICKS = 4, 8
BYTES = 4 * EXPERTS


def tree(combine: Any, values: list[Any], mask: Any) -> Any:
    while len(values) > 1:
        values = [
            combine(*values[i : i + 2], mask) if i + 1 < len(values) else values[i] for i in range(0, len(values), 2)
        ]
    return values[0]


def compute(scores: Any, index: Any) -> None:
    full = pto.vmi.create_mask(64, size=64)
    lowest, no_ticket = pto.vmi.vbrc(pto.f32(float("-inf")), size=64), pto.vmi.vbrc(pto.i32(2**31 - 1), size=64)
    values = [pto.vmi.vload(scores, at, size=64) for at in range(0, EXPERTS, 64)]
    tickets = [pto.vmi.vci(pto.i32(at), size=64) for at in range(0, EXPERTS, 64)]
    if EXPERTS % 64:
        tail = pto.vmi.create_mask(EXPERTS % 64, size=64)
        values[-1], tickets[-1] = pto.vmi.vsel(tail, values[-1], lowest), pto.vmi.vsel(tail, tickets[-1], no_ticket)
    for k in range(PICKS):
        lane_best = tree(pto.vmi.vmax, values, full)
        best = pto.vmi.vbrc(pto.vmi.vcmax(lane_best, full), size=64)
        # Each lane finds its own best ticket while the maximum crosses the lanes.
        bids = [
            pto.vmi.vsel(pto.vmi.vcmp(v, lane_best, full, "eq"), t, no_ticket)
            for v, t in zip(values, tickets, strict=True)
        ]
        winner = pto.vmi.vcmin(tree(pto.vmi.vmin, bids, full), pto.vmi.vcmp(lane_best, best, full, "eq"))
        pto.vmi.vstore(winner, index, k)
        if k + 1 < PICKS:
            winner = pto.vmi.vbrc(winner, size=64)
            for c in range(len(values)):
                won = pto.vmi.vcmp(tickets[c], winner, full, "eq")
                values[c], tickets[c] = pto.vmi.vsel(won, lowest, values[c]), pto.vmi.vsel(won, no_ticket, tickets[c])


@pto.jit(name="topk", target="a5", mode="explicit", kernel_kind="vector", ast_rewrite=False)
def topk(Scores: pto.ptr(pto.f32, "gm"), Index: pto.ptr(pto.i32, "gm"), tokens: pto.i32) -> None:
    scores = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    index = pto.castptr(pto.const(4096, dtype=pto.i64), pto.ptr(pto.i32, "ub"))
    with pto.for_(pto.get_block_idx(), tokens, step=CORES) as at:
        pto.mte_load(pto.addptr(Scores, at * EXPERTS), scores, 0, BYTES, nburst=(1, BYTES, BYTES))
        pto.set_flag("MTE2", "V", event_id=0)
        pto.wait_flag("MTE2", "V", event_id=0)
        with pto.vecscope():
            compute(scores, index)
        pto.set_flag("V", "MTE3", event_id=0)
        pto.wait_flag("V", "MTE3", event_id=0)
        pto.mte_store(index, pto.addptr(Index, at * PICKS), 4 * PICKS, nburst=(1, 4 * PICKS, 4 * PICKS))
        pto.pipe_barrier("ALL")
