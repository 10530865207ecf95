"""The kind of each access, and the slow kinds that another layout would avoid."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilelang_pto.diagnostics import Diagnostic, Span
from tilelang_pto.ir import build
from tilelang_pto.ir.evaluate import evaluate, spread
from tilelang_pto.ir.stmt import Block, Read, Ref, Store, walk
from tilelang_pto.isa import types
from tilelang_pto.isa.machine import BLOCK_BYTES

_UNALIGNED = "contiguous, unaligned"
_VISIBLE = ("contiguous", _UNALIGNED, "block-strided", "gather", "scatter", "uniform", "one element")
"""The kinds that the final access shows by itself. The others are loads or stores with a shuffle beside them."""


class _Site(NamedTuple):
    """The loads of one buffer on one line, or the stores."""

    span: Span
    writes: bool
    name: str

    def __str__(self) -> str:
        return f"{'store to' if self.writes else 'load from'} {self.name}"


def _sites(block: Block) -> dict[_Site, list[Ref]]:
    sites: dict[_Site, list[Ref]] = {}
    for stmt in walk(block):
        if isinstance(stmt, (Read, Store)) and not stmt.ref.buffer.is_register:
            sites.setdefault(_Site(stmt.span, isinstance(stmt, Store), stmt.ref.buffer.name), []).append(stmt.ref)
    return sites


def _kind(ref: Ref, writes: bool) -> str:
    if ref.pitch:
        return "block-strided"
    if ref.offsets is not None:
        return "scatter" if writes else "gather"
    if ref.lanes == 1:
        return "one element" if writes else "uniform"
    return "contiguous" if ref.aligned else _UNALIGNED


def advise(source: Block, final: Block, notes: list[Diagnostic]) -> Iterator[Diagnostic]:
    written, kept = _sites(source), _sites(final)
    planned: dict[tuple[Span, str], list[str]] = {}
    for note in notes:
        if note.code == "access":
            what, _, kind = note.message.rpartition(": ")
            planned.setdefault((note.span, what), []).append(kind)
    for site, refs in (written | kept).items():
        if site not in kept:
            if refs[0].buffer.space == "ub" or refs[0].buffer.home is not None:
                yield Diagnostic("note", "access", site.span, f"{site}: optimized away, so it does not reach UB")
            continue
        chosen = planned.get((site.span, str(site)), [])
        shuffles = [kind for kind in chosen if kind not in _VISIBLE]
        shown = [kind for ref in refs if (kind := _kind(ref, site.writes)) in chosen or not shuffles]
        kinds = dict.fromkeys(shown + shuffles)
        if _UNALIGNED in kinds:
            kinds.pop("contiguous", None)
        yield Diagnostic("note", "access", site.span, f"{site}: {'; '.join(kinds)}")
        if _UNALIGNED in kinds and site in written:
            everywhere = [ref for other, found in written.items() if other.name == site.name for ref in found]
            yield from _unaligned(site, written[site], everywhere)
        if not refs[0].buffer.laid_out:
            yield from _indexed(site, refs)


def _indexed(site: _Site, refs: list[Ref]) -> Iterator[Diagnostic]:
    """Offsets that come from data need a gather in any layout, and a scatter of bytes has its own remark."""
    for ref in refs:
        if ref.offsets is None or ref.pitch or any(var.lanes > 1 for var in ref.offsets.free):
            continue
        first_trip = build.Substitution(
            {var: build.ZERO for var in ref.offsets.free if var.dtype == "si32" and var.lo == 0}
        )
        pattern = first_trip(ref.offsets)
        offsets = None if pattern.free else evaluate(pattern)
        step = 0 if offsets is None else int(np.abs(np.diff(spread(offsets, ref.lanes)[: ref.width])).max(initial=0))
        if (not ref.offsets.free and step <= 1) or (site.writes and types.itemsize(ref.dtype) == 1):
            continue
        kind = _kind(ref, site.writes)
        yield Diagnostic(
            "remark",
            kind,
            site.span,
            f"this {site} is a {kind}, many times slower than a contiguous access",
            f"neighbouring lanes are {f'up to {step} elements' if step > 1 else 'far'} apart in {site.name}",
            f"lay out {site.name} so that the index that the lanes run along comes last, for example transposed",
        )
        return


def _unaligned(site: _Site, refs: list[Ref], everywhere: list[Ref]) -> Iterator[Diagnostic]:
    """A run-time offset, or a stencil's several offsets, stay unaligned in any layout."""
    size = types.itemsize(refs[0].dtype)
    unit = BLOCK_BYTES // size
    pitches = [pitch for ref in refs if (pitch := _pitch(ref)) % unit]
    shifts = {ref.form.const % unit for ref in everywhere}
    if pitches:
        cause = f"the rows of {site.name} are {pitches[0] * size} bytes apart, which is no multiple of 32"
        fix = f"pad the rows of {site.name} from {pitches[0]} to {-(-pitches[0] // unit) * unit} elements"
    elif len(shifts) == 1 and (shift := shifts.pop()):
        cause = f"every access to {site.name} starts {shift * size} bytes past a 32-byte boundary"
        fix = f"keep the part that is used at the start of {site.name}, or at a multiple of {unit} elements"
    else:
        return
    yield Diagnostic("remark", "unaligned", site.span, f"this {site} takes the slower, unaligned path", cause, fix)


def _pitch(ref: Ref) -> int:
    """The distance between the rows that a scalar access walks along, or 0 if it walks no rows."""
    steps = sorted((abs(step), atom.hi - atom.lo) for atom, step in ref.form.terms.items())
    if not steps or steps[0][0] != 1:
        return 0
    length = max(extent for step, extent in steps if step == 1)
    return next((step for step, _ in steps if step > max(length, 1)), 0)
