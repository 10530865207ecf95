"""Runs passes by name: skips those switched off, and with `dump_dir` writes and verifies the IR after each."""

from __future__ import annotations

import difflib
import time
from collections.abc import Callable
from pathlib import Path

from tilelang_pto import config
from tilelang_pto.ir.expr import Var
from tilelang_pto.ir.printer import show
from tilelang_pto.ir.region import Region
from tilelang_pto.ir.stmt import Block
from tilelang_pto.ir.verify import verify


class Driver:
    def __init__(self, name: str, options: config.Options) -> None:
        self._off = options.disable_passes
        self._folder = Path(options.dump_dir, name) if options.dump_dir else None
        self._parameters: tuple[Var, ...] = ()
        self._count = 0
        self.current = "import"

    def start(self, region: Region) -> Region:
        self._parameters = tuple(region.parameters)
        self._finish((), region.body, 0.0)
        return region

    def switch_off(self, switches: tuple[str, ...]) -> None:
        self._off += switches

    def is_on(self, switch: str) -> bool:
        return switch not in self._off

    def __call__(self, switch: str, apply: Callable[[Block], Block], body: Block, name: str = "") -> Block:
        """Run one pass. One that cannot be switched off has an empty `switch`, and a `name`."""
        if not self.is_on(switch):
            return body
        self.current, start = name or switch, time.perf_counter()
        result = apply(body)
        self._finish(body, result, time.perf_counter() - start)
        return result

    def _finish(self, before: Block, after: Block, seconds: float) -> None:
        if self._folder is not None:
            old, new = show(before), show(after)
            changes = difflib.unified_diff(old.splitlines(), new.splitlines(), "before", "after", lineterm="")
            verdict = "unchanged" if old == new else "changed"
            self._folder.mkdir(parents=True, exist_ok=True)
            stem = self._folder / f"{self._count:03}-{self.current}"
            stem.with_suffix(".ir").write_text(f"# {self.current}: {verdict}, {seconds * 1e3:.1f} ms\n{new}", "utf-8")
            if before and old != new:
                stem.with_suffix(".diff").write_text("\n".join(changes) + "\n", "utf-8")
            self._count += 1
        if self._folder is not None or self.current == "chosen":
            verify(after, self._parameters)
