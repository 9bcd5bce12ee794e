import jax
import numpy as np
import pytest

from egojax.models import initializers

REFERENCES = [
    (initializers.small_normal, jax.nn.initializers.normal(0.02)),
    (initializers.he_normal, jax.nn.initializers.he_normal()),
    (
        initializers.fan_in_uniform(25),
        lambda key, shape: jax.random.uniform(key, shape, minval=-0.2, maxval=0.2),
    ),
]


@pytest.mark.parametrize(("ours", "reference"), REFERENCES)
@pytest.mark.parametrize("shape", [(32, 32), (3, 5, 70)])
def test_they_draw_what_jax_draws(ours, reference, shape):
    key = jax.random.key(3)
    np.testing.assert_allclose(ours(key, shape), reference(key, shape), rtol=1e-6)


def test_motion_filters_are_blind_to_a_still_scene():
    plain = initializers.fan_in_uniform(27)
    kernel, before = (
        f(jax.random.key(0), (3, 3, 3, 1, 6)) for f in (initializers.half_for_motion(plain), plain)
    )
    np.testing.assert_allclose(kernel[..., :3].sum(0), 0, atol=1e-6)
    np.testing.assert_array_equal(kernel[..., 3:], before[..., 3:])
    assert kernel[..., :3].std() > before.std()
