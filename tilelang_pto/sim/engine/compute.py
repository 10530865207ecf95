"""Steps for vector instructions that touch no memory: the table gives the data, and this module the taint."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa import Inactive, conversions, numerics
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op, Value
from tilelang_pto.sim.engine import lanes
from tilelang_pto.sim.engine.code import Code, Step, builds
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import Deps, Fault, Lanes, Undefined, any_lane, as_lanes, bits_of, whole_lanes
from tilelang_pto.sim.engine.saturation import by_mode

Function = Callable[..., Any]
#: From the instruction's function, its inputs, one cause's bits in each and a result's data, that cause's result bits.
Rule = Callable[[Function, Sequence[Lanes], list[Array], Array], Any]

_MOST_GROUPS = 8
#: On f16 these follow the core's saturation mode.
_ARITHMETIC = frozenset("vadd vsub vmul vdiv vadds vmuls vmula vaxpy vexp vln vsqrt vlrelu vprelu".split())


def by_lane(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
    return whole_lanes(any_lane(planes), result)


def by_bit(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Any:
    """For an instruction that only moves bits: the spoiled ones move the same way."""
    return function(*(plane.view(value.data.dtype) for plane, value in zip(planes, inputs, strict=True)))


def _same_bits(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
    return planes[0] | planes[-1]


def _unless_decided(*, by: bool) -> Rule:
    """For `and`, where a sound 0 decides the bit, and `or`, where a sound 1 does."""

    def rule(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
        left, right = ((~bits_of(x.data) if by else bits_of(x.data)) | x.spoiled() for x in inputs)
        return planes[0] & right | planes[1] & left

    return rule


def _steered(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
    """For shifts and `vselr`, whose second operand says where the bits of the first go."""
    moved = function(planes[0].view(inputs[0].data.dtype), inputs[1].data)
    return bits_of(moved) | whole_lanes(planes[1] != 0, result)


def _selected(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
    return np.where(inputs[0].data, planes[1], planes[2]) | whole_lanes(planes[0], result)


RULES: dict[str, Rule] = {
    "vand": _unless_decided(by=False),
    "vor": _unless_decided(by=True),
    "vsel": _selected,
    **dict.fromkeys(("vxor", "vnot"), _same_bits),
    **dict.fromkeys(("vshl", "vshr", "vshls", "vshrs", "vselr"), _steered),
    **dict.fromkeys(
        ("vbrc", "vintlv", "vdintlv", "channel_split", "channel_merge", "vinterpret_cast", "vunzip", "vzip"), by_bit
    ),
}


def _registers(t: Any) -> int:
    return t.registers if isinstance(t, isa.VType) else 0


def _as_tuple(outcome: Any) -> tuple[Array, ...]:
    return outcome if isinstance(outcome, tuple) else (outcome,)


def rearranged(inputs: Sequence[Lanes], function: Function, t: Any) -> list[Lanes]:
    """The values of type `t` that `function` makes by moving the bits of `inputs`."""
    results = _as_tuple(function(*(value.data for value in inputs)))
    taints = lanes.spread(inputs, lambda planes: by_bit(function, inputs, planes, results[0]), len(results))
    deps = lanes.joined(inputs, _registers(t))
    return [Lanes(data, taint, deps) for data, taint in zip(results, taints, strict=True)]


def _interleaved_deps(name: str, inputs: Sequence[Lanes], registers: int) -> list[Deps]:
    """Which source registers each register of the two results draws on."""
    if name == "vintlv":
        both = lanes.regroup(lanes.joined(inputs, registers), 2 * registers)
        return [both[:registers], both[registers:]]
    row = lanes.regroup(inputs[0].deps, registers) + lanes.regroup(inputs[1].deps, registers)
    return [lanes.regroup(row, registers)] * 2


def _may_be_illegal(name: str, source: Value, steering: Value) -> bool:
    if name == "vselr":  # The index wraps at the end of the register, which a shorter vector does not fill.
        return bool(source.type.nbytes < isa.REGISTER_BYTES)
    return steering.const is None or not 0 <= steering.const < isa.bits(source.type.dtype)


def _illegal(op: Op, inputs: Sequence[Lanes]) -> tuple[lanes.Cause, Array]:
    """The lanes whose shift count or `vselr` index is out of range."""
    source, steering = inputs
    if op.bare_name == "vselr":
        cause: lanes.Cause = Undefined(op.line, "selects a lane that the vector does not have")
        limit = source.data.shape[1]
    else:
        limit = 8 * source.data.itemsize
        cause = Fault(op.line, f"a shift count of {op.bare_name} is outside 0 to {limit - 1} in an active lane")
    return cause, whole_lanes((bits_of(steering.data) >= limit) & (steering.spoiled() == 0), source.data)


def _masked(op: Op, value: Lanes, mask: Lanes, inactive: Inactive) -> Lanes:
    """A result once its governing mask has acted."""
    data = np.where(mask.data, bits_of(value.data), lanes.no_bits(value.data)).view(value.data.dtype)
    taint = None
    if value.taint or mask.taint:
        (taint,) = lanes.spread(
            [value, mask], lambda p: np.where(mask.data, p[0], p[0].dtype.type(0)) | whole_lanes(p[1], data)
        )
    if inactive is Inactive.UNDEFINED:
        cause = Undefined(op.line, f"masks off lanes of {op.bare_name}, which then hold nothing definite")
        taint = lanes.with_cause(taint, cause, whole_lanes(~mask.data, data))
    return Lanes(data, taint, value.deps)


def _fetcher(value: Value) -> Callable[[Env], Lanes]:
    """Reads an operand as lanes. A signless scalar is signed, but a signless lane is not."""
    slot, t = value.id, value.type
    if not isinstance(t, isa.ScalarType):
        return lambda env: env[slot]
    dtype = isa.lane_dtype("i32" if t.dtype == "index" else t.dtype)

    def fetch(env: Env) -> Lanes:
        scalar = as_lanes(env[slot], t.dtype)
        if scalar.data.dtype == dtype:
            return scalar
        data = scalar.data.astype(dtype)
        return Lanes(data, lanes.spread([scalar], lambda p: whole_lanes(p[0] != 0, data))[0], scalar.deps)

    return fetch


def lanewise(
    op: Op, function: Function, sources: Sequence[Value], mask: Value | None, inactive: Inactive, rule: Rule
) -> Step:
    """The step for an instruction whose results are `function` of `sources`, under a governing mask."""
    fetchers, outs = [_fetcher(value) for value in sources], [value.id for value in op.results]
    width, name = op.results[0].type.lanes, op.bare_name
    registers = _registers(op.results[0].type) or max(_registers(value.type) for value in sources)
    registers = 0 if width <= _MOST_GROUPS else registers  # A short vector stays in as many as it came in.
    checked = rule is _steered and _may_be_illegal(name, *sources)
    simple = len(outs) == 1 and not checked

    def step(cores: Cores, env: Env) -> None:
        inputs = [fetch(env) for fetch in fetchers]
        outcome = function(*[value.data for value in inputs])
        governing = env[mask.id] if mask else None
        if governing is not None and governing.prefix == width and not governing.deps:
            governing = None
        tainted = any([value.taint for value in inputs])  # noqa: C419
        if simple and governing is None and not tainted:
            env[outs[0]] = Lanes(outcome, None, lanes.joined(inputs, registers))
            return
        results = _as_tuple(outcome)
        if name in ("vintlv", "vdintlv"):
            deps = _interleaved_deps(name, inputs, registers)
        else:
            deps = [lanes.joined([*inputs, governing] if governing else inputs, registers)] * len(outs)
        for k, (out, data) in enumerate(zip(outs, results, strict=True)):
            taint = None
            if tainted:
                (taint,) = lanes.spread(inputs, lambda p, k=k, data=data: _pick(rule(function, inputs, p, data), k))  # type: ignore[misc]
            if checked:
                taint = lanes.with_cause(taint, *_illegal(op, inputs))
            env[out] = Lanes(data, taint, deps[k])
            if governing is not None and governing.prefix != width:
                env[out] = _masked(op, env[out], governing, inactive)

    return step


def _pick(outcome: Any, k: int) -> Any:
    return outcome[k] if isinstance(outcome, tuple) else outcome


def reducing(op: Op, function: Function, sources: Sequence[Value], mask: Value, groups: Function | None) -> Step:
    """The step for a reduction of the last of `sources`. `groups` maps its spoiled lanes to the result's."""
    (result,) = op.results
    # Groups of whole registers are reduced apart, each into a register of its own.
    apart = result.type.lanes if groups and result.type.lanes <= _registers(sources[-1].type) else 1

    def step(cores: Cores, env: Env) -> None:
        *carried, source = inputs = [env[value.id] for value in sources]
        governing = env[mask.id]
        active = None if governing.prefix == source.data.shape[1] else governing.data
        data = function(*(value.data for value in inputs), active)
        taint = carried[0].taint if carried else None
        for used in (cores.use(op, governing.taint, None, None), cores.use(op, source.taint, active, None)):
            if used:
                spoiled = used[1] != 0
                spoiled = groups(spoiled) if groups else spoiled.any(axis=1, keepdims=True)
                taint = lanes.with_cause(taint, used[0], whole_lanes(spoiled, data))
        env[result.id] = Lanes(data, taint, lanes.joined([*inputs, governing], apart))

    return step


@functools.cache
def first_lanes(count: int, size: int) -> Lanes:
    return Lanes(numerics.first_lanes(np.full((1, 1), count), size=size, group=None), prefix=count)


@builds("vmi.create_mask")
def create_mask(code: Code, op: Op) -> Step:
    operand, result, group = op.operands[0], op.results[0], op.attrs.get("group")
    size = result.type.lanes

    def step(cores: Cores, env: Env) -> None:
        count = env[operand.id]
        if type(count) is int and group is None:
            env[result.id] = first_lanes(min(max(count, 0), size), size)
            return
        count = as_lanes(count, operand.type.dtype)
        data = numerics.first_lanes(count.data, size=size, group=group)
        (taint,) = lanes.spread([count], lambda planes: whole_lanes(planes[0] != 0, data))
        env[result.id] = Lanes(data, taint, count.deps)

    return step


def _conversion(op: Op, forced: bool | None) -> Step:
    source, target = op.operands[0].type.dtype, op.results[0].type.dtype
    rounding, own = conversions.conversion_options(source, target, op.attrs.get("rounding"), op.attrs.get("saturate"))
    saturate = own if forced is None else forced
    function = functools.partial(
        conversions.convert, source=source, target=target, rounding=rounding, saturate=saturate
    )
    moves_bits = isa.is_integer(source) and isa.is_integer(target) and not saturate
    return lanewise(
        op, function, [x for x in op.operands if x], None, Inactive.UNMASKED, by_bit if moves_bits else by_lane
    )


def _saturating(function: Function) -> Function:
    return lambda *operands: conversions.to_float(function(*operands), np.dtype(np.float16), "R", saturate=True)


def instruction(op: Op, entry: isa.Instr, inactive: Inactive) -> Step:
    """The step for an operation that means what `entry` means."""
    assert entry.meaning is not None
    function = entry.meaning([x and x.type for x in op.operands], [x.type for x in op.results], op.attrs)
    rule = RULES.get(entry.name, by_lane)
    if entry.name == "vcvt":
        return by_mode(op, functools.partial(_conversion, op))
    if inactive is Inactive.UNMASKED:
        return lanewise(op, function, [x for x in op.operands if x], None, inactive, rule)
    *sources, mask = op.operands
    if entry.name in _ARITHMETIC and op.results[0].type.dtype == "f16":
        return by_mode(
            op, lambda on: lanewise(op, _saturating(function) if on else function, sources, mask, inactive, rule)
        )
    if inactive is not Inactive.IDENTITY:
        return lanewise(op, function, sources, mask, inactive, rule)
    count = op.results[0].type.lanes
    groups = (lambda spoiled: spoiled.reshape(len(spoiled), count, -1).any(axis=2)) if len(sources) == 1 else None
    return reducing(op, function, sources, mask, groups)


@builds(*(f"vmi.{name}" for name, entry in isa.INSTRUCTIONS.items() if entry.meaning and name != "create_mask"))
def _vmi(code: Code, op: Op) -> Step:
    entry = isa.INSTRUCTIONS[op.bare_name]
    return instruction(op, entry, entry.inactive)
