"""Gradient estimators, measured on a trained model's gaze latent."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np

from egojax import estimators
from egojax.errors import UserError
from egojax.inference.model import Model
from egojax.tasks.latent import LatentTask
from egojax.tasks.task import Batch


def latent_task(model: Model) -> LatentTask:
    if not (isinstance(model.task, LatentTask) and model.task.gaze_source == "latent"):
        raise UserError(f"{model.name}: has no gaze latent; give a gaze-attention or a joint model")
    return model.task


def compare_estimators(model: Model, batch: Batch, **options: Any) -> estimators.Comparison:
    """`estimators.compare`, for the gradient of each clip's cross-entropy at its gaze logits.

    `batch` is from `read_batch`, or has `rgb` and `flow` as the model takes them, and `action`.
    """
    return estimators.compare(**_problem(model, batch), **options)


def sweep_estimators(
    model: Model, batch: Batch, **options: Any
) -> dict[float, estimators.Comparison]:
    """`estimators.sweep`, for the same gradient."""
    return estimators.sweep(**_problem(model, batch), **options)


def _problem(model: Model, batch: Batch) -> dict[str, Any]:
    task, classes = latent_task(model), len(model.config.classes)
    actions, flow = np.asarray(batch.get("action", ())), batch.get("flow")
    numbered = actions.dtype.kind in "iu" and ((actions >= 0) & (actions < classes)).all()
    if not numbered or actions.shape != np.shape(batch.get("rgb", ()))[:1]:
        raise UserError(f"the batch needs `rgb`, and for each clip an `action` of 0..{classes - 1}")
    if "flow_scale" in batch:
        flow = task.flow_in_pixels(batch)
    each = [
        model(batch["rgb"][i : i + 1], None if flow is None else flow[i : i + 1])
        for i in range(len(actions))
    ]
    outputs = jax.tree.map(lambda *parts: np.concatenate(parts), *each)
    head = task.module.parts.action_head.name
    loss = functools.partial(task.loss_at, {"params": {head: model.variables["params"][head]}})
    return {
        "loss_fn": lambda z, clip: loss(clip[0], clip[1], z),
        "logits": np.reshape(task.latent_logits(outputs), (len(actions), task.steps, -1)),  # type: ignore[arg-type]
        "batch": (outputs["features"], actions),
    }
