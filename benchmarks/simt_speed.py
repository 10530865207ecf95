"""Simulating the SIMT RMSNorm, 64 cores by 64 tokens at d = 4096 with all checks on, against NumPy on the same maths.

Usage, from the repository's root: python -m benchmarks.simt_speed
"""

from __future__ import annotations

import functools
import sys

import numpy as np
import tilelang.ascend.language as T

import tilelang_pto
from benchmarks.own_speed import seconds
from st_suite.kernels import rmsnorm_simt
from st_suite.kernels.rmsnorm import EPSILON

CORES, TOKENS, WIDTH = 64, 64 * 64, 4096
MOST = 300


def main() -> int:
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((TOKENS, WIDTH), np.float32), rng.standard_normal(WIDTH, np.float32)
    y, rstd = np.empty_like(x), np.empty(TOKENS, np.float32)
    func = rmsnorm_simt.build(functools.partial(T.SimtVF, threads=rmsnorm_simt.THREADS), WIDTH, CORES)

    def in_numpy() -> np.ndarray:
        return x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + EPSILON) * w

    numpy_time, ratios = seconds(in_numpy), []
    print(f"NumPy: {numpy_time:.3f} s")
    for bits in (128, 64):
        with tilelang_pto.options(simt_vector_bits=bits):
            time = seconds(lambda: tilelang_pto.simulate(func, x, w, y, rstd), tries=2)
        np.testing.assert_allclose(y, in_numpy(), rtol=1e-5)
        ratios.append(time / numpy_time)
        print(f"compile and simulate, float{bits // 32}: {time:.2f} s, {ratios[-1]:.0f} times NumPy (at most {MOST})")
    return int(max(ratios) > MOST)


if __name__ == "__main__":
    sys.exit(main())
