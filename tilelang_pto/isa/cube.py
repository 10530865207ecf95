"""One entry for each instruction of the cube core, and for the copy that feeds it from UB."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tilelang_pto.isa import fractals
from tilelang_pto.isa.fractals import FRACTAL_BYTES, SUM_FRACTAL_BYTES, Options, Work
from tilelang_pto.isa.machine import BLOCK_BYTES
from tilelang_pto.isa.rules import require
from tilelang_pto.isa.types import FP4_PAIRS, FP8, INT32, itemsize


class Pointer(NamedTuple):
    space: str
    #: Its address is a multiple of this.
    alignment: int


def _same_width(dtypes: Sequence[str], options: Options) -> None:
    require(itemsize(dtypes[0]) == itemsize(dtypes[-1]), f"it cannot copy {dtypes[0]} to {dtypes[-1]}")


def _any_types(dtypes: Sequence[str], options: Options) -> None:
    """It moves bytes, whatever they hold."""


@dataclasses.dataclass(frozen=True)
class CubeInstr:
    """Its operands are pointers and then integer fields. It has no result but what it writes to memory."""

    name: str
    pipe: str
    pointers: tuple[Pointer, ...]
    #: The width of each field in bits, or None for one that takes any value.
    fields: Mapping[str, int | None]
    #: Given the pointers' dtypes, the keywords and the fields, what one execution does.
    meaning: Callable[..., Work]
    #: Raises `IsaError` for dtypes and keywords that do not go together.
    rule: Callable[[Sequence[str], Options], None] = _same_width
    #: The kind of core that runs it.
    core: str = "cube"

    def work(self, dtypes: Sequence[str], options: Options, values: Sequence[int]) -> Work | None:
        """What it does with these fields, or None if a size is 0. `IsaError` if the device does not take them."""
        for (field, width), value in zip(self.fields.items(), values, strict=True):
            if width is not None:
                require(0 <= value < 1 << width, f"{field} is 0 to {(1 << width) - 1}, not {value}")
        work = self.meaning(dtypes, options, *values)
        if any(0 in runs.shape for runs in (*work.reads, *work.writes)):
            return None
        for runs in work.writes:
            for size in (runs.length, *(step for count, step in runs.levels if count > 1)):
                whole = self.pointers[runs.pointer].space == "gm" or size % BLOCK_BYTES == 0
                require(whole, f"its rows and their stride must be multiples of 32 bytes, and one is {size}")
        return work


def _factors(dtypes: Sequence[str], options: Options, *, scaled: bool) -> None:
    left, right, total = dtypes
    families = (FP8, FP4_PAIRS) if scaled else (("f16",), ("bf16",), ("f32",), FP8, ("si8", "i8"))
    require(
        any(left in family and right in family for family in families),
        f"it cannot multiply {left} by {right}; both must be {', or both '.join('/'.join(f) for f in families)}",
    )
    wanted = ("si32", "i32") if left in ("si8", "i8") else ("f32",)
    require(total in wanted, f"a product of {left} accumulates in {wanted[0]}, not in {total}")
    require("tf32_mode" not in options or left == "f32", f"tf32_mode is for f32, not for {left}")
    require("sat" not in options or total == "f32", "sat is for floats")


def _conversion(dtypes: Sequence[str], options: Options) -> None:
    source, target = dtypes
    if mode := options.get("pre_quant"):
        require(mode == f"{source}_{target}", f"pre_quant {mode} does not convert {source} to {target}")
        require("split" not in options, "a store to both vector cores cannot convert")
    else:
        # TileLang types every pointer into L0C as f32, where the other end decides.
        require(source in ("f32", *INT32) and itemsize(target) == 4, f"{source} to {target} needs a pre_quant mode")


_GM, _UB, _L1 = Pointer("gm", 1), Pointer("ub", BLOCK_BYTES), Pointer("mat", BLOCK_BYTES)
_L0A, _L0B, _L0C_ROW = Pointer("left", FRACTAL_BYTES), Pointer("right", FRACTAL_BYTES), Pointer("acc", 64)
_MATRICES = {"n": 16, "d": 21, "src_inner_stride": 40, "src_outer_stride": 40, "group_count": 16}
_MATRICES |= {f"dst_loop{level}_stride": 16 for level in (2, 3, 4)}
_FILL = {"byte_offset": 32, "raw_value": None, "repeat_times": 15, "block_num_32b": 15, "dst_gap_32b": 15}
_BURSTS = {"len_burst": 16, "nburst": 12, "src_gap": 16, "dst_gap": 16}
_OPERAND = {"m_start": 16, "k_start": 16, "m_step": 8, "k_step": 8, "src_stride": 15, "dst_stride": 16}
_SCALES = {"x_start": 16, "y_start": 16, "x_step": 8, "y_step": 8, "src_stride": 16, "dst_stride": 16}
_SUMS = {"m": 16, "n": 12, "src_stride": 16, "dst_stride": 32}


def _product(name: str) -> CubeInstr:
    scaled = "_mx" in name
    return CubeInstr(
        name,
        "M",
        (_L0A, _L0B, Pointer("acc", SUM_FRACTAL_BYTES)),
        {"m": 12, "n": 12, "k": 12},
        functools.partial(fractals.multiply, accumulates=name.endswith("_acc"), scaled=scaled),
        functools.partial(_factors, scaled=scaled),
    )


CUBE = {
    entry.name: entry
    for entry in (
        CubeInstr("mte_gm_l1_frac", "MTE2", (_GM, _L1), _MATRICES, fractals.load_matrices),
        CubeInstr("raw_fill_l1", "MTE2", (_L1,), _FILL, fractals.fill),
        CubeInstr("mte_ub_l1", "MTE3", (_UB, _L1), _BURSTS, fractals.copy_blocks, _any_types, core="vector"),
        CubeInstr("mte_l1_l0a", "MTE1", (_L1, _L0A), _OPERAND, fractals.load_operand),
        CubeInstr("mte_l1_l0b", "MTE1", (_L1, _L0B), _OPERAND, fractals.load_operand),
        CubeInstr("mte_l1_l0a_mx", "MTE1", (_L1, _L0A), _SCALES, fractals.load_scales, _any_types),
        CubeInstr("mte_l1_l0b_mx", "MTE1", (_L1, _L0B), _SCALES, fractals.load_scales, _any_types),
        *map(_product, ("mad", "mad_acc", "mad_mx", "mad_mx_acc")),
        CubeInstr("mte_l0c_gm", "FIX", (_L0C_ROW, _GM), _SUMS, fractals.store_sums, _conversion),
        CubeInstr("mte_l0c_l1", "FIX", (_L0C_ROW, _L1), _SUMS, fractals.store_sums, _conversion),
        CubeInstr("mte_l0c_ub", "FIX", (_L0C_ROW, _UB), _SUMS | {"sub_blockid": 1}, fractals.store_sums, _conversion),
    )
}
