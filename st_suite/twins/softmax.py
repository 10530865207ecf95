"""Softmax by hand, in three passes over the whole tile: maxima, exponentials with their sums, and scaling.

Each pass covers all rows, so their reductions overlap and one barrier is enough.
Only the vector function is tuned, since only it is timed.
"""

from typing import Any

from ptodsl import pto

COLS = 512

CORES, ROWS = 4, 8
SIZE = ROWS * COLS
BYTES = 4 * SIZE
WHOLE = COLS // 64
# The best of a search against the cycle model: rows that are interleaved, and last rows that never go through UB.
TOGETHER, KEPT_ROWS = (2, 2) if COLS <= 512 else (4, 0)


def row_maxima(x: Any, rows: range, full: Any, tail: Any) -> Any:
    loop = pto.for_(0, WHOLE - 1, step=1).carry(**{f"top{row}": pto.vmi.vload(x, row * COLS, size=64) for row in rows})
    with loop:
        loaded = {f"top{row}": pto.vmi.vload(x, row * COLS + 64 + loop.iv * 64, size=64) for row in rows}
        loop.update(**{name: pto.vmi.vmax(getattr(loop, name), value, full) for name, value in loaded.items()})
    for row in rows:
        top = loop.final(f"top{row}")
        if COLS % 64:
            top = pto.vmi.vmax(top, pto.vmi.vsel(tail, pto.vmi.vload(x, row * COLS + WHOLE * 64, size=64), top), full)
        yield pto.vmi.vbrc(pto.vmi.vcmax(top, full), size=64)


def compute(x: Any, y: Any) -> None:
    full, tail, one = (
        pto.vmi.create_mask(64, size=64),
        pto.vmi.create_mask(COLS % 64, size=64),
        pto.vmi.vbrc(pto.f32(1.0), size=64),
    )
    groups = [range(first, first + TOGETHER) for first in range(0, ROWS, TOGETHER)]
    tops = [top for rows in groups for top in row_maxima(x, rows, full, tail)]

    kept, inverses = [], []
    for rows in groups:
        sums: dict[int, Any] = {}
        for start in range(0, COLS, 64):
            mask = full if start + 64 <= COLS else tail
            for row in rows:
                at = row * COLS + start
                value = pto.vmi.vexpdif(pto.vmi.vload(x, at, size=64), tops[row], mask)
                sums[row] = pto.vmi.vadd(sums[row], value, full) if start else value
                if row < ROWS - KEPT_ROWS:
                    pto.vmi.vstore(value, y, at, mask)
                else:
                    kept.append((value, row, at, mask))
        inverses += [
            pto.vmi.vdiv(one, pto.vmi.vbrc(pto.vmi.vcadd(sums[row], full, reassoc=True), size=64), full) for row in rows
        ]

    def scale(row: Any, at: Any, mask: Any) -> None:
        pto.vmi.vstore(pto.vmi.vmul(pto.vmi.vload(y, at, size=64), inverses[row], full), y, at, mask)

    pto.mem_bar("VST_VLD")
    for row in range(ROWS - KEPT_ROWS):
        with pto.for_(0, WHOLE, step=1) as chunk:
            scale(row, row * COLS + chunk * 64, full)
        if COLS % 64:
            scale(row, row * COLS + WHOLE * 64, tail)
    for value, row, at, mask in kept:
        pto.vmi.vstore(pto.vmi.vmul(value, inverses[row], full), y, at, mask)


@pto.jit(name="softmax", target="a5", mode="explicit", kernel_kind="vector", ast_rewrite=False)
def softmax(X: pto.ptr(pto.f32, "gm"), Y: pto.ptr(pto.f32, "gm"), tiles: pto.i32) -> None:
    x = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    y = pto.castptr(pto.const(0x10000, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    with pto.for_(pto.get_block_idx(), tiles, step=CORES) as at:
        pto.mte_load(pto.addptr(X, at * SIZE), x, 0, BYTES, nburst=(1, BYTES, BYTES))
        pto.set_flag("MTE2", "V", event_id=0)
        pto.wait_flag("MTE2", "V", event_id=0)
        with pto.vecscope():
            compute(x, y)
        pto.set_flag("V", "MTE3", event_id=0)
        pto.wait_flag("V", "MTE3", event_id=0)
        pto.mte_store(y, pto.addptr(Y, at * SIZE), BYTES, nburst=(1, BYTES, BYTES))
        pto.pipe_barrier("ALL")
