"""Which cases of an outside suite to run, and at what size."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
import types
from collections.abc import Iterable, Iterator
from typing import Any

import pytest

#: Parameters of TileKernels' tests that count tokens or elements, with what a small size is about.
_LENGTHS = {
    **dict.fromkeys(("num_tokens", "n1", "num_rows"), 128),
    **dict.fromkeys(("num_send_tokens", "seq"), 32),
    **dict.fromkeys(("numel", "shape"), 1 << 16),
}
#: Parameters that give the width of a row. They are compiled in, so a case keeps its own.
_WIDTHS = {"hidden", "hidden_size", "h", "nheads", "n0"}
_DEVICE = re.compile(r"npu(:\d+)?|torch_npu")
_CUBE = re.compile(r"(blockscaled_)?gemm\w*|alloc_l[01]\w*|Cube|dual_copy")


def parameters(item: pytest.Item) -> dict[str, Any]:
    """A case's parameters, with those that stand in a dict taken out of it."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    nested = [value if isinstance(value, dict) else {name: value} for name, value in given.items()]
    return {name: value for part in nested for name, value in part.items()}


def _small(name: str, value: Any) -> Any:
    """A length keeps its remainder by a power of two, so that it stays as aligned or as ragged as it was."""
    if isinstance(value, dict):
        return {key: _small(key, inner) for key, inner in value.items()}
    if isinstance(value, tuple) and len(value) == 1:
        return (_small(name, value[0]),)
    if name in _LENGTHS and isinstance(value, int) and value > 2 * _LENGTHS[name]:
        return value % (2 * _LENGTHS[name]) or 2 * _LENGTHS[name]
    return value


def shrink(item: pytest.Item) -> None:
    if hasattr(item, "callspec"):
        item.callspec.params.update(_small("", item.callspec.params))


def shrink_generators(module: types.ModuleType, patch: pytest.MonkeyPatch) -> None:
    """Some tests have no length as a parameter, and pass a constant one to the function that makes their data."""

    def small(function: Any, *args: Any, **keywords: Any) -> Any:
        return function(**_small("", inspect.signature(function).bind(*args, **keywords).arguments))

    for name, function in vars(module).items():
        if name.startswith("generate_") and inspect.isfunction(function):
            if "seq" in inspect.signature(function).parameters:
                patch.setattr(module, name, functools.partial(small, function))


def _by_function(items: Iterable[pytest.Item]) -> Iterator[list[pytest.Item]]:
    return (list(cases) for _, cases in itertools.groupby(items, lambda item: item.nodeid.partition("[")[0]))


def first_and_last(items: Iterable[pytest.Item]) -> list[pytest.Item]:
    return [case for cases in _by_function(items) for case in dict.fromkeys([cases[0], cases[-1]])]


def variants(items: Iterable[pytest.Item]) -> list[pytest.Item]:
    """Of each test, enough cases to give every parameter but the sizes each of its values, on narrow rows."""
    chosen = []
    for cases in _by_function(items):
        cases.sort(key=lambda case: sum(value for name, value in parameters(case).items() if name in _WIDTHS))
        unseen = {
            case: {(name, repr(value)) for name, value in parameters(case).items() if name not in {*_LENGTHS, *_WIDTHS}}
            for case in cases
        }
        while unseen:
            chosen.append(best := max(unseen, key=lambda case: len(unseen[case])))
            unseen = {case: rest for case, values in unseen.items() if (rest := values - unseen[best])}
    return chosen


def _words(item: pytest.Item) -> set[str]:
    """The names and strings in a test, and in the suite's functions that it may call."""
    words, seen, root = set[str](), set[Any](), str(item.config.rootpath)
    pending: list[Any] = [getattr(item, "function", None), *parameters(item).values()]
    while pending:
        thing = pending.pop()
        function = inspect.unwrap(getattr(thing, "orig_func", None) or getattr(thing, "func", thing))
        if function is not thing:
            pending.append(function)
        elif isinstance(function, types.FunctionType) and function not in seen:
            seen.add(function)
            if function.__code__.co_filename.startswith(root):
                found = _code_words(function.__code__)
                values = [function.__globals__[word] for word in found & function.__globals__.keys()]
                modules = [vars(value) for value in values if isinstance(value, types.ModuleType)]
                pending += values + [module[word] for module in modules for word in found & module.keys()]
                words |= found | {value for value in values if isinstance(value, str)}
    return words


def _code_words(code: types.CodeType) -> set[str]:
    inner = (_code_words(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return {*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))}.union(*inner)


def uses_device(item: pytest.Item) -> bool:
    return any(map(_DEVICE.fullmatch, _words(item)))


def uses_cube(item: pytest.Item) -> bool:
    return any(map(_CUBE.fullmatch, _words(item)))
