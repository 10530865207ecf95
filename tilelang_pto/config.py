"""Compiler options, and the context manager that sets them."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

OUTPUTS = ("auto", "ptodsl", "ascendc")


@dataclasses.dataclass(frozen=True)
class Machine:
    """The part that modelled times are for. The defaults are a 950PR's."""

    clock_ghz: float = 1.65
    #: Vector cores. There is a cube for every two.
    cores: int = 64
    memory_tbps: float = 1.6
    l2_tbps: float = 5.2
    l2_mib: float = 128
    #: What a kernel takes beyond its cores' work.
    launch_us: float = 2.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            kind, words = (numbers.Integral, "whole number") if name == "cores" else (numbers.Real, "number")
            if isinstance(value, bool) or not isinstance(value, kind):
                raise TypeError(f"the machine's {name} is a {words}, not {value!r}")
            if not 0 <= float(value) < math.inf or (value == 0 and name not in ("launch_us", "l2_mib")):
                raise ValueError(f"the machine's {name} must be positive and finite, not {value!r}")

    def __str__(self) -> str:
        unnamed = f"part with {self.cores} vector cores at {self.clock_ghz} GHz and {self.memory_tbps} TB/s"
        return next((name for name, machine in MACHINES.items() if machine == self), unnamed)

    def blocks(self, kinds: Sequence[str]) -> int:
        """How many blocks run at once, if each has cores of these kinds."""
        return max(1, self.cores // (2 if "cube" in kinds else 1))

    def shared_cycles(self, memory_bytes: float, l2_bytes: float) -> float:
        """The cycles that these bytes take at the full bandwidth of each."""
        return (memory_bytes / self.memory_tbps + l2_bytes / self.l2_tbps) * self.clock_ghz / 1e3


MACHINES = {"950PR": Machine(), "950DT": Machine(memory_tbps=3.5, l2_tbps=4.5)}


@dataclasses.dataclass(frozen=True)
class Options:
    """Everything a user can set that changes the emitted code, or its modelled time."""

    contract: bool = True
    barriers: bool = True
    persist_fragments: bool = True
    reassociate: bool = False
    precise_division: bool | None = None
    simt_to_simd: bool = False
    simt_vector_bits: int = 64
    disable_passes: tuple[str, ...] = ()
    dump_dir: str | None = None
    output: str = "auto"
    machine: Machine | None = None


_CURRENT: ContextVar[Options] = ContextVar("tilelang_pto.options", default=Options())  # noqa: B039


def current() -> Options:
    """The options in force in this thread or task."""
    return _CURRENT.get()


@contextlib.contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Give a context variable a value inside the `with` block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _machine(value: Any) -> Machine | None:
    if value is None or isinstance(value, Machine):
        return value
    fields = [field.name for field in dataclasses.fields(Machine)]
    if isinstance(value, Mapping) and set(value) <= set(fields):
        return Machine(**value)
    if isinstance(value, str) and value in MACHINES:
        return MACHINES[value]
    raise ValueError(f"machine is {' or '.join(map(repr, MACHINES))}, or a dict of {', '.join(fields)}; not {value!r}")


def _checked(name: str, value: Any) -> Any:
    if name == "machine":
        return _machine(value)
    if name == "disable_passes":
        return tuple(sorted({value} if isinstance(value, str) else set(value)))
    if name == "dump_dir":
        return None if value is None else os.fspath(value)
    if name == "simt_vector_bits":
        if value not in (64, 128):
            raise ValueError(f"simt_vector_bits is 64 or 128, not {value!r}")
        return value
    if name == "output":
        if value not in OUTPUTS:
            raise ValueError(f'output is "auto", "ptodsl" or "ascendc", not {value!r}')
        return value
    if name == "precise_division" and value is None:
        return None
    if not isinstance(value, bool):
        raise TypeError(f"option {name} is True or False, not {value!r}")
    return value


@contextlib.contextmanager
def options(**changes: Any) -> Iterator[Options]:
    """Change options for the kernels compiled inside the `with` block. Blocks nest."""
    known = [field.name for field in dataclasses.fields(Options)]
    for name in changes:
        if name not in known:
            raise TypeError(f"unknown option {name!r}; the options are {', '.join(known)}")
    chosen = dataclasses.replace(current(), **{name: _checked(name, value) for name, value in changes.items()})
    with setting(_CURRENT, chosen):
        yield chosen
