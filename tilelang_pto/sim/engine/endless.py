"""Proves that a `while` loop never ends: the carried scalars that decide it come back to values they had before."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from tilelang_pto.mir.program import Op, Value, reachable
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import Lanes


def _deciding(loop: Op) -> list[Value] | None:
    """The carried values that the test depends on, or None if it also depends on memory or on an inner loop."""
    test, body = loop.regions
    inside = {*test.walk(), *body.walk()}

    def sources(value: Value) -> Sequence[Value]:
        if value.op is loop:
            return value.phi[-1:]
        return (*value.op.inputs, *value.phi[-2:]) if value.op and value.op in inside else ()

    seen = reachable(test.results, sources)
    if any(value.op and value.op in inside and value.op.name not in ("if", *scalars.NAMES) for value in seen):
        return None
    return [value for value in body.args if value in seen]


def _frozen(value: Any) -> Hashable:
    return (value.data.shape, value.data.tobytes()) if isinstance(value, Lanes) else value


class CycleDetector:
    """Finds a cycle by Brent's method: each state is compared with that of the last trip that was a power of two."""

    def __init__(self, loop: Op) -> None:
        self._loop, self._values = loop, _deciding(loop)

    def check(self, cores: Cores, env: Env, trip: int, earlier: Hashable) -> Hashable:
        """Call once the test has passed for the `trip`th time. Returns the next call's `earlier`."""
        if self._values is None:
            return None
        state = (cores.ids.tobytes(), *(_frozen(env[value.id]) for value in self._values))
        if state == earlier:
            message = "this while loop never ends: what its condition depends on stays the same, or goes round a cycle"
            raise cores.error(self._loop, message + "\n  fix: check its condition, and what its body updates")
        return state if trip.bit_count() == 1 else earlier
