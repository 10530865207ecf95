"""Python imports this at its start under `tilelang-pto exec`, in child processes too."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_hidden_one() -> None:
    """The `sitecustomize` that this file stands in front of takes its place."""
    here = os.path.dirname(__file__)
    spec = importlib.machinery.PathFinder.find_spec(__name__, [path for path in sys.path if path != here])
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    if importlib.util.find_spec("tilelang_pto"):  # A child may be the Python of another environment.
        importlib.import_module("tilelang_pto.runtime.npu").activate()
finally:
    _run_the_hidden_one()
