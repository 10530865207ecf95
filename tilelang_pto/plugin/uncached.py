"""Compiling one kernel past every cache: to a `Build`, to its text, or to a run in the simulator."""

from __future__ import annotations

from typing import Any

import tilelang
from tilelang import tvm
from tilelang.backend.target import determine_target
from tilelang.jit import _merge_func_compile_args
from tilelang.transform.pass_config import normalize_pass_configs

from tilelang_pto import diagnostics, sim
from tilelang_pto.plugin import output, state
from tilelang_pto.runtime import printer, review
from tilelang_pto.runtime.compiled import Build


def _lowered(func: tvm.tirx.PrimFunc, *, simulated: bool) -> Any:
    """Lower as `tilelang.compile(func, target="ascend")` would: to text that the simulator runs, or to the output."""
    if not isinstance(func, tvm.tirx.PrimFunc):
        raise TypeError(
            f"expected a @T.prim_func kernel, not {type(func).__name__}. Call a kernel factory first; "
            "for a @tilelang.jit function use its get_tir(...), and for a compiled kernel its prim_func"
        )
    _, pass_configs, flags = _merge_func_compile_args(func, None, None, None)
    flags = output.compile_flags(pass_configs, flags)
    pass_configs = normalize_pass_configs(pass_configs)
    if flags:
        pass_configs[tilelang.PassConfigKey.TL_DEVICE_COMPILE_FLAGS.value] = flags
    target = determine_target("ascend" if state.enabled() else "pto", return_object=True)
    if simulated:
        target = output.chosen(target, [func], "sim", flags).target
    with tvm.transform.PassContext(opt_level=3, config=pass_configs), target:
        return tilelang.lower(func, target=target)


def build(func: tvm.tirx.PrimFunc) -> Build:
    """Compile as `tilelang.compile` would for the simulator, past every cache."""
    with diagnostics.collecting() as found:
        artifact = _lowered(func, simulated=True)
    for diagnostic in found:
        diagnostics.report(diagnostic)
    return Build(func, artifact.kernel_source, artifact.host_mod, artifact.device_mod, tuple(found))


def emit(func: tvm.tirx.PrimFunc) -> str:
    """The text that `target="ascend"` prints for a kernel, with the author's lines above our vector code."""
    artifact = _lowered(func, simulated=False)
    source = str(artifact.kernel_source)
    if not printer.has_our_code(artifact.device_mod):
        return source
    return review.with_source_lines(source, printer.source_lines(artifact.device_mod, source, func))


def simulate(func: tvm.tirx.PrimFunc, *args: Any, timing: sim.Timing = False, **settings: Any) -> sim.Report:
    """Compile a kernel and run it in the simulator. Takes one argument per parameter and writes outputs in place."""
    built = build(func)
    return built.run(built.signature.bind(args), timing=timing, **settings)
