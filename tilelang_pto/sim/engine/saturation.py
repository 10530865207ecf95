"""The core's saturation mode, which three bits of its CTRL register choose."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tilelang_pto import isa
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.engine.code import Code, Step, StepBuilder
from tilelang_pto.sim.engine.cores import Cores, Env

#: With `_GLOBAL`, the other two bits decide and each instruction's own flag is ignored.
_GLOBAL, _INTEGERS_WRAP, _FLOATS_OVERFLOW = 1 << 60, 1 << 59, 1 << 48
#: `pto.init_core` sets this bit, which has no effect here.
_PRESET = 1 << 3


def by_mode(op: Op, build: Callable[[bool | None], Step]) -> Step:
    """The step for an instruction that can saturate. `build` gets None where the instruction decides for itself."""
    dtype, own, forced = op.results[0].type.dtype, build(None), functools.cache(build)
    if dtype == "f32":
        return own
    switch = _INTEGERS_WRAP if isa.is_integer(dtype) else _FLOATS_OVERFLOW

    def step(cores: Cores, env: Env) -> int | None:
        return (forced(not cores.control & switch) if cores.control & _GLOBAL else own)(cores, env)

    return step


def _get_ctrl(code: Code, op: Op) -> Step:
    return lambda cores, env: env.__setitem__(op.results[0].id, cores.control)


def _set_ctrl(code: Code, op: Op) -> Step:
    def step(cores: Cores, env: Env) -> None:
        control = cores.uniform(op, env[op.operands[0].id], "the CTRL register")
        if control & ~(_GLOBAL | _INTEGERS_WRAP | _FLOATS_OVERFLOW | _PRESET):
            raise cores.error(op, f"only bits 48, 59 and 60 of CTRL are simulated, and this sets {control:#x}")
        cores.control = control

    return step


def _init_core(code: Code, op: Op) -> Step:
    def step(cores: Cores, env: Env) -> None:
        cores.atomic.clear()
        cores.control = cores.control & _FLOATS_OVERFLOW | _PRESET

    return step


STEPS: dict[str, StepBuilder] = {"get_ctrl": _get_ctrl, "set_ctrl": _set_ctrl, "init_core": _init_core}
