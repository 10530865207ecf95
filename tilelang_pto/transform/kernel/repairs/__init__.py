"""Rewrites the code around regions where TileLang would compile it to something else. Other code is left as it is."""

from __future__ import annotations

from typing import Any

from tilelang.ascend.pipeline import allow_autoschedule

from tilelang_pto import tir
from tilelang_pto.tir.outline import Outline, outside_simd
from tilelang_pto.transform.kernel.repairs.empty_loops import guarded_loops, short_loops
from tilelang_pto.transform.kernel.repairs.floats import ieee_floats
from tilelang_pto.transform.kernel.repairs.jumps import structured_jumps
from tilelang_pto.transform.kernel.repairs.last_values import carried_variables
from tilelang_pto.transform.kernel.repairs.operands import named_operands
from tilelang_pto.transform.kernel.repairs.scheduler import Awaited
from tilelang_pto.transform.kernel.repairs.unsigned_loops import signed_counters


def RepairKernel() -> Any:
    """A TVM pass, to run after the vectorizer and before TileLang's own."""

    def apply(func: Any) -> Any:
        scheduled = bool(allow_autoschedule())

        def kernel(root: Any) -> Any:
            awaited = Awaited(root)
            if scheduled:
                root = tir.replace(root, body=named_operands(root.body, awaited))
            return carried_variables(structured_jumps(root, awaited, scheduled, single))

        outline = Outline(func.with_body(signed_counters(func.body), func.span))
        sites = list(outline.walk(outside_simd))
        single = short_loops(outline).single if any(tir.is_jump(site.stmt) for site in sites) else set()
        func = outline.rebuild({site: kernel for site in sites if tir.is_block(site.stmt, tir.KERNEL)})
        return func.with_body(ieee_floats(guarded_loops(func).body), func.span)

    return tir.function_pass("RepairKernel", apply)
