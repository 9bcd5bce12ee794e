import dataclasses

import jax
import numpy as np
import pytest
from egojax.tfds_builders.egtea import Egtea

import egojax
from egojax import UserError
from egojax.data.dataset import Dataset
from egojax.data.gaze import Event, GazeTrack
from egojax.data.raw import egtea
from egojax.data.views import fixed_view
from egojax.evaluation.gaze import validate_gaze
from egojax.evaluation.gaze_metrics import GazeScores
from egojax.evaluation.passes import Scoring
from egojax.tasks.heatmaps import heatmap
from egojax.weights.history import published_split
from tests.helpers import numbers


@pytest.fixture(scope="module")
def scores(model, data_dir):
    return egojax.evaluate(model, data_dir=data_dir)


def test_every_clip_counts_once_on_any_number_of_devices(model, data_dir, scores):
    dataset = Dataset(data_dir, "egtea")
    tracks = [dataset.gaze(clip) for clip in dataset.clips("test_split1")]
    assert scores["full"]["frames"] == sum(t.types().count("fixation") for t in tracks)
    assert scores["full"]["threshold"] == model.config.threshold
    alone = egojax.evaluate(model, data_dir=data_dir, devices=jax.devices()[:1])
    for protocol in ("paper", "full"):
        assert numbers(alone[protocol]) == pytest.approx(numbers(scores[protocol]), rel=1e-4)
        assert scores["centre_prior"][protocol]["frames"] == scores[protocol]["frames"]


def test_the_paper_protocol_by_hand(model, data_dir, scores):
    dataset, expected = Dataset(data_dir, "egtea"), GazeScores()
    for clip in dataset.clips("test_split1"):
        frames, view = np.array([0, 9]), fixed_view(clip.size, model.config.preprocessing)
        maps = heatmap(model(rgb=dataset.render(clip, frames, view)[None])["gaze_logits"][0])
        track = dataset.gaze(clip).at(frames)
        for i in np.flatnonzero(track.event == Event.FIXATION):
            expected.add(maps[i], np.clip((track.position[i] * (85, 64) - (11, 0)) / 64, 0, 1))
    assert scores["paper"] == pytest.approx(expected.result(paper="glc"), rel=1e-4)


def test_the_protocols_treat_gaze_outside_differently(model, data_dir, monkeypatch):
    position = np.array([[0.5, 0.5], [0.02, 0.5], [1.2, 0.5], [0.5, 0.5], [1.2, 0.5]])
    events = np.array([Event.FIXATION] * 3 + [Event.SACCADE, Event.FIXATION])
    track = GazeTrack(position, events).at(np.r_[1, 0, 2, 3, [-1] * 5, 4, [-1] * 99])
    monkeypatch.setattr(Dataset, "gaze", lambda self, clip: track.at(np.arange(clip.length)))
    scored = []
    monkeypatch.setattr(
        GazeScores, "add", lambda _, m, gaze, *a, **k: scored.append((not a, gaze[0]))
    )
    data = Dataset(data_dir, "egtea")
    validate_gaze(Scoring(model, data, "test_split1", data.clips("test_split1")[:1]))
    assert [x for paper, x in scored if paper] == [0, 1]
    full = [x for paper, x in scored if not paper]
    assert full == pytest.approx([(0.02 * 85 - 11) / 64, (42.5 - 11) / 64])


def test_a_test_split_that_the_model_has_seen_is_refused(model, data_dir):
    with pytest.raises(
        UserError, match="train_split1, which holds 3 of the 3 clips of test_split2"
    ):
        egojax.evaluate(model, data_dir=data_dir, split="test_split2")


def test_released_weights_get_a_threshold_and_are_not_confused_with_generated_data(model, data_dir):
    seen = published_split("egtea", "train_split1")
    spec = dataclasses.replace(model.config, threshold=None, trained_on=(seen,))
    scores = egojax.evaluate(
        egojax.Model(spec, model.variables), data_dir=data_dir, split="test_split2"
    )
    assert scores["generated"] and 0 <= scores["full"]["threshold"] < 1


def test_the_leak_is_seen_after_the_lists_are_edited(model, raw_copy, tmp_path):
    path = egtea.annotation_paths(raw_copy)["train_split1"]
    path.write_text(path.read_text().split("\n", 1)[1])
    Egtea(raw_copy, data_dir=tmp_path / "data").prepare()
    with pytest.raises(UserError, match="2 of the 3 clips"):
        egojax.evaluate(model, data_dir=tmp_path / "data", split="test_split2")


def test_gaze_that_starts_after_the_papers_window_is_still_scored(model, data_dir, monkeypatch):
    gaze = Dataset.gaze
    late = lambda self, clip: gaze(self, clip).at(np.r_[[-1] * 10, 10 : clip.length])  # noqa: E731
    monkeypatch.setattr(Dataset, "gaze", late)
    scores = egojax.evaluate(model, data_dir=data_dir)
    assert scores["paper"] is None and scores["full"]["frames"] > 0
