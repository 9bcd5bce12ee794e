import flax.linen as nn
import jax
import numpy as np
import pytest

from egojax.models.encoders.inception import Unit

RNG = np.random.default_rng(0)
X = 3 + RNG.normal(size=(4, 2, 6, 6, 3))
PARAMS = {
    "kernel": RNG.normal(size=(1, 3, 3, 3, 4)),
    "offset": np.float64([1, 2, -1, 0]),
    "scale": np.float64([1.5, -0.7, 0.2, -2]),
    "bias": np.float64([0, 1, -0.2, 0.5]),
}
STATISTICS = {"mean": np.float64([1, -1, 2, 0]), "var": np.float64([9, 20, 5, 30])}


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("train", [False, True])
def test_a_unit_over_devices_equals_flax_layers_on_the_whole_batch(train, pooled):
    def flax(params, x):
        convolution = {"params": {"kernel": params["kernel"], "bias": params["offset"]}}
        y, state = nn.BatchNorm(not train, 4, 0.9, 1e-3, use_fast_variance=False).apply(
            {"params": params, "batch_stats": STATISTICS},
            nn.Conv(4, (1, 3, 3)).apply(convolution, x),
            mutable=["batch_stats"],
        )
        y = nn.max_pool(nn.relu(y), (1, 3, 3), (1, 2, 2), "SAME") if pooled else nn.relu(y)
        return (y**2).sum(), state

    def ours(params, x):
        unit = Unit(1.0, 0.9, "d", train, False, 4, (1, 3, 3), use_bias=True, pooled=pooled)
        y, state = unit.apply(
            {"params": params, "batch_stats": STATISTICS}, x, mutable=["batch_stats"]
        )
        return (y**2).sum(), state

    def on_a_device(x):
        (loss, state), (d_params, dx) = jax.value_and_grad(ours, (0, 1), True)(PARAMS, x[None])
        return (jax.lax.psum(loss, "d"), state), (jax.lax.psum(d_params, "d"), dx[0])

    with jax.enable_x64():
        spread = jax.pmap(on_a_device, "d", out_axes=(None, (None, 0)))(X)
        expected = jax.value_and_grad(flax, (0, 1), True)(PARAMS, X)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-6, 1e-9), spread, expected)
