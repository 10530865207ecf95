"""Every dialect that the simulator knows: its calls, the checks on a traced program, and the steps that run it.

The calls reach a kernel's text through its own `__import__`, so `sys.modules` never changes: real `ptodsl` and
`tilelang` packages stay as they are, in every thread.
"""

from __future__ import annotations

import builtins
import functools
import importlib.util
import re
import types
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilelang_pto.mir.program import Program
from tilelang_pto.sim import printing
from tilelang_pto.sim.cube import calls as cube_calls
from tilelang_pto.sim.cube import shared_scalars
from tilelang_pto.sim.cube import steps as cube_steps
from tilelang_pto.sim.engine import access, code, compute, cross, dma, saturation, sync
from tilelang_pto.sim.simt import calls, execute, helpers, rng, rules, vectors
from tilelang_pto.sim.timing import events, skeleton
from tilelang_pto.sim.tracer import (
    alignment,
    control,
    extents,
    loader,
    notes,
    scopes,
    simd,
    split,
    system,
    values,
    vmi,
)
from tilelang_pto.sim.tracer.builder import Namespace, TraceError, family

DEFAULT_PATH = "<ptodsl>"


def _merged(*tables: Mapping[str, Any]) -> dict[str, Any]:
    counts = Counter(name for table in tables for name in table)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"two dialects define {', '.join(twice)}")
    return {name: entry for table in tables for name, entry in table.items()}


@functools.cache
def _helpers(module: str) -> dict[str, Any]:
    """One of TileLang's own helper files, run against the stand-ins. Finding the file does not import TileLang."""
    package = importlib.util.find_spec("tilelang")
    if package is None or package.origin is None:
        raise TraceError("TileLang's helpers are traced from their source, and TileLang is not installed")
    path = Path(package.origin).parent / "contrib" / "ptodsl" / f"{module}.py"
    scope: dict[str, Any] = {"__builtins__": _BUILTINS, "__name__": module}
    exec(compile(path.read_text("utf-8"), path, "exec", dont_inherit=True), scope)
    return scope


_PRECISE = family(
    lambda name, *args: _helpers("simd_inst")[name](*args),
    *("vdiv_precise_f32", "vexp_1ulp_ftz_false", "vln_1ulp_ftz_false", "vsqrt_0ulp_ftz_false"),
)
_TEMPLATES = family(
    lambda name, *args, **kwargs: _helpers("gemm")[name](*args, **kwargs),
    *("PTOGemmL1Template", "PTOBlockscaledGemmL1Template"),
)

#: `ptodsl.pto`, and `tilelang.contrib.ptodsl`.
PTO = _merged(
    loader.PTO,
    values.PTO,
    control.PTO,
    system.PTO,
    vmi.PTO,
    simd.PTO,
    calls.PTO,
    vectors.PTO,
    split.PTO,
    cube_calls.PTO,
)
TL = _merged(values.TL, control.TL, system.TL, extents.TL, helpers.TL, rng.TL, _PRECISE, _TEMPLATES)
#: `tl.sim`: what stock TileLang's AscendC has and PTODSL lacks. Only the simulator runs text that calls these.
SIMULATOR_ONLY = _merged(
    helpers.SIMULATOR_ONLY,
    printing.SIMULATOR_ONLY,
    shared_scalars.SIMULATOR_ONLY,
    values.SIMULATOR_ONLY,
)
#: Run in order on each traced program. They may refuse it.
CHECKS = (scopes.infer_scopes, alignment.prove_alignment, rules.check_simt, notes.add_notes)
#: What builds the steps of each operation.
STEPS = _merged(
    code.STEPS,
    dma.STEPS,
    sync.STEPS,
    cross.STEPS,
    execute.STEPS,
    rng.STEPS,
    compute.STEPS,
    access.STEPS,
    saturation.STEPS,
    cube_steps.STEPS,
    shared_scalars.STEPS,
    printing.STEPS,
)

_TL = Namespace("tl", **TL, sim=Namespace("tl.sim", **SIMULATOR_ONLY))
_OPS = Namespace("ptodsl._ops", _coerce_i64=lambda value, *, context: values.cast(value, values.I64))
_PACKAGES = {
    "ptodsl": Namespace("ptodsl", pto=Namespace("pto", **PTO), scalar=Namespace("scalar", **split.SCALAR), _ops=_OPS),
    "tilelang": Namespace("tilelang", contrib=Namespace("tilelang.contrib", ptodsl=_TL)),
}


def _neighbour(name: str, importer: str) -> Any:
    """The module beside a kernel's file, if it is written in PTODSL too and so needs the stand-ins."""
    path = Path(importer).parent / f"{name}.py"
    text = path.read_text("utf-8") if Path(importer).is_file() and path.is_file() else ""
    if not re.search(r"^(from|import) ptodsl\b", text, re.MULTILINE):
        return None
    return types.SimpleNamespace(**load(text, str(path), imported=True).scope)


def _import(name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    package, *path = name.split(".")
    if level or not (package == "ptodsl" or name.startswith("tilelang.contrib")):
        beside = _neighbour(name, (scope or {}).get("__file__", "")) if level < 2 and package == name else None
        return beside or builtins.__import__(name, scope, local, fromlist, level)
    module = functools.reduce(getattr, path, _PACKAGES[package])
    return module if fromlist else _PACKAGES[package]


_BUILTINS = {**vars(builtins), "__import__": _import}


@functools.lru_cache(maxsize=32)
def load(text: str, path: str, imported: bool = False) -> loader.Source:
    return loader.Source(text, path, _BUILTINS, CHECKS, imported)


@functools.lru_cache(maxsize=16)
def code_of(program: Program, timing: bool | str = False) -> code.Code:
    """With `timing` the code records events, and with `"only"` it does nothing else."""
    if timing:
        return (skeleton.skeleton if timing == "only" else events.recording)(program, STEPS)
    return code.Code(program, STEPS)


def trace(
    text: str, *, kernel: str | None = None, path: str = DEFAULT_PATH, constants: Mapping[str, Any] | None = None
) -> Program:
    """The program of one kernel of `text`. Entries of `constants` that name no compile-time parameter are ignored."""
    source = load(text, path)
    entry = source.entry(kernel)
    return source.trace(entry, {name: value for name, value in (constants or {}).items() if name in entry.constants})


def kernel_names(text: str, *, path: str = DEFAULT_PATH) -> list[str]:
    """The kernels that `text` defines, in order."""
    return list(load(text, path).entries())
