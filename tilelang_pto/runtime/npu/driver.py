"""The driver's files in /dev, by which programs tell that a machine has an NPU."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

_FILES = frozenset({"/dev/davinci_manager", "/dev/davinci0", "/dev/devmm_svm", "/dev/hisi_hdc"})


def _as_null_device(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def probe(path: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = isinstance(path, str | bytes | os.PathLike) and os.fsdecode(path) in _FILES
        return stock(os.devnull if is_ours else path, *args, **kwargs)

    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if stock in abilities:
            abilities.add(probe)
    return probe


def show_device_files() -> None:
    """Python's own tests for a file, such as `os.path.exists` and `Path.exists`, all end in these."""
    for name in ("stat", "lstat", "access"):
        setattr(os, name, _as_null_device(getattr(os, name)))
