"""Runs many small pieces of `T.simd` code in one kernel, each with its own rows of bytes."""

import dataclasses
import zlib
from collections.abc import Callable

import ml_dtypes
import numpy as np
import tilelang.ascend.language as T

import tilelang_pto

S = T.simd
BYTES = 256
FP4 = "float4_e2m1fn"


def storage(dtype):
    """Two 4-bit floats share a byte."""
    return np.dtype("uint8" if dtype == FP4 else getattr(ml_dtypes, dtype, dtype))


def lanes(dtype):
    return BYTES // storage(dtype).itemsize


def viewed(register, dtype):
    return T.reinterpret(register, f"{dtype}x{lanes(dtype) * (1 + (dtype == FP4))}")


@dataclasses.dataclass
class Memory:
    """Two registers' worth of UB, indexed in elements of `dtype`."""

    buffer: object
    start: int
    dtype: str

    @property
    def bytes(self):
        return dataclasses.replace(self, dtype="uint8")

    def __getitem__(self, index):
        size, each = storage(self.dtype).itemsize, 1 + (self.dtype == FP4)
        view = T.view(self.buffer, (self.buffer.shape[0] // size * each,), self.dtype)
        return view[(self.start // size + index) * each]


@dataclasses.dataclass
class Case:
    """`run` takes the input and output `Memory`. `expected` takes the input array, and gives how the output starts."""

    dtype: str
    run: Callable
    expected: Callable
    data: object = None
    rtol: float = 0


def drawn(name, dtype):
    """Whole numbers or eighths, none of them zero."""
    rng, count = np.random.default_rng(zlib.crc32(name.encode())), 2 * lanes(dtype)
    if storage(dtype).kind in "iu" or "float8" in dtype:
        return rng.integers(1, 120 if "float8" in dtype else 256, 2 * BYTES, np.uint8).view(storage(dtype))
    return (rng.integers(1, 40, count) * rng.choice([-1, 1], count) / 8).astype(storage(dtype))


def active(dtype):
    return np.arange(lanes(dtype)) % 3 == 0


def registers(dtype, compute, expected, data=None, rtol=0):
    """A case whose two functions take two registers and a mask, which has every third lane on, and give a register."""

    def run(x, y):
        result = compute(S.vld(x[0]), S.vld(x[lanes(dtype)]), S.pset(8 * storage(dtype).itemsize, "PAT_M3"))
        T.evaluate(S.vsts(y.bytes[0], viewed(result, "uint8")))

    return Case(dtype, run, lambda x: expected(*np.split(x, 2), active(dtype)), data, rtol)


def zeroing(dtype, compute, expected, **options):
    """As `registers`, but `expected` takes no mask, and its inactive lanes become zero."""

    def masked(a, b, m):
        result = np.asarray(expected(a, b)).astype(a.dtype)
        return np.where(m, result, np.zeros(1, a.dtype))

    return registers(dtype, compute, masked, **options)


def variable(value):
    """A register variable that starts with `value`."""
    register = S.alloc_local(1, str(value.dtype).partition("x")[0])
    T.buffer_store(register, value, [0])
    return register


def run_all(cases):
    """For each case, what it left in its output and what it should have. Also the report."""
    inputs = {
        name: drawn(name, case.dtype) if case.data is None else np.resize(case.data, 2 * lanes(case.dtype))
        for name, case in cases.items()
    }
    inputs = {name: x.astype(storage(cases[name].dtype)) for name, x in inputs.items()}
    source = np.concatenate([x.view(np.uint8) for x in inputs.values()])
    size, out = len(source), np.zeros_like(source)

    def body(x, y, n):
        for k, case in enumerate(cases.values()):
            memories = [Memory(buffer, 2 * BYTES * k, case.dtype) for buffer in (x, y)]
            case.run(*memories, *[n][: case.run.__code__.co_argcount - 2])

    @T.prim_func
    def main(X: T.Tensor((size,), "uint8"), Y: T.Tensor((size,), "uint8"), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((size,), "uint8")
            y = T.alloc_shared((size,), "uint8")
            T.copy(X, x)
            T.copy(Y, y)
            with T.SimdVF():
                body(x, y, n)
            T.copy(y, Y)

    report = tilelang_pto.simulate(main, source, out, 5, timing=True)
    outcomes = {}
    for (name, case), got in zip(cases.items(), np.split(out, len(cases)), strict=True):
        with np.errstate(all="ignore"):
            wanted = np.asarray(case.expected(inputs[name]))
        outcomes[name] = (
            got.view(wanted.dtype),
            np.pad(wanted.view(np.uint8), (0, len(got) - wanted.nbytes)).view(wanted.dtype),
        )
    return outcomes, report
