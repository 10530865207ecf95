"""Element-wise T.Parallel bodies: tails, broadcasts, affine indices, dtypes and maths."""

import numpy as np
import tilelang.ascend.language as T

from tests.cases.common import BF16, FP8, case, eighths, pack


@case
def axpy_four_cores():
    """The plainest kernel: aligned, contiguous float32, one slice per core."""
    cores, n = 4, 256

    @T.prim_func
    def main(
        X: T.Tensor((cores * n,), "float32"), Y: T.Tensor((cores * n,), "float32"), Z: T.Tensor((cores * n,), "float32")
    ):
        with T.Kernel(cores) as bx:
            x = T.alloc_shared((n,), "float32")
            y = T.alloc_shared((n,), "float32")
            z = T.alloc_shared((n,), "float32")
            T.copy(X[bx * n : (bx + 1) * n], x)
            T.copy(Y[bx * n : (bx + 1) * n], y)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    z[i] = x[i] * 1.5 + y[i]
            T.copy(z, Z[bx * n : (bx + 1) * n])

    rng = np.random.default_rng(101)
    x, y = eighths(rng, cores * n), eighths(rng, cores * n)
    return pack(main, [x, y], [x * 1.5 + y])


@case
def tail_1d_in_place():
    """187 of 256 elements are updated: none twice, and none past the tail."""
    n, used = 256, 187

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(used):
                    x[i] = x[i] * 2.0 + 20.0
            T.copy(x, Y)

    x = eighths(np.random.default_rng(102), n)
    y = x.copy()
    y[:used] = x[:used] * 2 + 20
    return pack(main, [x], [y])


@case
def tail_2d_window():
    """A 5 x 75 loop over 7 x 104 buffers: the rest of each row and the last rows are kept."""
    shape = (7, 104)

    @T.prim_func
    def main(A: T.Tensor(shape, "float32"), B: T.Tensor(shape, "float32"), C: T.Tensor(shape, "float32")):
        with T.Kernel(1):
            a = T.alloc_shared(shape, "float32")
            b = T.alloc_shared(shape, "float32")
            T.copy(A, a)
            T.copy(B, b)
            with T.SimdVF(lanes=128):
                for i, j in T.Parallel(5, 75):
                    b[i, j] = a[i, j] - b[i, j] * a[i, j]
            T.copy(b, C)

    rng = np.random.default_rng(103)
    a, b = eighths(rng, shape), eighths(rng, shape)
    c = b.copy()
    c[:5, :75] = (a - b * a)[:5, :75]
    return pack(main, [a, b], [c])


@case
def broadcast_row_and_column():
    """Per-row, per-column and scalar operands, and an outer sum with no 2-D operand at all."""
    m, n = 8, 96

    @T.prim_func
    def main(
        X: T.Tensor((m, n), "float32"),
        R: T.Tensor((m,), "float32"),
        C: T.Tensor((n,), "float32"),
        Y: T.Tensor((m, n), "float32"),
        Outer: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(1):
            x = T.alloc_shared((m, n), "float32")
            r = T.alloc_shared((m,), "float32")
            c = T.alloc_shared((n,), "float32")
            y = T.alloc_shared((m, n), "float32")
            outer = T.alloc_shared((m, n), "float32")
            T.copy(X, x)
            T.copy(R, r)
            T.copy(C, c)
            with T.SimdVF(lanes=64):
                for i, j in T.Parallel(m, n):
                    y[i, j] = (r[3] - x[i, j]) * r[i] + c[j]
                for i, j in T.Parallel(m, n):
                    outer[i, j] = r[i] + c[j]
            T.copy(y, Y)
            T.copy(outer, Outer)

    rng = np.random.default_rng(104)
    x, r, c = eighths(rng, (m, n)), eighths(rng, m), eighths(rng, n)
    return pack(main, [x, r, c], [(r[3] - x) * r[:, None] + c, r[:, None] + c])


@case
def compact_to_padded_rows():
    """Short rows move into a filled buffer of wider pitch, so the loop is not one flat copy."""
    rows = 20

    @T.prim_func
    def main(X: T.Tensor((rows, 8), "float32"), Y: T.Tensor((rows, 24), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((rows, 8), "float32")
            y = T.alloc_shared((rows, 24), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                T.fill(y, -99.0)
                for i, j in T.Parallel(rows, 8):
                    y[i, j] = x[i, j]
            T.copy(y, Y)

    x = eighths(np.random.default_rng(105), (rows, 8))
    y = np.full((rows, 24), -99, np.float32)
    y[:, :8] = x
    return pack(main, [x], [y])


@case
def unaligned_offsets():
    """Two loads and a store that start 4, 24 and 12 bytes past a 32-byte boundary."""
    n, used = 160, 150

    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), C: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            a = T.alloc_shared((n,), "float32")
            b = T.alloc_shared((n,), "float32")
            T.copy(A, a)
            T.copy(B, b)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(used):
                    b[i + 3] = a[i + 1] - a[i + 6]
            T.copy(b, C)

    rng = np.random.default_rng(106)
    a, b = eighths(rng, n), eighths(rng, n) + 100
    c = b.copy()
    c[3 : 3 + used] = a[1 : 1 + used] - a[6 : 6 + used]
    return pack(main, [a, b], [c])


@case
def strided_load_and_store():
    """Loads with stride 3 feed two interleaved stores with stride 2."""
    n = 88

    @T.prim_func
    def main(X: T.Tensor((3 * n,), "float32"), Y: T.Tensor((2 * n,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((3 * n,), "float32")
            y = T.alloc_shared((2 * n,), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    y[2 * i] = x[3 * i] + x[3 * i + 2]
                    y[2 * i + 1] = -x[3 * i + 1]
            T.copy(y, Y)

    x = eighths(np.random.default_rng(107), 3 * n)
    return pack(main, [x], [np.stack([x[0::3] + x[2::3], -x[1::3]], axis=1).ravel()])


@case
def reversed_load_and_store():
    """Stride -1 on either side; the idle lanes of the tail would fall before the buffer."""
    n = 136

    @T.prim_func
    def main(X: T.Tensor((n,), "int32"), Y: T.Tensor((n,), "int32"), Z: T.Tensor((n,), "int32")):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "int32")
            y = T.alloc_shared((n,), "int32")
            z = T.alloc_shared((n,), "int32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    y[i] = x[n - 1 - i] - x[i]
                    z[n - 1 - i] = x[i] * 3
            T.copy(y, Y)
            T.copy(z, Z)

    x = np.random.default_rng(108).integers(-9999, 9999, n).astype(np.int32)
    return pack(main, [x], [x[::-1] - x, (x * 3)[::-1]])


@case
def transposed_operand():
    """One operand is read down its columns while the other is read along its rows."""
    m, n = 24, 72

    @T.prim_func
    def main(A: T.Tensor((n, m), "float32"), B: T.Tensor((m, n), "float32"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(1):
            a = T.alloc_shared((n, m), "float32")
            b = T.alloc_shared((m, n), "float32")
            c = T.alloc_shared((m, n), "float32")
            T.copy(A, a)
            T.copy(B, b)
            with T.SimdVF(lanes=64):
                for i, j in T.Parallel(m, n):
                    c[i, j] = a[j, i] + b[i, j]
            T.copy(c, C)

    rng = np.random.default_rng(109)
    a, b = eighths(rng, (n, m)), eighths(rng, (m, n))
    return pack(main, [a, b], [a.T + b])


@case
def iota_three_loops():
    """Three loop indices and the core index are used as values, as integers and as floats."""
    cores, p, q, n = 2, 2, 3, 80
    full = (cores * p, q, n)

    @T.prim_func
    def main(X: T.Tensor(full, "float32"), K: T.Tensor(full, "int32"), Y: T.Tensor(full, "float32")):
        with T.Kernel(cores) as bx:
            x = T.alloc_shared((p, q, n), "float32")
            code = T.alloc_shared((p, q, n), "int32")
            T.copy(X[bx * p : (bx + 1) * p, :, :], x)
            with T.SimdVF(lanes=64):
                for i, j, k in T.Parallel(p, q, n):
                    code[i, j, k] = (bx * p + i) * 10000 + j * 1000 + (k // 7) * 10 + k % 7
                    x[i, j, k] = x[i, j, k] + T.cast(k - j, "float32") * 0.25
            T.copy(code, K[bx * p : (bx + 1) * p, :, :])
            T.copy(x, Y[bx * p : (bx + 1) * p, :, :])

    x = eighths(np.random.default_rng(110), full)
    i, j, k = np.indices(full)
    code = i * 10000 + j * 1000 + (k // 7) * 10 + k % 7
    return pack(main, [x], [code.astype(np.int32), (x + (k - j) * 0.25).astype(np.float32)])


@case
def float16_and_bfloat16_arithmetic():
    """Arithmetic in each 16-bit float type, one rounding per result, with a tail at 128 lanes."""
    n = 304

    @T.prim_func
    def main(
        H: T.Tensor((2, n), "float16"),
        B: T.Tensor((2, n), "bfloat16"),
        HOut: T.Tensor((n,), "float16"),
        BOut: T.Tensor((n,), "bfloat16"),
    ):
        with T.Kernel(1):
            h = T.alloc_shared((2, n), "float16")
            b = T.alloc_shared((2, n), "bfloat16")
            h_out = T.alloc_shared((n,), "float16")
            b_out = T.alloc_shared((n,), "bfloat16")
            T.copy(H, h)
            T.copy(B, b)
            with T.SimdVF(lanes=128):
                for i in T.Parallel(n):
                    h_out[i] = T.max(h[0, i] * h[1, i], T.float16(-1.5))
                for i in T.Parallel(n):
                    b_out[i] = T.min(b[0, i] + b[1, i], b[0, i])
            T.copy(h_out, HOut)
            T.copy(b_out, BOut)

    rng = np.random.default_rng(111)
    v = rng.uniform(0.25, 3, (2, 2, n)) * rng.choice([-1, 1], (2, 2, n))
    h, b = v[0].astype(np.float16), v[1].astype(BF16)
    return pack(main, [h, b], [np.maximum(h[0] * h[1], np.float16(-1.5)), np.minimum(b[0] + b[1], b[0])])


@case
def integer_arithmetic_and_bits():
    """int8 and int16 arithmetic at 256 lanes; shifts that depend on sign; uint32 wrap-around."""
    n = 288

    @T.prim_func
    def main(
        A: T.Tensor((2, n), "int8"),
        S: T.Tensor((n,), "int16"),
        U: T.Tensor((n,), "uint32"),
        AOut: T.Tensor((n,), "int8"),
        SOut: T.Tensor((n,), "int16"),
        UOut: T.Tensor((n,), "uint32"),
    ):
        with T.Kernel(1):
            a = T.alloc_shared((2, n), "int8")
            a_out = T.alloc_shared((n,), "int8")
            s = T.alloc_shared((n,), "int16")
            u = T.alloc_shared((n,), "uint32")
            T.copy(A, a)
            T.copy(S, s)
            T.copy(U, u)
            with T.SimdVF(lanes=256):
                for i in T.Parallel(n):
                    a_out[i] = T.max(a[0, i] + a[1, i], a[0, i] - a[1, i])
                for i in T.Parallel(n):
                    s[i] = (s[i] >> T.int16(3)) * T.int16(5)
                for i in T.Parallel(n):
                    u[i] = ((u[i] >> T.uint32(5)) ^ (u[i] * T.uint32(40503))) | (~u[i] & T.uint32(3))
            T.copy(a_out, AOut)
            T.copy(s, SOut)
            T.copy(u, UOut)

    rng = np.random.default_rng(112)
    a = rng.integers(-63, 64, (2, n)).astype(np.int8)
    s = rng.integers(-32768, 32768, n).astype(np.int16)
    u = rng.integers(0, 2**32, n).astype(np.uint32)
    mixed = ((u >> 5) ^ (u * np.uint32(40503))) | (~u & np.uint32(3))
    return pack(main, [a, s, u], [np.maximum(a[0] + a[1], a[0] - a[1]), (s >> 3) * np.int16(5), mixed])


@case
def integer_widening_and_narrowing():
    """Signed sources are sign-extended, unsigned ones are not, and narrowing keeps the low bits."""
    n = 256

    @T.prim_func
    def main(
        A: T.Tensor((n,), "int8"),
        U: T.Tensor((n,), "uint8"),
        S: T.Tensor((n,), "int16"),
        W: T.Tensor((n,), "int32"),
        F: T.Tensor((n,), "float16"),
        Low: T.Tensor((n,), "uint8"),
        Short: T.Tensor((n,), "int16"),
    ):
        with T.Kernel(1):
            a = T.alloc_shared((n,), "int8")
            u = T.alloc_shared((n,), "uint8")
            s = T.alloc_shared((n,), "int16")
            w = T.alloc_shared((n,), "int32")
            f = T.alloc_shared((n,), "float16")
            low = T.alloc_shared((n,), "uint8")
            short = T.alloc_shared((n,), "int16")
            T.copy(A, a)
            T.copy(U, u)
            T.copy(S, s)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    wide = T.cast(a[i], "int32") * 1000 + T.cast(u[i], "int32") - T.cast(s[i], "int32")
                    w[i] = wide
                    short[i] = T.cast(wide >> 3, "int16")
                    f[i] = T.cast(a[i], "float16")
                    low[i] = T.cast(s[i], "uint8")
            T.copy(w, W)
            T.copy(f, F)
            T.copy(low, Low)
            T.copy(short, Short)

    rng = np.random.default_rng(113)
    a = rng.permutation(np.arange(-128, 128)).astype(np.int8)
    u = rng.permutation(256).astype(np.uint8)
    s = rng.integers(-32768, 32768, n).astype(np.int16)
    w = a.astype(np.int32) * 1000 + u.astype(np.int32) - s.astype(np.int32)
    return pack(main, [a, u, s], [w, a.astype(np.float16), (s & 255).astype(np.uint8), (w >> 3).astype(np.int16)])


@case
def float_casts_and_rounding():
    """Narrowing and T.round break ties to even, a cast to int truncates; floor, ceil and fp8 widening."""
    n = 168

    @T.prim_func
    def main(
        X: T.Tensor((192,), "float32"),
        E: T.Tensor((192,), "float8_e4m3fn"),
        H: T.Tensor((192,), "float16"),
        B: T.Tensor((192,), "bfloat16"),
        K: T.Tensor((n,), "int32"),
        R: T.Tensor((4, n), "float32"),
    ):
        with T.Kernel(1):
            x = T.alloc_shared((192,), "float32")
            h = T.alloc_shared((192,), "float16")
            b = T.alloc_shared((192,), "bfloat16")
            k = T.alloc_shared((n,), "int32")
            e = T.alloc_shared((192,), "float8_e4m3fn")
            r = T.alloc_shared((4, n), "float32")
            T.copy(X, x)
            T.copy(E, e)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(192):
                    h[i] = T.cast(x[i], "float16")
                    b[i] = T.cast(x[i], "bfloat16")
                for i in T.Parallel(n):
                    k[i] = T.cast(x[i], "int32")
                    r[0, i] = T.round(x[i])
                    r[1, i] = T.floor(x[i])
                    r[2, i] = T.ceil(x[i])
                    r[3, i] = T.cast(e[i], "float32")
            T.copy(h, H)
            T.copy(b, B)
            T.copy(k, K)
            T.copy(r, R)

    x = np.random.default_rng(114).uniform(-300, 300, 192).astype(np.float32)
    x[:16] = np.arange(-8, 8) + 0.5
    x[16:24] = 1 + (2 * np.arange(8) + 1) * 2.0**-11
    x[24:32] = -1 - (2 * np.arange(8) + 1) * 2.0**-8
    x[32:36] = [0, -3, 7, 0.5 - 2.0**-25]
    v = x[:n]
    e = x.astype(FP8)
    rounded = np.stack([np.rint(v), np.floor(v), np.ceil(v), e[:n].astype(np.float32)])
    return pack(main, [x, e], [x.astype(np.float16), x.astype(BF16), v.astype(np.int32), rounded])


@case
def floor_division_signs():
    """// and % round towards minus infinity for all sign pairs, also where float32 is too coarse."""
    n = 128

    @T.prim_func
    def main(A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int32"), Q: T.Tensor((4, n), "int32")):
        with T.Kernel(1):
            a = T.alloc_shared((n,), "int32")
            b = T.alloc_shared((n,), "int32")
            q = T.alloc_shared((4, n), "int32")
            T.copy(A, a)
            T.copy(B, b)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    q[0, i] = a[i] // b[i]
                    q[1, i] = a[i] % b[i]
                    q[2, i] = a[i] // 8
                    q[3, i] = a[i] % 7
            T.copy(q, Q)

    rng = np.random.default_rng(115)
    a = np.concatenate([rng.integers(-40, 41, 96), rng.integers(-(2**30), 2**30, 32)]).astype(np.int32)
    b = (rng.integers(1, 10, n) * rng.choice([-1, 1], n)).astype(np.int32)
    return pack(main, [a, b], [np.stack([a // b, a % b, a // 8, a % 7])])


@case
def maths_functions():
    """exp, log, sqrt, rsqrt, division, tanh and sigmoid; the last two also far into saturation."""
    n = 200

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((7, n), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((n,), "float32")
            y = T.alloc_shared((7, n), "float32")
            T.copy(X, x)
            with T.SimdVF(lanes=64):
                for i in T.Parallel(n):
                    p = T.abs(x[i]) + 0.125
                    y[0, i] = T.exp(x[i])
                    y[1, i] = T.log(p)
                    y[2, i] = T.sqrt(p)
                    y[3, i] = T.rsqrt(p)
                    y[4, i] = x[i] / p
                    y[5, i] = T.tanh(x[i])
                    y[6, i] = T.sigmoid(x[i] * 2.0)
            T.copy(y, Y)

    x = np.random.default_rng(116).uniform(-6, 6, n).astype(np.float32)
    x[:4] = [0, 60, -60, 1e-3]
    v = x.astype(np.float64)
    p = np.abs(v) + 0.125
    y = np.stack([np.exp(v), np.log(p), np.sqrt(p), p**-0.5, v / p, np.tanh(v), 1 / (1 + np.exp(-2 * v))])
    return pack(main, [x], [y.astype(np.float32)], rtol=1e-5, atol=2e-6)
