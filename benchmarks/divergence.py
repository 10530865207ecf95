"""Simulation time of 64 cores that branch differently, against the same kernel on data that keeps them together.

Usage, from the repository's root: python -m benchmarks.divergence [CASE ...]

Each kernel reads a table of its own choices. The uniform table gives every core the most work that any core has in
the random one. Times are processor time, the least of seven runs, checks on. The aim is a ratio of at most 3.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tilelang
import tilelang.ascend.language as T

import tilelang_pto  # noqa: F401
from benchmarks.own_speed import seconds

CORES, STEPS, ROWS, WIDTH = 64, 16, 8, 256
TILE = ROWS * WIDTH
SHAPE = (STEPS, CORES, TILE)


@T.macro
def work(x: Any, y: Any, scale: float, count: Any = TILE) -> None:
    with T.SimdVF():
        for i in T.Parallel(count):
            y[i] = T.exp(x[i] * scale) + x[i]


@T.macro
def whole_tile(X: Any, Y: Any, x: Any, y: Any, step: Any, core: Any) -> None:
    T.copy(X[step, core, :], x)
    work(x, y, 0.5)
    T.copy(y, Y[step, core, :])


@T.macro
def branch(Choice: Any, X: Any, Y: Any, x: Any, y: Any, core: Any) -> None:
    for step in T.Pipelined(STEPS, num_stages=2):
        T.copy(X[step, core, :], x)
        if Choice[step, core, 0] > 0:
            work(x, y, 0.5)
        else:
            work(x, y, 0.25)
        T.copy(y, Y[step, core, :])


@T.macro
def skip(Choice: Any, X: Any, Y: Any, x: Any, y: Any, core: Any) -> None:
    for step in T.Pipelined(STEPS, num_stages=2):
        if Choice[step, core, 0] > 0:
            whole_tile(X, Y, x, y, step, core)


@T.macro
def trips(Choice: Any, X: Any, Y: Any, x: Any, y: Any, core: Any) -> None:
    for step in T.Pipelined(T.min(Choice[0, core, 0], STEPS), num_stages=2):
        whole_tile(X, Y, x, y, step, core)


@T.macro
def copy_sizes(Choice: Any, X: Any, Y: Any, x: Any, y: Any, core: Any, unit: int = 1) -> None:
    for step in T.serial(STEPS):
        count = T.min(Choice[step, core, 0] * unit, TILE)
        T.copy(X[step, core, :count], x[:count])
        work(x, y, 0.5)
        T.copy(y[:count], Y[step, core, :count])


@T.macro
def vector_trips(Choice: Any, X: Any, Y: Any, x: Any, y: Any, core: Any) -> None:
    for step in T.serial(STEPS):
        rows = T.min(Choice[step, core, 0], ROWS)
        T.copy(X[step, core, :], x)
        with T.SimdVF():
            for row in T.serial(rows):
                for i in T.Parallel(WIDTH):
                    x[row * WIDTH + i] = T.exp(x[row * WIDTH + i] * 0.5)
        T.copy(x, Y[step, core, :])


@T.macro
def vector_branch(Choice: Any, X: Any, Y: Any, x: Any, y: Any, core: Any) -> None:
    choices = T.alloc_shared((ROWS,), "int32")
    for step in T.serial(STEPS):
        T.copy(X[step, core, :], x)
        T.copy(Choice[step, core, :], choices)
        with T.SimdVF():
            for row in T.serial(ROWS):
                if choices[row] > 0:
                    for i in T.Parallel(WIDTH):
                        y[row * WIDTH + i] = T.exp(x[row * WIDTH + i] * 0.5)
                else:
                    for i in T.Parallel(WIDTH):
                        y[row * WIDTH + i] = T.exp(x[row * WIDTH + i] * 0.25)
        T.copy(y, Y[step, core, :])


#: The body of each kernel, and its largest choice.
CASES: dict[str, tuple[Callable[..., None], int]] = {
    "branch": (branch, 1),
    "skip": (skip, 1),
    "trips": (trips, STEPS),
    "copy_rows": (partial(copy_sizes, unit=WIDTH), ROWS),
    "copy_sizes": (copy_sizes, TILE),
    "vector_trips": (vector_trips, ROWS),
    "vector_branch": (vector_branch, 1),
}


def compiled(body: Callable[..., None]) -> Any:
    @T.prim_func
    def main(
        Choice: T.Tensor((STEPS, CORES, ROWS), "int32"), X: T.Tensor(SHAPE, "float32"), Y: T.Tensor(SHAPE, "float32")
    ):
        with T.Kernel(CORES) as core:
            x, y = T.alloc_shared((TILE,), "float32"), T.alloc_shared((TILE,), "float32")
            body(Choice, X, Y, x, y, core)

    return tilelang.compile(main, target="ascend")


def ratio(name: str) -> float:
    (body, most), rng = CASES[name], np.random.default_rng(0)
    kernel, x = compiled(body), rng.standard_normal(SHAPE, np.float32)
    varied, y = rng.integers(0, most + 1, (STEPS, CORES, ROWS), np.int32), np.zeros_like(x)
    tables = np.full_like(varied, most), varied
    together, apart = np.min([[seconds(partial(kernel, table, x, y), 1) for table in tables] for _ in range(7)], axis=0)
    return float(apart / together)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"run only these, of {', '.join(CASES)}")
    for name in parser.parse_args().cases or CASES:
        print(f"{name:14} {ratio(name):.1f} times the uniform kernel")


if __name__ == "__main__":
    main()
