"""A call of a tile operation, checked and expanded into a `T.Parallel` loop in the kernel being built."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

import tilelang.ascend.language as T
from tilelang.language.eager.builder import Builder

from tilelang_pto.diagnostics import Diagnostic, Span, VectorizeError
from tilelang_pto.tile import simt
from tilelang_pto.tile.checks import Call
from tilelang_pto.tile.operands import Tile
from tilelang_pto.tile.table import OPERATIONS
from tilelang_pto.tir import nodes, text, tirx
from tilelang_pto.tir.spans import span_of

_PATH = "pto.tile"
"""The annotation that tells `explain` which operation a loop came from, and where its operands live."""

# When a kernel fails to build, TileLang logs its whole rewritten source, which would bury a refusal.
logging.getLogger(Builder.__module__).addFilter(lambda record: not isinstance(sys.exc_info()[1], VectorizeError))


def expand(name: str, dst: Any, **operands: Any) -> None:
    builder = Builder.current()
    if builder is None:
        caller = sys._getframe(2)
        call = Call(name, Span(caller.f_code.co_filename, caller.f_lineno), [])
    else:
        call = Call(name, Span(builder.current_file, builder.current_line), builder.frames)
    target = call.destination(dst)
    loop = _Loop(builder, name, target, call.sources(target, operands))
    with loop.frames:
        if call.in_simt:
            loop.emit_for_threads()
        else:
            loop.emit()


class _Loop:
    """Writes the loop of one checked call. The builder stamps the caller's line on every statement of it."""

    def __init__(self, builder: Any, name: str, target: Tile, sources: dict[str, Any]) -> None:
        self.frames = contextlib.ExitStack()
        self._builder = builder
        self._scalar = OPERATIONS[name].scalar
        self._target = target
        self._sources = sources
        self._notes = {_PATH: tirx.StringImm(_path(name, target, sources))}

    def emit(self) -> None:
        position = self._over_target()
        value = self._value(self._elements(lambda tile: tile.indices(position)))
        T.buffer_store(self._target.buffer, value, self._target.indices(position))

    def emit_for_threads(self) -> None:
        target = self._target
        tiles = [target, *(source for source in self._sources.values() if isinstance(source, Tile))]
        if width := simt.access_width(self._value(self._elements(lambda tile: tile.starts)), tiles):
            self._notes["coalesced_width"] = tirx.const(width)
        if whole := simt.sliced_fragment(target, tiles):
            everywhere = self._loops(whole.buffer.shape)
            steps = [index - start for index, start in zip(everywhere, whole.starts, strict=True)]
            position = {axis: step for axis, step in zip(whole.axes, steps, strict=True) if axis is not None}
            self._guard(tirx.all(*(tirx.And(k >= 0, k < n) for k, n in zip(steps, whole.extents, strict=True))))
        else:
            position = self._over_target()
        if position and simt.needs_scalar_code(tiles):
            self._guard(simt.scalar_guard(position[target.moving[-1]]))

        def indices(tile: Tile) -> Sequence[Any]:
            return everywhere if whole and tile.is_placed_like(whole) else tile.indices(position)

        elements = self._elements(indices)
        T.buffer_store(target.buffer, simt.respelled(self._value(elements), list(elements.values())), indices(target))

    def _elements(self, indices: Callable[[Tile], Sequence[Any]]) -> dict[str, Any]:
        return {
            role: tirx.BufferLoad(source.buffer, indices(source)) if isinstance(source, Tile) else source
            for role, source in self._sources.items()
        }

    def _value(self, elements: dict[str, Any]) -> Any:
        return T.cast(self._scalar(**elements), self._target.buffer.dtype)

    def _over_target(self) -> dict[int, Any]:
        axes = self._target.moving
        return dict(zip(axes, self._loops([self._target.extents[axis] for axis in axes]), strict=True))

    def _loops(self, extents: Sequence[Any]) -> list[Any]:
        # A local array belongs to one thread, which has to write all of it.
        loop = T.serial if self._target.storage == "local" else T.Parallel
        return [self._enter(loop(n, annotations={} if depth else self._notes)) for depth, n in enumerate(extents)]

    def _guard(self, condition: Any) -> None:
        self._enter(T.If(condition))
        self._enter(T.Then())

    def _enter(self, frame: Any) -> Any:
        return self.frames.enter_context(self._builder.with_frame(frame))


def path_notes(func: Any) -> list[Diagnostic]:
    """A note for each tile operation of a front-end function, which says where its operands live."""
    loops = (loop for loop in nodes(func, tirx.For) if _PATH in loop.annotations)
    return [Diagnostic("note", "tile-path", span_of(loop), text(loop.annotations[_PATH])) for loop in loops]


def _path(name: str, target: Tile, sources: dict[str, Any]) -> str:
    storages = [source.storage if isinstance(source, Tile) else "scalar" for source in sources.values()]
    used = {target.storage, *storages} - {"scalar"}
    path = "register" if used <= {"fragment", "local"} else "UB" if used == {"UB"} else "mixed"
    return f"tile.{name} takes the {path} path: {target.storage} <- {', '.join(storages) or 'scalar'}"
