"""The driver's files in /dev, by which programs tell that a machine has an NPU."""

from __future__ import annotations

import functools
import itertools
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


def _listing(stock: Callable[..., Any], path: Any = ".") -> list[Any]:
    found = stock(path)
    if _text(path).rstrip("/") != "/dev":
        return found
    return list(dict.fromkeys([*found, *(map(os.fsencode, _NAMES) if isinstance(path, bytes) else _NAMES)]))


class _Entry:
    """An `os.DirEntry` for one of the files."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(os.devnull)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return False

    is_file = is_symlink = is_junction = is_dir


class _Entries(itertools.chain):
    """What `os.scandir` returns. The folder is read already, so there is nothing to close."""

    def __enter__(self) -> _Entries:
        return self

    def close(self, *error: object) -> None:
        pass

    __exit__ = close


def _scanning(stock: Callable[..., Any], path: Any = None) -> Any:
    if _text(path).rstrip("/") != "/dev":
        return stock(path)
    found = {entry.name: entry for entry in stock(path)}
    return _Entries(found.get(name) or _Entry(path, name) for name in os.listdir(path))


def show_device_files() -> None:
    """Python's tests for a file, such as `os.path.exists`, `Path.exists` and `glob`, end in these functions."""
    hooks: list[tuple[Any, str, Callable[..., Any]]] = [
        *((os, name, _as_null_device) for name in ("stat", "lstat", "access")),
        (os, "listdir", _listing),
        (os, "scandir", _scanning),
    ]
    if accessor := getattr(pathlib, "_normal_accessor", None):  # Python 3.10 holds its own references.
        hooks += [(accessor, "stat", _as_null_device), (accessor, "listdir", _listing)]
        hooks += [(accessor, "scandir", _scanning)]
    for owner, name, hook in hooks:
        stock = getattr(owner, name)
        setattr(owner, name, probe := functools.wraps(stock)(functools.partial(hook, stock)))
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if stock in able:
                able.add(probe)
