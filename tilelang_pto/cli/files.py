"""Reading arguments from the command line and from `.npy` files, and writing results all or not at all."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ..plugin.signature import Values
from .errors import UsageError
from .kernels import Kernel


def require_names(kernel: Kernel, flag: str, names: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise UsageError(f"{flag} {name}: for {kernel.name}, {flag} takes {', '.join(known) or 'nothing'}")


def given_values(kernel: Kernel, args: argparse.Namespace, also_settable: Iterable[str] = ()) -> Values:
    """What the flags of `flags.add_values` say, checked against the kernel."""
    tensors = {parameter.name: parameter for parameter in kernel.parameters if not parameter.is_scalar}
    require_names(kernel, "--in", dict(args.inputs), tensors)
    require_names(kernel, "--set", dict(args.set), dict.fromkeys([*kernel.setting_names, *also_settable]))
    require_names(kernel, "--shape", dict(args.shape), (name for name in tensors if not tensors[name].has_shape))
    return kernel.checked(dict(args.set) | {name: read_array(path, tensors[name].dtype) for name, path in args.inputs})


def read_array(path: str, dtype: np.dtype) -> np.ndarray:
    try:
        with open(path, "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path}: not a .npy file of numbers: {error}") from None
    if array.dtype.kind == "V" and array.itemsize == dtype.itemsize:  # NumPy saves bfloat16 and fp8 as raw bytes.
        array = array.view(dtype)
    return array.astype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), order="C", copy=False)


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
