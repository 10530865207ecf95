"""Memory barriers for vector functions, placed on final byte addresses. `docs/barriers.md` describes the method."""

from tilelang_pto.transform.barriers.buffers import keep_buffer_bounds
from tilelang_pto.transform.barriers.insert import InsertMemBar

__all__ = ["InsertMemBar", "keep_buffer_bounds"]
