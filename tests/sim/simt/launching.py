"""Wraps a few lines of SIMT code in a kernel."""

import textwrap

import numpy as np

from tilelang_pto import sim

_TYPES = {"float32": "f32", "float16": "f16", "int32": "i32", "uint32": "ui32", "int64": "i64"}


def kernel(body, dtype="f32", prelude=""):
    """`body` sees the global arrays `x` and `y`, and UB as `ub`."""
    return f"""\
import tilelang.contrib.ptodsl as tl
from ptodsl import pto
GM, UB = pto.ptr(pto.{dtype}, "gm"), pto.ptr(pto.{dtype}, "ub")
{textwrap.dedent(prelude)}
@pto.jit(mode="explicit")
def main(x: GM, y: GM):
    ub = pto.castptr(pto.const(0, dtype=pto.i64), UB)
{textwrap.indent(textwrap.dedent(body), "    ")}
"""


def run(body, x, grid=1, prelude="", **settings):
    """Returns `y`, which starts as zeros like `x`, and the report."""
    y = np.zeros_like(x)
    return y, sim.run_source(kernel(body, _TYPES[str(x.dtype)], prelude), {"x": x, "y": y}, grid, **settings)


def threads(body, x, count=None, **settings):
    """Run `body` in one thread for each element of a row of `x`, with one core for each row.

    A thread has its id in `t` and its element in `v`. What it leaves in `v` goes to the result.
    """
    count = count or x.shape[-1]
    lines = f"""\
row = pto.get_block_idx() * {x.shape[-1]}
with pto.simt({count}, 1, 1):
    t = pto.get_tid_x()
    v = pto.load(x, row + t)
{textwrap.indent(textwrap.dedent(body), "    ")}
    pto.store(v, y, row + t)
"""
    return run(lines, x, len(x) if x.ndim == 2 else 1, **settings)[0]


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)
