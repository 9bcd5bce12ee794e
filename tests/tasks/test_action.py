import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import rel_entr, softmax

from egojax import load_config
from egojax.evaluation.action_metrics import action_scores
from egojax.tasks.build import build
from egojax.tasks.latent_targets import latent_target
from egojax.training.recipe import model_spec

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def task():
    return build(model_spec(load_config("gaze_attention_egtea")))


def test_the_paper_model_has_the_published_size(task):
    sizes = [leaf.size for leaf in jax.tree.leaves(task.variable_shapes()["params"])]
    assert round(sum(sizes) / 1e6, 2) == 31.95


def test_epsilon_follows_the_papers_schedule(task):
    epsilons = jax.jit(task.epsilon)(np.array([0, 1000, 18_000]))
    np.testing.assert_allclose(epsilons, [1000, 1000 / np.e, 0.1], 1e-5)


def test_the_target_is_a_max_pool_of_drawn_gaussians():
    gaze, fixating = RNG.random((1, 24, 2)), RNG.random((1, 24)) < 0.5
    gaze[0, 8:16, 0] += 1  # Outside the crop.
    fixating[0, 16:] = False
    x = (np.arange(1400) + 0.5) / 1400
    drawn = np.max(
        [
            np.exp(-((x - a) ** 2 + (x[:, None] - b) ** 2) / 0.005)
            for a, b in gaze[0, :8][fixating[0, :8]]
        ],
        0,
    )
    pooled = drawn.reshape(7, 200, 7, 200).max((1, 3))
    target = latent_target(gaze, fixating, 7)
    np.testing.assert_allclose(target[0, 0], pooled / pooled.sum(), atol=1e-3)
    assert not target[0, 1:].any()


def test_the_divergence_in_both_directions(task):
    logits, target = RNG.normal(size=(1, 2, 2, 2)), np.zeros((1, 2, 2, 2))
    target[0, 0] = [[0.1, 0.2], [0.3, 0.4]]
    p = softmax(logits[0, 0])
    assert tuple(map(float, task.divergence(logits, target))) == pytest.approx(
        (rel_entr(target[0, 0], p).sum(), 1), 1e-5
    )
    other = dataclasses.replace(task, kl_direction="prediction_first", kl_weight=2.0)
    assert float(other.divergence(logits, target).sum) == pytest.approx(
        2 * rel_entr(p, target[0, 0]).sum(), 1e-5
    )


def test_a_clips_estimate_depends_on_neither_its_neighbours_nor_its_device(task):
    shapes = task.variable_shapes()["params"]["head"]
    variables = {"params": {"head": jax.tree.map(lambda s: RNG.normal(size=s.shape), shapes)}}
    estimate = jax.vmap(jax.grad(functools.partial(task.cross_entropy, variables, 1000.0), 1))
    features, logits = RNG.random((4, 3, 7, 7, 1024), "f"), RNG.normal(size=(4, 3, 7, 7))
    clips = features, logits, jnp.arange(4), jax.random.split(jax.random.key(0), 4)

    together = jax.jit(estimate)(*clips)
    assert together[0].any()
    features[1:] = RNG.random((3, 3, 7, 7, 1024))
    changed = jax.jit(estimate)(*clips)
    assert (changed[0] == together[0]).all() and (changed[1:] != together[1:]).any()
    np.testing.assert_array_equal(jax.pmap(estimate)(*[x[:, None] for x in clips])[:, 0], changed)

    program = str(jax.make_jaxpr(estimate)(*clips))
    products = [
        sorted(map(int, s.split(","))) for s in re.findall(r"\[([\d,]+)\] = dot_general", program)
    ]
    # One product gives all clips' attention for all realizations, and none pools their features.
    assert products.count([1, 4, 147, 147]) == 1 and not any({147, 1024} <= {*p} for p in products)
    assert "while" not in program and "scan" not in program
    assert "147,147,1024" not in program  # The realizations share their clip's features.


def test_a_latent_cell_is_drawn_at_its_centre(task):
    logits = np.zeros((1, 3, 7, 7), "f")
    logits[0, :, 1, 4] = 50
    maps = np.asarray(task.heatmaps({"gaze_logits": logits}))
    assert maps.shape == (1, 24, 64, 64)
    centre = [maps[0, 0].sum(axis) @ np.arange(64) / 64 for axis in (0, 1)]
    np.testing.assert_allclose(centre, (4.5 / 7, 1.5 / 7), atol=1e-3)


def test_scores_by_hand():
    logits = np.eye(7)[[0, 0, 1, 1, 2]] - np.arange(7) / 10
    result = action_scores(
        logits, np.array([0, 0, 0, 1, 6]), "abcdefg", {"verb": {0: 0, 1: 0, 6: 1}}
    )
    assert result.pop("per_class") == pytest.approx({"a": 2 / 3, "b": 1, "g": 0})
    assert result == pytest.approx(
        {"mean_class_accuracy": 5 / 9, "top1": 0.6, "top5": 0.8, "verb": 0.8}
    )
