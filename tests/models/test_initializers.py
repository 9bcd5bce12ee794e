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
