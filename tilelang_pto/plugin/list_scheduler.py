"""Orders the tasks of a kernel or loop that has too many for TileLang's exact solver.

The arguments are those of TileLang's `z3_scheduler`. Its `InsertSync` places the flags for whatever order and buffer
versions it is given, so a poor answer here costs overlap, never a result.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

Edge = tuple[int, int, int, int]
"""Two tasks, the rounds between them, and a latency. -1 - b rounds stands for the number of versions of buffer b."""
Pairs = Sequence[tuple[int, int]]


def list_schedule(iis: Sequence[int], edges: Sequence[Edge], resource_pairs: Pairs) -> list[int]:
    """Start times for one round. The task that can start first goes next; a tie goes to the longest path ahead."""
    count = len(iis)
    successors, rivals, waiting = defaultdict(list), defaultdict(list), [0] * count
    for before, after, rounds, latency in edges:
        if rounds == 0 and before < after:
            successors[before].append((after, latency))
            waiting[after] += 1
    for a, b in resource_pairs:
        rivals[a].append(b)
        rivals[b].append(a)
    height, starts, left = [0] * count, [0] * count, set(range(count))
    for task in reversed(range(count)):
        height[task] = max((height[after] + latency for after, latency in successors[task]), default=0)
    while left:
        task = min((t for t in left if not waiting[t]), key=lambda t: (starts[t], -height[t], t))
        left.remove(task)
        for after, latency in successors[task]:
            starts[after] = max(starts[after], starts[task] + latency)
            waiting[after] -= 1
        for rival in left.intersection(rivals[task]):
            starts[rival] = max(starts[rival], starts[task] + iis[task])
    return starts


def _earliest_starts(count: int, edges: Sequence[Edge], versions: Sequence[int], period: int) -> list[int] | None:
    """Longest paths, by Bellman-Ford. None if a cycle of dependences does not fit in `period`."""
    before, after, rounds, latency = np.array(edges, dtype=np.int64).reshape(-1, 4).T
    rounds[rounds < 0] = np.array(versions, dtype=np.int64)[-1 - rounds[rounds < 0]]
    gaps = np.where(np.eye(count, dtype=bool), 0, -np.inf)
    np.maximum.at(gaps, (before, after), latency - rounds * float(period))
    starts = np.zeros(count)
    for _ in range(count + 1):
        starts, old = (starts[:, None] + gaps).max(axis=0), starts
        if np.array_equal(starts, old):
            return [int(start) for start in starts]
    return None


def _shortest_period(iis: Sequence[int], edges: Sequence[Edge], versions: Sequence[int]) -> int:
    """The least number of cycles from one round to the next that the cycles of dependences allow."""
    periods = range(1, sum(edge[3] for edge in edges) + 2)
    fits = lambda period: _earliest_starts(len(iis), edges, versions, period) is not None  # noqa: E731
    return 1 + bisect.bisect_left(periods, True, key=fits)


def modulo_schedule(
    stages: int,
    iis: Sequence[int],
    pipes: Sequence[int],
    edges: Sequence[Edge],
    resource_pairs: Pairs,
    sizes: Sequence[int],
    memories: Sequence[Sequence[int]],
) -> tuple[list[int], list[int], int]:
    """Start times, the versions of each buffer, and the period.

    `pipes` has a bit mask for each task. A memory is a capacity followed by the buffers in it.
    """
    allowed = [stages] * len(sizes)
    for capacity, *buffers in memories:
        while sum(allowed[b] * sizes[b] for b in buffers) > capacity and any(allowed[b] > 1 for b in buffers):
            allowed[max(buffers, key=lambda b: (allowed[b], sizes[b]))] -= 1
    order, in_order = list_schedule(iis, edges, resource_pairs), list(edges)
    for pair in resource_pairs:
        first, second = sorted(pair, key=lambda task: (order[task], task))
        in_order.append((first, second, 0, iis[first]))
    loads = [sum(ii for ii, mask in zip(iis, pipes, strict=True) if mask & pipe) for pipe in set(pipes)]
    period = max(*loads, _shortest_period(iis, in_order, allowed))
    starts = _earliest_starts(len(iis), in_order, allowed, period)
    assert starts is not None
    versions = [1] * len(sizes)
    for before, after, rounds, latency in edges:
        if rounds < 0:
            versions[-1 - rounds] = max(versions[-1 - rounds], -((starts[after] - starts[before] - latency) // period))
    return starts, versions, period
