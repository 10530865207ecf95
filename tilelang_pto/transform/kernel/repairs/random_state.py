"""Refuses a random draw whose `T.rng_init` is decided by control flow.

The PTO printer gives a draw the generator that was made last in the text, so a later round would draw from the wrong
one. Its state is private to the printed text, so no variable can carry it.
"""

from __future__ import annotations

from typing import Any

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.diagnostics import Span, refusal
from tilelang_pto.tir.outline import Outline, Site, outside_simd, walk

_INIT = "tl.rng_init"


def _calls(sites: list[Site], prefix: str) -> bool:
    return any(tir.call_name(node).startswith(prefix) for site in walk(sites, outside_simd) for node in site.nodes)


def _follow(body: list[Site], known: bool, fallback: Span) -> bool:
    """Whether the printer has the right generator after `body`."""
    for site in body:
        if not _calls([site], _INIT):
            if not known and _calls([site], "tl.rng_rand"):
                raise refusal(
                    "rng-state",
                    site.span if site.span.line else fallback,
                    "which T.rng_init this draw follows depends on a loop or a branch",
                    cause="PTODSL ties each draw to one T.rng_init",
                    fix="call T.rng_init before the draws, in their own loop round or branch, with a seed that you "
                    "compute",
                )
            continue
        repeats = isinstance(site.stmt, tir.LOOPS)
        after = [_follow(inner, known and not repeats, fallback) for inner in site.bodies]
        known = all(after) and not repeats and not isinstance(site.stmt, tirx.IfThenElse)
    return known


def check_random_state(kernel: Any, span: Span) -> Any:
    """Takes a lowered kernel, in which loops that TileLang expands are gone."""
    if _calls(top := Outline(kernel).top, _INIT):
        _follow(top, False, span)
    return kernel
