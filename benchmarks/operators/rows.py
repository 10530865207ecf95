"""What is compared: each row's operator, inputs, reference and expert."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from benchmarks.operators import experts
from examples.operators import (
    attention_steps,
    cast_back,
    engram_gate,
    engram_hash,
    mhc_post,
    mhc_pre,
    normalize_weight,
    per_block_cast,
    per_channel_cast,
    per_token_cast,
    rmsnorm,
    rope,
    sinkhorn,
    swiglu,
    topk_gate,
)

Tensors = Sequence[torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Row:
    #: Takes the number of cores.
    ours: Callable[..., Any]
    expert: Callable[..., experts.Call]
    reference: Callable[..., Tensors]
    #: Takes the number of tokens.
    inputs: Callable[[int], Tensors]
    tokens: int
    #: The error allowed in a float32 result, as a share of the tensor's largest value.
    error: float = 1e-6
    #: Correctly rounded division on both sides. Otherwise both have `tl.enable_fast_math`.
    exact: bool = False
    #: The expert's kernel is SIMT code.
    simt: bool = False
    cores: int = 1

    def sample(self, tokens: int) -> tuple[Tensors, Tensors]:
        """Inputs, and the outputs that they should give."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            inputs = self.inputs(tokens)
        return inputs, self.reference(*inputs)

    def check(self, outputs: Tensors, expected: Tensors) -> None:
        """Integers, float8 and float4 must be equal. A bfloat16 may also have been rounded the other way."""
        for got, want in zip(outputs, expected, strict=True):
            if want.dtype in (torch.float32, torch.bfloat16):
                ulp = 2**-7 if want.dtype == torch.bfloat16 else 0
                torch.testing.assert_close(got, want, rtol=ulp, atol=self.error * want.abs().max().item())
            else:
                torch.testing.assert_close(got.view(torch.uint8), want.view(torch.uint8), rtol=0, atol=0)


def blank(expected: Tensors) -> Tensors:
    return [torch.zeros(want.shape, dtype=want.dtype) for want in expected]


def _f32(*shape: int) -> torch.Tensor:
    return torch.randn(shape)


def _bf16(*shape: int) -> torch.Tensor:
    return torch.randn(shape).bfloat16()


def _per_token(cols: int, exact: bool = False, **form: str) -> Row:
    ours = partial(per_token_cast.per_token_cast, 1024, rows=32, cols=cols, **form)
    reference = partial(per_token_cast.reference, **form)
    return Row(ours, experts.per_token_cast, reference, lambda n: [_bf16(n, 1024)], 64, exact=exact)


def _per_token_128() -> Row:
    form: dict[str, Any] = {"group": 128, "scale": "float32", "divide": True}
    ours = partial(per_token_cast.per_token_cast, 1024, dtype="float32", rows=16, **form)
    return Row(
        ours, experts.per_token_cast_128, partial(per_token_cast.reference, **form), lambda n: [_f32(n, 1024)], 16
    )


def _cast_back(scale: str) -> Row:
    def inputs(n: int) -> Tensors:
        return (50 * _f32(n, 512)).to(torch.float8_e4m3fn), torch.randint(-9, 9, (n, 16)).exp2().to(
            getattr(torch, scale)
        )

    return Row(partial(cast_back.cast_back, 512, scale, rows=48), experts.cast_back, cast_back.reference, inputs, 96)


def _rope(dim: int, interleaved: bool) -> Row:
    def inputs(n: int) -> Tensors:
        angles = _f32(n, dim // 2)
        return _bf16(n, 16, dim), torch.cat([angles.cos(), angles.sin()], 1)

    expert, reference = (partial(f, interleaved=interleaved) for f in (experts.rope, rope.reference))
    return Row(partial(rope.rope, 16, dim, interleaved, rows=2048 // dim), expert, reference, inputs, 2048 // dim)


def _swiglu_inputs(n: int) -> Tensors:
    return 5 * _bf16(n, 4096), _f32(n)


def _rmsnorm_backward_inputs(n: int) -> Tensors:
    x, w = _bf16(n, 4096), _bf16(4096)
    return x, w, rmsnorm.reference(x, w)[1], _bf16(n, 4096)


def _mhc_post_inputs(n: int) -> Tensors:
    return _f32(n, 4, 4), _bf16(n, 4, 4096), _f32(n, 4), _bf16(n, 4096)


def _hash_inputs(n: int) -> Tensors:
    ids, sizes, offsets = (torch.randint(10**4, 10**6, shape).int() for shape in ((n, 3), (2, 16), (2, 16)))
    return ids, torch.randint(2**40, (2, 3)), sizes, offsets


_SINKHORN = Row(sinkhorn.sinkhorn, experts.sinkhorn, sinkhorn.reference, lambda n: [_f32(n, 4, 4)], 64)

ROWS = {
    "per_token_e8m0": _per_token(1024),
    "per_token_fp4": _per_token(1024, out="float4_e2m1fn"),
    "per_token_f32": _per_token(512, scale="float32"),
    "per_token_f32_exact": _per_token(512, scale="float32", exact=True),
    "per_token_128": _per_token_128(),
    "per_channel_cast": Row(
        partial(per_channel_cast.per_channel_cast, 256),
        experts.per_channel_cast,
        per_channel_cast.reference,
        lambda n: [_bf16(n, 256)],
        256,
    ),
    "per_block_cast": Row(
        partial(per_block_cast.per_block_cast, 1024),
        experts.per_block_cast,
        per_block_cast.reference,
        lambda n: [_bf16(n, 1024)],
        64,
    ),
    "cast_back_e8m0": _cast_back("float8_e8m0fnu"),
    "cast_back_f32": _cast_back("float32"),
    "swiglu_exact": Row(partial(swiglu.swiglu, 2048), experts.swiglu, swiglu.reference, _swiglu_inputs, 4, exact=True),
    "swiglu_backward_exact": Row(
        partial(swiglu.swiglu_backward, 2048),
        experts.swiglu_backward,
        swiglu.reference_backward,
        lambda n: [*_swiglu_inputs(n), _bf16(n, 2048)],
        4,
        exact=True,
    ),
    "rmsnorm": Row(
        partial(rmsnorm.rmsnorm, 4096), experts.rmsnorm, rmsnorm.reference, lambda n: [_bf16(n, 4096), _bf16(4096)], 8
    ),
    "rmsnorm_backward": Row(
        partial(rmsnorm.rmsnorm_backward, 4096),
        experts.rmsnorm_backward,
        lambda x, w, _, dy: rmsnorm.reference_backward(x, w, dy),
        _rmsnorm_backward_inputs,
        128,
    ),
    "rope_pairs_64": _rope(64, interleaved=True),
    "rope_halves_64": _rope(64, interleaved=False),
    "rope_halves_128": _rope(128, interleaved=False),
    "sinkhorn": _SINKHORN,
    "sinkhorn_exact": dataclasses.replace(_SINKHORN, exact=True),
    "sinkhorn_backward": Row(
        sinkhorn.sinkhorn_backward,
        experts.sinkhorn_backward,
        sinkhorn.reference_backward,
        lambda n: [_f32(n, 4, 4), _f32(n, 4, 4)],
        64,
    ),
    "mhc_pre": Row(
        partial(mhc_pre.mhc_pre, 4096), experts.mhc_pre, mhc_pre.reference, lambda n: [_bf16(n, 4, 4096), _f32(n, 4)], 4
    ),
    "mhc_pre_backward": Row(
        partial(mhc_pre.mhc_pre_backward, 4096),
        experts.mhc_pre_backward,
        mhc_pre.reference_backward,
        lambda n: [_bf16(n, 4, 4096), _f32(n, 4), _bf16(n, 4096), _bf16(n, 4, 4096)],
        4,
    ),
    "mhc_post": Row(partial(mhc_post.mhc_post, 4096), experts.mhc_post, mhc_post.reference, _mhc_post_inputs, 4),
    "mhc_post_backward": Row(
        partial(mhc_post.mhc_post_backward, 4096),
        experts.mhc_post_backward,
        mhc_post.reference_backward,
        lambda n: [*_mhc_post_inputs(n), _bf16(n, 4, 4096)],
        4,
    ),
    "topk_gate": Row(
        partial(topk_gate.topk_gate, 256, 8),
        experts.topk_gate,
        partial(topk_gate.reference, k=8),
        lambda n: [_bf16(n, 256).float()],
        4,
    ),
    "engram_gate": Row(
        partial(engram_gate.engram_gate, 4096),
        experts.engram_gate,
        engram_gate.reference,
        lambda n: [_bf16(n, 4, 4096), _bf16(n, 5, 4096), _f32(4, 4096)],
        4,
        cores=2,
    ),
    "online_softmax": Row(
        attention_steps.online_softmax,
        experts.online_softmax,
        attention_steps.reference_softmax,
        lambda n: [11 * _f32(n, 128), _f32(n) + 2, _f32(n) ** 2],
        64,
    ),
    "rescale": Row(
        attention_steps.rescale,
        experts.rescale,
        attention_steps.reference_rescale,
        lambda n: [_f32(n, 128), _f32(n), _f32(n, 128)],
        64,
    ),
    "normalize_weight": Row(
        partial(normalize_weight.normalize_weight, 8),
        experts.normalize_weight,
        normalize_weight.reference,
        lambda n: [torch.rand(n, 8)],
        256,
        simt=True,
    ),
    "engram_hash": Row(
        engram_hash.engram_hash, experts.engram_hash, engram_hash.reference, _hash_inputs, 128, simt=True
    ),
}
