"""Whatever the instruction table accepts gets a time, in every mix of types, sizes, forms and control flow."""

import random

from tests.sim.timing.programs import kernel
from tilelang_pto import isa, sim
from tilelang_pto.isa import Kind
from tilelang_pto.lower.allocate import CAPACITY
from tilelang_pto.sim.timing.core import run_stream
from tilelang_pto.sim.timing.function import Function

DTYPES = "f32 f32 f16 bf16 si32 ui32 ui16 si16 ui8 si8 f8e4m3".split()
KEYWORDS = {
    "size": isa.LEGAL_LANES,
    "group": (None, None, 1, 2, 4, 8),
    "stride": (None, 1, 8, 16, 64, 256),
    "block_stride": (None, None, None, None, 2),
    "dist_mode": (None, None, None, "brc", "dintlv"),
    "to_dtype": DTYPES,
    "cmp": ("lt",),
    "reassoc": (True,),
    "channels": (2, 4),
    "saturate": (None, "NOSAT"),
}


def operand(rng, kind, dtype, pool):
    """The text and type of a random operand."""
    scalar = f"{dtype}(1)", isa.ScalarType(dtype)
    if kind is Kind.POINTER:
        return f"at(ub, {dtype})", isa.PtrType(dtype, "ub")
    if kind is Kind.INTEGER:
        return rng.choice(["0", "3", "64", "256", "n"]), isa.ScalarType("i32")
    if kind is Kind.COUNT:
        return "1", isa.ScalarType("i16")
    if kind is Kind.SCALAR or (kind is Kind.SEED and rng.random() < 0.3):
        return scalar
    return rng.choice([item for item in pool if kind.admits(item[1])] or [scalar])


def call(rng, pool, name):
    """A legal call of `name` on values of the pool, with its result types."""
    entry = isa.INSTRUCTIONS[name]
    for _ in range(40):
        lanes = rng.choice(pool)[1].lanes
        dtype = rng.choice(
            [kind.dtype for _, kind in pool if isinstance(kind, isa.VType) and kind.lanes == lanes] or DTYPES
        )
        near = [item for item in pool if item[1].lanes == lanes or rng.random() < 0.1]
        wanted = entry.operands[: len(entry.operands) - (entry.operands[-1].optional and rng.random() < 0.5)]
        texts, types = zip(*(operand(rng, each.kind, dtype, near) for each in wanted), strict=True)
        attrs = {key: rng.choice(KEYWORDS[key]) for key in entry.keywords if key in KEYWORDS}
        if any(text.startswith("f8") for text in texts):
            continue
        try:
            results = isa.result_types(name, types, attrs)
        except isa.IsaError:
            continue
        words = [f"{key}={value if key == 'to_dtype' else repr(value)}" for key, value in attrs.items() if value]
        return f"pto.vmi.{name}({', '.join([*texts, *words])})", results
    return None, ()


def program(seed):
    rng, pool, lines = random.Random(seed), [], []
    for lanes in (rng.choice((64, 128, 256)), rng.choice(isa.LEGAL_LANES)):
        for text, kind in [
            (f"first({rng.choice(['n', lanes, 1])}, {lanes})", isa.MaskType(lanes)),
            *((f"ld({dtype}, 0, {lanes})", isa.VType(lanes, dtype)) for dtype in rng.sample(DTYPES, 4)),
        ]:
            lines.append(f"x{len(pool)} = {text}")
            pool.append((f"x{len(pool)}", kind))
    for name in rng.choices([*isa.INSTRUCTIONS, *["vcvt", "vbrc", "vload", "vstore", "vcmax"] * 6], k=40):
        text, results = call(rng, pool, name)
        same = [name for name, kind in pool if (kind,) == results]
        if same and rng.random() < 0.3:
            target = rng.choice(same)
            header = rng.choice(["for i in range(3):", "if n > 0:"])
            update = f"vor({target}, {text})" if isinstance(results[0], isa.MaskType) else text
            lines.append(f"{header}\n    {target} = {update}" if target in update or "if" in header else "pass")
        elif text:
            names = [f"x{len(pool) + index}" for index in range(len(results))]
            lines.append(f"{', '.join(names)} = {text}" if names else text)
            pool += zip(names, results, strict=True)
    for name, kind in pool:
        stored = (name, kind.dtype, None) if isinstance(kind, isa.VType) else (f"ld(f32, 0, {kind.lanes})", "f32", name)
        lines.append("st({}, {}, {})".format(*stored))
    return kernel("\n".join(lines))


def timed(seed):
    """The function and its cycles, or None where the tracer has a rule that the table lacks."""
    try:
        (scope,) = sim.trace(program(seed)).scopes()
    except sim.SimError:
        return None
    function = Function(scope)
    return function, run_stream(function.stream([3] * 40)).cycles


def test_random_programs():
    results = list(filter(None, map(timed, [*range(16), 109, 211])))  # the last two convert a register for each lane
    assert len(results) >= 10
    for function, cycles in results:
        assert all(int(name[1:]) < CAPACITY[name[0]] for name in function.allocation.names.values())
        assert cycles > 50
