"""Finds the regions of a kernel, has each compiled, and puts the results and their buffers back."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any, NamedTuple

from tvm import tirx

from tilelang_pto import config, tir
from tilelang_pto.codegen.backend import generate
from tilelang_pto.diagnostics import VectorizeError, collecting, refusal
from tilelang_pto.ir.region import Lowered
from tilelang_pto.isa.costs import DRAIN, FIRST_DISPATCH
from tilelang_pto.isa.machine import UB_USABLE_BYTES
from tilelang_pto.tir.allocations import ALLOCATION_DEPTHS, allocations
from tilelang_pto.tir.layouts import LAYOUTS, ub_layouts
from tilelang_pto.tir.loops import counter
from tilelang_pto.tir.outline import Outline, Site, outside_regions
from tilelang_pto.tir.regions import VECTORIZED, is_ours, vector_function
from tilelang_pto.tir.spans import name_of, span_of
from tilelang_pto.tir.tiles import is_tile
from tilelang_pto.transform.advice import advise, fragments
from tilelang_pto.transform.driver import Driver
from tilelang_pto.transform.frontend.region import import_region, inputs_of
from tilelang_pto.transform.frontend.storage import Surroundings
from tilelang_pto.transform.kernel.allocations import fitted, fragments_in_ub, ub_bytes
from tilelang_pto.transform.kernel.loose_operations import operations_in_regions
from tilelang_pto.transform.kernel.overflow import with_wrapping_scalars
from tilelang_pto.transform.kernel.scalars import floats_in_variables, takes_float_arithmetic
from tilelang_pto.transform.kernel.variables import with_fresh_variables
from tilelang_pto.transform.pipeline import PASSES
from tilelang_pto.transform.search import optimize

_REDUCER_KEYS = ("reducer_info", "reducer_info_v2")
_BUFFER_NOTES = (*_REDUCER_KEYS, LAYOUTS)
"""Annotations by buffer or by its data variable, whose entries must go when their buffer does."""
_UB_BYTES = 216 * 1024
"""The least UB that TileLang lets a kernel have."""
_SMALL_SCRATCH = 2048
"""Enough for a few values of each row, which let a loop over rows run in whole registers."""
_LATENCY = "tl.vf_latency"
_VMI_VARIABLES = "tl.vmi.alloc_kind"


class _Mentions(NamedTuple):
    """The buffers that a piece of TIR may read, and those that it may write, by their data variables."""

    reads: set[Any]
    writes: set[Any]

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
                    mode = int(node.args[1]) if is_tile(node) and operand.same_as(node.args[0]) else 3
                    reads[operand.buffer.data] -= mode == 2
                    writes[operand.buffer.data] += mode != 1
            if name.startswith("tl.tileop.atomic") or (name == "tl.tileop.reduce" and not node.args[4].value):
                reads.update(use.buffer.data for use in tir.accesses(tir.nodes(node)))

    # A walk that skips no shared node, since a tile that is only written takes back the count of its load.
    tirx.stmt_functor.ir_transform(stmt, visit, None, ["tirx.BufferLoad", "tirx.BufferStore", "tirx.Call"])
    return _Mentions(set(+reads), set(+writes))


def _data(owner: Any) -> Any:
    return owner.data if isinstance(owner, tirx.Buffer) else owner


def _changed_variables(region: Any) -> set[Any]:
    """The scalar variables that `region` does more with than read at a constant index."""
    found = tir.nodes(region)
    uses = [node.args[0] for node in found if is_tile(node)]
    for use in tir.accesses(found):
        if isinstance(use, tirx.BufferStore) or not all(isinstance(index, tirx.IntImm) for index in use.indices):
            uses.append(use)
    return {
        use.buffer.data for use in uses if use.buffer.scope() in tir.VARIABLE_SCOPES and use.buffer.dtype.lanes == 1
    }


def _is_certain(site: Site) -> bool:
    """Whether a statement runs in every iteration of the loops around it, unless a jump skips it."""
    return not site.guards and all(isinstance(getattr(loop.stmt, "extent", None), tirx.IntImm) for loop in site.loops)


class _Kernel:
    """One `tilelang_root` block."""

    def __init__(self, root: Any, around: Surroundings, name: str) -> None:
        self._outline, self._around, self._name = Outline(root), around, name
        self._span = span_of(root)
        self._regions: dict[Site, _Mentions] = {}
        self._jumps = False
        self._private: set[Any] = set()
        self._first_users: dict[Any, Site | None] = {}
        """For each fragment that has moved to UB, the region that uses it first."""
        self._stages = 1
        self._added: dict[Any, None] = {}
        self._vector_variables = dict(root.annotations.get(_VMI_VARIABLES, {}).items())
        around.vectors = dict(self._vector_variables)
        for key in _REDUCER_KEYS:
            around.reducers.update((data, tir.text(info["op"])) for data, info in root.annotations.get(key, {}).items())

    def _survey(self, root: Any) -> None:
        """Find our regions, the buffers and scalars around them, and how many parts of the kernel use each buffer."""
        around, self._outline, self._regions = self._around, Outline(root), {}
        for site in self._outline.walk(outside_regions):
            stmt = site.stmt
            self._jumps |= tir.is_jump(stmt)
            if site.region:
                if site.in_region(tir.SIMD) and (is_ours(stmt) or takes_float_arithmetic(stmt, around.bindings)):
                    self._regions[site] = _mentions(stmt)
            elif isinstance(stmt, tirx.SBlock):
                around.allocations.update((buffer.data, buffer) for buffer in stmt.alloc_buffers)
            elif isinstance(stmt, tirx.Bind):
                around.bindings[stmt.var] = stmt.value
            elif isinstance(stmt, tirx.For):
                around.ranges[stmt.loop_var] = stmt.min, stmt.extent
                self._stages = max(self._stages, int(stmt.annotations.get("num_stages", 1)))
        self._outside = _mentions(self._outline.rebuild(dict.fromkeys(self._regions, lambda region: None)).body)
        parts = [self._outside, *self._regions.values()]
        self._readers = Counter(data for part in parts for data in part.reads)
        self._writers = Counter(data for part in parts for data in part.writes)

    def _elsewhere(self, part: _Mentions) -> _Mentions:
        """What the rest of the kernel does to the buffers of a region."""
        used = (part.reads | part.writes) - self._private
        reads = {data for data in used if self._readers[data] > (data in part.reads)}
        return _Mentions(reads, {data for data in used if self._writers[data] > (data in part.writes)})

    def _is_absorbed(self, buffer: Any) -> bool:
        """Whether a buffer of the kernel's is replaced by registers or UB wherever a region uses it."""
        return buffer.scope() in tir.FRAGMENT_SCOPES or buffer.data in self._around.changed

    def _shared(self) -> list[Any]:
        """The fragments and variables that may pass a value into or out of a region."""
        around = self._around
        if any(buffer.scope() in tir.VARIABLE_SCOPES for buffer in around.allocations.values()):
            around.changed.update(*(_changed_variables(site.stmt) for site in self._regions))
            around.changed -= set(around.vectors)
        outer = [buffer for buffer in around.allocations.values() if self._is_absorbed(buffer)]
        passed = set().union(*(used for part in self._regions.values() for used in self._elsewhere(part)))
        # A variable that one region carries round a loop needs UB too, and its first value stored there.
        carried = around.changed & set().union(*(used for s, part in self._regions.items() if s.loops for used in part))
        shared = [buffer for found in (passed, carried - passed) for buffer in outer if buffer.data in found]
        self._private = self._temporaries(shared)
        return [buffer for buffer in shared if buffer.data not in self._private]

    def _temporaries(self, shared: list[Any]) -> set[Any]:
        """The `shared` buffers that pass no value on: only regions read them, and each writes them first."""
        # A variable's first value may be left to be stored for nothing; a fragment's has no home outside a region.
        outside = self._outside
        found = {
            b.data for b in shared if b.data not in (outside.reads if b.scope() in tir.VARIABLE_SCOPES else outside)
        }
        for site, part in self._regions.items():
            if not found.isdisjoint(part.reads):
                found -= inputs_of(site.stmt, self._around, site.span)
        return found

    def _move_to_ub(self, shared: list[Any]) -> None:
        for buffer in shared:
            fragments.report_shared(name_of(buffer), span_of(buffer, self._span))
        root, homes = fragments_in_ub(self._outline, shared)
        for data, home in homes.items():
            self._around.allocations[home.data], self._added[home] = home, None
            if data in self._around.reducers:
                self._around.reducers[home.data] = self._around.reducers[data]
        variables = [homes[b.data] for b in shared if b.scope() == "local.var"]
        zeros = [tirx.BufferStore(home, tirx.const(0, home.dtype), [0]) for home in variables]
        self._survey(tir.with_bodies(root, [*zeros, root.body]))
        moved = {homes[buffer.data].data for buffer in shared if buffer.scope() in tir.FRAGMENT_SCOPES}
        for site in reversed(self._outline.sites):
            used = moved & {use.buffer.data for use in tir.accesses(site.nodes)}
            self._first_users |= dict.fromkeys(used, site.region)

    def _compile(self, number: int, site: Site, block: Any) -> Any:
        options, around, span = config.current(), self._around, site.span
        around.read_elsewhere, around.written_elsewhere = self._elsewhere(self._regions[site])
        around.repeats, around.certain = bool(site.loops), _is_certain(site) and not self._jumps
        around.unset = {data for data, user in self._first_users.items() if user is site and not site.loops}
        run = Driver(f"{self._name}-{number}", options)
        try:
            with collecting() as notes:
                region = run.start(import_region(block, around, span).but(spare_bytes=self._spare_bytes()))
                final = optimize(region, run, options)
            advise(region, final.region, notes)
            run.current = "code generation"
            return self._installed(block, generate(final), final.estimate.cycles)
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
        """What is left of UB if TileLang gives every buffer a version for each pipeline stage.

        Where those versions cannot fit it gives fewer, which leaves room for a little. So does UB with no SIMT in it.
        """
        used = sum(map(ub_bytes, dict.fromkeys([*self._around.allocations.values(), *self._added])))
        left = [(limit - used * self._stages) // self._stages for limit in (_UB_BYTES, UB_USABLE_BYTES)]
        little = (each for each in (*left, (_UB_BYTES - used) // self._stages) if each >= 0)
        return max(left[0], min(_SMALL_SCRATCH, next(little, 0)) if self._stages > 1 else 0)

    def _installed(self, block: Any, lowered: Lowered, cycles: float) -> Any:
        self._added.update(dict.fromkeys(b for b in lowered.buffers if b.data not in self._around.allocations))
        self._vector_variables.update((b.data, "data") for b in lowered.variables if b.dtype.lanes > 1)
        allocated = (buffer for inner in tir.nodes(block, tirx.SBlock) for buffer in inner.alloc_buffers)
        buffers = [*filter(self._around.holds_vectors, allocated), *lowered.variables]
        annotations = {**block.annotations, VECTORIZED: 1}
        # The scheduler takes our calls for nearly free, and then sees no need for a second version of their buffers.
        if self._stages > 1 and not int(annotations.get(_LATENCY, 0)):
            annotations[_LATENCY] = tirx.IntImm("int64", FIRST_DISPATCH + round(cycles) + DRAIN)
        return tir.replace(block, body=vector_function(lowered.body), alloc_buffers=buffers, annotations=annotations)

    def _layouts(self) -> dict[Any, Any]:
        """The layouts that stay. Those of the fragments that our regions use would place them in threads."""
        layouts = self._outline.root.annotations[LAYOUTS]
        ours = {use.buffer for site in self._regions for use in tir.accesses(tir.nodes(site.stmt))}
        return {key: layout for key, layout in layouts.items() if key not in ours or key in self._around.layouts}

    def rewritten(self) -> Any:
        around, root = self._around, self._outline.root
        around.sites, around.layouts = allocations(self._outline), ub_layouts(root)
        annotations = {key: value for key, value in root.annotations.items() if key != ALLOCATION_DEPTHS}
        root = with_fresh_variables(self._outline, around.sites, self._vector_variables)
        self._survey(root := operations_in_regions(tir.replace(root, annotations=annotations), around.layouts))
        if not self._regions:
            return root
        if LAYOUTS in annotations:
            annotations[LAYOUTS] = self._layouts()
        if shared := self._shared():
            self._move_to_ub(shared)
        edits = {site: functools.partial(self._compile, number, site) for number, site in enumerate(self._regions)}
        body = self._outline.rebuild(edits).body
        body, cells = floats_in_variables(body, [site.stmt for site in self._regions], around.bindings)
        if self._vector_variables:
            annotations[_VMI_VARIABLES] = self._vector_variables
        kept = list(root.alloc_buffers)
        if any(map(self._is_absorbed, kept)) or any(key in annotations for key in _BUFFER_NOTES):
            left = _mentions(body)
            kept = [buffer for buffer in kept if buffer.data in left or not self._is_absorbed(buffer)]
            for key in _BUFFER_NOTES:
                if notes := {owner: info for owner, info in annotations.pop(key, {}).items() if _data(owner) in left}:
                    annotations[key] = notes
        buffers = fitted([*kept, *self._added, *cells], body, any(site.loops for site in self._regions), around.layouts)
        return tir.replace(root, body=body, alloc_buffers=buffers, annotations=annotations)


def _vectorize_kernels(func: Any) -> Any:
    """`func` with the scalar code of each `T.SimdVF` region turned into vector code."""
    unknown = sorted(set(config.current().disable_passes) - set(PASSES))
    if unknown:
        raise ValueError(f"disable_passes has no pass named {unknown[0]!r}; the passes are {', '.join(PASSES)}")
    around = Surroundings()
    name = str(func.attrs.get("global_symbol", "kernel")) if func.attrs else "kernel"
    outline, edits = Outline(func.body), dict[Site, Any]()
    for site in outline.walk(lambda site: site not in edits):
        if found := counter(site.stmt):
            around.ranges[found[0]] = found[1:]
        elif isinstance(site.stmt, tirx.Bind):
            around.bindings[site.stmt.var] = site.stmt.value
        elif tir.is_block(site.stmt, tir.KERNEL):
            edits[site] = lambda root: _Kernel(root, around, name).rewritten()
    return func.with_body(with_wrapping_scalars(outline.rebuild(edits)), func.span)


def VectorizeParallel() -> Any:
    """A TVM pass that turns the scalar code of each `T.SimdVF` region into `tl.vmi.*` calls.

    Run it before TileLang's own passes. It reads `tilelang_pto.options` when it runs, and places no barriers.
    """
    return tir.function_pass("VectorizeParallel", _vectorize_kernels)
