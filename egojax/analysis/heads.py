"""Training the gaze network and the attention head anew, on a frozen backbone's features."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from egojax.analysis.batches import one_window_each, stack
from egojax.analysis.curves import Curves, Experiment, require_affordable
from egojax.data.examples import Example
from egojax.data.features import FeatureCache
from egojax.errors import UserError
from egojax.inference.model import Model
from egojax.models.contract import Encoded
from egojax.models.heads.attention import GAZE_SOURCES
from egojax.models.heads.gaze_network import GazeNetwork
from egojax.tasks.action import ActionTask
from egojax.tasks.build import build
from egojax.tasks.latent_targets import gaze_hits
from egojax.tasks.task import Batch, Variables
from egojax.training.config import ConfigLike, load_config
from egojax.training.recipe import model_spec, with_classes
from egojax.training.starting import fitted_to_weights
from egojax.weights.importing import import_weights

if TYPE_CHECKING:
    from jaxtyping import Array

_PAPER_STEPS = 18_000
_LOSS_SETTINGS = (
    "first_epsilon",
    "epsilon_decay",
    "least_epsilon",
    "temperature",
    "draws",
    "kl_direction",
    "sigma",
)
_MOMENTUM = 0.9  # The paper's 0.99 would lag behind a run this short.


def _task_of(model: Model, gaze: str = "latent") -> ActionTask:
    if model.config.architecture not in ("gaze_attention", "vjepa_action"):
        raise UserError(f"{model.name}: has no gaze network apart from its backbone to train alone")
    if gaze not in GAZE_SOURCES:
        raise UserError(f"gaze is {gaze!r}; use one of {GAZE_SOURCES}")
    settings = {**model.config.settings, "gaze": gaze}
    return cast(
        ActionTask, build(dataclasses.replace(model.config, settings=settings), model.dtype)
    )


def pretrained_model(config: ConfigLike, classes: Sequence[str]) -> Model:
    """Returns the model that `train` would start from: its `pretrained` encoder, and new heads."""
    config = load_config(config)
    if not config.pretrained:
        raise UserError("the config names no `pretrained` weights")
    spec = with_classes(model_spec(fitted_to_weights(config, config.pretrained)), classes)
    imported = import_weights([config.pretrained], spec, config.seed, config.new)
    return Model(imported.spec, imported.variables, name=config.pretrained)


def cache_features(
    model: Model,
    data_dir: str | os.PathLike[str],
    split: str,
    *,
    clips: int = 1000,
    dataset: str | None = None,
    first: bool = False,
) -> Example:
    """Returns the backbone's outputs and the labels, for the middle window of up to `clips` clips.

    They go through the cache on disk that `train` uses, so a second call runs no backbone. With
    `first` it takes each clip's first window, which `train` takes too.
    """
    data, windows = one_window_each(model, data_dir, dataset, split, clips, first)
    _task_of(model)
    cache = FeatureCache(model.task, model.variables, data)
    cache.fill(windows)

    def as_arrays(example: Example) -> Example:
        tokens, _, skips = jax.tree.map(np.float32, example["encoded"])
        labels = {name: example[name] for name in ("action", "gaze", "fixating")}
        return {"features": tokens, **({"pooled": skips[0]} if skips else {}), **labels}

    return stack(len(windows), (as_arrays(cache(*window)) for window in windows))


def train_heads(
    model: Model,
    training: Example,
    held_out: Example,
    estimator: str = "direct",
    *,
    gaze: str = "latent",
    kl_weights: Sequence[float] = (0.0, 1.0),
    seeds: int = 3,
    steps: int = 300,
    batch_size: int = 16,
    learning_rate: float = 3e-3,
    **loss_settings: Any,
) -> dict[float, Curves]:
    """Held-out accuracy and gaze accuracy for each weight of the gaze supervision.

    Args:
        training, held_out: From `cache_features`.
        estimator: A built-in or registered name.
        gaze: In place of the `latent`, the head can take `recorded` gaze, or `none`.
        loss_settings: As in `config.loss`. By default the paper's epsilon schedule is fitted to
            `steps`.
    """
    task = _task_of(model, gaze)
    if unknown := sorted(loss_settings.keys() - _LOSS_SETTINGS):
        raise UserError(f"there is no setting {unknown[0]!r}; use {', '.join(_LOSS_SETTINGS)}")
    latent = training["features"].shape[1], task.cells**2
    require_affordable(estimator, latent, len(kl_weights) * seeds * batch_size)
    schedule: dict[str, Any] = {"epsilon_decay": task.epsilon_decay * _PAPER_STEPS / max(steps, 1)}
    task = dataclasses.replace(task, estimator=estimator, **schedule | loss_settings)
    if isinstance(network := task.module.parts.gaze_head, GazeNetwork):
        quick = dataclasses.replace(task.module.parts, gaze_head=network.clone(momentum=_MOMENTUM))
        task = dataclasses.replace(task, module=task.module.clone(parts=quick))

    def with_encoded(data: Batch) -> Batch:
        skips = (data["pooled"],) if "pooled" in data else ()
        return data | {"encoded": Encoded(data["features"], None, skips)}

    def init(key: Array) -> Variables:
        first = with_encoded(jax.tree.map(lambda array: array[:1], training))
        return dict(task.module.init(key, **task.inputs(first)))

    def loss(
        variables: Variables, batch: Batch, keys: Array, step: Array, kl_weight: Array
    ) -> tuple[Array, Variables]:
        terms, updated = task.loss(variables, with_encoded(batch), keys, step)
        mean = {name: total.sum / jnp.maximum(total.weight, 1) for name, total in terms.items()}
        return mean["cross_entropy"] + kl_weight * mean.get("gaze_kl", 0), updated

    def measure(variables: Variables, data: Batch) -> dict[str, Array]:
        outputs = task.predict(variables, with_encoded(data))
        right = outputs["class_logits"].argmax(-1) == data["action"]
        if gaze != "latent":
            return {"accuracy": right.mean()}
        hits, counted = gaze_hits(outputs["gaze_logits"], data["gaze"], data["fixating"])
        return {"accuracy": right.mean(), "gaze accuracy": hits.sum() / counted.sum()}

    weights = np.array(kl_weights, float).tolist()
    curves = Experiment(init, loss, measure).run(
        training, held_out, weights, seeds, steps, batch_size, learning_rate
    )
    return dict(zip(weights, curves, strict=True))
