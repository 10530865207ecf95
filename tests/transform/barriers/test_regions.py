import pytest

from barriers.checks import check_barriers, placed, region_arguments
from barriers.regions import REGIONS, kernel


@pytest.mark.parametrize("name", REGIONS)
def test_region_gets_just_the_barriers_it_needs(name):
    region, barriers = REGIONS[name]
    assert placed(check_barriers(kernel(region), region_arguments(), exact=True)) == barriers
