"""Points of a box of integers, at which a claim about a loop nest is tried."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

K = TypeVar("K")

_MOST_LISTED = 1 << 20
_SAMPLE = 1 << 16


def is_small(sizes: Iterable[int]) -> bool:
    """Whether `grid` lists a box of these sizes whole."""
    return math.prod(sizes) <= _MOST_LISTED


def grid(box: Mapping[K, range], hints: Sequence[Mapping[K, int]] = ()) -> dict[K, Any]:
    """An array of values for each axis, in loop order: all of a small box, or the corners of a large one and `hints`.

    A hint is a point that the solver found. The axes that it leaves out take their first value.
    """
    sizes = [len(values) for values in box.values()]
    small = is_small(sizes)
    while not small and math.prod(sizes) > _SAMPLE:
        sizes[sizes.index(max(sizes))] //= 2
    columns = {}
    for (axis, values), size, at in zip(box.items(), sizes, np.indices(sizes), strict=True):
        column = values.start + np.where(at < (size + 1) // 2, at, at + len(values) - size).ravel()
        hinted = np.array([hint.get(axis, values.start) for hint in hints], np.int64)
        columns[axis] = column if small else np.concatenate([hinted, column])
    return columns
