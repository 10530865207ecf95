"""Kernel files for the tests of advice and of `explain`. A line that ends in `# here` is where a remark belongs."""

import json
import textwrap
import uuid

from tests.cli.sources import save


def tilelang(body, inputs, output, *, outside="", region="T.SimdVF()"):
    """A kernel that copies `inputs` to UB, runs `body` and copies `y` back. A buffer is `"4x64 float16"`."""
    buffers = {name: (text + " float32").split()[:2] for name, text in {**inputs, "y": output}.items()}
    types = {name: f'({size.replace("x", ", ")},), "{dtype}"' for name, (size, dtype) in buffers.items()}
    lines = [
        *(f"{name} = T.alloc_shared({kind})" for name, kind in types.items()),
        *(f"T.copy({name.upper()}, {name})" for name in buffers),
        outside,
        f"with {region}:" if region else "",
        textwrap.indent(textwrap.dedent(body), "    " if region else ""),
        "T.copy(y, Y)",
    ]
    parameters = ", ".join(f"{name.upper()}: T.Tensor({kind})" for name, kind in types.items())
    head = f"from tilelang_pto import tile\n@T.prim_func\ndef main({parameters}):\n    with T.Kernel(1):\n"
    return head + textwrap.indent("\n".join(lines), " " * 8) + "\n"


PTODSL = """from ptodsl import pto
v = pto.vmi

@pto.jit(kernel_kind="vector", mode="explicit")
def main(X: pto.ptr(pto.f32, "gm"), Y: pto.ptr(pto.f32, "gm"), n: pto.i32):
    x = pto.castptr(pto.const(0, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    y = pto.castptr(pto.const(8192, dtype=pto.i64), pto.ptr(pto.f32, "ub"))
    pto.mte_gm_ub(X, x, 0, {size}, nburst=(1, {size}, {size}))
    pto.mte_gm_ub(Y, y, 0, 2048, nburst=(1, 2048, 2048))
    pto.set_flag("MTE2", "V", event_id=0)
    pto.wait_flag("MTE2", "V", event_id=0)
    with pto.vecscope():
        every = v.create_mask(64, size=64)
{body}
    pto.set_flag("V", "MTE3", event_id=0)
    pto.wait_flag("V", "MTE3", event_id=0)
    pto.mte_ub_gm(y, Y, 2048, nburst=(1, 2048, 2048))
"""


def ptodsl(body, elements=1024):
    """`x` holds `elements` floats, and `y` 512."""
    return PTODSL.format(body=textwrap.indent(textwrap.dedent(body), " " * 8), size=4 * elements)


def saved(text):
    """Under a new name each time, since Python caches source lines by name."""
    return save(text, f"k_{uuid.uuid4().hex}.py")


def explained(cli, text, *flags, status=0):
    outcome = cli("explain", saved(text), "--json", *flags)
    assert outcome.status == status, outcome.err
    return json.loads(outcome.out)


def marked(explanation, code):
    """For each remark with this code, whether it is on a line marked `# here`."""
    texts = {line["line"]: line["text"] for line in explanation["lines"]}
    return ["# here" in texts[remark["line"]] for remark in explanation["remarks"] if remark["code"] == code]


def notes(explanation, code):
    return [note["message"] for line in explanation["lines"] for note in line["notes"] if note["code"] == code]
