"""Small PTODSL kernels from one line of text, and their physical instructions."""

import re
import textwrap
from collections import Counter

from tilelang_pto import sim
from tilelang_pto.lower.function import lower
from tilelang_pto.lower.physical import instructions, mnemonic

TEMPLATE = """\
import tilelang.contrib.ptodsl as tl
from ptodsl import pto

@pto.jit(name="k", kernel_kind="vector", target="a5", mode="explicit")
def k(X: pto.ptr(pto.ui8, "gm"), n: pto.i32):
    pto.init_core()
    ub = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.ui8, "ub"))
    out = pto.addptr(ub, 65536)
    pto.mte_gm_ub(X, ub, 0, 65536, nburst=(1, 65536, 65536))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)
    def at(base, t):
        return base if t is pto.ui8 else pto.castptr(base, pto.ptr(t, "ub"))
    def ld(t, offset=0, size={lanes}, **form):
        return pto.vmi.vload(at(ub, t), offset, size=size, **form)
    def st(value, t, mask=None, offset=0, **form):
        pto.vmi.vstore(value, at(out, t), offset, mask, **form)
    def cvt(value, t):
        return pto.vmi.vcvt(value, to_dtype=t)
    def wrap(value, t):
        return pto.vmi.vcvt(value, to_dtype=t, saturate="NOSAT")
    def bits(value, t):
        return pto.vmi.vinterpret_cast(value, to_dtype=t)
    def brc(value, group=None, size={lanes}):
        return pto.vmi.vbrc(value, size=size, group=group)
    def first(count, size={lanes}):
        return pto.vmi.create_mask(count, size=size)
    def iota():
        return bits(pto.vmi.vci(pto.i32(0), size={lanes}), pto.ui32)
    with pto.vecscope():
        m = first(n)
        full = first({lanes})
{body}
"""


def kernel(body, lanes=64):
    """`body` may leave out `pto.` before dtypes and barriers, and `pto.vmi.` before calls."""
    body = re.sub(r"(?<![\w.])(v[a-z]{2,})\(", r"pto.vmi.\1(", textwrap.dedent(body).strip("\n"))
    body = re.sub(r"(?<![\w.\"])(b?f16|f32|f8e4m3|[su]?i(8|16|32)|mem_bar)\b", r"pto.\1", body)
    return TEMPLATE.format(lanes=lanes, body=textwrap.indent(body, " " * 8))


def physical_counts(text):
    """Vector instructions in the code, before register allocation. Constant masks and copies are left out."""
    ops = (mnemonic(op) for scope in sim.trace(text).scopes() for op in instructions(lower(scope)))
    return Counter(op for op in ops if op not in ("pset", "vmov", "pmov") and not op.startswith("scalar"))
