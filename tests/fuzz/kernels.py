"""The Hypothesis strategy: Python source for one race-free kernel, with its arguments."""

from hypothesis import strategies as st

from tests.fuzz import outline
from tests.fuzz.draft import Draft
from tests.fuzz.recipes import recipe
from tests.fuzz.regions import region


@st.composite
def kernels(draw):
    k = Draft(draw)
    is_recipe = k.chance(15)
    if is_recipe:
        recipe(k)
    elif k.chance(25):
        outline.steps(k)
    else:
        k.repeat(lambda: region(k), 10, 2)
    return k.source(well_conditioned=is_recipe)
