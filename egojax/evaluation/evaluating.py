"""`egojax.evaluate`."""

from __future__ import annotations

from typing import Any

from egojax.data.dataset import Dataset
from egojax.errors import UserError
from egojax.evaluation.actions import score_actions
from egojax.evaluation.gaze import score_gaze
from egojax.evaluation.overlap import describe_overlap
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
    by_clip: bool = False,
    devices: Devices = None,
) -> dict[str, Any]:
    """Scores every clip of a split once. After `join_cluster`, hosts share the clips.

    Args:
        dataset: By default, the one that the model was trained on.
        split: By default, the test split that goes with its training split.
        allow_overlap: Score a test split even if the model was trained on some of it.
        by_clip: Add, under that name, what each clip contributed.
    """
    with hosts.explaining_device_errors():
        with hosts.together():
            model = model if isinstance(model, Model) else load(model)
            model.require_trained()
            if not (model.task.predicts_actions or model.task.draws_heatmaps):
                raise UserError(f"{model.name}: its task has neither actions nor heatmaps to score")
            data, split = open_split(model, data_dir, dataset, split, allow_overlap)
        if len(set(hosts.gather(f"{model.fingerprint} {data.index.fingerprint} {split}"))) > 1:
            raise UserError("the hosts have different models, datasets or splits; start them alike")
        scores: dict[str, Any] = {}
        parts = {}
        if model.task.draws_heatmaps:
            scores, parts["gaze"] = score_gaze(model, data, split, devices)
        if model.task.predicts_actions:
            accuracy, parts["actions"] = score_actions(model, data, data.clips(split), devices)
            scores |= accuracy
    return scores | {
        "dataset": data.index.name,
        "generated": data.index.generated,
        "split": split,
        "clips": len(data.clips(split)),
        "skipped": data.skipped(split),
        "overlap": describe_overlap(model.config, data.index, split),
        **({"by_clip": parts} if by_clip else {}),
    }


def open_split(
    model: Model,
    data_dir: PathLike,
    dataset: str | None,
    split: str | None,
    allow_overlap: bool = False,
) -> tuple[Dataset, str]:
    """With `evaluate`'s defaults. Refuses data that does not fit the model."""
    latest = model.config.trained_on[-1] if model.config.trained_on else None
    data = Dataset(data_dir, dataset or (latest.dataset if latest else "egtea"))
    split = split or _default_split(data, latest.split if latest else "", model)
    data.clips(split)
    overlap = describe_overlap(model.config, data.index, split)
    if overlap and split.startswith("test") and not allow_overlap:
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
    """A dataset of one recording has only training splits."""
    usable = data.splits_with_actions() if model.task.predicts_actions else []
    usable = usable or list(data.index.splits)
    tests = [name for name in usable if name.startswith("test")]
    paired = trained_on.replace("train", "test")
    return paired if paired in tests else (tests or usable)[0]
