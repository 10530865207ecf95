import textwrap

import numpy as np
import pytest

from tests.sim.simt.launching import ramp, run
from tilelang_pto import sim

TID = "pto.get_tid_x()"
KEEP = f"pto.keep(pto.load(x, {TID}), slot=7)"
RESUME = f"pto.store(pto.resume(pto.f32, slot=7), y, {TID})"
HELD = "held = pto.alloc_buffer((200,), pto.f32)\n"
FILL = f"pto.store(pto.load(x, {TID}), held, 150)"
USE = f"pto.store(pto.load(held, 150), y, {TID})"


def launch(body, threads=32):
    return f"with pto.simt({threads}, 1, 1):\n{textwrap.indent(body, '    ')}\n"


def fill(count):
    return f"for k in pto.static_range({count}):\n    pto.store(1.0, held, k)\n{FILL}"


@pytest.mark.parametrize(
    "body",
    [
        launch(KEEP) + launch(RESUME),
        launch(KEEP + "\npto.syncthreads()") + launch("pto.keep(pto.resume(pto.f32, slot=7), slot=7)") + launch(RESUME),
        HELD + launch(FILL) + launch("pass") + launch(USE),
        HELD + launch("pass", 64) + launch(fill(122)) + launch(USE),
    ],
)
def test_values_survive_between_launches(body):
    np.testing.assert_array_equal(run(body, ramp(32))[0], ramp(32))


def test_each_core_keeps_its_own_values_when_cores_part_ways():
    body = """
    core = pto.get_block_idx()
    held = pto.alloc_buffer((1,), pto.f32)
    with pto.simt(4, 1, 1):
        pto.store(pto.load(x, core * 4 + pto.get_tid_x()), held, 0)
    for _ in range(core + 1):
        with pto.simt(4, 1, 1):
            pto.store(pto.load(held, 0) * 2.0, held, 0)
            pto.store(pto.load(held, 0), y, core * 4 + pto.get_tid_x())
    """
    np.testing.assert_array_equal(run(body, ramp(3, 4), grid=3)[0], ramp(3, 4) * [[2], [4], [8]])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (launch(RESUME), "slot 7 is resumed but was never kept"),
        (launch(KEEP) + launch("pass") + launch(RESUME), "did not keep it"),
        (launch(KEEP) + launch(RESUME, 16), "kept by"),
        (launch(f"pto.keep({TID}, slot=7)") + launch(RESUME), "kept as i32"),
        (launch(KEEP.replace("7", "123")), "0 to 122"),
        (launch(f"pto.keep(pto.cast({TID}, pto.i64), slot=3)"), "even slot"),
        (launch(f"pto.keep(pto.cast({TID}, pto.si32), slot=3)"), "not si32"),
        (
            launch(f"v = pto.load(x, 0)\nw = pto.cast({TID}, pto.i64)\npto.keep(w, slot=2)\npto.keep(v, slot=3)"),
            "more than one",
        ),
        (launch(f"{KEEP}\n{TID}"), "every keep comes last"),
        (launch(KEEP) + launch(f"{TID}\n{RESUME}"), "every resume comes first"),
        (launch(f"if {TID} < 4:\n    {KEEP}"), "top level"),
        (HELD + launch(fill(123)) + launch(USE), "124 slots"),
        (HELD + launch(FILL) + launch(USE, 16), "every later region"),
        (HELD + launch(FILL) + launch("pass", 16), "every later region"),
        (HELD + launch(FILL) + launch(f"if {TID} < 4:\n    {USE}"), "under a branch"),
        (HELD + launch(FILL) + launch(f"pto.load(held, {TID})"), "constant offset"),
        (HELD + launch(FILL) + launch("pto.store(1.0, held, 0)"), "has not stored"),
        (HELD + launch(USE), "has not stored"),
        (HELD + "for _ in range(2):\n" + textwrap.indent(launch(FILL), "    ") + launch(USE), "may bypass"),
        (HELD + launch(FILL) + "pto.load(held, 150)", "only SIMT code"),
        (HELD + launch(fill(8)) + launch(KEEP), "to persistent fragments"),
    ],
)
def test_slot_rules(body, message):
    with pytest.raises(sim.SimError, match=message):
        run(body, ramp(32))
