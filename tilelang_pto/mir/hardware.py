"""The pipes and memory spaces of the machine, and the DMAs between the spaces."""

from __future__ import annotations

from typing import NamedTuple

from tilelang_pto.isa.machine import UB_BYTES

#: The kinds of core whose pipes and spaces a kernel may use.
SIMULATED_CORES = ("vector",)


class Pipe(NamedTuple):
    core: str
    #: Whether it finishes one piece of work before it starts the next.
    in_order: bool = False


class Space(NamedTuple):
    #: None for memory that all cores share.
    core: str | None
    #: None if it is not known.
    size: int | None = None
    #: Its members of `pto.MemorySpace`.
    spellings: tuple[str, ...] = ()


PIPES = {
    "S": Pipe("vector", in_order=True),
    "MTE2": Pipe("vector"),
    "V": Pipe("vector", in_order=True),
    "MTE3": Pipe("vector"),
    "M": Pipe("cube"),
    "MTE1": Pipe("cube"),
    "FIX": Pipe("cube"),
}
SPACES = {
    "gm": Space(None, None, ("GM",)),
    "ub": Space("vector", UB_BYTES, ("UB", "VEC")),
    **{name: Space("cube", None, (name.upper(),)) for name in ("mat", "left", "right", "acc", "bias")},
}
#: The pipe that runs a DMA, by its source and destination.
DMA_PIPES = {("gm", "ub"): "MTE2", ("ub", "gm"): "MTE3", ("ub", "ub"): "V"}
#: The simulated pipes. The engine numbers a pipe by its position here.
PIPE_NAMES = tuple(name for name, pipe in PIPES.items() if pipe.core in SIMULATED_CORES)
