import jax
import numpy as np
import pytest

from egojax.analysis.explaining import explain_batch
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec, Preprocessing
from egojax.weights.fitting import import_state_dicts
from egojax.weights.torch_files import export_state_dict
from tests.parity import glc_case
from tests.parity.comparing import CASES, errors_against
from tests.parity.synthetic import state_dict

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


def test_the_action_variant_matches_the_released_code():
    spec, weights = (
        ModelSpec("glc_action", {}, Preprocessing()),
        state_dict(CASES / "glc_action.layout.json"),
    )
    variables = import_state_dicts([("the parity weights", weights)], spec).variables
    logits = jax.jit(build(spec).module.apply)(variables, glc_case.video()[:1])["class_logits"]
    print(errors := errors_against("glc_action", {"logits": logits}))
    assert errors["logits"] < 1e-5
    assert {k: v.shape for k, v in export_state_dict(spec, variables).items()} == {
        k: v.shape for k, v in weights.items()
    }


def test_the_correlation_maps_that_explain_draws_are_the_released_codes(variables):
    task = build(glc_case.SPEC)
    pixels = (glc_case.video()[:1] * 0.225 + 0.45) * 255
    maps = jax.jit(lambda v: explain_batch(task, v, {"rgb": pixels})[1])(variables)["correlation"]
    expected = np.load(CASES / "glc_gaze.npz")["global_weights"][:, 1:].reshape(1, 8, 4, 8, 8)
    print(error := np.abs(maps - expected).max() / expected.max())
    assert error < 1e-5
