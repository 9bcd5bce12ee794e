"""Scoring a run on the footage that it holds out, and keeping its best checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import statistics
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict

from egojax.errors import UserError
from egojax.evaluation.evaluators import evaluators_for
from egojax.evaluation.passes import Scoring
from egojax.inference.model import Model
from egojax.models.heads.gaze_readout import without_optional_blocks
from egojax.system import hosts
from egojax.tasks.spec import ModelSpec
from egojax.training.logs import VALIDATION_FILE, LogFolder
from egojax.weights.checkpoints import CheckpointWriter
from egojax.weights.finding import BEST_FOLDER
from egojax.weights.storage import saved_steps

# By which optional blocks must score better. On little footage they often win by less, by chance.
_MARGIN = 0.1


class Validator:
    """Scores a model, and keeps it in `best/` if no earlier one scored as much.

    Args:
        metrics: The figures whose mean is the score, each with its sign.
    """

    def __init__(self, metrics: dict[str, int], logs: LogFolder | None) -> None:
        self._metrics, self._logs = metrics, logs
        self._per_frame: Model | None = None
        self.lines = hosts.gather(logs and logs.lines(VALIDATION_FILE))[0]

    def __call__(self, step: int, scoring: Scoring) -> None:
        if any(line["step"] == step for line in self.lines):
            return
        line, model, spec = self._scored(step, scoring)
        if (settings := without_optional_blocks(spec.settings)) != spec.settings:
            alone = dataclasses.replace(spec, settings=settings)
            self._per_frame = self._per_frame or Model(alone, {}, name=model.name)
            paths = flatten_dict(self._per_frame.task.variable_shapes())
            weights = flatten_dict(model.variables)
            self._per_frame.variables = unflatten_dict({path: weights[path] for path in paths})
            other = self._scored(step, dataclasses.replace(scoring, model=self._per_frame))
            line["score"] -= _MARGIN * abs(line["score"])
            if not (uses_time := line["score"] > other[0]["score"]):
                line, model, spec = other
            line["uses_time"] = int(uses_time)
        if self._logs:
            self._logs.publish()
            best = self._logs.run / BEST_FOLDER
            leads = all(line["score"] > earlier["score"] for earlier in self.lines)
            if leads and step not in saved_steps(best):
                with contextlib.closing(CheckpointWriter(best, kept=1)) as writer:
                    writer.save(step, spec, variables=model.variables)
            self._logs.append(VALIDATION_FILE, line)
            self._logs.publish()
        self.lines.append(line)

    def _scored(self, step: int, scoring: Scoring) -> tuple[dict[str, Any], Model, ModelSpec]:
        model, scores = scoring.model, dict[str, Any]()
        for evaluator in evaluators_for(model.task).values():
            scores |= evaluator.validate(scoring)
        if self._metrics.keys() - scores.keys():
            raise UserError(
                f"{scoring.data.folder}: the validation footage has no gaze to score; lower "
                "input.horizon, or change validation.share"
            )
        spec = dataclasses.replace(model.config, threshold=scores.pop("threshold", None))
        score = statistics.mean(sign * scores[name] for name, sign in self._metrics.items())
        return {"step": step, "score": score, **scores}, model, spec

    def summary(self) -> str:
        """Says which step was best, and what it scored."""
        best = max(self.lines, key=lambda line: line["score"])
        figures = ", ".join(f"{name.replace('_', ' ')} {best[name]:.3f}" for name in self._metrics)
        ending = {
            0: "; earlier frames did not help, so that model sees each frame alone",
            1: "; that model uses time",
        }
        told = f"step {best['step']} did best on the validation footage, with {figures}"
        return told + ending.get(best.get("uses_time"), "")
