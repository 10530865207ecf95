"""The Hypothesis strategy: Python source for one kernel that has a defined result, with its arguments."""

from hypothesis import strategies as st

from tests.fuzz import forms, outline, plain, tails
from tests.fuzz.draft import Draft
from tests.fuzz.recipes import recipe
from tests.fuzz.regions import region


def _regions(k):
    k.repeat(lambda: region(k), 10, 2)


@st.composite
def kernels(draw):
    k = Draft(draw)
    k.weighted({_regions: 9, outline.steps: 5, plain.kernel: 3, recipe: 2, tails.kernel: 1, forms.kernel: 3})(k)
    return k.source()
