"""Architectures by name, and the one way from a spec to a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from egojax.models import glc
from egojax.models.composition import Composed
from egojax.models.contract import instantiate, parameters_of
from egojax.models.encoders.i3d import I3d
from egojax.models.encoders.mvit import MViT
from egojax.models.gaze_attention import gaze_attention
from egojax.models.registry import Registry, compose
from egojax.models.vjepa_action import vjepa_action
from egojax.models.weight_tables import OUTSIDE_ENCODER, WeightTable
from egojax.tasks import ActionTask, ClassificationTask, GazeTask, JointTask, Task
from egojax.tasks.spec import ModelSpec

DTYPES = ("float32", "bfloat16")


class Architecture(NamedTuple):
    """With no `task`, its heads choose one. With no `weights`, it has its encoder's table."""

    module: Callable[..., nn.Module]
    task: type[Task] | None = None
    weights: WeightTable | None = None


ARCHITECTURES = Registry(
    "architecture",
    composed=Architecture(compose),
    live_gaze=Architecture(compose, GazeTask),
    vjepa_action=Architecture(vjepa_action),
    glc=Architecture(glc.glc, GazeTask, MViT.weights),
    glc_action=Architecture(glc.glc_action, ClassificationTask, MViT.weights),
    joint=Architecture(
        glc.joint, JointTask, dataclasses.replace(MViT.weights, added="params/head/.*")
    ),
    gaze_attention=Architecture(gaze_attention, ActionTask, I3d.weights),
)


def register_architecture(
    name: str, module: type[nn.Module], task: type[Task], weights: WeightTable | None = None
) -> None:
    """Makes `name` usable as `config.architecture`, and models saved under it loadable.

    Args:
        module: Meets `egojax.models.Module`. Its fields are `config.model`.
        task: Gives its loss.
        weights: Converts pretrained weights. A module that holds a bundled encoder under the name
            `encoder` can give that encoder's table, such as `Dinov2.weights`.
    """
    ARCHITECTURES.add(name, Architecture(module, task, weights or WeightTable(added="")))


def training_dtype() -> str:
    """Returns the dtype of activations that is fastest to train in on these devices."""
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def make_module(architecture: str, settings: Mapping[str, Any], **offered: Any) -> nn.Module:
    """Returns the module. It gets those of the `offered` values that it has a field for."""
    make = ARCHITECTURES[architecture].module
    for name in offered.keys() & {"remat", "classes"} - parameters_of(make):
        raise ValueError(f"{make.__name__} needs a field `{name}` for this config")
    return instantiate(make, settings, **offered)


def weight_table(spec: ModelSpec) -> WeightTable:
    """Returns the table that came with the architecture, or else those of its parts, joined."""
    if table := ARCHITECTURES[spec.architecture].weights:
        return table
    encoder, *heads = filter(
        None, vars(make_module(spec.architecture, spec.settings).parts).values()
    )
    tables = [part.weights for part in (encoder, *heads) if hasattr(part, "weights")]
    return dataclasses.replace(
        encoder.weights,
        source_of=lambda path: next(filter(None, (t.source_of(path) for t in tables)), None),
        files=encoder.weights.files
        if encoder.as_published and 0 < len(heads) < len(tables)
        else None,
        added=OUTSIDE_ENCODER,
    )


def build(
    spec: ModelSpec,
    dtype: str = "float32",
    axis_name: str | None = None,
    remat: bool = False,
    **loss_settings: Any,
) -> Task:
    """Returns the task, which holds the module.

    Raises:
        ValueError, TypeError: The settings make no model.
    """
    if dtype not in DTYPES:
        raise ValueError(f"dtype is {dtype!r}; use one of {DTYPES}")
    needed = {k: v for k, v in (("classes", len(spec.classes)), ("remat", remat)) if v}
    module = make_module(
        spec.architecture, spec.settings, dtype=dtype, axis_name=axis_name, **needed
    )
    task, preprocessing = ARCHITECTURES[spec.architecture].task, spec.preprocessing
    if isinstance(module, Composed):
        encoder, task = module.parts.encoder, task or _task_for(module)
        encoder.grid(preprocessing.frames, preprocessing.size)
        if preprocessing.flow_side and "flow" not in parameters_of(type(encoder).__call__):
            raise ValueError(f"{type(encoder).__name__} takes no flow; set flow_side to 0")
    if (past := getattr(module, "remembered_steps", None) or 0) >= preprocessing.frames:
        raise ValueError(f"the head's past is {past} steps, so input.frames must be above that")
    built = task(module, preprocessing, **loss_settings)
    if preprocessing.horizon and (built.needs_recorded_gaze or not built.draws_heatmaps):
        raise ValueError("a horizon needs a model that draws heatmaps and takes no recorded gaze")
    return built


def _task_for(module: Composed) -> type[Task]:
    if not module.parts.action_head:
        return GazeTask if module.draws_heatmaps else Task
    return JointTask if module.draws_heatmaps else ActionTask
