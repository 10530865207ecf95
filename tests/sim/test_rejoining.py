"""Cores that split and join again give the values and the hazards that each gives alone."""

import random
import textwrap

import numpy as np
import pytest

from tests.sim.kernels import kernel
from tilelang_pto import sim
from tilelang_pto.sim.engine import ub

CORES, CHOICES = 8, 64
PARAMS = 'C: pto.ptr(pto.si32, "gm"), X: pto.ptr(pto.f32, "gm"), Y: pto.ptr(pto.f32, "gm")'
START = f"""
core = pto.cast(pto.get_block_idx(), pto.si32)
mine, out, n = C + core * {CHOICES}, Y + core * 4096, pto.si32(0)
copy_in(X + core * 512, at(0), 2048)
copy_in(mine, at(4096, pto.si32), {4 * CHOICES})
pto.pipe_barrier("ALL")
"""
END = """
pto.pipe_barrier("ALL")
copy_out(at(0), out + 3072, 2048)
pto.store(pto.cast(n, pto.f32), out, 4095)
"""
PIPES = ("MTE2", "V", "MTE3", "S")


class Writer:
    """Random kernels in which a table of each core's own decides branches, trip counts, sizes, addresses and flags."""

    def __init__(self, seed):
        self.random, self.inside, self.indices = random.Random(seed), False, []

    def choice(self, count):
        place = " + ".join([str(self.random.randrange(CHOICES - 16)), *self.indices])
        return f"(pto.load({'at(4096, pto.si32)' if self.inside else 'mine'}, {place}) % {count})"

    def number(self, count):
        return self.choice(count) if self.random.random() < 0.3 else str(self.random.randrange(count))

    def register(self):
        return f"at(0) + {self.number(8)} * 64"

    def control(self, depth):
        if self.random.random() < 0.6:
            otherwise = f"else:\n{self.block(depth)}" if self.random.random() < 0.5 else ""
            return f"if {self.choice(3)} > 0:\n{self.block(depth)}\n{otherwise}"
        index = f"i{self.random.randrange(10**9)}"
        head = f"for {index} in range({self.number(4)}):"
        self.indices.append(f"pto.cast({index}, pto.si32)")
        body = self.block(depth)
        self.indices.pop()
        return f"{head}\n{body}"

    def vector_function(self):
        self.inside = True
        body, last = self.block(2), self.register()
        self.inside = False
        start = "    full = v.create_mask(64, size=64)\n    r = v.vbrc(pto.f32(1), size=64)"
        return f"with pto.vecscope():\n{start}\n{body}\n    v.vstore(r, {last}, 0)"

    def work(self):
        if self.inside:
            return self.random.choice(
                [
                    f"r = v.vadd(r, v.vload({self.register()}, 0, size=64))",
                    f"v.vstore(v.vadds(r, 1.0, full), {self.register()}, 0)",
                ]
            )
        if self.random.random() < 0.3:
            return self.vector_function()
        size, rows = f"{self.number(65)} * 4", self.number(9)
        return self.random.choice(
            [
                f"copy_in(X + {self.number(99)}, {self.register()}, {size})",
                f"pto.mte_gm_ub(X, {self.register()}, 0, 24, nburst=({rows}, 40, 32))",
                f"copy_out({self.register()}, out + {self.number(40)} * 64, {size})",
                f"pto.mte_ub_gm({self.register()}, out + {self.number(40)} * 64, 20, nburst=({rows}, 32, 28))",
                f"pto.store(2.0, {self.register()}, {self.number(64)})\nn = n * 3 + {self.choice(5)}",
            ]
        )

    def order(self):
        if self.inside:
            return f'pto.mem_bar("{self.random.choice(["VV_ALL"] * 5 + ["VST_VLD", "VLD_VST", "VST_VST"])}")'
        if self.random.random() < 0.7:
            return 'pto.pipe_barrier("ALL")'
        flag = "{!r}, {!r}, event_id=e".format(*self.random.sample(PIPES, 2))
        return f"e = pto.si32(0) + {self.number(2)}\npto.set_flag({flag})\npto.wait_flag({flag})"

    def block(self, depth):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines.append(self.control(depth - 1) if depth and self.random.random() < 0.5 else self.work())
            lines += [self.order()] * (self.random.random() < 0.85)
        return textwrap.indent("\n".join(lines), "    ")


def outcome(text, choices, x):
    y = np.zeros((len(x), 4096), np.float32)
    report = sim.run_source(text, {"C": choices, "X": x, "Y": y}, len(x), hazards="list", poison=True)
    return y.view(np.int32), {hazard.lines for hazard in report.hazards}, report.op_counts


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 6, 8, 11, 14, 15, 17])
def test_cores_together_are_as_each_alone(seed):
    text = kernel(START + textwrap.dedent(Writer(seed).block(2) + "\n" + Writer(-seed - 1).block(2)) + END, PARAMS)
    rng = np.random.default_rng(seed)
    choices = rng.integers(0, 1000, (CORES, CHOICES), np.int32)
    x = np.tile(rng.integers(0, 99, 512).astype(np.float32), (CORES, 1))
    alone = [outcome(text, choices[[k]], x[:1]) for k in range(CORES)]
    y, hazards, counts = outcome(text, choices, x)
    np.testing.assert_array_equal(y, np.concatenate([each[0] for each in alone]))
    assert counts == sum((each[2] for each in alone), type(counts)())
    assert hazards >= set().union(*(each[1] for each in alone))
    clean = [k for k in range(CORES) if not alone[k][1]]
    assert not clean or not outcome(text, choices[clean], x[clean])[1]


@pytest.mark.parametrize(
    "divergence",
    [
        "if core % 2 == 0:\n  n = n + 1",
        "for _ in range(core):\n  n = n + 1",
        "while n < core:\n  n = n + 1",
        "copy_in(X, at(0), core * 32)",
        "pto.set_flag('V', 'MTE2', event_id=core)\npto.wait_flag('V', 'MTE2', event_id=core)",
        "with pto.vecscope():\n  for _ in range(core):\n    pto.mem_bar('VV_ALL')",
    ],
)
def test_cores_join_again(divergence, monkeypatch):
    groups, take = [], ub.UnifiedBuffer.take
    monkeypatch.setattr(
        ub.UnifiedBuffer, "take", lambda self, *args: groups.append(len(self.rows)) or take(self, *args)
    )
    outcome(kernel(START + divergence + END, PARAMS), np.zeros((CORES, CHOICES), np.int32), np.ones((CORES, 512), "f"))
    assert set(groups) == {CORES}


@pytest.mark.parametrize("after", ["", "pto.mem_bar('VV_ALL')"], ids=["racing", "clean"])
def test_a_vector_loop_with_a_trip_count_for_each_core(after):
    body = f"""
        with pto.vecscope():
            full, r = v.create_mask(64, size=64), v.vbrc(pto.f32(0), size=64)
            for i in range(core):
                row = v.vload(at(0), i * 64, size=64)
                r = v.vadd(r, row)
                v.vstore(v.vadds(row, 1.0, full), at(0), i * 64)
            v.vstore(r, at(0), 7 * 64)
            {after}
            if core < 4:
                v.vstore(v.vload(at(0), 2 * 64, size=64), at(8192), 0)
    """
    x = np.arange(CORES * 512, dtype=np.float32).reshape(CORES, 8, 64)
    y, hazards, counts = outcome(
        kernel(START + textwrap.dedent(body) + END, PARAMS), np.zeros((CORES, CHOICES), "i"), x
    )
    made = (np.arange(8) < np.arange(CORES)[:, None])[..., None]
    expected = np.concatenate([(x + made)[:, :7], (x * made).sum(axis=1, keepdims=True)], axis=1)
    np.testing.assert_array_equal(y.view(np.float32)[:, 3072:3584], expected.reshape(CORES, -1))
    assert counts["vadd"] == made.sum() and len(hazards) == (not after)


def test_long_copies_of_a_size_for_each_core():
    body = """
        count = core * 515 + 300
        copy_in(X + core, at(0), count * 4)
        flag("MTE2", "MTE3")
        copy_out(at(0), Y + core * 4096, count * 4 + MORE)
    """
    body = "core = pto.cast(pto.get_block_idx(), pto.si32)" + textwrap.dedent(body)
    x, y = np.arange(4096, dtype=np.float32), np.zeros((CORES, 4096), np.float32)
    args = {"C": np.zeros(1, np.int32), "X": x, "Y": y}
    sim.run_source(kernel(body.replace("MORE", "0"), PARAMS), args, CORES)
    cores = np.arange(CORES)[:, None]
    np.testing.assert_array_equal(y, (x + cores) * (x < cores * 515 + 300))
    with pytest.raises(sim.SimError, match="undefined data reaches global memory on core .: .* filler"):
        sim.run_source(kernel(body.replace("MORE", "4"), PARAMS), args, CORES)
    with pytest.raises(sim.HazardError, match="RAW"):
        sim.run_source(kernel(body.replace("MORE", "0").replace('"MTE3")', '"V")'), PARAMS), args, CORES)
    overlapping = body.replace("MORE", "0").replace("Y + core * 4096", "Y + core * 3389")
    with pytest.raises(sim.HazardError, match=f"byte {4 * 7 * 3389}., cores 6 and 7 race"):
        sim.run_source(kernel(overlapping, PARAMS), args, CORES)
    sim.run_source(kernel(overlapping.replace("3389", "3390"), PARAMS), args, CORES)
