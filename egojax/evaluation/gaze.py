"""Scoring both gaze protocols in one pass, each beside the centre prior."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from egojax.data.dataset import Dataset
from egojax.data.examples import Example
from egojax.data.index import Clip
from egojax.errors import UserError
from egojax.evaluation.centre_prior import fit_centre_prior
from egojax.evaluation.gaze_metrics import GazeScores
from egojax.evaluation.passes import answers_by_clip
from egojax.evaluation.protocols import PROTOCOLS, Scored, scored_frames, training_fixations
from egojax.inference.model import Model
from egojax.inference.windows import Window, cut_windows
from egojax.system import hosts
from egojax.system.devices import Devices
from egojax.tasks.task import Task

THRESHOLD_CLIPS = 256


def score_gaze(
    model: Model, data: Dataset, split: str, devices: Devices = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The scores, and the sums that each clip adds to them, by predictor and protocol."""
    clips, training_split = data.clips(split), split.replace("test", "train")
    fixations = training_fixations(data, training_split, model.config.preprocessing)
    prior, prior_threshold = fit_centre_prior(fixations)
    threshold = model.config.threshold
    if threshold is None:
        sample = data.clips(training_split)
        threshold = choose_threshold(model, data, sample, THRESHOLD_CLIPS, devices)

    scores = {who: {name: GazeScores() for name in PROTOCOLS} for who in ("model", "centre_prior")}
    with hosts.together():
        for clip, frame in _scored(model, data, clips, "evaluating", devices):
            for who, heatmap in (("model", frame.heatmap), ("centre_prior", prior)):
                scores[who][frame.protocol].add(heatmap, frame.gaze, frame.geometry, clip.name)
    sums = {
        who: {name: hosts.union(part.by_clip()) for name, part in parts.items()}
        for who, parts in scores.items()
    }
    if not sums["model"]["full"]:
        raise UserError(f"{data.folder}: {split} has no fixations to score; check its gaze files")
    ours, baseline = (
        {
            "paper": GazeScores(sums[who]["paper"]).result() if sums[who]["paper"] else None,
            "full": GazeScores(sums[who]["full"]).result(chosen),
        }
        for who, chosen in (("model", threshold), ("centre_prior", prior_threshold))
    )
    return ours | {"centre_prior": baseline}, sums


def full_protocol(
    model: Model, data: Dataset, clips: list[Clip], label: str, devices: Devices = None
) -> dict[str, float] | None:
    """At the threshold that is best for these clips; None if they have no fixation."""
    scores = GazeScores()
    with hosts.together():
        for clip, frame in _scored(model, data, clips, label, devices):
            if frame.protocol == "full":
                scores.add(frame.heatmap, frame.gaze, frame.geometry, clip.name)
    sums = hosts.union(scores.by_clip())
    return GazeScores(sums).result() if sums else None


def choose_threshold(
    model: Model, data: Dataset, clips: list[Clip], most_clips: int, devices: Devices = None
) -> float | None:
    sample = clips[:: -(-len(clips) // most_clips)]
    result = full_protocol(model, data, sample, "choosing a threshold", devices)
    return result["threshold"] if result else None


def _summarise(task: Task, outputs: dict[str, Any], batch: Example) -> dict[str, Any]:
    return {"maps": task.heatmaps(outputs)}


def _scored(
    model: Model, data: Dataset, clips: list[Clip], label: str, devices: Devices
) -> Iterator[tuple[Clip, Scored]]:
    preprocessing = model.config.preprocessing

    def windows_of(clip: Clip) -> Iterator[Window]:
        frames = ((frame / data.index.fps, frame) for frame in range(clip.length))
        return cut_windows(frames, lambda frame: frame, preprocessing)

    for clip, answers in answers_by_clip(
        model, data, clips, windows_of, _summarise, label, devices
    ):
        predicted = ((window, outputs["maps"]) for window, outputs in answers)
        yield from ((clip, frame) for frame in scored_frames(data, clip, preprocessing, predicted))
