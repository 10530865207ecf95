"""Every tile operation, on each storage and float type, on odd shapes and offset slices."""

import ml_dtypes
import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto
from tilelang_pto import tile

ROWS, COLUMNS, PITCH = 3, 75, 96
WINDOW = (slice(1, 1 + ROWS), slice(5, 5 + COLUMNS))

UNARY = {
    "reciprocal": lambda x: 1 / x,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: x**-0.5,
    "exp": np.exp,
    "exp2": np.exp2,
    "log2": np.log2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fdiv": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def operation_pairs():
    """(tile call, NumPy meaning) over a tile `a`, a tile `b`, a row `r`, a column `c` and a mask `m`."""
    for name, meaning in UNARY.items():
        op = getattr(tile, name)
        yield (lambda d, a, b, r, c, m, op=op: op(d, a)), (lambda a, b, r, c, m, f=meaning: f(a))
    for name, meaning in BINARY.items():
        op = getattr(tile, name)
        yield (lambda d, a, b, r, c, m, op=op: op(d, a, b)), (lambda a, b, r, c, m, f=meaning: f(a, b))
    yield (lambda d, a, b, r, c, m: tile.exp(d, a, bias=c, scale=-0.3)), (lambda a, b, r, c, m: np.exp(c - 0.3 * a))
    yield (lambda d, a, b, r, c, m: tile.rsqrt(d, a, 0.1, r)), (lambda a, b, r, c, m: (a * r + 0.1) ** -0.5)
    yield (lambda d, a, b, r, c, m: tile.sub(d, 8, r)), (lambda a, b, r, c, m: 8 - r)
    yield (lambda d, a, b, r, c, m: tile.fdiv(d, c, r)), (lambda a, b, r, c, m: c / r)
    yield (lambda d, a, b, r, c, m: tile.zero(d)), (lambda a, b, r, c, m: 0)
    yield (lambda d, a, b, r, c, m: tile.fill(d, -2.5)), (lambda a, b, r, c, m: -2.5)
    yield (lambda d, a, b, r, c, m: tile.cast(d, m)), (lambda a, b, r, c, m: m)
    yield (lambda d, a, b, r, c, m: tile.fma(d, a, r, b)), (lambda a, b, r, c, m: a * r + b)
    yield (lambda d, a, b, r, c, m: tile.select(d, m, a, 0.5)), (lambda a, b, r, c, m: np.where(m, a, 0.5))


PAIRS = list(operation_pairs())


def all_operations(dtype, storage, region):
    """Each operation writes a window of its own plane of Y, directly or through a fragment."""
    shape, planes = (ROWS + 1, PITCH), (len(PAIRS), ROWS + 1, PITCH)

    def fragment_of(source, extents, kind=dtype):
        fragment = T.alloc_fragment(extents, kind)
        tile.cast(fragment, source)
        return fragment

    def body(y, x, m):
        operands = [x[(0, *WINDOW)], x[(1, *WINDOW)], x[1, 0, 2 : 2 + COLUMNS], x[0, 1:, 3:4], m[WINDOW]]
        if storage != "UB":
            operands[0] = fragment_of(operands[0], (ROWS, COLUMNS))
        if storage == "fragment":
            operands[1:] = [
                fragment_of(operands[1], (ROWS, COLUMNS)),
                fragment_of(operands[2], (COLUMNS,)),
                fragment_of(operands[3], (ROWS, 1)),
                fragment_of(operands[4], (ROWS, COLUMNS), "int32"),
            ]
        for plane, (call, _) in enumerate(PAIRS):
            window = y[(plane, *WINDOW)]
            result = T.alloc_fragment((ROWS, COLUMNS), dtype) if storage == "fragment" else window
            call(result, *operands)
            if storage == "fragment":
                tile.cast(window, result)

    @T.prim_func
    def main(X: T.Tensor((2, *shape), dtype), M: T.Tensor(shape, "int32"), Y: T.Tensor(planes, dtype)):
        with T.Kernel(1):
            x = T.alloc_shared((2, *shape), dtype)
            m = T.alloc_shared(shape, "int32")
            y = T.alloc_shared(planes, dtype)
            T.copy(X, x)
            T.copy(M, m)
            T.copy(Y, y)
            with region():
                body(y, x, m)
            T.copy(y, Y)

    return main


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("storage", ["UB", "fragment", "mixed"])
@pytest.mark.parametrize(
    ("runner", "region"),
    [("reference", T.SimdVF), ("simulate", T.SimdVF), ("simulate", lambda: T.SimtVF(threads=256))],
    ids=["reference", "simd", "simt"],
)
def test_every_operation(runner, region, storage, dtype):
    rng = np.random.default_rng(1)
    x = rng.uniform(0.25, 3, (2, ROWS + 1, PITCH)).astype(dtype)
    m = rng.integers(0, 3, (ROWS + 1, PITCH)).astype(np.int32)
    y = np.full((len(PAIRS), ROWS + 1, PITCH), 9, dtype)
    expected, wide = y.astype(np.float64), x.astype(np.float64)
    operands = (wide[0][WINDOW], wide[1][WINDOW], wide[1, 0, 2 : 2 + COLUMNS], wide[0, 1:, 3:4], m[WINDOW])
    for plane, (_, meaning) in zip(expected, PAIRS, strict=True):
        plane[WINDOW] = meaning(*operands)
    getattr(tilelang_pto, runner)(all_operations(dtype, storage, region), x, m, y)
    ulps = 4 if dtype == "float32" else 1
    np.testing.assert_allclose(y.astype(np.float64), expected, rtol=ulps * float(ml_dtypes.finfo(dtype).eps))


def chain_kernel(form):
    @T.prim_func
    def main(X: T.Tensor((8, 200), "float32"), W: T.Tensor((200,), "float32"), Y: T.Tensor((8, 200), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((8, 200), "float32")
            w = T.alloc_shared((200,), "float32")
            y = T.alloc_shared((8, 200), "float32")
            T.copy(X, x)
            T.copy(W, w)
            with T.SimdVF(lanes=64):
                if form == "loop":
                    for i, j in T.Parallel(8, 200):
                        y[i, j] = T.max(T.exp(x[i, j] * 0.5 + w[j]) * x[i, j], -1.0) + w[j]
                else:
                    t = T.alloc_fragment((8, 200), "float32") if form == "fragment" else y
                    tile.exp(t, x, bias=w, scale=0.5)
                    tile.mul(t, t, x)
                    tile.maximum(t, t, -1.0)
                    tile.add(y, t, w)
            T.copy(y, Y)

    return main


@pytest.mark.parametrize("storage", ["fragment", "UB"])
def test_a_chain_costs_no_more_than_one_loop(storage):
    rng = np.random.default_rng(2)
    x, w = rng.standard_normal((8, 200), np.float32), rng.standard_normal(200, np.float32)
    outputs = np.zeros((2, 8, 200), np.float32)
    chain = tilelang_pto.simulate(chain_kernel(storage), x, w, outputs[0], timing=True)
    loop = tilelang_pto.simulate(chain_kernel("loop"), x, w, outputs[1], timing=True)
    np.testing.assert_array_equal(*outputs)
    assert chain.vf_cycles <= loop.vf_cycles
    assert chain.ub_bytes_read <= loop.ub_bytes_read
    assert chain.op_counts["vstore"] == loop.op_counts["vstore"]
    assert not chain.op_counts.get("mem_bar")
