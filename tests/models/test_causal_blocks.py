import subprocess

import jax
import numpy as np
import pytest
from scipy.special import softmax

import egojax
from egojax.models.heads.causal_blocks import TimeAttention
from tests.helpers import EGOJAX, flags, log_of, noise
from tests.scenes import TINY_LIVE, write_flashes

KEYS = jax.random.key(0)[None]


@pytest.mark.parametrize("look_ahead", [0, 2])
@pytest.mark.parametrize("batch", [1, 2])
def test_attention_over_time_by_hand(batch, look_ahead):
    rng, layer = np.random.default_rng(0), TimeAttention(3, 2, "float32")
    x = rng.normal(size=(batch, 8, 16, 6)).astype("f")
    shapes = jax.eval_shape(lambda: layer.init(KEYS[0], x, 0))["params"]
    p = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype("f"), shapes)
    unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
    joined = (unit * p["norm"]["scale"] + p["norm"]["bias"]) @ p["in"]["kernel"] + p["in"]["bias"]
    query, key, value = np.moveaxis(joined.reshape(batch, 8, 16, 3, 3, 2), 3, 0)
    mixed = []
    for now in range(8):
        seen = np.arange(max(now - 2, 0), min(now + look_ahead, 7) + 1)
        scores = np.einsum("bchd,btchd->btch", query[:, now], key[:, seen]) / np.sqrt(2)
        weights = softmax(scores + p["preference"][2 + seen - now][:, None], 1)
        mixed.append(np.einsum("btch,btchd->bchd", weights, value[:, seen]))
    expected = np.stack(mixed, 1).reshape(x.shape) @ p["out"]["kernel"] + p["out"]["bias"]
    ours = jax.jit(layer.apply, static_argnums=2)({"params": p}, x, look_ahead)
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_no_later_frame_changes_an_earlier_output(causal_model):
    clip = noise(8, 42, 42)[None]
    run = jax.jit(lambda rgb: causal_model.task.forward(causal_model.variables, {"rgb": rgb}, KEYS))
    before, _ = run(clip)
    np.testing.assert_allclose(before["gaze_logits"], causal_model(clip)["gaze_logits"], atol=1e-4)
    for frame in range(8):
        changed = clip.copy()
        changed[0, frame] = 0
        after, _ = run(changed)
        moved = {
            name: np.flatnonzero((after[name] != before[name]).any((0, 2, 3))).tolist()
            for name in ("gaze_logits", "look_ahead_logits")
        }
        # Two blocks, each of which reaches two steps.
        assert moved["gaze_logits"] == list(range(frame, min(frame + 5, 8)))
        assert moved["look_ahead_logits"] == list(range(max(frame - 4, 0), min(frame + 5, 8)))


def test_distillation_pulls_only_the_causal_pass(causal_model):
    student, teacher = np.random.default_rng(0).normal(0, 3, (2, 1, 2, 8, 8)).astype("f")
    batch = {"gaze": np.full((1, 2, 2), 0.5), "tracked": np.array([[True, False]])}

    def terms(student, teacher):
        outputs = {"gaze_logits": student, "look_ahead_logits": teacher}
        return causal_model.task.gaze_terms(outputs, batch)

    p, q = (softmax(logits / 2, (2, 3)) for logits in (student, teacher))
    divergence = terms(student, teacher)["distillation_kl"]
    assert divergence == pytest.approx(((q * np.log(q / p)).sum() / np.log(64), 2), rel=1e-5)
    slopes = jax.grad(lambda *both: terms(*both)["distillation_kl"].sum, (0, 1))(student, teacher)
    np.testing.assert_allclose(slopes[0], (p - q) / 2 / np.log(64), atol=1e-6)
    assert not slopes[1].any()
    assert terms(student, teacher)["look_ahead_kl"] == terms(teacher, student)["gaze_kl"]


@pytest.mark.slow
def test_it_remembers_a_cue_that_has_left_the_picture(tiny_dinov2, tmp_path):
    video = write_flashes(tmp_path / "raw/flashes.mp4", 60)
    egojax.prepare("recordings", video.parent, data_dir=tmp_path)
    distances = []
    for blocks in (0, 1):
        config = egojax.load_config(
            "live_gaze_finetune", TINY_LIVE | {"model.gaze_head.blocks": blocks}
        )
        run = tmp_path / f"run{blocks}"
        egojax.train(config, data_dir=tmp_path, workdir=run, init=tiny_dinov2)
        distances.append(egojax.evaluate(run, data_dir=tmp_path)["full"]["distance"]["mean"])
    print(f"Mean distance, per frame and causal: {distances}")
    assert distances[1] < 0.5 * distances[0]


@pytest.mark.slow
def test_the_published_recipe_on_any_number_of_devices(data_dir, tiny_dinov2, tmp_path):
    small = {"input.size": 42, "model.gaze_head.width": 12, "model.gaze_head.blocks": 1}
    small |= {"steps": 3, "batch_size": 4, "threshold_clips": 1}
    config = egojax.load_config("live_gaze_egtea", small)
    four = egojax.train(config, data_dir=data_dir, workdir=tmp_path / "four", init=tiny_dinov2)
    words = ["train", "live_gaze_egtea", *flags(small), f"--init={tiny_dinov2}"]
    subprocess.run(
        [EGOJAX, *words, f"--data-dir={data_dir}", f"--workdir={tmp_path}/one"], check=True
    )
    ours, alone = (log_of(tmp_path / name)[-1] for name in ("four", "one"))
    for term in ("gaze_kl", "look_ahead_kl", "distillation_kl", "gradient_norm"):
        assert ours[term] == pytest.approx(alone[term], rel=1e-4, abs=1e-7)
    encoders = (m.variables["params"]["encoder"] for m in (four, egojax.load(tiny_dinov2)))
    jax.tree.map(np.testing.assert_array_equal, *encoders)
