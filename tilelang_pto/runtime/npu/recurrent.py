"""The cells of `nn.LSTM` and `nn.GRU`. torch asks every accelerator for fused ones, which the CPU does not have.

Each takes the products of the input and of the hidden state with their weights. Autograd follows what they call.
"""

from __future__ import annotations

import torch
from torch import Tensor


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm(
    new: Tensor, old: Tensor, cell: Tensor, new_bias: Tensor | None = None, old_bias: Tensor | None = None
) -> tuple[Tensor, ...]:
    admit, keep, candidate, show = (_biased(new, new_bias) + _biased(old, old_bias)).chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _gru(
    new: Tensor, old: Tensor, hidden: Tensor, new_bias: Tensor | None = None, old_bias: Tensor | None = None
) -> tuple[Tensor, ...]:
    new_reset, new_keep, new_candidate = _biased(new, new_bias).chunk(3, 1)
    old_reset, old_keep, old_candidate = _biased(old, old_bias).chunk(3, 1)
    candidate = (new_candidate + (new_reset + old_reset).sigmoid() * old_candidate).tanh()
    return candidate + (new_keep + old_keep).sigmoid() * (hidden - candidate), hidden.new_empty(0)


def register(library: torch.library.Library) -> None:
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        library.impl("_thnn_fused_lstm_cell", _lstm, key)
        library.impl("_thnn_fused_gru_cell", _gru, key)
