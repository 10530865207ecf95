"""What `import torch_npu` finds under `tilelang-pto exec`."""

import sys
import types

__version__ = "2.9.0+virtual"


def _autoload() -> None:
    """PyTorch calls this at the end of its own import, which the next lines may be waiting for."""


from tilelang_pto.runtime.npu import backend, module  # noqa: E402

npu = sys.modules["torch_npu.npu"] = module
_C = types.SimpleNamespace(_npu_getCurrentRawStream=lambda device: module.current_stream(device).npu_stream)

backend.install()
