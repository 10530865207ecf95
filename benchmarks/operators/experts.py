"""The experts' kernels, unedited: DeepSeek's TileKernels (MIT) and the Ascend examples of TileLang (MIT).

Each function takes the tensors of our operator, inputs first, and gives the kernel and its arguments. Tile sizes are
those that the library's own wrappers choose.
"""

from __future__ import annotations

import functools
import importlib
import sys
import types
from typing import Any
from unittest import mock

import tilelang
import tilelang.ascend.language as T
import torch
from torch import Tensor

from outside.suites import TILE_KERNELS, TILELANG

Call = tuple[Any, list[Any]]


@functools.cache
def load() -> None:
    """Download both, and import TileKernels as on an Ascend machine with one vector core."""
    TILE_KERNELS.download()
    TILELANG.download()
    sys.path.append(str(TILELANG.root / "examples" / "ascend"))
    for name in ("", "quant", "moe", "mhc", "engram", "transform"):  # Their __init__ files import every operator.
        package = types.ModuleType(f"tile_kernels.{name}".rstrip("."))
        package.__path__ = [str(TILE_KERNELS.root / "tile_kernels" / name)]
        sys.modules[package.__name__] = package
    config = importlib.import_module("tile_kernels.config")
    config.is_ascend, config.get_num_vec_cores = lambda: True, lambda: 1
    _attention_macros()  # It traces the whole kernel, whose lines must not count for one step.


def _module(name: str) -> Any:
    return importlib.import_module(f"tile_kernels.{name}")


def _reads(dtype: torch.dtype, *block: Any, **flags: bool) -> Any:
    return _module("quant.common").get_cast_input_config_impl(dtype, *block, **flags)


def _writes(form: str = "bf16", block: tuple[int, int] = (1, 32), **flags: bool) -> Any:
    return _module("quant.common").get_cast_output_config(form, block, **flags)


def _unused(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.zeros(shape, dtype=dtype)


def per_token_cast(x: Tensor, q: Tensor, scales: Tensor) -> Call:
    powers, hidden = scales.dtype != torch.float32, x.shape[1]
    config = _writes("e2m1" if q.dtype == torch.uint8 else "e4m3", round_sf=powers, use_packed_ue8m0=powers)
    make = _module("quant.per_token_cast_asc").get_per_token_cast_kernel_asc
    func = make.get_tir(hidden, hidden, _reads(x.dtype), config, False, False, False, 1)
    return func, [x, _unused(1, 1), q, scales.view(torch.uint8) if powers else scales]


def per_token_cast_128(x: Tensor, q: Tensor, scales: Tensor) -> Call:
    with mock.patch.object(tilelang, "jit", lambda **_: lambda factory: factory):  # Only trace it.
        return importlib.import_module("example_per_token_cast_to_fp8").per_token_cast_simd(*x.shape), [x, q, scales]


def per_channel_cast(x: Tensor, q: Tensor, scales: Tensor) -> Call:
    make = _module("quant.per_channel_cast_asc").get_per_channel_cast_kernel_asc
    func = make.get_tir(x.shape[1], _reads(x.dtype), _writes("e4m3", (32, 1), round_sf=True), 1)
    return func, [x, q, scales, _unused(*x.shape)]


def per_block_cast(x: Tensor, q: Tensor, scales: Tensor) -> Call:
    make = _module("quant.per_block_cast_asc").get_per_block_cast_kernel_asc
    config = _writes("e4m3", (32, 32), round_sf=True)
    return make.get_tir(x.shape[1], _reads(x.dtype), config, False, False, 1), [x, q, scales]


def cast_back(q: Tensor, scales: Tensor, y: Tensor) -> Call:
    powers = scales.dtype != torch.float32
    config = _reads(q.dtype, (1, 32), use_packed_ue8m0=powers)
    func = _module("quant.cast_back_asc").get_cast_back_kernel_asc.get_tir(q.shape[1], config, T.bfloat16, 1)
    return func, [q, scales.view(torch.uint16) if powers else scales, y]


def swiglu(x: Tensor, w: Tensor, y: Tensor) -> Call:
    make = _module("quant.swiglu_forward_asc").get_swiglu_forward_kernel_asc
    func = make.get_tir(y.shape[1], 0, 128, True, False, 10.0, False, T.bfloat16, _writes(), 1)
    return func, [x, y, _unused(1, 1), _unused(0, dtype=torch.int32), w, 1.0, _unused(4, dtype=torch.int64)]


def swiglu_backward(x: Tensor, w: Tensor, dy: Tensor, dx: Tensor, dw: Tensor) -> Call:
    make = _module("quant.swiglu_backward_asc").get_swiglu_backward_kernel_asc
    func = make.get_tir(dy.shape[1], 0, 128, True, False, True, T.bfloat16, T.bfloat16, _writes(), False, 1)
    quantized = [_unused(1, 1, dtype=x.dtype), _unused(1, 1)]
    routing = [w, 1.0, _unused(0, dtype=torch.int32)]
    return func, [x, _unused(1, 1), dy, *routing, torch.empty_like(dy), *quantized, dx, dw, 10.0]


def rmsnorm(x: Tensor, w: Tensor, y: Tensor, rstd: Tensor) -> Call:
    make = _module("quant.norm_forward_asc").get_norm_forward_kernel_asc
    func = make.get_tir(len(w), True, False, 1e-6, 1.0, T.bfloat16, _writes(), 1, False, True)
    spare = [torch.zeros_like(x[None]) for _ in range(3)]
    return func, [x[None], y[None], _unused(1, 1, 1), spare[0], w, rstd[None], *spare[1:]]


def rmsnorm_backward(x: Tensor, w: Tensor, rstd: Tensor, dy: Tensor, dx: Tensor, dw: Tensor) -> Call:
    make = _module("quant.norm_backward_asc").get_norm_backward_kernel_asc
    func = make.get_tir(len(w), True, False, False, 1.0, T.bfloat16, T.float32, 1)
    return func, [x, w, dy, rstd, dx, _unused(1, len(w)), torch.zeros_like(x), dw]


def rope(x: Tensor, angles: Tensor, y: Tensor, interleaved: bool) -> Call:
    tokens, heads, dim = x.shape
    make = _module("transform.rope_asc").get_rope_kernel_asc
    func = make.get_tir(T.bfloat16, T.int32, heads, dim, False, interleaved, False, dim, heads * dim, dim)
    return func, [y.copy_(x)[None], angles, _unused(1, tokens, dtype=torch.int32), 0]


def sinkhorn(x: Tensor, y: Tensor) -> Call:
    return _module("mhc.sinkhorn_asc").mhc_sinkhorn_fwd_asc.get_tir(x, y, 10, 1e-6, 4, 1), [x, y]


def sinkhorn_backward(x: Tensor, dy: Tensor, dx: Tensor) -> Call:
    return _module("mhc.sinkhorn_asc").mhc_sinkhorn_bwd_asc.get_tir(dy, x, dx, 10, 1e-6, 8, 1), [dy, x, dx]


def mhc_pre(x: Tensor, mix: Tensor, y: Tensor) -> Call:
    return _module("mhc.pre_apply_mix_asc").mhc_pre_apply_mix_fwd_asc.get_tir(x, mix, y, x.shape[2], 1), [x, mix, y]


def mhc_pre_backward(x: Tensor, mix: Tensor, dy: Tensor, skip: Tensor, dx: Tensor, dmix: Tensor) -> Call:
    args = [dy, x, mix, dx.copy_(skip)]
    return _module("mhc.pre_apply_mix_asc").mhc_pre_apply_mix_bwd_asc.get_tir(*args, x.shape[2], 3, 1), [*args, dmix]


def mhc_post(*args: Tensor) -> Call:
    return _module("mhc.post_asc").mhc_post_fwd_asc.get_tir(*args, args[-1].shape[2], 1), [*args]


def mhc_post_backward(comb: Tensor, residual: Tensor, post: Tensor, x: Tensor, dy: Tensor, *grads: Tensor) -> Call:
    args = [dy, comb, residual, post, x]
    return _module("mhc.post_asc").mhc_post_bwd_asc.get_tir(*args, x.shape[1], 2, 1), [*args, *grads]


def topk_gate(scores: Tensor, ids: Tensor) -> Call:
    make = _module("moe.topk_gate_asc").get_topk_gate_kernel_asc
    return make.get_tir(scores.shape[1], ids.shape[1], 1), [scores, ids]


def normalize_weight(w: Tensor, total: Tensor, y: Tensor) -> Call:
    return _module("moe.normalize_weight_asc").get_normalize_weight_kernel_asc.get_tir(w.shape[1], 1), [w, total, y]


def engram_hash(ids: Tensor, multipliers: Tensor, sizes: Tensor, offsets: Tensor, y: Tensor) -> Call:
    layers, ngram = multipliers.shape
    sizes = sizes.view(layers, ngram - 1, -1)
    func = _module("engram.engram_hash_asc").get_engram_hash_kernel_asc.get_tir(ngram, layers, sizes.shape[2], False, 1)
    return func, [ids, multipliers, sizes, offsets, _unused(len(ids), dtype=torch.bool), y]


def engram_gate(x: Tensor, kv: Tensor, w: Tensor, y: Tensor) -> Call:
    """It needs an even number of cores."""
    tokens, streams, hidden = x.shape
    make = _module("engram.engram_gate_fwd_asc").get_engram_gate_fwd_kernel_asc
    func = make.get_tir(hidden, 1e-6, hidden**-0.5, 1e-6, streams, False, False, False, 2)
    return func, [x, kv, w, _unused(tokens, dtype=torch.bool), y, *(_unused(tokens, streams) for _ in range(4))]


@functools.cache
def _attention_macros() -> dict[str, Any]:
    """The steps of TileLang's flash attention, which are macros local to its factory."""
    found: dict[str, Any] = {}
    macro = T.macro
    with mock.patch.object(T, "macro", lambda function: found.setdefault(function.__name__, macro(function))):
        importlib.import_module("flash_attention.core").flash_attention_fwd(128, 128)
    return found


def online_softmax(s: Tensor, peak: Tensor, total: Tensor, *outputs: Tensor) -> Call:
    step = _attention_macros()["softmax"]
    new_peak, new_total, alpha, p = outputs

    @T.prim_func
    def kernel(
        S: T.Tensor((64, 128), "float32"),
        Peak: T.Tensor((64,), "float32"),
        Total: T.Tensor((64,), "float32"),
        Alpha: T.Tensor((64,), "float32"),
        P: T.Tensor((8, 64, 16), "bfloat16"),
    ):
        with T.Kernel(1):
            s = T.alloc_shared((64, 128), "float32")
            p = T.alloc_shared((65, 128), "bfloat16")
            peak = T.alloc_shared((64,), "float32")
            total = T.alloc_shared((64,), "float32")
            alpha = T.alloc_shared((64,), "float32")
            old_peak = T.alloc_shared((64,), "float32")
            part = T.alloc_shared((64,), "float32")
            T.copy(S, s)
            T.copy(Peak, peak)
            T.copy(Total, total)
            step(s, p, peak, total, alpha, old_peak, part)
            T.copy(peak, Peak)
            T.copy(total, Total)
            T.copy(alpha, Alpha)
            T.copy(T.reshape(p, (8, 65, 16))[:, :64, :], P)

    return kernel, [s, new_peak.copy_(peak), new_total.copy_(total), alpha, p]


def rescale(old: Tensor, alpha: Tensor, share: Tensor, new: Tensor) -> Call:
    step = _attention_macros()["accumulate_output"]

    @T.prim_func
    def kernel(
        Out: T.Tensor((64, 128), "float32"), Alpha: T.Tensor((64,), "float32"), Share: T.Tensor((64, 128), "float32")
    ):
        with T.Kernel(1):
            out = T.alloc_shared((64, 128), "float32")
            alpha = T.alloc_shared((64,), "float32")
            share = T.alloc_shared((64, 128), "float32")
            T.copy(Out, out)
            T.copy(Alpha, alpha)
            T.copy(Share, share)
            step(share, out, alpha)
            T.copy(out, Out)

    return kernel, [new.copy_(old), alpha, share]
