"""The error of each float32 function in the simulator, in units in the last place, against float64.

Usage, from the repository's root: python -m benchmarks.maths_error [NAME ...]

The simulator rounds `vexp`, `vln`, `vsqrt` and `vdiv` correctly, where a device may be 1 ulp off.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tilelang.ascend.language as T

import tilelang_pto

SAMPLES, TILE = 1 << 20, 8192
SMALLEST_NORMAL, LARGEST = 2.0**-126, float(np.finfo(np.float32).max)


class Function(NamedTuple):
    """`span` bounds the evenly spread half of the samples; `most` is the error that the tests allow."""

    scalar: Callable[..., Any]
    exact: Callable[..., Any]
    span: float
    most: float
    arity: int = 1


FUNCTIONS = {
    "abs": Function(T.abs, np.abs, 10, 0),
    "floor": Function(T.floor, np.floor, 100, 0),
    "ceil": Function(T.ceil, np.ceil, 100, 0),
    "round": Function(T.round, np.rint, 100, 0),
    "trunc": Function(T.trunc, np.trunc, 100, 0),
    "exp": Function(T.exp, np.exp, 90, 0.51),
    "exp2": Function(T.exp2, np.exp2, 130, 2),
    "exp10": Function(T.exp10, lambda x: 10.0**x, 40, 2),
    "log": Function(T.log, np.log, 4, 0.51),
    "log2": Function(T.log2, np.log2, 4, 2),
    "log10": Function(T.log10, np.log10, 4, 2.5),
    "log1p": Function(T.log1p, np.log1p, 2, 3),
    "sqrt": Function(T.sqrt, np.sqrt, 4, 0.51),
    "rsqrt": Function(T.rsqrt, lambda x: 1 / np.sqrt(x), 4, 1.5),
    "sigmoid": Function(T.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 30, 3),
    "tanh": Function(T.tanh, np.tanh, 4, 2),
    "erf": Function(T.erf, np.vectorize(math.erf), 4.5, 2),
    "sin": Function(T.sin, np.sin, 100, 3),
    "cos": Function(T.cos, np.cos, 100, 3),
    "pow": Function(T.pow, np.power, 30, 3, arity=2),
}


def simulated(function: Function, *operands: np.ndarray) -> np.ndarray:
    """`function` of float32 vectors, through the compiler and the simulator."""
    size = len(operands[0])
    tile = min(size, TILE)

    @T.prim_func
    def main(X: T.Tensor((2, size), "float32"), Y: T.Tensor((size,), "float32")):
        with T.Kernel(size // tile) as core:
            x = T.alloc_shared((2, tile), "float32")
            y = T.alloc_shared((tile,), "float32")
            T.copy(X[:, core * tile : (core + 1) * tile], x)
            with T.SimdVF():
                for i in T.Parallel(tile):
                    y[i] = function.scalar(*(x[0, i], x[1, i])[: function.arity])
            T.copy(y, Y[core * tile : (core + 1) * tile])

    result = np.empty(size, np.float32)
    tilelang_pto.simulate(main, np.stack([operands[0], operands[-1]]), result)
    return result


def samples(function: Function, count: int) -> list[np.ndarray]:
    """Half spread evenly over the function's span, and half over every exponent of the normal floats."""
    rng, half = np.random.default_rng(0), count // 2
    spread = rng.choice([-1, 1], half) * 2.0 ** rng.uniform(-126, 127.99, half)
    x = np.concatenate([rng.uniform(-function.span, function.span, half), spread]).astype(np.float32)
    if function.arity == 1:
        return [x]
    # Bases close to 1 too, with powers whose results cover the whole range.
    x[::4] = 1 + rng.choice([-0.5, 1], len(x[::4])) * 2.0 ** rng.uniform(-20, 0, len(x[::4]))
    return [np.abs(x), (rng.uniform(-125, 125, count) / np.log2(np.abs(x).astype(np.float64))).astype(np.float32)]


def errors(function: Function, operands: list[np.ndarray], got: np.ndarray) -> np.ndarray:
    """The error of each result in ulp. A subnormal result may be flushed; a wrong NaN is an infinite error."""
    with np.errstate(all="ignore"):
        exact = function.exact(*(operand.astype(np.float64) for operand in operands))
        rounded = exact.astype(np.float32)
        ulp = 2.0 ** (np.floor(np.log2(np.clip(np.abs(exact), SMALLEST_NORMAL, LARGEST))) - 23)
        error = np.nan_to_num(np.abs(got - exact) / ulp, nan=np.inf, posinf=np.inf)
    same = ~np.isfinite(rounded) & ((got == rounded) | (np.isnan(got) & np.isnan(exact)))
    return np.where(same | ((got == 0) & (np.abs(exact) < SMALLEST_NORMAL)), 0, error)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(FUNCTIONS)} (default: all)")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in FUNCTIONS]:
        parser.error(f"no function is named {unknown[0]}; --help lists them")
    print("| Function | Largest error (ulp) | At |\n|---|---|---|")
    too_large = False
    for name in names or FUNCTIONS:
        function = FUNCTIONS[name]
        operands = samples(function, SAMPLES)
        error = errors(function, operands, simulated(function, *operands))
        worst = int(error.argmax())
        print(f"| {name} | {error[worst]:.2f} | {', '.join(str(operand[worst]) for operand in operands)} |", flush=True)
        too_large |= error[worst] > function.most
    return int(too_large)


if __name__ == "__main__":
    sys.exit(main())
