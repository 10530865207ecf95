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
import types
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
    for part in range({parts}):
        for again in range({passes}):
            own = pto.addptr(X, (pto.get_block_idx() * {apart} + again * {onward}) % {cores} * {share} * {columns})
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


def read(height: int, width: int, *, rows: int = SIDE, columns: int = SIDE, cube: bool = False, **order: int) -> float:
    """Each core reads its band of a float16 matrix in tiles, and waits for none of them.

    It makes `passes` over each of the columns' `parts`. With `onward=1` each pass takes the next band, and with
    `apart=0` all cores start at the same one.
    """
    cores, order = 32 if cube else 64, {"passes": 1, "parts": 1, "onward": 0, "apart": 1} | order
    sizes = {"height": height, "width": width, "columns": columns, "cores": cores, "share": rows // cores, **order}
    sizes["across"] = -(-columns // order["parts"] // width)
    kind, space, copy = ("cube", "mat", _INTO_L1) if cube else ("vector", "ub", _INTO_UB)
    text = _READ.format(kind=kind, space=space, copy=copy.format(**sizes), **sizes)
    return sim.run_source(text, {"X": np.empty((rows, columns), np.float16)}, cores, timing="only").kernel_us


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


def plain_product(n: int = 8192, tile: int = 256) -> Any:
    """float16 on 4 x 8 cubes. L1 holds two square tiles of each operand."""

    @T.prim_func
    def kernel(A: T.Tensor((n, n), "float16"), B: T.Tensor((n, n), "float16"), C: T.Tensor((n, n), "float16")):
        with T.Kernel(32) as core:
            a, b = T.alloc_l1((tile, tile), "float16"), T.alloc_l1((tile, tile), "float16")
            sums = T.alloc_l0c((tile, tile), "float32")
            for i, j in T.grid(n // 4 // tile, n // 8 // tile):
                row, column = core % 4 * (n // 4) + i * tile, core // 4 * (n // 8) + j * tile
                for k in T.Pipelined(n // tile, num_stages=2):
                    T.copy(A[row, k * tile], a)
                    T.copy(B[column, k * tile], b)
                    T.gemm(a, b, sums, transpose_B=True, clear_accum=k == 0)
                T.copy(sums, C[row, column])

    return build(kernel)


_THREADS = """\
from ptodsl import pto

@pto.jit(name="threads", kernel_kind="vector", target="a5", mode="explicit")
def threads(X: pto.ptr(pto.f32, "gm"), Y: pto.ptr(pto.f32, "gm")):
    first = pto.get_block_idx() * {threads}
    with pto.simt({threads}, 1, 1):
        for i in range(first + pto.get_tid_x(), {size}, {blocks} * {threads}):
            pto.store(pto.load(X, i), Y, {place})
"""


def by_threads(blocks: int, threads: int, size: int, place: str = "i", cores: int = 64) -> float:
    """SIMT threads take turns to copy `size` elements."""
    text = _THREADS.format(blocks=blocks, threads=threads, size=size, place=place)
    with tilelang_pto.options(machine={"cores": cores}):
        return sim.run_source(text, {name: np.empty(size, np.float32) for name in "XY"}, blocks, "only").kernel_us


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


def shared_reads() -> Iterator[Row]:
    """Every core reads all of a matrix that fits L2, in rows of one sector."""
    whole = {"rows": 8192, "columns": 512, "onward": 1}
    yield "all read all into UB, each from its own band", 335.6, read(128, 64, passes=64, **whole)
    yield "  in the same order", 342.3, read(128, 64, passes=64, apart=0, **whole)
    yield "all read all into L1, each from its own band", 187.4, read(256, 64, passes=32, cube=True, **whole)
    yield "  in the same order", 370.0, read(256, 64, passes=32, apart=0, cube=True, **whole)


def threads() -> Iterator[Row]:
    for blocks, published in ((1, 1.717), (72, 2.562), (128, 3.262), (1024, 16.446)):
        yield f"no work in {blocks} blocks, on 72 cores", published, by_threads(blocks, 2048, 0, cores=72)
    yield "copy of 1024 x 1024, 2,048 threads", 6.262, by_threads(64, 2048, 1 << 20)
    yield "  1,024 threads", 8.649, by_threads(64, 1024, 1 << 20)
    yield "  transposed, 2,048 threads", 36.337, by_threads(64, 2048, 1 << 20, "i % 1024 * 1024 + i // 1024")


def products() -> Iterator[Row]:
    report = timed(plain_product())
    yield "float16 product of 8192", 2591.4, report.kernel_us
    yield "  pipe MTE2", 1926.4, report.pipe_us["MTE2"]
    for n, published in ((2048, 38.3), (4096, 187.9), (6144, 602.0), (8192, 1474.9)):
        yield f"MX float8 product of {n}", published, product(n)


def _ops(text: str, rows: int = 1) -> list[dict[str, Any]]:
    """Instructions as `name result sources`, with registers by number. Each is repeated for `rows` rows."""
    return [
        {"op": name, "dtype": "f32", "dst": registers[:1] * (name != "vsts"), "src": registers[name != "vsts" :]}
        for name, *numbers in map(str.split, text.split(","))
        for registers in ([f"v{int(number) + 4 * row}" for number in numbers] for row in range(rows))
    ]


def vector_functions() -> Iterator[Row]:
    """Cycles of one launch. The softmax's inner loops have run-time bounds, so they are not unrolled."""
    gelu = "vmul 1 0 0, vmul 1 1 0, vmuls 1 1, vadd 1 1 0, vmuls 1 1, vexp 1 1, vadds 1 1, vdiv 1 0 1"
    bell = "vadds 1 1, vmul 1 1 1, vmuls 1 1, vadds 1 1, vexp 1 1"
    whole, halves = f"vlds 0, {gelu}, {bell}, vsts 1", (f"vlds 0, {gelu}, vsts 1", f"vlds 1, {bell}, vsts 1")
    for name, microseconds, program in (
        ("GELU and a bell curve, half registers", 244.299, [{"loop": 256, "body": _ops(whole)}]),
        ("  whole registers", 125.203, [{"loop": 128, "body": _ops(whole)}]),
        ("  in two loops", 97.184, [{"loop": 128, "body": _ops(half)} for half in halves]),
    ):
        yield name, microseconds * 1650 / 128, sim.timing.case_cycles({"program": program})

    def phase(rows: int, gather: str, reduce: str, apply: str) -> dict[str, Any]:
        first, second = (f"vlds 1, {gather} 0 0 1", f"vlds 1, {apply} 2 1 0, vsts 2")
        body = [*_ops("vbr 0", rows), {"loop": 2, "body": _ops(first, rows)}, *_ops(f"{reduce} 0 0, vdup 0 0", rows)]
        return {"loop": 128 // rows, "body": [*body, {"loop": 2, "body": _ops(second, rows)}]}

    for name, rows, published in (("softmax of 128 x 128", 1, 3424), ("  two rows at a time", 2, 1785)):
        program = [
            phase(rows, "vmax", "vcmax", "vexpdif"),
            {"barrier": "VLD_VST"},
            phase(rows, "vadd", "vcadd", "vdiv"),
        ]
        yield name, published, sim.timing.case_cycles({"program": program})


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
        ("", 0, per_token_cast_simd(8192, 1024).prim_func),  # Its figure is for the slowest shape, as this is.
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


def sparse_attention(source: Path, *, decode: bool) -> Row:
    """FlashMLA, whose addresses come from data, so that it has to run. The published size would take too long.

    Each cube runs a few queries, and the rest are taken to follow at the same pace. Keys are chosen at random, and all
    scores are equal, so no output is rescaled.
    """
    sys.modules["examples"] = package = types.ModuleType("examples")  # Ours has the same name.
    package.__path__ = [str(source / "examples")]
    from examples.ascend.flashmla.kernel import sparse_attention as make

    few, (queries, tflops) = 32 * 6, (2048, 362) if decode else (4096, 405)
    if decode:  # Four queries share a sequence, which has 256 keys in float8 and 2,048 in float4.
        main, extra = few // 4 * 256, few // 4 * 2048
        caches = {"kv_storage_bytes": main * 528, "extra_storage_bytes": extra * 288}
        built = build(make(few, main + extra, 128, kv_format="fp8", extra_topk=512, extra_format="fp4", **caches))
    else:
        built = build(make(few, 4096, 640))
    args = {p.name: np.zeros(p.shape({}), arrays.numpy_dtype(p.dtype)) for p in built.signature.parameters}
    random = np.random.default_rng(0)
    for name, keys in ({"Indices": 256, "ExtraIndices": 2048} if decode else {"Indices": 4096}).items():
        for query, chosen in enumerate(args[name]):
            chosen[::2] = query // 4 * keys * decode + random.permutation(keys // 2)[: len(chosen) // 2]
            chosen[1::2] = chosen[::2] + keys // 2  # One copy takes both. With one pitch, the cores run as one group.
    with tilelang_pto.options(machine="950DT"):
        (whole,) = built.run(built.signature.bind(list(args.values())), timing=True).times
    (loads,) = (track for track in whole.tracks if (track.core, track.pipe) == ("cube", "MTE2"))
    starts = [span.start for span in loads.spans if not span.cause][2:]  # The first two queries load at once.
    rest = (queries - few) / 32 * whole.microseconds(statistics.mean(np.diff(starts)))
    return (
        f"FlashMLA, {'decode' if decode else 'prefill'}",
        queries * 4 * 64 * 512 * 640 / tflops / 1e6,
        whole.kernel_us + rest,
    )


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
    show("Reads from L2, microseconds", list(shared_reads()))
    show("Vector functions, cycles", list(vector_functions()))
    show("SIMT kernels, microseconds", list(threads()))
    if source:
        times, regions = tilelang_examples(source)
        times += [sparse_attention(source, decode=decode) for decode in (False, True)]
        good &= show("Attention on a 950DT, microseconds", times)[1] <= 0.25
        show("Regions with a latency=, cycles", regions)
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
