"""What `import torch_npu` finds under `tilelang-pto exec`."""

import sys
import types
from typing import NoReturn


def _autoload() -> None:
    """PyTorch calls this as its own import ends. If this module was imported first, that is in the next line."""


from tilelang_pto.runtime.npu import backend, module  # noqa: E402

__version__ = "2.9.0+virtual"

npu = sys.modules["torch_npu.npu"] = module
sys.modules["torch_npu.npu.amp"] = sys.modules["torch.npu.amp"] = module.amp
_C = types.SimpleNamespace(_npu_getCurrentRawStream=lambda device: module.current_stream(device).npu_stream)
sys.modules["torch_npu._C"] = _C  # type: ignore[assignment]


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"the virtual NPU has no torch_npu.{name}: it has PyTorch's operators, but none of the vendor's"
    )


backend.install()
