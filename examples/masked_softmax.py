"""A masked softmax on four cores: scalar loops in, vector code out, and a run that needs no NPU.

Row r has Lengths[r] valid scores. The rest of the row gets probability zero.
"""

import numpy as np
import tilelang
import tilelang.ascend.language as T

import tilelang_pto

CORES, WIDTH = 4, 3000
rows = T.dynamic("rows")


@T.prim_func
def masked_softmax(
    Scores: T.Tensor((rows, WIDTH), "float32"),
    Lengths: T.Tensor((rows,), "int32"),
    Out: T.Tensor((rows, WIDTH), "float32"),
):
    with T.Kernel(CORES) as core:
        scores = T.alloc_shared((WIDTH,), "float32")
        weights = T.alloc_shared((WIDTH,), "float32")
        for step in T.Pipelined(T.ceildiv(rows - core, CORES), num_stages=2):
            row = step * CORES + core
            length = Lengths[row]
            T.copy(Scores[row, :], scores)
            with T.SimdVF():
                peak = T.alloc_fragment((1,), "float32")
                total = T.alloc_fragment((1,), "float32")
                for j in T.Parallel(WIDTH):
                    if j >= length:
                        scores[j] = -T.infinity("float32")
                T.reduce_max(scores, peak)
                for j in T.Parallel(WIDTH):
                    weights[j] = T.exp(scores[j] - peak[0])
                T.reduce_sum(weights, total)
                for j in T.Parallel(WIDTH):
                    weights[j] = weights[j] / total[0]
            T.copy(weights, Out[row, :])


def main():
    kernel = tilelang.compile(masked_softmax, out_idx=[-1], target="ascend", execution_backend="sim")
    lines = kernel.get_kernel_source().splitlines()
    print("\nThe emitted PTODSL:\n", *lines, sep="\n")
    print(
        "Its barriers:",
        *(f"  line {n}: {line.strip()}" for n, line in enumerate(lines, 1) if "mem_bar" in line),
        sep="\n",
    )

    rng = np.random.default_rng(0)
    scores = rng.standard_normal((10, WIDTH), np.float32)
    lengths = np.array([1, WIDTH, *rng.integers(1, WIDTH, 8)], np.int32)
    result = kernel(scores, lengths)

    weights = np.exp(np.where(np.arange(WIDTH) < lengths[:, None], scores.astype(np.float64), -np.inf))
    expected = weights / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(result, expected, rtol=1e-5)
    print(f"\nThe simulated result matches NumPy; the largest difference is {np.abs(result - expected).max():.1e}.")

    report = tilelang_pto.simulate(masked_softmax, scores, lengths, result, timing=True)
    print(
        f"It ran {report.op_counts['vload']} vector loads and {report.op_counts['mem_bar']} barriers on {CORES} cores,"
    )
    print(f"in {report.vf_cycles} modelled vector cycles on the busiest one.")


if __name__ == "__main__":
    main()
