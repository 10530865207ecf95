"""Hand `T.SimtVF` regions that do not depend on their threads to the vectorizer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang import tvm

from tilelang_pto import config, diagnostics
from tilelang_pto.tir import SIMD, call_name, function_pass, is_launch, nodes, replace, rewrite, tirx, variables
from tilelang_pto.tir.outline import Outline, Site
from tilelang_pto.tir.regions import vector_function
from tilelang_pto.transform.simt.launches import simt_regions, thread_ids

_DEFAULT_LANES = 128
_PER_THREAD_CALLS = ("atomic", "warp", "shfl", "shuffle", "lane_idx", "rng", "ballot", "vote")
_FENCES = ("tirx.tvm_storage_sync", "tl.ascend_threadfence")


def SimtToSimd(vectorize: Callable[[Any], Any]) -> Any:
    """A TVM pass that turns SIMT regions into `T.SimdVF` blocks. It does nothing unless `simt_to_simd` is on.

    `vectorize` is the pass that runs next. Each conversion is tried on it first, and a region that it refuses stays.
    """

    def transform(func: Any) -> Any:
        if not config.current().simt_to_simd or not simt_regions(outline := Outline(func)):
            return func
        chosen: list[Site] = []
        for group in _sharing_groups(outline):
            reasons = {region: reason for region in group if (reason := _needs_threads(region))}
            if not reasons and (refused := _refusal(vectorize, _converted(outline, [*chosen, *group]))):
                reasons = dict.fromkeys(group, refused)
            for region in group:
                diagnostics.report(_verdict(region, reasons))
            if not reasons:
                chosen += group
        return _converted(outline, chosen)

    return function_pass("SimtToSimd", transform)


def _sharing_groups(outline: Outline) -> list[list[Site]]:
    """Regions that share a fragment hold it in the same kind of register, so they change together or not at all."""
    groups: list[tuple[list[Site], set[Any]]] = []
    for region in simt_regions(outline):
        buffers = [access.node.buffer for access in outline.accesses if access.site.region is region]
        held = {each.data for each in buffers if each.scope().startswith("local") and each.scope() != "local.var"}
        linked = [group for group in groups if group[1] & held]
        groups = [group for group in groups if not group[1] & held]
        members = [site for sites, _ in linked for site in sites]
        groups.append(([*members, region], held.union(*(data for _, data in linked))))
    return [sites for sites, _ in groups]


def _body(block: Any) -> Any:
    """What the author wrote inside a SIMT block."""
    stmt = block.body
    while is_launch(stmt):
        stmt = stmt.body
    return stmt.body


def _needs_threads(region: Site) -> tuple[str, str] | None:
    """A cause and a fix, if the region means something only with threads."""
    if set(thread_ids(region)) & variables(_body(region.stmt)):
        return "it uses a thread id", "index with T.Parallel loops alone"
    for call in nodes(_body(region.stmt), tirx.Call):
        if any(word in call_name(call) for word in _PER_THREAD_CALLS):
            cause = f"it calls {call_name(call).rpartition('.')[2]}, which acts for each thread"
            return cause, "move that call to a region of its own"
    return None


def _refusal(vectorize: Callable[[Any], Any], func: Any) -> tuple[str, str] | None:
    try:
        with diagnostics.collecting(), config.options(dump_dir=None):
            vectorize(tvm.IRModule({"main": func}))
    except diagnostics.VectorizeError as error:
        found = error.diagnostic
        return f"the vectorizer refuses line {found.span.line}: {found.message} ({found.cause})", found.fix
    return None


def _verdict(region: Site, reasons: dict[Site, tuple[str, str]]) -> diagnostics.Diagnostic:
    if not reasons:
        return diagnostics.Diagnostic("note", "simt-to-simd", region.span, "this T.SimtVF region is compiled as SIMD")
    line = next(iter(reasons)).span.line
    shares = (f"it shares a fragment with the region on line {line}, which stays", "pass the values through UB")
    return diagnostics.Diagnostic(
        "remark", "stays-simt", region.span, "this region stays SIMT", *reasons.get(region, shares)
    )


def _converted(outline: Outline, regions: list[Site]) -> Any:
    return outline.rebuild(dict.fromkeys(regions, _as_simd))


def _as_simd(block: Any) -> Any:
    def drop_fence(node: Any) -> Any:
        # A SIMD region runs its statements in order, and gets the barriers that this takes.
        return tirx.Evaluate(0) if call_name(node) in _FENCES else None

    body = vector_function(rewrite(_body(block), drop_fence, tirx.Evaluate))
    annotations = {
        "tl.vf_source_index": block.annotations["tl.vf_source_index"],
        "tl.simdvf_lanes": tirx.IntImm("int64", _DEFAULT_LANES),
    }
    return replace(block, name_hint=SIMD, reads=[], writes=[], body=body, annotations=annotations)
