"""How close the whole-kernel time model comes to published device timings.

Usage, from the repository's root: python -m benchmarks.kernel_time [TILELANG_SOURCE]

The kernels here are written to the samples' descriptions. With TileLang's unpacked source it also times that project's
attention examples, and sets each `latency=` in them against our cycles. docs/kernel-time.md names the sources.
"""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tilelang.ascend.language as T

import tilelang_pto
from tilelang_pto import sim
from tilelang_pto.plugin import build
from tilelang_pto.runtime import arrays

SIDE = 12288
Row = tuple[str, float, float]

_READ = """\
from ptodsl import pto

@pto.jit(name="read", kernel_kind="{kind}", target="a5", mode="explicit")
def read(X: pto.ptr(pto.f16, "gm")):
    tile = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f16, "{space}"))
    own = pto.addptr(X, pto.get_block_idx() * {share} * {columns})
    for part in range({parts}):
        for again in range({passes}):
            for i in range({share} // {height}):
                for j in range({across}):
                    left = (part * {across} + j) * {width}
                    at, count = pto.addptr(own, i * {height} * {columns} + left), pto.min({width}, {columns} - left)
                    {copy}
"""
_INTO_UB = "pto.mte_gm_ub(at, tile, 0, count * 2, nburst=({height}, {columns} * 2, {width} * 2))"
_INTO_L1 = (
    'pto.mte_gm_l1_frac(at, tile, "nd2nz", shape=({height}, count), src_layout=({columns} * 2,), '
    "dst_group=(1, 1, {height}, 0), ctrl=(0, False))"
)


def read(height: int, width: int, *, columns: int = SIDE, passes: int = 1, parts: int = 1, cube: bool = False) -> float:
    """Each core reads its rows of a float16 matrix in tiles, and waits for none of them."""
    cores = 32 if cube else 64
    sizes = {"height": height, "width": width, "columns": columns, "share": SIDE // cores}
    sizes |= {"passes": passes, "parts": parts, "across": SIDE // parts // width}
    kind, space, copy = ("cube", "mat", _INTO_L1) if cube else ("vector", "ub", _INTO_UB)
    text = _READ.format(kind=kind, space=space, copy=copy.format(**sizes), **sizes)
    return sim.run_source(text, {"X": np.empty((SIDE, columns), np.float16)}, cores, timing="only").kernel_us


def gelu(side: int = 8192) -> Any:
    """Tiles of two half rows, in two buffers."""

    @T.prim_func
    def kernel(X: T.Tensor((side, side), "float32"), Y: T.Tensor((side, side), "float32")):
        with T.Kernel(64) as core:
            x, y = T.alloc_shared((2, side // 2), "float32"), T.alloc_shared((2, side // 2), "float32")
            T.annotate_buffer_versions({x: 2, y: 2})
            for step in T.Pipelined(side // 64, num_stages=2):
                row, column = core % 32 * (side // 32) + step * 2, core // 32 * (side // 2)
                T.copy(X[row, column], x)
                with T.SimdVF():
                    for i, j in T.Parallel(2, side // 2):
                        v = x[i, j]
                        y[i, j] = v / (1 + T.exp(-1.595769 * (v + 0.044715 * v * v * v)))
                T.copy(y, Y[row, column])

    with tilelang_pto.options(precise_division=False, contract=False):
        return build(kernel)


_PRODUCT = """\
from ptodsl import pto

@pto.jit(name="product", kernel_kind="cube", target="a5", mode="explicit")
def product(A: pto.ptr(pto.f8e5m2, "gm"), B: pto.ptr(pto.f8e5m2, "gm"), SA: pto.ptr(pto.f8e8m0, "gm"),
            SB: pto.ptr(pto.f8e8m0, "gm"), C: pto.ptr(pto.bf16, "gm")):
    def at(address, t, space):
        return pto.castptr(pto.const(0, dtype=pto.i64) + address, pto.ptr(t, space))
    def load(source, first, pitch, address, t, rows, columns):
        pto.mte_gm_l1_frac(pto.addptr(source, first), at(address, t, "mat"), "nd2nz", shape=(rows, columns),
                           src_layout=(pitch,), dst_group=(1, 1, rows, 0), ctrl=(0, False))
    def hand(source, destination, event=0):
        pto.set_flag(source, destination, event_id=event)
        pto.wait_flag(source, destination, event_id=event)
    core, sums, scales = pto.get_block_idx(), at(0, pto.f32, "acc"), {n} // 32
    for event in (0, 1):
        pto.set_flag("MTE1", "MTE2", event_id=event)
        pto.set_flag("M", "MTE1", event_id=event)
    for i in range({n} // 4 // 128):
        for j in range({n} // 8 // 256):
            row, column = core % 4 * ({n} // 4) + i * 128, core // 4 * ({n} // 8) + j * 256
            for k in range({n} // 512):
                panel = k % 2 * 229376
                pto.wait_flag("MTE1", "MTE2", event_id=k % 2)
                load(A, row * {n} + k * 512, {n}, panel, pto.f8e5m2, 128, 512)
                if k % 8 == 0:
                    width = pto.min(128, scales - k * 16)
                    load(SA, row * scales + k * 16, scales, 196608, pto.f8e8m0, 128, width)
                    load(SB, column * scales + k * 16, scales, 425984, pto.f8e8m0, 256, width)
                load(B, column * {n} + k * 512, {n}, panel + 65536, pto.f8e5m2, 256, 512)
                hand("MTE2", "MTE1")
                for step in range(4):
                    left, right = (at(step % 2 * 32768, pto.f8e5m2, space) for space in ("left", "right"))
                    pto.wait_flag("M", "MTE1", event_id=step % 2)
                    pto.mte_l1_l0a(at(panel + step * 16384, pto.f8e5m2, "mat"), left, 128, 128)
                    pto.mte_l1_l0a_mx(at(196608, pto.f8e8m0, "mat"), left, 128, 128)
                    pto.mte_l1_l0b(at(panel + 65536 + step * 32768, pto.f8e5m2, "mat"), right, 128, 256)
                    pto.mte_l1_l0b_mx(at(425984, pto.f8e8m0, "mat"), right, 128, 256)
                    hand("MTE1", "M", step % 2)
                    pto.mad_mx_acc(left, right, sums, 128, 256, 128)
                    pto.set_flag("M", "MTE1", event_id=step % 2)
                pto.set_flag("MTE1", "MTE2", event_id=k % 2)
            hand("M", "FIX")
            pto.mte_l0c_gm(sums, pto.addptr(C, row * {n} + column), 128, 256, 128, {n}, 0, 0,
                           layout="nz2nd", pre_quant=(1.0, "f32_bf16"))
            hand("FIX", "M")
    for event in (0, 1):
        pto.wait_flag("MTE1", "MTE2", event_id=event)
        pto.wait_flag("M", "MTE1", event_id=event)
"""


def product(n: int) -> float:
    """MX float8 on 4 x 8 cubes, in tiles of 128 x 256 x 128. L1 holds two panels of four steps. For timing only."""
    sizes = {"A": n * n, "B": n * n, "SA": n * n // 32, "SB": n * n // 32, "C": 2 * n * n}
    args = {name: np.empty(size, np.uint8) for name, size in sizes.items()}
    return sim.run_source(_PRODUCT.format(n=n), args, 32, timing="only").kernel_us


def timed(built: Any) -> sim.Report:
    blank = [np.empty(p.shape({}), arrays.numpy_dtype(p.dtype)) for p in built.signature.parameters]
    return built.run(built.signature.bind(blank), timing="only")


def copies() -> Iterator[Row]:
    yield "read into UB, tiles of 1 x 64", 884.1, read(1, 64)
    yield "read into UB, tiles of 64 x 64", 208.6, read(64, 64)
    yield "read into UB, tiles of 64 x 1024", 188.5, read(64, 1024)
    yield "  12,287 columns", 192.1, read(64, 1024, columns=SIDE - 1)
    yield "  four passes", 741.6, read(64, 1024, passes=4)
    yield "  four passes over each quarter", 355.0, read(64, 1024, passes=4, parts=4)
    yield "read into L1, tiles of 64 x 64", 245.1, read(64, 64, cube=True)
    yield "read into L1, tiles of 64 x 256", 190.5, read(64, 256, cube=True)
    yield "  12,287 columns", 206.6, read(64, 256, columns=SIDE - 1, cube=True)
    yield "read into L1, 64 x 1024, four passes", 732.8, read(64, 1024, passes=4, cube=True)
    yield "  four passes over each quarter", 390.3, read(64, 1024, passes=4, parts=4, cube=True)
    built, start = gelu(), time.process_time()
    report = timed(built)
    print(f"(timing GELU took {time.process_time() - start:.2f} s of processor time)")
    yield "GELU of 8192 x 8192", 348.9, report.kernel_us
    for pipe, published in (("V", 66.3), ("MTE2", 320.5), ("MTE3", 314.5)):
        yield f"  pipe {pipe}", published, report.pipe_us[pipe]


def products() -> Iterator[Row]:
    for n, published in ((2048, 38.3), (4096, 187.9), (6144, 602.0), (8192, 1474.9)):
        yield f"MX float8 product of {n}", published, product(n)


def tilelang_examples(source: Path) -> tuple[list[Row], list[Row]]:
    """The times of the attention kernels, and the cycles of each region that has a `latency=`."""
    sys.path[:0] = [str(source / "examples/ascend" / folder) for folder in ("flash_attention", "")]
    from core_bwd import flash_attention_bwd_fused_dq_atomic_staged, flash_attention_bwd_preprocess
    from example_gqa import gqa
    from example_mha import mha
    from example_per_token_cast_to_fp8 import per_token_cast_simd

    kernels = [
        ("attention of 4096 x 128", 26.8, mha()),
        ("grouped attention, forward", 3030, gqa()),
        ("grouped attention, backward", 6403, flash_attention_bwd_fused_dq_atomic_staged(8192 * 32, 8192)),
        ("", 0, flash_attention_bwd_preprocess(8192)),
        ("", 0, per_token_cast_simd(8192, 8192).prim_func),
    ]
    times, regions = [], {}
    for name, published, func in kernels:
        built = build(func.with_attr("tilelang_pass_configs", {"tl.enable_fast_math": True}))
        with tilelang_pto.options(machine="950DT"):
            report = timed(built)
        times += [(name, published, report.kernel_us)] * bool(name)
        for launch in report.launches[0]:
            span = next(filter(None, (built.source_lines.get(op.line) for op in launch.scope.regions[0].walk())))
            above = Path(span.path).read_text().split("\n")[: span.line]
            line = max(number for number, text in enumerate(above) if "T.SimdVF(" in text)
            if given := re.search(r"latency=(\d+)", above[line]):
                cycles = sim.timing.launch_cycles(report.program, launch)
                regions[f"{Path(span.path).name}:{line + 1}"] = int(given[1]), cycles
    return times, [(name, *figures) for name, figures in sorted(regions.items())]


def show(title: str, rows: Sequence[Row]) -> tuple[float, float]:
    """Print the rows, and return the mean and the worst absolute error."""
    print(f"\n{title:44}{'published':>10}{'modelled':>10}{'error':>9}")
    for name, published, modelled in rows:
        print(f"{name:44}{published:10,.1f}{modelled:10,.1f}{modelled / published - 1:+9.1%}")
    errors = [abs(modelled / published - 1) for _, published, modelled in rows]
    print(f"mean {statistics.mean(errors):.1%}, worst {max(errors):.1%}", flush=True)
    return statistics.mean(errors), max(errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("tilelang", nargs="?", type=Path, help="the folder of TileLang's source, with examples/ascend")
    source = parser.parse_args().tilelang
    mean, worst = show("Copies and GELU, microseconds", list(copies()))
    good = mean <= 0.15 and worst <= 0.35
    good &= show("Matrix products, microseconds", list(products()))[1] <= 0.25
    if source:
        times, regions = tilelang_examples(source)
        good &= show("Attention on a 950DT, microseconds", times)[1] <= 0.25
        show("Regions with a latency=, cycles", regions)
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
