"""A head on a frozen encoder, from one recording to its scores."""

import functools
import json
import shutil

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.data.dataset import Dataset
from egojax.data.examples import WindowReader
from egojax.data.features import FeatureCache
from egojax.evaluation import evaluators
from egojax.evaluation.gaze_metrics import THRESHOLDS
from egojax.training.plan import make_plan
from egojax.training.recipe import resolve
from egojax.training.starting import fitted_to_weights
from tests.helpers import assert_same_weights, log_of, noise
from tests.scenes import TINY_LIVE


@pytest.fixture
def train(recording_data, tiny_dinov2, tmp_path):
    def run(name="run", **overrides):
        config = egojax.load_config("live_gaze_finetune", TINY_LIVE | overrides)
        return egojax.train(
            config, data_dir=recording_data, workdir=tmp_path / name, init=tiny_dinov2
        )

    return run


@pytest.fixture
def cache(live_run, recording_data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model = egojax.load(live_run)
    return FeatureCache(model.task, model.variables, Dataset(recording_data, "recordings"))


@pytest.fixture
def windows(recording_data):
    clip = Dataset(recording_data, "recordings").clips("test")[0]
    return [(clip, np.array([frame])) for frame in range(6)]


def test_it_learns_where_the_wearer_looks(live_run, recording_data):
    scores = egojax.evaluate(live_run, data_dir=recording_data)
    ours, prior = (each["full"]["distance"]["median"] for each in (scores, scores["centre_prior"]))
    assert ours < 0.5 / 6 and prior > 0.25  # Half a cell of the 6 x 6 tokens.
    assert scores["same_recording"] and scores["overlap"] is None


def test_it_starts_as_the_centre_prior_of_its_training_frames(train, recording_data, tmp_path):
    model = train(steps=1, **{"optimizer.learning_rate": 0.0})
    config = egojax.load_config("live_gaze_finetune", TINY_LIVE)
    plan = make_plan(resolve(config), recording_data)
    gaze = np.concatenate([plan.dataset.gaze(clip).position for clip in plan.clips])
    heatmap = model.predict(noise(1, 84, 84), fps=24, heatmaps=True).heatmaps[0]
    across, down = np.exp(
        -0.5 * (np.arange(64) / 64 - gaze.mean(0)[:, None]) ** 2 / (gaze.var(0)[:, None] + 0.05**2)
    )
    expected = np.outer(down, across)[:60, :60]  # Its last cells repeat.
    np.testing.assert_allclose(
        heatmap[:60, :60] / heatmap.max(), expected / expected.max(), atol=0.01
    )


def test_validation_and_test_footage_are_a_second_from_training(live_run, recording_data):
    config = fitted_to_weights(egojax.load_config("live_gaze_finetune", TINY_LIVE), live_run)
    plan = make_plan(resolve(config), recording_data)
    training, validation, test = (
        np.concatenate([clip.first + np.arange(clip.length) for clip in clips])
        for clips in (plan.examples, plan.validation_clips, plan.dataset.clips("test"))
    )
    assert test.tolist() == list(range(192, 288))
    assert len(validation) == round(0.2 * (480 - 96 - 48))
    for first, second in ((training, validation), (training, test), (validation, test)):
        assert np.abs(first[:, None] - second).min() > 24


def test_the_runs_folder_means_its_best_step(train, tmp_path, monkeypatch):
    distances = iter([0.3, 0.1, 0.2, 0.2])
    monkeypatch.setattr(
        "egojax.evaluation.gaze._score_frames",
        lambda scoring: {
            "model": {
                "full": {"a": [1] * (3 + 2 * len(THRESHOLDS))},
                "errors": {"a": [[0, next(distances), 0]]},
            }
        },
    )
    train = functools.partial(train, checkpoint_every=2, **{"model.gaze_head.blocks": 0})
    returned, run = train(steps=6, **{"validation.every": 2}), tmp_path / "run"
    assert [line["mean_distance"] for line in log_of(run, "validation.jsonl")] == [0.3, 0.1, 0.2]
    for model in (returned, egojax.load(run), train(steps=6)):
        assert_same_weights(model, egojax.load(run / "checkpoints/4"))
    config = json.loads((run / "config.json").read_text())
    del config["validation"]["use_best"]  # As an older config's run has it.
    (run / "config.json").write_text(json.dumps(config))
    assert_same_weights(egojax.load(run), egojax.load(run / "checkpoints/6"))


@pytest.mark.parametrize(("with_blocks", "uses_time"), [(0.093, 0), (0.088, 1)])
def test_the_blocks_are_kept_only_if_they_clearly_help(
    train, tmp_path, monkeypatch, with_blocks, uses_time
):
    def validate(scoring):
        return {"mean_distance": with_blocks if scoring.model.task.remembered_steps else 0.1}

    gaze = evaluators._EVALUATORS["gaze"]._replace(validate=validate)
    monkeypatch.setitem(evaluators._EVALUATORS, "gaze", gaze)
    # Clipping by the norm of all gradients is the one way by which the blocks reach the readout.
    settings = {"steps": 3, "validation.every": 3, "optimizer.clip_norm": 1e9}
    model, alone = train(**settings), train("alone", **settings, **{"model.gaze_head.blocks": 0})
    assert log_of(tmp_path / "run", "validation.jsonl")[0]["uses_time"] == uses_time
    head = model.variables["params"]["gaze_head"]
    assert ("blocks" in head, model.task.remembered_steps) == (uses_time, 3 * uses_time)
    np.testing.assert_allclose(
        head["kernel"], alone.variables["params"]["gaze_head"]["kernel"], atol=1e-5
    )


def test_a_run_that_has_a_best_model_can_resume(train, tmp_path):
    train(steps=6, **{"validation.every": 2, "model.gaze_head.blocks": 0})
    assert sorted(path.name for path in tmp_path.glob("run/checkpoints/*")) == ["2", "6"]


def test_cached_features_train_as_the_encoder_does(train, tmp_path):
    for name, cached in (("cached", True), ("plain", False)):
        train(name, steps=3, log_every=1, cache_features=cached, **{"validation.every": 3})
    cached, plain = ([line["loss"] for line in log_of(tmp_path / n)] for n in ("cached", "plain"))
    assert cached == pytest.approx(plain, rel=1e-3) and len(set(plain)) == 3


def test_a_factor_thaws_part_of_the_encoder_at_its_own_rate(train, tiny_dinov2):
    factors = "params/encoder/block_1/mlp_in/*=0,params/encoder/block_1/*=0.01"
    settings = {"optimizer.weight_decay": 0.0, "optimizer.learning_rate": 0.01}
    settings |= {"optimizer.least_learning_rate": 0.01, "validation.share": 0.0}
    model = train(steps=2, learning_rate_factors=factors, threshold_clips=1, **settings)
    before, after = (flatten_dict(m.variables, sep="/") for m in (egojax.load(tiny_dinov2), model))
    moved = {path: float(np.abs(after[path] - before[path]).max()) for path in before}
    thawed = {path for path in moved if "block_1" in path and "mlp_in" not in path}
    assert {path for path, move in moved.items() if move} == thawed
    # The readout starts at zero, so only the second of Adam's steps reaches the encoder.
    second_step = (0.1 / 0.19) / np.sqrt(0.001 / 0.001999)
    assert max(moved.values()) == pytest.approx(0.01 * 0.01 * second_step, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learning_rate_factors": "params/encoder/*"}, "not a pattern and a factor"),
        ({"learning_rate_factors": "encoder=1"}, "matches no weight"),
        ({"input.size": 80}, "multiple of 14"),
        ({"validation.metric": "loss"}, "use one of f1"),
        ({"model.gaze_head.name": "mine"}, "'mine', is not registered"),
        ({"model.encoder.depth": 3}, "lacks params/encoder/block_2"),
    ],
)
def test_impossible_settings_are_refused(train, tmp_path, settings, cause):
    with pytest.raises(UserError, match=cause):
        train(**settings)
    assert not (tmp_path / "run").exists()


def test_the_cache_holds_the_encoders_features_and_resumes(
    cache, windows, live_run, recording_data
):
    cache.fill(windows[:4])
    kept, cut = (cache.folder / str(windows[0][0].first + i) for i in (0, 1))
    cut.write_bytes(cut.read_bytes()[:100])
    written = kept.stat().st_mtime_ns
    cache.fill(windows)
    assert kept.stat().st_mtime_ns == written
    model = egojax.load(live_run)
    read = WindowReader(Dataset(recording_data, "recordings"), model.config.preprocessing)
    for window in windows:
        expected = model(read(*window)["rgb"][None].repeat(4, 1))["features"][0, :1]
        np.testing.assert_allclose(cache(*window)["encoded"].tokens, expected, rtol=1e-3, atol=1e-4)


def test_the_cache_goes_by_the_encoders_weights_alone(cache, live_run, recording_data):
    model, data = egojax.load(live_run), Dataset(recording_data, "recordings")
    for part, same in (("gaze_head", True), ("encoder", False)):
        params = model.variables["params"]
        changed = model.variables | {
            "params": params | {part: jax.tree.map(np.negative, params[part])}
        }
        assert (FeatureCache(model.task, changed, data).folder == cache.folder) == same


def test_folds_share_a_cache_and_other_frames_do_not(cache, live_run, recording, tmp_path):
    model = egojax.load(live_run)
    for name, options, same in (
        ("fold", {"fold": (1, 5)}, True),
        ("small", {"short_side": 32}, False),
    ):
        egojax.prepare("recordings", recording.parent, data_dir=tmp_path / name, **options)
        data = Dataset(tmp_path / name, "recordings")
        assert (FeatureCache(model.task, model.variables, data).folder == cache.folder) == same


def test_the_free_space_is_checked_first(cache, windows, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=5000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UserError, match=r"need 0\.0071 MB, and there is 0\.005 MB free"):
        cache.fill(windows)
    assert not list(cache.folder.glob("[0-9]*"))


def test_it_is_refused_by_name_where_a_command_cannot_apply(live_run, recording, tmp_path, capfd):
    assert main(["explain", str(live_run), str(recording), f"--out={tmp_path}/why"]) == 1
    assert "has no classifier" in capfd.readouterr().err
