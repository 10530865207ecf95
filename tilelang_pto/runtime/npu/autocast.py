"""`torch.autocast("npu")`: products take the low precision, and what needs range takes float32."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_KEY = "AutocastPrivateUse1"
_LOW = """addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input
    conv_transpose3d.input convolution einsum linear matmul mm mv prelu scaled_dot_product_attention"""
_FLOAT32 = """binary_cross_entropy_with_logits cosine_similarity cross_entropy_loss cumprod cumsum exp expm1 group_norm
    kl_div l1_loss layer_norm log log1p log2 log10 log_softmax.int logsumexp mse_loss nll_loss pow.Tensor_Scalar
    pow.Tensor_Tensor prod reciprocal rsqrt smooth_l1_loss softmax.int softplus sum sum.dim_IntList"""


def _with_casts(op: Any, low: bool, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype("npu") if low else torch.float32

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        takes_part = tensor.is_npu and tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to(dtype) if takes_part else tensor

    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _KEY))):
        args, kwargs = tree_map_only(torch.Tensor, cast, (args, kwargs))
        return op(*args, **kwargs)


def register(fallbacks: torch.library.Library, library: torch.library.Library) -> None:
    fallbacks.fallback(torch.library.fallthrough_kernel, _KEY)
    for names in (_LOW, _FLOAT32):
        for name in names.split():
            op = torch._library.utils.lookup_op(f"aten::{name}")
            library.impl(name, functools.partial(_with_casts, op, names is _LOW), _KEY)
