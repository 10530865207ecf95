"""Runs programs of physical instructions, in the JSON form of the calibration cases."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tilelang_pto.isa.costs import cost_of
from tilelang_pto.sim.timing.core import run_stream
from tilelang_pto.sim.timing.stream import Instruction, Marker, Stream


def _instruction(node: Mapping[str, Any], address: int) -> Instruction:
    if "barrier" in node:
        return Instruction("mem_bar", cost_of("mem_bar", mode=node["barrier"]), (), (), address, node["barrier"])
    dtype = node.get("dtype") or ""
    if node["op"] == "vcvt":
        dtype = f"{dtype}>{node.get('to')}"
    operands = [*node.get("src", ()), *([node["mask"]] if node.get("mask") else ())]
    cost = cost_of(node["op"], dtype, node.get("mode") or "")
    return Instruction(node["op"], cost, node.get("dst", ()), operands, address)


def case_stream(nodes: Iterable[Mapping[str, Any]], addresses: Iterator[int] | None = None) -> Stream:
    """The executed instructions of a case's `program`."""
    addresses = addresses or itertools.count()
    stream: Stream = []
    for node in nodes:
        if "loop" in node:
            next(addresses)  # the instruction that opens the loop
            stream += [Marker.OPEN, *[*case_stream(node["body"], addresses), Marker.BACK_EDGE] * node["loop"]]
        else:
            stream.append(_instruction(node, next(addresses)))
    return stream


def case_cycles(case: Mapping[str, Any]) -> int:
    """Modelled cycles of one calibration case. Only its `program` is read; docs/cycle-model.md gives the format."""
    return run_stream(case_stream(case["program"])).cycles
