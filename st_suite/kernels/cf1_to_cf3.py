"""CF1, CF2 and CF3: rounds of a one-sided branch that overwrites some elements with a sentinel."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import LOW, normal

SIZE = 256


@T.macro
def kill_in_fragment(a: T.Buffer, keys: T.Buffer, out: T.Buffer, rounds: int, by_index: bool) -> None:
    r = T.alloc_fragment((SIZE,), "float32")
    for i in T.Parallel(SIZE):
        r[i] = a[i]
    for k in T.serial(rounds):
        key = keys[k]
        for i in T.Parallel(SIZE):
            if i == key if by_index else r[i] > key:
                r[i] = LOW
    for i in T.Parallel(SIZE):
        out[i] = r[i]


@T.macro
def kill_in_ub(a: T.Buffer, keys: T.Buffer, out: T.Buffer, rounds: int) -> None:
    r = T.alloc_fragment((SIZE,), "float32")
    for k in T.serial(rounds):
        key = keys[k]
        for i in T.Parallel(SIZE):
            r[i] = a[i]
        for i in T.Parallel(SIZE):
            if r[i] > key:
                a[i] = LOW
    for i in T.Parallel(SIZE):
        out[i] = a[i]


def build(frame: Frame, kernel: str, rounds: int) -> PrimFunc:
    """`Keys` holds a threshold for each round, or in CF3 a victim's index."""
    key_type = "int32" if kernel == "cf3" else "float32"

    @T.prim_func
    def kill(
        A: T.Tensor((SIZE,), "float32"), Keys: T.Tensor((rounds,), key_type), Out: T.Tensor((SIZE,), "float32")
    ) -> None:
        with T.Kernel(1):
            a = T.alloc_shared((SIZE,), "float32")
            keys = T.alloc_shared((rounds,), key_type)
            out = T.alloc_shared((SIZE,), "float32")
            T.copy(A, a)
            T.copy(Keys, keys)
            with frame():
                if kernel == "cf2":
                    kill_in_ub(a, keys, out, rounds)
                else:
                    kill_in_fragment(a, keys, out, rounds, by_index=kernel == "cf3")
            T.copy(out, Out)

    return kill


def threshold_inputs(rounds: int, seed: int) -> InputSets:
    a = normal(np.random.default_rng(seed), SIZE)
    largest = np.sort(a)[::-1][:rounds]
    sets: InputSets = {"published": (a, largest * np.float32(0.99))}
    # The lowest threshold hides all others, so each round gets a set in which it is the lowest. It equals an
    # element, which a strict comparison spares.
    for k in range(rounds):
        thresholds = largest.copy()
        thresholds[k] = np.sort(a)[SIZE // 2 + k]
        sets[f"round_{k}_decides"] = (a, thresholds)
    return sets


def threshold_golden(a: np.ndarray, thresholds: np.ndarray) -> Arrays:
    return (np.where(a > thresholds.min(), np.float32(LOW), a),)


def victim_inputs() -> InputSets:
    rng = np.random.default_rng(13)
    a = normal(rng, SIZE)
    return {
        "published": (a, rng.choice(SIZE, 8, replace=False).astype(np.int32)),
        "vector_edges": (a, np.array([255, 0, 63, 64, 127, 128, 191, 192], np.int32)),
        "repeated_and_outside": (a, np.array([5, 5, -1, SIZE, 200, SIZE + 7, 5, -SIZE], np.int32)),
    }


def victim_golden(a: np.ndarray, victims: np.ndarray) -> Arrays:
    return (np.where(np.isin(np.arange(SIZE), victims), np.float32(LOW), a),)


def _threshold_case(kernel: str, variant: str, rounds: int, seed: int) -> Case:
    return Case(
        kernel,
        variant,
        partial(build, kernel=kernel, rounds=rounds),
        partial(threshold_inputs, rounds, seed),
        threshold_golden,
        Work(8 * SIZE + 4 * rounds, ops=2 * SIZE * rounds),
        twin={} if rounds == 8 else None,
    )


CASES = [
    _threshold_case("cf1", "k1_keep", 1, seed=11),
    _threshold_case("cf1", "k8_keep", 8, seed=11),
    _threshold_case("cf2", "remat", 8, seed=12),
    Case(
        "cf3",
        "remat_idx",
        partial(build, kernel="cf3", rounds=8),
        victim_inputs,
        victim_golden,
        Work(8 * SIZE + 4 * 8, ops=2 * SIZE * 8),
        twin={},
    ),
]
