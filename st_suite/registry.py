"""Finds the cases. To add some, put a module with a list named `CASES` in `st_suite/kernels/`."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from st_suite import kernels
from st_suite.case import Case

_FAMILIES = ("sv", "cf", "sp")


def _rank(case: Case) -> tuple[int, str]:
    family = case.kernel[:2]
    return (_FAMILIES.index(family) if family in _FAMILIES and case.group != "product" else len(_FAMILIES), case.kernel)


@functools.cache
def all_cases() -> dict[str, Case]:
    """Every case by name, in the order of the result table."""
    modules = [importlib.import_module(f"{kernels.__name__}.{m.name}") for m in pkgutil.iter_modules(kernels.__path__)]
    found: dict[str, Case] = {}
    for case in sorted((case for module in modules for case in getattr(module, "CASES", ())), key=_rank):
        if found.setdefault(case.name, case) is not case:
            raise ValueError(f"two cases are named {case.name}")
    return found
