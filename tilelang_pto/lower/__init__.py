"""Turns VMI calls into physical instructions, for one of two targets. Both use the same layouts and recipes.

`Target.ASSEMBLER` is what PTOAS does, and serves timing. It follows the counts of the 2026-08 assembler, and the later
assembler where it is known to differ: masks govern every operation, `vaxpy` and the leaky ReLUs are single
instructions, and unaligned accesses take the stateful path.

`Target.SIMD` is what `T.simd` can spell, and is printed as AscendC. It has no unaligned access and no block-strided
load. Its masks are exact: a predicate has no bit on but the first of each active lane.
"""

from tilelang_pto.lower import across, lanewise, memory, sources
from tilelang_pto.lower.values import Recipe

RECIPES: dict[str, Recipe] = {**lanewise.RECIPES, **sources.RECIPES, **across.RECIPES, **memory.RECIPES}
