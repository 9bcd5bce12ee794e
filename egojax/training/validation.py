"""Scoring a run on the footage that it holds out, and keeping its best checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import statistics
from typing import Any

from egojax.evaluation.evaluators import evaluators_for
from egojax.evaluation.passes import Scoring
from egojax.system import hosts
from egojax.training.logs import VALIDATION_FILE, LogFolder
from egojax.weights.checkpoints import CheckpointWriter
from egojax.weights.finding import BEST_FOLDER
from egojax.weights.storage import saved_steps


class Validator:
    """Scores a model, and keeps it in `best/` if no earlier one scored as much.

    Args:
        metrics: The figures whose mean is the score, each with its sign.
    """

    def __init__(self, metrics: dict[str, int], logs: LogFolder | None) -> None:
        self._metrics, self._logs = metrics, logs
        self.lines = hosts.gather(logs and logs.lines(VALIDATION_FILE))[0]

    def __call__(self, step: int, scoring: Scoring) -> None:
        if any(line["step"] == step for line in self.lines):
            return
        model, scores = scoring.model, dict[str, Any]()
        for evaluator in evaluators_for(model.task).values():
            scores |= evaluator.validate(scoring)
        spec = dataclasses.replace(model.config, threshold=scores.pop("threshold", None))
        score = statistics.mean(sign * scores[name] for name, sign in self._metrics.items())
        line = {"step": step, "score": score, **scores}
        if self._logs:
            best = self._logs.run / BEST_FOLDER
            leads = all(score > earlier["score"] for earlier in self.lines)
            if leads and step not in saved_steps(best):
                with contextlib.closing(CheckpointWriter(best, kept=1)) as writer:
                    writer.save(step, spec, variables=model.variables)
            self._logs.append(VALIDATION_FILE, line)
            self._logs.publish()
        self.lines.append(line)

    def summary(self) -> str:
        """Says which step was best, and what it scored."""
        best = max(self.lines, key=lambda line: line["score"])
        figures = ", ".join(f"{name.replace('_', ' ')} {best[name]:.3f}" for name in self._metrics)
        return f"step {best['step']} did best on the validation footage, with {figures}"
