"""Accuracy of action recognition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


def class_counts(
    actions: Int[np.ndarray, "clips"], predictions: Int[np.ndarray, "clips"]
) -> Bool[np.ndarray, "clips counts"]:
    """Returns rows whose sum is each present class's clips, and then its right answers."""
    present = actions[:, None] == np.unique(actions)
    return np.hstack([present, present & (predictions == actions)[:, None]])


def accuracies(total: Float[np.ndarray, "counts"]) -> dict[str, float]:
    """Returns the accuracies for a sum of such rows. A class with no clip is left out."""
    clips, right = total.reshape(2, -1)
    return {
        "mean_class_accuracy": float((right[clips > 0] / clips[clips > 0]).mean()),
        "top1": float(right.sum() / clips.sum()),
    }


def action_scores(
    logits: Float[np.ndarray, "clips classes"],
    actions: Int[np.ndarray, "clips"],
    classes: Sequence[str],
    parts: dict[str, dict[int, Any]],
) -> dict[str, Any]:
    """Returns all accuracies. `parts` gives, for kinds such as `verb`, each action's."""
    ranking = np.argsort(-logits, kind="stable")
    total = class_counts(actions, ranking[:, 0]).sum(0)
    pairs = list(zip(actions.tolist(), ranking[:, 0].tolist(), strict=True))
    per_class = zip(np.unique(actions), *total.reshape(2, -1).tolist(), strict=True)
    return {
        **accuracies(total),
        "top5": float((ranking[:, :5] == actions[:, None]).any(1).mean()),
        **{
            kind: sum(part[true] == part.get(guess) for true, guess in pairs) / len(pairs)
            for kind, part in parts.items()
        },
        "per_class": {classes[i]: right / clips for i, clips, right in per_class},
    }
