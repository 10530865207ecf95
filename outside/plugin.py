"""The pytest plugin that chooses an outside suite's cases and records how each one ends."""

from __future__ import annotations

import ast
import json
import re
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest
from _pytest.assertion import rewrite

from outside import cases
from outside.waiver import Waiver

_LAUNCHED = pytest.StashKey[dict[str, float]]()
_BEGAN = pytest.StashKey[float]()
_DONE = pytest.StashKey[list[str]]()
_DIED = "Its process died, perhaps for want of memory. To try it alone, use --resume --jobs 1."
_CHOICES: dict[str, Callable[[list[pytest.Item]], list[pytest.Item]]] = {
    "all": list,
    "variants": cases.variants,
    "vector": lambda items: [i for i in cases.first_and_last(items) if cases.uses_device(i) and not cases.uses_cube(i)],
    "cube": lambda items: [i for i in cases.first_and_last(items) if cases.uses_device(i) and cases.uses_cube(i)],
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--cases", choices=list(_CHOICES), default="all")
    parser.addoption("--small", action="store_true", help="run on few tokens")
    parser.addoption("--waive-text", action="store_true", help="drop asserts on generated text")
    parser.addoption("--record", type=Path, help="add a line of JSON for each case, and leave out those that it has")


def read_records(path: Path) -> dict[str, dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {record["test"]: record for record in map(json.loads, lines)}


def _add_record(config: pytest.Config, **record: Any) -> None:
    if config.option.record:
        with config.option.record.open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """A worker that replaces a dead one must choose the same cases, although the record has grown."""
    node.workerinput["done"] = node.config.stash[_DONE]


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem: str, sched: Any) -> None:
    _add_record(sched.config, test=crashitem, outcome="failed", seconds=0, kernels={}, error=_DIED)


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.stash[_DONE] = config.workerinput["done"]
    else:
        records = read_records(config.option.record) if config.option.record else {}
        config.stash[_DONE] = [test for test, record in records.items() if record["error"] != _DIED]
    if config.option.waive_text:
        stock = rewrite.rewrite_asserts

        def waiving(tree: ast.Module, *rest: Any) -> None:
            stock(Waiver().visit(tree), *rest)

        patch = pytest.MonkeyPatch()
        patch.setattr(rewrite, "rewrite_asserts", waiving)
        patch.setattr(rewrite, "PYC_TAIL", ".waived" + rewrite.PYC_TAIL)
        config.add_cleanup(patch.undo)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    done = set(config.stash[_DONE])
    chosen = _CHOICES[config.option.cases]([item for item in items if not item.get_closest_marker("skip")])
    items[:] = [item for item in chosen if item.nodeid not in done]
    if config.option.small:
        for item in items:
            cases.shrink(item)


@pytest.fixture(autouse=True)
def _small_data(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    if request.config.option.small:
        cases.shrink_generators(request.module, monkeypatch)


@pytest.fixture(autouse=True)
def _note_launches(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """Learn which files the kernels that a case launches are written in, and how long each takes to simulate."""
    from tilelang_pto.runtime.compiled import Build
    from tilelang_pto.tir.spans import span_of

    launched, stock = request.node.stash.setdefault(_LAUNCHED, {}), Build.run

    def run(build: Build, *args: Any, **settings: Any) -> Any:
        file, began = span_of(build.func).path.removeprefix(f"{request.config.rootpath}/"), time.process_time()
        try:
            return stock(build, *args, **settings)
        finally:
            launched[file] = round(launched.get(file, 0) + time.process_time() - began, 2)

    monkeypatch.setattr(Build, "run", run)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    began = item.stash.setdefault(_BEGAN, time.process_time())
    if call.when == "call" or not report.passed:
        _add_record(
            item.config,
            test=item.nodeid,
            outcome=report.outcome,
            seconds=round(time.process_time() - began, 2),
            kernels=item.stash.get(_LAUNCHED, {}),
            error=re.sub(r"\s+", " ", call.excinfo.exconly())[:600] if call.excinfo else "",
        )
    return report
