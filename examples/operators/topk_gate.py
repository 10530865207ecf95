"""The k experts with the highest scores for each token, the lowest index first on ties. Scores must be finite."""

import tilelang.ascend.language as T

import tilelang_pto  # noqa: F401

tokens = T.dynamic("tokens")


def topk_gate(experts, k, cores=64):
    if not 0 < k <= experts:
        raise ValueError(f"cannot choose {k} of {experts} experts")

    @T.prim_func
    def kernel(Scores: T.Tensor((tokens, experts), "float32"), Ids: T.Tensor((tokens, k), "int64")):
        with T.Kernel(cores) as core:
            scores = T.alloc_shared((experts,), "float32")
            ids = T.alloc_shared((k,), "int64")
            bad = T.alloc_shared((1,), "int32")
            T.annotate_buffer_versions({scores: 2, ids: 2})
            with T.SimdVF():
                T.clear(bad)
            for step in T.Pipelined(T.ceildiv(tokens - core, cores), num_stages=2):
                t = step * cores + core
                T.copy(Scores[t, :], scores)
                with T.SimdVF():
                    left = T.alloc_fragment((experts,), "float32")
                    where = T.alloc_fragment((experts,), "int32")
                    best = T.alloc_fragment((1,), "float32")
                    winner = T.alloc_fragment((1,), "int32")
                    for e in T.Parallel(experts):
                        left[e] = scores[e]
                        where[e] = T.if_then_else(T.isfinite(scores[e]), 0, 1)
                    T.reduce_max(where, bad, clear=False)
                    for r in T.serial(k):
                        T.reduce_max(left, best)
                        for e in T.Parallel(experts):
                            where[e] = T.if_then_else(left[e] == best[0], e, experts)
                        T.reduce_min(where, winner)
                        ids[r] = winner[0]
                        for e in T.Parallel(experts):
                            if e == winner[0]:
                                left[e] = -T.infinity("float32")
                T.copy(ids, Ids[t, :])
            T.device_assert(bad[0] == 0, "a score is not finite")

    return kernel


def reference(scores, k):
    return (scores.argsort(dim=1, descending=True, stable=True)[:, :k].contiguous(),)
