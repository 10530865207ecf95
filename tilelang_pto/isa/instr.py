"""What an entry of the instruction tables holds. `vmi.py` and `simd.py` are the tables."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilelang_pto.isa import effects, rules
from tilelang_pto.isa.types import IsaError, MaskType, PtrType, ScalarType, Type, VType, bits, is_integer


class Kind(enum.Enum):
    """What an operand may be."""

    VECTOR = "a vector"
    MASK = "a mask"
    LOGICAL = "a vector or a mask"
    SCALAR = "a scalar (a one-lane vector goes through vbrc)"
    COUNT = "a scalar shift count"
    SEED = "a typed scalar or a vector"
    INTEGER = "an integer scalar"
    POINTER = "a pointer into UB"

    def admits(self, t: object) -> bool:
        if isinstance(t, VType):
            return self in (Kind.VECTOR, Kind.LOGICAL, Kind.SEED)
        if isinstance(t, MaskType):
            return self in (Kind.MASK, Kind.LOGICAL)
        if isinstance(t, ScalarType):
            return is_integer(t.dtype) if self in (Kind.INTEGER, Kind.COUNT) else self in (Kind.SCALAR, Kind.SEED)
        return isinstance(t, PtrType) and self is Kind.POINTER and t.space == "ub"


@dataclasses.dataclass(frozen=True)
class Operand:
    name: str
    kind: Kind
    optional: bool = False


_KINDS = {kind.name.lower(): kind for kind in Kind}


def operands(text: str) -> tuple[Operand, ...]:
    """Reads `"source count:count mask?"`. The kind is a vector unless it is given or is the name; `?` is optional."""
    found = []
    for word in text.split():
        name, _, kind = word.removesuffix("?").partition(":")
        found.append(Operand(name, _KINDS[kind] if kind else _KINDS.get(name, Kind.VECTOR), word.endswith("?")))
    return tuple(found)


class Inactive(enum.Enum):
    """What becomes of a lane that the governing mask, which is the last operand, switches off."""

    ZERO = "the result is zero, or false"
    ZERO_SOURCE = "the source counts as zero"
    UNDEFINED = "the result is nothing that a program may rely on"
    IDENTITY = "it does not take part"
    UNTOUCHED = "memory is left as it was"
    UNMASKED = "the instruction has no governing mask"


class Taint(enum.Enum):
    """How the simulator carries untrusted bits from the operands to the results."""

    LANE = "any bit of a lane taints that lane"
    MOVE = "the bits move as the data does"
    BIT = "each bit taints the same bit"
    AND = "as BIT, unless the other operand has a clean 0 there"
    OR = "as BIT, unless the other operand has a clean 1 there"
    PRODUCT = "as LANE, but of the last two operands a clean integer 0 in one hides the other"
    SELECT = "the chosen operand and the mask count"
    SHIFT = "the bits move by the second operand, which taints whole lanes"
    PERMUTE = "the lanes move by the second operand, which taints whole lanes"


class Unit(enum.IntEnum):
    """Where an instruction runs. The first five are the sub-units that each of the two execution units has."""

    ADD = 0
    CONVERT = 1
    MULTIPLY = 2
    MOVE = 3
    TRANSCENDENTAL = 4
    LOAD = 5
    STORE = 6
    GATHER = 7
    SCATTER = 8
    SCALAR = 9
    SCALAR_LOAD = 10
    SCALAR_STORE = 11
    BRANCH = 12
    BARRIER = 13


class Basis(enum.Enum):
    """Where a cost comes from."""

    MEASURED = "measured"
    INFERRED = "inferred"  # a figure is borrowed from the closest measured relative
    ASSUMED = "assumed"  # nothing general is published, so the figures are set on the dear side


@dataclasses.dataclass(frozen=True)
class Cost:
    """`latency` runs from issue to completion, and `interval` is how long the instruction blocks its (sub-)unit.

    For a barrier, `latency` is the earliest release after issue, and `interval` the shortest period between two.
    """

    unit: Unit
    latency: int
    interval: int = 1
    basis: Basis = Basis.MEASURED
    cross_lane: bool = False  # only execution unit 0 moves data between lanes
    ports: int = 1  # of the two UB ports
    forward: int | None = None  # replaces the usual forwarding rule
    dtypes: str = ".*"  # a regular expression for those that it holds for; a conversion's reads "f32>f16"
    mode: str = ""  # the only mode that it holds for, such as "1PT"
    slow: tuple[int, int] | None = None  # latency and interval at the slow rate, where the indices decide the cost

    def at_slow_rate(self) -> Cost:
        return dataclasses.replace(self, latency=self.slow[0], interval=self.slow[1]) if self.slow else self

    def scaled(self, factor: float) -> Cost:
        """This cost with its assumed figures multiplied by `factor`."""
        if self.basis is not Basis.ASSUMED or factor == 1:
            return self
        latency, interval = (max(1, round(figure * factor)) for figure in (self.latency, self.interval))
        return dataclasses.replace(self, latency=latency, interval=interval)


class IllegalOperand(NamedTuple):
    """The second operands for which an operation has no result. `holds` takes an int or an array."""

    holds: Callable[[Any], Any]
    message: str


def zero_divisor(dtype: str) -> IllegalOperand | None:
    return IllegalOperand(lambda divisor: divisor == 0, "integer division by zero") if is_integer(dtype) else None


def stray_count(dtype: str) -> IllegalOperand:
    width = bits(dtype)
    return IllegalOperand(lambda count: (count < 0) | (count >= width), f"a shift count is outside 0 to {width - 1}")


#: Given a call's operand types, result types and keywords, the function from operand lanes to result lanes.
Meaning = Callable[[Sequence[Any], Sequence[Any], Mapping[str, Any]], Callable[..., Any]]


@dataclasses.dataclass(frozen=True)
class Instr:
    """One instruction. The simulator runs `meaning` and `taint`; the barrier pass reads `lanes` and `fold`.

    The two pairs are kept apart, so that one slip cannot fool both the pass and the checker of its barriers.
    """

    name: str
    operands: tuple[Operand, ...] = ()
    dtypes: tuple[str, ...] = ()
    #: Takes the governing mask only if `inactive` is IDENTITY or ZERO_SOURCE. A memory instruction has none.
    meaning: Meaning | None = None
    rule: Callable[[rules.Call], tuple[Type, ...]] = rules.lanewise
    inactive: Inactive = Inactive.ZERO
    keywords: tuple[str, ...] = ()
    results: int = 1
    lanes: effects.LaneMap = effects.same_lanes
    access: effects.MemoryAccess | None = None
    #: A rule, or what gives a call's rule or its function from the source's tainted lanes to the result's.
    taint: Taint | Callable[..., Any] = Taint.LANE
    #: From the first operand's dtype, the values of the second that leave a lane without a result, if any.
    illegal: Callable[[str], IllegalOperand | None] = lambda dtype: None
    #: The operation on integers and masks that analyses evaluate it as, if any.
    fold: str = ""
    #: The result dtypes on which the core's mode can force the keyword `forced` of `meaning` to saturate or not.
    saturates: tuple[str, ...] = ()
    #: No result is below zero, so the zeros in its inactive lanes cannot win a maximum.
    non_negative: bool = False
    #: A physical instruction's costs; the first that fits counts.
    costs: tuple[Cost, ...] = ()
    #: The physical instruction that a VMI one costs as much as, if it has another name.
    physical: str = ""
    #: The positional parameters in PTODSL, if they are not just the operands. None if it is not offered there.
    ptodsl: str | None = ""
    #: TileLang's operators for it, as "name argument ...", if they differ from its name and operands.
    tir: tuple[str, ...] | None = None

    @property
    def parameters(self) -> list[str]:
        """What PTODSL takes by position."""
        return self.ptodsl.split() if self.ptodsl else [operand.name for operand in self.operands]

    @property
    def operators(self) -> dict[str, list[str]]:
        """TileLang's operators for it, with the names of their arguments."""
        if self.tir is None:
            return {self.name: self.parameters}
        return {name: arguments for name, *arguments in map(str.split, self.tir)}

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], Any]:
        """A call's operands that are given, and apart from them its governing mask or None."""
        governed = self.inactive is not Inactive.UNMASKED and len(operands) == len(self.operands)
        sources, mask = (operands[:-1], operands[-1]) if governed else (operands, None)
        return [source for source in sources if source is not None], mask

    def result_types(self, operands: Sequence[Type | None], attrs: Mapping[str, Any]) -> tuple[Type, ...]:
        """The types that one call gives, or `IsaError` if the assembler is certain to refuse it."""
        try:
            return self.rule(self._checked(operands, attrs))
        except IsaError as error:
            raise IsaError(f"{self.name}: {error}") from None

    def _checked(self, operands: Sequence[Type | None], attrs: Mapping[str, Any]) -> rules.Call:
        missing = len(self.operands) - len(operands)
        rules.require(missing >= 0, f"it takes {len(self.operands)} operands, not {len(operands)}")
        padded = (*operands, *[None] * missing)
        for operand, t in zip(self.operands, padded, strict=True):
            if t is None:
                rules.require(operand.optional, f"`{operand.name}` is required")
            elif not operand.kind.admits(t):
                raise IsaError(f"`{operand.name}` must be {operand.kind.value}, not {t}")
        given = {keyword: value for keyword, value in attrs.items() if value is not None}
        for keyword in given:
            rules.require(keyword in self.keywords, f"it has no keyword {keyword}=")
        pmode = given.get("pmode", "zero")
        rules.require(pmode in ("zero", "zeroing"), f"pmode={pmode!r} never compiles; keep old lanes with vsel")
        return rules.Call(padded, given, self.dtypes)


def plain(function: Callable[..., Any], **keywords: Any) -> Meaning:
    """A meaning that takes the named keywords of the call, with these defaults."""

    def bind(operands: Sequence[Any], results: Sequence[Any], attrs: Mapping[str, Any]) -> Callable[..., Any]:
        given = {keyword: attrs.get(keyword, default) for keyword, default in keywords.items()}
        return functools.partial(function, **given) if given else function

    return bind
