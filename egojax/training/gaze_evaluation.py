"""Scoring both gaze protocols in one pass, each beside the centre prior."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from egojax.data.dataset import Dataset
from egojax.data.examples import Example
from egojax.data.index import Clip
from egojax.errors import UserError
from egojax.inference.model import Model
from egojax.inference.windows import Window, cut_windows
from egojax.tasks.centre_prior import fit_centre_prior
from egojax.tasks.gaze_metrics import GazeScores
from egojax.training.passes import answers_by_clip
from egojax.training.protocols import PROTOCOLS, Scored, scored_frames, training_fixations
from egojax.training.step import Devices

THRESHOLD_CLIPS = 256


def score_gaze(model: Model, data: Dataset, split: str, devices: Devices) -> dict[str, Any]:
    clips, training_split = data.clips(split), split.replace("test", "train")
    preprocessing = model.config.preprocessing
    fixations = training_fixations(data, training_split, preprocessing)
    prior, prior_threshold = fit_centre_prior(fixations)
    threshold = model.config.threshold
    if threshold is None:
        threshold = choose_threshold(model, data, training_split, THRESHOLD_CLIPS, devices)

    ours, baseline = ({name: GazeScores() for name in PROTOCOLS} for _ in range(2))
    for frame in _scored(model, data, clips, "evaluating", devices):
        ours[frame.protocol].add(frame.heatmap, frame.gaze, frame.geometry)
        baseline[frame.protocol].add(prior, frame.gaze, frame.geometry)
    if not all(scores.frames for scores in ours.values()):
        raise UserError(f"{data.folder}: {split} has no fixations to score; check its gaze files")
    return {
        "paper": ours["paper"].result(),
        "full": ours["full"].result(threshold),
        "centre_prior": {
            "paper": baseline["paper"].result(),
            "full": baseline["full"].result(prior_threshold),
        },
    }


def choose_threshold(
    model: Model, data: Dataset, split: str, most_clips: int, devices: Devices = None
) -> float | None:
    """The best under the `full` protocol on a sample of `split`; None with no fixation."""
    clips = data.clips(split)
    sample, scores = clips[:: -(-len(clips) // most_clips)], GazeScores()
    for frame in _scored(model, data, sample, "choosing a threshold", devices):
        if frame.protocol == "full":
            scores.add(frame.heatmap, frame.gaze, frame.geometry)
    return scores.result()["threshold"] if scores.frames else None


def _scored(
    model: Model, data: Dataset, clips: list[Clip], label: str, devices: Devices
) -> Iterator[Scored]:
    preprocessing = model.config.preprocessing

    def windows_of(clip: Clip) -> Iterator[Window]:
        frames = ((frame / data.index.fps, frame) for frame in range(clip.length))
        return cut_windows(frames, lambda frame: frame, preprocessing)

    def summarise(outputs: dict[str, Any], batch: Example) -> dict[str, Any]:
        return {"maps": model.task.heatmaps(outputs)}

    for clip, answers in answers_by_clip(model, data, clips, windows_of, summarise, label, devices):
        predicted = ((window, outputs["maps"]) for window, outputs in answers)
        yield from scored_frames(data, clip, preprocessing, predicted)
