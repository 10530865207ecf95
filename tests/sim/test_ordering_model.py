"""Random vector functions against the ordering rules, worked out the slow way: a graph, and sets of bytes."""

import random

import pytest

from tests.sim.kernels import run
from tilelang_pto import sim
from tilelang_pto.mir.program import BARRIERS

ELEMENTS = 384


class Model:
    """Writes a random body, and knows whether it has a hazard. A value is, for each lane, the loads it comes from."""

    def __init__(self, rng):
        self.rng, self.lines = rng, []
        self.accesses, self.values, self.used = [], [], set()
        self.floor = {kind: set() for kind in ("VLD", "VST", "LD", "ST")}

    def access(self, kind, elements, sources=()):
        before = set(self.floor[kind])
        for number, earlier in enumerate(self.accesses):
            if number in sources or "V" not in kind + earlier["kind"]:
                before |= earlier["before"] | {number}
        self.accesses.append({"kind": kind, "elements": set(elements), "before": before})
        return len(self.accesses) - 1

    def barrier(self):
        name = self.rng.choice(list(BARRIERS) + ["VST_VLD", "VST_VST", "VLD_VST", "VV_ALL"] * 6)
        self.lines.append(f"pto.mem_bar({name!r})")
        for number, earlier in enumerate(self.accesses):
            for held in BARRIERS[name][1] if earlier["kind"] in BARRIERS[name][0] else ():
                self.floor[held] |= earlier["before"] | {number}

    def define(self, text, lanes):
        self.lines.append(f"v{len(self.values)} = {text}")
        self.values.append(lanes)

    def load(self):
        at, size = self.rng.randrange(ELEMENTS - 128), self.rng.choice((64, 128))
        if self.rng.random() < 0.15:
            number = self.access("LD", [at])
            self.used.add((number, at))
            return self.define(f"v.vbrc(pto.load(x, {at}), size={size})", [{(number, at)}] * size)
        parts = [self.access("VLD", range(start, start + 64)) for start in range(at, at + size, 64)]
        self.define(f"v.vload(x, {at}, size={size})", [{(parts[k // 64], at + k)} for k in range(size)])

    def add(self):
        a = self.rng.randrange(len(self.values))
        b = self.rng.choice([k for k, lanes in enumerate(self.values) if len(lanes) == len(self.values[a])])
        self.define(f"v.vadd(v{a}, v{b})", [p | q for p, q in zip(self.values[a], self.values[b], strict=True)])

    def store(self):
        at, k = 8 * self.rng.randrange((ELEMENTS - 128) // 8), self.rng.randrange(len(self.values))
        if self.rng.random() < 0.15:
            self.lines.append(f"pto.store(1.0, x, {at})")
            return self.access("ST", [at])
        lanes = self.values[k]
        count = self.rng.choice((0, 3, 8, 20, len(lanes)))
        self.lines.append(f"v.vstore(v{k}, x, {at}, v.create_mask({count}, size={len(lanes)}))")
        self.used.update(*lanes[:count])
        for start in range(0, len(lanes), 64):
            self.access("VST", range(at + start, at + min(start + 64, count)), {number for number, _ in lanes[start]})

    def has_hazard(self):
        for j, later in enumerate(self.accesses):
            for i, earlier in enumerate(self.accesses[:j]):
                common = set() if i in later["before"] else earlier["elements"] & later["elements"]
                loads = [k for k in (i, j) if "LD" in self.accesses[k]["kind"]]
                if common and (not loads or (len(loads) == 1 and any((loads[0], e) in self.used for e in common))):
                    return True
        return False


@pytest.mark.parametrize("seed", range(4))
def test_hazards_are_exactly_those_of_the_rules(seed):
    rng, verdicts = random.Random(seed), set()
    for _ in range(60):
        model = Model(rng)
        model.load()
        for _ in range(rng.randrange(4, 16)):
            rng.choice([model.load, model.add, model.store, model.store, model.barrier, model.barrier])()
        body = "\n".join([*model.lines, "v.vstore(v.vbrc(pto.f32(0), size=64), y, 0)"])
        try:
            run(body)
            found = False
        except sim.HazardError:
            found = True
        assert found == model.has_hazard(), body
        verdicts.add(found)
    assert verdicts == {False, True}
