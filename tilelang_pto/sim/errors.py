"""What the simulator raises."""

from __future__ import annotations

import dataclasses

from tilelang_pto.mir.program import Op, Program


class SimError(Exception):
    """The assembler or the device would refuse this kernel, or get it wrong. `lines` are in the PTODSL text."""

    def __init__(self, message: str, lines: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.lines = lines

    @classmethod
    def at(cls, program: Program, line: int, message: str, *related: int) -> SimError:
        """The error with the place before its first line, and the source lines after it."""
        first, *rest = message.split("\n")
        lines = tuple(dict.fromkeys((*related, line)))
        return cls("\n".join([f"{program.path}:{line}: {first}", *(quote(program, n) for n in lines), *rest]), lines)


@dataclasses.dataclass(frozen=True)
class Hazard:
    """Two accesses to the same bytes that nothing orders, or a flag that is set twice or left set.

    `kind` is `"RAW"`, `"WAR"`, `"WAW"` or `"flag"`; `lines` are those of the earlier and the later operation; `cure` is
    the barrier or flag that would order them.
    """

    kind: str
    lines: tuple[int, int]
    cure: str
    message: str = dataclasses.field(compare=False)

    def __str__(self) -> str:
        return self.message


class HazardError(SimError):
    """A barrier or a flag is missing, or two cores race."""

    def __init__(self, message: str, lines: tuple[int, ...] = (), hazard: Hazard | None = None) -> None:
        super().__init__(message, lines)
        self.hazard = hazard


def quote(program: Program, line: int) -> str:
    """One line of the kernel, as messages show it."""
    return f"{line:5} | {program.source(line)}"


def hazard_between(program: Program, kind: str, first: Op, second: Op, where: str, cure: str) -> Hazard:
    """The hazard between two accesses. `where` names the bytes."""
    earlier = "reads" if kind == "WAR" else "writes"
    later = "reads" if kind == "RAW" else "writes"
    message = (
        f"{program.path}:{second.line}: {kind} hazard on {where}: {first.bare_name} on line {first.line} {earlier} "
        f"what {second.bare_name} on line {second.line} {later}, and nothing orders them\n"
        f"{quote(program, first.line)}\n{quote(program, second.line)}\n  fix: {cure}"
    )
    return Hazard(kind, (first.line, second.line), cure, message)
