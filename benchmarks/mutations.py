"""Tests the checkers: breaks the emitted text of each kernel in small ways, and counts what is noticed.

Usage, from the repository's root: python -m benchmarks.mutations [--per-kind N] [PATTERN ...]

A mutant is caught by a check when the simulator stops with an error, and by the result when it runs but its output
differs from the unbroken text's. Otherwise the change has no effect on this input. Every barrier is dropped once, so
those without an effect are the ones that prove unnecessary.
"""

from __future__ import annotations

import argparse
import ast
import collections
import fnmatch
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from st_suite.registry import all_cases
from tests.cases import CASES
from tilelang_pto import sim
from tilelang_pto.plugin import build

DROP_BARRIER, WEAKEN_BARRIER, DROP_FLAG = "drop a barrier", "weaken a barrier", "drop a flag"
WIDEN_MASK, SHIFT_ADDRESS = "widen a mask", "shift an address"
KINDS = (DROP_BARRIER, WEAKEN_BARRIER, DROP_FLAG, WIDEN_MASK, SHIFT_ADDRESS)
BY_CHECK, BY_RESULT, NO_EFFECT = "by a check", "by the result", "no effect"

# Where each access takes its offset in elements. Eight of them keep a 32-bit access aligned, which is the harder case.
_OFFSETS = {"pto.vmi.vload": 1, "pto.vmi.vstore": 2}
_SHIFT = 8


class Mutant(NamedTuple):
    kind: str
    line: int
    text: str


class Outcome(NamedTuple):
    kernel: str
    kind: str
    line: int
    verdict: str


def mutants(text: str) -> Iterator[Mutant]:
    """Each differs from `text` in one expression."""
    lines = text.splitlines()
    for call in ast.walk(ast.parse(text)):
        if isinstance(call, ast.Call):
            for kind, node, replacement in _edits(call):
                line = lines[node.lineno - 1].encode()
                edited = (line[: node.col_offset] + replacement.encode() + line[node.end_col_offset :]).decode()
                yield Mutant(kind, node.lineno, "\n".join([*lines[: node.lineno - 1], edited, *lines[node.lineno :]]))


def _edits(call: ast.Call) -> Iterator[tuple[str, ast.expr, str]]:
    name = ast.unparse(call.func)
    if name == "pto.mem_bar":
        yield DROP_BARRIER, call, "pass"
        earlier, later = ast.literal_eval(call.args[0]).split("_")
        other = {"VLD": "VST", "VST": "VLD", "LD": "ST", "ST": "LD"}
        if later in other:  # the barrier of the same row that holds the other class
            weaker = f"{earlier}_{other[later]}" if earlier.endswith("ST") else f"{other[earlier]}_{later}"
            yield WEAKEN_BARRIER, call.args[0], repr(weaker)
    elif name in ("pto.set_flag", "pto.wait_flag", "pto.get_buf", "pto.rls_buf"):
        yield DROP_FLAG, call, "pass"
    elif name == "pto.vmi.create_mask":
        size = next(ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "size")
        if ast.unparse(call.args[0]) != size:
            yield WIDEN_MASK, call.args[0], f"({ast.unparse(call.args[0])}) + 1"
    elif name in _OFFSETS:
        offset = call.args[_OFFSETS[name]]
        yield SHIFT_ADDRESS, offset, f"({ast.unparse(offset)}) + {_SHIFT}"


def outcomes(kernel: str, func: Any, arguments: list[Any], per_kind: int) -> Iterator[Outcome]:
    """All the barrier mutants of one kernel, and a seeded sample of each other kind."""
    built = build(func)

    def run(text: str) -> list[bytes]:
        copies = [np.copy(argument) if isinstance(argument, np.ndarray) else argument for argument in arguments]
        (launch,) = built.launches(*copies)
        sim.run_source(text, launch.args, launch.grid)
        return [np.asarray(copy).tobytes() for copy in copies]

    expected, found = run(built.source), list(mutants(built.source))
    for kind in KINDS:
        chosen = [mutant for mutant in found if mutant.kind == kind]
        if kind not in (DROP_BARRIER, WEAKEN_BARRIER):
            chosen = random.Random(kernel).sample(chosen, min(per_kind, len(chosen)))
        for mutant in chosen:
            try:
                verdict = NO_EFFECT if run(mutant.text) == expected else BY_RESULT
            except sim.SimError:
                verdict = BY_CHECK
            yield Outcome(kernel, kind, mutant.line, verdict)


def _shared_case(name: str) -> tuple[Any, list[Any]]:
    case = CASES[name]()
    return case["func"], [*case["inputs"], *map(np.zeros_like, case["expected"])]


def _suite_case(name: str) -> tuple[Any, list[Any]]:
    case = all_cases()[name]
    sample = next(iter(case.samples()))
    return case.simd(lanes=64), [*sample.inputs, *sample.blank_outputs()]


def kernels() -> dict[str, Callable[[], tuple[Any, list[Any]]]]:
    """Each kernel of the tests and of the regression suite, with its arguments."""
    suite = {name: partial(_suite_case, name) for name, case in all_cases().items() if not case.not_simd}
    return {**{name: partial(_shared_case, name) for name in CASES}, **suite}


def summary(results: list[Outcome]) -> str:
    counts = collections.Counter((result.kind, result.verdict) for result in results)
    verdicts = (BY_CHECK, BY_RESULT, NO_EFFECT)
    rows = [f"{'mutation':18}{'mutants':>8}" + "".join(f"{verdict:>15}" for verdict in verdicts) + f"{'caught':>9}"]
    for kind in (*KINDS, "all"):
        row = [sum(counts[each, verdict] for each in KINDS if kind in (each, "all")) for verdict in verdicts]
        if total := sum(row):
            rows.append(f"{kind:18}{total:8}" + "".join(f"{n:15}" for n in row) + f"{1 - row[-1] / total:9.1%}")
    dropped = [result for result in results if result.kind == DROP_BARRIER]
    idle = collections.Counter(result.kernel for result in dropped if result.verdict == NO_EFFECT)
    rows.append(f"\nBarriers that prove unnecessary on these inputs: {idle.total()} of {len(dropped)}")
    return "\n".join(rows + [f"  {kernel}: {count}" for kernel, count in idle.items()])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], metavar="PATTERN", help="kernel names; * matches any text"
    )
    parser.add_argument("--per-kind", type=int, default=3, help="flag, mask and address mutants for each kernel")
    args = parser.parse_args(argv)
    chosen = {name: make for name, make in kernels().items() if any(fnmatch.fnmatch(name, p) for p in args.patterns)}
    if not chosen:
        parser.error("no kernel has such a name")
    results = [result for name, make in chosen.items() for result in outcomes(name, *make(), args.per_kind)]
    print(f"{len(chosen)} kernels\n{summary(results)}")


if __name__ == "__main__":
    main()
