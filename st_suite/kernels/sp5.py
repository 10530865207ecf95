"""SP5: rows fetched by index and scaled by group, with the scales apart or appended to each row."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import normal, uniform

ROWS, HIDDEN, GROUP, QUERIES = 64, 128, 32, 32
SCALES = HIDDEN // GROUP


@T.macro
def fetch_rows(values: T.Buffer, scales: T.Buffer, first_scale: int, idx: T.Buffer, out: T.Buffer) -> None:
    for q in T.serial(QUERIES):
        d = idx[q]
        for g in T.Parallel(SCALES):
            c = scales[d, first_scale + g]
            for u in T.serial(GROUP):
                j = g * GROUP + u
                out[q, j] = values[d, j] * c


def build_sideband(frame: Frame) -> PrimFunc:
    @T.prim_func
    def sp5(
        V: T.Tensor((ROWS, HIDDEN), "float32"),
        Sf: T.Tensor((ROWS, SCALES), "float32"),
        Idx: T.Tensor((QUERIES,), "int32"),
        Out: T.Tensor((QUERIES, HIDDEN), "float32"),
    ) -> None:
        with T.Kernel(1):
            v = T.alloc_shared((ROWS, HIDDEN), "float32")
            sf = T.alloc_shared((ROWS, SCALES), "float32")
            idx = T.alloc_shared((QUERIES,), "int32")
            out = T.alloc_shared((QUERIES, HIDDEN), "float32")
            T.copy(V, v)
            T.copy(Sf, sf)
            T.copy(Idx, idx)
            with frame():
                fetch_rows(v, sf, 0, idx, out)
            T.copy(out, Out)

    return sp5


def build_interleave(frame: Frame) -> PrimFunc:
    @T.prim_func
    def sp5(
        Pack: T.Tensor((ROWS, HIDDEN + SCALES), "float32"),
        Idx: T.Tensor((QUERIES,), "int32"),
        Out: T.Tensor((QUERIES, HIDDEN), "float32"),
    ) -> None:
        with T.Kernel(1):
            pack = T.alloc_shared((ROWS, HIDDEN + SCALES), "float32")
            idx = T.alloc_shared((QUERIES,), "int32")
            out = T.alloc_shared((QUERIES, HIDDEN), "float32")
            T.copy(Pack, pack)
            T.copy(Idx, idx)
            with frame():
                fetch_rows(pack, pack, HIDDEN, idx, out)
            T.copy(out, Out)

    return sp5


def inputs(packed: bool) -> InputSets:
    rng = np.random.default_rng(105)
    table: Arrays = (normal(rng, (ROWS, HIDDEN)), uniform(rng, 0.5, 2, (ROWS, SCALES)))
    if packed:
        table = (np.hstack(table),)
    return {
        "published": (*table, rng.integers(0, ROWS, QUERIES).astype(np.int32)),
        "first_and_last_rows": (*table, rng.choice([0, 1, ROWS - 2, ROWS - 1], QUERIES).astype(np.int32)),
    }


def golden(*arrays: np.ndarray) -> Arrays:
    rows = np.hstack(arrays[:-1])[arrays[-1]]
    return (rows[:, :HIDDEN] * rows[:, HIDDEN:].repeat(GROUP, axis=1),)


CASES = [
    Case(
        "sp5",
        arm,
        build,
        partial(inputs, packed=arm == "interleave"),
        golden,
        Work(4 * QUERIES * (2 * HIDDEN + SCALES + 1), ops=QUERIES * HIDDEN),
        twin={"ARM": arm},
    )
    for arm, build in [("sideband", build_sideband), ("interleave", build_interleave)]
]
