"""The exact test: for which executions of two accesses the path between them orders them.

The answer is a formula in the loop variables of both, so it can say "unless the store is in the last iteration" or
"if some iteration between them takes the branch". A loop is run a few times on a symbolic iteration, whatever its
extent. Every shortcut errs towards "not ordered".
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

from tilelang_pto.arith.formulas import FALSE, TRUE, Formula, Junction, any_of, blank, exists, within
from tilelang_pto.arith.terms import Term, Var
from tilelang_pto.transform.barriers.model import Access, Block, Branch, Carry, Dependence, Kind, Loop, Node, Part
from tilelang_pto.transform.barriers.order import Order, Walk, no_order

# A chain may cross the back edge of one loop this many times.
_ROUNDS = 4
_LARGEST = 60


def ordered(dependence: Dependence) -> Formula:
    """Where the later access follows the earlier one, in the variables of `Aliases.overlap`."""
    source, target, carrier = dependence.earlier.access, dependence.later.access, dependence.carrier
    block = _meeting_block(dependence)
    walk = _Path({}, ())
    order = walk.leave(dependence.earlier, block)
    resume = source.ancestor_in(block).index + 1
    if carrier is not None:
        order = walk.finish(dependence.earlier, carrier, block.nodes[resume:], order, carrier.later[carrier.var])
        walk, resume = _Path(carrier.later, ()), 0
    return walk.enter(target, block, resume, order).follows(dependence.later)


def barriers_on_the_way(dependence: Dependence) -> frozenset[tuple[Node, tuple[tuple[Kind, Kind], ...]]]:
    """The barriers that `ordered` may meet. While they stay the same, so does its answer."""
    block = _meeting_block(dependence)
    first, last = (part.access.ancestor_in(block).index for part in (dependence.earlier, dependence.later))
    stretch = block.nodes if dependence.carrier else block.nodes[first : last + 1]
    return frozenset((node, node.orders) for outer in stretch for node in outer.walk() if node.barriers)


def _just_after(source: Part) -> Order[Formula]:
    order = no_order(FALSE)
    order.record(source, TRUE)
    return order


def _meeting_block(dependence: Dependence) -> Block:
    if dependence.carrier is not None:
        return dependence.carrier.body
    lineages = dependence.earlier.access.block.lineage, dependence.later.access.block.lineage
    return [a for a, b in zip(*lineages, strict=False) if a is b][-1]


@dataclasses.dataclass(frozen=True)
class _Path(Walk[Formula]):
    """`names` gives the variables their meaning on this stretch of the path. The `unknown` ones have none."""

    names: Mapping[Var, Term]
    unknown: tuple[Var, ...]

    def leave(self, source: Part, outer: Block) -> Order[Formula]:
        """From just after `source` to the end of the node of `outer` that holds it."""
        node: Node = source.access
        order = _just_after(source)
        while node.block is not outer:
            owner, rest = node.block.owner, node.block.nodes[node.index + 1 :]
            if isinstance(owner, Loop):
                order = self.finish(source, owner, rest, order, owner.stop)
                order.loaded.update({carry.after: order.loaded[carry.inside] for carry in owner.carries})
            else:
                assert owner is not None
                order = self.run(rest, order)
                arm = owner.blocks.index(node.block)
                order.loaded.update({merge.bit: order.via(merge.deps[arm]) for merge in owner.merges})
            node = owner
        return order

    def finish(self, source: Part, loop: Loop, rest: list[Node], order: Order[Formula], stop: Term) -> Order[Formula]:
        """The `rest` of the present iteration, and those after it up to `stop`."""
        order = _just_after(source) if loop.breaks else self.run(rest, order)
        carried = [FALSE if loop.breaks else order.via(carry.following) for carry in loop.carries]
        return self.iterate(loop, loop.var.term + 1, stop, order, carried)

    def enter(self, target: Access, block: Block, resume: int, order: Order[Formula]) -> Order[Formula]:
        """From node `resume` of `block` to just before `target`."""
        while True:
            node = target.ancestor_in(block)
            order = self.run(block.nodes[resume : node.index], order)
            order.pass_barriers(node)
            if node is target:
                return order
            if isinstance(node, Loop):
                order = self._from_start(node, node.var.term, order)
            block, resume = target.block.lineage[len(block.lineage)], 0

    def visit(self, part: Part, follows: Formula) -> Formula:
        return FALSE

    def meet(self, branch: Branch, a: Formula, b: Formula) -> Formula:
        if a == b:
            return a
        taken, skipped = (arm.condition.assuming(self.unknown, FALSE) for arm in branch.blocks)
        return _bounded(a & b | a & taken.substitute(self.names) | b & skipped.substitute(self.names))

    def loop(self, loop: Loop, order: Order[Formula]) -> Order[Formula]:
        order = self._from_start(loop, loop.stop, order)
        order.loaded.update({carry.after: order.loaded[carry.inside] for carry in loop.carries})
        return order

    def _from_start(self, loop: Loop, stop: Term, order: Order[Formula]) -> Order[Formula]:
        carried = [order.via(carry.first) for carry in loop.carries]
        if any(var in self.unknown for var in (*loop.start.variables, *stop.variables)):
            for carry, fact in zip(loop.carries, carried, strict=True):
                stays = fact is not FALSE and self._keeps(loop, carry, loop.var.copy()) is TRUE
                order.loaded[carry.inside] = fact if stays else FALSE
            return order
        return self.iterate(loop, loop.start.substitute(self.names), stop.substitute(self.names), order, carried)

    def iterate(
        self, loop: Loop, start: Term, stop: Term, order: Order[Formula], carried: list[Formula]
    ) -> Order[Formula]:
        """The iterations from `start` up to `stop`. `carried` holds the facts of the loop's registers before them.

        The body is run with placeholders (blanks) for the facts at its top, which gives its transfer function.
        Applying that a few times follows chains round the back edge.
        """
        initial = [*order.done, *order.held, *carried]
        fixed = len(initial) - len(carried)

        def unpack(facts: list[Formula]) -> Order[Formula]:
            order.loaded.update(zip((carry.inside for carry in loop.carries), facts[fixed:], strict=True))
            return Order(FALSE, facts[: fixed // 2], facts[fixed // 2 : fixed], order.loaded)

        if loop.breaks:
            return unpack(initial[:fixed] + [FALSE] * len(carried))
        step = loop.var.copy()
        blanks = [Var() for _ in initial]

        @functools.cache
        def keeps(index: int) -> Formula:
            return TRUE if index < fixed else self._keeps(loop, loop.carries[index - fixed], step)

        @functools.cache
        def before(iteration: Term, index: int, gain: Formula) -> Formula:
            """A fact at the top of an iteration: it held or was gained, and no iteration since has lost it."""
            held = initial[index]
            if held is not FALSE:
                held &= _throughout(keeps(index), step, start, iteration)
            if gain is FALSE or held is TRUE:
                return held
            other = step.copy()
            gain = gain.substitute({step: other.term}) & within(other.term, start, iteration)
            return _bounded(held | exists(other, gain & _throughout(keeps(index), step, other.term + 1, iteration)))

        gains, top = [FALSE] * len(initial), None
        for _ in range(_ROUNDS):
            entering = [before(step.term, index, gain) for index, gain in enumerate(gains)]
            wanted = [x if x is TRUE or x is FALSE else blank(var) for x, var in zip(entering, blanks, strict=True)]
            if wanted != top:
                top = wanted
                end = self._inside(loop, step).run(loop.body.nodes, unpack(top))
                bottom = [*end.done, *end.held, *(end.via(carry.following) for carry in loop.carries)]
            known = dict(zip(blanks, entering, strict=True))
            previous = gains
            gains = [_bounded(fact.filled({**known, var: FALSE})) for fact, var in zip(bottom, blanks, strict=True)]
            if gains == previous:
                break
        return unpack([before(stop, index, gain) for index, gain in enumerate(gains)])

    def _inside(self, loop: Loop, step: Var) -> _Path:
        unknown = (*self.unknown, *(var for var in loop.body.variables if var is not loop.var))
        return _Path({**self.names, loop.var: step.term}, tuple(var for var in unknown if var is not loop.var))

    def _keeps(self, loop: Loop, carry: Carry, step: Var) -> Formula:
        """Where iteration `step` computes the register's next value from its present one."""
        order = no_order(FALSE)
        order.loaded[carry.inside] = TRUE
        return FALSE if loop.breaks else self._inside(loop, step).run(loop.body.nodes, order).via(carry.following)


def _throughout(holds: Formula, step: Var, start: Term, stop: Term) -> Formula:
    """Whether `holds` for every `step` from `start` up to `stop`."""
    if holds is TRUE:
        return TRUE
    other = step.copy()
    return ~exists(other, within(other.term, start, stop) & ~holds.substitute({step: other.term}))


def _bounded(fact: Formula) -> Formula:
    """Forget the alternatives of a fact that have grown too large."""
    if fact.size <= _LARGEST:
        return fact
    if isinstance(fact, Junction) and not fact.every:
        return any_of(item for item in sorted(fact.items, key=lambda item: item.size)[:4] if item.size <= 10)
    return FALSE
