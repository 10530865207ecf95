"""The remark that says what limits a kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tilelang_pto import sim
from tilelang_pto.diagnostics import Diagnostic, Span
from tilelang_pto.isa.costs import cost_of
from tilelang_pto.sim.timing import Profile, core
from tilelang_pto.tools.kernels import Kernel

_DMA = "DMA"
_CUBE_PIPES = ("M", "MTE1", "FIX")
#: For each bottleneck of the cycle model, the code and the fix.
_ADVICE = {
    core.COMPUTE: ("compute-bound", "do less for each element: compute shared terms once, outside the loop"),
    core.PORTS: ("ub-bound", "touch UB less: keep values in fragments, merge regions, and avoid gathers"),
    core.SCALAR: (
        "scalar-bound",
        "give loops constant bounds, and turn run-time branches into T.if_then_else or masks",
    ),
    core.BARRIERS: ("barrier-bound", "pass values in fragments or registers instead of through UB"),
    core.LATENCY: ("latency-bound", "give a region several independent rows, whose chains of operations can overlap"),
    core.START: ("launch-bound", "give each region more work, for example by moving the loop around it inside"),
    core.FETCH: ("fetch-bound", "write repeated code as a T.serial loop instead of unrolling it"),
    _DMA: ("dma-bound", "move fewer bytes: use a narrower type, or fuse this kernel with the one before or after"),
}


def _weighed(ops: Counter[str]) -> Counter[str]:
    """Roughly how long each kind of instruction keeps its unit busy."""
    return Counter({op: count * cost_of(op, "f32").interval for op, count in ops.items()})


def _busiest(profile: Profile, kernel: Kernel) -> tuple[Span, Counter[str]]:
    """The author's line that does most of the work behind the bottleneck, and its instructions for that."""
    wanted = profile.ops_by_cause.get(profile.bottleneck) or profile.ops
    lines: dict[Span, Counter[str]] = {}
    for line, ops in profile.ops_by_line.items():
        lines.setdefault(kernel.span_of(line), Counter()).update({op: n for op, n in ops.items() if op in wanted})
    return max(lines.items(), key=lambda item: sum(_weighed(item[1]).values()), default=(kernel.span, Counter()))


def remarks(report: sim.Report, profile: Profile, kernel: Kernel) -> Iterator[Diagnostic]:
    """Nothing where the model does not see all of the vector work."""
    time = report.times[-1]
    if (
        profile.simt_regions
        or len(report.times) > 1
        or time.pipe in _CUBE_PIPES
        or not (profile.cycles or profile.dma_cycles)
    ):
        return
    divides = False
    limit, inside = profile.bottleneck, profile.vector_bottleneck
    share = f"{profile.causes[inside]:.0f} of the {profile.cycles} modelled vector cycles go to {inside}"
    if limit == _DMA:
        span, cause = kernel.span, f"its copies take {profile.dma_cycles} modelled cycles"
        cause += f"; {share}" if profile.cycles else ""
    elif limit in (core.START, core.FETCH):
        scope = profile.launches.most_common(1)[0][0].scope
        span, cause = kernel.span_of(scope.line), share
    else:
        span, ops = _busiest(profile, kernel)
        divides = limit == core.COMPUTE and ops["vdiv"] > 0
        cause = f"{share}; this line runs {', '.join(f'{ops[op]} {op}' for op, _ in _weighed(ops).most_common(3))}"
    code, fix = _ADVICE[limit]
    fix = "do less for each element: multiply by a reciprocal, if many share a divisor" if divides else fix
    yield Diagnostic("remark", code, span, f"the kernel is bound by {limit}", cause, fix)
