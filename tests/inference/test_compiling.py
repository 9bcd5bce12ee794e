"""Other lengths, and the short batches that they end in, must reuse the compiled programs."""

import dataclasses

import jax
import pytest

from egojax.data.dataset import Dataset
from egojax.evaluation.gaze import choose_threshold
from egojax.evaluation.passes import Scoring
from egojax.inference import prediction
from tests.helpers import noise

pytestmark = pytest.mark.slow


@pytest.fixture
def compiled():
    events = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("name", ["model", "action_model"])
def test_predicting_videos_of_other_lengths(name, request, compiled, monkeypatch):
    model = request.getfixturevalue(name)
    monkeypatch.setattr(prediction, "clips_per_device", lambda: 3)
    compiled.clear()
    model.predict(noise(40), fps=24)
    assert (first := len(compiled))
    for frames in (1, 7, 61, 100):
        model.predict(noise(frames), fps=24)
    assert len(compiled) == first


def test_scoring_other_clips(model, data_dir, compiled):
    dataset = Dataset(data_dir, "egtea")
    clips = dataset.clips("train_split1")
    choose_threshold(Scoring(model, dataset, "", clips[:4]), 99)
    assert (first := len(compiled))
    for others in (clips[4:], [dataclasses.replace(clips[0], length=9)]):
        choose_threshold(Scoring(model, dataset, "", others), 99)
    assert len(compiled) == first
