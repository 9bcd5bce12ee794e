"""Clips held out of the training split, which choose the best checkpoint."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import statistics

from egojax.data.dataset import Dataset
from egojax.data.index import Clip
from egojax.errors import UserError
from egojax.evaluation.actions import score_actions
from egojax.evaluation.gaze import full_protocol
from egojax.inference.model import Model
from egojax.system import hosts
from egojax.system.files import digest
from egojax.training.logs import VALIDATION_FILE, LogFolder
from egojax.weights.checkpoints import CheckpointWriter
from egojax.weights.storage import saved_steps

BEST_FOLDER = "best"


def hold_out(clips: list[Clip], share: float) -> tuple[list[Clip], list[Clip]]:
    """Clips to train on, and clips of other recordings. Runs with other seeds hold out the same."""
    if not share:
        return clips, []
    sizes = collections.Counter(clip.recording for clip in clips)
    if len(sizes) < 2:
        raise UserError("validation.share: the split has one recording, so none can be held out")
    held: set[str] = set()
    for recording in sorted(sizes, key=digest)[:-1]:
        if sum(sizes[name] for name in held) < share * len(clips):
            held.add(recording)
    return [c for c in clips if c.recording not in held], [c for c in clips if c.recording in held]


class Validator:
    """Scores a model, and keeps it in `best/` if no earlier one scored as much."""

    def __init__(self, dataset: Dataset, clips: list[Clip], logs: LogFolder | None) -> None:
        self._dataset, self._clips, self._logs = dataset, clips, logs
        self._lines = hosts.gather(logs and logs.lines(VALIDATION_FILE))[0]

    def __call__(self, step: int, model: Model) -> None:
        if any(line["step"] == step for line in self._lines):
            return
        spec, scores = model.config, {}
        if model.task.predicts_actions:
            result, _ = score_actions(model, self._dataset, self._clips)
            scores["mean_class_accuracy"] = result["mean_class_accuracy"]
        if model.task.draws_heatmaps:
            gaze = full_protocol(model, self._dataset, self._clips, "validating")
            assert gaze is not None  # The plan has checked that there are fixations.
            scores["f1"] = gaze["f1"]
            spec = dataclasses.replace(spec, threshold=gaze["threshold"])
        line = {"step": step, "score": statistics.mean(scores.values()), **scores}
        if self._logs:
            best = self._logs.run / BEST_FOLDER
            leads = all(line["score"] > earlier["score"] for earlier in self._lines)
            if leads and step not in saved_steps(best):
                with contextlib.closing(CheckpointWriter(best, kept=1)) as writer:
                    writer.save(step, spec, variables=model.variables)
            self._logs.append(VALIDATION_FILE, line)
            self._logs.publish()
        self._lines.append(line)
