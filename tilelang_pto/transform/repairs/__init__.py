"""Rewrites the code around regions where TileLang would compile it to something else. Other code is left as it is."""

from __future__ import annotations

from typing import Any

from tilelang.ascend.pipeline import allow_autoschedule
from tvm import tirx

from tilelang_pto.transform.frontend import tir
from tilelang_pto.transform.repairs.empty_loops import guarded_loops
from tilelang_pto.transform.repairs.floats import ieee_floats
from tilelang_pto.transform.repairs.jumps import structured_jumps
from tilelang_pto.transform.repairs.last_values import carried_variables
from tilelang_pto.transform.repairs.operands import named_operands
from tilelang_pto.transform.repairs.scheduler import Awaited
from tilelang_pto.transform.repairs.trips import short_loops
from tilelang_pto.transform.repairs.unsigned_loops import signed_counters


def RepairKernel() -> Any:
    """A TVM pass, to run after the vectorizer and before TileLang's own."""

    def apply(func: Any, mod: Any, context: Any) -> Any:
        scheduled = bool(allow_autoschedule(context))

        def kernel(root: Any) -> Any:
            if root.name_hint != tir.KERNEL:
                return None
            awaited = Awaited(root)
            if scheduled:
                root = tir.rebuilt_block(root, named_operands(root.body, awaited), root.alloc_buffers, root.annotations)
            return carried_variables(structured_jumps(root, awaited, scheduled, single))

        func = func.with_body(signed_counters(func.body), func.span)
        single = short_loops(func).single if any(map(tir.is_jump, tir.nodes(func))) else set()
        func = func.with_body(tirx.stmt_functor.ir_transform(func.body, kernel, None, ["tirx.SBlock"]), func.span)
        return func.with_body(ieee_floats(guarded_loops(func.body, short_loops(func).misjudged)), func.span)

    return tirx.transform.prim_func_pass(apply, opt_level=0, name="pto.RepairKernel")
