"""Writing a command's files, all or none."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from tilelang_pto.tools.errors import UsageError


def npy_bytes(array: np.ndarray) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array if array.dtype.isbuiltin == 1 else array.view(f"V{array.itemsize}"))
    return stream.getvalue()


def write_all(contents: Mapping[str, bytes], sources: Iterable[str]) -> None:
    """Write every file beside its place first, so that a failure leaves the old ones as they were."""
    protected = {Path(source).resolve() for source in sources}
    with contextlib.ExitStack() as cleanup:
        staged = {}
        for name, data in contents.items():
            path = Path(name).resolve()
            if path in protected:
                raise UsageError(f"cannot write {name}: it is the kernel's source")
            if path.exists() and not path.is_file():
                raise UsageError(f"cannot write {name}: it is not a regular file")
            try:
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".tilelang-pto-", dir=path.parent))
                staged[path] = Path(folder, path.name)
                staged[path].write_bytes(data)
                if path.exists():
                    shutil.copymode(path, staged[path])
            except OSError as error:
                raise UsageError(f"cannot write {name}: {error.strerror}") from None
        for path, temporary in staged.items():
            os.replace(temporary, path)
