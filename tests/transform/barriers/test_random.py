"""Random regions against the simulator. Set BARRIER_SEEDS to try more of them."""

import os

import pytest

from barriers.checks import check_barriers, hazards, region_arguments
from barriers.random_regions import random_kernel

SEEDS = range(int(os.environ.get("BARRIER_SEEDS", 6)))


@pytest.mark.parametrize("seed", SEEDS)
def test_static_region_has_no_missing_and_no_idle_barrier(seed, tmp_path):
    check_barriers(random_kernel(seed, tmp_path, static=True), region_arguments(), exact=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_run_time_region_has_no_missing_barrier(seed, tmp_path):
    built = check_barriers(random_kernel(seed, tmp_path, static=False), region_arguments(), exact=False)
    for count in (3, 64):
        assert not hazards(built, built.source, region_arguments(count))
