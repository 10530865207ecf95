"""The registry of dialects, and the tables of pipes and memory spaces."""

import pytest

from tests.sim.timing.programs import kernel
from tilelang_pto import sim
from tilelang_pto.mir.hardware import PIPE_NAMES, PIPES, SPACES
from tilelang_pto.sim import dialects


def test_no_dialect_overrides_another():
    with pytest.raises(ValueError, match="two dialects define cast"):
        dialects._merged(dialects.PTO, {"cast": None})


@pytest.mark.parametrize(
    "call",
    [
        *(f"pto.pipe_barrier(pto.Pipe.{name})" for name in PIPES if name not in PIPE_NAMES),
        *(f"pto.ptr(f32, pto.MemorySpace.{space.spellings[0]})" for space in SPACES.values() if space.core == "cube"),
    ],
)
def test_the_rows_of_the_cube_are_refused(call):
    with pytest.raises(sim.SimError, match="belongs to the cube"):
        sim.trace(kernel(call))


def test_an_unknown_space_lists_the_known_ones():
    with pytest.raises(sim.SimError, match="the memory space is one of gm, ub"):
        sim.trace(kernel('pto.ptr(f32, "heap")'))
