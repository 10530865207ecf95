"""Refuses a random draw whose `T.rng_init` is decided by control flow.

The PTO printer gives a draw the generator that was made last in the text, so a later round would draw from the wrong
one. Its state is private to the printed text, so no variable can carry it.
"""

from __future__ import annotations

from typing import Any

from tvm import tirx

from tilelang_pto.diagnostics import Span, refusal
from tilelang_pto.transform.frontend import tir

_INIT = "tl.rng_init"


def _has(stmt: Any, prefix: str) -> bool:
    return any(tir.call_name(call).startswith(prefix) for call in tir.nodes(stmt, tirx.Call))


def _follow(stmt: Any, known: bool, span: Span) -> bool:
    """Whether the printer has the right generator after `stmt`."""
    span, children = tir.span_of(stmt, span), tir.children(stmt)
    if isinstance(stmt, (tirx.For, tirx.While, tirx.IfThenElse)) and _has(stmt, _INIT):
        for child in children:
            _follow(child, known and isinstance(stmt, tirx.IfThenElse), span)
        return False
    if not known and not _has(stmt, _INIT) and _has(stmt, "tl.rng_rand"):
        raise refusal(
            "rng-state",
            span,
            "which T.rng_init this draw follows depends on a loop or a branch",
            cause="PTODSL ties each draw to one T.rng_init",
            fix="call T.rng_init before the draws, in their own loop round or branch, with a seed that you compute",
        )
    for child in children if _has(stmt, _INIT) else ():
        known = _follow(child, known, span)
    return known or tir.call_name(stmt) == _INIT


def check_random_state(kernel: Any, span: Span) -> Any:
    """Takes a lowered kernel, in which loops that TileLang expands are gone."""
    if _has(kernel.body, _INIT):
        _follow(kernel.body, False, span)
    return kernel
