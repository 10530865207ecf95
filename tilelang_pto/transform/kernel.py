"""Finds the regions of a kernel, has each compiled, and puts the results and their buffers back."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any, NamedTuple

from tvm import tirx

from tilelang_pto import config
from tilelang_pto.codegen.backend import generate
from tilelang_pto.diagnostics import Span, VectorizeError, collecting, refusal
from tilelang_pto.ir.region import Lowered
from tilelang_pto.tir import ALLOCATION_DEPTHS, LAYOUTS, allocation_sites, ub_layouts
from tilelang_pto.transform.advice import advise, fragments
from tilelang_pto.transform.allocations import fitted, fragments_in_ub, ub_bytes
from tilelang_pto.transform.driver import Driver
from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.frontend.region import import_region, inputs_of, is_ours
from tilelang_pto.transform.frontend.storage import Surroundings
from tilelang_pto.transform.loose_operations import operations_in_regions
from tilelang_pto.transform.overflow import with_wrapping_scalars
from tilelang_pto.transform.pipeline import PASSES
from tilelang_pto.transform.scalars import settled_floats, takes_float_arithmetic
from tilelang_pto.transform.search import optimize
from tilelang_pto.transform.variables import with_fresh_variables

_REDUCER_KEYS = ("reducer_info", "reducer_info_v2")
_BUFFER_NOTES = (*_REDUCER_KEYS, LAYOUTS)
"""Annotations by buffer or by its data variable, whose entries must go when their buffer does."""
_UB_BYTES = 216 * 1024
"""The least UB that TileLang lets a kernel have."""
_VMI_VARIABLES = "tl.vmi.alloc_kind"


class _Mentions(NamedTuple):
    """How often a piece of TIR may read each buffer, and how often it may write it."""

    reads: Counter[Any]
    writes: Counter[Any]

    def without(self, part: _Mentions) -> _Mentions:
        return _Mentions(self.reads - part.reads, self.writes - part.writes)

    def __contains__(self, data: object) -> bool:
        return data in self.reads or data in self.writes


def _mentions(stmt: Any) -> _Mentions:
    reads, writes = Counter[Any](), Counter[Any]()

    def visit(node: Any) -> None:
        if isinstance(node, tirx.BufferLoad):
            reads[node.buffer.data] += 1
        elif isinstance(node, tirx.BufferStore):
            writes[node.buffer.data] += 1
        elif isinstance(node, tirx.Call):
            name = tir.call_name(node)
            takes_address = not name.startswith("tirx.") or "ptr" in name or "address" in name or "extern" in name
            for operand in node.args if takes_address else ():
                if isinstance(operand, tirx.Var):
                    reads[operand] += 1
                    writes[operand] += 1
                elif isinstance(operand, tirx.BufferLoad):
                    mode = int(node.args[1]) if name.endswith(".region") and operand.same_as(node.args[0]) else 3
                    reads[operand.buffer.data] -= mode == 2
                    writes[operand.buffer.data] += mode != 1
            if name.startswith("tl.tileop.atomic") or (name == "tl.tileop.reduce" and not node.args[4].value):
                reads.update(use.buffer.data for use in tir.accesses(tir.nodes(node)))

    # A walk that skips no shared node, so that the counts of the parts add up to those of the whole.
    tirx.stmt_functor.ir_transform(stmt, visit, None, ["tirx.BufferLoad", "tirx.BufferStore", "tirx.Call"])
    return _Mentions(+reads, +writes)


def _data(owner: Any) -> Any:
    return owner.data if isinstance(owner, tirx.Buffer) else owner


def _changed_variables(region: Any) -> set[Any]:
    """The scalar variables that `region` does more with than read at a constant index."""
    found = tir.nodes(region)
    uses = [node.args[0] for node in found if tir.call_name(node).endswith(".region")]
    for use in tir.accesses(found):
        if isinstance(use, tirx.BufferStore) or not all(isinstance(index, tirx.IntImm) for index in use.indices):
            uses.append(use)
    return {
        use.buffer.data for use in uses if use.buffer.scope() in tir.VARIABLE_SCOPES and use.buffer.dtype.lanes == 1
    }


class _Place(NamedTuple):
    """Whether a statement can run more than once, and whether it runs in every iteration of the loops around it."""

    repeats: bool = False
    certain: bool = True


class _Kernel:
    """One `tilelang_root` block."""

    def __init__(self, root: Any, around: Surroundings, name: str) -> None:
        self._root, self._around, self._name = root, around, name
        self._span = tir.span_of(root, Span())
        self._regions: dict[Any, _Place] = {}
        self._jumps = False
        self._private: set[Any] = set()
        self._unset: dict[Any, set[Any]] = {}
        self._stages = 1
        self._added: dict[Any, None] = {}
        self._vector_variables = dict(root.annotations.get(_VMI_VARIABLES, {}).items())
        around.vectors = dict(self._vector_variables)
        for key in _REDUCER_KEYS:
            around.reducers.update((data, tir.text(info["op"])) for data, info in root.annotations.get(key, {}).items())

    def _survey(self, stmt: Any, place: _Place) -> None:
        """Note our regions with their places, and the buffers and scalars around them."""
        if tir.is_region(stmt):
            if stmt.name_hint == tir.REGION and (is_ours(stmt) or takes_float_arithmetic(stmt, self._around.bindings)):
                self._regions[stmt] = place
            return
        self._jumps |= tir.is_jump(stmt)
        if isinstance(stmt, tirx.SBlock):
            self._around.allocations.update((buffer.data, buffer) for buffer in stmt.alloc_buffers)
        elif isinstance(stmt, tirx.Bind):
            self._around.bindings[stmt.var] = stmt.value
        elif isinstance(stmt, tirx.For):
            self._around.ranges[stmt.loop_var] = stmt.min, stmt.extent
            self._stages = max(self._stages, int(stmt.annotations.get("num_stages", 1)))
            place = _Place(True, place.certain and isinstance(stmt.extent, tirx.IntImm))
        elif isinstance(stmt, (tirx.IfThenElse, tirx.While)):
            place = _Place(place.repeats or isinstance(stmt, tirx.While), False)
        for child in tir.children(stmt):
            self._survey(child, place)

    def _is_absorbed(self, buffer: Any) -> bool:
        """Whether a buffer of the kernel's is replaced by registers or UB wherever a region uses it."""
        return buffer.scope() in tir.FRAGMENT_SCOPES or buffer.data in self._around.changed

    def _share_fragments(self, body: Any) -> Any:
        around = self._around
        if any(buffer.scope() in tir.VARIABLE_SCOPES for buffer in around.allocations.values()):
            around.changed.update(*map(_changed_variables, self._regions))
            around.changed -= set(around.vectors)
        outer = [buffer for buffer in around.allocations.values() if self._is_absorbed(buffer)]
        if not outer:
            return body
        whole, parts = _mentions(body), [_mentions(region) for region in self._regions]
        shared = [b for b in outer if any(b.data in part and b.data in whole.without(part) for part in parts)]
        # A variable that one region carries round a loop needs UB too, and its first value stored there.
        repeated = [part for part, place in zip(parts, self._regions.values(), strict=True) if place.repeats]
        shared += (
            b for b in outer if b.data in around.changed and b not in shared and any(b.data in p for p in repeated)
        )
        outside = functools.reduce(_Mentions.without, parts, whole)
        if shared:
            self._private = self._temporaries(shared, outside, parts)
            shared = [buffer for buffer in shared if buffer.data not in self._private]
        if not shared:
            return body
        for buffer in shared:
            fragments.report_shared(tir.name_of(buffer), tir.span_of(buffer, self._span))
        body, homes = fragments_in_ub(body, shared, self._span)
        unset = [homes[b.data] for b in shared if b.scope() == "local.var"]
        if unset:
            rest = tir.steps(body)
            body = tirx.SeqStmt([*(tirx.BufferStore(home, tirx.const(0, home.dtype), [0]) for home in unset), *rest])
        for data, home in homes.items():
            self._around.allocations[home.data], self._added[home] = home, None
            if data in self._around.reducers:
                self._around.reducers[home.data] = self._around.reducers[data]
        self._regions.clear()
        self._survey(body, _Place())
        first_uses = {use.buffer.data: use for use in reversed(list(tir.accesses(tir.nodes(body))))}
        moved = [homes[buffer.data].data for buffer in shared if buffer.scope() in tir.FRAGMENT_SCOPES]
        for region, place in self._regions.items():
            uses = set() if place.repeats else set(tir.nodes(region))
            self._unset[region] = {data for data in moved if first_uses[data] in uses}
        return body

    def _temporaries(self, shared: list[Any], outside: _Mentions, parts: list[_Mentions]) -> set[Any]:
        """The `shared` buffers that pass no value on: only regions read them, and each writes them first."""
        # A variable's first value may be left to be stored for nothing; a fragment's has no home outside a region.
        found = {
            b.data for b in shared if b.data not in (outside.reads if b.scope() in tir.VARIABLE_SCOPES else outside)
        }
        for region, part in zip(self._regions, parts, strict=True):
            if not found.isdisjoint(part.reads):
                found -= inputs_of(region, self._around, tir.span_of(region, self._span))
        return found

    def _compile(self, block: Any, elsewhere: _Mentions) -> Any:
        options, around, span = config.current(), self._around, tir.span_of(block, self._span)
        around.read_elsewhere, around.written_elsewhere = (set(counts) - self._private for counts in elsewhere)
        around.unset = self._unset.get(block, set())
        around.repeats, around.certain = self._regions[block].repeats, self._regions[block].certain and not self._jumps
        run = Driver(f"{self._name}-{list(self._regions).index(block)}", options)
        try:
            with collecting() as notes:
                region = run.start(import_region(block, around, span).but(spare_bytes=self._spare_bytes()))
                final = optimize(region, run, options)
            advise(region, final.region, notes)
            run.current = "code generation"
            return self._installed(block, generate(final))
        except (VectorizeError, OSError):
            raise
        except RecursionError:
            raise refusal(
                "too-deep",
                span,
                "an expression in this region is nested too deeply",
                cause="it goes past Python's recursion limit",
                fix="give names to its parts, or accumulate in a T.alloc_var",
            ) from None
        except Exception as error:
            raise refusal(
                "internal",
                span,
                f"the compiler failed on this region, in {run.current}",
                cause=f"a fault of tilelang_pto, not of the kernel: {type(error).__name__}: {error}",
                fix="report it with the files that options(dump_dir=...) writes; disable_passes may get round it",
            ) from error

    def _spare_bytes(self) -> int:
        """What is left of UB if TileLang gives every buffer a version for each pipeline stage."""
        used = sum(map(ub_bytes, dict.fromkeys([*self._around.allocations.values(), *self._added])))
        return max(0, _UB_BYTES - used * self._stages) // self._stages

    def _installed(self, block: Any, lowered: Lowered) -> Any:
        self._added.update(dict.fromkeys(b for b in lowered.buffers if b.data not in self._around.allocations))
        self._vector_variables.update((b.data, "data") for b in lowered.variables if b.dtype.lanes > 1)
        blocks = (inner for inner in tir.nodes(block) if isinstance(inner, tirx.SBlock))
        hand_written = [
            buffer for inner in blocks for buffer in inner.alloc_buffers if self._around.holds_vectors(buffer)
        ]
        body = tirx.AttrStmt("simdvf", "tl.simdvf_scope", 1, lowered.body)
        return tir.rebuilt_block(
            block, body, hand_written + lowered.variables, {**block.annotations, tir.VECTORIZED: 1}
        )

    def _layouts(self) -> dict[Any, Any]:
        """The layouts that stay. Those of the fragments that our regions use would place them in threads."""
        layouts = self._root.annotations.get(LAYOUTS, {})
        ours = {use.buffer for region in self._regions for use in tir.accesses(tir.nodes(region))} if layouts else ()
        return {key: layout for key, layout in layouts.items() if key not in ours or key in self._around.layouts}

    def rewritten(self) -> Any:
        root = with_fresh_variables(self._root, self._vector_variables)
        self._around.sites, self._around.layouts = allocation_sites(root), ub_layouts(root)
        body, added = operations_in_regions(root.body, self._around.layouts, self._span)
        annotations = {key: value for key, value in root.annotations.items() if key != ALLOCATION_DEPTHS}
        self._root = tir.rebuilt_block(root, body, [*root.alloc_buffers, *added], annotations)
        self._survey(self._root, _Place())
        if not self._regions:
            return self._root
        layouts = self._layouts()
        body = self._share_fragments(body)
        whole = _mentions(body)

        def replace(block: Any) -> Any:
            if block in self._regions:
                return self._compile(block, whole.without(_mentions(block)))
            return block if block.name_hint == tir.REGION else None

        body = tirx.stmt_functor.ir_transform(body, replace, None, ["tirx.SBlock"])
        body, cells = settled_floats(body, self._regions, self._around.bindings)
        allocations = [buffer for buffer in self._root.alloc_buffers if not self._is_absorbed(buffer)]
        if LAYOUTS in annotations:
            annotations[LAYOUTS] = layouts
        if self._vector_variables:
            annotations[_VMI_VARIABLES] = self._vector_variables
        if len(allocations) < len(self._root.alloc_buffers) or any(key in annotations for key in _BUFFER_NOTES):
            left = _mentions(body)
            allocations = [b for b in self._root.alloc_buffers if b.data in left or not self._is_absorbed(b)]
            for key in _BUFFER_NOTES:
                if kept := {owner: info for owner, info in annotations.pop(key, {}).items() if _data(owner) in left}:
                    annotations[key] = kept
        repeats = any(place.repeats for place in self._regions.values())
        allocations = fitted([*allocations, *self._added, *cells], body, repeats, self._around.layouts)
        return tir.rebuilt_block(self._root, body, allocations, annotations)


def _vectorize_kernels(func: Any) -> Any:
    """`func` with the scalar code of each `T.SimdVF` region turned into vector code."""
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
        elif isinstance(stmt, tirx.Bind):
            around.bindings[stmt.var] = stmt.value
        elif isinstance(stmt, tirx.SBlock) and stmt.name_hint == tir.KERNEL:
            return _Kernel(stmt, around, name).rewritten()
        return None

    kinds = ["tirx.For", "tirx.AttrStmt", "tirx.Bind", "tirx.SBlock"]
    body = tirx.stmt_functor.ir_transform(func.body, visit, None, kinds)
    return func.with_body(with_wrapping_scalars(body), func.span)


def VectorizeParallel() -> Any:
    """A TVM pass that turns the scalar code of each `T.SimdVF` region into `tl.vmi.*` calls.

    Run it before TileLang's own passes. It reads `tilelang_pto.options` when it runs, and places no barriers.
    """
    return tirx.transform.prim_func_pass(
        lambda func, mod, context: _vectorize_kernels(func), opt_level=0, name="pto.VectorizeParallel"
    )
