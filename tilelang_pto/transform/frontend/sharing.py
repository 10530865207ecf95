"""Whether the iterations of a parallel loop can meet in a buffer. The axes tell more than a flat index does."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var
from tilelang_pto.ir.stmt import Buffer, For, Ref, loop_var
from tilelang_pto.transform.analysis.dependence import Access, accesses, conflict, defined


class Sharing:
    """Collects a region's accesses and parallel loops as they are imported."""

    def __init__(self) -> None:
        self.loops: list[For] = []
        self._bounded: dict[Ref, Ref] = {}
        self._unknown: set[Var] = set()

    def note(self, ref: Ref, axes: list[tuple[Expr, int, int]], counters: Collection[Var]) -> None:
        """Each of `axes` is an index, an extent and a stride. Whatever data says, a valid index is on its axis."""
        flat = ref.index
        for index, extent, stride in axes:
            if index.hi - index.lo >= extent and not index.free.issubset(counters):
                self._unknown.add(anywhere := loop_var("anywhere", extent))
                flat = build.add(flat, build.mul(build.sub(anywhere, index), stride))
        if flat is not ref.index:
            self._bounded[ref] = ref.but(index=build.canonical(flat))

    def _meet(self, loop: For, buffer: Buffer, uses: Iterable[Access]) -> bool:
        bounded = {buffer: [use._replace(ref=self._bounded.get(use.ref, use.ref)) for use in uses]}
        return conflict(bounded, bounded, defined(loop.body) | self._unknown, loop.var)

    def writes_meet(self, loop: For, buffer: Buffer) -> bool:
        """Whether two iterations of `loop` may write one element of `buffer`. Updates count as writes."""
        return self._meet(loop, buffer, (Access(use.ref, True) for use in accesses(loop)[buffer] if use.writes))

    def is_apart(self, buffer: Buffer) -> bool:
        """Whether no two iterations of any parallel loop meet in `buffer`."""
        users = (loop for loop in self.loops if buffer in accesses(loop))
        return not any(self._meet(loop, buffer, accesses(loop)[buffer]) for loop in users)
