import json

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import egojax
from egojax import UserError, analysis, estimators
from egojax.analysis import batches
from egojax.tasks.build import build
from egojax.training.recipe import model_spec
from tests.helpers import tiny_action_config


@pytest.fixture(scope="module")
def cached(action_model, data_dir):
    return analysis.cache_features(action_model, data_dir, "train_split1")


def test_the_gradient_on_a_model_equals_one_worked_out_in_numpy(action_model, data_dir, cached):
    batch = analysis.read_batch(action_model, data_dir, clips=2, split="train_split1")
    table = analysis.compare_estimators(action_model, batch, estimators=["reinforce"], samples=400)
    outputs = action_model(batch["rgb"], action_model.task.flow_in_pixels(batch))
    # The cache keeps float16, and nearly equal values can round apart, so the bounds are rounded.
    least, most = (np.float16(outputs["features"] + error) for error in (-1e-5, 1e-5))
    stored = cached["features"][[0, 6]]
    assert ((least <= stored) & (stored <= most)).all()
    head = jax.tree.map(lambda x: np.asarray(x, float), action_model.variables["params"]["head"])
    z = np.eye(4)[np.moveaxis(np.indices((4, 4)), 0, -1)].reshape(4, 4, 8)
    weights = 1 + 1 / (1 + np.exp(-z @ head["attention"]["kernel"] - head["attention"]["bias"]))
    for clip, action in enumerate(batch["action"]):
        pooled = weights @ np.reshape(outputs["features"][clip], (8, -1)) / 8
        logits = pooled @ head["classifier"]["kernel"] + head["classifier"]["bias"]
        losses = -log_softmax(logits, -1)[..., action]
        p = softmax(np.asarray(outputs["gaze_logits"][clip], float).reshape(2, 4), -1)
        expected = p * (np.stack([losses @ p[1], p[0] @ losses]) - p[0] @ losses @ p[1])
        np.testing.assert_allclose(table.gradient[clip], expected, atol=1e-7)
        assert np.abs(expected).max() > 1e-5
    bias = table["reinforce"].squared_bias
    assert abs(bias.value) < 4 * bias.standard_error


def test_heads_learn_gaze_only_where_it_is_supervised(action_model, cached):
    rng = np.random.default_rng(0)
    data = {name: np.repeat(array, 10, 0) for name, array in cached.items()}
    cells = rng.integers(2, size=(120, 2))
    data["gaze"] = np.repeat((cells[:, None] + 0.5) / 2, 16, 1)
    data["pooled"] = 0.1 * rng.normal(size=data["pooled"].shape).astype("f")
    data["pooled"][np.arange(120), :, cells[:, 1], cells[:, 0]] += 1
    options = {"seeds": 2, "steps": 60, "batch_size": 8, "learning_rate": 0.02}
    curves = analysis.train_heads(action_model, data, data, "local_expectation", **options)
    assert curves[1].steps[-1] == 60 and curves[1].metrics["accuracy"].shape == (2, 20)
    without, supervised = (curves[weight].metrics["gaze accuracy"][:, -1] for weight in (0, 1))
    assert supervised.min() > 0.9 and without.mean() < 0.7


def test_mistakes_are_named(model, action_model, data_dir, monkeypatch):
    batch = analysis.read_batch(action_model, data_dir, clips=1)
    with pytest.raises(UserError, match="has no gaze latent"):
        analysis.compare_estimators(model, batch)
    with pytest.raises(UserError, match=r"`action` of 0\.\.8"):
        analysis.compare_estimators(action_model, batch | {"action": np.array([9])})
    with pytest.raises(UserError, match="no setting 'kl_weight'"):
        analysis.train_heads(action_model, {}, {}, "direct", kl_weight=2)
    with pytest.raises(UserError, match="not a GLC"):
        analysis.global_attention(action_model, batch["rgb"])
    monkeypatch.setattr(batches, "MOST_BYTES", 700_000)
    with pytest.raises(UserError, match="give clips=2 or fewer"):
        analysis.read_batch(action_model, data_dir)


@pytest.mark.parametrize("name", estimators.names())
def test_every_estimator_can_be_chosen_in_a_config(action_model, cached, name):
    config = tiny_action_config(**{"loss.estimator": name, "loss.temperature": 1.5})
    task = build(action_model.config, **config.loss)
    features, logits = cached["features"][0], np.linspace(0, 1, 8, dtype="f").reshape(2, 4)
    head = {"params": {"head": action_model.variables["params"]["head"]}}

    def at(z, dropout_key=None):
        return task.loss_at(head, features, 3, z, dropout_key)

    def gradients(key):
        sample_key, dropout_key = jax.random.split(key)
        estimator = estimators.get(name, epsilon=1e3, temperature=1.5, realization_fn=at)
        expected = jax.grad(estimator, 1)(lambda z: at(z, dropout_key), logits, sample_key)
        got = jax.grad(task.cross_entropy, 3)(head, 1e3, features, logits.reshape(2, 2, 2), 3, key)
        return got.reshape(2, 4), expected

    # Several keys, since one estimate of `direct` is often 0.
    got, expected = jax.jit(jax.vmap(gradients))(jax.random.split(jax.random.key(0), 16))
    assert expected.any()
    np.testing.assert_allclose(got, expected, 1e-5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"loss.estimator": "exact", "input.frames": 40}, "too many for `exact`"),
        ({"loss.estimator": "reinmax", "loss.temperature": 0.5}, "at least 1"),
        ({"loss.estimator": "Direct"}, "use one of direct"),
    ],
)
def test_a_config_that_its_estimator_refuses_stops_at_once(data_dir, tmp_path, settings, cause):
    config = egojax.load_config("gaze_attention_egtea", settings)
    assert model_spec(config)
    with pytest.raises(UserError, match=cause):
        egojax.train(config, data_dir=data_dir, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_config_file_brings_its_own_estimator(data_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(estimators.registry, "_known", dict(estimators.registry._known))
    (tmp_path / "mine.py").write_text(
        "from egojax import estimators\n"
        "from tests.helpers import tiny_action_config\n"
        "@estimators.register\n"
        "def seven(loss_fn, logits, key):\n"
        "    return 7 + 0 * loss_fn(estimators.sample(logits, key))\n"
        "def get_config():\n"
        "    changes = {'loss.estimator': 'seven', 'input.flow_side': 0, 'input.frames': 8}\n"
        "    return tiny_action_config(steps=1, **changes)\n"
    )
    egojax.train(tmp_path / "mine.py", data_dir=data_dir, workdir=tmp_path / "run")
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["cross_entropy"] == 7
    del estimators.registry._known["seven"]
    assert egojax.load(tmp_path / "run").task.predicts_gaze
