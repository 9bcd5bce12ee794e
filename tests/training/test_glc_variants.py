"""The two other models on GLC's encoder."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import egojax
from egojax.analysis import explain_clips
from egojax.models.glc import joint
from egojax.tasks.build import build
from egojax.training.recipe import model_spec
from tests.helpers import TINY, log_of, noise

SMALL = {"model.depths": (1, 1, 1, 1), "model.width": 8, "input.frames": 2, "input.size": 64}
BRIEF = {"batch_size": 4, "steps": 2, "log_every": 1}


@pytest.fixture(scope="module")
def task():
    return build(model_spec(egojax.load_config("glc_action_egtea")))


def test_ten_windows_whose_probabilities_are_summed(task):
    assert task.window_starts(200 - 64, 72) == [15 * k for k in range(10)]
    assert task.window_starts(8, 72) == [0]
    logits = np.random.default_rng(0).normal(0, 5, (10, 7))
    np.testing.assert_allclose(np.exp(task.clip_logits(logits)), softmax(logits, 1).mean(0))


def test_the_loss_is_smoothed_and_mixed(task):
    logits = np.random.default_rng(0).normal(size=(2, 4)).astype(np.float32)

    class Fixed:
        def __call__(self, rgb): ...

        def apply(self, *args, **kwargs):
            return {"class_logits": logits}, {}

    batch = {"rgb": np.zeros((1, 2, 1)), "action": np.array([[3, 1]]), "share": np.array([0.75])}
    keys = jax.random.split(jax.random.key(0), 1)
    total = dataclasses.replace(task, module=Fixed()).loss({}, batch, keys, 0)[0]["cross_entropy"]
    targets = 0.025 + 0.9 * np.array([[0, 0.25, 0, 0.75], [0, 0.75, 0, 0.25]])
    assert tuple(total) == pytest.approx((-(targets * log_softmax(logits, 1)).sum(), 2))


def test_the_latent_is_the_heatmaps_probability_in_each_cell():
    logits = np.random.default_rng(0).normal(0, 4, (1, 4, 16, 16))
    pooled = joint().latent_logits({"gaze_logits": logits, "features": np.zeros((1, 2, 2, 2, 1))})
    maps = softmax(logits / 2, (2, 3))
    assert np.exp(pooled[0, 1, 0, 1]) == pytest.approx(maps[0, 2:, :8, 8:].sum() / 2, rel=1e-5)
    np.testing.assert_allclose(np.exp(pooled).sum((2, 3)), 1, rtol=1e-5)


@pytest.mark.slow
def test_the_action_variant_trains_scores_and_explains(data_dir, tmp_path):
    config = egojax.load_config("glc_action_egtea", SMALL | BRIEF | {"input.short_side": 72})
    model = egojax.train(config, data_dir=data_dir, workdir=tmp_path)
    assert log_of(tmp_path)[0]["loss"] == pytest.approx(np.log(9), rel=0.25)
    assert egojax.evaluate(model, data_dir=data_dir)["gaze_accuracy"] is None
    maps = explain_clips(model, noise(2, 64, 64)[None])
    assert maps.keys() == {"grad_cam", "correlation"} and maps["grad_cam"].any()


@pytest.mark.slow
def test_the_joint_model_starts_from_glc_and_its_action_loss_reaches_the_decoder(
    run, model, data_dir, tmp_path
):
    settings = {
        "loss.kl_weight": 0,
        "optimizer.weight_decay": 0,
    }
    config = egojax.load_config(
        "joint_egtea", BRIEF | settings | {"threshold_clips": TINY["threshold_clips"]}
    )
    joint = egojax.train(config, data_dir=data_dir, workdir=tmp_path, init=run)
    before, after = (
        each.variables["params"]["decoder"]["classifier_kernel"] for each in (model, joint)
    )
    assert 0 < np.abs(after - before).max() < 1e-3
    assert {"paper", "top1", "gaze_accuracy"} <= egojax.evaluate(joint, data_dir=data_dir).keys()
    prediction = joint.predict(noise(20, 64, 64), fps=24)
    assert np.isfinite(prediction.gaze).all() and len(prediction.actions) == 2
