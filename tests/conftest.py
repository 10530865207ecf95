"""Keeps the tests away from the user's kernel cache, and skips those that need tools this machine lacks."""

import os
import tempfile

import pytest


def pytest_addoption(parser):
    meaning = "the output that every test compiles for"
    parser.addoption("--output", choices=("auto", "ascendc"), default="auto", help=meaning)


@pytest.fixture(autouse=True)
def chosen_output(request, monkeypatch):
    if request.config.getoption("output") == "auto":
        yield
        return
    import tilelang_pto

    # A kernel without a region would be left to stock TileLang, faults and all. The tests are of our stages.
    monkeypatch.setattr("tilelang_pto.plugin.output.has_work_for_us", lambda funcs: True)
    with tilelang_pto.options(output="ascendc"):
        yield


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="tilelang-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["TILELANG_CACHE_DIR"] = cache.name


def pytest_runtest_setup(item):
    if item.get_closest_marker("assembler"):
        from tilelang_pto.runtime import assembler

        if missing := assembler.missing():
            pytest.skip(missing)
