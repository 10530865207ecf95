"""Whole operators as they appear in models: normalisation, activation, quantisation and routing."""

import numpy as np
import tilelang.ascend.language as T

from tests.cases.common import BF16, FP8, case, pack


@case
def rmsnorm_bfloat16():
    """Four cores stream bfloat16 rows through a two-stage pipeline and accumulate in float32."""
    cores, per_core, n, eps = 4, 3, 1200, 1e-6
    rows = cores * per_core

    @T.prim_func
    def main(X: T.Tensor((rows, n), "bfloat16"), W: T.Tensor((n,), "bfloat16"), Y: T.Tensor((rows, n), "bfloat16")):
        with T.Kernel(cores) as bx:
            x = T.alloc_shared((n,), "bfloat16")
            w = T.alloc_shared((n,), "bfloat16")
            y = T.alloc_shared((n,), "bfloat16")
            T.copy(W, w)
            for t in T.Pipelined(per_core, num_stages=2):
                T.copy(X[t * cores + bx, :], x)
                with T.SimdVF(lanes=64):
                    wide = T.alloc_fragment((n,), "float32")
                    square = T.alloc_fragment((n,), "float32")
                    total = T.alloc_fragment((1,), "float32")
                    for j in T.Parallel(n):
                        wide[j] = T.cast(x[j], "float32")
                        square[j] = wide[j] * wide[j]
                    T.reduce_sum(square, total, dim=0)
                    scale = T.rsqrt(total[0] / n + eps)
                    for j in T.Parallel(n):
                        y[j] = T.cast(wide[j] * scale * T.cast(w[j], "float32"), "bfloat16")
                T.copy(y, Y[t * cores + bx, :])

    rng = np.random.default_rng(601)
    x = rng.standard_normal((rows, n)) * np.logspace(-3, 3, rows)[:, None]
    x[5] = 0
    x, w = x.astype(BF16), rng.uniform(0.5, 1.5, n).astype(BF16)
    v = x.astype(np.float64)
    y = v / np.sqrt((v * v).mean(1, keepdims=True) + eps) * w.astype(np.float64)
    return pack(main, [x, w], [y.astype(BF16)], rtol=2.0**-7, atol=1e-6)


@case
def softmax_rows():
    """Stable softmax over 200 columns, with -inf entries and logits that overflow without the shift."""
    cores, m, n = 2, 5, 200

    @T.prim_func
    def main(X: T.Tensor((cores * m, n), "float32"), Y: T.Tensor((cores * m, n), "float32")):
        with T.Kernel(cores) as bx:
            x = T.alloc_shared((m, n), "float32")
            top = T.alloc_shared((m,), "float32")
            total = T.alloc_shared((m,), "float32")
            T.copy(X[bx * m : (bx + 1) * m, :], x)
            with T.SimdVF(lanes=64):
                T.reduce_max(x, top, dim=1)
                for i, j in T.Parallel(m, n):
                    x[i, j] = T.exp(x[i, j] - top[i])
                T.reduce_sum(x, total, dim=1)
                for i, j in T.Parallel(m, n):
                    x[i, j] = x[i, j] / total[i]
            T.copy(x, Y[bx * m : (bx + 1) * m, :])

    x = np.random.default_rng(602).normal(0, 3, (cores * m, n)).astype(np.float32)
    x[1] += 500
    x[2] -= 500
    x[3, 50:] = -np.inf
    x[7, :-1] = -np.inf
    e = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    return pack(main, [x], [(e / e.sum(1, keepdims=True)).astype(np.float32)], rtol=2e-5, atol=1e-9)


@case
def layernorm_float16():
    """Two-pass LayerNorm on a 2-D float32 fragment, with float16 input, gain, bias and output."""
    cores, m, n, eps = 2, 4, 336, 1e-5

    @T.prim_func
    def main(
        X: T.Tensor((cores * m, n), "float16"),
        Gain: T.Tensor((n,), "float16"),
        Bias: T.Tensor((n,), "float16"),
        Y: T.Tensor((cores * m, n), "float16"),
    ):
        with T.Kernel(cores) as bx:
            x = T.alloc_shared((m, n), "float16")
            gain = T.alloc_shared((n,), "float16")
            bias = T.alloc_shared((n,), "float16")
            y = T.alloc_shared((m, n), "float16")
            T.copy(X[bx * m : (bx + 1) * m, :], x)
            T.copy(Gain, gain)
            T.copy(Bias, bias)
            with T.SimdVF(lanes=128):
                centred = T.alloc_fragment((m, n), "float32")
                square = T.alloc_fragment((m, n), "float32")
                total = T.alloc_fragment((m,), "float32")
                spread = T.alloc_fragment((m,), "float32")
                for i, j in T.Parallel(m, n):
                    centred[i, j] = T.cast(x[i, j], "float32")
                T.reduce_sum(centred, total, dim=1)
                for i, j in T.Parallel(m, n):
                    centred[i, j] = centred[i, j] - total[i] / n
                    square[i, j] = centred[i, j] * centred[i, j]
                T.reduce_sum(square, spread, dim=1)
                for i in T.Parallel(m):
                    spread[i] = T.rsqrt(spread[i] / n + eps)
                for i, j in T.Parallel(m, n):
                    scaled = centred[i, j] * spread[i] * T.cast(gain[j], "float32")
                    y[i, j] = T.cast(scaled + T.cast(bias[j], "float32"), "float16")
            T.copy(y, Y[bx * m : (bx + 1) * m, :])

    rng = np.random.default_rng(603)
    x = (rng.normal(2, 1, (cores * m, n)) * np.logspace(-1, 2.5, cores * m)[:, None]).astype(np.float16)
    gain, bias = rng.uniform(0.5, 2, n).astype(np.float16), rng.normal(0, 1, n).astype(np.float16)
    v = x.astype(np.float64)
    y = (v - v.mean(1, keepdims=True)) / np.sqrt(v.var(1, keepdims=True) + eps) * gain + bias
    return pack(main, [x, gain, bias], [y.astype(np.float16)], rtol=2.0**-10, atol=2e-5)


@case
def swiglu_clamped():
    """Gate and value halves of one bfloat16 row, clamped and combined by a macro, one region per tile."""
    cores, tiles, m, n, limit = 2, 2, 3, 176, 7.0
    rows = cores * tiles * m

    @T.macro
    def silu(v):
        return v / (1.0 + T.exp(-v))

    @T.prim_func
    def main(X: T.Tensor((rows, 2 * n), "bfloat16"), Y: T.Tensor((rows, n), "bfloat16")):
        with T.Kernel(cores) as bx:
            x = T.alloc_shared((m, 2 * n), "bfloat16")
            y = T.alloc_shared((m, n), "bfloat16")
            for t in T.serial(tiles):
                first = (bx * tiles + t) * m
                T.copy(X[first : first + m, :], x)
                with T.SimdVF(lanes=128):
                    for i, j in T.Parallel(m, n):
                        gate = T.min(T.cast(x[i, j], "float32"), limit)
                        value = T.clamp(T.cast(x[i, n + j], "float32"), -limit, limit)
                        y[i, j] = T.cast(silu(gate) * value, "bfloat16")
                T.copy(y, Y[first : first + m, :])

    x = np.random.default_rng(604).normal(0, 4, (rows, 2 * n)).astype(BF16)
    v = x.astype(np.float64)
    gate, value = np.minimum(v[:, :n], limit), np.clip(v[:, n:], -limit, limit)
    return pack(main, [x], [(gate / (1 + np.exp(-gate)) * value).astype(BF16)], rtol=2.0**-7, atol=1e-6)


@case
def per_token_fp8():
    """A power-of-two scale is built from the exponent bits of each row's peak, so the fp8 codes are exact."""
    cores, m, n = 2, 8, 224

    @T.prim_func
    def main(
        X: T.Tensor((cores * m, n), "bfloat16"),
        Q: T.Tensor((cores * m, n), "float8_e4m3fn"),
        Scale: T.Tensor((cores * m,), "float32"),
    ):
        with T.Kernel(cores) as bx:
            x = T.alloc_shared((m, n), "bfloat16")
            q = T.alloc_shared((m, n), "float8_e4m3fn")
            scale = T.alloc_shared((m,), "float32")
            T.copy(X[bx * m : (bx + 1) * m, :], x)
            with T.SimdVF(lanes=64):
                wide = T.alloc_fragment((m, n), "float32")
                peak = T.alloc_fragment((m,), "float32")
                inverse = T.alloc_fragment((m,), "float32")
                for i, j in T.Parallel(m, n):
                    wide[i, j] = T.cast(x[i, j], "float32")
                T.reduce_absmax(wide, peak, dim=1)
                for i in T.Parallel(m):
                    biased = (T.reinterpret(T.max(peak[i], 2.0**-20), "int32") >> 23) - 7
                    scale[i] = T.reinterpret(biased << 23, "float32")
                    inverse[i] = T.reinterpret((254 - biased) << 23, "float32")
                for i, j in T.Parallel(m, n):
                    q[i, j] = T.cast(wide[i, j] * inverse[i], "float8_e4m3fn")
            T.copy(q, Q[bx * m : (bx + 1) * m, :])
            T.copy(scale, Scale[bx * m : (bx + 1) * m])

    x = np.random.default_rng(605).standard_normal((cores * m, n)) * np.logspace(-4, 4, cores * m)[:, None]
    x[3] = 0
    x = x.astype(BF16)
    v = x.astype(np.float64)
    scale = 2.0 ** (np.floor(np.log2(np.maximum(np.abs(v).max(1), 2.0**-20))) - 7)
    return pack(main, [x], [(v / scale[:, None]).astype(FP8), scale.astype(np.float32)])


@case
def per_token_int8():
    """Symmetric int8 quantisation; no input is near a rounding tie, so the tolerance only serves the scales."""
    m, n = 8, 288

    @T.prim_func
    def main(X: T.Tensor((m, n), "float32"), Q: T.Tensor((m, n), "int8"), Scale: T.Tensor((m,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "float32")
            q = T.alloc_shared((m, n), "int8")
            scale = T.alloc_shared((m,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                T.reduce_absmax(x, scale, dim=1)
                for i in T.Parallel(m):
                    scale[i] = T.max(scale[i], 1e-8) / 127.0
                for i, j in T.Parallel(m, n):
                    q[i, j] = T.cast(T.clamp(T.round(x[i, j] / scale[i]), -127.0, 127.0), "int8")
            T.copy(q, Q)
            T.copy(scale, Scale)

    rng = np.random.default_rng(606)
    steps = rng.integers(-126, 127, (m, n)) + rng.uniform(-0.45, 0.45, (m, n))
    steps[np.arange(m), rng.integers(0, n, m)] = rng.choice([-127, 127], m)
    steps[6] = 0
    x = (steps * np.logspace(-3, 1, m)[:, None]).astype(np.float32)
    scale = np.maximum(np.abs(x.astype(np.float64)).max(1), 1e-8) / 127
    return pack(main, [x], [np.rint(x / scale[:, None]).astype(np.int8), scale.astype(np.float32)], rtol=2e-6)


@case
def topk_ties_and_infinities():
    """Top 8 of 150, padded to 152: ties go to the lowest index and -inf entries are picked once each."""
    rows, n, pitch, k = 6, 150, 152, 8

    @T.prim_func
    def main(
        X: T.Tensor((rows, pitch), "float32"),
        Value: T.Tensor((rows, k), "float32"),
        Index: T.Tensor((rows, k), "int32"),
    ):
        with T.Kernel(rows) as bx:
            x = T.alloc_shared((pitch,), "float32")
            value = T.alloc_shared((k,), "float32")
            index = T.alloc_shared((k,), "int32")
            T.copy(X[bx, :], x)
            with T.SimdVF(lanes=64):
                score = T.alloc_shared((n,), "float32")
                ticket = T.alloc_shared((n,), "int32")
                bid = T.alloc_shared((n,), "int32")
                best = T.alloc_shared((1,), "float32")
                pick = T.alloc_shared((1,), "int32")
                for j in T.Parallel(n):
                    score[j] = x[j]
                    ticket[j] = j
                for r in T.serial(k):
                    T.reduce_max(score, best, dim=0)
                    for j in T.Parallel(n):
                        bid[j] = T.if_then_else(score[j] == best[0], ticket[j], T.max_value("int32"))
                    T.reduce_min(bid, pick, dim=0)
                    for j in T.Parallel(1):
                        value[r + j] = best[j]
                        index[r + j] = pick[j]
                    for j in T.Parallel(n):
                        if j == pick[0]:
                            score[j] = -T.infinity("float32")
                            ticket[j] = T.max_value("int32")
            T.copy(value, Value[bx, :])
            T.copy(index, Index[bx, :])

    rng = np.random.default_rng(607)
    x = rng.standard_normal((rows, pitch)).astype(np.float32)
    x[1] = rng.integers(-30, -1, pitch)
    x[2] = -2.5
    x[3:5] = -np.inf
    x[3, [149, 64, 2]] = [1, 1, -4]
    x[5, [140, 63]] = np.inf
    x[:, n:] = 1e30
    order = np.argsort(-x[:, :n], axis=1, kind="stable")[:, :k]
    return pack(main, [x], [np.take_along_axis(x, order, 1), order.astype(np.int32)])
