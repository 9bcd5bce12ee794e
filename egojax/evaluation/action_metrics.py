"""Accuracy of action recognition, accumulated clip by clip."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float


class ActionScores:
    """`parts` gives, for kinds such as `verb`, what each action has of that kind."""

    def __init__(self, classes: Sequence[str], parts: dict[str, dict[int, Any]]) -> None:
        self._classes, self._parts = classes, parts
        self._confusion = np.zeros((len(classes), len(classes)), int)
        self._in_top_five = 0

    def add(self, logits: Float[np.ndarray, "classes"], action: int) -> None:
        ranking = np.argsort(-logits, kind="stable")
        self._confusion[action, ranking[0]] += 1
        self._in_top_five += int(action in ranking[:5])

    def result(self) -> dict[str, Any]:
        """A class with no clip is left out of the mean over classes."""
        confusion, clips = self._confusion, int(self._confusion.sum())
        present = np.flatnonzero(confusion.sum(1))
        recall = confusion.diagonal()[present] / confusion.sum(1)[present]
        pairs = np.argwhere(confusion).tolist()
        return {
            "mean_class_accuracy": float(recall.mean()),
            "top1": int(confusion.trace()) / clips,
            "top5": self._in_top_five / clips,
            **{
                kind: sum(int(confusion[a, b]) for a, b in pairs if part[a] == part.get(b)) / clips
                for kind, part in self._parts.items()
            },
            "per_class": {
                self._classes[i]: float(r) for i, r in zip(present.tolist(), recall, strict=True)
            },
        }
