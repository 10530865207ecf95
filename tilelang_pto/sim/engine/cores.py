"""The state of a run, of a batch of its blocks, and of a group of cores that are at the same step."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilelang_pto.isa import machine
from tilelang_pto.isa.types import Array
from tilelang_pto.mir.hardware import SPACES
from tilelang_pto.mir.program import Launch, Op, Program
from tilelang_pto.sim.engine import signals
from tilelang_pto.sim.engine.gm import GlobalMemory
from tilelang_pto.sim.engine.lanes import Cause, Fault, Lanes, Stray, Taint, Undefined, bits_of
from tilelang_pto.sim.engine.order import Path, ScopeOrder
from tilelang_pto.sim.engine.pipes import OP_BITS, Clock, Pipes, Time
from tilelang_pto.sim.engine.stamps import Stamps
from tilelang_pto.sim.engine.ub import Footprint, UndefinedBits, UnifiedBuffer
from tilelang_pto.sim.errors import Hazard, HazardError, SimError

#: Values by their id.
Env = list[Any]
#: For the time model: a member of some blocks, what it did, and the values that it did that with.
Event = tuple[int, Array, Any, tuple[Any, ...]]
_POLL_STEPS = 25_000
_CUBE_SPACES = [(name, space) for name, space in SPACES.items() if name not in ("gm", "ub")]


@dataclasses.dataclass(frozen=True)
class Limits:
    """Where a run stops. A scalar operation is one step; a vector or memory operation is ten.

    A DMA is one more step for each 256 bytes that it moves.
    """

    #: Steps on one core.
    steps: int = 100_000_000
    #: One execution of a `while` loop stops once it is past both of these.
    while_steps: int = 2_000_000
    while_iterations: int = 5_000
    #: Register loads and stores in one launch of a vector function, which the hazard checks remember.
    scope_accesses: int = 500_000
    #: Runs of bytes moved to and from global memory, which the race check remembers.
    gm_runs: int = 30_000_000
    #: Blocks in the grid.
    grid: int = 65_535
    #: Vector cores that are resident at once, and so can meet at a barrier. There is a cube for every two.
    vector_cores: int = 64
    #: Bytes that the hazard checks keep for one launch, on addresses that they have to list lane by lane.
    check_bytes: int = 4 << 30
    #: Bytes of UB that a kernel may write.
    ub_bytes: int = machine.UB_USABLE_BYTES
    #: Bytes that a vector function may spill.
    stack_bytes: int = machine.VECTOR_STACK_BYTES

    def built_with(self, compile_flags: Collection[str]) -> Limits:
        """These limits, for a kernel whose compile flags may release the reserved parts of UB."""
        return dataclasses.replace(
            self,
            ub_bytes=max(self.ub_bytes, machine.usable_ub_bytes(compile_flags)),
            stack_bytes=machine.vector_stack_bytes(compile_flags) and self.stack_bytes,
        )


class Overwrite(NamedTuple):
    """A write that nothing orders after some earlier vector loads, on these cores."""

    cores: Array
    op: Op
    where: Footprint
    cure: str


class Doubt(NamedTuple):
    """A branch whose condition is undefined, so that both of its arms run; or a loop whose end is."""

    branch: Op
    cause: Undefined
    #: Whether the first arm is running.
    first: bool
    #: Inside a vector function: the order that the other arm starts from, or has left.
    other: Path | None
    #: How many of the launch's decisions count.
    decisions: int


@dataclasses.dataclass
class Run:
    """What all cores share.

    A write may race with a load that ran long before, and that matters only if the raced lanes are used. So a first
    pass collects such writes in `overwrites`, by the load or by its launch. If there are any, a second
    pass gets them as `later_writes`, and marks the lanes as they are loaded.
    """

    program: Program
    gm: GlobalMemory
    grid: int
    limits: Limits
    listing: bool
    stale_loads: bool
    timing: bool
    poison: bool
    on_progress: Callable[[Cores], None]
    #: The vector functions in which groups of cores may not share an order.
    apart: frozenset[Op] = frozenset()
    later_writes: dict[Any, list[Overwrite]] = dataclasses.field(default_factory=dict)
    overwrites: dict[Any, list[Overwrite]] = dataclasses.field(default_factory=dict)
    hazards: dict[Hazard, None] = dataclasses.field(default_factory=dict)
    notes: dict[str, None] = dataclasses.field(default_factory=dict)
    op_counts: Counter[str] = dataclasses.field(default_factory=Counter)
    #: The lines that the kernel prints, each with its core.
    printed: list[tuple[int, str]] = dataclasses.field(default_factory=list)
    ub_bytes_read: int = 0
    gm_runs: int = 0

    def __post_init__(self) -> None:
        self._ops = list(self.program.body.walk())
        self.events: list[Event] = []
        self.barriers = signals.Barriers()
        self.numbers = {op: number for number, op in enumerate(self._ops)}

    @functools.cached_property
    def has_barriers(self) -> bool:
        return any(op.name == "set_cross_core" and op.attrs["mode"] == signals.GRID for op in self._ops)

    def op_of(self, stamp: int) -> Op:
        return self._ops[int(stamp) & (1 << OP_BITS) - 1]

    def report(self, hazard: Hazard) -> None:
        if not self.listing:
            raise HazardError(hazard.message, hazard.lines, hazard)
        self.hazards[hazard] = None


class Diverge(Exception):
    """The cores disagree. Raised before a step has any effect; it runs again for each set with equal `keys`."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys


class Reschedule(Exception):
    """A step has finished, and put other tasks on top of its own."""


class Blocked(Exception):
    """The scalar unit cannot go on: for `wait`, or else for a pipe that waits. Raised before a step has any effect."""

    def __init__(self, wait: Op | None = None, *, may_go_on: bool = False) -> None:
        #: Whether it stops only to let other cores run first.
        self.wait, self.may_go_on = wait, may_go_on


@dataclasses.dataclass
class Task:
    """A stretch of code to run: the kernel itself, or work that a waiting pipe has held back."""

    env: Env
    pc: int
    end: int
    #: For held work: the scalar unit's clock when it was queued.
    queued_at: Clock | None = None


class Batch:
    """Blocks that run together, one to a row of every memory. A block's members are the `cores` of its program."""

    def __init__(self, run: Run, ids: Array) -> None:
        self.run, self.ids, self.time = run, ids, Time()
        self.signals = signals.Signals(run.program.cores, len(ids), run.barriers)
        #: The operation that last set each flag between cores.
        self.setters: dict[signals.Signal, Op] = {}
        count = max(run.program.cores.count("vector"), 1)
        self.ubs = [UnifiedBuffer(len(ids), keep_stale=run.stale_loads) for _ in range(count)]
        #: The cube's memories and their stamps, by space.
        self.memories: dict[str, Any] = {}
        self.stamps = {name: Stamps((space.size or 0) // space.grain, len(ids)) for name, space in _CUBE_SPACES}

    def name(self, member: int, row: int) -> str:
        return signals.core_name(self.run.program.cores, member, int(self.ids[row]))


class Cores:
    """Cores that run in step, one to a row of every value. Each is the same `member` of its block."""

    def __init__(self, batch: Batch, member: int, main: Task) -> None:
        self.run, self.batch, self.member = batch.run, batch, member
        kinds = self.run.program.cores
        self.kind, self.subcore = kinds[member], kinds[:member].count("vector")
        self.tasks = [main]
        #: By pipe: the work queued behind a wait whose flag is not up yet, that wait first.
        self.held: dict[int, list[Task]] = {}
        #: Whether the next wait for another core may be queued; and how many flags were set when it last looked.
        self.impatient, self.signals_seen = False, 0
        self.pipes = Pipes(batch.time, member, signals.columns(len(kinds), barriers=self.run.has_barriers))
        #: The order inside the running SIMD vector function, and the stamp of its launch.
        self.order: ScopeOrder | None = None
        self.launch = 0
        #: Where this group stands in that order, while others that share it run.
        self.path: Path | None = None
        #: The doubtful branches that are running, the innermost last.
        self.doubts: tuple[Doubt, ...] = ()
        self.decisions: list[int] = []
        self.atomic: dict[str, str] = {}
        #: The CTRL register, of which only the saturation mode is simulated.
        self.control = 0
        self.steps = 0
        self.check_bytes = 0
        self._next_poll = _POLL_STEPS
        #: State that other modules keep. Each has a `for_rows` method; groups join if theirs are equal, or false.
        self.extras: dict[str, Any] = {}
        self.take_rows(np.arange(len(batch.ids)))

    def take_rows(self, rows: Array) -> None:
        """Stand for the cores in these rows of the batch, which are in order."""
        self.rows, self.ids = rows, self.batch.ids[rows]
        self.ub = self.batch.ubs[self.subcore].seen_by(rows)
        self.ub.doubt = self.doubts[-1].cause if self.doubts else None

    def may_share_order(self) -> bool:
        """Whether cores that differ inside this vector function may keep one order. The cycle model needs each path."""
        return not self.run.timing and self.run.op_of(self.launch) not in self.run.apart

    def twin(self) -> Cores:
        twin = object.__new__(Cores)
        twin.__dict__ = self.__dict__.copy()
        return twin

    def enter(self, paths: Sequence[Path]) -> None:
        """Go on in the vector function from all of these paths."""
        assert self.order is not None
        self.order.enter(paths)
        self.order.rows = self.rows
        self.order.partial, self.path = bool(self.doubts) or len(self.ids) < self.order.cores, None

    def peer(self, op: Op, subcore: int | None) -> Cores:
        """These cubes, for one access to the UB of the vector core with this number, which takes the place of `ub`."""
        if "vector" not in self.run.program.cores:
            raise self.error(op, f"{op.bare_name} writes the UB of a vector core, and this kernel has no vector part")
        aimed = self.twin()
        aimed.ub = self.batch.ubs[subcore or 0].seen_by(self.rows)
        return aimed

    def let_out(self, *pipes: int) -> None:
        """Put the work that these pipes hold on top of the tasks, to try again."""
        for pipe in pipes:
            self.tasks += reversed(self.held.pop(pipe))

    def wake(self, *pipes: int) -> None:
        """The same from a step, which must call this last."""
        if held := [pipe for pipe in pipes if pipe in self.held]:
            self.let_out(*held)
            raise Reschedule

    def count(self, launch: Launch) -> None:
        """Tell the time model which way these cores went through a vector function."""
        self.run.events.append((self.member, self.ids, launch, ()))

    def stamp(self, pipe: int, op: Op) -> int:
        if self.run.program.auto_sync:
            self.pipes.drain(None)
        return self.pipes.stamp(pipe, self.run.numbers[op])

    def footprint(self, starts: Any, size: int, active: Array | None) -> Footprint:
        """Runs of `size` bytes at one address, or at (rows, runs) of them."""
        if isinstance(starts, int):
            return Footprint(starts, starts + size)
        return Footprint.of_elements(starts, size, active).agreed()

    def error(self, op: Op, message: str, *related: int) -> SimError:
        return SimError.at(self.run.program, op.line, message, *related)

    def on_core(self, flagged: Array) -> str:
        """For messages: names the first core with a flagged element, if there are several."""
        row = int(np.argmax(flagged.reshape(len(flagged), -1).any(axis=1)))
        several = self.run.grid * len(self.run.program.cores) > 1
        return f" on {self.batch.name(self.member, self.rows[row])}" if several else ""

    def reject(self, op: Op, cause: Cause, role: str) -> None:
        """Tainted data has reached `role`, such as "a branch"."""
        if isinstance(cause, Hazard):
            self.run.report(cause)
        elif isinstance(cause, Fault):
            raise SimError.at(self.run.program, cause.line, cause.message)
        else:
            message = (
                f"undefined data reaches {role}: line {cause.line} {cause.origin}\n"
                "  fix: write those bytes first, or drop those lanes with a mask or a select"
            )
            raise self.error(op, message, cause.line)

    def use(self, op: Op, taint: Taint | None, active: Array | None, role: str | None) -> UndefinedBits | None:
        """The `active` lanes of a value are used as `role`. With no role they may be undefined: returns those bits."""
        undefined = None
        for cause, bits in (taint or {}).items():
            bits = bits if active is None else np.where(active, bits, bits.dtype.type(0))
            if not bits.any():
                continue
            if role is None and isinstance(cause, Undefined):
                blamed = undefined[0] if undefined and not isinstance(cause, Stray) else cause
                undefined = blamed, undefined[1] | bits if undefined else bits
            else:
                self.reject(op, cause, f"{role}{self.on_core(bits)}")
        return undefined

    def exported(self, op: Op, value: Lanes, active: Array | None = None) -> Array:
        """The data that a store of `value` leaves in global memory. Undefined bits are an error, or poison."""
        undefined = self.use(op, value.taint, active, None if self.run.poison else "global memory")
        if undefined is None:
            return value.data
        if isinstance(undefined[0], Stray):
            self.reject(op, undefined[0], f"global memory{self.on_core(undefined[1])}")
        poisoned: Array = (bits_of(value.data) | undefined[1]).view(value.data.dtype)
        return poisoned

    def defined(self, op: Op, value: int | Lanes, role: str) -> int | Array:
        """An integer scalar that must be defined: an int if the cores agree, else a column."""
        if not isinstance(value, Lanes):
            return value
        self.use(op, value.taint, None, role)
        data = value.data.astype(np.int64, copy=False)
        return int(data[0, 0]) if len(data) == 1 or (data == data[0]).all() else data

    def uniform(self, op: Op, value: int | Lanes, role: str) -> int:
        """Like `defined`, but splits the group if the cores disagree."""
        known = self.defined(op, value, role)
        if isinstance(known, int):
            return known
        raise Diverge(known[:, 0])

    def expect_steps(self, op: Op, more: int) -> None:
        if self.steps + more > self.run.limits.steps:
            message = f"this loop takes a core past the limit of {self.run.limits.steps:,} simulated steps"
            raise self.error(op, message + "\n  fix: check its bounds, or raise Limits.steps")

    def expect_end(self, op: Op, began: int, iterations: int) -> None:
        """Stop a `while` loop that has run too long since step `began`."""
        limits, taken = self.run.limits, self.steps - began
        if taken > limits.while_steps and iterations > limits.while_iterations and "counted" not in op.attrs:
            message = f"this while loop has not ended after {taken:,} steps, which is past the limit; it may never end"
            raise self.error(op, message + "\n  fix: check its condition, or raise Limits.while_steps")

    def remember(self, op: Op, nbytes: int) -> None:
        """The hazard checks need this much more memory, until the launch ends or its threads synchronize."""
        self.check_bytes += nbytes
        if self.check_bytes > (limit := self.run.limits.check_bytes):
            message = f"checking this launch for hazards takes more than {limit:,} bytes of memory, the limit"
            raise self.error(op, message + "\n  fix: check its loops, use a smaller grid, or raise Limits.check_bytes")

    def poll(self, op: Op) -> None:
        """Called on each trip of a loop. Now and then it checks the step limit and shows progress."""
        if self.steps > self._next_poll:
            self.expect_steps(op, 0)
            self._next_poll = min(self.steps + _POLL_STEPS, self.run.limits.steps)
            self.run.on_progress(self)
