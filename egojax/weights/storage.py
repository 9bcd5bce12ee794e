"""Saved models. An import and a run's checkpoint have one layout, so `load` reads both.

spec/metadata    JSON: the format version and the `ModelSpec`
variables/       Orbax: parameters and BatchNorm statistics
optimizer/       Orbax: in checkpoints only
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import flatten_dict

from egojax.errors import UserError, first_line
from egojax.files import read_json, require_unused, staged
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Variables

FORMAT = 1
CHECKPOINTS_FOLDER = "checkpoints"
_SPEC_FILE = "spec/metadata"
_KEPT = 3


def _items(spec: ModelSpec, **trees: Any) -> ocp.args.Composite:
    # As host arrays, which any number of devices can restore.
    arrays = {name: ocp.args.PyTreeSave(jax.device_get(tree)) for name, tree in trees.items()}
    return ocp.args.Composite(
        spec=ocp.args.JsonSave({"format": FORMAT, **spec.to_json()}), **arrays
    )


def require_savable(folder: Path) -> None:
    """Orbax reads the path as a glob, and then writes a checkpoint that it cannot open."""
    if "[" in str(folder.resolve()):
        raise UserError(
            f"{folder.resolve()}: Orbax cannot save under a path with '['; choose another"
        )


def save_model(folder: Path, spec: ModelSpec, variables: Variables) -> None:
    require_savable(folder)
    require_unused(folder)
    with staged(folder) as draft, ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as writer:
        writer.save(draft, _items(spec, variables=variables))


def latest_step(run: Path) -> int | None:
    """Orbax gives a checkpoint its step as a name only once it is whole."""
    names = (path.name for path in (run / CHECKPOINTS_FOLDER).glob("*"))
    return max((int(name) for name in names if name.isdecimal()), default=None)


def find_model(path: str | os.PathLike[str]) -> Path:
    """The folder itself, or a run's latest checkpoint."""
    path = Path(path)
    if (path / _SPEC_FILE).is_file():
        return path
    if (step := latest_step(path)) is not None:
        return path / CHECKPOINTS_FOLDER / str(step)
    if path.is_file():
        raise UserError(f"{path}: a model is a folder; convert a PyTorch file with `egojax import`")
    if not path.exists():
        raise UserError(f"{path}: no such model folder")
    if (path / CHECKPOINTS_FOLDER).is_dir():
        raise UserError(f"{path}: this run has no checkpoint yet; train it further")
    raise UserError(f"{path}: not a model; give a run's folder or one that `egojax import` wrote")


def read_model(folder: Path) -> tuple[ModelSpec, Variables]:
    fields = read_json(folder / _SPEC_FILE, FORMAT)
    with _reading(folder):
        spec = ModelSpec.from_json(fields)
        variables = _restore(folder / "variables")
        # Orbax does not check shapes.
        found, wanted = (
            {path: leaf.shape for path, leaf in flatten_dict(tree, sep="/").items()}
            for tree in (variables, build(spec).variable_shapes())
        )
        if wrong := found.items() ^ wanted.items():
            raise ValueError(f"its weights do not fit its spec, at {min(wrong)[0]}")
    return spec, variables


def read_optimizer(folder: Path, template: Any) -> Any:
    with _reading(folder):
        return _restore(folder / "optimizer", template)


def _restore(folder: Path, template: Any = None) -> Any:
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as reader:
        if template is not None:
            template = jax.tree.map(lambda leaf: np.empty((), leaf.dtype), template)
        return reader.restore(folder.absolute(), ocp.args.PyTreeRestore(template))


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax wraps a failed read in a bare Exception.
        raise UserError(
            f"{folder}: damaged, or another program's ({first_line(error)}); "
            "copy it again, or in a run delete this folder to fall back on the checkpoint before"
        ) from None


class CheckpointWriter:
    """Saves in the background, and keeps the last three."""

    def __init__(self, run: Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=_KEPT, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(run.resolve() / CHECKPOINTS_FOLDER, options=options)

    def save(self, step: int, spec: ModelSpec, variables: Variables, optimizer: Any) -> None:
        items = _items(spec, variables=variables, optimizer=optimizer)
        self._manager.save(step, args=items, force=True)

    def close(self) -> None:
        """Waits for the last save."""
        self._manager.close()
