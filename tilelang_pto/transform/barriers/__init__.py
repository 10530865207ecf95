"""Memory barriers for vector functions, placed on final byte addresses. `docs/barriers.md` describes the method."""

from tilelang_pto.transform.barriers.insert import InsertMemBar

__all__ = ["InsertMemBar"]
