"""A draw must not get the generator that merely stands before it in the text."""

import numpy as np
import pytest
import tilelang.ascend.language as T

import tilelang_pto


def draws(reseeds):
    @T.prim_func
    def main(Y: T.Tensor((3, 32), "uint32"), n: T.int32):
        with T.Kernel(1):
            y = T.alloc_shared((3, 32), "uint32")
            with T.SimtVF(threads=32):
                thread = T.get_thread_binding()
                T.rng_init(1, thread, 0)
                for r in T.serial(3):
                    if reseeds == "first":
                        T.rng_init(r // 2, thread, 0)
                    if reseeds == "sometimes" and r == n:
                        T.rng_init(2, thread, 0)
                    y[r, thread] = T.rng_rand()
                    if reseeds == "last":
                        T.rng_init(2, thread, 0)
            T.copy(y, Y)

    return main


@pytest.mark.parametrize("reseeds", ["last", "sometimes"])
def test_a_generator_that_control_flow_picks_is_refused(reseeds):
    with pytest.raises(tilelang_pto.VectorizeError, match=r"test_random_state.py:\d+.*rng-state"):
        tilelang_pto.emit(draws(reseeds))


@pytest.mark.parametrize(("reseeds", "distinct_rows"), [("never", 3), ("first", 2)])
def test_one_that_the_text_picks_is_kept(reseeds, distinct_rows):
    y = np.zeros((3, 32), np.uint32)
    tilelang_pto.simulate(draws(reseeds), y, 0)
    assert len(np.unique(y, axis=0)) == distinct_rows
