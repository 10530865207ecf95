"""The outside suites: where they come from, and what of each is unpacked."""

from __future__ import annotations

import dataclasses
import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / ".outside"


@dataclasses.dataclass(frozen=True)
class Suite:
    package: str
    version: str
    sha256: str
    tests: tuple[str, ...]
    #: What else the tests need.
    support: tuple[str, ...]

    @property
    def root(self) -> Path:
        return FOLDER / f"{self.package}-{self.version}"

    def download(self) -> None:
        """Fetch the source release from the package index, unless it is here already."""
        if self.root.exists():
            return
        FOLDER.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--ignore-requires-python"]
            wanted = ["--no-binary", self.package, f"{self.package}=={self.version}", "--dest", scratch]
            subprocess.run([*pip, *wanted], check=True)
            archive = Path(scratch, f"{self.root.name}.tar.gz")
            if hashlib.sha256(archive.read_bytes()).hexdigest() != self.sha256:
                raise ValueError(f"{archive.name} is not the release that was expected: its SHA-256 differs")
            parts = tuple(f"{self.root.name}/{part}" for part in (*self.tests, *self.support))
            with tarfile.open(archive) as tar:
                # The hash vouches for the members. Debian 12's Python has no `filter=`.
                tar.extractall(scratch, (member for member in tar if member.name.startswith(parts)))
            shutil.move(Path(scratch, self.root.name), self.root)


TILE_KERNELS = Suite(
    "tile_kernels",
    "2.1.0",
    "7c35ba7d181577f669beb84e7ac763549262923719e96648cea6b0d88b2968ff",
    tests=("tests",),
    support=("tile_kernels/", "pyproject.toml"),
)
# Without its tilelang/ folder, which would shadow the installed package.
TILELANG = Suite(
    "tilelang",
    "0.1.16",
    "d742f040d2bc310b94882cf08981225501acadd166fdccd0c86f308fdfcfbb71",
    tests=("testing/ascend", "examples/ascend"),
    support=("testing/conftest.py", "examples/conftest.py", "pyproject.toml"),
)
