"""Steps for vector instructions that touch no memory: each runs its entry's meaning and taint rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa import Inactive, effects, numerics
from tilelang_pto.isa.instr import Taint
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op, Value
from tilelang_pto.sim.engine import lanes
from tilelang_pto.sim.engine.code import Code, Step, StepBuilder
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import Deps, Fault, Lanes, Undefined, any_lane, as_lanes, bits_of, whole_lanes
from tilelang_pto.sim.engine.saturation import by_mode
from tilelang_pto.sim.tracer.extents import generated

Function = Callable[..., Any]
#: From the instruction's function, its inputs, one cause's bits in each and a result's data, that cause's result bits.
Rule = Callable[[Function, Sequence[Lanes], list[Array], Array], Any]

_MOST_GROUPS = 8


def by_lane(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
    return whole_lanes(any_lane(planes), result)


def by_bit(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Any:
    """For an instruction that only moves bits: the tainted ones move the same way."""
    return function(*(plane.view(value.data.dtype) for plane, value in zip(planes, inputs, strict=True)))


def _same_bits(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
    return planes[0] | planes[-1]


def _unless_decided(*, by: bool) -> Rule:
    """For `and`, where a clean 0 decides the bit, and `or`, where a clean 1 does."""

    def rule(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
        left, right = ((~bits_of(x.data) if by else bits_of(x.data)) | x.tainted() for x in inputs)
        return planes[0] & right | planes[1] & left

    return rule


def _multiplied(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
    if result.dtype.kind in "iu":  # Undefined bits of a float may be a NaN, which no zero hides.
        left, right = ((x.data != 0) | (x.tainted() != 0) for x in inputs[-2:])
        planes = [*planes[:-2], planes[-2] * right, planes[-1] * left]
    return by_lane(function, inputs, planes, result)


def _indexed(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
    """For shifts and `vselr`, whose second operand says where the bits of the first go."""
    moved = function(planes[0].view(inputs[0].data.dtype), inputs[1].data)
    return bits_of(moved) | whole_lanes(planes[1] != 0, result)


def _selected(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
    return numerics.select(inputs[0].data, planes[1], planes[2]) | whole_lanes(planes[0], result)


def _through(place: Function) -> Rule:
    """`place` maps the source's tainted lanes to the result's. A second input is a mask on the source."""

    def rule(function: Function, inputs: Sequence[Lanes], planes: list[Array], result: Array) -> Array:
        tainted = (planes[0] != 0) & inputs[1].data | planes[1] if len(inputs) > 1 else planes[0] != 0
        return whole_lanes(place(tainted) != 0, result)

    return rule


_RULES: dict[Taint, Rule] = {
    Taint.LANE: by_lane,
    Taint.MOVE: by_bit,
    Taint.BIT: _same_bits,
    Taint.AND: _unless_decided(by=False),
    Taint.OR: _unless_decided(by=True),
    Taint.PRODUCT: _multiplied,
    Taint.SELECT: _selected,
    Taint.SHIFT: _indexed,
    Taint.PERMUTE: _indexed,
}


def _registers(t: Any) -> int:
    return t.registers if isinstance(t, isa.VType) else 0


def _as_tuple(outcome: Any) -> tuple[Array, ...]:
    return outcome if isinstance(outcome, tuple) else (outcome,)


def rearranged(inputs: Sequence[Lanes], function: Function, t: Any) -> list[Lanes]:
    """The values of type `t` that `function` makes by moving the bits of `inputs`."""
    results = _as_tuple(function(*[value.data for value in inputs]))
    taints = lanes.spread(inputs, lambda planes: by_bit(function, inputs, planes, results[0]), len(results))
    deps = lanes.joined(inputs, _registers(t))
    return [Lanes(data, taint, deps) for data, taint in zip(results, taints, strict=True)]


def _interleaved_deps(entry: isa.Instr, inputs: Sequence[Lanes], registers: int) -> list[Deps]:
    """Which source registers each register of the two results draws on."""
    if entry.lanes is effects.interleaved:
        both = lanes.regroup(lanes.joined(inputs, registers), 2 * registers)
        return [both[:registers], both[registers:]]
    row = lanes.regroup(inputs[0].deps, registers) + lanes.regroup(inputs[1].deps, registers)
    return [lanes.regroup(row, registers)] * 2


def _illegal(op: Op, entry: isa.Instr, sources: Sequence[Value]) -> tuple[lanes.Cause, Function] | None:
    """If the second operand can leave a lane without a result: the cause, and the test for such values."""
    t = sources[0].type
    # The index wraps at the end of the register, which a short vector does not fill.
    if entry.taint is Taint.PERMUTE and t.nbytes < isa.REGISTER_BYTES:
        return Undefined(op.line, "selects a lane that the vector does not have"), lambda x: bits_of(x) >= t.lanes
    illegal = entry.illegal(t.dtype) if isinstance(t, isa.VType) else None
    if illegal is None or (sources[1].const is not None and not illegal.holds(sources[1].const)):
        return None
    cause = Fault(op.line, f"{illegal.message} in an active lane of {op.bare_name}")
    return cause, lambda x: illegal.holds(x.view(f"i{x.itemsize}"))


def _masked(op: Op, value: Lanes, mask: Lanes, inactive: Inactive) -> Lanes:
    """A result once its governing mask has acted."""
    data = (bits_of(value.data) * mask.data).view(value.data.dtype)
    (taint,) = lanes.spread([value, mask], lambda p: p[0] * mask.data | whole_lanes(p[1], data))
    if inactive is Inactive.UNDEFINED:
        cause = Undefined(op.line, f"masks off lanes of {op.bare_name}, which then hold nothing definite")
        taint = lanes.with_cause(taint, cause, whole_lanes(~mask.data, data))
    return Lanes(data, taint, value.deps)


def _mask(data: Array, taint: None, deps: Deps) -> Lanes:
    count = int(np.count_nonzero(data)) if len(data) == 1 else None
    return Lanes(data, taint, deps, count if count is not None and data[0, :count].all() else None)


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


def _lanewise(op: Op, entry: isa.Instr, function: Function, rule: Rule) -> Step:
    """The step for an instruction whose results are `function` of its operands, under a governing mask."""
    sources, mask = (list(op.operands), None) if entry.inactive is Inactive.ZERO_SOURCE else entry.split(op.operands)
    fetchers, outs = [_fetcher(value) for value in sources], [value.id for value in op.results]
    width, interleaves = op.results[0].type.lanes, entry.lanes in (effects.interleaved, effects.deinterleaved)
    registers = _registers(op.results[0].type) or max(_registers(value.type) for value in sources)
    registers = 0 if width <= _MOST_GROUPS else registers  # A short vector stays in as many as it came in.
    illegal = _illegal(op, entry, sources)
    simple, make = len(outs) == 1, _mask if isinstance(op.results[0].type, isa.MaskType) else Lanes
    # Printed code makes its constants anew at each use, from the very same operands.
    latest: tuple[Any, Any] = None, None

    def step(cores: Cores, env: Env) -> None:
        nonlocal latest
        inputs, known = [fetch(env) for fetch in fetchers], latest
        governing = env[mask.id] if mask else None
        if governing is not None and governing.prefix == width and not governing.deps:
            governing = None
        if known[0] == inputs and governing is None:
            env[outs[0]] = known[1]
            return
        outcome = function(*[value.data for value in inputs])
        tainted = any([value.taint for value in inputs])  # noqa: C419
        strays = illegal is not None and illegal[1](inputs[1].data).any()
        if simple and governing is None and not tainted and not strays:
            env[outs[0]] = value = make(outcome, None, lanes.joined(inputs, registers))
            if len(outcome) == 1 and not value.deps:
                latest = inputs, value
            return
        results = _as_tuple(outcome)
        if interleaves:
            deps = _interleaved_deps(entry, inputs, registers or 1)
        else:
            deps = [lanes.joined([*inputs, governing] if governing else inputs, registers)] * len(outs)
        for k, (out, data) in enumerate(zip(outs, results, strict=True)):
            taint = None
            if tainted:
                (taint,) = lanes.spread(inputs, lambda p: _pick(rule(function, inputs, p, data), k))  # noqa: B023
            if illegal and strays:
                stray = illegal[1](inputs[1].data) & (inputs[1].tainted() == 0)
                taint = lanes.with_cause(taint, illegal[0], whole_lanes(stray, data))
            env[out] = Lanes(data, taint, deps[k])
            if governing is not None and governing.prefix != width:
                env[out] = _masked(op, env[out], governing, entry.inactive)

    return step


def _pick(outcome: Any, k: int) -> Any:
    """The taint of result `k`. A rule may give one array for all the results."""
    return outcome[k] if isinstance(outcome, tuple) else outcome


def _reducing(op: Op, function: Function, groups: Function | None) -> Step:
    """The step for a reduction of the last vector operand. `groups` maps its tainted lanes to the result's."""
    (*sources, mask), (result,) = op.operands, op.results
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
                tainted = used[1] != 0
                tainted = groups(tainted) if groups else tainted.any(axis=1, keepdims=True)
                taint = lanes.with_cause(taint, used[0], whole_lanes(tainted, data))
        env[result.id] = Lanes(data, taint, lanes.joined([*inputs, governing], apart))

    return step


@functools.cache
def _first_lanes(count: int, size: int) -> Lanes:
    return Lanes(numerics.first_lanes(np.full((1, 1), count), size=size, group=None), prefix=count)


def _create_mask(op: Op) -> Step:
    operand, result, group = op.operands[0], op.results[0], op.attrs.get("group")
    size = result.type.lanes

    def step(cores: Cores, env: Env) -> None:
        count = env[operand.id]
        if type(count) is int and group is None:
            env[result.id] = _first_lanes(min(max(count, 0), size), size)
            return
        count = as_lanes(count, operand.type.dtype)
        if not (count.taint or count.deps) and count.data.min() >= size:
            env[result.id] = _first_lanes(size, size)
            return
        data = numerics.first_lanes(count.data, size=size, group=group)
        (taint,) = lanes.spread([count], lambda planes: whole_lanes(planes[0] != 0, data))
        env[result.id] = Lanes(data, taint, count.deps)

    return step


def _constant_mask(op: Op, data: Array) -> Step:
    mask, out = _mask(data, None, ()), op.results[0].id
    return lambda cores, env: env.__setitem__(out, mask)


def _step(op: Op, entry: isa.Instr, forced: bool | None) -> Step:
    assert entry.meaning is not None
    attrs = op.attrs if forced is None else {**op.attrs, "forced": forced}
    call = [x and x.type for x in op.operands], [x.type for x in op.results], attrs
    function, taint = entry.meaning(*call), entry.taint if isinstance(entry.taint, Taint) else entry.taint(*call)
    if not op.operands:
        return _constant_mask(op, function())
    if entry.inactive is Inactive.IDENTITY:
        return _reducing(op, function, None if isinstance(taint, Taint) else taint)
    return _lanewise(op, entry, function, _RULES[taint] if isinstance(taint, Taint) else _through(taint))


def _stray_lanes_undefined(op: Op, select: Step) -> Step:
    """A device wraps the index of a `vselr`. In one that replaces a gather, such an index is out of bounds."""
    (table, index), out = op.operands, op.results[0].id
    cause = lanes.Stray(op.line, "looks up an index outside its table", op)

    def step(cores: Cores, env: Env) -> None:
        select(cores, env)
        stray = bits_of(env[index.id].data) >= table.type.lanes
        if stray.any():
            value, stray = env[out], stray & (env[index.id].tainted() == 0)
            taint = lanes.with_cause(value.taint, cause, whole_lanes(stray, value.data))
            env[out] = Lanes(value.data, taint, value.deps)

    return step


def _instruction(code: Code, op: Op) -> Step:
    entry = isa.entry_of(op.name)
    assert entry is not None
    if entry.fold == "first":  # Tail masks are so common that constant ones are cached.
        return _create_mask(op)
    if getattr(op.results[0].type, "dtype", None) in entry.saturates:
        return by_mode(op, functools.partial(_step, op, entry))
    step = _step(op, entry, None)
    return _stray_lanes_undefined(op, step) if op.name == "vmi.vselr" and op in generated(code.program) else step


STEPS: dict[str, StepBuilder] = {name: _instruction for name, entry in isa.entries() if entry.meaning}
