"""After a layer with hyper-connections (mHC): y[o] = post[o] * x + the sum over i of comb[i, o] * residual[i]."""

import tilelang.ascend.language as T
import torch

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def mhc_post(hidden, streams=4, cores=64):
    @T.prim_func
    def kernel(
        Comb: T.Tensor((tokens, streams, streams), "float32"),
        Residual: T.Tensor((tokens, streams, hidden), "bfloat16"),
        Post: T.Tensor((tokens, streams), "float32"),
        X: T.Tensor((tokens, hidden), "bfloat16"),
        Y: T.Tensor((tokens, streams, hidden), "bfloat16"),
    ):
        with T.Kernel(cores) as core:
            comb = T.alloc_shared((streams, streams), "float32")
            residual = T.alloc_shared((streams, hidden), "bfloat16")
            post = T.alloc_shared((streams,), "float32")
            x = T.alloc_shared((hidden,), "bfloat16")
            y = T.alloc_shared((streams, hidden), "bfloat16")
            T.annotate_buffer_versions({comb: 2, residual: 2, post: 2, x: 2, y: 2})
            for step in T.Pipelined(T.ceildiv(tokens - core, cores), num_stages=2):
                t = step * cores + core
                T.copy(Comb[t, :, :], comb)
                T.copy(Residual[t, :, :], residual)
                T.copy(Post[t, :], post)
                T.copy(X[t, :], x)
                with T.SimdVF():
                    for o, j in T.Parallel(streams, hidden):
                        total = T.alloc_var("float32", init=post[o] * x[j])
                        for i in T.serial(streams):
                            total += comb[i, o] * residual[i, j]
                        y[o, j] = total
                T.copy(y, Y[t, :, :])

    return kernel


def mhc_post_backward(hidden, streams=4, cores=64):
    @T.prim_func
    def kernel(
        Comb: T.Tensor((tokens, streams, streams), "float32"),
        Residual: T.Tensor((tokens, streams, hidden), "bfloat16"),
        Post: T.Tensor((tokens, streams), "float32"),
        X: T.Tensor((tokens, hidden), "bfloat16"),
        DY: T.Tensor((tokens, streams, hidden), "bfloat16"),
        DComb: T.Tensor((tokens, streams, streams), "float32"),
        DResidual: T.Tensor((tokens, streams, hidden), "bfloat16"),
        DPost: T.Tensor((tokens, streams), "float32"),
        DX: T.Tensor((tokens, hidden), "bfloat16"),
    ):
        with T.Kernel(cores) as core:
            comb = T.alloc_shared((streams, streams), "float32")
            residual = T.alloc_shared((streams, hidden), "bfloat16")
            post = T.alloc_shared((streams,), "float32")
            x = T.alloc_shared((hidden,), "bfloat16")
            dy = T.alloc_shared((streams, hidden), "bfloat16")
            dcomb = T.alloc_shared((streams, streams), "float32")
            dresidual = T.alloc_shared((streams, hidden), "bfloat16")
            dpost = T.alloc_shared((streams,), "float32")
            dx = T.alloc_shared((hidden,), "bfloat16")
            T.annotate_buffer_versions(dict.fromkeys([comb, residual, post, x, dy, dcomb, dresidual, dpost, dx], 2))
            for step in T.Pipelined(T.ceildiv(tokens - core, cores), num_stages=2):
                t = step * cores + core
                T.copy(Comb[t, :, :], comb)
                T.copy(Residual[t, :, :], residual)
                T.copy(Post[t, :], post)
                T.copy(X[t, :], x)
                T.copy(DY[t, :, :], dy)
                with T.SimdVF():
                    with_x = T.alloc_fragment((streams, hidden), "float32")
                    with_residual = T.alloc_fragment((streams, streams, hidden), "float32")
                    for j in T.Parallel(hidden):
                        total = T.alloc_var("float32")
                        for o in T.serial(streams):
                            total += post[o] * dy[o, j]
                        dx[j] = total
                    for i, j in T.Parallel(streams, hidden):
                        total = T.alloc_var("float32")
                        for o in T.serial(streams):
                            total += comb[i, o] * dy[o, j]
                        dresidual[i, j] = total
                    for o, j in T.Parallel(streams, hidden):
                        with_x[o, j] = T.float32(dy[o, j]) * x[j]
                    T.reduce_sum(with_x, dpost, dim=1)
                    for i, o, j in T.Parallel(streams, streams, hidden):
                        with_residual[i, o, j] = T.float32(dy[o, j]) * residual[i, j]
                    T.reduce_sum(with_residual, dcomb, dim=2)
                T.copy(dcomb, DComb[t, :, :])
                T.copy(dresidual, DResidual[t, :, :])
                T.copy(dpost, DPost[t, :])
                T.copy(dx, DX[t, :])

    return kernel


def reference(comb, residual, post, x):
    mixed = torch.einsum("tio,tih->toh", comb.double(), residual.double())
    return ((post.double()[..., None] * x[:, None] + mixed).to(x.dtype),)


def reference_backward(comb, residual, post, x, dy):
    dcomb, dresidual, dpost, dx = torch.func.vjp(reference, comb, residual.double(), post, x.double())[1](
        (dy.double(),)
    )
    return dcomb, dresidual.bfloat16(), dpost, dx.bfloat16()
