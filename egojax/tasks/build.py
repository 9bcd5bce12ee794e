"""The one place that knows models by name."""

from __future__ import annotations

import dataclasses
from typing import Any

import flax.linen as nn
import jax

from egojax.models.gaze_attention import GazeAttention
from egojax.models.glc import Glc
from egojax.models.glc_action import GlcAction
from egojax.models.joint import Joint
from egojax.tasks.action import ActionTask
from egojax.tasks.classification import ClassificationTask
from egojax.tasks.gaze import GazeTask
from egojax.tasks.joint import JointTask
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Task

_BUILT_IN: dict[str, tuple[Any, type[Task]]] = {
    "glc": (Glc, GazeTask),
    "gaze_attention": (GazeAttention, ActionTask),
    "glc_action": (GlcAction, ClassificationTask),
    "joint": (Joint, JointTask),
}
_known = dict(_BUILT_IN)
DTYPES = ("float32", "bfloat16")


def register_architecture(name: str, module: type[nn.Module], task: type[Task]) -> None:
    """Makes `name` usable as `config.architecture`, and models saved under it loadable."""
    if name in _BUILT_IN:
        raise ValueError(f"{name!r} is one of egojax's own architectures; choose another name")
    _known[name] = module, task


def training_dtype() -> str:
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def architectures() -> list[str]:
    return list(_known)


def build(
    spec: ModelSpec,
    dtype: str = "float32",
    axis_name: str | None = None,
    remat: bool = False,
    **loss_settings: Any,
) -> Task:
    """Raises `ValueError` or `TypeError` for settings that make no model."""
    if spec.architecture not in _known:
        raise ValueError(f"architecture is {spec.architecture!r}; use one of {architectures()}")
    if dtype not in DTYPES:
        raise ValueError(f"dtype is {dtype!r}; use one of {DTYPES}")
    module_class, task_class = _known[spec.architecture]
    fields = {field.name for field in dataclasses.fields(module_class)}
    if remat and "remat" not in fields:
        raise ValueError(f"remat is set, and {module_class.__name__} has no field of that name")
    given = {k: v for k, v in (("dtype", dtype), ("axis_name", axis_name)) if k in fields}
    needed = {k: v for k, v in (("classes", len(spec.classes)), ("remat", remat)) if v}
    module = module_class(**{**spec.settings, **given, **needed})
    if hasattr(module, "check_input"):
        module.check_input(spec.preprocessing.clip_shape)
    return task_class(module, spec.preprocessing, **loss_settings)
