"""An oracle that we did not write: stock TileLang's own vector code, run in our simulator."""

import importlib
from unittest import mock

import ml_dtypes
import numpy as np
import tilelang
from tilelang import tvm
from tilelang.backend.module import create_backend_context

import tilelang_pto
from tilelang_pto.interpreter import numerics
from tilelang_pto.plugin import Build

_lower = importlib.import_module("tilelang.engine.lower")

ROUTES = {"vmi": "pto", "simd": "asc"}
"""The target whose passes make each kind of vector code. The PTO printer prints both kinds."""


def build(func, route):
    """Stock's code for `func`, or None if stock refuses the kernel or leaves a loop of it scalar."""
    with tilelang_pto.disabled(), tvm.transform.PassContext(opt_level=3):
        context = create_backend_context(ROUTES[route])
        try:
            with context.target:
                host, device, *_ = _lower.lower_to_host_device_ir(func, context)
                printed = _lower.device_codegen_without_compile(device, create_backend_context("pto"))
        except (tvm.TVMError, ValueError):
            return None
    return Build(func, printed.inspect_source(), host, device) if f"{route}." in device.script() else None


def run(built, *arguments):
    """Stock places no barriers within a region, so its statements run in order and its hazards do not count."""
    built.run(built.signature.bind(arguments), hazards="list")


def _flushed(x):
    return np.where(np.abs(x) < ml_dtypes.finfo(x.dtype).smallest_normal, np.copysign(np.zeros_like(x), x), x)


def with_known_faults(func, *arguments):
    """Run the reference with stock's two departures from IEEE arithmetic, and no other.

    Its simplifier treats floats as real numbers, so `x - x` is 0 for a NaN. Its division flushes subnormals.
    """
    apply = numerics.apply

    def flushing(name, dtype, *operands):
        if name == "Div" and numerics.is_float(dtype):
            return _flushed(apply(name, dtype, *map(_flushed, operands)))
        return apply(name, dtype, *operands)

    simplified = tilelang.transform.Simplify()(tvm.IRModule({"main": func}))["main"]
    with mock.patch.object(numerics, "apply", flushing):
        tilelang_pto.reference(simplified, *arguments)
