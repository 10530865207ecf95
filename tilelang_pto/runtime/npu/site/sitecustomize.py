"""Python imports this at its start under `tilelang-pto exec`, in child processes too."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(__file__)


def _run_the_hidden_one() -> None:
    """The `sitecustomize` that this file stands in front of takes its place."""
    spec = importlib.machinery.PathFinder.find_spec(__name__, [path for path in sys.path if path != _HERE])
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    _run_the_hidden_one()  # First, since it may be what puts packages on the path.
finally:
    if importlib.util.find_spec("tilelang_pto"):
        importlib.import_module("tilelang_pto.runtime.npu").activate()
    else:  # A child may be the Python of another environment, whose torch must not load our backend.
        sys.path[:] = [path for path in sys.path if path != _HERE]
