"""`docs/api.md` is complete."""

import re
from pathlib import Path

import tilelang_pto


def test_the_manual_lists_every_public_name():
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
    names = [*tilelang_pto.__all__, *(f"sim.{name}" for name in tilelang_pto.sim.__all__)]
    assert [name for name in names if not re.search(rf"`(tilelang_pto\.|with tilelang_pto\.)?{name}\b", page)] == []
    assert issubclass(tilelang_pto.InterpreterError, Exception)
