"""Text with a call that only the simulator knows never reaches the toolchain of a device."""

import pytest
import tilelang
import tilelang.ascend.language as T

from tests.plugin.test_output import builds, ptoas  # noqa: F401
from tilelang_pto import VectorizeError


@T.prim_func
def chatty(Y: T.Tensor((1,), "int32")):
    with T.Kernel(1):
        Y[0] = 1
        T.print(msg="hello")


@pytest.mark.usefixtures("ptoas")
@pytest.mark.parametrize("backend", ["pto", "tvm_ffi"])
def test_a_build_for_a_device_is_refused_on_the_line(builds, backend):  # noqa: F811
    with pytest.raises(VectorizeError, match='target="asc"') as caught:
        tilelang.compile(chatty, target="pto", execution_backend=backend)
    assert "print" in caught.value.diagnostic.span.text and not builds
