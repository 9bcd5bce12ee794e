"""A model's best and worst clips of a split, as small videos with overlays."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egojax.analysis.results import Results, Run
from egojax.data.dataset import Dataset
from egojax.data.examples import target_gaze
from egojax.data.frames import FrameSize
from egojax.data.index import Clip
from egojax.data.video_writer import write_video
from egojax.data.views import View
from egojax.evaluation.gaze_metrics import gaze_result
from egojax.inference.model import Model, load
from egojax.viz.overlay import draw_gaze, draw_recorded, overlay_size, with_horizon

SHOWN, MOST_SECONDS, _LONGEST_SIDE = 3, 5, 400


class ShownClip(NamedTuple):
    name: str
    caption: str
    mp4: bytes


def best_and_worst(results: Results, run: Run) -> dict[str, list[ShownClip]]:
    """By the probability of the right action, or for a gaze model by F1."""
    by_clip, classes, ranked = run.scores["by_clip"], results.data.index.classes["action"], []
    for clip in results.clips:
        score, notes = None, []
        if sums := by_clip.get("gaze", {}).get("model", {}).get("full", {}).get(clip.name):
            score = gaze_result(np.array(sums), run.scores["full"]["threshold"])["f1"]
            notes.append(f"F1 {100 * score:.0f}")
        if "actions" in by_clip:
            logits, action = (
                np.array(by_clip["actions"][clip.name]["logits"]),
                clip.labels["action"],
            )
            score = float(np.exp(logits[action] - np.logaddexp.reduce(logits)))
            notes.append(
                f"true: {classes[action]} ({score:.0%}); predicted: {classes[logits.argmax()]}"
            )
        if score is not None:
            ranked.append((score, clip, "; ".join(notes)))
    ranked.sort(key=lambda entry: -entry[0])
    count, model = min(SHOWN, len(ranked) // 2), load(run.path)
    model.warned = True  # The page says so itself, and knows the dataset's kind.
    return {
        title: [
            ShownClip(clip.name, note, _overlay(model, results.data, clip))
            for _, clip, note in part
        ]
        for title, part in (("Best", ranked[: max(count, 1)]), ("Worst", ranked[::-1][:count]))
        if part
    }


def _overlay(model: Model, data: Dataset, clip: Clip) -> bytes:
    fps, how = data.index.fps, model.config.preprocessing
    frames = range(min(clip.length, round(MOST_SECONDS * fps)))
    track = target_gaze(data, clip, np.array(frames), how)

    def rendered(size: FrameSize, frame: int) -> np.ndarray:
        sides = size.width, size.height
        return data.render(clip, np.array([frame]), View(sides, (0, 0), sides))[0]

    size = overlay_size(clip.size, _LONGEST_SIDE)
    images = (rendered(size, frame) for frame in frames)
    if not model.task.needs_recorded_gaze:
        source = overlay_size(clip.size)
        stream = model.stream((rendered(source, frame) for frame in frames), fps=fps)
        pairs = zip(images, stream, strict=True)
        images = (draw_gaze(image, gaze, source, stream.region) for image, gaze in pairs)
    with tempfile.TemporaryDirectory() as folder:
        with write_video(path := Path(folder, "clip.mp4"), size, fps) as write:
            for frame, image in enumerate(images):
                write(with_horizon(draw_recorded(image, track, frame), how.horizon), frame / fps)
        return path.read_bytes()
