"""The join with TileLang. Importing this package turns the plugin on.

Every private name of TileLang that the project touches is in here, and `hooks` lists each one that it replaces.
"""

from . import compatibility  # noqa: F401  (first, so that a wrong TileLang fails with its message and no other)

from .. import transform  # isort: skip
from .compiled import Build, build, emit, simulate
from .hooks import install
from .state import disabled
from .vectorize import VectorizeParallel

__all__ = ["Build", "build", "disabled", "emit", "simulate"]

transform.VectorizeParallel = VectorizeParallel
install()
