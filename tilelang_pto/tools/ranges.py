"""Which values a kernel's integer arguments can take: an index must stay inside the buffer that it indexes.

Each integer parameter is one symbol, which copies, stores and bindings carry to the places where it is used.
This only chooses test inputs, so it need not be exact: the reference still checks every access.
"""

from __future__ import annotations

import bisect
import dataclasses
from typing import Any

from tilelang import tvm

from tilelang_pto.runtime.evaluate import evaluate, free_names
from tilelang_pto.runtime.signature import Signature, Values
from tilelang_pto.tir import SIMD, call_name, rewrite, tirx
from tilelang_pto.tir.outline import Outline, Site
from tilelang_pto.tir.terms import is_integer
from tilelang_pto.tir.tiles import COPIES, is_tile

#: No range reaches past this, which keeps the bounds analysis clear of overflow.
_LARGEST = 1 << 20


@dataclasses.dataclass(frozen=True)
class Range:
    """The values `low` to `high`, both included.

    Those that address a store must be `distinct`, or it would race. Those that address an update should be `repeated`.
    """

    low: int = 0
    high: int = _LARGEST
    distinct: bool = False
    repeated: bool = False


@dataclasses.dataclass(frozen=True)
class _Use:
    """`low <= value < limit` must hold inside `loops`. `kind` is "store", "update" or "read"."""

    value: Any
    low: int
    limit: Any
    loops: tuple[tuple[Any, Any, Any], ...]
    kind: str


class IntegerUses:
    """Every place where the value of an integer parameter or a `T.dynamic` size is restricted."""

    def __init__(self, func: tvm.tirx.PrimFunc) -> None:
        self._holds: dict[Any, Any] = {}  # What a variable, or any element of a buffer, stands for.
        self._symbols: dict[str, Any] = {}
        self._uses: list[_Use] = []
        self._loops: tuple[tuple[Any, Any, Any], ...] = ()
        self._counters: dict[Site, tuple[Any, Any, Any]] = {}
        self._loaded: dict[Site | None, list[Any]] = {}  # The loads so far, by region.
        self._region: Site | None = None
        names = Signature(func).names
        for var in func.params:
            buffer = func.buffer_map.get(var)
            if buffer is None:
                self._symbols[names[var]] = var
                continue
            for size in buffer.shape:
                self._symbols.update({names[symbol]: symbol for symbol in tirx.analysis.undefined_vars(size)})
            if "int" in str(buffer.dtype):
                self._holds[buffer.data] = self._symbols[names[var]] = tirx.Var(names[var], "int32")
        for site in Outline(func).walk():
            self._statement(site)

    def ranges(self, known: Values) -> dict[str, Range]:
        """The range of each restricted name that is not in `known`. A use whose limit is not known yet is left out."""
        found: dict[str, Range] = {}
        for use in self._uses:
            if not free_names(use.limit) <= set(known):
                continue
            names = [name for name in self._symbols_in(use) if not isinstance(known.get(name), int)]
            if names:
                low, high = self._solve(use, names, known)
                for name in names:
                    before = found.get(name, Range())
                    kind = use.kind if name in free_names(use.value) else "read"
                    distinct, repeated = before.distinct or kind == "store", before.repeated or kind == "update"
                    found[name] = Range(max(low, before.low), min(high, before.high), distinct, repeated)
        return {name: dataclasses.replace(span, low=min(span.low, span.high)) for name, span in found.items()}

    def _symbols_in(self, use: _Use) -> list[str]:
        used = set(tirx.analysis.undefined_vars(use.value))
        for var, *bounds in reversed(use.loops):
            if var in used:
                used.update(name for bound in bounds for name in tirx.analysis.undefined_vars(bound))
        return [name for name, symbol in self._symbols.items() if symbol in used]

    def _solve(self, use: _Use, names: list[str], known: Values) -> tuple[int, int]:
        """The widest range that suits `use` when all of `names` share it."""

        def bounds(low: int, high: int) -> Any:
            analyzer = tvm.arith.Analyzer()
            for name, symbol in self._symbols.items():
                if name in names or isinstance(known.get(name), int):
                    ends = (low, high) if name in names else (known[name], known[name])
                    analyzer.update(symbol, tvm.arith.ConstIntBound(*ends))
            for var, start, extent in use.loops:
                first, last = analyzer.const_int_bound(start), analyzer.const_int_bound(start + extent - 1)
                analyzer.update(var, tvm.arith.ConstIntBound(first.min_value, max(first.min_value, last.max_value)))
            return analyzer.const_int_bound(use.value)

        limit = evaluate(use.limit, known)
        # From 1, because a symbol may also be a divisor.
        high = bisect.bisect_left(range(1, _LARGEST + 1), True, key=lambda high: bounds(1, high).max_value >= limit)
        if high == 0:  # Nothing suits, or the analysis cannot tell: offer what would index the buffer directly.
            return use.low, max(limit - 1, 0)
        low = bisect.bisect_left(range(high + 1), True, key=lambda low: bounds(max(low, 1), high).min_value >= use.low)
        if low > high:
            return 0, high
        return (1 if low == 0 and bounds(0, high).min_value < use.low else low), high

    def _statement(self, site: Site) -> None:
        stmt, loops = site.stmt, [loop for loop in site.loops if loop in self._counters]
        self._loops, self._region = tuple(self._counters[loop] for loop in loops), site.region
        if isinstance(stmt, tirx.For):
            self._counters[site] = stmt.loop_var, self._expression(stmt.min), self._expression(stmt.extent)
        elif isinstance(stmt, tirx.Bind):
            self._holds[stmt.var] = self._expression(stmt.value)
        elif isinstance(stmt, tirx.BufferStore):
            indices, value = [self._expression(index) for index in stmt.indices], self._expression(stmt.value)
            in_order = site.in_region(SIMD) and not any(up.stmt.annotations.get("pto.independent") for up in loops)
            loads = (load for load in self._loaded.get(site.region, ()) if load.buffer.same_as(stmt.buffer))
            updates = in_order and any(tvm.ir.structural_equal(load.indices, stmt.indices) for load in loads)
            self._access(stmt.buffer, indices, "update" if updates else "store")
            self._holds[stmt.buffer.data] = value
        elif isinstance(stmt, tirx.Evaluate | tirx.IfThenElse | tirx.While):
            self._expression(stmt.value if isinstance(stmt, tirx.Evaluate) else stmt.condition)

    def _expression(self, expr: Any) -> Any:
        """Note the uses in `expr`, and return it in terms of the symbols."""
        tirx.stmt_functor.post_order_visit(expr, self._note)
        return self._resolved(expr)

    def _note(self, node: Any) -> None:
        callee = call_name(node)
        if isinstance(node, tirx.BufferLoad):
            self._access(node.buffer, [self._resolved(index) for index in node.indices])
            self._loaded.setdefault(self._region, []).append(node)
        elif isinstance(node, tirx.FloorDiv | tirx.FloorMod | tirx.Div | tirx.Mod):
            self._restrict(self._resolved(node.b), 1, tirx.const(1 << 30))
        elif callee.startswith("tirx.shift_"):
            self._restrict(self._resolved(node.args[1]), 0, tirx.const(tvm.DataType(node.dtype).bits))
        elif is_tile(node):
            start, _, *extents = node.args
            ends = [self._resolved(first + extent - 1) for first, extent in zip(start.indices, extents, strict=False)]
            self._access(start.buffer, ends, "store" if node.args[1].value & 2 else "read")
        elif callee in COPIES:
            source, target = (getattr(region, "args", [region])[0].buffer.data for region in node.args[:2])
            self._holds[target] = self._holds.get(source)

    def _resolved(self, expr: Any) -> Any:
        def held(node: Any) -> Any:
            value = self._holds.get(node.buffer.data if isinstance(node, tirx.BufferLoad) else node)
            if value is None or not is_integer(node) or not is_integer(value):
                return None
            return value.astype(node.dtype)

        if not is_integer(expr):
            return expr
        return rewrite(tirx.Evaluate(expr), held, tirx.BufferLoad, tirx.Var).value

    def _access(self, buffer: Any, indices: list[Any], kind: str = "read") -> None:
        for index, size in zip(indices, buffer.shape, strict=False):
            self._restrict(index, 0, size, kind)

    def _restrict(self, value: Any, low: int, limit: Any, kind: str = "read") -> None:
        if is_integer(value) and not isinstance(value, tirx.IntImm):
            self._uses.append(_Use(value, low, limit, self._loops, kind))
