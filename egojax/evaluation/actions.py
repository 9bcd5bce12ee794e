"""Scoring actions. The task says which windows of a clip to take, and how to join their logits."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import softmax

from egojax.data.examples import Example, window_offsets
from egojax.evaluation.action_metrics import action_scores
from egojax.evaluation.passes import Scoring, Windows
from egojax.inference.windows import Window
from egojax.models.contract import Outputs
from egojax.system import hosts
from egojax.tasks.latent_targets import gaze_hits
from egojax.tasks.task import Task


def action_windows(scoring: Scoring) -> Windows:
    """Returns the windows that scoring runs the model on."""
    how, fps = scoring.model.config.preprocessing, scoring.data.index.fps
    offsets, tile = window_offsets(how, fps), max(round(how.frames * how.interval * fps), 1)
    starts = scoring.model.task.window_starts
    return [
        (clip, [Window((start + offsets).tolist()) for start in starts(spare, tile)])
        for clip in scoring.clips
        for spare in [max(clip.length - 1 - int(offsets[-1]), 0)]
    ]


def score_actions(scoring: Scoring) -> dict[str, Any]:
    """Returns the accuracies, and each clip's `logits` and the latent's `hits` and `steps`."""
    data, clips, by_clip = scoring.data, scoring.clips, {}
    with hosts.together():
        for clip, answers in scoring.answers(hosts.share(action_windows(scoring)), _summarise):
            outputs = [output for _, output in answers]
            logits = scoring.model.task.clip_logits(np.array([each["logits"] for each in outputs]))
            by_clip[clip.name] = {
                "logits": logits.tolist(),
                **{k: int(sum(each.get(k, 0) for each in outputs)) for k in ("hits", "steps")},
            }
    by_clip = hosts.union(by_clip)

    labels = [clip.labels for clip in data.index.clips if "verb" in clip.labels]
    parts = {
        "verb": {each["action"]: each["verb"] for each in labels},
        "noun": {each["action"]: each["nouns"][0] for each in labels},
    }
    scores = action_scores(
        np.array([by_clip[clip.name]["logits"] for clip in clips]),
        np.array([clip.labels["action"] for clip in clips]),
        data.index.classes["action"],
        parts if labels else {},
    )
    hits, steps = (sum(each[k] for each in by_clip.values()) for k in ("hits", "steps"))
    last = window_offsets(scoring.model.config.preprocessing, data.index.fps)[-1]
    return scores | {
        "gaze_accuracy": hits / steps if steps else None,
        "gaze_steps": steps,
        "padded_clips": sum(int(clip.length <= last) for clip in clips),
        "by_clip": by_clip,
    }


def validate_actions(scoring: Scoring) -> dict[str, float]:
    """Returns the mean class accuracy, and the mean probability of the right action."""
    scores = score_actions(scoring)
    logits = [scores["by_clip"][clip.name]["logits"] for clip in scoring.clips]
    right = softmax(logits, 1)[range(len(logits)), [c.labels["action"] for c in scoring.clips]]
    return {"mean_class_accuracy": scores["mean_class_accuracy"], "probability": right.mean()}


def _summarise(task: Task, outputs: Outputs, batch: Example) -> dict[str, Any]:
    summary = {"logits": outputs["class_logits"]}
    if (logits := task.latent_logits(outputs)) is not None:
        summary["hits"], summary["steps"] = gaze_hits(logits, batch["gaze"], batch["fixating"])
    return summary
