"""A horizon, through training, evaluation and prediction."""

import csv
import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pytest

import egojax
from egojax import UserError
from egojax.cli import main
from egojax.data.dataset import Dataset
from egojax.data.examples import WindowReader
from egojax.data.gaze import Event
from egojax.data.timing import later_frames
from egojax.data.views import fixed_view
from egojax.evaluation.gaze import _paper_window
from egojax.evaluation.gaze_metrics import THRESHOLDS, GazeScores, gaze_result
from egojax.evaluation.passes import Scoring
from egojax.training.recipe import model_spec
from tests.helpers import own_config, tiny_action_config
from tests.scenes import SIDE, dot_at, random_causal_model


def test_targets_lie_ahead_and_are_untracked_past_the_clip(data_dir):
    data, how = Dataset(data_dir, "egtea"), model_spec(own_config(**{"input.horizon": 0.25}))
    clip = data.index.clips[0]
    frames, track = clip.length - np.array([15, 6]), data.gaze(clip)
    example = WindowReader(data, how.preprocessing)(clip, frames)
    view = fixed_view(clip.size, how.preprocessing)
    assert example["tracked"].tolist() == [True, False]
    np.testing.assert_allclose(example["gaze"][0], view.from_frame(track.position[-9]), atol=1e-6)
    np.testing.assert_array_equal(example["rgb"], data.render(clip, frames, view))


def test_later_frames_go_by_time():
    times = np.array([0, 1, 2, 3, 9, 10, 11]) / 10
    assert later_frames(times, 0).tolist() == list(range(7))
    assert later_frames(times, 0.21).tolist() == [2, 3, 7, 7, 6, 7, 7]


def test_the_protocol_of_csts():
    spec = model_spec(egojax.load_config("live_gaze_ego4d_anticipation"))
    model, data = SimpleNamespace(config=spec), SimpleNamespace(index=SimpleNamespace(fps=30))
    window = _paper_window(Scoring(model, data, "", []), SimpleNamespace(length=150))
    assert window.frames == list(range(22, 86, 9)) and spec.preprocessing.frames_ahead(30) == 64
    chosen = set()
    for best in np.eye(len(THRESHOLDS)):
        result = gaze_result(np.r_[1, 0, 0, best, best], paper="csts")
        chosen |= {result["threshold"]} if result["f1"] else set()
    assert sorted(chosen) == pytest.approx(np.linspace(0.01, 0.07, 31))


@pytest.mark.parametrize("horizon", [0, 6])
def test_both_protocols_of_a_live_model_by_hand(data_dir, horizon):
    model, data = random_causal_model(**{"input.horizon": horizon / 24}), Dataset(data_dir, "egtea")
    paper, distances = GazeScores(), []
    for clip in data.clips("test_split1"):
        view, track = fixed_view(clip.size, model.config.preprocessing), data.gaze(clip)
        images = data.render(clip, np.arange(clip.length), view)
        start = max(clip.length - 1 - horizon - 28, 0) if horizon else 0
        frames = np.minimum(start + 4 * np.arange(8), clip.length - 1)
        maps, targets = (
            model.task.heatmaps(model(images[None, frames]))[0],
            track.at(frames + horizon),
        )
        for i in np.flatnonzero(targets.event == Event.FIXATION):
            paper.add(maps[i], np.clip(view.from_frame(targets.position[i]), 0, 1))
        points = view.to_frame(model.predict(images, fps=24).gaze / 42)[: clip.length - horizon]
        errors = np.hypot(*(points - track.position[horizon:]).T)
        distances += errors[(track.scored & track.in_frame)[horizon:]].tolist()
    scores = egojax.evaluate(model, data_dir=data_dir)
    assert scores["paper"] == pytest.approx(paper.result(paper="csts" if horizon else "glc"), 1e-4)
    assert scores["full"]["frames"] == len(distances)
    assert scores["full"]["distance"]["mean"] == pytest.approx(np.mean(distances), rel=1e-4)


def test_eval_of_a_recording_starts_as_early_as_the_memory_reaches(causal_model, recording_data):
    data, how = Dataset(recording_data, "recordings"), causal_model.config.preprocessing
    whole = dataclasses.replace(data.clips("test")[0], first=0, length=288)
    view = fixed_view(whole.size, how)
    points = causal_model.predict(data.render(whole, np.arange(288), view), fps=24).gaze / 42
    expected = np.hypot(*(points - data.gaze(whole).position).T)[192:]
    scores = egojax.evaluate(causal_model, data_dir=recording_data, dataset="recordings")
    assert scores["full"]["distance"]["mean"] == pytest.approx(expected.mean(), rel=1e-5)


def test_present_gaze_held_still_is_off_by_the_dots_travel(live_run, recording_data, capfd):
    assert (
        main(["eval", str(live_run), f"--data-dir={recording_data}", "--horizon=1", "--json"]) == 0
    )
    scores, times = json.loads(capfd.readouterr().out), np.arange(192, 288 - 24) / 24
    travel = np.hypot(*(dot_at(times + 1) - dot_at(times)).T)
    assert scores["full"]["frames"] == len(times) and "held still" in scores["notes"][-1]
    assert scores["full"]["distance"]["mean"] == pytest.approx(travel.mean(), abs=0.04)


@pytest.mark.slow
def test_a_users_model_trains_scores_and_predicts_ahead(recording, recording_data, tmp_path):
    settings = {"input.horizon": 0.4, "data.dataset": "recordings", "data.split": "train"}
    run, gaze = tmp_path / "run", recording.with_suffix(".csv")
    egojax.train(own_config(**settings), data_dir=recording_data, workdir=run)
    scores = egojax.evaluate(run, data_dir=recording_data)
    assert (scores["horizon"], scores["full"]["frames"]) == (0.4, 96 - 10)
    assert main(["predict", str(run), str(recording), f"--gaze={gaze}", f"--out={tmp_path}"]) == 0
    rows = list(csv.DictReader((tmp_path / "dots/gaze.csv").read_text().splitlines()))
    assert [row["recorded_type"] for row in rows].index("untracked") == 490
    for row in rows[:490]:
        assert float(row["target_time"]) == pytest.approx(float(row["time"]) + 0.4)
        recorded = float(row["recorded_x"]), float(row["recorded_y"])
        assert recorded == pytest.approx(dot_at(np.float64(row["target_time"])) * SIDE, abs=0.01)
    assert json.loads((tmp_path / "dots/scores.json").read_text())["frames"] == 100 - 10
    assert (
        main(["report", str(run), f"--data-dir={recording_data}", f"--out={tmp_path}/r.html"]) == 0
    )
    assert "0.4 s ahead" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("config", "horizon", "cause"),
    [
        (own_config, -1, "give 0 to 60"),
        (own_config, 30, "no training clip is longer"),
        (own_config, 0.01, "under half a frame"),
        (tiny_action_config, 0.5, "draws heatmaps"),
    ],
)
def test_impossible_horizons_are_refused(data_dir, tmp_path, config, horizon, cause):
    with pytest.raises(UserError, match=cause):
        egojax.train(
            config(**{"input.horizon": horizon}), data_dir=data_dir, workdir=tmp_path / "r"
        )
