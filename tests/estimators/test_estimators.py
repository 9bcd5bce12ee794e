import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from egojax.estimators import direct, gumbel_softmax, realization_losses

RNG = np.random.default_rng(0)
LOGITS, WEIGHTS = RNG.normal(size=(2, 3)).astype("f"), RNG.normal(size=(6, 4)).astype("f")
KEY = jax.random.key(0)


def loss(z, weights=WEIGHTS, label=1):
    return -jax.nn.log_softmax(2 * jnp.tanh(z.ravel() @ weights))[label]


def at(*cells):
    return float(loss(np.eye(3)[list(cells)]))


def estimates(estimator, samples, **settings):
    gradient = jax.grad(lambda logits, key: estimator(loss, logits, key, **settings))
    return np.asarray(
        jax.jit(jax.vmap(gradient, (None, 0)))(LOGITS, jax.random.split(KEY, samples))
    )


def test_realizations_move_one_step_at_a_time():
    expected = [[at(k, 2) for k in range(3)], [at(1, k) for k in range(3)]]
    np.testing.assert_allclose(
        realization_losses(loss, jnp.eye(3)[jnp.array([1, 2])]), expected, 1e-5
    )


@pytest.mark.parametrize("epsilon", [0.3, 3.0])
def test_the_mean_of_direct_is_its_closed_form(epsilon):
    """[p - softmax(θ - εF)] / ε, averaged over the other step's value."""
    p, table = softmax(LOGITS, -1), np.array([[at(a, b) for b in range(3)] for a in range(3)])
    expected = np.zeros((2, 3))
    for step, other in itertools.product(range(2), range(3)):
        row = table[:, other] if step == 0 else table[other]
        expected[step] += p[1 - step, other] * (p[step] - softmax(LOGITS[step] - epsilon * row))
    sampled = estimates(direct, 200_000, epsilon=epsilon)
    error = sampled.std(0) / len(sampled) ** 0.5
    assert (np.abs(sampled.mean(0) - expected / epsilon) < 4 * error).all()
    assert np.abs(expected / epsilon).max() > 40 * error.max()


def test_gumbel_softmax_against_finite_differences():
    noise = RNG.gumbel(size=(2, 3))
    gradient = jax.grad(lambda x: gumbel_softmax(loss, x, None, noise=noise))(LOGITS)
    for step in 1e-2 * np.eye(6).reshape(6, 2, 3):
        up, down = (loss(softmax((LOGITS + noise + s) / 2, -1)) for s in (step, -step))
        assert np.vdot(gradient, step) == pytest.approx(float(up - down) / 2, abs=2e-6)


def test_a_loss_weight_scales_the_gradient_and_leaves_epsilon_alone():
    def gradient(weight):
        return jax.grad(lambda x: weight * direct(loss, x, KEY, epsilon=50.0))(LOGITS)

    assert gradient(1.0).any()
    np.testing.assert_allclose(gradient(1e-3), 1e-3 * gradient(1.0), 1e-6)


def test_closed_over_values_get_their_ordinary_gradient_under_every_transform():
    def one(weights, logits, label, key):
        with_sample = lambda z: (loss(z, weights, label), z)  # noqa: E731
        return direct(with_sample, logits, key, epsilon=50.0, has_aux=True)

    gradient = jax.grad(one, (0, 1), has_aux=True)
    clips = (jnp.tile(LOGITS, (4, 1, 1)), jnp.arange(4), jax.random.split(KEY, 4))
    alone = jax.tree.map(
        lambda *x: np.stack(x), *[gradient(WEIGHTS, *c) for c in zip(*clips, strict=True)]
    )
    (d_weights, d_logits), samples = alone
    for label in range(4):
        expected = jax.grad(loss, 1)(samples[label], WEIGHTS, label)
        np.testing.assert_allclose(d_weights[label], expected, atol=1e-6)
    for mapped in (
        jax.jit(jax.vmap(gradient, (None, 0, 0, 0))),
        jax.pmap(gradient, in_axes=(None, 0, 0, 0)),
    ):
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), mapped(WEIGHTS, *clips), alone
        )

    def scanned(logits):
        return jax.lax.map(lambda clip: jax.jit(one)(WEIGHTS, *clip)[0], (logits, *clips[1:])).sum()

    np.testing.assert_allclose(jax.grad(scanned)(clips[0]), d_logits, atol=1e-6)


def test_realizations_are_scored_once_without_a_loop_and_only_for_a_gradient():
    def program(function):
        return jax.jit(function).lower(LOGITS).as_text()

    def value(logits):
        return direct(loss, logits, None, noise=jnp.zeros((2, 3)))

    training = program(jax.value_and_grad(value))
    assert [training.count("tanh"), training.count("while")] == [2, 0]
    assert "tensor<6x4xf32>" in next(line for line in training.splitlines()[::-1] if "tanh" in line)
    assert program(value).count("tanh") == 1


@pytest.mark.parametrize("estimator", [direct, gumbel_softmax])
def test_extreme_logits_stay_finite(estimator):
    logits = jnp.array([[1e4, -1e4, 0], [0, -jnp.inf, 1]], jnp.bfloat16)
    value, gradient = jax.value_and_grad(lambda x: estimator(loss, x, KEY))(logits)
    assert np.isfinite(value) and jnp.isfinite(gradient).all()
