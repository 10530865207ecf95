"""Splits an all-reduce over more than 32 warps, of which TileLang's PTODSL helper would combine only the first 32.

The helper has no such limit where it keeps the even and the odd threads apart.

Before:  all_reduce(x, threads=2048, scale=1)
After:   all_reduce(all_reduce(x, threads=2, scale=1), threads=2048, scale=2)
"""

from __future__ import annotations

import re
from typing import Any

from tvm import tirx

from tilelang_pto import tir
from tilelang_pto.isa.machine import WARP
from tilelang_pto.tir.outline import Outline
from tilelang_pto.transform.simt.launches import simt_regions

_NAME = re.compile(r"(?P<head>.*tl::AscendAllReduce<[^,]+), (?P<threads>\d+), 1(?P<tail>[,>].*)")


def _split(call: Any) -> Any:
    found = _NAME.fullmatch(tir.text(call.args[0])) if tir.call_name(call) == "tirx.call_extern" else None
    if found is None or int(found["threads"]) <= WARP * WARP:
        return None
    _, value, *scratch = call.args
    pairs = tirx.call_extern(call.dtype, found.expand(r"\g<head>, 2, 1\g<tail>"), value)
    return tirx.call_extern(call.dtype, found.expand(r"\g<head>, \g<threads>, 2\g<tail>"), pairs, *scratch)


def SplitWideAllReduce() -> Any:
    """A TVM pass on the final device TIR."""

    def apply(func: Any) -> Any:
        return tir.rewrite(func, _split, tirx.Call) if simt_regions(Outline(func)) else func

    return tir.function_pass("SplitWideAllReduce", apply)
