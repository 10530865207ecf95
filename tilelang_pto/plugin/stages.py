"""The stages that a whole kernel goes through: ours, around TileLang's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tilelang import tvm
from tilelang.ascend.pipeline import AscendPassPipelineBody
from tilelang.engine.lower import is_device_call
from tilelang.engine.semantic_check import PreLowerSemanticCheck

from tilelang_pto import config, diagnostics
from tilelang_pto.codegen import cpp_calls, cpp_integers
from tilelang_pto.codegen.to_simd import vmi_to_simd
from tilelang_pto.codegen.wrapping import RetypeHiddenValues
from tilelang_pto.plugin import ascendc, output
from tilelang_pto.plugin.dependences import vectorized_regions
from tilelang_pto.plugin.interrupts import never_swallowed
from tilelang_pto.runtime import extents
from tilelang_pto.runtime.capacity import check_ub_size, noting_flags
from tilelang_pto.runtime.errors import kernel_span, rewording_tilelang, without_tvm_traceback
from tilelang_pto.tir import KERNEL, is_block, map_functions
from tilelang_pto.tir.outline import Outline
from tilelang_pto.transform import InsertMemBar, VectorizeParallel, simt
from tilelang_pto.transform.kernel.bounds import CheckBounds
from tilelang_pto.transform.kernel.named_buffers import with_named_buffers
from tilelang_pto.transform.kernel.printable import arrays, printable, views
from tilelang_pto.transform.kernel.repairs import RepairKernel, dma, dma_rows, names
from tilelang_pto.transform.kernel.repairs.pad_values import pad_values_in_variables
from tilelang_pto.transform.kernel.repairs.random_state import check_random_state
from tilelang_pto.transform.kernel.repairs.scalar_atomics import atomics_in_threads
from tilelang_pto.transform.kernel.repairs.scalar_parameters import WidenScalarParameters
from tilelang_pto.transform.kernel.repairs.subcores import launch_subcores
from tilelang_pto.transform.kernel.scalar_casts import ExpandCasts
from tilelang_pto.transform.kernel.splitting import debugging_outside_regions
from tilelang_pto.transform.kernel.version_fills import lower_left_fills, with_fills_left

Stage = Callable[[tvm.IRModule], tvm.IRModule]


def stages(options: config.Options, *, prints_ptodsl: bool) -> list[Stage]:
    """The whole way from the kernel as written to the final host and device TIR, but for what the printer needs."""
    return [
        CheckBounds(),
        WidenScalarParameters(),
        _each_block(debugging_outside_regions),
        _each_block(with_fills_left),
        _with_legal_dma_rows(
            simt.SimtToSimd(VectorizeParallel()),
            # Before TileLang: its Simplify folds float `x - x`, and its layout inference refuses most fragments.
            VectorizeParallel(),
            ExpandCasts(),
            RepairKernel(),
            _tilelang_passes,
        ),
        RetypeHiddenValues(),
        # Only now is it known which elements each SIMT thread holds.
        *(_for_threads() if prints_ptodsl else []),
        _each_kernel(arrays.with_constant_registers),
        # Last: only now do buffers have their addresses.
        *([InsertMemBar()] if options.barriers else []),
        _each_kernel(dma.split_long_dmas),
    ]


def _for_threads() -> list[Stage]:
    """Slots are counted in elements, so an array must have only one type by then."""
    persistence = simt.CheckPersistentFragments(), simt.PersistFragments()
    return [_each_kernel(views.without_views), *persistence, simt.SplitWideAllReduce()]


def _for_the_printer(span: diagnostics.Span, naming_buffers: Stage) -> list[Stage]:
    """What the PTO printer would get wrong, whoever made the vector code."""
    return [
        _each_kernel(printable),
        launch_subcores,
        _each_kernel(lambda kernel: check_random_state(kernel, span)),
        _each_kernel(pad_values_in_variables),
        naming_buffers,
        _each_kernel(names.legal_variable_names),
        _each_kernel(noting_flags),
    ]


def _for_ascendc(sizes: set[str]) -> list[Stage]:
    """What C++, or TileLang's printer and headers for it, would get wrong."""
    return [
        _each_kernel(cpp_calls.with_working_calls),
        _each_kernel(cpp_calls.with_floats_passed_as_bits),
        _each_kernel(lambda kernel: cpp_integers.with_defined_overflow(kernel, sizes)),
        _each_kernel(lambda kernel: names.legal_variable_names(kernel, in_cpp=True)),
        _each_kernel(lambda kernel: kernel.with_attr("target", output.for_our_ascendc(kernel.attrs["target"]))),
    ]


def _run(steps: Sequence[Stage], mod: tvm.IRModule) -> tvm.IRModule:
    for stage in steps:
        mod = stage(mod)
    return mod


def _each_kernel(change: Callable[[Any], Any]) -> Stage:
    return lambda mod: map_functions(mod, lambda func: change(func) if is_device_call(func) else func)


def _each_block(change: Callable[[Any], Any]) -> Stage:
    """`change` takes the block of a `T.Kernel`, as it was traced."""

    def apply(func: Any) -> Any:
        outline = Outline(func)
        sites = outline.walk(lambda site: not is_block(site.stmt, KERNEL))
        return outline.rebuild({site: change for site in sites if is_block(site.stmt, KERNEL)})

    return lambda mod: map_functions(mod, apply)


def _with_legal_dma_rows(*steps: Stage) -> Stage:
    """Only TileLang's passes show which DMAs a kernel has. If one is illegal, change its buffer and start again."""

    def badly_spaced(mod: tvm.IRModule) -> dict[str, Any]:
        kernels = filter(is_device_call, mod.functions.values())
        return {name: pitch for kernel in kernels for name, pitch in dma.badly_spaced(kernel).items()}

    def apply(mod: tvm.IRModule) -> tvm.IRModule:
        with contextlib.ExitStack() as stack:  # The remarks of a first try that is thrown away are dropped too.
            remarks = stack.enter_context(diagnostics.collecting()) if diagnostics.is_collecting() else []
            lowered = _run(steps, mod)
        if not (buffers := badly_spaced(lowered)):
            for remark in remarks:
                diagnostics.report(remark)
            return lowered
        spaced = dma_rows.space_rows(mod, buffers)
        lowered = _run(steps, spaced)
        for name, pitch in badly_spaced(lowered).items():
            raise dma_rows.bad_pitch(mod, name, pitch, kernel_span(mod))
        return _each_kernel(lambda kernel: extents.noting_sizes(kernel, spaced))(lowered)

    return apply


def _tilelang_passes(mod: tvm.IRModule) -> tvm.IRModule:
    """TileLang's checks and lowering. The checks come this late so that they see our regions as vector code."""
    with rewording_tilelang(mod):
        PreLowerSemanticCheck(mod)
        lowered = AscendPassPipelineBody(mod, tvm.target.Target.current())
    check_ub_size(mod, lowered)
    return lowered


def then_fills(stock: Any) -> Stage:
    """TileLang's pass `NormalizeBufferVersion`, and then vector code for the fills that were left to it."""
    normalize = stock()
    return lambda mod: map_functions(normalize(mod), lower_left_fills) if output.lowering_for_us() else normalize(mod)


def _way_to(target: tvm.target.Target, options: config.Options, mod: tvm.IRModule) -> list[Stage]:
    """The stages for each output."""
    span = kernel_span(mod)
    to_simd, naming_all = _each_kernel(lambda kernel: vmi_to_simd(kernel, span)), _each_kernel(with_named_buffers)
    if "pto" not in target.keys:
        return [*stages(options, prints_ptodsl=False), to_simd, naming_all, *_for_ascendc(cpp_integers.size_names(mod))]
    atomics, ours = _each_block(atomics_in_threads), stages(options, prints_ptodsl=True)
    if output.SIMD_CODE in target.keys:
        return [atomics, *ours, to_simd, *_for_the_printer(span, naming_all)]
    naming_ours = _each_kernel(lambda kernel: with_named_buffers(kernel) if vectorized_regions(kernel) else kernel)
    if output.STOCK_CODE in target.keys:
        return [atomics, _as_stock_or(ours, target), *_for_the_printer(span, naming_ours)]
    return [atomics, *ours, *_for_the_printer(span, naming_ours)]


def _as_stock_or(ours: Sequence[Stage], target: tvm.target.Target) -> Stage:
    # A kernel's target says which printer finds the lines of an error.
    retarget = _each_kernel(lambda kernel: kernel.with_attr("target", output.for_ptodsl(kernel.attrs["target"])))

    def apply(mod: tvm.IRModule) -> tvm.IRModule:
        lowered = ascendc.lower_for_simulator(mod, target)
        return _run(ours, mod) if lowered is None else _each_kernel(views.without_views)(retarget(lowered))

    return apply


def lower(mod: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule:
    options = config.current()
    if options.simt_vector_bits != config.Options.simt_vector_bits:
        target = tvm.target.Target({**target.export(), "max_vector_bits": options.simt_vector_bits})
    # Only TileLang's passes for PTO know VMI, so our AscendC takes them too.
    lowering = output.for_our_ascendc(target, as_ptodsl=True) if output.SIMD_CODE in target.keys else target
    with never_swallowed(), lowering, without_tvm_traceback():
        return _run([names.legal_kernel_names, *_way_to(target, options, mod)], mod)
