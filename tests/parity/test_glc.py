import pytest

from tests.parity import glc_case

pytestmark = pytest.mark.full_size


@pytest.fixture(scope="module")
def variables():
    return glc_case.imported_variables()


@pytest.mark.parametrize(
    ("measure", "entries"), [(glc_case.inference_errors, 26), (glc_case.training_errors, 5)]
)
def test_matches_the_released_code(variables, measure, entries):
    errors = measure(variables)
    print({name: f"{error:.1e}" for name, error in errors.items()})
    assert len(errors) == entries
    assert not {name: e for name, e in errors.items() if not e < glc_case.tolerance(name)}
