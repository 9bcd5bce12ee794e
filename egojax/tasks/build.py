"""The one place that knows models by name."""

from __future__ import annotations

from typing import Any

from egojax.models.gaze_attention import GazeAttention
from egojax.models.glc import Glc
from egojax.tasks.action import ActionTask
from egojax.tasks.gaze import GazeTask
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Task

_ARCHITECTURES: dict[str, tuple[Any, type[Task]]] = {
    "glc": (Glc, GazeTask),
    "gaze_attention": (GazeAttention, ActionTask),
}
DTYPES = ("float32", "bfloat16")


def build(
    spec: ModelSpec, dtype: str = "float32", axis_name: str | None = None, **loss_settings: Any
) -> Task:
    """Raises `ValueError` or `TypeError` for settings that make no model."""
    if spec.architecture not in _ARCHITECTURES:
        raise ValueError(f"architecture is {spec.architecture!r}; use one of {[*_ARCHITECTURES]}")
    if dtype not in DTYPES:
        raise ValueError(f"dtype is {dtype!r}; use one of {DTYPES}")
    module_class, task_class = _ARCHITECTURES[spec.architecture]
    classes = {"classes": len(spec.classes)} if spec.classes else {}
    module = module_class(**spec.settings, **classes, dtype=dtype, axis_name=axis_name)
    module.check_input(spec.preprocessing.clip_shape)
    return task_class(module, spec.preprocessing, **loss_settings)
