"""Finds the regions of a kernel, has each compiled, and puts the results and their buffers back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_pto import config
from tilelang_pto.diagnostics import Span, VectorizeError, refusal
from tilelang_pto.ir.region import Lowered, Region
from tilelang_pto.ir.types import BLOCK_BYTES
from tilelang_pto.transform.advice import advise
from tilelang_pto.transform.driver import Driver
from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.frontend.region import import_region, is_ours
from tilelang_pto.transform.frontend.storage import Surroundings
from tilelang_pto.transform.pipeline import PASSES, optimize

Generator = Callable[[Region, config.Options], Lowered]
_REGION, _ROOT = "SIMD_VF", "tilelang_root"


def _block(old: Any, body: Any, allocations: list[Any], annotations: dict[str, Any]) -> Any:
    return tirx.SBlock(
        old.iter_vars,
        old.reads,
        old.writes,
        old.name_hint,
        body,
        old.init,
        allocations,
        old.match_buffers,
        annotations,
        get_stmt_span(old),
    )


def _children(stmt: Any) -> list[Any]:
    if isinstance(stmt, tirx.SeqStmt):
        return list(stmt.seq)
    if isinstance(stmt, tirx.IfThenElse):
        return [stmt.then_case] + ([] if stmt.else_case is None else [stmt.else_case])
    return [stmt.block] if isinstance(stmt, tirx.SBlockRealize) else [stmt.body] if hasattr(stmt, "body") else []


def _touches(node: Any) -> tuple[Counter[Any], Counter[Any]]:
    """How often `node` mentions each buffer, and how often that may be a read."""
    found = tir.nodes(node)
    used = Counter(use.buffer.data for use in tir.accesses(found))
    read = Counter(use.buffer.data for use in found if isinstance(use, tirx.BufferLoad))
    for call in (call for call in found if isinstance(call, tirx.Call)):
        if tir.call_name(call).endswith(".region") and int(call.args[1]) == 2:
            read[call.args[0].buffer.data] -= 1
        raw = [arg for arg in call.args if isinstance(arg, tirx.Var) and str(arg.dtype) == "handle"]
        used.update(raw)
        read.update(raw)
    return used, read


class _Kernel:
    """One `tilelang_root` block."""

    def __init__(self, root: Any, around: Surroundings, name: str, generate: Generator) -> None:
        self._root, self._around, self._name, self._generate = root, around, name, generate
        self._regions: dict[Any, bool] = {}
        self._added: dict[Any, None] = {}
        self._reach: dict[Any, int] = {}
        self._kinds = dict(root.annotations.get("tl.vmi.alloc_kind", {}).items())
        for key in ("reducer_info", "reducer_info_v2"):
            around.reducers.update((data, _text(info["op"])) for data, info in root.annotations.get(key, {}).items())
        self._survey(root, False)
        self._used, self._read = _touches(root)

    def _survey(self, stmt: Any, repeats: bool) -> None:
        if isinstance(stmt, tirx.SBlock) and stmt.name_hint in (_REGION, "SIMT_VF"):
            if stmt.name_hint == _REGION and is_ours(stmt):
                self._regions[stmt] = repeats
            return
        if isinstance(stmt, tirx.SBlock):
            self._around.allocations.update((buffer.data, buffer) for buffer in stmt.alloc_buffers)
        elif isinstance(stmt, tirx.Bind):
            self._around.bindings[stmt.var] = stmt.value
        elif isinstance(stmt, tirx.For):
            self._around.ranges[stmt.loop_var] = stmt.min, stmt.extent
        for child in _children(stmt):
            self._survey(child, repeats or isinstance(stmt, (tirx.For, tirx.While)))

    def _compile(self, block: Any) -> Any:
        if block not in self._regions:
            return block if block.name_hint == _REGION else None
        options, around = config.current(), self._around
        used, read = _touches(block)
        around.used_elsewhere, around.read_elsewhere = set(self._used - used), set(+self._read - +read)
        around.repeats = self._regions[block]
        span = tir.span_of(block, tir.span_of(self._root, Span()))
        try:
            region = import_region(block, around, span)
        except RecursionError:
            raise refusal(
                "too-deep", span, "an expression in this region is nested too deeply",
                cause="Python's recursion limit was reached while reading it",
                fix="give names to its parts, or accumulate in a T.alloc_var",
            ) from None  # fmt: skip
        run = Driver(region, f"{self._name}-{list(self._regions).index(block)}", options)
        try:
            final = optimize(region, run, options)
            advise(region, final)
            run.current = "code generation"
            lowered = self._generate(final, options)
        except (VectorizeError, OSError):
            raise
        except Exception as error:
            raise refusal(
                "internal", span, f"the compiler failed on this region, in {run.current}",
                cause=f"a fault of tilelang_pto, not of the kernel: {type(error).__name__}: {error}",
                fix="report it with the files that options(dump_dir=...) writes; disable_passes may get round it",
            ) from error  # fmt: skip
        return self._installed(block, lowered)

    def _installed(self, block: Any, lowered: Lowered) -> Any:
        for buffer, reach in lowered.reach.items():
            self._reach[buffer.data] = max(reach, self._reach.get(buffer.data, 0))
            if buffer.data not in self._around.allocations:
                self._added[buffer] = None
        self._kinds.update((variable.data, "data") for variable in lowered.vector_variables)
        theirs = [
            b
            for inner in tir.nodes(block)
            if isinstance(inner, tirx.SBlock)
            for b in inner.alloc_buffers
            if b.dtype.lanes > 1
        ]
        scope = block.body
        body = (
            tirx.AttrStmt(scope.node, scope.attr_key, scope.value, lowered.body)
            if isinstance(scope, tirx.AttrStmt)
            else lowered.body
        )
        return _block(block, body, theirs + lowered.variables, {**block.annotations, "pto.vectorized": 1})

    def rewritten(self) -> Any:
        if not self._regions:
            return self._root
        body = tirx.stmt_functor.ir_transform(self._root.body, self._compile, None, ["tirx.SBlock"])
        remaining, _ = _touches(body)
        annotations = dict(self._root.annotations.items())
        if self._kinds:
            annotations["tl.vmi.alloc_kind"] = self._kinds
        for key in ("reducer_info", "reducer_info_v2"):
            kept = {data: info for data, info in annotations.pop(key, {}).items() if data in remaining}
            annotations.update({key: kept} if kept else {})
        allocations = [
            b for b in self._root.alloc_buffers if b.data in remaining or b.scope() not in tir.FRAGMENT_SCOPES
        ]
        pipelined = any(self._regions.values())
        padded = [self._padded(buffer) if pipelined else buffer for buffer in (*allocations, *self._added)]
        return _block(self._root, body, padded, annotations)

    def _padded(self, buffer: Any) -> Any:
        return buffer


def _text(value: Any) -> str:
    return str(getattr(value, "value", value))


def vectorize_kernels(func: Any, generate: Generator) -> Any:
    """`func` with the scalar code of each `T.SimdVF` region turned into vector code by `generate`."""
    unknown = sorted(set(config.current().disable_passes) - set(PASSES))
    if unknown:
        raise ValueError(f"disable_passes has no pass named {unknown[0]!r}; the passes are {', '.join(PASSES)}")
    around = Surroundings()
    name = str(func.attrs.get("global_symbol", "kernel")) if func.attrs else "kernel"

    def visit(stmt: Any) -> Any:
        if isinstance(stmt, tirx.For):
            around.ranges[stmt.loop_var] = stmt.min, stmt.extent
        elif isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == "thread_extent":
            around.ranges[stmt.node.var] = tirx.IntImm("int32", 0), stmt.value
        elif isinstance(stmt, tirx.SBlock) and stmt.name_hint == _ROOT:
            return _Kernel(stmt, around, name, generate).rewritten()
        return None

    return func.with_body(
        tirx.stmt_functor.ir_transform(func.body, visit, None, ["tirx.For", "tirx.AttrStmt", "tirx.SBlock"]), func.span
    )
