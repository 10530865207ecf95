"""What tile operations take, what they refuse, and the lines that they leave behind."""

import numpy as np
import pytest
import tilelang.ascend.language as T

from tilelang_pto import VectorizeError, reference, simulate, tile
from tilelang_pto.tile.expand import path_notes


def kernel(call):
    @T.prim_func
    def main(X: T.Tensor((4, 8), "float32"), k: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((4, 8), "float32")
            T.copy(X, x)
            with T.SimdVF():
                call(x=x, k=k, X=X)
            T.copy(x, X)

    return main


def assign(x, index, value):
    x[index] = value


@pytest.mark.parametrize(
    ("call", "meaning"),
    [
        (lambda x, **_: tile.mul(x, x, x), lambda x: assign(x, ..., x * x)),
        (lambda x, **_: tile.sub(x, x, x[0, 3]), lambda x: assign(x, ..., x - x[0, 3])),
        (lambda x, **_: tile.add(x[1:, :], x[1:, :], x[0, :]), lambda x: assign(x, np.s_[1:], x[1:] + x[0])),
        (lambda x, k, **_: tile.add(x[k, :], x[2, :], k), lambda x: assign(x, 1, x[2] + 1)),
        (lambda x, k, **_: tile.fill(x[0, : k + 2], 5), lambda x: assign(x, np.s_[0, :3], 5)),
        (lambda x, **_: tile.cast(x[:, 0], x[0, 4:]), lambda x: assign(x, np.s_[:, 0], x[0, 4:])),
        (lambda x, **_: tile.add(x[3, 7], x[0, 1], 1), lambda x: assign(x, (3, 7), 2)),
        (lambda x, **_: tile.mul(T.reshape(x, (32,))[8:16], x[1, :], 2), lambda x: assign(x, 1, x[1] * 2)),
        (lambda x, k, **_: tile.select(x, k > 1, x, -1), lambda x: assign(x, ..., -1)),
    ],
)
def test_accepted_operands(call, meaning):
    x = np.arange(32, dtype=np.float32).reshape(4, 8)
    expected = x.copy()
    meaning(expected)
    reference(kernel(call), x, 1)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("dtype", "value", "rounded"),
    [("float16", 65510, 65504), ("float16", -65520, -np.inf), ("float8_e4m3fn", 450, 448)],
)
def test_a_constant_past_the_largest_float_is_rounded(dtype, value, rounded):
    def call(x, **_):
        narrow = fragment(dtype)
        tile.fill(narrow, value)
        tile.cast(x, narrow)

    x = np.zeros((4, 8), np.float32)
    simulate(kernel(call), x, 0)
    assert (x == rounded).all()


def fragment(dtype, shape=(4, 8)):
    return T.alloc_fragment(shape, dtype)


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda x, **_: tile.add(x, 1.0, T.float32(2)), "constants"),
        (lambda x, **_: tile.add(x, x, fragment("float16")), "dtype"),
        (lambda x, **_: tile.exp(x, x, bias=fragment("float16")), "dtype"),
        (lambda **_: tile.exp(fragment("int32"), fragment("int32")), "dtype"),
        (lambda **_: tile.fill(fragment("int32"), 0.5), "dtype"),
        (lambda **_: tile.fill(fragment("uint8"), 256), "dtype"),
        (lambda x, **_: tile.select(x, x, x, 0), "dtype"),
        (lambda x, **_: tile.add(x, x, fragment("float32", (4,))), "shape"),
        (lambda x, **_: tile.add(x[0, :], fragment("float32"), 1), "shape"),
        (lambda x, **_: tile.add(x[:, 1:], x[:, :7], 1), "overlap"),
        (lambda x, **_: tile.add(x, x, x[0, :]), "overlap"),
        (lambda x, k, **_: tile.add(x[0, k : k + 4], x[0, :4], 1), "overlap"),
        (lambda x, **_: tile.cast(x, T.view(x, (4, 16), "float16")[:, :8]), "overlap"),
        (lambda x, **_: tile.zero(x[2:5, :]), "bounds"),
        (lambda x, X, **_: tile.cast(x, X), "global"),
        (lambda x, **_: tile.add(1.0, x, x), "operand"),
        (lambda x, **_: tile.add(x, x, None), "operand"),
    ],
)
def test_refusals_have_the_line(call, code, caplog):
    with pytest.raises(VectorizeError) as error:
        kernel(call)
    diagnostic = error.value.diagnostic
    assert diagnostic.code == f"tile-{code}"
    assert diagnostic.span.path == __file__ and "call(x=x" in diagnostic.span.text
    assert not caplog.records


def test_outside_a_region():
    with pytest.raises(VectorizeError, match=r"tile.zero\(x\)\n.*vector function"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                x = T.alloc_shared((8,), "float32")
                tile.zero(x)


def test_each_operation_notes_its_path_at_its_line():
    @T.prim_func
    def main():
        with T.Kernel(1):
            x = T.alloc_shared((2, 64), "float32")
            with T.SimdVF():
                f = T.alloc_fragment((64,), "float32")
                row = x[1, :]
                tile.zero(x)
                tile.exp(f, row, scale=2)
                tile.mul(f, f, f)

    assert [(note.span.text.strip(), note.message) for note in path_notes(main)] == [
        ("tile.zero(x)", "tile.zero takes the UB path: UB <- scalar"),
        ("tile.exp(f, row, scale=2)", "tile.exp takes the mixed path: fragment <- UB, scalar"),
        ("tile.mul(f, f, f)", "tile.mul takes the register path: fragment <- fragment, fragment"),
    ]
