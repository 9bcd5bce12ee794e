"""Gaze estimation and action recognition in first-person video, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from egojax.errors import Preempted, UserError

if TYPE_CHECKING:
    from egojax import analysis, estimators
    from egojax.data.synthetic.generating import synthesise
    from egojax.data.trackers.reading import read_gaze
    from egojax.evaluation.evaluating import evaluate
    from egojax.evaluation.evaluators import register_evaluator
    from egojax.inference.exporting import export
    from egojax.inference.model import Model, load
    from egojax.models.registry import register_encoder, register_head
    from egojax.system.hosts import join_cluster
    from egojax.tasks.build import register_architecture
    from egojax.tfds_builders.preparing import prepare, register_dataset
    from egojax.training.config import load_config
    from egojax.training.loop import train

__all__ = [
    "Model",
    "Preempted",
    "UserError",
    "analysis",
    "estimators",
    "evaluate",
    "export",
    "join_cluster",
    "load",
    "load_config",
    "prepare",
    "read_gaze",
    "register_architecture",
    "register_dataset",
    "register_encoder",
    "register_evaluator",
    "register_head",
    "synthesise",
    "train",
]

# Imported on first use, so that `--help` and worker processes start without JAX.
_HOMES = {
    "Model": "inference.model",
    "export": "inference.exporting",
    "join_cluster": "system.hosts",
    "register_architecture": "tasks.build",
    "register_dataset": "tfds_builders.preparing",
    "register_encoder": "models.registry",
    "register_evaluator": "evaluation.evaluators",
    "register_head": "models.registry",
    "read_gaze": "data.trackers.reading",
    "load": "inference.model",
    "load_config": "training.config",
    "evaluate": "evaluation.evaluating",
    "prepare": "tfds_builders.preparing",
    "synthesise": "data.synthetic.generating",
    "train": "training.loop",
}


def __getattr__(name: str) -> Any:
    if name in ("analysis", "estimators"):
        return importlib.import_module(f"egojax.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'egojax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"egojax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
