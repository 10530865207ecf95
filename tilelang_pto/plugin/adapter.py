"""The `sim` execution backend: the callable behind `tilelang.compile`, and its entries in TileLang's cache."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tilelang
from tilelang import ir, tvm
from tilelang.cache.kernel_cache import KernelCache
from tilelang.engine.param import CompiledArtifact
from tilelang.jit import JITKernel
from tilelang.jit.adapter import BaseKernelAdapter

from tilelang_pto import config
from tilelang_pto.diagnostics import warn_once
from tilelang_pto.plugin import output, state
from tilelang_pto.runtime import npu
from tilelang_pto.runtime.call import call
from tilelang_pto.runtime.compiled import Build
from tilelang_pto.tir import nodes
from tilelang_pto.tir.spans import user_span
from tilelang_pto.transform.barriers.remarks import noted_missing


class SimAdapter(BaseKernelAdapter):
    """Runs a compiled kernel in the simulator."""

    def __init__(self, kernel: JITKernel, func: tvm.tirx.PrimFunc, out_idx: Any, artifact: CompiledArtifact) -> None:
        self._func, self._artifact, self._target = func, artifact, kernel.target
        self._machine = config.current().machine
        self._settings = {"pass_configs": kernel.pass_configs, "compile_flags": kernel.compile_flags}
        for remark in noted_missing(artifact.device_mod) if npu.is_active() else ():
            warn_once(remark)
        if out_idx is not None and not isinstance(out_idx, int):
            out_idx = [int(index) for index in out_idx]
        super().__init__(None, artifact.params, out_idx)

    @functools.cached_property
    def build(self) -> Build:
        """The simulator cannot read AscendC. For such a kernel, the same vector code is printed as PTODSL."""
        if "pto" in self._target.keys:
            return Build(self._func, self._artifact.kernel_source, self._artifact.host_mod, self._artifact.device_mod)
        with state.as_stock_for_simulator():
            target = output.for_simulating_stock(self._target)
            return tilelang.cache.cached(
                self._func, target=target, execution_backend="sim", **self._settings
            ).adapter.build

    def _convert_torch_func(self) -> Callable[..., Any]:
        return self._call

    def _call(self, *args: Any) -> Any:
        results = call(self.build, args, self.result_idx, self._machine)
        return results if len(results) > 1 else next(iter(results), None)

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        return self._artifact.kernel_source


class SimKernelCache(KernelCache):
    """Stores the text and the final TIR where a device kernel has its sources and its library.

    Each method overrides a step that `KernelCache` calls to look up, write or read an entry.
    """

    _instance = None
    device_kernel_path = "device_kernel.ptodsl.py"
    host_kernel_path = "modules.json"

    def _generate_key(self, *, func: tvm.tirx.PrimFunc, args: tuple[Any, ...], **settings: Any) -> str:
        """Also covers source positions: the stored TIR has them, and errors quote them."""
        positions = [user_span(ir.get_stmt_span(stmt)) for stmt in nodes(func, tvm.tirx.Stmt)]
        return super()._generate_key(func=func, args=(*args, positions), **settings)

    def _save_wrapper_kernel_code_to_disk(self, kernel: JITKernel, cache_path: str, verbose: bool = False) -> None:
        # One graph, so that the function and its host code still share their variables when they are read back.
        modules = tvm.runtime.convert([kernel.prim_func, kernel.artifact.host_mod, kernel.artifact.device_mod])
        Path(cache_path, self.host_kernel_path).write_text(tvm.ir.save_json(modules), encoding="utf-8")

    def _get_required_files(self, cache_path: str) -> list[str]:
        names = (self.device_kernel_path, self.host_kernel_path, self.params_path)
        return [os.path.join(cache_path, name) for name in names]

    def _build_kernel(
        self,
        *,
        func: tvm.tirx.PrimFunc,
        host_kernel_source: Any,
        device_kernel_source: Any,
        kernel_lib_path: str,
        kernel_params: Any,
        out_idx: Any,
        **settings: Any,
    ) -> JITKernel:
        kernel = JITKernel(func, out_idx, from_database=True, **settings)
        stored, host_mod, device_mod = tvm.ir.load_json(Path(host_kernel_source.path).read_text(encoding="utf-8"))
        source = Path(device_kernel_source.path).read_text()
        kernel.artifact = CompiledArtifact(host_mod, device_mod, kernel_params, source, None, kernel.target)
        kernel._set_adapter(SimAdapter(kernel, stored, out_idx, kernel.artifact))
        return kernel
