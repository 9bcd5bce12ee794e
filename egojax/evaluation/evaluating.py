"""`egojax.evaluate`."""

from __future__ import annotations

import dataclasses
from typing import Any

from egojax.data.dataset import Dataset
from egojax.data.index import TEST, TRAIN, VALIDATION
from egojax.errors import UserError
from egojax.evaluation.evaluators import evaluators_for
from egojax.evaluation.overlap import (
    caveats,
    describe_overlap,
    horizon_caveats,
    shares_a_recording,
    wearer_caveats,
)
from egojax.evaluation.passes import Scoring
from egojax.inference.model import Model, load
from egojax.system import hosts
from egojax.system.buckets import PathLike
from egojax.system.devices import Devices
from egojax.tasks.spec import numbered_classes


def evaluate(
    model: Model | PathLike,
    *,
    data_dir: PathLike,
    dataset: str | None = None,
    split: str | None = None,
    allow_overlap: bool = False,
    field_of_view: float | None = None,
    horizon: float | None = None,
    by_clip: bool = False,
    devices: Devices = None,
) -> dict[str, Any]:
    """Scores every clip of a split once. After `join_cluster`, hosts share the clips.

    Args:
        dataset: By default, the one that the model was trained on.
        split: By default, the test split that goes with its training split.
        allow_overlap: Score a test split even if the model was trained on some of it.
        field_of_view: The degrees across the frame, for videos with no calibration.
        horizon: Score against the gaze this many seconds later, whatever the model was trained
            for. For a model of present gaze, that is the baseline that holds its answer still.
        by_clip: Add, under that name, what each clip contributed.
    """
    with hosts.explaining_device_errors():
        with hosts.together():
            model = model if isinstance(model, Model) else load(model)
            model.require_trained()
            trained_for = model.config.preprocessing.horizon
            if horizon not in (None, trained_for):
                model = with_horizon(model, horizon)
            if not (evaluators := evaluators_for(model.task)):
                raise UserError(
                    f"{model.name}: has neither actions nor heatmaps to score; {model.next_step}"
                )
            data, split = open_split(model, data_dir, dataset, split, allow_overlap)
        if len(set(hosts.gather(f"{model.fingerprint} {data.index.fingerprint} {split}"))) > 1:
            raise UserError("the hosts have different models, datasets or splits; start them alike")
        scores: dict[str, Any] = {}
        parts: dict[str, Any] = {}
        scoring = Scoring(model, data, split, data.clips(split), devices, None, field_of_view)
        for name, evaluator in evaluators.items():
            scores |= evaluator.score(scoring)
            parts |= {name: scores.pop("by_clip")} if "by_clip" in scores else {}
    same_recording = shares_a_recording(model.config, data.index, scoring.clips)
    return scores | {
        "dataset": data.index.name,
        "generated": data.index.generated,
        "split": split,
        "clips": len(scoring.clips),
        "skipped": data.skipped(split),
        "overlap": describe_overlap(model.config, data.index, split),
        "same_recording": same_recording,
        "notes": caveats(model.config, data.index.generated, same_recording)
        + wearer_caveats(model.config, data.index, split)
        + horizon_caveats(trained_for, model.config.preprocessing.horizon),
        **({"by_clip": parts} if by_clip else {}),
    }


def with_horizon(model: Model, horizon: Any) -> Model:
    """Returns the same model, with its answers taken to be for that many seconds ahead."""
    try:
        how = dataclasses.replace(model.config.preprocessing, horizon=horizon)
        spec = dataclasses.replace(model.config, preprocessing=how)
        return Model(spec, model.variables, model.dtype, model.name)
    except ValueError as error:
        raise UserError(f"{model.name}: {error}") from None


def open_split(
    model: Model,
    data_dir: PathLike,
    dataset: str | None,
    split: str | None,
    allow_overlap: bool = False,
) -> tuple[Dataset, str]:
    """Opens a split with `evaluate`'s defaults, and refuses data that does not fit the model."""
    latest = next((seen for seen in reversed(model.config.trained_on) if seen.dataset), None)
    data = Dataset(data_dir, dataset or (latest.dataset if latest else "egtea"))
    split = split or _default_split(data, latest.split if latest else "", model)
    data.clips(split)
    overlap = describe_overlap(model.config, data.index, split)
    if overlap and data.index.role(split) != TRAIN and not allow_overlap:
        raise UserError(
            f"{model.name}: {overlap}; use clips that it has not seen, or pass --allow-overlap"
        )
    data.fingerprint_for(model.config.preprocessing)
    if model.config.classes:
        names = data.actions(split)
        if model.config.classes not in (names, numbered_classes(len(names))):
            raise UserError(
                f"{model.name}: its {len(model.config.classes)} actions are not the {len(names)} "
                f"of {data.folder}; use the dataset that it was trained on"
            )
    return data, split


def _default_split(data: Dataset, trained_on: str, model: Model) -> str:
    """A dataset may have no test split, and is then scored on what it has."""
    labelled = model.task.predicts_actions
    if trained_on in data.index.splits and (test := data.partner(trained_on, TEST)):
        return test
    roles = TEST, VALIDATION, TRAIN
    return next(split for role in roles for split in data.splits_in_role(role, labelled))
