"""Kernel files for the command line's tests."""

from pathlib import Path

HEADER = "import tilelang\nimport tilelang.ascend.language as T\n"

KERNEL = """
@T.prim_func
def {name}(X: T.Tensor((128,), "{dtype}"), Index: T.Tensor((128,), "int32"), Y: T.Tensor((128,), "{dtype}")):
    with T.Kernel(1):
        x = T.alloc_shared((128,), "{dtype}")
        index = T.alloc_shared((128,), "int32")
        y = T.alloc_shared((128,), "{dtype}")
        T.copy(X, x)
        T.copy(Index, index)
        with T.SimdVF():
            for i in T.Parallel(128):
                {statement}
        T.copy(y, Y)
"""

FACTORY = """
{decorator}
def make(n, factor=3.0):
    @T.prim_func
    def scale(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            T.copy(X, x)
            with T.SimdVF():
                for i in T.Parallel(n):
                    x[i] = x[i] * factor
            T.copy(x, Y)

    return scale
"""

PTODSL = """from ptodsl import pto


@pto.jit(kernel_kind="vector", mode="explicit")
def triple(Source: pto.ptr(pto.f32, "gm"), Result: pto.ptr(pto.f32, "gm"), *, FENCED: pto.const_expr = True):
    ub = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    start = pto.get_block_idx() * 64
    pto.mte_gm_ub(pto.addptr(Source, start), ub, 0, 256, nburst=(1, 256, 256))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)
    with pto.vecscope():
        every = pto.vmi.create_mask(64, size=64)
        x = pto.vmi.vload(ub, 0, size=64)
        pto.vmi.vstore(pto.vmi.vadd(x, x, every), ub, 64, every)
        if FENCED:
            pto.mem_bar("VST_VLD")
        pto.vmi.vstore(pto.vmi.vadd(pto.vmi.vload(ub, 64, size=64), x, every), ub, 128, every)
    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_ub_gm(pto.addptr(ub, 128), pto.addptr(Result, start), 256, nburst=(1, 256, 256))
"""


def kernel(statement="y[i] = x[index[i]] * 2", name="gather", dtype="float32"):
    return KERNEL.format(statement=statement, name=name, dtype=dtype)


def factory(decorator=""):
    return FACTORY.format(decorator=decorator)


def save(text, name="k.py"):
    """Write a file into the current folder. TileLang text gets its imports."""
    Path(name).write_text(text if "ptodsl" in text else HEADER + text, encoding="utf-8")
    return name
