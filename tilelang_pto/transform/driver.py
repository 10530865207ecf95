"""Runs passes by name: skips those switched off, and with `dump_dir` writes and verifies the IR after each."""

from __future__ import annotations

import difflib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
        self._unchanged: dict[str, tuple[Block, tuple[Any, ...]]] = {}
        self.current = "import"

    def start(self, region: Region) -> Region:
        self._parameters = tuple(region.parameters)
        self._dump((), region.body, 0.0)
        return region

    def finish(self, original: Block, chosen: Block) -> None:
        """The form that is chosen is always verified."""
        self.current = "chosen"
        self._dump(original, chosen, 0.0)
        verify(chosen, self._parameters)

    def switch_off(self, names: tuple[str, ...]) -> None:
        self._off += names

    def is_on(self, name: str) -> bool:
        return name not in self._off

    def __call__(self, name: str, apply: Callable[..., Block], body: Block, *arguments: Any) -> Block:
        """Run one pass, unless it is switched off or has just left this very block unchanged."""
        if not self.is_on(name) or self._unchanged.get(name) == (body, (apply, *arguments)):
            return body
        self.current, start = name, time.perf_counter()
        result = apply(body, *arguments)
        if result == body:  # Statements compare by identity.
            self._unchanged[name] = body, (apply, *arguments)
        self._dump(body, result, time.perf_counter() - start)
        return result

    def _dump(self, before: Block, after: Block, seconds: float) -> None:
        if self._folder is None:
            return
        old, new = show(before), show(after)
        changes = difflib.unified_diff(old.splitlines(), new.splitlines(), "before", "after", lineterm="")
        verdict = "unchanged" if old == new else "changed"
        self._folder.mkdir(parents=True, exist_ok=True)
        stem = self._folder / f"{self._count:03}-{self.current}"
        stem.with_suffix(".ir").write_text(f"# {self.current}: {verdict}, {seconds * 1e3:.1f} ms\n{new}", "utf-8")
        if before and old != new:
            stem.with_suffix(".diff").write_text("\n".join(changes) + "\n", "utf-8")
        self._count += 1
        verify(after, self._parameters)
