"""Each operator of the library against its torch reference, on several cores and with a ragged last tile."""

from functools import partial

import pytest
import torch

import tilelang_pto
from benchmarks.operators.rows import ROWS, blank
from examples.operators import cast_back, per_token_cast, topk_gate

# Tokens, and what differs from the benchmark. A core takes three tiles, and a last tile of several tokens is short.
CASES = {
    "per_token_e8m0": (9, {"rows": 2}),
    "per_token_fp4": (3, {"rows": 2, "cols": 256}),
    "per_channel_cast": (288, {"rows": 64}),
    "per_block_cast": (35, {"cols": 256}),
    "cast_back_e8m0": (195, {}),
    "swiglu_exact": (5, {}),
    "swiglu_backward_exact": (5, {}),
    "rmsnorm": (9, {"rows": 2}),
    "rmsnorm_backward": (9, {}),
    "rope_pairs_64": (131, {}),
    "sinkhorn": (17, {}),
    "sinkhorn_backward": (17, {"rows": 4}),
    "mhc_pre": (5, {}),
    "mhc_pre_backward": (5, {}),
    "mhc_post": (5, {}),
    "mhc_post_backward": (5, {}),
    "topk_gate": (5, {}),
    "engram_gate": (5, {}),
    "online_softmax": (259, {}),
    "rescale": (259, {}),
    "normalize_weight": (515, {}),
    "engram_hash": (35, {"rows": 8}),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator_matches_torch(name):
    row, (tokens, tile) = ROWS[name], CASES[name]
    inputs, expected = row.sample(tokens)
    outputs = blank(expected)
    tilelang_pto.simulate(row.ours(cores=2, **tile), *inputs, *outputs)
    row.check(outputs, expected)


def test_topk_gate_stops_at_a_score_that_is_not_finite():
    scores = torch.ones(3, 8)
    scores[1, 5] = torch.nan
    with pytest.raises(tilelang_pto.sim.SimError, match="a score is not finite"):
        tilelang_pto.simulate(topk_gate.topk_gate(8, 1, cores=2), scores, torch.empty(3, 1, dtype=torch.int64))


@pytest.mark.parametrize(
    "make",
    [
        partial(per_token_cast.per_token_cast, 1024, cols=768),
        partial(cast_back.cast_back, 100),
        partial(topk_gate.topk_gate, 4, 5),
    ],
)
def test_sizes_that_do_not_fit_are_refused(make):
    with pytest.raises(ValueError, match="must|cannot"):
        make()
