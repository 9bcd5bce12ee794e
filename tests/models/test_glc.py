import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from egojax import load_config
from egojax.models.glc import glc, suppression_bias
from egojax.tasks.build import build
from egojax.training.recipe import model_spec
from tests.helpers import noise


def shapes(name):
    variables = build(model_spec(load_config(name))).variable_shapes()
    return {path: leaf.shape for path, leaf in flatten_dict(variables["params"], sep="/").items()}


def test_the_paper_model_has_the_published_size():
    assert sum(np.prod(shape) for shape in shapes("glc_egtea").values()) == 70_181_857


@pytest.mark.parametrize(
    ("name", "has_token", "has_block", "decoder_input"),
    [
        ("glc_egtea_no_global_token", False, False, 768),
        ("glc_egtea_no_correlation", True, False, 768),
        ("glc_egtea_self_attention", True, True, 1536),
    ],
)
def test_ablations_remove_what_they_name(name, has_token, has_block, decoder_input):
    found = shapes(name)
    assert any("global_embedding" in path for path in found) == has_token
    assert any("correlation" in path for path in found) == has_block
    assert found["decoder/block_0/attention_norm/scale"] == (decoder_input,)


def test_suppression_bias_is_a_numpy_constant():
    bias = suppression_bias(3)
    assert type(bias) is np.ndarray and bias.dtype == np.float32
    np.testing.assert_array_equal(bias, [[0, -1e8, -1e8], [0, 0, -1e8], [0, -1e8, 0]])


@pytest.mark.parametrize(("correlation", "seen"), [("global_local", 2), ("self_attention", 5)])
def test_a_local_token_attends_to(model, correlation, seen):
    module = glc("bfloat16", **model.config.settings | {"correlation": correlation})
    apply = jax.jit(lambda v, x: module.apply(v, x, mutable=["intermediates"]))
    outputs, state = apply(model.variables, noise(2, 64, 64)[None] / 255)
    weights = state["intermediates"]["encoder"]["correlation"]["attention"][0]
    assert weights.dtype == outputs["gaze_logits"].dtype == np.float32
    assert (np.count_nonzero(weights[0, :, 1:], axis=-1) == seen).all()


def test_initialisation_follows_the_released_code(model):
    params = model.task.init(jax.random.key(0))["params"]["encoder"]
    linear, patches = params["block_3"]["mlp_in"], params["patch_embedding"]
    assert np.std(linear["kernel"]) == pytest.approx(0.02, rel=0.03)
    assert not np.any(linear["bias"])
    assert np.abs(patches["kernel"]).max() == pytest.approx((3 * 3 * 7 * 7) ** -0.5, rel=0.01)
    assert np.abs(params["block_1"]["key"]["pool"]).max() == pytest.approx(27**-0.5, rel=0.05)
    assert not np.allclose(*(params["block_1"][role]["pool"] for role in ("key", "value")))


@pytest.mark.parametrize(
    "settings", [{"global_token": False}, {"correlation": "glc"}, {"depths": (1, 2)}, {"heads": 5}]
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        glc(**settings)
