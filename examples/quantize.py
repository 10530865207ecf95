"""A per-token quantizer: bfloat16 to float8, with a power-of-two scale for each 32 values. docs/tuning.md tunes it."""

import numpy as np
import tilelang.ascend.language as T

import tilelang_pto


def quantize(rows=1, stages=1, cores=8, tokens=8192, hidden=2048):
    """Each of `cores` blocks takes `rows` tokens at a time, with `stages` buffers for each tile."""
    if tokens % (rows * cores) or hidden % 1024:
        raise ValueError(f"tokens must be a multiple of rows * cores and hidden of 1024, not {tokens} and {hidden}")
    groups = hidden // 32

    @T.prim_func
    def kernel(
        X: T.Tensor((tokens, hidden), "bfloat16"),
        Q: T.Tensor((tokens, hidden), "float8_e4m3fn"),
        SF: T.Tensor((tokens, groups), "uint8"),
    ):
        with T.Kernel(cores) as core:
            x = T.alloc_shared((rows, hidden), "bfloat16")
            q = T.alloc_shared((rows, hidden), "float8_e4m3fn")
            sf = T.alloc_shared((rows, groups), "uint8")
            T.annotate_buffer_versions({x: stages, q: stages, sf: stages})
            for step in T.Pipelined(tokens // rows // cores, num_stages=stages):
                first = (step * cores + core) * rows
                T.copy(X[first, 0], x)
                with T.SimdVF():
                    amax = T.alloc_fragment((rows, groups), "float32")
                    factor = T.alloc_fragment((rows, groups), "float32")
                    T.reduce_absmax(T.reshape(x, (rows, groups, 32)), amax, dim=2)
                    for i, g in T.Parallel(rows, groups):
                        # Any fraction carries into the exponent, which rounds the scale up to a power of two.
                        e = (T.reinterpret(T.max(amax[i, g], 1e-4) / 448, "int32") + 0x7FFFFF) >> 23
                        sf[i, g] = T.cast(e, "uint8")
                        factor[i, g] = T.reinterpret((254 - e) << 23, "float32")
                    for i, j in T.Parallel(rows, hidden):
                        q[i, j] = T.cast(x[i, j] * factor[i, j // 32], "float8_e4m3fn")
                T.copy(q, Q[first, 0])
                T.copy(sf, SF[first, 0])

    return kernel


if __name__ == "__main__":
    import ml_dtypes

    x = np.random.default_rng(0).standard_normal((32, 1024)).astype(ml_dtypes.bfloat16)
    q, sf = np.empty(x.shape, ml_dtypes.float8_e4m3fn), np.empty((32, 32), np.uint8)
    report = tilelang_pto.simulate(quantize(4, 2, 2, *x.shape), x, q, sf, timing=True)
    restored = q.astype(np.float32) * np.exp2(sf.astype(np.float32) - 127).repeat(32, axis=1)
    np.testing.assert_allclose(restored, x.astype(np.float32), rtol=1 / 16, atol=1e-4)
    print(f"right to float8's precision, in {report.kernel_us:.1f} modelled microseconds")
