"""The driver's files in /dev, by which programs tell that a machine has an NPU."""

from __future__ import annotations

import functools
import glob
import os
import pathlib
from collections.abc import Callable
from typing import Any

_NAMES = ("davinci0", "davinci_manager", "devmm_svm", "hisi_hdc")
_FILES = frozenset(f"/dev/{name}" for name in _NAMES)


def _text(path: Any) -> str:
    return os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""


def _as_null_device(stock: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
    return stock(os.devnull if _text(path) in _FILES else path, *args, **kwargs)


def _listing(stock: Callable[..., Any], path: Any = ".", *args: Any) -> list[Any]:
    found = stock(path, *args)
    if _text(path).rstrip("/") != "/dev":
        return found
    return list(dict.fromkeys([*found, *(map(os.fsencode, _NAMES) if isinstance(path, bytes) else _NAMES)]))


def show_device_files() -> None:
    """Python's tests for a file, such as `os.path.exists`, `Path.exists` and `glob`, end in these functions."""
    hooks: list[tuple[Any, str, Callable[..., Any]]] = [
        *((os, name, _as_null_device) for name in ("stat", "lstat", "access")),
        (os, "listdir", _listing),
        (glob, "_listdir", _listing),
    ]
    if accessor := getattr(pathlib, "_normal_accessor", None):  # Python 3.10 holds its own references.
        hooks += [(accessor, "stat", _as_null_device), (accessor, "listdir", _listing)]
    for owner, name, hook in hooks:
        stock = getattr(owner, name)
        setattr(owner, name, probe := functools.wraps(stock)(functools.partial(hook, stock)))
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if stock in able:
                able.add(probe)
