"""One result from the runs of a cross-validation, such as GTEA Gaze+'s six."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

from egojax.errors import UserError
from egojax.evaluation.evaluating import evaluate, open_split
from egojax.inference.model import load
from egojax.system.buckets import PathLike

_ACTION_SCORES = ("mean_class_accuracy", "top1", "top5")


def headline(scores: dict[str, Any]) -> dict[str, float]:
    """The main figures of what `evaluate` returns."""
    gaze = {f"{name}_f1": scores[name]["f1"] for name in ("paper", "full") if scores.get(name)}
    return gaze | {name: scores[name] for name in _ACTION_SCORES if name in scores}


def evaluate_folds(models: Sequence[PathLike], *, data_dir: PathLike) -> dict[str, Any]:
    """Scores each model on its own test split. There must be one for each of the dataset's."""
    by_split: dict[str, PathLike] = {}
    kinds = set()
    for path in models:
        model = load(path)
        data, split = open_split(model, data_dir, None, None)
        if split in by_split:
            raise UserError(f"{path}: is for {split}, as {by_split[split]} is; give each fold once")
        by_split[split] = path
        spec = model.config
        kinds.add(repr((data.index.name, spec.architecture, spec.settings, spec.preprocessing)))
        if len(kinds) > 1:
            raise UserError(f"{path}: its model or dataset differs from that of {models[0]}")
    if missing := [
        s for s in data.index.splits if s.startswith("test_split") and s not in by_split
    ]:
        raise UserError(
            f"no run is for {', '.join(missing)}; "
            f"train one with --config.data.split={missing[0].replace('test', 'train')}"
        )
    folds = {split: evaluate(by_split[split], data_dir=data_dir) for split in sorted(by_split)}
    rows = [headline(scores) for scores in folds.values()]
    names = [name for name in rows[0] if all(name in row for row in rows)]
    return {
        "folds": folds,
        "mean": {name: statistics.mean(row[name] for row in rows) for name in names},
        "deviation": {name: statistics.pstdev(row[name] for row in rows) for name in names},
    }
