"""A seeded batch of generated kernels: judge each one, shrink the first of each kind of fault, and save it."""

import collections
import contextlib
import functools
import itertools
import re
import time
import zlib

from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.fuzz.kernels import kernels
from tests.fuzz.oracle import FAULTS, Judge, configurations


class _StillFails(Exception):
    """Tells Hypothesis that a kernel has the fault being shrunk."""


class Enough(BaseException):
    """Ends a Hypothesis run from inside. It is no `Exception`, so Hypothesis does not take it for a failure."""


def _body(source):
    """The lines that set a kernel apart from others: not those that every kernel needs to move its buffers."""
    common = re.compile(r"import |@T|def main|T.Kernel|T.SimdVF|alloc_shared|T.copy\([A-Z]|_out")
    return {line for line in source.partition("ARGUMENTS")[0].splitlines() if line and not common.search(line)}


class Batch:
    """The number of kernels with each verdict (`counts`), in each group of faults (`signatures`), and with each outcome
    of a comparison with stock TileLang (`stock`).
    """

    def __init__(self, folder, shrink_seconds, quick=False, lowered=False):
        self.counts, self.signatures, self.stock = (collections.Counter() for _ in range(3))
        self._folder, self._shrink_seconds, self._quick = folder, shrink_seconds, quick
        self._judge = Judge(lowered)
        self._bodies = []
        self._shrink = None

    def run(self, first_seed, count):
        with contextlib.closing(self._judge):
            self._generate(first_seed, count)
        return self

    def _generate(self, first_seed, count):
        for attempt in itertools.count():
            if self._judged() >= count:
                return

            @seed(f"{first_seed}/{attempt}")
            @settings(
                max_examples=1000,
                database=None,
                deadline=None,
                suppress_health_check=list(HealthCheck),
                phases=[Phase.generate, Phase.shrink],
                report_multiple_bugs=False,
            )
            @given(kernels())
            def test(source):
                if not self._shrink and self._judged() >= count:
                    raise Enough
                if self._shrink(source) if self._shrink else self._try(source):
                    raise _StillFails

            with contextlib.suppress(_StillFails, Enough):
                test()
            self._shrink = None

    def _judged(self):
        return self.counts.total() - self.counts["inexact"]

    def _try(self, source):
        """Judge a kernel, and say whether to shrink it now."""
        # Hypothesis follows each fresh example with small mutations of it, which would pad the count.
        body = _body(source)
        if body in self._bodies or any(
            len(body & earlier) >= 0.5 * min(len(body), len(earlier)) for earlier in self._bodies[-3:]
        ):
            return False
        self._bodies.append(body)
        verdict, configuration = self._judge(source, configurations(source, self._quick))
        self.counts[verdict.kind] += 1
        self.stock.update(verdict.stock)
        if verdict.kind not in (*FAULTS, "slow"):
            return False
        group = self._folder / "-".join([verdict.kind, *re.findall(r"[A-Za-z_]+", verdict.signature)])[:80]
        self.signatures[group.name] += 1
        is_new = not group.exists()
        group.mkdir(parents=True, exist_ok=True)
        name = f"{zlib.crc32(source.encode()):08x}"
        _save(group / f"{name}.py", source, verdict)
        # Wrong values all share a signature whatever their cause, so each of them is shrunk.
        if self._shrink_seconds and verdict.kind in FAULTS and (is_new or verdict.kind == "wrong"):
            again = functools.partial(self._judge, chosen=[configuration])
            self._shrink = _Shrink(source, verdict, again, group / f"{name}-shrunk.py", self._shrink_seconds)
        return self._shrink is not None


class _Shrink:
    """Whether a smaller kernel has the same fault. The best so far is always on disk."""

    def __init__(self, source, verdict, judge_again, path, seconds):
        self._fault, self._judge, self._path = (verdict.kind, verdict.signature), judge_again, path
        self._known, self._shortest = {source: True}, len(source)
        self._deadline = time.process_time() + seconds

    def __call__(self, source):
        if time.process_time() > self._deadline:
            raise Enough
        if source not in self._known:
            self._known[source] = len(source) <= self._shortest and self._fails(source)
        return self._known[source]

    def _fails(self, source):
        verdict, _ = self._judge(source)
        if (verdict.kind, verdict.signature) != self._fault:
            return False
        self._shortest = len(source)
        _save(self._path, source, verdict)
        return True


def _save(path, source, verdict):
    header = "".join(f"# {line}\n" for line in f"{verdict.kind}: {verdict.detail}".splitlines())
    path.write_text(f"{source}\n{header}")


def run_batch(first_seed, count, folder, shrink_seconds, quick, lowered):
    batch = Batch(folder, shrink_seconds, quick, lowered).run(first_seed, count)
    return batch.counts, batch.signatures, batch.stock
