"""Vector code keeps to what a device's compiler takes: its stack, aligned bases and counted loops."""

import re

import numpy as np
import pytest
import tilelang
import tilelang.ascend.language as T

import tilelang_pto


def kernel(body, lanes=64):
    @T.prim_func
    def main(
        A: T.Tensor((8, 256), "float32"), B: T.Tensor((8, 256), "float32"), Y: T.Tensor((8, 256), "float32"), n: T.int32
    ):
        with T.Kernel(1):
            a = T.alloc_shared((8, 256), "float32")
            b = T.alloc_shared((8, 256), "float32")
            y = T.alloc_shared((8, 256), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.copy(B, y)
            with T.SimdVF(lanes=lanes):
                body(a, b, y, n)
            T.copy(y, Y)

    return main


def run(func, n=0, **settings):
    """The inputs, the result and the source. The simulator refuses code that overflows the stack."""
    a, b, y = np.random.default_rng(0).uniform(0.5, 2, (3, 8, 256)).astype(np.float32)
    compiled = tilelang.compile(func, target="ascend", **settings)
    compiled(a, b, y, n)
    return a, b, y, compiled.get_kernel_source()


def each(formula):
    @T.macro
    def body(a, b, y, n):
        for i, j in T.Parallel(8, 256):
            y[i, j] = formula(a[i, j], b[i, j])

    return body


def test_fewer_lanes_keep_within_the_stack():
    a, b, y, _ = run(kernel(each(lambda x, y: T.pow(x, y) + T.pow(y, x)), lanes=256))
    np.testing.assert_allclose(y, a**b + b**a, rtol=1e-6)


@pytest.mark.parametrize("flags", [[], ["--cce-disable-vf-stack-reserved-ubuf"]])
def test_constants_that_outnumber_the_registers_are_loaded(flags):
    def steps(choose):
        return lambda x, y: sum(choose(x > 0.5 + k / 32, k + 3.0, y) for k in range(36))

    a, b, y, _ = run(kernel(each(steps(T.if_then_else))), compile_flags=flags)
    np.testing.assert_allclose(y, steps(np.where)(a, b), rtol=1e-6)


def test_gathers_and_scatters_start_on_a_block():
    @T.macro
    def body(a, b, y, n):
        for i in T.serial(7):
            for j in T.Parallel(32):
                y[i, 3 + j * 9 % 250 + i % 2] = a[i, 5 + j * j % 240 + i % 3]

    bases = []
    original = tilelang_pto.codegen.select._Selector._indexed

    def recorded(self, ref):
        bases.append(original(self, ref))
        return bases[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tilelang_pto.codegen.select._Selector, "_indexed", recorded)
        a, want, y, _ = run(kernel(body))
    i, j = np.ogrid[:7, :32]
    want[i, 3 + j * 9 % 250 + i % 2] = a[i, 5 + j * j % 240 + i % 3]
    np.testing.assert_array_equal(y, want)
    assert bases and all(ref.aligned for ref, _ in bases)


@pytest.mark.parametrize(
    ("start", "step", "test"),
    [
        (0, 1, lambda k, n: k < n),
        (2, 3, lambda k, n: k <= 20),
        (9, -2, lambda k, n: k > 0),
        (9, -3, lambda k, n: k >= 0),
        (9, 1, lambda k, n: k < 4),
    ],
)
def test_a_while_with_a_known_count_is_counted(start, step, test):
    @T.macro
    def body(a, b, y, n):
        k = T.alloc_var("int32", init=start)
        while test(k, n):
            for j in T.Parallel(256):
                y[0, j] += T.cast(k, "float32")
            k += step
        y[1, 0] = T.cast(k, "float32")

    for n in (-3, 6):
        _, want, y, source = run(kernel(body), n)
        k = start
        while test(k, n):
            want[0] += k
            k += step
        want[1, 0] = k
        np.testing.assert_array_equal(y, want)
        assert not re.search(r"\bwhile\b", source)
