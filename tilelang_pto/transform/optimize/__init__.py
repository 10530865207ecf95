"""Passes from IR to IR. Those that forward, promote, hoist and remove values run before and after vectorization."""
