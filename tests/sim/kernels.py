"""Small PTODSL kernels for the simulator's tests."""

import textwrap

import numpy as np

from tilelang_pto import isa, sim

OUT = 8192


def kernel(body, params="", options=""):
    """A kernel with `body`, in which `at(address, dtype)` is a UB pointer and `flag(a, b)` a set and its wait."""
    return f"""\
import tilelang.contrib.ptodsl as tl
from ptodsl import pto, scalar
v = pto.vmi
def at(address, dtype=pto.f32): return pto.castptr(pto.const(address, dtype=pto.i64), pto.ptr(dtype, "ub"))
def flag(a, b): pto.set_flag(a, b, event_id=0); pto.wait_flag(a, b, event_id=0)
def copy_in(source, to, n): pto.mte_gm_ub(source, to, 0, n, nburst=(1, n, n))
def copy_out(source, to, n): pto.mte_ub_gm(source, to, n, nburst=(1, n, n))
@pto.jit(name="k", kernel_kind="vector", target="a5", mode="explicit"{options})
def k({params}):
{textwrap.indent(textwrap.dedent(body).strip(), "    ")}
"""


def scoped(body, x, y, *, dtype="f32", out_dtype=None, scope="with pto.vecscope():"):
    """Each core copies its row of `x` to `x` in UB, runs `body` in a vector function, and copies `y` out."""
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    x_bytes, y_bytes = x.shape[-1] * x.itemsize, y.shape[-1] * y.itemsize
    return kernel(
        f"""
core = pto.cast(pto.get_block_idx(), pto.si32)
x, y, t = at(0, pto.{dtype}), at({OUT}, pto.{out_dtype or dtype}), at({2 * OUT}, pto.{dtype})
copy_in(X + core * {x_bytes}, at(0, pto.ui8), {x_bytes})
flag("MTE2", "V")
{scope}
    full = v.create_mask(64, size=64)
{body}
flag("V", "MTE3")
copy_out(at({OUT}, pto.ui8), Y + core * {y_bytes}, {y_bytes})
""",
        'X: pto.ptr(pto.ui8, "gm"), Y: pto.ptr(pto.ui8, "gm")',
    )


def simulate(body, x=None, n=64, *, dtype="f32", out_dtype=None, scope="with pto.vecscope():", **settings):
    """Run `scoped` on a core for each row of `x`. Returns `n` elements of `y` for each, and the report."""
    x = np.asarray(np.arange(512) if x is None else x).astype(isa.lane_dtype(dtype))
    y = np.zeros((*x.shape[:-1], n), isa.lane_dtype(out_dtype or dtype))
    text = scoped(body, x, y, dtype=dtype, out_dtype=out_dtype, scope=scope)
    return y, sim.run_source(text, {"X": x, "Y": y}, grid=len(x) if x.ndim > 1 else 1, **settings)


def run(*args, **kwargs):
    return simulate(*args, **kwargs)[0]


def scalar_results(body, count=1, dtype="si32", grid=1, options="", **scalars):
    """Run scalar code that stores into `Y`. The keywords are si32 parameters."""
    y = np.zeros(count, isa.scalar_dtype(dtype))
    params = ", ".join([f'Y: pto.ptr(pto.{dtype}, "gm")', *(f"{name}: pto.si32" for name in scalars)])
    sim.run_source(kernel(body, params, options), {"Y": y, **scalars}, grid)
    return y.tolist()
