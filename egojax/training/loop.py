"""`egojax.train`."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from egojax.data.dataset import Dataset
from egojax.data.pipeline import Augmenter, prefetched, training_batches
from egojax.errors import UserError
from egojax.inference.model import Model, load
from egojax.processes import usable_cores
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec, TrainingData
from egojax.training import run_folder
from egojax.training.config import (
    ConfigLike,
    as_json,
    checking_config,
    load_config,
    model_spec,
    released_spec,
)
from egojax.training.gaze_evaluation import choose_threshold
from egojax.training.logs import TrainingLog
from egojax.training.optimizer import make_optimizer
from egojax.training.step import DEVICE_AXIS, State, make_train_step, replicate
from egojax.weights.importing import import_weights
from egojax.weights.storage import CheckpointWriter, find_model, read_model, read_optimizer

_log = logging.getLogger(__name__)


def train(
    config: ConfigLike,
    *,
    data_dir: str | os.PathLike[str],
    workdir: str | os.PathLike[str],
    init: str | os.PathLike[str] | None = None,
) -> Model:
    """Trains on all of this host's devices. The same call again resumes.

    Args:
        config: A bundled name, a path, or what `load_config` returned.
        data_dir: Where `egojax prepare` put the dataset.
        workdir: The run's folder.
        init: A model or a PyTorch file to take the first weights from.
    """
    config, run, start = load_config(config), Path(workdir), Path(init) if init else None
    spec, on_cpu = model_spec(config), jax.default_backend() == "cpu"
    with checking_config():
        _check_settings(config)
        dtype = {"auto": "float32" if on_cpu else "bfloat16"}.get(config.dtype, config.dtype)
        recipe = make_optimizer(**config.optimizer)
        dataset = Dataset(data_dir, config.data.dataset)
        if build(spec).predicts_actions:
            spec = dataclasses.replace(spec, classes=tuple(dataset.index.classes["action"]))
        task = build(spec, dtype, DEVICE_AXIS, **config.loss)
        augmenter = Augmenter(dataset, spec.preprocessing, **config.augmentation)
    clips = dataset.clips(config.data.split)
    steps = config.steps or max(config.epochs * len(clips) // config.batch_size, 1)
    optimizer, schedule = recipe.transformation(steps), recipe.schedule(steps)
    workers = config.data.workers if config.data.workers >= 0 else _loader_workers(on_cpu)
    description = run_folder.describe(
        as_json(config), dataset.fingerprint_for(spec.preprocessing), start, steps
    )

    with run_folder.claimed(run), contextlib.ExitStack() as stack:
        resumed = run_folder.step_to_resume(run, description)
        if resumed == steps:
            _log.info("%s: already finished, at step %d", run, steps)
            return load(run)
        if resumed is None:
            spec, state = _first_state(spec, config, dataset, start, optimizer)
        else:
            _log.info("%s: resuming from step %d of %d", run, resumed, steps)
            spec, state = _saved_state(run, config.seed, resumed, optimizer)
        run_folder.record(run, description)
        first, state = int(state.step), replicate(state)
        train_step = make_train_step(task, optimizer)
        batches = training_batches(clips, augmenter, config.seed, config.batch_size, first)
        checkpoints = stack.enter_context(contextlib.closing(CheckpointWriter(run)))

        with (
            prefetched(batches[: steps - first], workers) as loaded,
            contextlib.closing(TrainingLog(run, first, steps, config.batch_size)) as log,
        ):
            for step, batch in enumerate(loaded, first + 1):
                state, metrics = train_step(state, batch)
                log.add(step, metrics)
                saving = step % config.checkpoint_every == 0
                if saving or step % config.log_every == 0 or step == steps:
                    log.write(step, float(schedule(step - 1)))
                if saving and step < steps:
                    checkpoints.save(step, spec, state.variables, state.optimizer)

        model = Model(spec, jax.device_get(state.variables), name=str(run))
        if not task.predicts_actions:
            # A trial of a few steps should not spend longer on its threshold than on training.
            sample = min(config.threshold_clips, steps * config.batch_size)
            threshold = choose_threshold(model, dataset, config.data.split, sample)
            model.config = dataclasses.replace(spec, threshold=threshold)
        checkpoints.save(steps, model.config, state.variables, state.optimizer)
    return model


def _check_settings(config: ConfigDict) -> None:
    least = {"batch_size": 1, "epochs": 1, "log_every": 1, "checkpoint_every": 1}
    for name, bound in (least | {"steps": 0, "seed": 0, "threshold_clips": 1}).items():
        if name in config and not bound <= config[name] < 2**31:
            raise ValueError(f"{name} is {config[name]}; give {bound} to {2**31 - 1}")
    devices = jax.local_device_count()
    if config.batch_size % devices:
        raise UserError(
            f"batch_size is {config.batch_size}, which {devices} devices cannot share equally; "
            f"use a multiple, such as {-(-config.batch_size // devices) * devices}"
        )


def _loader_workers(on_cpu: bool) -> int:
    """Training on the CPU needs the cores itself; an accelerator needs them to feed it."""
    return 0 if on_cpu else min(usable_cores() - 1, 8 * jax.local_device_count())


def _first_state(
    spec: ModelSpec,
    config: ConfigDict,
    dataset: Dataset,
    start: Path | None,
    optimizer: optax.GradientTransformation,
) -> tuple[ModelSpec, State]:
    if start is None:
        variables = build(spec).init(jax.random.key(config.seed))
    else:
        imported = import_weights([start], released_spec(config, spec.classes), config.seed)
        _log.info("%s: %s", start, imported.summary())
        spec, variables = imported.spec, imported.variables
    index = dataset.index
    seen = TrainingData(
        index.name, config.data.split, index.origin, index.fingerprint, index.generated
    )
    spec = dataclasses.replace(spec, trained_on=(*spec.trained_on, seen), untrained=())
    return spec, State(
        jnp.int32(config.seed), jnp.int32(0), variables, optimizer.init(variables["params"])
    )


def _saved_state(
    run: Path, seed: int, step: int, optimizer: optax.GradientTransformation
) -> tuple[ModelSpec, State]:
    folder = find_model(run)
    spec, variables = read_model(folder)
    moments = read_optimizer(folder, jax.eval_shape(optimizer.init, variables["params"]))
    return dataclasses.replace(spec, threshold=None), State(
        jnp.int32(seed), jnp.int32(step), variables, moments
    )
