"""What the assembler can compute on a vector of one lane."""

from __future__ import annotations

from tilelang_pto.ir.expr import Expr, postorder
from tilelang_pto.ir.stmt import Block, Read, scalar_unit_variables, walk
from tilelang_pto.isa import types

_ONE_LANE = frozenset(
    {"add", "sub", "mul", "div", "min", "max", "abs", "neg", "sqrt", "rsqrt", "exp", "log", "and", "or", "xor", "not"}
    | {"shl", "shr", "bitcast", "cast", "select", "eq", "ne", "lt", "le"}
)


class ShortVectors:
    """Tells which uniform values of a block need no more than one lane. Any other is computed in all 64."""

    def __init__(self, block: Block) -> None:
        self._in_registers = {s.var for s in walk(block) if isinstance(s, Read) and s.ref.buffer.is_register}
        self._loaded = {s.var for s in walk(block) if isinstance(s, Read)} - scalar_unit_variables(block)
        self._fits: dict[Expr, bool] = {}
        self._reduced: set[Expr] = set()

    def _is_computed(self, node: Expr) -> bool:
        """Integer arithmetic on a loaded value moves to the vector unit too, unless an address or a branch needs it."""
        return node.op != "reduce" and bool(node.args) and bool(node.lanes or node.free & self._loaded)

    def fits(self, root: Expr) -> bool:
        for node in postorder([root], self._fits, self._is_computed):
            operands = [self.fits(arg) for arg in node.args]
            converts_unsigned = node.op == "cast" and {node.dtype, node.args[0].dtype} == {"ui32", "f32"}
            self._fits[node] = (
                all(operands) and node.op in _ONE_LANE and not converts_unsigned and not types.is_narrow(node.dtype)
            )
            if any(map(self.follows_reduction, node.args)):
                self._reduced.add(node)
        if root in self._fits:
            return self._fits[root]
        native = root.op != "reduce" or root.attr[0] in ("add", "min", "max")
        return (
            native
            and root.lanes <= 1
            and not types.is_narrow(root.dtype)
            and not (root.lanes and root in self._in_registers)
        )

    def fits_groups(self, root: Expr) -> bool:
        """Whether a value with one lane for each group can be computed on those few lanes."""
        inner = postorder([root], enter=lambda node: node.op != "reduce")
        return all(
            node.op != "lane"
            and not types.is_narrow(node.dtype)
            and (node.op in _ONE_LANE or not (node.args and node.lanes))
            for node in inner
        )

    def follows_reduction(self, node: Expr) -> bool:
        return node.op == "reduce" or node in self._reduced

    def can_store(self, value: Expr) -> bool:
        if value.op == "cast" and value.dtype in ("f16", "bf16") and value.args[0].dtype == "f32":
            # The assembler finds a layout for one narrowed lane only if it comes from a reduction.
            return self.fits(value.args[0]) and self.follows_reduction(value.args[0])
        return self.fits(value) or (not value.args and value not in self._in_registers)
