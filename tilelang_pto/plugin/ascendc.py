"""Stock TileLang's AscendC, for a kernel that we have nothing to do with or cannot compile, and what a user is told."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any

from tilelang import tvm
from tilelang.ascend.pipeline import AscendPassPipelineBody
from tilelang.engine.semantic_check import PreLowerSemanticCheck

from tilelang_pto import config, tir
from tilelang_pto.codegen.cpp_calls import stores_nothing
from tilelang_pto.diagnostics import Diagnostic, Span, VectorizeError
from tilelang_pto.plugin import output
from tilelang_pto.runtime import errors
from tilelang_pto.tir.regions import uses_vmi
from tilelang_pto.tir.spans import span_of
from tilelang_pto.transform.kernel.scalar_casts import ExpandCasts

_VECTOR_FUNCTION = re.compile(r"^__simd_vf__ [^\n]*?\(([^\n]*)\) \{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_UB_PARAMETER = re.compile(r"__ubuf__ \w+\s*\* ?(\w+)")
_LIMITS_OF_OUTPUTS = ("no-ascendc", "unknown-call", "tilelang")
"""The refusals that find no fault in the kernel."""


def _line(funcs: list[Any], region: Any = None) -> Span:
    return span_of(funcs[0]) if region is None else span_of(region, span_of(funcs[0]))


def _stores_scalars(parameters: str, body: str) -> bool:
    pointers = "|".join([r"\(\(__ubuf__ [^\n]*?", *_UB_PARAMETER.findall(parameters)])
    return re.search(rf"^\s*({pointers})\[[^\n]*\] = ", body, re.MULTILINE) is not None


def warn_of_scalar_regions(choice: output.Choice, funcs: list[Any], source: str) -> None:
    """Reads the text, since that is all that a cache keeps."""
    ours = output.scalar_regions(funcs)
    scalar = [_stores_scalars(*parts) for parts in _VECTOR_FUNCTION.findall(source)] if ours else []
    regions = [block for func in funcs for block in tir.nodes(func, tvm.tirx.SBlock) if block.name_hint == tir.SIMD]
    if len(scalar) == len(regions):
        left = [region for region, stays in zip(regions, scalar, strict=True) if stays]
    else:  # Unrolling has copied some, so name them all.
        left = regions if any(scalar) else []
    for region in (region for region in ours if region in left or region.name_hint == tir.SIMT):
        logging.getLogger("tilelang_pto").warning(
            "tilelang_pto: %s: this region stays scalar in stock TileLang's AscendC, which is used because %s. "
            "To have it vectorized, %s",
            _line(funcs, region),
            choice.why,
            choice.way_out,
        )


def warn_of_lost_stores(funcs: list[Any]) -> None:
    for stmt in (stmt for func in funcs for stmt in tir.nodes(func, tvm.tirx.Evaluate) if stores_nothing(stmt.value)):
        logging.getLogger("tilelang_pto").warning(
            "tilelang_pto: %s: on a device, stock TileLang's AscendC stores nothing for PK4_B32 with these elements. "
            "Reinterpret the register and the buffer as uint8",
            _line(funcs, stmt),
        )


def lower_for_simulator(mod: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule | None:
    """The vector code of the AscendC output, which the PTO printer can print too.

    Where there is none to simulate, and the user did not ask for AscendC, this says so and returns None.
    """
    funcs, stock = list(mod.functions.values()), output.for_ascendc(target)
    try:
        if uses_vmi(*funcs):
            raise ValueError("AscendC has no T.vmi")
        with stock:
            PreLowerSemanticCheck(mod)
            # AscendC honours a scalar cast's rounding and saturation, which the PTO printer would drop.
            mod = mod if output.scalar_regions(funcs) else ExpandCasts()(mod)
            lowered = AscendPassPipelineBody(mod, stock)
        blocks = (block for func in lowered.functions.values() for block in tir.nodes(func, tvm.tirx.SBlock))
        stores = (s for b in blocks if b.name_hint == tir.SIMD for s in tir.nodes(b, tvm.tirx.BufferStore))
        if config.current().output == "auto" and any(store.buffer.scope() in tir.UB_SCOPES for store in stores):
            raise ValueError("a region stays scalar")
    except (ValueError, tvm.error.InternalError) as error:
        if config.current().output == "ascendc":
            with explaining_failure(output.Choice(stock, *output.ASKED_FOR), funcs):
                raise
        logging.getLogger("tilelang_pto").warning(
            "tilelang_pto: %s: simulating our PTODSL, although a build on this machine takes stock TileLang's "
            "AscendC, where %s",
            _line(funcs),
            str(error).strip(),
        )
        return None
    warn_of_lost_stores(funcs)
    return lowered


def instead_of_refusal(
    error: VectorizeError, choice: output.Choice, backend: str, compiled: Callable[[output.Choice], Any]
) -> Any:
    """A device script that stock TileLang builds keeps working, also if our output lacks something that it uses.

    After PTODSL comes our AscendC, and after that stock TileLang's.
    """
    is_free = config.current().output == "auto" and backend in ("auto", "tvm_ffi", "cython") and output.has_npu()
    if not is_free or choice.is_stock or error.diagnostic.code not in _LIMITS_OF_OUTPUTS:
        raise error
    refused = "our AscendC" if choice.why else "PTODSL"
    why = f"{refused} is refused ({error.diagnostic.span}: {error.diagnostic.message})"
    others = {"our": output.for_our_ascendc, "stock TileLang's": output.for_ascendc}
    for whose, target in list(others.items())[bool(choice.why) :]:
        with contextlib.suppress(VectorizeError):
            kernel = compiled(output.Choice(target(choice.target), why, "change that line"))
            logging.getLogger("tilelang_pto").warning("tilelang_pto: built %s AscendC, because %s", whose, why)
            return kernel
    raise error


@contextlib.contextmanager
def explaining_failure(choice: output.Choice, funcs: list[Any]) -> Iterator[None]:
    """If stock TileLang fails on a kernel that was written for us, say why it was given the kernel."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        regions = output.scalar_regions(funcs)
        if isinstance(error, VectorizeError) or not (regions or uses_vmi(*funcs)):
            raise
        diagnostic = Diagnostic(
            "error",
            "stock-ascendc",
            _line(funcs, regions[0] if len(regions) == 1 else None),
            f"stock TileLang's AscendC, which is used because {choice.why}, cannot compile this kernel",
            cause=str(error).strip(),
            fix=f"our vectorizer and T.vmi need PTODSL: {choice.way_out}",
        )
        raise errors.reworded(error, diagnostic) from None
