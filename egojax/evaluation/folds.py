"""One result from the runs of a cross-validation, such as GTEA Gaze+'s six."""

from __future__ import annotations

import itertools
import os
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from egojax.data.index import TEST, TRAIN, Clip
from egojax.errors import UserError
from egojax.evaluation.distances import compared
from egojax.evaluation.evaluating import evaluate, open_split
from egojax.evaluation.gaze import errors_by_recording
from egojax.inference.model import load
from egojax.models.heads.gaze_readout import without_optional_blocks
from egojax.system.buckets import PathLike

_ACTION_SCORES = ("mean_class_accuracy", "top1", "top5")


def headline(scores: dict[str, Any]) -> dict[str, float]:
    """Returns the main figures of what `evaluate` returns."""
    gaze = {f"{name}_f1": scores[name]["f1"] for name in ("paper", "full") if scores.get(name)}
    if "full" in scores:
        gaze["median_distance"] = scores["full"]["distance"]["median"]
    return gaze | {name: scores[name] for name in _ACTION_SCORES if name in scores}


def evaluate_folds(
    models: Sequence[PathLike], *, data_dir: PathLike | Sequence[PathLike]
) -> dict[str, Any]:
    """Scores each model on its own test split, and combines the scores.

    Args:
        models: One for each of a dataset's test splits, or for each `prepare --fold`.
        data_dir: One for all of them, or one for each in the same order.

    Returns:
        Each fold's scores, their `mean` and `deviation`, and for gaze the distances of all the
        folds' frames `pooled`.
    """
    folders = [data_dir] if isinstance(data_dir, str | os.PathLike) else list(data_dir)
    if len(folders) not in (1, len(models)):
        raise UserError(f"{len(models)} runs need one --data-dir, or one each, not {len(folders)}")
    places: dict[str, tuple[PathLike, PathLike, list[Clip]]] = {}
    kinds, tested = set(), dict[Any, PathLike]()
    for path, folder in zip(models, itertools.cycle(folders)):
        model = load(path)
        data, split = open_split(model, folder, None, None)
        if (other := tested.get(key := (data.index.fingerprint, split))) is not None:
            raise UserError(f"{path}: is for {split}, as {other} is; give each fold once")
        tested[key] = path
        places[str(folder) if folders[1:] else split] = path, folder, data.clips(split)
        spec, settings = model.config, without_optional_blocks(model.config.settings)
        kinds.add(repr((data.index.name, spec.architecture, settings, spec.preprocessing)))
        if len(kinds) > 1:
            raise UserError(f"{path}: its model or dataset differs from that of {models[0]}")
    labelled = data.splits_with_actions()
    tests = [s for s in data.splits_in_role(TEST, False) if (s in labelled) == (split in labelled)]
    if missing := [s for s in tests if (data.index.fingerprint, s) not in tested]:
        raise UserError(
            f"no run is for {', '.join(missing)}; "
            f"train one with --config.data.split={data.partner(missing[0], TRAIN)}"
        )
    folds, errors = {}, {"model": dict[str, Any](), "centre_prior": dict[str, Any]()}
    for name, (path, folder, clips) in sorted(places.items()):
        folds[name] = evaluate(path, data_dir=folder, by_clip=True)
        for who, parts in folds[name].pop("by_clip").get("gaze", {}).items():
            for recording, rows in errors_by_recording(clips, parts["errors"]).items():
                errors[who][recording] = np.vstack([errors[who].get(recording, rows[:0]), rows])
    figures = [headline(scores) for scores in folds.values()]
    names = [name for name in figures[0] if all(name in row for row in figures)]
    return {
        "folds": folds,
        "mean": {name: statistics.mean(row[name] for row in figures) for name in names},
        "deviation": {name: statistics.pstdev(row[name] for row in figures) for name in names},
        "pooled": compared(*errors.values()) if errors["model"] else None,
    }
