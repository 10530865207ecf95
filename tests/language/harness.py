"""Turns the body of a kernel into a test: the simulated vector code must agree with the reference interpreter.

A body takes one UB buffer for each array, then one scalar parameter for each NumPy scalar. Every buffer is copied in
and out and compared whole, so a store that spoils its neighbours fails the test.
"""

import inspect
import zlib
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
import tilelang.ascend.language as T
from tvm.script.ir_builder import IRBuilder

import tilelang_pto
from tests.cases import LANES
from tests.cases.equality import assert_same
from tilelang_pto import config

FLOATS = ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
INTEGERS = ("int32", "uint32", "int16", "uint16", "int8", "uint8")
_PHYSICAL = {"vload": ("vlds", "vldsx2"), "vstore": ("vsts", "vstsx2", "vsstb"), "vgather": ("vgather2",)}
_SPARE = np.zeros(8, np.int32)


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def ints(shape, low=-100, high=100, dtype="int32"):
    seed = zlib.crc32(repr((shape, low, high, dtype)).encode())
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def floats(shape, span=8, dtype="float32"):
    """Multiples of 1/8, whose short sums and products are exact in any order."""
    return (ints(shape, -8 * span, 8 * span + 1) / 8).astype(dtype)


def blank(shape, dtype="float32"):
    return np.full(shape, 7).astype(dtype)


def shuffled(count):
    return np.random.default_rng(count).permutation(count).astype(np.int32)


def edge_values(dtype, count):
    """`count` values of `dtype`: its limits, zeros, infinities and NaN, rounding ties, then random bit patterns."""
    dtype = np.dtype(dtype)
    if dtype == np.bool_:
        return ints(count, 0, 2, "bool")
    powers = [sign * 2**bit + step for bit in (0, 7, 8, 15, 16, 24, 31) for sign in (1, -1) for step in (-1, 0, 1)]
    if is_float(dtype):
        info = ml_dtypes.finfo(dtype)
        limits = [info.max, info.min, info.smallest_subnormal, np.inf, -np.inf, np.nan, -0.0]
        powers += [*limits, 0.5, -0.5, 1.5, 2.5, -2.75, 464, 65520, 3e9, 2**32]
    values = ints(count * dtype.itemsize, 0, 256, "uint8").view(dtype)
    with np.errstate(all="ignore"):
        values[: len(powers)] = np.array(powers, np.float64 if is_float(dtype) else np.int64).astype(dtype)
    return values


def kernel(body, *values, lanes=64, in_region=True):
    """The PrimFunc around `body`, and its arguments. Without `in_region` the body opens its own regions."""
    arrays = [value.copy() for value in values if isinstance(value, np.ndarray)]
    scalars = list(values[len(arrays) :])
    used, given = len(arrays), len(scalars)
    arrays += [_SPARE.copy() for _ in range(4 - used)]
    scalars += [np.int32(0)] * (2 - given)
    (sa, ta), (sb, tb), (sc, tc), (sd, td) = ((array.shape, array.dtype.name) for array in arrays)
    tm, tn = (T.dtype(scalar.dtype.name) for scalar in scalars)
    macro = T.macro(body)

    def staged(tensors):
        pairs = zip(inspect.signature(body).parameters, tensors[:used], strict=False)
        buffers = [IRBuilder.name(name, T.alloc_shared(tensor.shape, tensor.dtype)) for name, tensor in pairs]
        copy(tensors, buffers)
        return buffers

    def copy(sources, targets):
        for source, target in zip(sources, targets, strict=False):
            T.evaluate(T.copy(source, target))

    @T.prim_func
    def main(A: T.Tensor(sa, ta), B: T.Tensor(sb, tb), C: T.Tensor(sc, tc), D: T.Tensor(sd, td), m: tm, n: tn):
        with T.Kernel(1):
            buffers = staged((A, B, C, D))
            if in_region:
                with T.SimdVF(lanes=lanes):
                    macro(*buffers, *(m, n)[:given])
            else:
                macro(*buffers, *(m, n)[:given])
            copy(buffers, (A, B, C, D))

    return main, [*arrays, *(scalar.item() for scalar in scalars)]


def as_vmi_counts(counts):
    """Under `--output ascendc`, the physical accesses also count as the VMI ones that they come from."""
    if config.current().output != "ascendc":
        return counts
    return counts + Counter({name: sum(counts[op] for op in physical) for name, physical in _PHYSICAL.items()})


def compare(func, args, rtol=0.0, indexed=False, scalar=False):
    """Run `func` both ways. Unless allowed, it must use no gather or scatter, and no scalar store."""
    expected = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    tilelang_pto.reference(func, *expected)
    report = tilelang_pto.simulate(func, *args)
    for got, wanted in zip(args, expected, strict=True):
        if isinstance(got, np.ndarray):
            assert_same(got, wanted, rtol)
    counts = report.op_counts = as_vmi_counts(report.op_counts)
    assert counts["vstore"] + counts["vscatter"] > 0
    assert indexed or counts["vgather"] + counts["vscatter"] == 0
    assert scalar or counts["store"] == 0
    return report


def check(body, *values, lanes=None, in_region=True, **allowed):
    """Compare `body` on `values`. Bodies take turns, by name, at the three lane counts."""
    lanes = lanes or LANES[zlib.crc32(body.__name__.encode()) % len(LANES)]
    return compare(*kernel(body, *values, lanes=lanes, in_region=in_region), **allowed)


def agrees(*values, stores=None, **settings):
    """Decorates a body to make it a test. `stores` bounds the vector stores that run, to rule out one-lane code."""

    def decorate(body):
        def test():
            counts = check(body, *values, **settings).op_counts
            assert stores is None or counts["vstore"] + counts["vscatter"] <= stores

        return test

    return decorate


def assert_refused(func, code, *words):
    """`func` is refused on the line that ends in `# refused`, with `words` in the message or the cause."""
    with pytest.raises(tilelang_pto.VectorizeError) as caught:
        tilelang_pto.emit(func)
    found = caught.value.diagnostic
    assert found.code == code, str(found)
    assert found.span.text.endswith("# refused"), str(found)
    assert all(word in f"{found.message} {found.cause}" for word in words), str(found)
    assert found.cause and found.fix and f"{found.span.path}:{found.span.line}" in str(caught.value)


def refused(code, *values, words=(), in_region=True):
    """Decorates a body to make it a test of its refusal."""
    return lambda body: lambda: assert_refused(kernel(body, *values, in_region=in_region)[0], code, *words)
