"""Makes printed code easier to read, and changes nothing that it does."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

import numpy as np

from tilelang_pto.diagnostics import Span
from tilelang_pto.isa import types

_HEXADECIMAL = re.compile(r"float\.fromhex\('([^']*)'\)")
_VECTOR_FUNCTION = re.compile(r"\s*(with pto\.vecscope\(\):|__simd_vf__ )")


def _decimal(found: re.Match[str]) -> str:
    exact = float.fromhex(found[1])
    if not np.isfinite(exact):
        return f"float('{exact}')"
    with np.errstate(all="ignore"):
        short = float(str(np.float32(exact)))
        kinds = (types.lane_dtype(dtype).type for dtype in types.FLOATS + types.FP8)
        same = float(np.float32(exact)) == exact and all(
            kind(short).tobytes() == kind(exact).tobytes() for kind in kinds
        )
    return repr(short if same else exact)


def with_decimal_floats(text: str) -> str:
    """PTODSL with each float in the fewest digits that give the same value in every type that it may be read as."""
    return _HEXADECIMAL.sub(_decimal, text)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def with_source_lines(text: str, origins: Mapping[int, Span]) -> str:
    """`text` with the author's line above each group of instructions, in a vector function, that comes from it."""
    lines: list[str] = []
    opening: str | None = None
    shown = None
    for number, line in enumerate(text.split("\n"), 1):
        if _VECTOR_FUNCTION.match(line):
            opening, shown = line, None
        elif opening is not None and len(_indent(line)) <= len(_indent(opening)):
            opening = None
        elif opening is not None and (origin := origins.get(number, shown)) != shown and line.strip() != "}":
            shown, source = origin, origin.text.strip().rstrip("\\ ") if origin else ""  # C would join the next line.
            place = f"{os.path.basename(origin.path)}:{origin.line}" if origin else ""
            comment = "#" if "vecscope" in opening else "//"
            lines.append(f"{_indent(line)}{comment} {place}{source and ': '}{source}")
        lines.append(line)
    return "\n".join(lines)
