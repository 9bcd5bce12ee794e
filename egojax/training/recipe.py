"""A config, resolved into typed and checked values. Nothing below the trainer sees a config."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from egojax.errors import UserError, first_line
from egojax.models.composition import Composed
from egojax.system.plugins import raised_in_users_code
from egojax.tasks.build import build, make_module, training_dtype
from egojax.tasks.spec import ModelSpec, Preprocessing, numbered_classes
from egojax.training.optimizer import AdamW, Sgd, make_optimizer

_AT_LEAST = {
    **dict.fromkeys(["batch_size", "epochs", "accumulation", "threshold_clips"], 1),
    **dict.fromkeys(["log_every", "checkpoint_every"], 1),
    **dict.fromkeys(["steps", "seed", "reference_batch_size", "profile_steps"], 0),
    **dict.fromkeys(["validation.every", "data.window_step"], 0),
}


@dataclasses.dataclass(frozen=True)
class Data:
    dataset: str
    split: str
    workers: int
    window_step: int


@dataclasses.dataclass(frozen=True)
class Validation:
    share: float
    every: int
    metric: str
    use_best: bool

    def __post_init__(self) -> None:
        if not 0 <= self.share <= 0.5:
            raise ValueError(f"validation.share is {self.share}; give 0 to 0.5")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of docs/training.md, after any rescaling to the batch size.

    Attributes:
        as_given: The config as JSON, for the run's folder.
    """

    spec: ModelSpec
    data: Data
    augmentation: Mapping[str, Any]
    loss: Mapping[str, Any]
    optimizer: AdamW | Sgd
    validation: Validation
    as_given: Mapping[str, Any]
    dtype: str
    batch_size: int
    reference_batch_size: int
    accumulation: int
    remat: bool
    new: str
    frozen: str
    learning_rate_factors: str
    cache_features: bool
    seed: int
    log_every: int
    checkpoint_every: int
    profile_steps: int
    steps: int = 0
    epochs: int = 1
    threshold_clips: int = 256


@contextlib.contextmanager
def checking_config() -> Iterator[None]:
    """Turns the complaints of typed settings into one line, unless a user's code made them."""
    try:
        yield
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        if raised_in_users_code(error):
            raise
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"the config is not usable: {first_line(ValueError(cause))}") from None


def resolve(config: ConfigDict) -> Recipe:
    """Checks a config that `load_config` has returned, as far as that needs no dataset."""
    spec, settings = model_spec(config), config.to_dict()
    with checking_config():
        values = flatten_dict(settings, sep=".")
        for name, bound in _AT_LEAST.items():
            if not bound <= values.get(name, bound) < 2**31:
                raise ValueError(f"{name} is {values[name]}; give {bound} to {2**31 - 1}")
        as_given = json.loads(json.dumps(settings))
        _rescale(settings)
        settings |= {
            "spec": spec,
            "as_given": as_given,
            "data": Data(*(settings["data"][field.name] for field in dataclasses.fields(Data))),
            "loss": settings.get("loss", {}),
            "optimizer": make_optimizer(**settings["optimizer"]),
            "validation": Validation(**settings["validation"]),
            "dtype": training_dtype() if config.dtype == "auto" else config.dtype,
        }
        names = {field.name for field in dataclasses.fields(Recipe)}
        return Recipe(**{name: value for name, value in settings.items() if name in names})


def _rescale(settings: dict[str, Any]) -> None:
    """The linear scaling rule (Goyal et al., 2017): the run sees as many clips as the recipe's."""
    if not settings["reference_batch_size"]:
        return
    factor = settings["batch_size"] / settings["reference_batch_size"]
    settings["steps"] = math.ceil(settings.get("steps", 0) / factor)
    for name in ("optimizer.learning_rate", "optimizer.least_learning_rate", "loss.epsilon_decay"):
        group, setting = name.split(".")
        if setting in settings.get(group, {}):
            settings[group][setting] *= factor


def model_spec(config: ConfigDict) -> ModelSpec:
    """Returns the config's model. Its encoder gives the pixel settings that `input` leaves out."""
    with checking_config():
        settings = config.model.to_dict()
        spec = ModelSpec.from_json(
            ModelSpec(config.architecture, settings, Preprocessing()).to_json()
        )
        module = make_module(spec.architecture, spec.settings, dtype="float32", axis_name=None)
        declared = module.parts.encoder.pixel_settings() if isinstance(module, Composed) else {}
        preprocessing = Preprocessing(**declared | config.input.to_dict())
        spec = ModelSpec.from_json(dataclasses.replace(spec, preprocessing=preprocessing).to_json())
        build(spec)
    return spec


def with_classes(spec: ModelSpec, names: Sequence[str] = ()) -> ModelSpec:
    """Names an action model's classes. By default it keeps their number, and numbers them."""
    if not (task := build(spec)).predicts_actions:
        return spec
    head = task.module.parts.action_head if isinstance(task.module, Composed) else task.module
    return dataclasses.replace(spec, classes=tuple(names) or numbered_classes(head.classes))  # type: ignore[union-attr]
