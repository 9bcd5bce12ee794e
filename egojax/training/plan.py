"""From a config and a dataset to all that a run needs, checked before anything is written."""

from __future__ import annotations

import dataclasses
import math

import jax
import optax
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from egojax.data.dataset import Dataset
from egojax.data.index import Clip
from egojax.data.mixing import Mixer
from egojax.data.pipeline import Augmenter, make_augmenter
from egojax.errors import UserError
from egojax.system.buckets import PathLike
from egojax.system.devices import DEVICE_AXIS
from egojax.system.processes import usable_cores
from egojax.tasks.build import build, training_dtype
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Task
from egojax.training.config import checking_config, model_spec
from egojax.training.optimizer import make_optimizer
from egojax.training.validation import hold_out
from egojax.weights.patterns import matching

_AT_LEAST = {
    **dict.fromkeys(["batch_size", "epochs", "accumulation", "threshold_clips"], 1),
    **dict.fromkeys(["log_every", "checkpoint_every", "validation.every"], 1),
    **dict.fromkeys(["steps", "seed", "reference_batch_size", "profile_steps"], 0),
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """
    Attributes:
        config: After any rescaling to the batch size.
        clips: Those trained on: the split, less `validation_clips`.
        frozen: Paths of the variables that do not change.
        workers: Loader processes on this host.
    """

    config: ConfigDict
    spec: ModelSpec
    task: Task
    dataset: Dataset
    clips: list[Clip]
    validation_clips: list[Clip]
    augmenter: Augmenter | Mixer
    steps: int
    optimizer: optax.GradientTransformation
    schedule: optax.Schedule
    frozen: set[str]
    workers: int

    @property
    def uses_batch_statistics(self) -> bool:
        """If so, which clips share a micro-batch changes the weights."""
        paths = flatten_dict(self.task.variable_shapes(), sep="/").keys() - self.frozen
        return any(path.startswith("batch_stats/") for path in paths)


def make_plan(config: ConfigDict, data_dir: PathLike) -> Plan:
    spec, on_cpu = model_spec(config), jax.default_backend() == "cpu"
    with checking_config():
        _check_settings(config)
        config = rescaled(config)
        dtype = training_dtype() if config.dtype == "auto" else config.dtype
        recipe = make_optimizer(**config.optimizer)
        dataset = Dataset(data_dir, config.data.dataset)
        if build(spec).predicts_actions:
            spec = dataclasses.replace(spec, classes=dataset.actions(config.data.split))
        task = build(spec, dtype, DEVICE_AXIS, config.remat, **config.get("loss", {}))
        augmenter = make_augmenter(dataset, spec.preprocessing, **config.augmentation)
        if config.validation.share and not (task.draws_heatmaps or task.predicts_actions):
            raise ValueError("validation needs a task that draws heatmaps or predicts actions")
        clips, validation_clips = hold_out(
            dataset.clips(config.data.split), config.validation.share
        )
        if validation_clips and task.draws_heatmaps:
            _require_fixations(dataset, validation_clips)
        steps = config.steps or max(config.epochs * len(clips) // config.batch_size, 1)
        workers = config.data.workers if config.data.workers >= 0 else _loader_workers(on_cpu)
    return Plan(
        config,
        spec,
        task,
        dataset,
        clips,
        validation_clips,
        augmenter,
        steps,
        recipe.transformation(steps),
        recipe.schedule(steps),
        _frozen_paths(task, config.frozen) if config.frozen else set(),
        workers,
    )


def rescaled(config: ConfigDict) -> ConfigDict:
    """The linear scaling rule (Goyal et al., 2017): the run sees as many clips as the recipe's."""
    if not config.reference_batch_size:
        return config
    factor, config = config.batch_size / config.reference_batch_size, ConfigDict(config.to_dict())
    config.steps = math.ceil(config.steps / factor)
    for name in ("optimizer.learning_rate", "optimizer.least_learning_rate", "loss.epsilon_decay"):
        group, setting = name.split(".")
        if setting in config.get(group, {}):
            config[group][setting] *= factor
    return config


def _check_settings(config: ConfigDict) -> None:
    values = flatten_dict(config.to_dict(), sep=".")
    for name, bound in _AT_LEAST.items():
        if not bound <= values.get(name, bound) < 2**31:
            raise ValueError(f"{name} is {values[name]}; give {bound} to {2**31 - 1}")
    if not 0 <= config.validation.share <= 0.5:
        raise ValueError(f"validation.share is {config.validation.share}; give 0 to 0.5")
    batch, parts = config.batch_size, jax.device_count() * config.accumulation
    if batch % parts:
        sizes = [size for size in (batch // parts * parts, (batch // parts + 1) * parts) if size]
        micro = f" in {config.accumulation} micro-batches" if config.accumulation > 1 else ""
        raise UserError(
            f"batch_size is {batch}, which {jax.device_count()} devices cannot share equally"
            f"{micro}; use {' or '.join(map(str, sizes))}, with "
            f"--config.reference_batch_size={config.reference_batch_size or batch} to rescale "
            "the recipe to it"
        )


def _require_fixations(dataset: Dataset, clips: list[Clip]) -> None:
    if not any("fixation" in dataset.gaze(clip).types() for clip in clips):
        raise UserError("the validation clips have no fixations; raise validation.share")


def _frozen_paths(task: Task, patterns: str) -> set[str]:
    paths = flatten_dict(task.variable_shapes(), sep="/")
    frozen = matching(patterns, paths, "frozen")
    if all(path in frozen for path in paths if path.startswith("params/")):
        raise UserError(f"frozen: {patterns!r} leaves no parameter to train")
    return frozen


def _loader_workers(on_cpu: bool) -> int:
    """Training on the CPU needs the cores itself; an accelerator needs them to feed it."""
    return 0 if on_cpu else min(usable_cores() - 1, 8 * jax.local_device_count())
