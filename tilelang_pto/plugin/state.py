"""What decides a compilation besides the kernel: whether the plugin is on, its options, and its own version."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import tilelang_pto
from tilelang_pto import config
from tilelang_pto.diagnostics import VectorizeError

_ENABLED: ContextVar[bool] = ContextVar("tilelang_pto.enabled", default=True)


def enabled() -> bool:
    return _ENABLED.get()


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Compile with stock TileLang inside the `with` block. Other threads are not affected."""
    with config.setting(_ENABLED, False):
        yield


@contextlib.contextmanager
def as_stock_for_simulator() -> Iterator[None]:
    """The plugin is on, whatever the caller's state, and does not fall back to vector code of its own."""
    with config.setting(_ENABLED, True), config.options(output="ascendc"):
        yield


@functools.cache
def _source_digest() -> str:
    """A hash of our own code, because a checkout changes more often than its version number."""
    digest = hashlib.sha256()
    for path in sorted(Path(tilelang_pto.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def fingerprint() -> str:
    """Our part of every cache key."""
    return f"{tilelang_pto.__version__} {_source_digest()} {config.current()}"


class WithCallerState:
    """Like `functools.partial`, but the call runs under the options of the thread that made this object.

    Pool workers inherit no context variables. A worker process also imports the plugin when it unpickles this.
    """

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self._call = functools.partial(function, *args, **kwargs)
        self._options = dataclasses.asdict(config.current())
        self._enabled = enabled()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with config.options(**self._options), contextlib.nullcontext() if self._enabled else disabled():
            try:
                return self._call(*args, **kwargs)
            except RuntimeError as error:
                # TileLang's worker processes turn every error into a RuntimeError that quotes a traceback.
                if isinstance(error.__context__, VectorizeError):
                    raise VectorizeError(error.__context__.diagnostic) from None
                raise


class PerFingerprint:
    """Turns a cache attribute of `@tilelang.jit` or `@autotune` functions into one cache for each set of options."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._ours = f"{name}_by_fingerprint"

    def __get__(self, function: Any, _owner: type) -> Any:
        if function is None:
            return self
        stock = vars(function)[self._name]
        if not enabled():
            return stock
        return vars(function).setdefault(self._ours, {}).setdefault(fingerprint(), type(stock)())

    def __set__(self, function: Any, cache: Any) -> None:
        vars(function).update({self._name: cache, self._ours: {}})


def tune_with_caller_state(stock: Any, autotuner: Any, *, compile_func: Any, **kwargs: Any) -> Any:
    return stock(autotuner, compile_func=WithCallerState(compile_func), **kwargs)
