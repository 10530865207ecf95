"""Kernels with inputs and expected outputs, shared by the tests of every stage.

`CASES[name]()` builds `{"func", "inputs", "expected", "rtol", "atol"}`. `func` takes the inputs, then the outputs.
"""

import numpy as np
from tilelang import tvm
from tilelang.ir import get_prim_func_span, get_stmt_span

from tests.cases import control_flow, elementwise, indexing, ordering, products, reductions  # noqa: F401
from tests.cases.common import CASES
from tests.cases.equality import assert_same

__all__ = ["CASES", "LANES", "check_case", "with_lanes"]

LANES = (64, 128, 256)


def with_lanes(func, lanes):
    """A copy of `func` in which every `T.SimdVF` asks for `lanes` lanes. Source spans are kept."""
    tirx = tvm.tirx

    def relabel(block):
        if "tl.simdvf_lanes" not in block.annotations:
            return None
        notes = {**block.annotations, "tl.simdvf_lanes": tirx.IntImm("int64", lanes)}
        parts = (block.iter_vars, block.reads, block.writes, block.name_hint, block.body, block.init)
        return tirx.SBlock(*parts, block.alloc_buffers, block.match_buffers, notes, get_stmt_span(block))

    body = tirx.stmt_functor.ir_transform(func.body, None, relabel, ["tirx.SBlock"])
    return func.with_body(body, get_prim_func_span(func))


def check_case(built, run):
    """Call `run(func, *inputs, *outputs)` on a built case, compare the outputs, and return what `run` returned."""
    outputs = [np.full(e.nbytes, 0x5A, np.uint8).view(e.dtype).reshape(e.shape) for e in built["expected"]]
    result = run(built["func"], *(x.copy() for x in built["inputs"]), *outputs)
    for got, expected in zip(outputs, built["expected"], strict=True):
        assert_same(got, expected, built["rtol"], built["atol"])
    return result
