"""How the assembler turns VMI calls into physical instructions.

The recipes follow the counts of the 2026-08 assembler, and the later assembler where it is known to differ: masks
govern every operation, `vaxpy` and the leaky ReLUs are single instructions, and unaligned accesses take the
stateful path.
"""

from tilelang_pto.lower import across, lanewise, memory, sources
from tilelang_pto.lower.values import Recipe

RECIPES: dict[str, Recipe] = {**lanewise.RECIPES, **sources.RECIPES, **across.RECIPES, **memory.RECIPES}
