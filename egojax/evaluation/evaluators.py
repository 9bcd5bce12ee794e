"""The list of evaluators. A model gets those whose output it has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from egojax.evaluation import actions, gaze
from egojax.evaluation.passes import Scoring, Windows
from egojax.models.registry import Registry
from egojax.system.plugins import note_users_code
from egojax.tasks.task import Task

Score = Callable[[Scoring], dict[str, Any]]


class Evaluator(NamedTuple):
    """One kind of score.

    Attributes:
        needs: The output that a model must have.
        validate: Returns the figures of a line of `validation.jsonl`, if it takes part in that.
        metrics: Those that can choose the best step: 1 if higher is better, and -1 if lower. The
            first is the default.
        windows: Returns those that `validate` reads, so that their features can be cached.
    """

    needs: str
    score: Score
    validate: Score = lambda scoring: {}
    metrics: Mapping[str, int] = {}
    windows: Callable[[Scoring], Windows] = lambda scoring: []


_EVALUATORS = Registry(
    "evaluator",
    gaze=Evaluator(
        "heatmaps",
        gaze.score_gaze,
        gaze.validate_gaze,
        {"f1": 1, "median_distance": -1, "mean_distance": -1},
        gaze.gaze_windows,
    ),
    actions=Evaluator(
        "class_logits",
        actions.score_actions,
        actions.validate_actions,
        {"mean_class_accuracy": 1, "probability": 1},
        actions.action_windows,
    ),
)


def register_evaluator(name: str, score: Score, needs: str) -> None:
    """Adds scores to `evaluate`, under `name`, for every model that has the output `needs`.

    Args:
        score: Takes a `Scoring`, and returns a dict of values that JSON can hold.
    """
    _EVALUATORS.add(name, Evaluator(needs, lambda scoring: {name: score(scoring)}))
    note_users_code(score)


def evaluators_for(task: Task) -> dict[str, Evaluator]:
    """Returns the evaluators that apply to a model, by name."""
    return {name: each for name, each in _EVALUATORS.items() if task.has_output(each.needs)}


def own_evaluators() -> list[str]:
    """Returns the names of those that a user has registered."""
    return [name for name in _EVALUATORS if name not in ("gaze", "actions")]
