"""What the cube's instructions do: which bytes each reads and writes, and how the one become the other.

A matrix lies in panels that are 32 bytes wide (16 elements in L0C), each with all its rows back to back. Sixteen rows
of a panel are a fractal. Every array here is bytes, shaped (cores, *counts, length) like the runs that it is for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tilelang_pto.isa import conversions
from tilelang_pto.isa.machine import BLOCK_BYTES, FRACTAL_ROWS, SCALE_GROUP
from tilelang_pto.isa.rules import require
from tilelang_pto.isa.types import FP4_PAIRS, FP8, Array, itemsize, scalar_dtype

FRACTAL_BYTES = FRACTAL_ROWS * BLOCK_BYTES
#: One row of a panel of L0C.
_SUM_ROW_BYTES = 4 * FRACTAL_ROWS
SUM_FRACTAL_BYTES = FRACTAL_ROWS * _SUM_ROW_BYTES
_HF32_DROPPED_BITS = 13

Options = Mapping[str, Any]


class Runs(NamedTuple):
    """Runs of `length` bytes, from `offset` bytes past the instruction's pointer number `pointer`."""

    pointer: int
    #: (count, step in bytes), outermost first.
    levels: tuple[tuple[int, int], ...]
    length: int
    offset: int = 0
    #: In UB: which vector core's, if the cube reaches it.
    subcore: int | None = None
    #: In L0A or L0B: whether they are in the scales that go with that address.
    scales: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(count for count, _ in self.levels), self.length)


class Work(NamedTuple):
    """One execution. Both functions take an array for each read, and give one for each write."""

    reads: tuple[Runs, ...]
    writes: tuple[Runs, ...]
    compute: Callable[..., Sequence[Array]]
    #: The same for undefined bits. None if they move as the data does.
    spread: Callable[..., Sequence[Array]] | None = None
    #: Whether some of what it writes is undefined, whatever it reads.
    leaves_filler: bool = False


def _count(total: int, each: int) -> int:
    return -(-total // each)


def _swapped(blocks: Array) -> Array:
    """A dense copy with the two axes before the last exchanged. NumPy is fastest if it takes each run as one item."""
    runs = blocks.view(f"V{blocks.shape[-1] * blocks.itemsize}").swapaxes(-2, -3)
    return np.ascontiguousarray(runs).view(blocks.dtype)


def _rows(panels: Array, width: int = BLOCK_BYTES) -> Array:
    """(cores, panels, bytes) as (cores, rows, bytes)."""
    rows = _swapped(panels.reshape(*panels.shape[:2], -1, width))
    return rows.reshape(*rows.shape[:2], -1)


def _panels(rows: Array, width: int = BLOCK_BYTES) -> Array:
    """A view of (..., rows, bytes) as (..., panels, rows, width), after zeros have filled the last panel."""
    if spare := -rows.shape[-1] % width:
        rows = np.pad(rows, (*[(0, 0)] * (rows.ndim - 1), (0, spare)))
    return rows.reshape(*rows.shape[:-1], -1, width).swapaxes(-2, -3)


def _nibbles(pairs: Array) -> Array:
    return np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(*pairs.shape[:-1], -1)


def _transposed(rows: Array, size: int) -> Array:
    """The transpose of (..., rows, bytes), whose elements have `size` bytes, or half of one if that is 0."""
    if size:
        return np.ascontiguousarray(rows.view(f"u{size}").swapaxes(-1, -2)).view(np.uint8)
    codes = _nibbles(rows).swapaxes(-1, -2)
    return np.ascontiguousarray(codes[..., 0::2] | codes[..., 1::2] << 4)


def _per_block(dtype: str) -> int:
    return 2 * BLOCK_BYTES if dtype in FP4_PAIRS else BLOCK_BYTES // itemsize(dtype)


def _moved(source: Runs, target: Runs) -> Work:
    return Work((source,), (target,), lambda data: (data,))


def load_matrices(
    dtypes: Sequence[str],
    options: Options,
    n: int,
    d: int,
    row_stride: int,
    matrix_stride: int,
    matrices: int,
    row_blocks: int,
    panel_blocks: int,
    matrix_blocks: int,
) -> Work:
    """Matrices of `n` rows and `d` columns from global memory, where "dn2nz" finds them transposed, into panels."""
    size, transposes = itemsize(dtypes[1]), options["mode"] == "dn2nz"
    rows, columns = (d, n) if transposes else (n, d)
    source = Runs(0, ((matrices, matrix_stride), (rows, row_stride)), columns * size)
    levels = ((matrices, matrix_blocks), (_count(d * size, BLOCK_BYTES), panel_blocks), (n, row_blocks))
    target = Runs(1, tuple((count, step * BLOCK_BYTES) for count, step in levels), BLOCK_BYTES)
    return Work((source,), (target,), lambda data: (_panels(_transposed(data, size) if transposes else data),))


def fill(dtypes: Sequence[str], options: Options, offset: int, word: int, repeats: int, blocks: int, gap: int) -> Work:
    width = options["fill_word_bits"]
    require(offset % BLOCK_BYTES == 0, f"byte_offset must be a multiple of 32, not {offset}")
    target = Runs(0, ((repeats, (blocks + gap) * BLOCK_BYTES),), blocks * BLOCK_BYTES, offset)
    run = np.full((1, 1, target.length * 8 // width), word % (1 << width), f"u{width // 8}").view(np.uint8)
    return Work((), (target,), lambda: (run,))


def copy_blocks(dtypes: Sequence[str], options: Options, blocks: int, count: int, *gaps: int) -> Work:
    return _moved(
        *(Runs(end, ((count, (blocks + gap) * BLOCK_BYTES),), blocks * BLOCK_BYTES) for end, gap in enumerate(gaps))
    )


def load_operand(
    dtypes: Sequence[str],
    options: Options,
    m_start: int,
    k_start: int,
    m_step: int,
    k_step: int,
    src_stride: int,
    dst_stride: int,
) -> Work:
    """`m_step` fractals from each of `k_step` panels of L1."""
    first, each = (k_start * src_stride + m_start) * FRACTAL_BYTES, _per_block(dtypes[0])
    source = Runs(0, ((k_step, src_stride * FRACTAL_BYTES),), m_step * FRACTAL_BYTES, first)
    if not options.get("transpose"):
        return _moved(source, Runs(1, ((k_step, dst_stride * FRACTAL_BYTES),), source.length))
    rows, columns = m_step * FRACTAL_ROWS, k_step * each
    require(
        rows % each == 0 and columns % FRACTAL_ROWS == 0,
        f"a transposing load of {dtypes[0]} moves squares of {max(each, FRACTAL_ROWS)} elements a side, and this one "
        f"has {rows} rows and {columns} columns",
    )
    target = Runs(1, ((rows // each, dst_stride * FRACTAL_BYTES), (columns, BLOCK_BYTES)), BLOCK_BYTES)
    return Work((source,), (target,), lambda data: (_panels(_transposed(_rows(data), BLOCK_BYTES // each)),))


def load_scales(
    dtypes: Sequence[str],
    options: Options,
    x_start: int,
    y_start: int,
    x_step: int,
    y_step: int,
    src_stride: int,
    dst_stride: int,
) -> Work:
    """A block holds two scales for each of 16 rows. `x` counts such sets of rows, and `y` the blocks of one."""
    length, first = y_step * BLOCK_BYTES, (x_start * src_stride + y_start) * BLOCK_BYTES
    source = Runs(0, ((x_step, src_stride * BLOCK_BYTES),), length, first)
    return _moved(source, Runs(1, ((x_step, dst_stride * BLOCK_BYTES),), length, scales=True))


@functools.cache
def _values(dtype: str) -> Array:
    """What each byte stands for: one float32, or two as one item."""
    codes = np.arange(256, dtype=np.uint8)
    if dtype in FP4_PAIRS:
        pairs = conversions.convert(codes[None], source=dtype, target="bf16x2", rounding="R", saturate=False)
        return pairs[0].view(ml_dtypes.bfloat16).astype(np.float32).view(np.uint64)
    return codes.view(ml_dtypes.float8_e8m0fnu if dtype == "f8e8m0" else scalar_dtype(dtype)).astype(np.float32)


def _numbers(data: Array, dtype: str) -> Array:
    """Bytes as floats that hold their values, and all sums of integers, exactly."""
    if dtype in (*FP8, *FP4_PAIRS, "f8e8m0"):
        return _values(dtype).take(data).view(np.float32)
    return data.view(scalar_dtype(dtype)).astype(np.float64 if itemsize(dtype) == 1 else np.float32, copy=False)


def _to_hf32(x: Array, mode: str) -> Array:
    bits, half = x.view(np.uint32), np.uint32(1 << _HF32_DROPPED_BITS - 1)
    bias = half if mode == "round_away" else half - 1 + (bits >> _HF32_DROPPED_BITS & 1)
    return np.where(np.isnan(x), x, ((bits + bias) >> _HF32_DROPPED_BITS << _HF32_DROPPED_BITS).view(np.float32))


def _scales_by_row(blocks: Array, rows: int) -> Array:
    """(cores, sets of rows, bytes) as (cores, rows, scales)."""
    pairs = _swapped(blocks.reshape(*blocks.shape[:2], -1, FRACTAL_ROWS, 2))
    return pairs.reshape(len(blocks), blocks.shape[1] * FRACTAL_ROWS, -1)[:, :rows]


def _sum_panels(sums: Array) -> Array:
    """A view of (cores, m, n) 32-bit elements as whole fractals of L0C."""
    if any(spare := [-size % FRACTAL_ROWS for size in sums.shape[1:]]):
        sums = np.pad(sums, [(0, 0), *((0, size) for size in spare)])
    return _panels(sums.view(np.uint8), _SUM_ROW_BYTES)


def multiply(
    dtypes: Sequence[str], options: Options, m: int, n: int, k: int, *, accumulates: bool, scaled: bool
) -> Work:
    """L0A holds `m` rows and L0B `n`, both of `k` columns. What a fractal has beyond those takes no part."""
    require(not scaled or k % (2 * SCALE_GROUP) == 0, f"k of a block-scaled product must be a multiple of 64, not {k}")
    heights = [_count(rows, FRACTAL_ROWS) * FRACTAL_ROWS for rows in (m, n)]
    pitches = [1 if m == 1 and not options.get("disable_gemv") else heights[0], heights[1]]
    reads = [
        Runs(side, ((_count(k, _per_block(dtypes[side])), pitches[side] * BLOCK_BYTES),), rows * BLOCK_BYTES)
        for side, rows in enumerate((m, n))
    ]
    if scaled:
        length = k // (2 * SCALE_GROUP) * BLOCK_BYTES
        reads += [Runs(side, ((heights[side] // FRACTAL_ROWS, length),), length, scales=True) for side in (0, 1)]
    levels = ((heights[1] // FRACTAL_ROWS, heights[0] * _SUM_ROW_BYTES), (heights[0], _SUM_ROW_BYTES))
    target, total, saturates = Runs(2, levels, _SUM_ROW_BYTES), scalar_dtype(dtypes[2]), options.get("sat") == "sat"

    def operand(side: int, inputs: Sequence[Array]) -> Array:
        x = _numbers(_rows(inputs[side]), dtypes[side])[..., :k]
        if saturates and not np.isfinite(x).all():
            x = conversions.to_float(x, scalar_dtype(dtypes[side]), "R", saturate=True).astype(np.float32)
        if mode := options.get("tf32_mode"):
            x = _to_hf32(x, mode)
        if scaled:
            scales = _numbers(_scales_by_row(inputs[2 + side], x.shape[1]), "f8e8m0")
            x = (x.reshape(*scales.shape, SCALE_GROUP) * scales[..., None]).reshape(x.shape)
        return x

    def compute(*inputs: Array) -> Sequence[Array]:
        product = operand(0, inputs) @ operand(1, inputs).swapaxes(1, 2)
        sums = _sum_panels(product.astype(total, copy=False)).view(total)
        if accumulates and total == np.int32:
            sums = conversions.to_integer(sums.astype(np.int64) + inputs[-1].view(total), total, "R", saturate=True)
        elif accumulates:
            sums = np.add(inputs[-1].view(total), sums, order="C")
        return ((np.nan_to_num(sums) if saturates and not np.isfinite(sums).all() else sums).view(np.uint8),)

    def spread(*bits: Array) -> Sequence[Array]:
        flagged = []
        for side, rows in enumerate((m, n)):
            used = _count(k * BLOCK_BYTES, _per_block(dtypes[side]))
            bad = _rows(bits[side])[..., :used].any(axis=2)
            bad = bad | _scales_by_row(bits[2 + side], rows).any(axis=2) if scaled else bad
            flagged.append(np.pad(bad, ((0, 0), (0, heights[side] - rows)), constant_values=True))
        sums = _sum_panels((flagged[0][:, :, None] | flagged[1][:, None]) * np.uint32(0xFFFFFFFF))
        return (sums | bits[-1] if accumulates else sums,)

    return Work((*reads, *[target] * accumulates), (target,), compute, spread, heights != [m, n])


def store_sums(
    dtypes: Sequence[str],
    options: Options,
    m: int,
    n: int,
    src_stride: int,
    dst_stride: int,
    subcore: int | None = None,
) -> Work:
    """`m` rows and `n` columns out of L0C, as rows or as panels of 16 columns. A split gives each vector core half."""
    size, by_rows, axis = itemsize(dtypes[1]), options.get("layout") == "nz2nd", options.get("split")
    require(axis != "M" or m % 2 == 0, f"a split by rows needs an even number of them, not {m}")
    require(axis != "N" or n % 32 == 0, f"a split by columns needs a multiple of 32 of them, not {n}")
    require(by_rows or n % FRACTAL_ROWS == 0, f"a store of panels needs a multiple of 16 columns, not {n}")
    rows, columns = m // (1 + (axis == "M")), n // (1 + (axis == "N"))
    source = Runs(0, ((_count(n, FRACTAL_ROWS), src_stride * _SUM_ROW_BYTES),), m * _SUM_ROW_BYTES)
    width = FRACTAL_ROWS * size
    target = (
        Runs(1, ((rows, dst_stride * size),), columns * size)
        if by_rows
        else Runs(1, ((columns // FRACTAL_ROWS, dst_stride * size), (rows, width)), width)
    )

    def arranged(convert: Callable[[Array], Array], data: Array) -> Sequence[Array]:
        matrix = convert(_rows(data, _SUM_ROW_BYTES)[..., : 4 * n]).view(np.uint8)
        parts = np.split(matrix, 2, axis=1 if axis == "M" else 2) if axis else [matrix]
        return parts if by_rows else [_panels(part, width) for part in parts]

    def narrowed(data: Array) -> Array:
        if "pre_quant" not in options:
            return data
        return conversions.to_float(data.view(np.float32), scalar_dtype(dtypes[1]), "R", options.get("sat") == "sat")

    def narrowed_bits(bits: Array) -> Array:
        return (bits.view(np.uint32) != 0) * ~np.zeros(1, f"u{size}")

    targets = tuple(target._replace(subcore=core) for core in ((0, 1) if axis else (subcore,)))
    return Work((source,), targets, functools.partial(arranged, narrowed), functools.partial(arranged, narrowed_bits))
