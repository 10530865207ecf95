import numpy as np
import pytest

import tilelang_pto
from st_suite import twin
from st_suite.kernels import rmsnorm_simt
from st_suite.kernels.rmsnorm import CORES

TOKENS_A_CORE = 64


@pytest.mark.parametrize("case", rmsnorm_simt.CASES, ids=lambda case: case.name)
def test_the_weights_are_read_once_a_core(case):
    width, func = case.twin["WIDTH"], case.simt()
    rng = np.random.default_rng(7)
    x, w = rng.standard_normal((CORES * TOKENS_A_CORE, width), np.float32), rng.standard_normal(width, np.float32)

    def run(text):
        y, rstd = np.zeros_like(x), np.zeros(len(x), np.float32)
        report = twin.run_text(case, text, twin.named_arguments(func, (x, w, y, rstd)))
        for got, expected in zip((y, rstd), case.golden(x, w), strict=True):
            np.testing.assert_allclose(got, expected, rtol=case.rtol)
        return y, report

    with tilelang_pto.options(**case.options):
        text = tilelang_pto.emit(func)
        with tilelang_pto.options(persist_fragments=False):
            plain_y, plain = run(tilelang_pto.emit(func))
    y, resident = run(text)
    _, by_hand = run(twin.source(case.kernel, case.twin))

    assert "contiguous=4" in text
    np.testing.assert_array_equal(y, plain_y)
    all_reduce = 4 * len(x) * (32 + 128)
    assert plain.ub_bytes_read == x.nbytes + all_reduce + CORES * TOKENS_A_CORE * w.nbytes
    assert resident.ub_bytes_read == x.nbytes + all_reduce + CORES * w.nbytes
    assert by_hand.ub_bytes_read == x.nbytes + 4 * len(x) * 4 * 128 + CORES * w.nbytes
    assert by_hand.op_counts["resume"] == len(x) * width // 128
