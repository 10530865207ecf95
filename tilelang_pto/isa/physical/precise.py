"""TileLang's precise maths on physical registers, each a sequence of instructions."""

from __future__ import annotations

from tilelang_pto.isa.physical.code import Builder, Register

#: The instructions of each helper, in stages that each wait for the one before.
SEQUENCES = {
    "vdiv_precise": "vdiv | vor vcmps vmuls vadds vadds | vcmp vmula vmula vmula | por vabs vabs vabs | vcmp "
    "| vsel vsel | vcmp | vsel | vsel",
    "vexp_precise": "vexp vmuls | vcmps vexp | vmul | vsel",
    "vln_precise": "vln vcmps vcmps vmuls | pand vln | vadds | vsel",
    "vsqrt_precise": "vcmps vmuls | vsel | vsqrt | vdiv | vmuls vmul | vmula vmuls | vmula | vmul vmuls | vmula vmuls "
    "| vmadd | vmuls vcmps vcmps | vsel por | vsel",
}


def emit_sequence(builder: Builder, name: str, dtype: str, inputs: list[Register]) -> list[Register]:
    """Emit the sequence `name`, and return its one result."""
    results = inputs
    for stage in SEQUENCES[name].split("|"):
        operands = sorted([*results, inputs[0]], key=lambda register: register.file != "v")
        results = [
            builder.one(op, dtype, *operands, name, index, gives="p" if op.startswith(("p", "vcmp")) else "v")
            for index, op in enumerate(stage.split())
        ]
    return results
