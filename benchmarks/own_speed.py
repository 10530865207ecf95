"""How fast the compiler and the simulator themselves are, as ratios within one run.

Usage, from the repository's root: python -m benchmarks.own_speed [stock | slowest | scaling | simulation]

Times are processor time, the least of several tries, so that a busy machine moves them little.
"""

from __future__ import annotations

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
import tilelang
import tilelang.ascend.language as T

import tilelang_pto
from tilelang_pto.sim.engine import widening


def seconds(action: Callable[[], object], tries: int = 5) -> float:
    def once() -> float:
        start = time.process_time()
        action()
        return time.process_time() - start

    return min(once() for _ in range(tries))


def elementwise(extent: int, statements: int = 1, dtype: str = "float32") -> Any:
    """One loop of `statements` stores, each to its own row, so that none is dead."""

    @T.macro
    def one_row(row: int, x: Any, y: Any, i: Any) -> None:
        y[row, i] = x[i] * T.Cast(dtype, row + 2) + x[i]

    def body(x: Any, y: Any, i: Any) -> None:
        for row in range(statements):
            one_row(row, x, y, i)

    @T.prim_func
    def main(X: T.Tensor((extent,), dtype), Y: T.Tensor((statements, extent), dtype)):
        with T.Kernel(1):
            x = T.alloc_shared((extent,), dtype)
            y = T.alloc_shared((statements, extent), dtype)
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(extent):
                    body(x, y, i)
            T.copy(y, Y)

    return main


def rmsnorm(tokens: int, width: int, cores: int) -> Any:
    @T.prim_func
    def main(
        X: T.Tensor((tokens, width), "float32"),
        W: T.Tensor((width,), "float32"),
        Y: T.Tensor((tokens, width), "float32"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((width,), "float32")
            w = T.alloc_shared((width,), "float32")
            y = T.alloc_shared((width,), "float32")
            T.copy(W, w)
            for step in T.Pipelined(tokens // cores, num_stages=2):
                T.copy(X[step * cores + core, :], x)
                with T.SimdVF():
                    squares = T.alloc_fragment((width,), "float32")
                    total = T.alloc_fragment((1,), "float32")
                    for j in T.Parallel(width):
                        squares[j] = x[j] * x[j]
                    T.reduce_sum(squares, total)
                    for j in T.Parallel(width):
                        y[j] = x[j] * T.rsqrt(total[0] / width + 1e-6) * w[j]
                T.copy(y, Y[step * cores + core, :])

    return main


def quantizer(tokens: int, width: int, cores: int) -> Any:
    @T.prim_func
    def main(X: T.Tensor((tokens, width), "bfloat16"), Y: T.Tensor((tokens, width), "float8_e4m3fn")):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((width,), "bfloat16")
            y = T.alloc_shared((width,), "float8_e4m3fn")
            for step in T.Pipelined(tokens // cores, num_stages=2):
                T.copy(X[step * cores + core, :], x)
                with T.SimdVF():
                    for j in T.Parallel(width):
                        y[j] = T.cast(T.cast(x[j], "float32") * 3, "float8_e4m3fn")
                T.copy(y, Y[step * cores + core, :])

    return main


def random_normal(tokens: int, width: int, cores: int) -> Any:
    @T.prim_func
    def main(Y: T.Tensor((tokens, width), "float32")):
        with T.Kernel(cores) as core:
            y = T.alloc_shared((width,), "float32")
            for step in T.Pipelined(tokens // cores, num_stages=2):
                with T.SimtVF(threads=512):
                    T.rng_init(step)
                    for j in T.Parallel(width):
                        y[j] = T.rng_rand_float(dist="normal")
                T.copy(y, Y[step * cores + core, :])

    return main


def stock() -> None:
    """Compile time against stock TileLang's, on the test kernels that it compiles too. The aim is at most 2."""
    from tests.cases import CASES

    funcs = {name: make()["func"] for name, make in CASES.items()}
    funcs |= {f"{n}_statements": elementwise(1024, n) for n in (1, 8)}
    ratios = {}
    for name, func in funcs.items():
        compile_it = partial(tilelang_pto.emit, func)
        try:
            with tilelang_pto.disabled():
                theirs = seconds(compile_it)
        except Exception:  # Stock TileLang refuses in many ways.
            continue
        ours = seconds(compile_it)
        ratios[name] = ours / theirs
        print(f"{name:36} {ours * 1e3:6.0f} ms, stock {theirs * 1e3:6.0f} ms, ratio {ratios[name]:.2f}")
    mean = statistics.geometric_mean(ratios.values())
    print(f"{len(ratios)} kernels: geometric mean {mean:.2f}, worst {max(ratios.values()):.2f}")


def slowest() -> None:
    """The suite's slowest kernels, which stock TileLang refuses, in units of its time on a small element-wise one."""
    from st_suite.registry import all_cases

    with tilelang_pto.options(precise_division=False):
        cases = [case for case in all_cases().values() if case.kernel in ("softmax", "topk")]
        times = {case.name: seconds(partial(tilelang_pto.emit, case.simd()), 2) for case in cases}
    with tilelang_pto.disabled():  # Last: until the process's heap has grown, this takes three times as long.
        unit = seconds(partial(tilelang_pto.emit, elementwise(1024, 8)), 20)
    for name, spent in {**times, "in all": sum(times.values())}.items():
        print(f"{name:16} {spent:5.2f} s, {spent / unit:4.0f} units of {unit * 1e3:.0f} ms")


def scaling() -> None:
    """Ten times the extent should cost no more, and ten times the statements about ten times."""
    for what, pair in {
        "extent 2048 -> 20480": (elementwise(2048), elementwise(20480)),
        "statements 10 -> 100": (elementwise(512, 10), elementwise(512, 100)),
    }.items():
        small, large = (seconds(partial(tilelang_pto.emit, func), 3) for func in pair)
        short, long = (len(tilelang_pto.emit(func).splitlines()) for func in pair)
        print(f"{what}: time x{large / small:.2f} ({large * 1e3:.0f} ms), lines x{long / short:.2f} ({long})")


def simulation() -> None:
    """Calls of compiled kernels at 4096 x 4096, checks on, against NumPy and against running loops trip by trip."""
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((4096, 4096), np.float32), rng.standard_normal(4096, np.float32)
    y, short, fp8 = np.empty_like(x), x.astype(ml_dtypes.bfloat16), np.empty(x.shape, ml_dtypes.float8_e4m3fn)

    def normalized() -> np.ndarray:
        return x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + np.float32(1e-6)) * w

    def quantized() -> np.ndarray:
        return (short.astype(np.float32) * 3).astype(fp8.dtype)

    for make, cores, args, with_numpy in (
        (rmsnorm, 64, (x, w, y), normalized),
        (quantizer, 64, (short, fp8), quantized),
        (quantizer, 8, (short, fp8), quantized),
        (random_normal, 64, (y,), partial(rng.standard_normal, x.shape, np.float32)),
    ):
        kernel = tilelang.compile(make(*x.shape, cores), target="pto", execution_backend="sim")
        with mock.patch.object(widening, "ROWS", 0):
            plain = seconds(partial(kernel, *args), 2)
        theirs, ours = seconds(with_numpy, 3), seconds(partial(kernel, *args), 2)
        if make is random_normal:
            assert abs(y.mean()) < 1e-2 and abs(y.std() - 1) < 1e-2
        else:
            np.testing.assert_allclose(args[-1][::64].astype(float), with_numpy()[::64].astype(float), rtol=1e-5)
        ratios = f"{ours / theirs:.1f} times NumPy; trip by trip {plain / theirs:.1f} times"
        print(f"{make.__name__:14} {cores:2} cores: {ours:.2f} s, {ratios}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


def main() -> None:
    parts = {part.__name__: part for part in (stock, slowest, scaling, simulation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="run only this part")
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        print(f"\n{name}: {parts[name].__doc__}")
        parts[name]()


if __name__ == "__main__":
    main()
