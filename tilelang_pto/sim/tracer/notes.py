"""Forms that run as specified, but that some assembler is known to refuse or get wrong. Each gets a note."""

from __future__ import annotations

from tilelang_pto import isa
from tilelang_pto.mir.program import Op, Program


def _caveat(op: Op, explicit: bool, initialized: bool) -> str | None:
    if not initialized and op.name == "vmi.vcvt" and op.attrs.get("saturate") == "NOSAT":
        return "a core may start in a mode that saturates this NOSAT conversion; call pto.init_core() first"
    if op.name.startswith("mte_") and not explicit:
        return 'the assembler of 2026-08 takes a DMA only under @pto.jit(mode="explicit")'
    if op.bare_name == "vscatter" and not op.attrs["aligned"]:
        return "the vendor's manual wants a 32-byte aligned base for a scatter; move the remainder into the offsets"
    if op.name not in ("vmi.vci", "vmi.vintlv", "vmi.vdintlv"):
        return None
    if op.attrs.get("order") == "DESC":
        return "a descending vci is reported to give wrong lanes on a device; subtract an ascending one"
    if (t := op.results[0].type).nbytes < isa.REGISTER_BYTES:
        return f"{op.bare_name} on a part-filled register, such as a {t}, may give wrong lanes on a device"
    return None


def add_notes(program: Program) -> None:
    """Add a note for each kind of caveat, with the first line that has it."""
    lines: dict[str, int] = {}
    initialized = any(op.name in ("init_core", "set_ctrl") for op in program.body.walk())
    for op in program.body.walk():
        if caveat := _caveat(op, program.explicit, initialized):
            lines.setdefault(caveat, op.line)
    program.notes += [f"line {line}: {caveat}" for caveat, line in lines.items()]
