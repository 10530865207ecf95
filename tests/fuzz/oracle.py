"""One generated kernel, run by the reference and by the simulator, and the verdict on it."""

import contextlib
import dataclasses
import functools
import gc
import multiprocessing
import random
import re
import resource
import runpy
import tempfile
import time
import traceback
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import tilelang_pto
from tests.cases import CASES, LANES, check_case, with_lanes
from tests.cases.equality import describe, differing
from tests.codegen import headers
from tests.fuzz import stock
from tilelang_pto.interpreter import memory, numerics
from tilelang_pto.sim import HazardError, SimError
from tilelang_pto.transform.pipeline import PASSES

FAULTS = ("wrong", "crashed", "hazard", "refused")
SLOW_SECONDS, HUNG_SECONDS = 20, 120
"""Processor time for one setting of a kernel, to compile and to simulate."""

NOTES = {"WELL_CONDITIONED": False, "IN_ORDER": False, "STOCK": ()}
"""What a kernel's module may say of it: that reordered sums and fused products stay within its tolerances, that the
reference will see iterations meet, which is otherwise a fault of the generator, and the routes on which stock TileLang
is to compile it too."""


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`kind` is "passed", one of `FAULTS`, "slow" for a right result that took long, or "inexact" for a kernel whose
    result depends on the order of a sum. `stock` has the outcome of each comparison with stock TileLang.
    """

    kind: str
    signature: str = ""
    detail: str = ""
    stock: tuple = ()


@dataclasses.dataclass
class Freedom:
    """Where the language leaves the compiler a choice that shows in this kernel's values."""

    rounded_product: bool = False
    rounded_sum: bool = False
    zero_sum: bool = False


def _sums_exactly(terms):
    """Whether every partial sum of `terms`, in any order, is a float32."""
    terms = np.abs(terms[np.isfinite(terms)])
    total = terms.sum()
    return not total or (total < 1e38 and not (terms % 2.0 ** (np.ceil(np.log2(total)) - 23)).any())


@contextlib.contextmanager
def observed(may_race):
    """Watch the reference's arithmetic, to learn which comparisons are exact rather than guess a tolerance."""
    freedom, apply = Freedom(), numerics.apply

    def watch_product(name, dtype, *operands):
        result = apply(name, dtype, *operands)
        if name == "Mul" and numerics.is_float(dtype):
            a, b, rounded = (x.astype(np.float64) for x in (*operands, result))
            freedom.rounded_product |= not np.array_equal(a * b, rounded, equal_nan=True)
        return result

    def watch_sum(name):
        method = getattr(numerics.Combiner, name)

        def watched(self, *arguments):
            terms = [x.ravel() for x in arguments if isinstance(x, np.ndarray) and numerics.is_float(x.dtype)]
            if self.ufunc is np.add and terms:
                terms = np.concatenate([x.astype(np.float64) for x in terms])
                # A sum of negative zeros alone is -0.0, or +0.0 if it starts from a zero of its own.
                freedom.zero_sum |= np.signbit(terms[terms == 0]).any()
                freedom.rounded_sum |= not _sums_exactly(terms)
            return method(self, *arguments)

        return mock.patch.object(numerics.Combiner, name, watched)

    race = AssertionError("the generator wrote a kernel with a race")
    with (
        mock.patch.object(numerics, "apply", watch_product),
        contextlib.nullcontext() if may_race else mock.patch.object(memory.Watch, "undo", side_effect=race),
        watch_sum("fold"),
        watch_sum("fold_into"),
        watch_sum("scan"),
        watch_sum("__call__"),
    ):
        yield freedom


def _difference(got, expected, tolerance, signed_zeros):
    """(signature, text) for the first element that differs, or None."""
    wrong = differing(got, expected, *(tolerance or ()), signed_zeros=signed_zeros)
    if not wrong.any():
        return None
    only_zeros = not differing(got, expected, signed_zeros=False).any()
    return "inexact value" if tolerance else "sign of zero" if only_zeros else "value", describe(wrong, got, expected)


def _signature(error):
    """The message without the names and numbers that differ from kernel to kernel."""
    if isinstance(error, tilelang_pto.VectorizeError):
        found = error.diagnostic
        cause = found.cause.rpartition("kernel: ")[2]
        text = f"{found.code}: {cause if found.code in ('tilelang', 'internal') else found.message}"
    elif isinstance(error, SimError):
        text = re.sub(r"^\S+:\d+: ", "", str(error))
    else:
        text = f"{type(error).__name__} in {traceback.extract_tb(error.__traceback__)[-1].name}: {error}"
    return re.sub(r"\b[a-z]{0,8}\d+\b|\d+", "#", text.partition("\n")[0])[:100]


def configurations(source, quick=False):
    """(lanes, disabled passes) pairs: every lane count with all optimizations, and one lane count with none.

    Which one that is depends on the kernel, and so does the single pair that `quick` keeps.
    """
    chance = random.Random(source)
    pairs = [(lanes, ()) for lanes in LANES] + [(chance.choice(LANES), PASSES)]
    return [chance.choice(pairs)] if quick else pairs


class Judge:
    """Judges kernels in a child process, so that a hang or an abort in native code is a verdict like any other.

    With `lowered`, the AscendC output must also give the very bits of the VMI that it is lowered from, and its calls
    must match TileLang's header.
    """

    def __init__(self, lowered=False):
        self._lowered, self._child = lowered, None

    def __call__(self, source, chosen=None):
        """The first fault of a kernel under the `chosen` (lanes, disabled passes), and the pair that showed it."""
        _warm_up()
        chosen = chosen or configurations(source)
        seconds = HUNG_SECONDS * len(chosen)
        self._child = self._child or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self._child.submit(_judge_within, seconds, source, chosen, self._lowered).result()
        except BrokenProcessPool:
            self.close()
            return Verdict("crashed", "died or hung", f"{chosen}\nthe process died, or ran for {seconds} s"), chosen[0]

    def close(self):
        if self._child:
            self._child.shutdown()
        self._child = None


def judge(source, chosen=None, lowered=False):
    with contextlib.closing(Judge(lowered)) as once:
        return once(source, chosen)


def _judge_within(seconds, *question):
    """The limit is on processor time, which a busy machine does not change."""
    _, most = resource.getrlimit(resource.RLIMIT_CPU)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + seconds, most))
    return _judge(*question)


@functools.cache
def _warm_up():
    """Load once, here, what every child would otherwise load again."""
    for run in (tilelang_pto.reference, tilelang_pto.simulate):
        check_case(CASES["softmax_rows"](), run)
    gc.freeze()  # Else each child's collector walks, and so copies, all of it.


def _judge(source, chosen, lowered):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", DeprecationWarning)
        path = Path(folder, "kernel.py")
        path.write_text(source)
        try:
            kernel = NOTES | runpy.run_path(str(path))
            with observed(kernel["IN_ORDER"]) as freedom:
                expected = _run(kernel, tilelang_pto.reference, kernel["main"])
        except Exception as error:
            return Verdict("crashed", f"before compiling: {_signature(error)}", traceback.format_exc(-4)), chosen[0]
        if freedom.rounded_sum and not kernel["WELL_CONDITIONED"]:
            return Verdict("inexact"), None
        contract = kernel["WELL_CONDITIONED"] or not freedom.rounded_product
        start = time.process_time()
        for lanes, disabled in chosen:
            func = with_lanes(kernel["main"], lanes)
            try:
                with tilelang_pto.options(contract=contract, disable_passes=disabled):
                    ours = _run(kernel, tilelang_pto.simulate, func)
                    verdict = _compare(kernel, ours, expected, not freedom.zero_sum)
                    if verdict.kind == "passed" and lowered:
                        verdict = _compare_lowered(kernel, func, ours, freedom)
                if verdict.kind == "passed" and (lanes, disabled) == chosen[-1]:
                    verdict = _compare_with_stock(kernel, func, ours)
            except Exception as error:
                verdict = _failure(error)
            if verdict.kind != "passed":
                setting = f"lanes={lanes}, contract={contract}, disable_passes={disabled}"
                return dataclasses.replace(verdict, detail=f"{setting}\n{verdict.detail}"), (lanes, disabled)
    seconds = time.process_time() - start
    if seconds > SLOW_SECONDS * len(chosen):
        return Verdict("slow", "", f"{chosen}\nright, after {seconds:.0f} s"), chosen[0]
    return verdict, None


def _run(kernel, run, program):
    """The kernel's arguments, after `run` has had a fresh copy of them."""
    arguments = [x.copy() if isinstance(x, np.ndarray) else x for x in kernel["ARGUMENTS"]]
    run(program, *arguments)
    return arguments


def _failure(error):
    if isinstance(error, tilelang_pto.VectorizeError):
        return Verdict("crashed" if error.diagnostic.code == "internal" else "refused", _signature(error), str(error))
    detail = str(error) if isinstance(error, SimError) else traceback.format_exc(-4)
    return Verdict("hazard" if isinstance(error, HazardError) else "crashed", _signature(error), detail)


def _compare(kernel, results, expected, signed_zeros=True):
    for position, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        if isinstance(got, np.ndarray):
            found = _difference(got, wanted, kernel["TOLERANCES"].get(position), signed_zeros)
            if found:
                return Verdict("wrong", found[0], f"argument {position}: {found[1]}")
    return Verdict("passed")


def _compare_lowered(kernel, func, unlowered, freedom):
    """Only a sum that rounds may differ, within the kernel's tolerance: the layout decides the order of its terms."""
    with tilelang_pto.options(output="ascendc"):
        lowered = _run(kernel, tilelang_pto.simulate, func)
        if headers.COMPILER and (said := headers.complaints(tilelang_pto.emit(func))):
            return Verdict("crashed", "AscendC does not match the header", said)
    exact = {"TOLERANCES": kernel["TOLERANCES"] if freedom.rounded_sum else {}}
    verdict = _compare(exact, lowered, unlowered, not freedom.zero_sum)
    if verdict.kind == "passed":
        return verdict
    return Verdict("wrong", f"lowered {verdict.signature}", f"AscendC unlike VMI: {verdict.detail}")


def _compare_with_stock(kernel, func, ours):
    """Stock's results must be ours, or else exactly those that its known faults lead to."""
    compared = []
    for route in kernel["STOCK"]:
        if built := stock.build(func, route):
            theirs = _run(kernel, stock.run, built)
            verdict = _compare(kernel, ours, theirs)
            if verdict.kind == "passed":
                compared.append(f"T.{route} equal")
            elif _compare(kernel, theirs, _run(kernel, stock.with_known_faults, func)).kind == "passed":
                compared.append(f"T.{route} with a known fault")
            else:
                return Verdict("wrong", f"not as stock {route}", f"unlike stock's T.{route} code: {verdict.detail}")
    return Verdict("passed", stock=tuple(compared))
