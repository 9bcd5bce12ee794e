"""The state that a run starts from: new, another model's weights, or its own checkpoint."""

from __future__ import annotations

import dataclasses
import logging
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from egojax.evaluation.gaze import scored_gaze
from egojax.models.heads.gaze_readout import PRIOR_COLLECTION, fitted_prior
from egojax.system.buckets import PathLike
from egojax.tasks.build import build, weight_table
from egojax.tasks.spec import ModelSpec
from egojax.training.config import inheriting
from egojax.training.plan import Past, Plan
from egojax.training.recipe import Recipe
from egojax.training.step import State, trainable
from egojax.weights.finding import find_model, locate, read_spec
from egojax.weights.history import history_of
from egojax.weights.importing import import_weights
from egojax.weights.patterns import matching
from egojax.weights.storage import checkpoint_folder, read_model, read_optimizer, saved_steps
from egojax.weights.torch_files import read_weight_file

_log = logging.getLogger(__name__)


def fitted_to_weights(config: ConfigDict, source: PathLike | None) -> ConfigDict:
    """Gives a fine-tuning config its model's size from the weights that it starts from."""
    if not (config.inherit and source and locate(source).is_dir()):
        return config
    return inheriting(config, read_spec(find_model(source)))


def past_of(recipe: Recipe, run: Path, start: PathLike | None) -> Past:
    """Returns what validation must avoid. A run that resumes needs only its own folder for that."""
    if recipe.validation.share and (steps := saved_steps(run)):
        return Past(read_spec(checkpoint_folder(run, steps[-1])).trained_on, resumed=True)
    if not (recipe.validation.share and start):
        return Past()
    if (path := locate(start)).is_file():
        return Past(history_of(path, read_weight_file(path), weight_table(recipe.spec), None))
    return Past(read_spec(find_model(start)).trained_on)


def first_state(plan: Plan, start: PathLike | None) -> tuple[ModelSpec, State]:
    """Returns the model before its first step, with this run's data already in its history."""
    recipe, spec = plan.recipe, plan.spec
    splits = dict.fromkeys([plan.validation_split, recipe.data.split])
    seen = [plan.dataset.as_training_data(split) for split in splits]
    if start is None:
        _log.info("starting from random weights, as there is no --init")
        variables = build(spec).init(jax.random.key(recipe.seed))
        matching(recipe.new, new := tuple(flatten_dict(variables, sep="/")), "new")
    else:
        imported = import_weights([start], spec, recipe.seed, recipe.new, seen[-1])
        _log.info("%s: %s", start, imported.summary())
        spec, variables, new = imported.spec, imported.variables, imported.spec.untrained
    if any(path.startswith(f"{PRIOR_COLLECTION}/") for path in new):
        gaze = scored_gaze(plan.dataset, plan.clips, spec.preprocessing)
        variables[PRIOR_COLLECTION] = fitted_prior(variables[PRIOR_COLLECTION], gaze)
    spec = dataclasses.replace(spec, trained_on=(*spec.trained_on, *seen), untrained=())
    moments = plan.optimizer.init(trainable(variables, plan.frozen))
    return spec, State(np.int32(recipe.seed), np.int32(0), variables, moments)  # type: ignore[arg-type]


def saved_state(plan: Plan, run: Path, step: int) -> tuple[ModelSpec, State]:
    """Returns the model and the optimizer's state from one of the run's checkpoints."""
    folder = checkpoint_folder(run, step)
    spec, variables = read_model(folder)
    template = jax.eval_shape(plan.optimizer.init, trainable(variables, plan.frozen))
    moments = read_optimizer(folder, template)
    state = State(np.int32(plan.recipe.seed), np.int32(step), variables, moments)  # type: ignore[arg-type]
    return dataclasses.replace(spec, threshold=None), state
