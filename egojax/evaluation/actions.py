"""Scoring actions. The task says which windows of a clip to take, and how to join their logits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.data.dataset import Dataset
from egojax.data.examples import Example, window_offsets
from egojax.data.index import Clip
from egojax.evaluation.action_metrics import ActionScores
from egojax.evaluation.passes import answers_by_clip
from egojax.inference.model import Model
from egojax.inference.windows import Window
from egojax.system import hosts
from egojax.system.devices import Devices
from egojax.tasks.action import gaze_hits
from egojax.tasks.task import Task

if TYPE_CHECKING:
    from jaxtyping import Array


def score_actions(
    model: Model, data: Dataset, clips: list[Clip], devices: Devices = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The scores, and for each clip its `logits` and the latent's `hits` and `steps`."""
    preprocessing = model.config.preprocessing
    offsets = window_offsets(preprocessing, data.index.fps)
    tile = max(round(preprocessing.frames * preprocessing.interval * data.index.fps), 1)

    def segments(clip: Clip) -> Iterator[Window]:
        starts = model.task.window_starts(max(clip.length - 1 - int(offsets[-1]), 0), tile)
        return (Window((start + offsets).tolist()) for start in starts)

    by_clip = {}
    with hosts.together():
        for clip, answers in answers_by_clip(
            model, data, clips, segments, _summarise, "evaluating", devices
        ):
            outputs = [output for _, output in answers]
            by_clip[clip.name] = {
                "logits": model.task.clip_logits(
                    np.array([each["logits"] for each in outputs])
                ).tolist(),
                **{k: int(sum(each.get(k, 0) for each in outputs)) for k in ("hits", "steps")},
            }
    by_clip = hosts.union(by_clip)

    labels = [clip.labels for clip in data.index.clips if "verb" in clip.labels]
    parts = {
        "verb": {each["action"]: each["verb"] for each in labels},
        "noun": {each["action"]: each["nouns"][0] for each in labels},
    }
    scores = ActionScores(data.index.classes["action"], parts if labels else {})
    for clip in clips:
        scores.add(np.array(by_clip[clip.name]["logits"]), clip.labels["action"])
    hits, steps = (sum(each[k] for each in by_clip.values()) for k in ("hits", "steps"))
    return scores.result() | {
        "gaze_accuracy": hits / steps if steps else None,
        "gaze_steps": steps,
        "padded_clips": sum(int(clip.length <= offsets[-1]) for clip in clips),
    }, by_clip


def _summarise(task: Task, outputs: dict[str, Array], batch: Example) -> dict[str, Any]:
    summary = {"logits": outputs["class_logits"]}
    if (logits := task.latent_logits(outputs)) is not None:
        summary["hits"], summary["steps"] = gaze_hits(logits, batch["gaze"], batch["fixating"])  # type: ignore[arg-type]
    return summary
