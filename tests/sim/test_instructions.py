"""Every compute instruction of the table, in every dtype that it takes, runs in a kernel."""

import numpy as np
import pytest

from tests.sim.kernels import run
from tilelang_pto import isa, sim
from tilelang_pto.isa import Kind

KEYWORDS = {
    "vcadd": {"reassoc": True, "group": 8},
    "vcmp": {"cmp": "lt"},
    "vcmps": {"cmp": "ge"},
    "vcvt": {"to_dtype": "f32"},
    "vinterpret_cast": {"to_dtype": "ui16"},
    "vbrc": {"size": 128},
    "vci": {"size": 128},
}
NAMES = [name for name, entry in isa.INSTRUCTIONS.items() if entry.meaning and name != "create_mask"]


def body_for(name, dtype):
    """Calls the instruction on operands at `x`, and stores its first result. None if it does not take `dtype`."""
    entry, keywords = isa.INSTRUCTIONS[name], KEYWORDS.get(name, {})
    lanes, types, texts = 128, [], []
    for k, operand in enumerate(x for x in entry.operands if not x.optional or (x.name == "mask" and name != "vcvt")):
        of = "ui16" if operand.name == "acc" and "hist" in name else dtype
        if operand.kind is Kind.MASK:
            types.append(isa.MaskType(lanes))
            texts.append(f"v.create_mask({lanes} - core * 5, size={lanes})")
        elif operand.kind in (Kind.SCALAR, Kind.COUNT, Kind.SEED):
            types.append(isa.ScalarType(dtype))
            texts.append("pto.load(x, 0)")
        else:
            types.append(isa.VType(lanes, of))
            texts.append(f"v.vload(pto.castptr(x, pto.ptr(pto.{of})), {k * lanes}, size={lanes})")
    try:
        result = isa.result_types(name, types, keywords)[0]
    except isa.IsaError:
        return None
    texts += [f"{key}=pto.{x}" if key == "to_dtype" else f"{key}={x!r}" for key, x in keywords.items()]
    body = f"r = v.{name}({', '.join(texts)})\nr = r[0] if isinstance(r, tuple) else r\n"
    if isinstance(result, isa.MaskType):
        result = isa.VType(lanes, "ui32")
        body += f"r = v.vsel(r, v.vbrc(pto.ui32(1), size={lanes}), v.vbrc(pto.ui32(0), size={lanes}))\n"
    return body + f"v.vstore(r, pto.castptr(y, pto.ptr(pto.{result.dtype})), 0)"


@pytest.mark.parametrize("name", NAMES)
def test_cores_together_match_cores_alone_and_undefined_operands_show(name):
    bodies = {dtype: body_for(name, dtype) for dtype in ("f32", "f16", "bf16", "si16", "ui32", "ui8")}
    assert any(bodies.values())
    x = np.random.default_rng(0).integers(1, 8, (3, 512))
    for dtype, body in ((dtype, body) for dtype, body in bodies.items() if body):
        settings = {"n": 2, "dtype": dtype, "out_dtype": "ui8"}
        together = run(body, x, **settings)
        assert (together[2] == run(body.replace("core", "2"), x[2], **settings)).all()
        with pytest.raises(sim.SimError, match="undefined data reaches global memory"):
            run("x = t\n" + body, x, **settings)
