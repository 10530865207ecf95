"""The registry of dialects, and the tables of pipes and memory spaces."""

import pytest

from tests.sim.timing.programs import kernel
from tilelang_pto import sim
from tilelang_pto.mir.hardware import PIPES
from tilelang_pto.sim import dialects


def test_no_dialect_overrides_another():
    with pytest.raises(ValueError, match="two dialects define cast"):
        dialects._merged(dialects.PTO, {"cast": None})


@pytest.mark.parametrize("name", [name for name, pipe in PIPES.items() if "vector" not in pipe.cores])
def test_a_vector_core_lacks_the_pipes_of_the_cube(name):
    with pytest.raises(sim.SimError, match="on a vector core the pipe is one of S, MTE2, V, MTE3, ALL"):
        sim.trace(kernel(f"pto.pipe_barrier(pto.Pipe.{name})"))


def test_an_unknown_space_lists_the_known_ones():
    with pytest.raises(sim.SimError, match="the memory space is one of gm, ub"):
        sim.trace(kernel('pto.ptr(f32, "heap")'))
