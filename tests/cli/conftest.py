import dataclasses

import pytest

from tilelang_pto.cli import main


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `tilelang-pto` in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*argv):
        capsys.readouterr()
        return Outcome(main([str(arg) for arg in argv]), *capsys.readouterr())

    return run
