"""Traces PTODSL text into a `Program`, as PTODSL itself would."""
