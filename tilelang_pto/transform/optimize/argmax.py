"""Lets each lane look for the position of its own extreme while the extreme of all lanes is being found.

Before:  best = reduce_max(max(a, b));  reduce_min(min(a == best ? i : NONE, b == best ? j : NONE))
After:   own = max(a, b);  reduce_min(own == best ? min(a == own ? i : NONE, b == own ? j : NONE) : NONE)

The two agree because a lane's element equals `best` just when it equals `own` and `own` equals `best`.
"""

from __future__ import annotations

from tilelang_pto.ir import build
from tilelang_pto.ir.expr import Expr, postorder, stamp
from tilelang_pto.ir.stmt import Block, map_nodes

_EXTREMES = ("min", "max")


def _leaves(root: Expr, op: str) -> dict[Expr, Expr]:
    """The operands of a tree of `op`, each with the mask under which it takes part."""
    if root.op == op:
        return {**_leaves(root.args[0], op), **_leaves(root.args[1], op)}
    masked = root.op == "select" and root.args[2] is build.identity(op, root.dtype)
    return (
        {root.args[1]: root.args[0], root: build.TRUE} if masked and root.args[0].op == "first" else {root: build.TRUE}
    )


def _search(_: Expr, node: Expr) -> Expr:
    if node.op != "reduce" or node.attr[0] not in _EXTREMES or node.args[0].op != node.attr[0] or node.attr[2] != 1:
        return node
    op = node.attr[0]
    bids = {
        bid: mask
        for bid, mask in _leaves(node.args[0], op).items()
        if not (bid.op == "select" and bid.args[0].op == "first")
    }
    if not all(bid.op == "select" and bid.args[0].op == "eq" and bid.args[2].is_const for bid in bids):
        return node
    tests = {bid.args[0]: mask for bid, mask in bids.items()}
    extremes = {arg for test in tests for arg in test.args if arg.op == "reduce"}
    best = extremes.pop() if len(extremes) == 1 else node
    if (
        best is node
        or best.attr[0] not in _EXTREMES
        or best.attr[1:] != node.attr[1:]
        or best.args[1] is not build.TRUE
    ):
        return node
    own, members = best.args[0], _leaves(best.args[0], best.attr[0])
    elements = {test: test.args[test.args[0] is best] for test in tests}
    if not all(best in test.args and members.get(elements[test]) in (build.TRUE, mask) for test, mask in tests.items()):
        return node

    def with_tests(replacements: dict[Expr, Expr]) -> Expr:
        done = {bid: build.select(replacements[bid.args[0]], *bid.args[1:]) for bid in bids}
        for part in postorder([node.args[0]], done):
            done[part] = build.rebuild(part, tuple(done[arg] for arg in part.args))
        return done[node.args[0]]

    found = with_tests({test: build.eq(element, own) for test, element in elements.items()})
    value = build.select(build.eq(own, best), found, with_tests(dict.fromkeys(tests, build.FALSE)))
    return stamp(build.rebuild(node, (value, node.args[1])), node.span)


def search_lanes_first(block: Block) -> Block:
    return map_nodes(block, _search)
