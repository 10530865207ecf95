"""Builds the loops, branches and stores of a region's IR, for TIR statements and for tile operations."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Literal, cast

from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, Var, stamp
from tilelang_pto.ir.stmt import For, If, Ref, Stmt, Store, clone, loop_var
from tilelang_pto.isa import types
from tilelang_pto.transform.frontend.expressions import Expressions, Value, high_word
from tilelang_pto.transform.frontend.storage import Storage, code_format, dtype_of
from tilelang_pto.transform.frontend.wide import Wide, combined

MAX_NESTING = 48


class NestBuilder(Expressions):
    def __init__(self, storage: Storage, span: Span) -> None:
        super().__init__(storage, span)
        self._lane_values: set[Var] = set()
        """The values that differ from lane to lane."""
        self._depth = 0
        self._independent = False
        self._long_updates = 0
        """How many updates of 64-bit elements there have been."""

    def _too_deep(self, what: str, limit: int) -> VectorizeError:
        return refusal(
            "too-deep",
            self.span,
            f"{what} nest more than {limit} deep",
            cause="that is the compiler's limit",
            fix="flatten the nest: merge loops, or use T.if_then_else in place of an elif chain",
        )

    @contextlib.contextmanager
    def _block(self) -> Iterator[list[Stmt]]:
        if self._depth >= MAX_NESTING:
            raise self._too_deep("loops and branches", MAX_NESTING)
        outer, self.out = self.out, []
        self._depth += 1
        yield self.out
        self.out = outer
        self._depth -= 1

    @contextlib.contextmanager
    def loop(self, name: str, extent: Expr, kind: Literal["serial", "parallel", "scan"]) -> Iterator[Var]:
        """Collect the statements imported inside the `with` block into a loop."""
        span, var, updates = self.span, loop_var(name, extent.hi), self._long_updates
        if kind == "parallel":
            self._lane_values.add(var)
        with self._block() as body, self.nest.loop(var, extent):
            yield var
        atomic = self._long_updates > updates
        loop = For(span, tuple(body), var, extent, kind, independent=self._independent, atomic=atomic)
        if not extent.is_const and self.nest.limits.get(var, loop.limit) < loop.limit:
            bounded = loop_var(name, self.nest.limits[var])
            loop = loop.but(var=bounded, body=clone(body, {var: bounded}, rename=False))
        self.out.append(loop)

    def either(self, condition: Expr, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Collect into a branch the statements that `then` and `otherwise` import."""
        span, arms = self.span, []
        for guard, arm in ((condition, then), (build.not_(condition), otherwise)):
            with self._block() as body, self.nest.branch(guard):
                arm()
            arms.append(tuple(body))
        self.out.append(If(span, condition, arms[0], arms[1], bool(condition.free & self._lane_values)))

    def store(self, buffer: Any, indices: list[Expr], value: Value, reduction: str | None = None) -> None:
        self.put(buffer, self.ref(buffer, indices), value, reduction)

    def put(self, buffer: Any, ref: Ref, value: Value, reduction: str | None = None) -> None:
        """Store an element of the type of `buffer` at `ref`."""
        if reduction:
            self.check_reducible(buffer)
        if form := code_format(buffer):
            value = self.encoded(value, form)
        else:
            unrounded = buffer.data in self.storage.around.reducers and types.is_float(ref.dtype)
            value = self.converted(value, ref.dtype if unrounded else dtype_of(buffer, self.span))
        if reduction and isinstance(value, Wide):
            value, reduction = combined(reduction, cast(Wide, self.loaded(buffer, ref)), value), None
            self._long_updates += 1
        words = zip((ref, high_word(ref)), value.pair(), strict=True) if isinstance(value, Wide) else [(ref, value)]
        self.out += (
            Store(self.span, at, stamp(build.cast(word, at.dtype), self.span), reduction) for at, word in words
        )

    def check_reducible(self, buffer: Any) -> None:
        """Refuse a buffer whose elements cannot collect a result where they lie."""
        if form := code_format(buffer):
            raise self.unknown(f"a reduction, a scan or an atomic into {form}")
