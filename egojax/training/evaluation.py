"""`egojax.evaluate`: both gaze protocols in one pass, each beside the centre prior."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import Any

import grain
import jax
import numpy as np
from tqdm import tqdm

from egojax.data.dataset import Dataset
from egojax.data.index import Clip
from egojax.data.pipeline import prefetched
from egojax.data.views import fixed_view
from egojax.errors import UserError
from egojax.inference.model import Model, load
from egojax.inference.prediction import clips_per_device
from egojax.inference.windows import Window, cut_windows, in_batches
from egojax.tasks.centre_prior import fit_centre_prior
from egojax.tasks.gaze_metrics import GazeScores
from egojax.tasks.heatmaps import heatmap
from egojax.training.protocols import PROTOCOLS, Scored, scored_frames, training_fixations
from egojax.training.step import Devices, make_eval_step, replicate

THRESHOLD_CLIPS = 256


def evaluate(
    model: Model | str | os.PathLike[str],
    *,
    data_dir: str | os.PathLike[str],
    dataset: str | None = None,
    split: str | None = None,
    devices: Devices = None,
) -> dict[str, Any]:
    """Scores every clip of a split once.

    Args:
        dataset: By default, the one that the model was trained on.
        split: By default, the test split that goes with its training split.
    """
    model = model if isinstance(model, Model) else load(model)
    model.require_trained()
    latest = model.config.trained_on[-1] if model.config.trained_on else None
    data = Dataset(data_dir, dataset or (latest.dataset if latest else "egtea"))
    if split is None:
        tests = [name for name in data.index.splits if name.startswith("test")]
        split = latest.split.replace("train", "test") if latest else tests[0]
        split = split if split in tests else tests[0]
    clips, training_split = data.clips(split), split.replace("test", "train")
    _refuse_leak(model, data, split)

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
        "dataset": data.index.name,
        "generated": data.index.generated,
        "split": split,
        "clips": len(clips),
        "skipped": data.skipped(split),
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


def _refuse_leak(model: Model, data: Dataset, split: str) -> None:
    """EGTEA's three splits cut the same clips, so each test set is in two training sets."""
    for seen in model.config.trained_on:
        if seen.annotations != data.index.annotations or not split.startswith("test"):
            continue
        if shared := set(data.index.splits[seen.split]) & set(data.index.splits[split]):
            raise UserError(
                f"{model.name}: was trained on {seen.split}, which holds {len(shared)} of the "
                f"{len(data.index.splits[split])} clips of {split}; use clips it has not seen"
            )


def _scored(
    model: Model, data: Dataset, clips: list[Clip], label: str, devices: Devices
) -> Iterator[Scored]:
    preprocessing = model.config.preprocessing

    def windows_of(clip: Clip) -> Iterator[Window]:
        frames = ((frame / data.index.fps, frame) for frame in range(clip.length))
        return cut_windows(frames, lambda frame: frame, preprocessing)

    def read(item: tuple[Clip, Window]) -> tuple[tuple[Clip, Window], np.ndarray]:
        clip, window = item
        return item, data.render(
            clip, np.array(window.frames), fixed_view(clip.size, preprocessing)
        )

    step = make_eval_step(
        lambda variables, batch: {
            "maps": heatmap(model.task.predict(variables, batch)["gaze_logits"])
        },
        devices,
    )
    variables = replicate(model.variables, devices)
    batch_size = len(devices or jax.local_devices()) * clips_per_device()
    windows = [(clip, window) for clip in clips for window in windows_of(clip)]
    with prefetched(grain.MapDataset.source(windows).map(read)) as loaded:
        answers = in_batches(lambda rgb: step(variables, {"rgb": rgb}), loaded, batch_size)
        by_clip = itertools.groupby(answers, lambda answer: answer[0][0])
        for clip, group in tqdm(by_clip, desc=label, total=len(clips), unit="clip"):
            predicted = ((window, outputs["maps"]) for (_, window), outputs in group)
            yield from scored_frames(data, clip, preprocessing, predicted)
