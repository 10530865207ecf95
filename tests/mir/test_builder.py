"""CSE, hoisting and dead-code removal."""

import pytest

from tilelang_pto.mir.builder import Builder, remove_dead_code
from tilelang_pto.mir.program import Block


def pure(builder, name, *operands, **attrs):
    return builder.pure(name, operands, attrs, ["t"]).results[0]


def control(builder, name, *operands):
    op = builder.create(name, operands, {}, ())
    op.regions = (Block(), Block()) if name == "if" else (Block(),)
    return op


def listed(block):
    return [op.name for op in block.ops]


def test_only_equal_and_visible_operations_merge():
    builder = Builder()
    x = builder.value("t")
    assert pure(builder, "f", x, k=1) is pure(builder, "f", x, k=1) is not pure(builder, "f", x, k=2)
    branch = control(builder, "if", x)
    for arm in branch.regions:
        with builder.within(branch, arm):
            pure(builder, "f", x, k=1), pure(builder, "g", x)
    assert [listed(arm) for arm in branch.regions] == [["g"], ["g"]]


@pytest.mark.parametrize(
    ("speculate", "places"),
    [
        (False, (["invariant"], ["varying"], ["guarded", "both"])),
        (True, (["invariant", "guarded"], ["varying"], ["both"])),
    ],
)
def test_hoisting(speculate, places):
    builder = Builder(speculate=speculate)
    x = builder.value("t")
    loop, branch = control(builder, "for"), control(builder, "if", x)
    with builder.within(loop, loop.regions[0]):
        index = builder.value("t", loop)
        pure(builder, "invariant", x), pure(builder, "varying", x, stride=index)
        with builder.within(branch, branch.regions[0]):
            pure(builder, "guarded", x), pure(builder, "both", x, index)
    assert tuple(map(listed, (builder.blocks[0], loop.regions[0], branch.regions[0]))) == places


def test_a_phi_that_only_uses_itself_is_dead():
    builder = Builder()
    bound = pure(builder, "bound")
    loop = control(builder, "for", bound, bound, bound, pure(builder, "wanted"), pure(builder, "unwanted"))
    (body,) = loop.regions
    with builder.within(loop, body):
        body.args = [builder.value("t", loop) for _ in range(3)]
        body.results = [pure(builder, "add", body.args[1]), pure(builder, "mul", body.args[2])]
    loop.results = builder.value("t", loop), builder.value("t", loop)
    idle = control(builder, "if", bound)
    builder.blocks[0].ops += [loop, idle]
    builder.append("store", loop.results[:1], {}, ())
    assert remove_dead_code(builder.blocks[0], lambda op: op.name == "store") == [idle]
    assert listed(builder.blocks[0]) == ["bound", "wanted", "for", "if", "store"] and listed(body) == ["add"]
    ((result, argument, first, following),) = loop.phis
    assert (first.op.name, following.op.operands, result.phi) == ("wanted", (argument,), argument.phi)
