"""The pipes and memory spaces of the machine, and the DMAs between the spaces."""

from __future__ import annotations

from typing import NamedTuple

from tilelang_pto.isa.machine import (
    BLOCK_BYTES,
    L0_OPERAND_BYTES,
    L0C_BYTES,
    L1_BYTES,
    SCALE_DIVISOR,
    SHARED_SCALAR_BYTES,
    UB_BYTES,
)


class Pipe(NamedTuple):
    job: str
    #: The kinds of core that have one.
    cores: tuple[str, ...]
    #: Whether it finishes one piece of work before it starts the next.
    in_order: bool = False


class Space(NamedTuple):
    #: Its name in messages.
    title: str
    #: None if it is not known.
    size: int | None = None
    #: Its members of `pto.MemorySpace`.
    spellings: tuple[str, ...] = ()
    #: Every access to it is made of aligned pieces of this size.
    grain: int = 1


PIPES = {
    "S": Pipe("scalar", ("vector", "cube"), in_order=True),
    "MTE2": Pipe("loads", ("vector", "cube")),
    "V": Pipe("vector", ("vector",), in_order=True),
    "MTE3": Pipe("stores", ("vector",)),
    "M": Pipe("matrix", ("cube",), in_order=True),
    "MTE1": Pipe("L1 to L0", ("cube",)),
    "FIX": Pipe("sums out", ("cube",)),
}
SPACES = {
    "gm": Space("global memory", None, ("GM",)),
    "ub": Space("UB", UB_BYTES, ("UB", "VEC")),
    "mat": Space("L1", L1_BYTES, ("MAT",), BLOCK_BYTES),
    "left": Space("L0A", L0_OPERAND_BYTES, ("LEFT",), BLOCK_BYTES),
    "right": Space("L0B", L0_OPERAND_BYTES, ("RIGHT",), BLOCK_BYTES),
    "acc": Space("L0C", L0C_BYTES, ("ACC",), BLOCK_BYTES),
    "left_scales": Space("L0A's scales", L0_OPERAND_BYTES // SCALE_DIVISOR, (), BLOCK_BYTES),
    "right_scales": Space("L0B's scales", L0_OPERAND_BYTES // SCALE_DIVISOR, (), BLOCK_BYTES),
    "ss": Space("the shared scalars", SHARED_SCALAR_BYTES, (), 4),
}
#: The pipe that runs a DMA, by its source and destination.
DMA_PIPES = {("gm", "ub"): "MTE2", ("ub", "gm"): "MTE3", ("ub", "ub"): "V"}
#: The engine numbers a pipe by its position here.
PIPE_NAMES = tuple(PIPES)
