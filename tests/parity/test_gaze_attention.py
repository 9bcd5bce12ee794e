import jax
import numpy as np
import pytest

from tests.parity import gaze_attention_case as case


@pytest.fixture(scope="module")
def variables():
    return case.imported_variables()


def check(errors, entries):
    print({name: f"{error:.1e}" for name, error in errors.items()})
    assert len(errors) == entries
    assert not {name: error for name, error in errors.items() if not error < case.tolerance(name)}


@pytest.mark.full_size
def test_inference_matches_the_released_code(variables):
    check(case.inference_errors(variables), 16)


@pytest.mark.full_size
def test_a_training_step_matches_the_released_code(variables):
    check(case.training_errors(variables), 5)


@pytest.mark.full_size
def test_every_gradient_matches_in_float64(variables):
    with jax.enable_x64():
        check(case.training_errors(variables, np.float64), 1)
