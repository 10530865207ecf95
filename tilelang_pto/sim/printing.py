"""`tl.sim.printf`, which is what `T.print` becomes."""

from __future__ import annotations

import re
import sys
from typing import Any

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op
from tilelang_pto.sim import scalars
from tilelang_pto.sim.engine.code import Code, Step
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import as_lanes
from tilelang_pto.sim.simt.calls import current_launch
from tilelang_pto.sim.simt.launch import ALL_THREADS, SimtLaunch
from tilelang_pto.sim.simt.vectors import is_vector
from tilelang_pto.sim.tracer.builder import builder, by_name, require
from tilelang_pto.sim.tracer.values import DType, const, is_literal, unwrap

_FIELD = re.compile(r"%[dfs%]")


def _literal_type(x: Any) -> DType:
    return DType("f32" if isinstance(x, float) else "si64" if x < 0 else "ui64")


def printf(text: str, *args: Any) -> None:
    """`%d`, `%f` and `%s`, for a truth value, each take a scalar or a register."""
    fields = [field for field in _FIELD.findall(text) if field != "%%"]
    require(len(fields) == len(args), f"this text takes {len(fields)} values, not {len(args)}")
    require(not any(map(is_vector, args)), "a short vector is printed one element at a time")
    values = [unwrap(const(x, dtype=_literal_type(x)) if is_literal(x) else x) for x in args]
    builder().emit("simt.printf" if current_launch() else "printf", values, text=text, fields=tuple(fields))


def _words(cores: Cores, op: Op, env: Env, mask: Array) -> list[Array]:
    """Each operand as text, by core and lane. Printing undefined data is no error, and shows it."""
    words = []
    for value, field in zip(op.operands, op.attrs["fields"], strict=True):
        lanes = as_lanes(env[value.id], "i1" if isinstance(value.type, isa.MaskType) else scalars.element(value.type))
        if field == "%s":
            shown = np.where(lanes.data, "true", "false")
        else:
            shown = np.char.mod(field, lanes.data.astype(np.float64 if field == "%f" else object))
        undefined = cores.use(op, lanes.taint, mask, None)
        words.append(np.where(undefined[1] != 0, "undefined", shown) if undefined else shown)
    return words


def _line(op: Op, words: list[str]) -> str:
    return str(_FIELD.sub(lambda field: "%%" if field[0] == "%%" else "%s", op.attrs["text"]) % tuple(words))


def _in_cores(code: Code, op: Op) -> Step:
    def step(cores: Cores, env: Env) -> None:
        words = _words(cores, op, env, ALL_THREADS)
        for row, core in enumerate(cores.ids.tolist()):
            cores.run.printed.append((core, _line(op, [" ".join(each[row % len(each)]) for each in words])))

    return step


def in_threads(launch: SimtLaunch, op: Op) -> None:
    cores = launch.cores
    words = [np.broadcast_to(each, launch.shape) for each in _words(cores, op, launch.env, launch.mask)]
    for row, thread in np.argwhere(np.broadcast_to(launch.mask, launch.shape)):
        cores.run.printed.append((int(cores.ids[row]), _line(op, [each[row, thread] for each in words])))


def write(printed: list[tuple[int, str]], stream: str | None) -> None:
    """Core by core, so that the order does not depend on which cores ran together."""
    if printed and stream:
        print(*(line for _, line in sorted(printed, key=lambda item: item[0])), sep="\n", file=getattr(sys, stream))


SIMULATOR_ONLY = by_name(printf)
STEPS = {"printf": _in_cores}
