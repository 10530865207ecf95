"""TopK: the indices of each token's best experts, best first. Ties go to the lowest index."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import INT_MAX, NO_THREAD_LAYOUT, normal

CORES, PICKS = 4, 8


def build(frame: Frame, experts: int) -> PrimFunc:
    tokens = T.dynamic("tokens")

    @T.prim_func
    def topk(Scores: T.Tensor((tokens, experts), "float32"), Index: T.Tensor((tokens, PICKS), "int32")) -> None:
        with T.Kernel(CORES) as core:
            scores = T.alloc_shared((experts,), "float32")
            index = T.alloc_shared((PICKS,), "int32")
            for step in T.Pipelined(T.ceildiv(tokens - core, CORES), num_stages=2):
                token = step * CORES + core
                T.copy(Scores[token, :], scores)
                with frame():
                    score = T.alloc_fragment((experts,), "float32")
                    # A winner gives up its ticket, so it cannot win again when only -inf is left.
                    ticket = T.alloc_fragment((experts,), "int32")
                    bid = T.alloc_fragment((experts,), "int32")
                    best = T.alloc_fragment((1,), "float32")
                    winner = T.alloc_fragment((1,), "int32")
                    for e in T.Parallel(experts):
                        score[e] = scores[e]
                        ticket[e] = e
                    for k in T.serial(PICKS):
                        T.reduce_max(score, best)
                        for e in T.Parallel(experts):
                            bid[e] = T.if_then_else(score[e] == best[0], ticket[e], INT_MAX)
                        T.reduce_min(bid, winner)
                        index[k] = winner[0]
                        for e in T.Parallel(experts):
                            if ticket[e] == winner[0]:
                                score[e] = -T.infinity("float32")
                                ticket[e] = INT_MAX
                T.copy(index, Index[token, :])

    return topk


def inputs(experts: int) -> InputSets:
    rng = np.random.default_rng(201)
    random = normal(rng, (CORES, experts))
    ties = rng.integers(-20, 0, (13, experts)).astype(np.float32)
    ties[0] = 1.5
    ties[1, ::2], ties[1, 1::2] = -0.0, 0.0
    sparse = np.full((6, experts), -np.inf, np.float32)
    sparse[1, experts - 1] = -3
    sparse[2, [experts - 1, 64, 2]] = 1, 1, -4
    sparse[3, : PICKS - 1] = np.arange(PICKS - 1)
    sparse[4, [130, 63]] = np.inf
    sparse[5, 100] = np.finfo(np.float32).min
    return {"random": (random,), "ties": (ties,), "few_finite_scores": (sparse,), "one_token": (random[:1],)}


def golden(scores: np.ndarray) -> Arrays:
    return (np.argsort(-scores, axis=1, kind="stable")[:, :PICKS].astype(np.int32),)


CASES = [
    Case(
        "topk",
        f"e{experts}",
        partial(build, experts=experts),
        partial(inputs, experts),
        golden,
        # A round takes a maximum, a comparison, a selection and a minimum; all but the last also remove the winner.
        Work(4 * (experts + PICKS), ops=experts * (6 * PICKS - 2)),
        twin={"EXPERTS": experts},
        group="product",
        cores=CORES,
        not_simt=NO_THREAD_LAYOUT if experts % 32 else "",
    )
    for experts in (161, 256, 384)
]
