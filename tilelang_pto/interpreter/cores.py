"""The cores of a launch: what memory each sees, when each runs, and the flags between them.

A block is a group of cores. With both a `T.Cube` and a `T.Vector` part it has one cube and its vector cores, which
flags alone order. Otherwise each sub-core runs the whole kernel, and they meet for each piece of cube work.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from tilelang_pto.interpreter.lanes import Slot
from tilelang_pto.interpreter.memory import Storage
from tilelang_pto.interpreter.turns import Program

CORE = Slot("core")
"""The `Core` that is running."""

CUBE, VECTOR, BOTH = "CUBE", "VECTOR", "BOTH"
#: The modes of a flag: among all cores of a kind, among the vector cores of a group, and between those and their cube.
_GRID, _PAIR, _GROUP, _ONE_TO_ONE = 0, 1, 2, 4
_FLAGS_EACH = 16

#: The fields of each storage, while another core's are in their place.
_Memory = dict[Storage, dict[str, Any]]


@dataclasses.dataclass(eq=False)
class Core:
    """One that is made with no arguments runs a kernel alone."""

    kind: str = BOTH
    index: int = 0
    group: list[Core] = dataclasses.field(default_factory=list)
    launch: Launch | None = None
    program: Program | None = None
    memory: _Memory = dataclasses.field(default_factory=dict)
    group_memory: _Memory = dataclasses.field(default_factory=dict)
    #: How often it has set, and waited for, each flag by mode and number.
    sets: collections.Counter[tuple[int, int]] = dataclasses.field(default_factory=collections.Counter)
    waits: collections.Counter[tuple[int, int]] = dataclasses.field(default_factory=collections.Counter)
    meetings: int = 0
    #: Whether the other sub-core waits while this one runs a statement.
    has_turn: bool = False

    @property
    def vector_cores(self) -> list[Core]:
        return [core for core in self.group or [self] if core.kind != CUBE]

    def meet(self) -> bool:
        """Wait for the rest of the group. The last to come goes on first, and is told so."""
        if self.has_turn:
            return True
        self.meetings += 1
        last = all(core.meetings >= self.meetings for core in self.group)
        if self.program:
            stuck = "the other sub-core never comes to this statement, at which they meet"
            self.program.wait_until(lambda: all(core.meetings >= self.meetings for core in self.group), stuck)
        return last

    def in_turn(self, body: Callable[[], object]) -> None:
        """Each core of the group runs its `body` whole, in order."""
        if self.has_turn:
            body()
            return
        for core in self.group:
            self.meet()
            if core is self:
                self.has_turn = True
                body()
                self.has_turn = False
        self.meet()

    def does_cube_work(self) -> bool:
        return self.meet() if self.kind == BOTH else self.kind == CUBE

    def _setters(self, mode: int, number: int) -> list[tuple[Core, int]]:
        """The cores that a wait for this flag waits for, each with the flag's number there."""
        assert self.launch is not None
        if mode == _GRID:
            return [(core, number) for core in self.launch.cores if core.kind == self.kind]
        if mode == _PAIR:
            return [(core, number) for core in self.vector_cores]
        if self.kind == BOTH:
            return []
        others = [core for core in self.group if core.kind != self.kind]
        if mode == _GROUP:
            return [(core, number) for core in others]
        if self.kind == VECTOR:
            return [(core, number + _FLAGS_EACH * self.index) for core in others]
        return [(core, number % _FLAGS_EACH) for core in others if core.index == number // _FLAGS_EACH]

    def wait(self, mode: int, number: int) -> None:
        launch = self.launch
        assert launch is not None and self.program is not None
        self.waits[mode, number] += 1

        def is_set() -> bool:
            counts = (core.sets[mode, theirs] for core, theirs in self._setters(mode, number))
            return (mode != _GRID or launch.complete) and all(count >= self.waits[mode, number] for count in counts)

        self.program.wait_until(is_set, f"this wait never ends: no core is left to set flag {number}")

    @contextlib.contextmanager
    def reaching(self, other: Core, storage: Storage) -> Iterator[None]:
        """`storage` is the other core's for a while."""
        own = dict(vars(storage))
        vars(storage).update(own if other is self else other.memory[storage])
        try:
            yield
        finally:
            vars(storage).update(own)


class Launch:
    """Runs groups as they are added, each until it ends or waits for one that is yet to come."""

    def __init__(self, private: Collection[Storage], shared: Collection[Storage]) -> None:
        """Each core has its own `private` storages, and each group its own `shared` ones."""
        self._private, self._shared = private, shared
        self.cores: list[Core] = []
        self.complete = False

    def add_group(self, roles: Sequence[tuple[str, int]], body: Callable[[Core], object]) -> None:
        group: list[Core] = []
        group_memory: _Memory = {}
        for kind, index in roles:
            core = Core(kind, index, group, self, group_memory=group_memory)
            core.program = Program(lambda core=core: body(core))  # type: ignore[misc]
            group.append(core)
        self.cores += group
        self._run(group)

    def finish(self) -> None:
        self.complete = True
        self._run(self.cores)
        for core in self.cores:
            if core.program:
                core.program.fail()

    def abandon(self) -> None:
        for core in self.cores:
            if core.program:
                core.program.abandon()

    def _run(self, cores: Sequence[Core]) -> None:
        while core := next((core for core in cores if core.program and core.program.can_go_on()), None):
            assert core.program is not None
            for storage, fields in (core.memory | core.group_memory).items():
                vars(storage).update(fields)
            core.program.take_turn()
            for memory, storages in ((core.memory, self._private), (core.group_memory, self._shared)):
                memory.update({storage: dict(vars(storage)) for storage in storages})
            if core.program.finished:
                core.program = None
            if not any(each.program for each in core.group):
                for each in core.group:
                    each.memory, each.group_memory = {}, {}
