import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from egojax import estimators
from egojax.estimators.statistics import Row
from tests.estimators.toy import KEY, LOGITS, loss, true_gradient

TRUTH = true_gradient()
NORM = (TRUTH**2).sum()


def known(loss_fn, logits, key, scale=1.0, spread=0.5):
    estimate = scale * TRUTH + spread * jax.random.normal(key, TRUTH.shape)
    return estimators.with_gradient(jnp.zeros(()), logits, estimate)


def agrees(figure, expected):
    return abs(figure.value - expected) < 4 * figure.standard_error < np.inf


@pytest.mark.parametrize("reference", [None, "reinforce"])
def test_the_figures_of_an_estimator_whose_errors_are_known(reference):
    table = estimators.compare(
        loss, LOGITS, KEY, [known], samples=4000, scale=1.5, reference=reference
    )
    row, variance = table["known"], 6 * 0.25 / NORM
    assert agrees(row.squared_bias, 0.25) and row.squared_bias.standard_error < 0.05
    assert agrees(row.variance, variance) and agrees(row.squared_error, 0.25 + variance)
    others = 1.5 * TRUTH.ravel() + 0.5 * np.random.default_rng(0).normal(size=(10**6, 6))
    cosines = others @ TRUTH.ravel() / np.linalg.norm(others, axis=1) / NORM**0.5
    assert agrees(row.cosine, cosines.mean()) and row.nonzero == 1 and row.seconds > 0
    np.testing.assert_allclose(table.gradient, TRUTH, atol=5e-3 if reference else 1e-6)


@pytest.mark.parametrize("reference_noise", [0, 1])
def test_the_bias_is_corrected_for_noise_and_its_standard_error_is_honest(reference_noise):
    rng, truth = np.random.default_rng(0), np.ones(20)

    def bias(offset):
        noise = rng.normal(size=(2, 100, 20))
        estimates = truth + offset + 3 * noise[0]
        return Row.of(estimates, truth + reference_noise * noise[1], 0).squared_bias

    unbiased, biased = (np.array([bias(offset) for _ in range(400)]) for offset in (0, 1))
    assert abs(unbiased[:, 0].mean()) < 0.005  # Uncorrected, it would be 0.09.
    assert biased[:, 0].mean() == pytest.approx(1, abs=0.03)
    assert biased[:, 1].mean() == pytest.approx(biased[:, 0].std(), rel=0.15)


@given(st.integers(0, 1000), st.integers(11, 30))
def test_standard_errors_equal_leaving_each_sample_out(seed, n):
    x, r = np.random.default_rng(seed).normal(3, 1, (2, n, 4))
    x += 5
    fewer = [Row.of(np.delete(x, i, 0), np.delete(r, i, 0), 0) for i in range(n)]
    for metric in ("squared_bias", "variance", "squared_error"):
        spread = np.std([getattr(row, metric).value for row in fewer]) * (n - 1) ** 0.5
        assert getattr(Row.of(x, r, 0), metric).standard_error == pytest.approx(spread)


def test_an_estimator_that_never_moved_is_not_reported_as_certain():
    row = estimators.compare(loss, LOGITS, KEY, ["direct"], samples=50, epsilon=1e-5)["direct"]
    assert row.nonzero == 0 and row.variance.standard_error == np.inf


def test_a_latent_that_never_varied_is_not_reported_as_certain():
    table = estimators.compare(loss, 20 * LOGITS, KEY, ["reinmax", "exact"], samples=20)
    assert table["reinmax"].variance.standard_error == np.inf
    assert table["exact"].variance.standard_error < 1e-20


def test_noise_in_one_direction_is_rarely_taken_for_bias():
    rng = np.random.default_rng(0)
    rows = [Row.of(rng.normal(1, 1, (100, 1)), np.ones((100, 1)), 0) for _ in range(500)]
    assert all(agrees(row.squared_bias, 0) for row in rows)


def test_settings_reach_an_estimator_that_takes_any_and_are_shown():
    def mine(loss_fn, logits, key, **settings):
        return estimators.direct_mean(loss_fn, logits, key, **settings)

    options = {"samples": 50, "epsilon": 9.0, "has_aux": True}
    table = estimators.compare(
        lambda z: (loss(z), z), LOGITS, KEY, ["direct_mean", mine], **options
    )
    assert table["mine"].squared_bias == table["direct_mean"].squared_bias
    assert "ε=9" in str(table)


def test_a_sweep_over_a_whole_number():
    draws = jnp.array([2, 16])
    swept = estimators.sweep(loss, LOGITS, KEY, estimators.reinforce, over="draws", values=draws)
    few, many = (swept[n]["reinforce"] for n in (2, 16))
    assert few.variance.value > 8 * many.variance.value and many.settings == {"draws": 16}


def test_a_latent_too_large_for_exact_and_a_batch():
    logits, costs = np.random.default_rng(0).normal(size=(2, 2, 30, 4)).astype("f")
    table = estimators.compare(
        lambda z, cost: (z * cost).sum(), logits, estimators=["reinforce"], batch=costs, samples=300
    )
    p = softmax(logits, -1)
    expected = p * (costs - (p * costs).sum(-1, keepdims=True))
    np.testing.assert_allclose(table.gradient, expected, atol=1e-6)
    assert table.reference == "4,800 samples of local_expectation"
    assert agrees(table["reinforce"].squared_bias, 0)


def test_a_sweep_equals_separate_comparisons():
    def figures(table):
        return [table["direct_mean"].squared_bias, table["direct_mean"].variance]

    options = {"estimators": ["direct_mean"], "samples": 50}
    swept = estimators.sweep(loss, LOGITS, over="epsilon", values=[0.1, 3], **options)
    np.testing.assert_allclose(
        figures(swept[3]), figures(estimators.compare(loss, LOGITS, epsilon=3.0, **options)), 1e-4
    )
    swept = estimators.sweep(loss, LOGITS, over="sharpness", values=[1, 2], **options)
    np.testing.assert_allclose(
        figures(swept[2]), figures(estimators.compare(loss, 2 * LOGITS, **options)), 1e-4
    )
    swept = estimators.sweep(loss, LOGITS, over="epsilon", values=[1], samples=10)
    assert list(swept[1].rows) == ["direct", "direct_central", "direct_mean"]
    swept = estimators.sweep(loss, LOGITS, over="temperature", values=[0.5, 1], samples=10)
    assert swept[1].rows.keys() - swept[0.5].rows.keys() == {"reinmax"}


def test_the_table_as_text_html_and_records():
    table = estimators.compare(loss, LOGITS, KEY, {"<script>": known, "exact": "exact"}, samples=20)
    assert "&lt;script&gt;" in table._repr_html_() and "<script>" not in table._repr_html_()
    assert str(table).splitlines()[2].startswith("<script> ")
    record = table.records()[1]
    assert [record["squared_error"], record["cosine"]] == pytest.approx([0, 1], abs=1e-12)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"samples": 10**9}, "give 10 to"),
        ({"key": ["direct"]}, "third argument"),
        ({"reference": "reinmax"}, "one that is unbiased"),
        ({"epsilom": 1.0}, "setting named 'epsilom'"),
        ({"batch": np.zeros(2)}, "with batch="),
        ({"over": "epsilon", "values": [1, -1]}, "epsilon is -1"),
        ({"over": "temperature", "values": [0.5], "estimators": ["reinmax"]}, "at least 1"),
        ({"estimators": ["direct", "direct"]}, "one name"),
        ({"over": "scale", "estimators": [functools.partial(known, scale=2)]}, "fixes the setting"),
        ({"loss_fn": lambda z: z.sum(), "estimators": ["direct"]}, "gradient is 0"),
        ({"loss_fn": lambda z: z}, "must return a scalar"),
    ],
)
def test_mistakes_are_named(options, cause):
    usual = {"loss_fn": loss, "logits": LOGITS, "over": "sharpness", "values": [1], "samples": 10}
    with pytest.raises(ValueError, match=cause):
        estimators.sweep(**usual | options)
