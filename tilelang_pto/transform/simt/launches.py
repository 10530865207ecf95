"""The threads of `T.SimtVF` regions."""

from __future__ import annotations

import math
from typing import Any

from tilelang_pto import tir
from tilelang_pto.tir.outline import Outline, Site, outside_regions, walk


def simt_regions(outline: Outline) -> list[Site]:
    return [site for site in outline.walk(outside_regions) if tir.is_block(site.stmt, tir.SIMT)]


def launches(region: Site) -> list[Site]:
    """One for each axis, x first. The body of the last is what each thread runs."""
    return [site for site in walk([region]) if tir.is_launch(site.stmt)]


def thread_ids(region: Site) -> list[Any]:
    return [launch.stmt.node.var for launch in launches(region)]


def thread_counts(region: Site) -> tuple[int, ...]:
    return tuple(int(launch.stmt.value) for launch in launches(region))


def describe_dims(dims: tuple[int, ...]) -> str:
    return f"{dims[0]} threads" if math.prod(dims) == dims[0] else f"{' x '.join(map(str, dims))} threads"
