"""RMSNorm by hand: two hardware loops over the row, with no barrier and nothing stored but the result.

Only the vector function is tuned, since only it is timed.
"""

from typing import Any

from ptodsl import pto

WIDTH = 4096
DTYPE = "f32"

CORES = 4
DATA = getattr(pto, DTYPE)
BYTES = WIDTH * (4 if DTYPE == "f32" else 2)
# Four sums of two registers each hide the latency of the multiply-add.
LANES, SUMS = 128, 4


def load(pointer: Any, at: Any) -> Any:
    value = pto.vmi.vload(pointer, at, size=LANES)
    return value if DTYPE == "f32" else pto.vmi.vcvt(value, pto.f32)


def compute(x: Any, w: Any, y: Any) -> None:
    full, zero = pto.vmi.create_mask(LANES, size=LANES), pto.vmi.vbrc(pto.f32(0.0), size=LANES)
    whole, tail = WIDTH // LANES, pto.vmi.create_mask(WIDTH % LANES, size=LANES)
    looped = whole // SUMS

    loop = pto.for_(0, looped, step=1).carry(**{f"sum{i}": zero for i in range(SUMS)})
    with loop:
        values = [load(x, (loop.iv * SUMS + i) * LANES) for i in range(SUMS)]
        loop.update(**{f"sum{i}": pto.vmi.vmula(getattr(loop, f"sum{i}"), v, v, full) for i, v in enumerate(values)})
    sums = [loop.final(f"sum{i}") for i in range(SUMS)]
    # The vectors that the loop leaves over stay in registers for the second pass.
    kept = {}
    for at in range(looped * SUMS * LANES, WIDTH, LANES):
        value = load(x, at)
        kept[at] = value = value if at + LANES <= WIDTH else pto.vmi.vsel(tail, value, zero)
        sums.append(pto.vmi.vmula(sums.pop(0), value, value, full))
    while len(sums) > 1:
        sums.append(pto.vmi.vadd(sums.pop(0), sums.pop(0), full))

    one = pto.vmi.create_mask(1, size=1)
    total = pto.vmi.vcadd(sums[0], full, reassoc=True)
    mean = pto.vmi.vaxpy(total, pto.vmi.vbrc(pto.f32(1e-6), size=1), 1 / WIDTH, one)
    rstd = pto.vmi.vbrc(pto.vmi.vdiv(pto.vmi.vbrc(pto.f32(1.0), size=1), pto.vmi.vsqrt(mean, one), one), size=LANES)

    def finish(value: Any, at: Any, mask: Any) -> None:
        result = pto.vmi.vmul(pto.vmi.vmul(value, rstd, full), load(w, at), full)
        pto.vmi.vstore(result if DTYPE == "f32" else pto.vmi.vcvt(result, DATA, saturate="NOSAT"), y, at, mask)

    for at, value in kept.items():
        finish(value, at, full if at + LANES <= WIDTH else tail)
    with pto.for_(0, looped * SUMS, step=1) as step:
        finish(load(x, step * LANES), step * LANES, full)


@pto.jit(name="rmsnorm", target="a5", mode="explicit", kernel_kind="vector", ast_rewrite=False)
def rmsnorm(W: pto.ptr(DATA, "gm"), X: pto.ptr(DATA, "gm"), Y: pto.ptr(DATA, "gm"), tokens: pto.i32) -> None:
    w = pto.castptr(pto.const(0x8000, dtype=pto.i64), pto.ptr(DATA, "ub"))
    x = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(DATA, "ub"))
    y = pto.castptr(pto.const(0x10000, dtype=pto.i64), pto.ptr(DATA, "ub"))
    pto.mte_load(W, w, 0, BYTES, nburst=(1, BYTES, BYTES))
    with pto.for_(pto.get_block_idx(), tokens, step=CORES) as at:
        pto.mte_load(pto.addptr(X, at * WIDTH), x, 0, BYTES, nburst=(1, BYTES, BYTES))
        pto.set_flag("MTE2", "V", event_id=0)
        pto.wait_flag("MTE2", "V", event_id=0)
        with pto.vecscope():
            compute(x, w, y)
        pto.set_flag("V", "MTE3", event_id=0)
        pto.wait_flag("V", "MTE3", event_id=0)
        pto.mte_store(y, pto.addptr(Y, at * WIDTH), BYTES, nburst=(1, BYTES, BYTES))
        pto.pipe_barrier("ALL")
