"""Holds each access of a compiled kernel to its own buffer.

A load often covers lanes that nothing uses, so the bytes that it takes from outside are undefined: an error only if
they reach a result. A store outside is an error at once, and so is an active lane of a gather that we generated.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto import isa
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.program import Op, Program, Value
from tilelang_pto.sim.engine.cores import Cores, Env
from tilelang_pto.sim.engine.lanes import Lanes, Stray, Undefined
from tilelang_pto.sim.engine.ub import Footprint, UndefinedBits
from tilelang_pto.sim.errors import SimError
from tilelang_pto.sim.tracer.extents import Target, targets


class Window(NamedTuple):
    """The bytes that an access may touch. `start` is a column if the cores are at different versions."""

    target: Target
    start: int | Array
    size: int

    def outside(self, addresses: Array) -> Array:
        return (addresses < self.start) | (addresses >= self.start + self.size)

    def place(self, addresses: Array, flagged: Array) -> str:
        """The first flagged address, in words."""
        extent, width = self.target.extent, isa.itemsize(self.target.dtype)
        offset = int(np.broadcast_to(addresses - self.start, flagged.shape)[flagged][0])
        return (
            f"outside {extent.name}, at byte {offset} of {extent.size} ({self.target.dtype} element {offset // width})"
        )

    def error(self, cores: Cores, op: Op, verb: str, addresses: Array, flagged: Array) -> SimError:
        message = f"{op.bare_name} is out of range{cores.on_core(flagged)}: it {verb} {self.place(addresses, flagged)}"
        return cores.error(op, f"{message}\n  fix: guard or clamp the index, or enlarge {self.target.extent.name}")


def _window(cores: Cores, op: Op, env: Env | None, *, writes: bool) -> Window | None:
    target = targets(cores.run.program).get((op, writes))
    if target is None:
        return None
    extent = target.extent
    if target.version is None:
        return Window(target, extent.start, extent.size if extent.versions == 1 else extent.versions * extent.pitch)
    version = (cores.tasks[-1].env if env is None else env)[target.version.id]
    if isinstance(version, Lanes) and version.taint:
        return Window(target, extent.start, extent.versions * extent.pitch)
    version = version.data[:, :1].astype(np.int64) if isinstance(version, Lanes) else version
    return Window(target, extent.start + version * extent.pitch, extent.size)


def _out_of_bounds(window: Window | None, where: Footprint) -> Array | None:
    """Which bytes of an access are outside its buffer, if any are."""
    if window is None or (
        type(window.start) is int and window.start <= where.lo <= where.hi <= window.start + window.size
    ):
        return None
    addresses = where.addresses()
    flagged = window.outside(addresses) & (addresses >= 0)
    return flagged if flagged.any() else None


def _may_overrun(window: Window, op: Op) -> bool:
    """Hand-written vector code moves whole registers, whatever the size of the buffer."""
    return window.target.extent.hand_written and op.name.startswith(("vmi.", "simd."))


def read_outside(cores: Cores, op: Op, where: Footprint, env: Env | None) -> UndefinedBits | None:
    """The bytes that a read takes from outside its buffer, and the cause that they carry."""
    window = _window(cores, op, env, writes=False)
    flagged = _out_of_bounds(window, where)
    if window is None or flagged is None:
        return None
    kind = Undefined if _may_overrun(window, op) else Stray
    return kind(op.line, f"reads {window.place(where.addresses(), flagged)}", op), flagged


def writes_outside(cores: Cores, op: Op, where: Footprint, env: Env | None) -> bool:
    return _out_of_bounds(_window(cores, op, env, writes=True), where) is not None


def write_outside(
    cores: Cores, op: Op, where: Footprint, data: Array, undefined: UndefinedBits | None, env: Env | None
) -> UndefinedBits | None:
    """Refuse a write outside its buffer. Returns the undefined bits of a write that passes.

    A hand-written store of a register may run past the end, as such code does on devices. What it changes there is
    undefined for the buffer that owns those bytes.
    """
    window = _window(cores, op, env, writes=True)
    if window and "pad" in op.attrs:  # A pad value fills the last block.
        window = window._replace(size=window.size + -window.size % isa.BLOCK_BYTES)
    flagged = _out_of_bounds(window, where)
    if window is None or flagged is None:
        return undefined
    addresses = where.addresses()
    starts_inside = ((addresses >= 0) & ~flagged).any(axis=1) | ~flagged.any(axis=1)
    if not (_may_overrun(window, op) and starts_inside.all()):
        raise window.error(cores, op, "writes", addresses, flagged)
    ub = cores.ub
    old = ub.undefined_bits(where)
    left = np.where(ub.take(ub.data, where) == data, np.uint8(0) if old is None else old, np.uint8(0xFF))
    bits = np.where(flagged, left, undefined[1] if undefined else np.uint8(0))
    inherited = undefined and np.any(np.where(flagged, 0, undefined[1])) and undefined[0]
    return inherited or Stray(op.line, f"writes {window.place(addresses, flagged)}"), bits


def check_start(cores: Cores, op: Op, env: Env) -> None:
    """Refuse a hand-written load of registers whose first element is outside its buffer."""
    window = _window(cores, op, env, writes=False)
    if window and _may_overrun(window, op) and isinstance(op.operands[1].type, isa.ScalarType):
        base, steps = (cores.defined(op, env[value.id], "an address") for value in op.operands[:2])
        start = np.atleast_2d(base + steps * isa.itemsize(op.operands[0].type.dtype))
        if (flagged := window.outside(start)).any():
            raise window.error(cores, op, "reads", start, flagged)


def before_narrowing(offsets: Value) -> Value:
    """The 32-bit indices behind the 16-bit offsets of a gather or scatter that we generated."""
    wide = offsets
    while wide.op and wide.op.name in ("vmi.vcvt", "vmi.vinterpret_cast") and isa.bits(wide.type.dtype) == 16:
        wide = wide.op.operands[0]
    return wide if isa.bits(wide.type.dtype) == 32 and isa.is_integer(wide.type.dtype) else offsets


def also_read(program: Program, op: Op) -> Iterator[Value]:
    """The values that these checks read for an access, beside its operands."""
    for target in filter(None, (targets(program).get((op, writes)) for writes in (False, True))):
        yield from filter(None, [target.version])
        yield from (before_narrowing(x) for x in op.operands if x and isinstance(x.type, isa.VType))


def check_indices(cores: Cores, op: Op, env: Env, base: Any, offsets: Value, active: Array, *, writes: bool) -> None:
    """Refuse an active lane of a scatter, or of a gather that we generated, whose element is outside the buffer."""
    window = _window(cores, op, env, writes=writes)
    if window is None or (window.target.extent.hand_written and not writes):
        return
    indices = env[(offsets if window.target.extent.hand_written else before_narrowing(offsets)).id].data
    indices = indices.view(np.int32 if indices.itemsize == 4 else f"u{indices.itemsize}").astype(np.int64)
    addresses = base + indices * isa.itemsize(window.target.dtype)
    flagged = window.outside(addresses) & active[:, :: active.shape[1] // indices.shape[1]]
    if flagged.any():
        raise window.error(cores, op, "writes" if writes else "reads", addresses, flagged)
