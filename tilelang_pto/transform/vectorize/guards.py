"""Frees a masked load of its mask by keeping its row inside the buffer, so that it stays a plain aligned load.

Before:  v = x[d * 128 + 64 + lane, if d >= 0]
After:   v = x[clamp(d, 0, 63) * 128 + 64 + lane]

An active lane has a valid address, so the clamp changes only what inactive lanes get. All loads of a row share it.
"""

from __future__ import annotations

from typing import Any

from tilelang_pto.ir import build
from tilelang_pto.ir.stmt import Read


def unguarded(stmt: Read, pattern: Any | None) -> Read:
    """`pattern` has the offsets of the lanes, if they are known."""
    ref = stmt.ref
    if ref.mask is build.TRUE or not ref.form.terms or not ref.count.is_const or (ref.offsets and pattern is None):
        return stmt
    row, pitch = max(ref.form.terms.items(), key=lambda term: abs(term[1]) * (term[0].hi - term[0].lo))
    if pitch < 2 or row.lanes > 1:
        return stmt
    column = ref.form.split(lambda atom, _: atom is row)[1]
    nearest, furthest = (0, ref.width - 1) if pattern is None else (int(pattern.min()), int(pattern.max()))
    low, high = column.bounds()[0] + nearest, column.bounds()[1] + furthest
    first, last = -(high // pitch), (ref.capacity - 1 - low) // pitch
    inside = first <= last and first * pitch + low >= 0 and last * pitch + high < ref.capacity
    starts_inside = ref.form.bounds()[0] + nearest >= 0 and ref.form.bounds()[1] + nearest <= ref.capacity
    if starts_inside or not inside or max(-first, last) >= 2**30:
        return stmt
    valid = build.and_(row, last) if first == 0 and last & (last + 1) == 0 else build.clamp(row, first, last)
    index = build.add(build.mul(valid, pitch), build.from_linear(column))
    return stmt.but(ref=ref.but(index=build.canonical(index), mask=build.TRUE))
