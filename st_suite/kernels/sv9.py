"""SV9: top-K indices by repeated maximum, lowest matching index and removal."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import INT_MAX, LOW, normal

SIZE = 256


def build(frame: Frame, rounds: int, arm: str) -> PrimFunc:
    keep_scores, keep_index = arm != "remat_scores", arm != "remat_idx"

    @T.prim_func
    def sv9(A: T.Tensor((SIZE,), "float32"), Out: T.Tensor((rounds,), "int32")) -> None:
        with T.Kernel(1):
            a = T.alloc_shared((SIZE,), "float32")
            out = T.alloc_shared((rounds,), "int32")
            T.copy(A, a)
            with frame():
                score = T.alloc_fragment((SIZE,), "float32")
                if keep_index:
                    index = T.alloc_fragment((SIZE,), "int32")
                bid = T.alloc_fragment((SIZE,), "int32")
                top = T.alloc_fragment((1,), "float32")
                win = T.alloc_fragment((1,), "int32")
                for i in T.Parallel(SIZE):
                    if keep_scores:
                        score[i] = a[i]
                    if keep_index:
                        index[i] = i
                for k in T.serial(rounds):
                    if not keep_scores:
                        for i in T.Parallel(SIZE):
                            score[i] = a[i]
                    T.reduce_max(score, top)
                    for i in T.Parallel(SIZE):
                        if score[i] == top[0]:
                            bid[i] = index[i] if keep_index else i
                        else:
                            bid[i] = INT_MAX
                    T.reduce_min(bid, win)
                    out[k] = win[0]
                    for i in T.Parallel(SIZE):
                        if (index[i] if keep_index else i) == win[0]:
                            if keep_scores:
                                score[i] = LOW
                            else:
                                a[i] = LOW
            T.copy(out, Out)

    return sv9


def inputs(rounds: int) -> InputSets:
    winners = [144, 33, 200, 7, 99, 12, 180, 55][:rounds]
    published = np.empty(SIZE, np.float32)
    published[np.setdiff1d(np.arange(SIZE), winners)] = -np.arange(SIZE - rounds)
    published[winners] = 1000 - np.arange(rounds)

    rng = np.random.default_rng(9)
    ties = normal(rng, SIZE)
    ties[[255, 192, 130, 66, 65]] = 7
    ties[[0, 64, 128, 191, 254]] = 5
    return {
        "published": (published,),
        "ties": (ties,),
        "all_equal": (np.full(SIZE, -2.5, np.float32),),
        "all_negative": (-1 - np.abs(normal(rng, SIZE)),),
    }


def golden(rounds: int, a: np.ndarray) -> Arrays:
    return (np.argsort(-a, kind="stable")[:rounds].astype(np.int32),)


CASES = [
    Case(
        "sv9",
        f"k{rounds}_{arm}",
        partial(build, rounds=rounds, arm=arm),
        partial(inputs, rounds),
        partial(golden, rounds),
        # A round takes a maximum, a comparison, a selection and a minimum; all but the last also remove the winner.
        Work(4 * (SIZE + rounds), ops=SIZE * (6 * rounds - 2)),
        twin={"ARM": arm} if rounds == 8 else None,
    )
    for rounds, arm in [(1, "keep"), (8, "keep"), (8, "remat_scores"), (8, "remat_idx")]
]
