"""Our passes around TileLang's."""

from __future__ import annotations

from collections.abc import Callable

from tilelang import tvm
from tilelang.ascend.pipeline import AscendPassPipelineBody
from tilelang.engine.semantic_check import PreLowerSemanticCheck

from .. import config
from ..transform import InsertMemBar, simt
from ..transform.bounds import CheckBounds
from ..transform.repairs import RepairKernel
from .capacity import check_ub_size
from .errors import rewording_tilelang, without_tvm_traceback
from .interrupts import never_swallowed
from .scalars import WidenScalarParameters
from .vectorize import VectorizeParallel

Stage = Callable[[tvm.IRModule], tvm.IRModule]


def stages(options: config.Options) -> list[Stage]:
    """The whole way from the kernel as written to the final host and device TIR."""
    return [
        CheckBounds(),
        WidenScalarParameters(),
        simt.SimtToSimd(VectorizeParallel()),
        # Before TileLang: its Simplify folds float `x - x`, and its layout inference refuses most fragments.
        VectorizeParallel(),
        RepairKernel(),
        _tilelang_passes,
        # Only now is it known which elements each SIMT thread holds.
        simt.CheckPersistentFragments(),
        simt.PersistFragments(),
        # Last: only now do buffers have their addresses.
        *([InsertMemBar()] if options.barriers else []),
    ]


def _tilelang_passes(mod: tvm.IRModule) -> tvm.IRModule:
    """TileLang's checks and lowering. The checks come this late so that they see our regions as vector code."""
    with rewording_tilelang(mod):
        PreLowerSemanticCheck(mod)
        lowered = AscendPassPipelineBody(mod, tvm.target.Target.current())
    check_ub_size(mod, lowered)
    return lowered


def lower(mod: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule:
    options = config.current()
    if options.simt_vector_bits != config.Options.simt_vector_bits:
        target = tvm.target.Target({**target.export(), "max_vector_bits": options.simt_vector_bits})
    with never_swallowed(), target, without_tvm_traceback():
        for stage in stages(options):
            mod = stage(mod)
    return mod
