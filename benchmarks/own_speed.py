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

import numpy as np
import tilelang.ascend.language as T

import tilelang_pto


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
    """Compile and simulate RMSNorm at 4096 x 4096 on 64 cores, checks on. The aim is 100 times NumPy, under 2 GB."""
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((4096, 4096), np.float32), rng.standard_normal(4096, np.float32)
    y, func = np.empty_like(x), rmsnorm(*x.shape, cores=64)

    def with_numpy() -> np.ndarray:
        return x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + np.float32(1e-6)) * w

    theirs, ours = seconds(with_numpy), seconds(lambda: tilelang_pto.simulate(func, x, w, y), 2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    np.testing.assert_allclose(y, with_numpy(), rtol=1e-5)
    print(f"{ours:.2f} s, NumPy {theirs * 1e3:.0f} ms, ratio {ours / theirs:.0f}; peak memory {peak:.2f} GiB")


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
