"""Compiler options, and the context manager that sets them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

OUTPUTS = ("auto", "ptodsl", "ascendc")


@dataclasses.dataclass(frozen=True)
class Options:
    """Everything a user can set that changes the emitted code."""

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


def _checked(name: str, value: Any) -> Any:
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
