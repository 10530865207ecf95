"""SP1 and SP2: mixture-of-experts expansion of tokens into slots, and the weighted sum that brings them back."""

from functools import partial

import numpy as np
import tilelang.ascend.language as T

from st_suite.bound import Work
from st_suite.case import Arrays, Case, Frame, InputSets, PrimFunc
from st_suite.kernels.common import normal

TOKENS, PICKS, HIDDEN, GROUP = 32, 2, 128, 32
SLOTS, SCALES = TOKENS * PICKS, HIDDEN // GROUP


def build_expand(frame: Frame, keep_pos: bool) -> PrimFunc:
    @T.prim_func
    def sp1(
        V: T.Tensor((TOKENS, HIDDEN), "float32"),
        Sf: T.Tensor((TOKENS, SCALES), "float32"),
        Pos: T.Tensor((TOKENS, PICKS), "int32"),
        Expert: T.Tensor((SLOTS,), "int32"),
        Vx: T.Tensor((SLOTS, HIDDEN), "float32"),
        Sx: T.Tensor((SLOTS, SCALES), "float32"),
    ) -> None:
        with T.Kernel(1):
            v = T.alloc_shared((TOKENS, HIDDEN), "float32")
            sf = T.alloc_shared((TOKENS, SCALES), "float32")
            pos = T.alloc_shared((TOKENS, PICKS), "int32")
            expert = T.alloc_shared((SLOTS,), "int32")
            vx = T.alloc_shared((SLOTS, HIDDEN), "float32")
            sx = T.alloc_shared((SLOTS, SCALES), "float32")
            if keep_pos:
                row = T.alloc_shared((PICKS,), "int32")
            T.copy(V, v)
            T.copy(Sf, sf)
            T.copy(Pos, pos)
            T.copy(Expert, expert)
            with frame():
                values = T.alloc_fragment((HIDDEN,), "float32")
                scales = T.alloc_fragment((SCALES,), "float32")
                for p, j in T.Parallel(SLOTS, HIDDEN):
                    if expert[p] < 0:
                        vx[p, j] = 0.0
                for p, j in T.Parallel(SLOTS, SCALES):
                    if expert[p] < 0:
                        sx[p, j] = 0.0
                for t in T.serial(TOKENS):
                    for j in T.Parallel(HIDDEN):
                        values[j] = v[t, j]
                    for j in T.Parallel(SCALES):
                        scales[j] = sf[t, j]
                    if keep_pos:
                        for k in T.serial(PICKS):
                            row[k] = pos[t, k]
                    for k in T.serial(PICKS):
                        d = row[k] if keep_pos else pos[t, k]
                        if d >= 0:
                            for j in T.Parallel(HIDDEN):
                                vx[d, j] = values[j]
                            for j in T.Parallel(SCALES):
                                sx[d, j] = scales[j]
            T.copy(vx, Vx)
            T.copy(sx, Sx)

    return sp1


def build_combine(frame: Frame, scaled: bool, schedule: str) -> PrimFunc:
    """With `scaled` each row is multiplied by its group scales and its weight."""
    keep_pos = schedule != "remat_pos"

    @T.prim_func
    def sp2(
        Vx: T.Tensor((SLOTS, HIDDEN), "float32"),
        Sf: T.Tensor((SLOTS, SCALES), "float32"),
        W: T.Tensor((TOKENS, PICKS), "float32"),
        Pos: T.Tensor((TOKENS, PICKS), "int32"),
        Out: T.Tensor((TOKENS, HIDDEN), "float32"),
    ) -> None:
        with T.Kernel(1):
            vx = T.alloc_shared((SLOTS, HIDDEN), "float32")
            sf = T.alloc_shared((SLOTS, SCALES), "float32")
            w = T.alloc_shared((TOKENS, PICKS), "float32")
            pos = T.alloc_shared((TOKENS, PICKS), "int32")
            out = T.alloc_shared((TOKENS, HIDDEN), "float32")
            wide = T.alloc_shared((SLOTS, HIDDEN), "float32")
            row = T.alloc_shared((PICKS,), "int32")
            ub_sum = T.alloc_shared((HIDDEN,), "float32")
            T.copy(Vx, vx)
            T.copy(Sf, sf)
            T.copy(W, w)
            T.copy(Pos, pos)
            with frame():
                held_sum = T.alloc_fragment((HIDDEN,), "float32")
                acc = ub_sum if schedule == "remat_acc" else held_sum
                if scaled:
                    for p, g in T.Parallel(SLOTS, SCALES):
                        c = sf[p, g]
                        for u in T.serial(GROUP):
                            wide[p, g * GROUP + u] = c
                for t in T.serial(TOKENS):
                    for j in T.Parallel(HIDDEN):
                        acc[j] = 0.0
                    if keep_pos:
                        for k in T.serial(PICKS):
                            row[k] = pos[t, k]
                    for k in T.serial(PICKS):
                        d = row[k] if keep_pos else pos[t, k]
                        if d >= 0:
                            weight = T.alloc_var("float32")
                            weight = 1.0
                            if scaled:
                                weight = w[t, k]
                            for j in T.Parallel(HIDDEN):
                                factor = weight
                                if scaled:
                                    factor = weight * wide[d, j]
                                acc[j] = acc[j] + vx[d, j] * factor
                    for j in T.Parallel(HIDDEN):
                        out[t, j] = acc[j]
            T.copy(out, Out)

    return sp2


def _routings(rng: np.random.Generator, dropped: tuple[int, int]) -> dict[str, np.ndarray]:
    """Slot tables: the published near-identity, a real permutation, and one with repeats and many gaps."""
    published = np.arange(SLOTS, dtype=np.int32).reshape(TOKENS, PICKS)
    published[dropped] = -1
    repeated = rng.integers(-8, SLOTS // 2, (TOKENS, PICKS), dtype=np.int32)
    repeated[3] = -1
    repeated[7] = SLOTS - 1
    return {
        "published": published,
        "permutation": rng.permutation(SLOTS).astype(np.int32).reshape(TOKENS, PICKS),
        "repeated_slots": repeated,
    }


def expand_inputs() -> InputSets:
    rng = np.random.default_rng(101)
    v, sf = normal(rng, (TOKENS, HIDDEN)), normal(rng, (TOKENS, SCALES))
    slots = np.arange(SLOTS, dtype=np.int32)
    routings = _routings(rng, dropped=(0, PICKS - 1))
    sets: InputSets = {
        name: (v, sf, pos, np.where(np.isin(slots, pos), slots, np.int32(-1))) for name, pos in routings.items()
    }
    # Every row is zeroed first, so each copied row also tests the order of two stores.
    sets["all_padding"] = (v, sf, routings["repeated_slots"], -1 - slots)
    return sets


def expand_golden(v: np.ndarray, sf: np.ndarray, pos: np.ndarray, expert: np.ndarray) -> Arrays:
    """Every input set marks as padding each row that nothing targets, so no row is left undefined."""
    token = {slot: t for (t, _), slot in np.ndenumerate(pos)}  # The last token to name a slot wins.
    return tuple(
        np.stack([rows[token[slot]] if slot in token else np.zeros_like(rows[0]) for slot in range(len(expert))])
        for rows in (v, sf)
    )


def combine_inputs() -> InputSets:
    rng = np.random.default_rng(102)
    vx, sf, w = normal(rng, (SLOTS, HIDDEN)), normal(rng, (SLOTS, SCALES)), normal(rng, (TOKENS, PICKS))
    routings = _routings(rng, dropped=(TOKENS - 1, PICKS - 1))
    sets: InputSets = {name: (vx, sf, w, pos) for name, pos in routings.items()}
    # What a dropped pick would have read is NaN, so multiplying it by zero does not pass for skipping it.
    pos = routings["repeated_slots"].copy()
    pos[pos == 0] = -1
    unused = ~np.isin(np.arange(SLOTS), pos)[:, None]
    nan = np.float32(np.nan)
    sets["unused_rows_are_nan"] = (np.where(unused, nan, vx), sf, np.where(pos < 0, nan, w), pos)
    return sets


def combine_golden(scaled: bool, vx: np.ndarray, sf: np.ndarray, w: np.ndarray, pos: np.ndarray) -> Arrays:
    terms = vx[pos].astype(np.float64)
    if scaled:
        terms *= w[..., None] * sf[pos].repeat(GROUP, axis=2)
    return (np.where(pos[..., None] >= 0, terms, 0).sum(axis=1).astype(np.float32),)


def _combine_case(scaled: bool, schedule: str) -> Case:
    picks = SLOTS - 1
    return Case(
        "sp2",
        ("sf1_w1_" if scaled else "sf0_w0_") + schedule,
        partial(build_combine, scaled=scaled, schedule=schedule),
        combine_inputs,
        partial(combine_golden, scaled),
        Work(4 * (HIDDEN * (picks + TOKENS) + SLOTS + scaled * picks * (SCALES + 1)), ops=picks * HIDDEN),
        rtol=1e-5,
        atol=1e-5,
        twin={"SCALED": scaled, "ARM": schedule} if schedule.endswith("_acc") else None,
    )


CASES = [
    *(
        Case(
            "sp1",
            arm,
            partial(build_expand, keep_pos=arm == "keep_pos"),
            expand_inputs,
            expand_golden,
            Work(4 * ((TOKENS + SLOTS) * (HIDDEN + SCALES) + 2 * SLOTS)),
            twin={} if arm == "keep_pos" else None,
        )
        for arm in ("keep_pos", "remat_pos")
    ),
    *(_combine_case(False, schedule) for schedule in ("keep_acc", "remat_acc")),
    *(_combine_case(True, schedule) for schedule in ("keep_acc", "remat_acc", "keep_pos", "remat_pos")),
]
