"""SV4: a gather and a running sum, with the index kept in a fragment, reloaded or recomputed."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import normal


def build(frame: Frame, size: int, batch: int, arm: str) -> PrimFunc:
    @T.prim_func
    def sv4(
        A: T.Tensor((batch, size), "float32"),
        W: T.Tensor((size,), "float32"),
        Idx: T.Tensor((size,), "int32"),
        Out: T.Tensor((size,), "float32"),
    ) -> None:
        with T.Kernel(1):
            a = T.alloc_shared((batch, size), "float32")
            w = T.alloc_shared((size,), "float32")
            idx = T.alloc_shared((size,), "int32")
            out = T.alloc_shared((size,), "float32")
            T.copy(A, a)
            T.copy(W, w)
            T.copy(Idx, idx)
            with frame():
                if arm == "keep_idx":
                    held = T.alloc_fragment((size,), "int32")
                acc = T.alloc_fragment((size,), "float32")
                if arm == "keep_idx":
                    for i in T.Parallel(size):
                        held[i] = idx[i]
                for i in T.Parallel(size):
                    acc[i] = 0.0
                for b in T.serial(batch):
                    for i in T.Parallel(size):
                        if arm == "keep_idx":
                            acc[i] = acc[i] + a[b, i] * w[held[i]]
                        elif arm == "remat_idx":
                            p = idx[i]
                            acc[i] = acc[i] + a[b, i] * w[p]
                        else:
                            acc[i] = acc[i] + a[b, i] * w[(7 * i + 3) % size]
                for i in T.Parallel(size):
                    out[i] = acc[i]
            T.copy(out, Out)

    return sv4


def _formula(size: int) -> np.ndarray:
    return (7 * np.arange(size, dtype=np.int32) + 3) % size


def inputs(size: int, batch: int) -> InputSets:
    rng = np.random.default_rng(4)
    a, w = normal(rng, (batch, size)), normal(rng, size)
    return {
        "published": (a, w, _formula(size)),
        "permutation": (a, w, rng.permutation(size).astype(np.int32)),
        "repeated_indices": (a, w, rng.choice([0, 1, 63, 64, size // 2, size - 1], size).astype(np.int32)),
    }


def golden(arm: str, a: np.ndarray, w: np.ndarray, idx: np.ndarray) -> Arrays:
    chosen = w[_formula(len(w)) if arm == "remat_idx_calc" else idx]
    return ((a.astype(np.float64).sum(axis=0) * chosen).astype(np.float32),)


def _case(size: int, batch: int, arm: str, threads: int = 32) -> Case:
    reads_idx = arm != "remat_idx_calc"
    return Case(
        "sv4",
        f"e{size}_b{batch}_{arm}" + ("" if threads == 32 else f"_t{threads}"),
        partial(build, size=size, batch=batch, arm=arm),
        partial(inputs, size, batch),
        partial(golden, arm),
        Work(4 * size * (batch + 2 + reads_idx), ops=size * batch),
        rtol=1e-5,
        atol=1e-5,
        twin={"ARM": arm} if (size, batch) == (256, 8) and reads_idx else None,
        threads=threads,
        not_simt="TileLang cannot place thread barriers around an index bound from UB" if arm == "remat_idx" else "",
    )


_ARMS = ("keep_idx", "remat_idx_calc")
CASES = [
    *(_case(256, batch, arm) for batch in (8, 16) for arm in ("keep_idx", "remat_idx", "remat_idx_calc")),
    *(_case(size, 8, arm) for size in (512, 1024, 1536, 2048) for arm in _ARMS),
    *(_case(1024, 16, arm) for arm in _ARMS),
    *(_case(1024, 8, arm, threads=16) for arm in _ARMS),
]
