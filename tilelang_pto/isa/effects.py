"""Which lanes an instruction reads, and which bytes of UB.

A lane here is a NumPy array of lane numbers or a symbolic term, so the maps use only `+`, `-`, `*`, `//` and `%`.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto.isa import numerics
from tilelang_pto.isa.machine import BLOCK_BYTES, BLOCKS, REGISTER_BYTES


class ResultLane(NamedTuple):
    """Lane `lane` of the `lanes` that result number `result` has. The governing mask is no operand here."""

    lane: Any
    lanes: int
    result: int
    #: For each operand, its number of lanes, and its value in this lane or None.
    counts: Sequence[int]
    values: Sequence[Any]
    attrs: Mapping[str, Any]


class Source(NamedTuple):
    """The lane reads `run` lanes of an operand from `first`; with a `test`, only where that is not negative."""

    operand: int
    first: Any
    run: int = 1
    test: Any = None


LaneMap = Callable[[ResultLane], list[Source]]


def covering(lane: Any, count: int, have: int) -> tuple[Any, int]:
    """The first lane and the number of lanes, of `have`, that cover the same ground as `lane` of `count`."""
    if have >= count:
        return lane if have == count else lane * (have // count), have // count
    return lane * 0 if have == 1 else lane // (count // have), 1


def same_lanes(at: ResultLane) -> list[Source]:
    """Lane by lane. An operand with fewer lanes is broadcast, and one with more is taken in groups."""
    return [Source(k, *covering(at.lane, at.lanes, have)) for k, have in enumerate(at.counts)]


def all_lanes(at: ResultLane) -> list[Source]:
    return [Source(k, at.lane * 0, have) for k, have in enumerate(at.counts)]


def binned(at: ResultLane) -> list[Source]:
    return [Source(0, at.lane), all_lanes(at)[1]]


def end_lane(at: ResultLane) -> list[Source]:
    return [Source(0, at.lane * 0 + (at.counts[0] - 1) * is_upper(at.attrs.get("position")))]


def permuted(at: ResultLane) -> list[Source]:
    index = at.values[1]
    return [all_lanes(at)[0] if index is None else Source(0, index % at.counts[0]), Source(1, at.lane)]


def interleaved(at: ResultLane) -> list[Source]:
    first, odd = at.lane // 2 + at.result * at.lanes // 2, at.lane % 2
    return [Source(0, first, test=odd * -1), Source(1, first, test=odd - 1)]


def deinterleaved(at: ResultLane) -> list[Source]:
    first, upper = at.lane * 2 + at.result, at.lane - at.lanes // 2
    return [Source(0, first, test=upper * -1 - 1), Source(1, first - at.lanes, test=upper)]


def is_upper(part: Any) -> bool:
    return part in ("HIGHER", "HIGHEST", "POS_HIGHEST", 1)


def pattern_lanes(pattern: str, lanes: int) -> tuple[int, int] | None:
    """A predicate pattern has every `step`-th of the first `count` lanes on: those two, or None for no pattern."""
    if pattern.startswith("PAT_VL") and pattern[6:].isdigit():
        return int(pattern[6:]), 1
    counts = {"PAT_ALL": lanes, "PAT_ALLF": 0, "PAT_H": lanes // 2, "PAT_Q": lanes // 4}
    return (counts[pattern], 1) if pattern in counts else {"PAT_M3": (lanes, 3), "PAT_M4": (lanes, 4)}.get(pattern)


class Mode(NamedTuple):
    """One way in which a physical load or store spreads its registers over UB. `size` is the bytes of a lane."""

    #: The bytes that it covers, from `size`.
    span: Callable[[int], int]
    #: From the lanes in UB to those of the registers, or back for a store.
    arrange: Callable[..., Any]
    #: From a lane and `size`, the lane's offset in bytes. None for a predicate, which is packed as bits.
    offset: Callable[[Any, int], Any] | None = None
    #: The bytes at that offset, as a multiple of `size`.
    scale: float = 1


def _registers(count: float) -> Callable[[int], int]:
    return lambda size: int(count * REGISTER_BYTES)


def _filled(x: Any) -> Any:
    return numerics.broadcast(x, size=REGISTER_BYTES // x.itemsize)


def _dense(scale: float, arrange: Callable[..., Any]) -> Mode:
    return Mode(_registers(scale), arrange, lambda lane, size: lane * int(size * scale), scale)


def _stretched(times: int, arrange: Callable[..., Any]) -> Mode:
    return Mode(_registers(1 / times), arrange, lambda lane, size: lane // times * size)


LOADS = {
    "NORM": _dense(1, np.asarray),
    "BRC": Mode(lambda size: size, _filled, lambda lane, size: lane * 0),
    "E2B": Mode(lambda size: BLOCKS * size, _filled, lambda lane, size: lane // (BLOCK_BYTES // size) * size),
    "US": _stretched(2, _filled),
    "UNPK": _stretched(2, lambda x: numerics.spaced(x, 2)),
    "UNPK4": _stretched(4, lambda x: numerics.spaced(x, 4)),
    "DS": Mode(_registers(2), lambda x: numerics.every(x, 2), lambda lane, size: lane * (2 * size)),
    "BLK": Mode(lambda size: BLOCK_BYTES, lambda x: np.tile(x, BLOCKS), lambda lane, size: lane * size % BLOCK_BYTES),
}
STORES = {
    "NORM": _dense(1, np.asarray),
    "1PT": Mode(lambda size: size, lambda x: x[:, :1], lambda lane, size: lane * size),
    "PK": _dense(1 / 2, lambda x: x.astype(f"u{x.itemsize // 2}")),
    "PK4": _dense(1 / 4, lambda x: x.astype(f"u{x.itemsize // 4}")),
}
PAIR_LOADS = {"DINTLV": _dense(2, lambda x: numerics.split_channels(x, channels=2))}
PAIR_STORES = {"INTLV": _dense(2, numerics.merge_channels)}
_to_bits, _to_bytes = (functools.partial(f, axis=1, bitorder="little") for f in (np.unpackbits, np.packbits))
PREDICATE_LOADS = {
    "NORM": Mode(_registers(1 / 8), _to_bits),
    "US": Mode(_registers(1 / 16), lambda x: _filled(_to_bits(x))),
    "DS": Mode(_registers(1 / 4), lambda x: numerics.every(_to_bits(x), 2)),
}
PREDICATE_STORES = {
    "NORM": Mode(_registers(1 / 8), _to_bytes),
    "PK": Mode(_registers(1 / 16), lambda x: _to_bytes(numerics.every(x, 2))),
}
#: The modes whose width TileLang takes from the elements, with the widths that each has.
_ELEMENT_WIDTHS = {
    **dict.fromkeys(("ONEPT", "UNPK", "DINTLV"), (8, 16, 32)),
    **dict.fromkeys(("US", "DS"), (8, 16)),
    "NORM": (8, 16, 32, 64),
    "E2B": (16, 32),
}


def by_element(dist: str, size: int) -> str:
    """The distribution that a `T.simd` call means on elements of `size` bytes, whatever width it is spelled with."""
    name, sized, _ = dist.partition("_B")
    return f"{name}_B{8 * size}" if sized and 8 * size in _ELEMENT_WIDTHS.get(name, ()) else dist


class Addressing(enum.Enum):
    ROWS = "contiguous, or in rows that a stride spaces"
    MODE = "by one of the instruction's modes"
    INDEXED = "an offset for each lane, in elements"
    INDEXED_BLOCKS = "an offset for each block, in bytes"


class MemoryAccess(NamedTuple):
    writes: bool
    addressing: Addressing
    #: The first is the default.
    modes: Mapping[str, Mode] = {}

    def mode(self, dist: str | None, size: int) -> tuple[Mode | None, int]:
        """The mode that a distribution such as "PK_B32" names, and its lanes' bytes. `size` is the register's own."""
        spelled = (dist or next(iter(self.modes))).replace("BRC_BLK", "BLK").replace("ONEPT", "1PT")
        name, _, width = spelled.partition("_B")
        if width not in ("", "8", "16", "32", "64"):
            return None, size
        return self.modes.get(name), int(width) // 8 if width else 1 if name == "UNPK4" else size
