"""Chooses what `target="ascend"` prints: PTODSL or AscendC with our vector code, or stock TileLang's AscendC.

The choice needs the kernel and its flags, which TileLang's target normalizer does not see. So the normalizer gives a
PTO target with the key `UNDECIDED`, and each way into the compiler calls `chosen` before it builds or looks in a cache.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tilelang import PassConfigKey, env, tvm
from tilelang.ascend import target as ascend
from tilelang.contrib.bisheng import normalize_options

from tilelang_pto import config, tir
from tilelang_pto.plugin import state
from tilelang_pto.runtime import npu
from tilelang_pto.tir.regions import is_float_operation, is_vector_code, needs_vectorizer, uses_vmi

UNDECIDED = "pto-or-ascendc"
STOCK_CODE = "stock-vector-code"
"""The key of a PTO target for the simulator: lower as stock TileLang does for AscendC, and print that as PTODSL."""
SIMD_CODE = "our-simd-code"
"""The key of our AscendC: our stages run, and VMI becomes `T.simd`. With "pto" beside it, that is for the simulator."""
ASKED_FOR = 'the option output is "ascendc"', 'use options(output="ptodsl")'


class Choice(NamedTuple):
    """`why` is empty for PTODSL. For AscendC it says why, and `way_out` says how to get PTODSL instead."""

    target: tvm.target.Target
    why: str = ""
    way_out: str = ""

    @property
    def is_stock(self) -> bool:
        """Whether it is a build for a device with nothing of ours."""
        return not {"pto", SIMD_CODE} & set(self.target.keys)


def has_npu() -> bool:
    """Whether torch sees a real NPU."""
    return not npu.is_active() and bool(ascend.check_ascend_availability())


def has_ptoas() -> bool:
    return shutil.which("ptoas") is not None


def lowering_for_us() -> bool:
    """Whether the plugin is on and the current target is PTO."""
    target = tvm.target.Target.current(allow_none=True)
    return bool(state.enabled() and target and ascend.target_is_pto(target))


def backend_name(requested: str | None) -> str:
    return str(requested or env.get_default_execution_backend()).lower()


def or_default(target: Any) -> Any:
    return env.get_default_target() if target is None else target


def _with_keys(target: tvm.target.Target, *first: str) -> tvm.target.Target:
    rest = [key for key in target.keys if key not in ("pto", UNDECIDED, STOCK_CODE, SIMD_CODE)]
    return tvm.target.Target({**target.export(), "keys": [*first, *rest]})


def undecided(target: tvm.target.Target, *, only_ascendc: bool = False) -> tvm.target.Target:
    return _with_keys(target, *["pto"] * (not only_ascendc), UNDECIDED)


def for_ascendc(target: tvm.target.Target) -> tvm.target.Target:
    return _with_keys(target)


def for_our_ascendc(target: tvm.target.Target, *, as_ptodsl: bool = False) -> tvm.target.Target:
    return _with_keys(target, *["pto"] * as_ptodsl, SIMD_CODE)


def for_ptodsl(target: tvm.target.Target) -> tvm.target.Target:
    return _with_keys(target, "pto")


def for_simulating_stock(target: tvm.target.Target) -> tvm.target.Target:
    return _with_keys(target, "pto", STOCK_CODE)


def compile_flags(pass_configs: Mapping[Any, Any] | None, direct: Any = None) -> list[str]:
    """The flags for the device compiler, from both places where TileLang takes them."""
    key = PassConfigKey.TL_DEVICE_COMPILE_FLAGS.value
    configured = [value for name, value in (pass_configs or {}).items() if getattr(name, "value", name) == key]
    return [flag for given in (*configured, direct) for flag in normalize_options(_plain(given))]


def _plain(flags: Any) -> Any:
    return flags if flags is None or isinstance(flags, str) else list(map(tir.text, flags))


def scalar_regions(funcs: Iterable[Any]) -> list[Any]:
    """The regions that our vectorizer is for."""

    def is_scalar(block: Any) -> bool:
        if block.name_hint == tir.SIMT:
            return config.current().simt_to_simd
        found = tir.nodes(block.body)
        if any(map(is_vector_code, found)):  # Float arithmetic on the operands of hand-written code is no region.
            return any(needs_vectorizer(node) and not is_float_operation(node) for node in found)
        return any(needs_vectorizer(node) or isinstance(node, tvm.tirx.BufferStore) for node in found)

    blocks = (block for func in funcs for block in tir.nodes(func, tvm.tirx.SBlock))
    return [block for block in blocks if tir.is_region(block) and is_scalar(block)]


def has_work_for_us(funcs: list[Any]) -> bool:
    return bool(scalar_regions(funcs)) or uses_vmi(*funcs)


def _reason_for_ascendc(funcs: list[Any], backend: str, flags: list[str]) -> tuple[str, str] | None:
    wanted = config.current().output
    if backend == "pto" or wanted == "ptodsl":
        return None
    if wanted == "ascendc":
        return ASKED_FOR
    if backend == "cython":
        return 'execution_backend="cython" builds only AscendC', "leave execution_backend out"
    # Whoever names a device backend builds for a device, also on a machine that has none.
    if (has_npu() or backend == "tvm_ffi") and not has_ptoas():
        return "ptoas is not on PATH", 'install ptoas, or simulate with execution_backend="sim"'
    if not has_npu():
        return None
    if flags:
        return "only the AscendC build takes compile_flags", 'drop them, or use options(output="ptodsl")'
    if not has_work_for_us(funcs):
        return "the kernel has nothing to vectorize", 'use options(output="ptodsl")'
    return None


def chosen(target: tvm.target.Target, funcs: list[Any], backend: str, flags: list[str]) -> Choice:
    """The target to compile `funcs` for. `backend` is the execution backend as the user gave it."""
    if UNDECIDED not in target.keys:
        return Choice(target)
    reason = _reason_for_ascendc(funcs, backend, flags)
    if reason is None:
        return Choice(for_ptodsl(target))
    simulated = backend == "sim" or (backend == "auto" and not has_npu())
    if has_work_for_us(funcs):
        return Choice(for_our_ascendc(target, as_ptodsl=simulated), *reason)
    return Choice(for_simulating_stock(target) if simulated else for_ascendc(target), *reason)
