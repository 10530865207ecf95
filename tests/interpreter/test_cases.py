import pytest

from tests.cases import CASES, check_case
from tilelang_pto.interpreter import reference


@pytest.mark.parametrize("name", CASES)
def test_case_has_its_expected_outputs(name):
    check_case(CASES[name](), reference)
