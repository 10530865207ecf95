"""CF5 and CF6: a division, and a Newton reciprocal, on one side of a lane-varying branch."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import F32_RTOL, magnitude, normal, uniform

SIZE, STEPS, EPSILON = 256, 3, 1e-4


def build_division(frame: Frame) -> PrimFunc:
    @T.prim_func
    def cf5(A: T.Tensor((SIZE,), "float32"), B: T.Tensor((SIZE,), "float32"), Y: T.Tensor((SIZE,), "float32")) -> None:
        with T.Kernel(1):
            top = T.alloc_shared((SIZE,), "float32")
            bottom = T.alloc_shared((SIZE,), "float32")
            out = T.alloc_shared((SIZE,), "float32")
            T.copy(A, top)
            T.copy(B, bottom)
            with frame():
                a = T.alloc_fragment((SIZE,), "float32")
                b = T.alloc_fragment((SIZE,), "float32")
                y = T.alloc_fragment((SIZE,), "float32")
                for i in T.Parallel(SIZE):
                    a[i] = top[i]
                    b[i] = bottom[i]
                for i in T.Parallel(SIZE):
                    m = magnitude(a[i])
                    if m < EPSILON:
                        y[i] = 0.0
                    else:
                        y[i] = a[i] / b[i]
                for i in T.Parallel(SIZE):
                    out[i] = y[i]
            T.copy(out, Y)

    return cf5


def build_newton(frame: Frame, start: float) -> PrimFunc:
    @T.prim_func
    def cf6(X: T.Tensor((SIZE,), "float32"), Y: T.Tensor((SIZE,), "float32")) -> None:
        with T.Kernel(1):
            source = T.alloc_shared((SIZE,), "float32")
            out = T.alloc_shared((SIZE,), "float32")
            T.copy(X, source)
            with frame():
                x = T.alloc_fragment((SIZE,), "float32")
                y = T.alloc_fragment((SIZE,), "float32")
                for i in T.Parallel(SIZE):
                    x[i] = source[i]
                for i in T.Parallel(SIZE):
                    m = magnitude(x[i])
                    if m < EPSILON:
                        y[i] = 0.0
                    else:
                        y[i] = start / x[i]
                        for _step in T.serial(STEPS):
                            y[i] = y[i] * (2.0 - x[i] * y[i])
                for i in T.Parallel(SIZE):
                    out[i] = y[i]
            T.copy(out, Y)

    return cf6


def _near_zero_first(rng: np.random.Generator, values: np.ndarray, percent: int, away: float) -> np.ndarray:
    """`values` with its first `percent` inside the guard and all the rest outside."""
    values = np.where(np.abs(values) < EPSILON, np.copysign(np.float32(away + 2 * EPSILON), values), values)
    count = round(SIZE * percent / 100)
    values[:count] = uniform(rng, -EPSILON / 2, EPSILON / 2, count)
    return values


def _guard_edges(values: np.ndarray) -> np.ndarray:
    """`values` with zeros, and both sides of the guard's edge, in every vector."""
    edge = np.float32(EPSILON)
    inside = np.nextafter(edge, np.float32(0))
    values = values.copy()
    values[::4] = np.resize([0.0, -0.0, edge, -edge, inside, -inside], SIZE // 4)
    return values


def division_inputs(percent: int) -> InputSets:
    rng = np.random.default_rng(15)
    a, b = 2 * normal(rng, SIZE), np.float32(0.5) + 2 * normal(rng, SIZE)
    a = _near_zero_first(rng, a, percent, 0.1)
    edges = _guard_edges(a)
    # The guarded lanes divide by zero, so a quotient that leaks out of them shows.
    return {"published": (a, b), "guard_edges": (edges, np.where(np.abs(edges) < np.float32(EPSILON), 0 * b, b))}


def division_golden(a: np.ndarray, b: np.ndarray) -> Arrays:
    return (np.where(np.abs(a) < np.float32(EPSILON), np.float32(0), a / b),)


def newton_inputs(percent: int) -> InputSets:
    rng = np.random.default_rng(16)
    x = _near_zero_first(rng, 1 + 2 * normal(rng, SIZE), percent, 0.5)
    # The reciprocal of an infinity is 0, and a Newton step turns that into NaN: without the steps it stays 0.
    infinite = x.copy()
    infinite[::8] = np.resize([np.inf, -np.inf], SIZE // 8)
    return {"published": (x,), "guard_edges": (_guard_edges(x),), "infinities": (infinite,)}


def newton_golden(start: float, x: np.ndarray) -> Arrays:
    y = start / x.astype(np.float64)
    for _ in range(STEPS):
        y *= 2 - x * y
    return (np.where(np.abs(x) < np.float32(EPSILON), 0, y).astype(np.float32),)


def _newton_case(variant: str, percent: int, start: float = 1.0) -> Case:
    return Case(
        "cf6",
        variant,
        partial(build_newton, start=start),
        partial(newton_inputs, percent),
        partial(newton_golden, start),
        Work(8 * SIZE, ops=(3 + 2 * STEPS) * SIZE, slow_ops=SIZE),
        rtol=F32_RTOL,
        twin={} if start == 1 else None,
        group="st" if start == 1 else "extra",
    )


CASES = [
    *(
        Case(
            "cf5",
            f"pnear{percent}",
            build_division,
            partial(division_inputs, percent),
            division_golden,
            Work(12 * SIZE, ops=2 * SIZE, slow_ops=SIZE),
            rtol=F32_RTOL,
            twin={},
        )
        for percent in (5, 25)
    ),
    *(_newton_case(f"pnear{percent}", percent) for percent in (5, 25)),
    # From half the reciprocal the steps leave errors of 1/4, 1/16 and 1/256, so the result counts them.
    _newton_case("rough_start", 25, start=0.5),
]
