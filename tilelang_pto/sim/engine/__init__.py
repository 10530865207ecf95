"""Executes a traced program and checks it. Importing a module here adds its operations to `code.BUILDERS`."""

from tilelang_pto.sim.engine import access, compute, dma, simd, sync  # noqa: F401
