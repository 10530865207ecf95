"""Memory barriers for vector functions, placed on final byte addresses. `docs/barriers.md` describes the method."""

from .buffers import keep_buffer_bounds
from .insert import InsertMemBar

__all__ = ["InsertMemBar", "keep_buffer_bounds"]
