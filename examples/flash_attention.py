"""Flash attention: two products on the cube, and between them a softmax written as plain scalar loops.

Each block takes 128 queries through the keys, 128 at a time. Each of its two vector cores has 64 of those queries.
"""

import ml_dtypes
import numpy as np
import tilelang
import tilelang.ascend.language as T
from tilelang.layout import make_ascend_compact_nz_layout

import tilelang_pto  # noqa: F401

TILE = 128
#: The widest head whose tiles fit the cube's memories and UB. A wider one is taken in several parts.
WIDEST_PART = 128


def flash_attention(length, head, causal=True, overlap=False):
    """Attention over `length` positions, a multiple of 128, with a head size that is any multiple of 16.

    With `overlap` the tiles have two buffers, so the cube and the vector cores work at once. It compiles more slowly.
    """
    if length % TILE or head % 16:
        raise ValueError(f"length must be a multiple of {TILE} and head of 16, not {length} and {head}")
    rows, scale = TILE // 2, head**-0.5
    width = max(size for size in range(16, WIDEST_PART + 1, 16) if head % size == 0)
    parts = head // width

    @T.macro
    def multiply(a, b, left, right, product, clear):
        T.copy(a, left)
        T.copy(b, right)
        T.gemm(left, right, product, transpose_B=True, clear_accum=clear)

    @T.macro
    def softmax(scores, weights, peak, total, decay):
        """Turn a tile of scores into weights, and update each row's running maximum and sum."""
        exact = T.alloc_fragment((rows, TILE), "float32")
        highest = T.alloc_fragment((rows,), "float32")
        added = T.alloc_fragment((rows,), "float32")
        T.reduce_max(scores, highest, dim=1)
        for i in T.Parallel(rows):
            new_peak = T.max(peak[i], highest[i] * scale)
            decay[i] = T.exp(peak[i] - new_peak)
            peak[i] = new_peak
        for i, j in T.Parallel(rows, TILE):
            exact[i, j] = T.exp(scores[i, j] * scale - peak[i])
            weights[i, j] = T.cast(exact[i, j], "bfloat16")
        T.reduce_sum(exact, added, dim=1)
        for i in T.Parallel(rows):
            total[i] = total[i] * decay[i] + added[i]

    @T.prim_func
    def attention(
        Q: T.Tensor((length, head), "bfloat16"),
        K: T.Tensor((length, head), "bfloat16"),
        V: T.Tensor((length, head), "bfloat16"),
        Out: T.Tensor((length, head), "float32"),
    ):
        with T.MixedKernel(length // TILE * parts) as (block, core):
            tile, column = block // parts, block % parts * width
            q, k = T.alloc_l1((TILE, width), "bfloat16"), T.alloc_l1((TILE, width), "bfloat16")
            p, v = T.alloc_l1((TILE, TILE), "bfloat16"), T.alloc_l1((width, TILE), "bfloat16")
            q_left, k_right = T.alloc_l0a((TILE, width), "bfloat16"), T.alloc_l0b((TILE, width), "bfloat16")
            p_left, v_right = T.alloc_l0a((TILE, TILE), "bfloat16"), T.alloc_l0b((width, TILE), "bfloat16")
            qk, pv = T.alloc_l0c((TILE, TILE), "float32"), T.alloc_l0c((TILE, width), "float32")

            scores = T.alloc_shared((rows, TILE), "float32")
            # In the cube's layout already, with a spare row that keeps its panels in different banks of UB.
            weights = T.alloc_shared((rows + 1, TILE), "bfloat16")
            T.annotate_layout({weights: make_ascend_compact_nz_layout(weights)})
            update, out = T.alloc_shared((rows, width), "float32"), T.alloc_shared((rows, width), "float32")
            peak, total = T.alloc_shared((rows,), "float32"), T.alloc_shared((rows,), "float32")
            decay = T.alloc_shared((rows,), "float32")

            if overlap:
                T.annotate_buffer_versions(dict.fromkeys([k, v, p, qk, pv, scores, weights, update, decay], 2))

            with T.SimdVF():
                T.fill(peak, -T.infinity("float32"))
                T.clear(total)
                T.clear(out)
            if parts == 1:
                T.copy(Q[tile * TILE, 0], q)

            steps = tile + 1 if causal else length // TILE
            for step in T.Pipelined(steps, num_stages=2, annotations={"enable_offset": overlap}):
                if parts == 1:
                    T.copy(K[step * TILE, 0], k)
                    multiply(q, k, q_left, k_right, qk, True)
                else:
                    for part in T.serial(parts):
                        T.copy(Q[tile * TILE, part * width], q)
                        T.copy(K[step * TILE, part * width], k)
                        multiply(q, k, q_left, k_right, qk, part == 0)
                T.dual_copy(qk, scores)

                if causal and step == tile:
                    with T.SimdVF():
                        for i, j in T.Parallel(rows, TILE):
                            if j > core * rows + i:
                                scores[i, j] = -T.infinity("float32")
                with T.SimdVF():
                    softmax(scores, weights, peak, total, decay)
                T.dual_copy(weights[:rows, :], p)

                T.copy(V[step * TILE : (step + 1) * TILE, column : column + width], v, transpose=True)
                multiply(p, v, p_left, v_right, pv, True)
                T.dual_copy(pv, update)
                with T.SimdVF():
                    for i, j in T.Parallel(rows, width):
                        out[i, j] = out[i, j] * decay[i] + update[i, j]

            with T.SimdVF():
                for i in T.Parallel(rows):
                    total[i] = 1 / total[i]
                for i, j in T.Parallel(rows, width):
                    out[i, j] *= total[i]
            T.dual_copy(out, Out[tile * TILE : (tile + 1) * TILE, column : column + width])

    return attention


def inputs(length, head):
    return np.random.default_rng(0).standard_normal((3, length, head)).astype(ml_dtypes.bfloat16)


def expected(q, k, v, causal=True):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    scores = q @ k.T / np.sqrt(q.shape[1])
    weights = np.exp(np.where(np.tri(len(q), dtype=bool) | (not causal), scores, -np.inf))
    return weights / weights.sum(axis=1, keepdims=True) @ v


def main(length=384, head=80):
    kernel = tilelang.compile(flash_attention(length, head), out_idx=[-1], target="ascend", execution_backend="sim")
    q, k, v = inputs(length, head)
    result = kernel(q, k, v)
    # The weights go through bfloat16, which keeps 8 bits.
    np.testing.assert_allclose(result, expected(q, k, v), atol=1e-2)
    error = np.abs(result - expected(q, k, v)).max()
    print(f"Causal attention at {length} x {head} matches NumPy; the largest difference is {error:.1e}.")


if __name__ == "__main__":
    main()
