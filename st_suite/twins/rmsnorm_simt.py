"""SIMT RMSNorm, with the weights carried from launch to launch by explicit `keep` and `resume`.

Thread t of 128 owns the four elements from 512 k + 4 t, for each k. Slot 4 k + j holds its weight j of group k.
"""

from ptodsl import pto

WIDTH = 4096

THREADS, WARP, EPSILON = 128, 32, 1e-6
GROUP = 4 * THREADS
UB = pto.ptr(pto.f32, "ub")
GM = pto.ptr(pto.f32, "gm")


@pto.simt(max_threads=THREADS)
def load_weights(w: UB) -> None:
    held = pto.alloc_buffer((WIDTH // THREADS,), pto.f32)
    first = pto.get_tid_x() * 4
    for k in pto.static_range(WIDTH // GROUP):
        pto.store(pto.load(w, first + k * GROUP, contiguous=4), held, 4 * k)
    weights = [pto.load(held, slot) for slot in range(WIDTH // THREADS)]
    for slot in pto.static_range(WIDTH // THREADS):
        pto.keep(weights[slot], slot=slot)


@pto.simt(max_threads=THREADS)
def normalize(x: UB, y: UB, r: UB, partials: UB) -> None:
    weights = [pto.resume(pto.f32, slot=slot) for slot in range(WIDTH // THREADS)]
    thread = pto.get_tid_x()
    first = thread * 4
    row = [pto.load(x, first + k * GROUP, contiguous=4) for k in range(WIDTH // GROUP)]

    squares = row[0] * row[0]
    for k in pto.static_range(1, WIDTH // GROUP):
        squares = squares + row[k] * row[k]
    lanes = pto.alloc_buffer((4,), pto.f32)
    pto.store(squares, lanes, 0)
    partial = pto.redux_add((pto.load(lanes, 0) + pto.load(lanes, 1)) + (pto.load(lanes, 2) + pto.load(lanes, 3)))

    # Every thread adds the four warps' sums itself, which takes one barrier instead of three.
    if pto.get_laneid() == 0:
        pto.store(partial, partials, thread // WARP)
    pto.syncthreads()
    total = (pto.load(partials, 0) + pto.load(partials, 1)) + (pto.load(partials, 2) + pto.load(partials, 3))
    rstd = 1.0 / pto.sqrt(total / float(WIDTH) + EPSILON)
    if thread == 0:
        pto.store(rstd, r, 0)

    scale = pto.Vec(pto.f32, 4, init=rstd)
    for k in pto.static_range(WIDTH // GROUP):
        pto.store(row[k] * scale * pto.Vec(pto.f32, 4, init=weights[4 * k : 4 * k + 4]), y, first + k * GROUP)
    for slot in pto.static_range(WIDTH // THREADS):
        pto.keep(weights[slot], slot=slot)


@pto.jit(name="rmsnorm_simt", kernel_kind="vector", target="a5", mode="explicit")
def rmsnorm_simt(X: GM, W: GM, Y: GM, R: GM, tokens: pto.i32) -> None:
    row_bytes = 4 * WIDTH
    w = pto.castptr(pto.const(0, dtype=pto.i64), UB)
    partials = pto.addptr(w, WIDTH)
    stages = pto.addptr(partials, 8)  # two of: x, y, and a block for rstd

    pto.mte_gm_ub(W, w, 0, row_bytes, nburst=(1, row_bytes, row_bytes))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)
    load_weights[THREADS, 1, 1](w)

    for stage in pto.static_range(2):
        pto.set_flag("V", "MTE2", event_id=stage)
        pto.set_flag("MTE3", "V", event_id=stage)
    core, cores = pto.get_block_idx(), pto.get_block_num()
    for token in range(core, tokens, cores):
        side = token // cores % 2
        x = pto.addptr(stages, side * (2 * WIDTH + 8))
        y = pto.addptr(x, WIDTH)
        r = pto.addptr(y, WIDTH)
        pto.wait_flag("V", "MTE2", event_id=side)
        pto.mte_gm_ub(pto.addptr(X, token * WIDTH), x, 0, row_bytes, nburst=(1, row_bytes, row_bytes))
        pto.set_flag("MTE2", "V", event_id=side)
        pto.wait_flag("MTE2", "V", event_id=side)
        pto.wait_flag("MTE3", "V", event_id=side)
        normalize[THREADS, 1, 1](x, y, r, partials)
        pto.set_flag("V", "MTE2", event_id=side)
        pto.set_flag("V", "MTE3", event_id=side)
        pto.wait_flag("V", "MTE3", event_id=side)
        pto.mte_ub_gm(y, pto.addptr(Y, token * WIDTH), row_bytes, nburst=(1, row_bytes, row_bytes))
        pto.mte_ub_gm(r, pto.addptr(R, token), 4, nburst=(1, 4, 4))
        pto.set_flag("MTE3", "V", event_id=side)
    for stage in pto.static_range(2):
        pto.wait_flag("V", "MTE2", event_id=stage)
        pto.wait_flag("MTE3", "V", event_id=stage)
