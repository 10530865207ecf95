"""The virtual NPU of `tilelang-pto exec`: what a program finds in place of the driver and of `torch_npu`.

`exec` starts Python with `site/` on its path. There `sitecustomize` calls `activate`, and `torch_npu` is the backend
that PyTorch loads as it would the real one. Until then nothing here imports torch, so child processes start quickly.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from tilelang_pto.runtime.npu import acl, driver

_HERE = Path(__file__).parent
_SITE = str(_HERE / "site")
_active = False


def is_active() -> bool:
    """Whether this process runs with the virtual NPU."""
    return _active


def environment(base: Mapping[str, str]) -> dict[str, str]:
    """`base`, changed so that a Python started with it has the virtual NPU."""
    # torch.compile has no code generator for this device, so what it is given runs as written.
    changed = {"TORCHDYNAMO_DISABLE": "1", "PATH": os.defpath, **base}
    for name, folder in (("PYTHONPATH", _SITE), ("PATH", str(_HERE / "bin"))):
        rest = changed[name].split(os.pathsep) if changed.get(name) else []
        changed[name] = os.pathsep.join([folder, *(path for path in rest if path != folder)])
    return changed


def activate() -> None:
    """Give this process the virtual NPU. TileLang looks for devices when it is imported, so this must come before."""
    global _active
    if not _active:
        _active = True
        driver.show_device_files()
        acl.show_library()
        if _SITE not in sys.path:
            sys.path.insert(0, _SITE)
