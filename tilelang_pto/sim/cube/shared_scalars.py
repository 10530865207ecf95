"""`T.alloc_ss`: words that the three scalar units of a group share. PTODSL cannot reach them, so the calls are ours."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.fractals import Runs
from tilelang_pto.isa.machine import SHARED_SCALAR_BYTES
from tilelang_pto.mir.program import Op
from tilelang_pto.sim.cube import memories
from tilelang_pto.sim.engine import memory
from tilelang_pto.sim.engine.code import Code, Step, StepBuilder
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import Lanes, as_lanes
from tilelang_pto.sim.engine.pipes import S
from tilelang_pto.sim.tracer.builder import builder, by_name
from tilelang_pto.sim.tracer.values import coerce, integer, results


def load_shared_scalar(dtype: str, address: Any) -> Any:
    return results(builder().emit("load_shared_scalar", [integer(address)], [isa.ScalarType(dtype)]))


def store_shared_scalar(dtype: str, address: Any, value: Any) -> None:
    builder().emit("store_shared_scalar", [integer(address), coerce(value, isa.ScalarType(dtype))])


def _word(cores: Cores, op: Op, env: Env, dtype: str) -> tuple[str, Runs, int]:
    address, size = cores.uniform(op, env[op.operands[0].id], "an address"), isa.itemsize(dtype)
    if not 0 <= address <= SHARED_SCALAR_BYTES - size:
        raise cores.error(op, f"{op.name} is out of range: it is at byte {address} of {SHARED_SCALAR_BYTES}")
    return "ss", Runs(0, (), size), address


def _load(code: Code, op: Op) -> Step:
    (result,) = op.results

    def step(cores: Cores, env: Env) -> None:
        value = memories.read(cores, op, S, *_word(cores, op, env, result.type.dtype))
        env[result.id] = memory.from_bytes(
            Lanes(np.array(value.data), value.taint), isa.scalar_dtype(result.type.dtype)
        )

    return step


def _store(code: Code, op: Op) -> Step:
    stored = op.operands[1]

    def step(cores: Cores, env: Env) -> None:
        word, value = _word(cores, op, env, stored.type.dtype), as_lanes(env[stored.id], stored.type.dtype)
        undefined = cores.use(op, value.taint, None, None)
        undefined = undefined and (undefined[0], memory.as_bytes(undefined[1]))
        memories.write(cores, op, S, *word, memory.as_bytes(value.data), undefined)

    return step


SIMULATOR_ONLY = by_name(load_shared_scalar, store_shared_scalar)
STEPS: dict[str, StepBuilder] = {"load_shared_scalar": _load, "store_shared_scalar": _store}
