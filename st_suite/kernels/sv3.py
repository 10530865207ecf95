"""SV3: a tile of accumulators, about the size of the register file, carried over an outer serial loop."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import f32, normal

STEPS, COLS, CHUNK = 16, 64, 16


@T.macro
def keep(a: T.Buffer, x: T.Buffer, out: T.Buffer, rows: int) -> None:
    acc = T.alloc_fragment((rows, COLS), "float32")
    for i, j in T.Parallel(rows, COLS):
        acc[i, j] = 0.0
    for k in T.serial(STEPS):
        w = T.alloc_var("float32")
        w = f32(x[k])
        for i, j in T.Parallel(rows, COLS):
            acc[i, j] = acc[i, j] + f32(a[k, i, j]) * w
    for i, j in T.Parallel(rows, COLS):
        out[i, j] = acc[i, j]


@T.macro
def split(a: T.Buffer, x: T.Buffer, out: T.Buffer, rows: int) -> None:
    acc = T.alloc_fragment((CHUNK, COLS), "float32")
    for c in T.serial(T.ceildiv(rows, CHUNK)):
        for i, j in T.Parallel(CHUNK, COLS):
            acc[i, j] = 0.0
        for k in T.serial(STEPS):
            w = T.alloc_var("float32")
            w = f32(x[k])
            for i, j in T.Parallel(CHUNK, COLS):
                r = c * CHUNK + i
                if r < rows:
                    acc[i, j] = acc[i, j] + f32(a[k, r, j]) * w
        for i, j in T.Parallel(CHUNK, COLS):
            r = c * CHUNK + i
            if r < rows:
                out[r, j] = acc[i, j]


def build(frame: Frame, rows: int, arm: str) -> PrimFunc:
    body = {"keep": keep, "split": split}[arm]

    @T.prim_func
    def sv3(
        A: T.Tensor((STEPS, rows, COLS), "float16"),
        X: T.Tensor((STEPS,), "float16"),
        Out: T.Tensor((rows, COLS), "float32"),
    ) -> None:
        with T.Kernel(1):
            a = T.alloc_shared((STEPS, rows, COLS), "float16")
            x = T.alloc_shared((STEPS,), "float16")
            out = T.alloc_shared((rows, COLS), "float32")
            T.copy(A, a)
            T.copy(X, x)
            with frame():
                body(a, x, out, rows)
            T.copy(out, Out)

    return sv3


def inputs(rows: int) -> InputSets:
    rng = np.random.default_rng(3)
    return {"published": (normal(rng, (STEPS, rows, COLS), np.float16), normal(rng, STEPS, np.float16))}


def golden(a: np.ndarray, x: np.ndarray) -> Arrays:
    """A product of two float16 values is exact in float32, so fusing changes nothing and the match is exact."""
    return (np.cumsum(a.astype(np.float32) * x.astype(np.float32)[:, None, None], axis=0)[-1],)


def _case(rows: int, arm: str) -> Case:
    terms, live_guard = STEPS * rows * COLS, arm == "split" and rows % CHUNK != 0
    return Case(
        "sv3",
        f"m{rows}_{arm}",
        partial(build, rows=rows, arm=arm),
        partial(inputs, rows),
        golden,
        Work(2 * terms + 2 * STEPS + 4 * rows * COLS, ops=2 * terms),
        twin=None if live_guard else {"ROWS": rows, "ARM": arm},
        group="extra" if live_guard else "st",
    )


CASES = [_case(24, "keep"), _case(32, "keep"), _case(32, "split"), _case(24, "split")]
