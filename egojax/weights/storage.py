"""Saved models. An import, an export and a run's checkpoint have one layout, so `load` reads all.

spec/metadata    JSON: the format version, the `ModelSpec`, and a checksum of each tree
variables/       Orbax: parameters and BatchNorm statistics
optimizer/       Orbax: in checkpoints only
"""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax.traverse_util import flatten_dict

from egojax.errors import UserError, first_line
from egojax.models.registry import NotRegistered
from egojax.system import buckets
from egojax.system.files import files_in, read_json, require_unused, staged, write_json
from egojax.system.plugins import raised_in_users_code
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Variables

FORMAT = 2
CHECKPOINTS_FOLDER = "checkpoints"
SPEC_FILE, COMMIT_FILE = "spec/metadata", "commit_success.txt"


def require_savable(folder: Path) -> None:
    """Orbax reads the path as a glob, and then writes a checkpoint that it cannot open."""
    if "[" in str(whole := buckets.absolute(folder)):
        raise UserError(f"{whole}: Orbax cannot save under a path with '['; choose another")


def this_host_alone() -> ocp.options.MultiprocessingOptions:
    """By default Orbax waits for all the other hosts."""
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(host, {host}, f"host{host}")


def checksum(tree: Any) -> int:
    total = 0
    for leaf in jax.tree.leaves(tree):
        total = zlib.crc32(np.ravel(leaf).view(np.uint8).data, total)
    return total


@contextlib.contextmanager
def items_of(folder: Path, spec: ModelSpec, trees: dict[str, Any]) -> Iterator[ocp.args.Composite]:
    """Yields what Orbax is to save for `folder`, and explains its failure."""
    trees = jax.tree.map(np.asarray, trees)  # Host arrays, which any number of devices can restore.
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trees)):
        raise UserError(
            f"{folder}: not saved, as the weights are no longer finite; earlier checkpoints are "
            "intact. Try a lower optimizer.learning_rate"
        )
    checksums = {name: checksum(tree) for name, tree in trees.items()}
    fields = {"format": FORMAT, **spec.to_json(), "checksums": checksums}
    items = {name: ocp.args.PyTreeSave(tree) for name, tree in trees.items()}
    try:
        yield ocp.args.Composite(spec=ocp.args.JsonSave(fields), **items)
    except Exception as error:  # TensorStore reports a full disk as a ValueError.
        code = re.search(r"os_error_code='(\d+)'", str(error))
        cause = os.strerror(int(code[1])) if code else first_line(error)
        raise UserError(
            f"{folder}: could not be written ({cause}); what was saved earlier is intact"
        ) from None


@contextlib.contextmanager
def saving_model(folder: Path, spec: ModelSpec, **trees: Any) -> Iterator[Path]:
    """Yields the unfinished folder, so that more can be put in it.

    Orbax cannot commit those other files with the weights, so this stages and uploads them itself.
    """
    require_savable(folder)
    require_unused(folder)
    options = ocp.CompositeOptions(multiprocessing_options=this_host_alone())
    handler = ocp.CompositeCheckpointHandler(composite_options=options)
    with staged(folder, last=SPEC_FILE) as draft:
        draft.mkdir()
        with (
            items_of(folder, spec, trees) as items,
            ocp.Checkpointer(handler, multiprocessing_options=this_host_alone()) as writer,
        ):
            writer.save(draft / "model", items)  # So that its own draft lies inside ours.
        for part in list(draft.glob("model/*")):
            part.rename(draft / part.name)
        (draft / "model").rmdir()
        blank_commit_files(draft)
        yield draft


def blank_commit_files(folder: Path) -> None:
    """They name this machine's folders, which a model that is passed on should not."""
    for note in folder.rglob(COMMIT_FILE):
        note.write_text("")


def save_model(folder: Path, spec: ModelSpec, variables: Variables, **others: Any) -> None:
    with saving_model(folder, spec, variables=variables, **others):
        pass


def update_spec(folder: Path, spec: ModelSpec) -> None:
    write_json(
        folder / SPEC_FILE,
        read_json(folder / SPEC_FILE, FORMAT) | spec.to_json() | {"format": FORMAT},
    )


def saved_steps(run: Path) -> list[int]:
    """Of the whole checkpoints. Orbax's own listing would miss those of format 1 in a bucket."""
    names = set(files_in(run / CHECKPOINTS_FOLDER))
    steps = {int(step) for name in names if (step := name.partition("/")[0]).isdecimal()}

    def is_whole(step: int) -> bool:
        # Format 1 saved each tree apart, and uploaded the spec last.
        format_1 = {f"{step}/{SPEC_FILE}", f"{step}/variables/_CHECKPOINT_METADATA"} <= names
        return str(step) in names or f"{step}/{COMMIT_FILE}" in names or format_1

    return sorted(filter(is_whole, steps))


def checkpoint_folder(run: Path, step: int) -> Path:
    return run / CHECKPOINTS_FOLDER / str(step)


def read_spec(folder: Path) -> ModelSpec:
    fields = read_json(folder / SPEC_FILE, FORMAT)
    with _reading(folder):
        return ModelSpec.from_json(fields)


def read_model(folder: Path) -> tuple[ModelSpec, Variables]:
    spec = read_spec(folder)
    with _reading(folder):
        variables = _restore(folder / "variables")
    try:  # Orbax does not check shapes.
        wanted = build(spec).variable_shapes()
        found, shapes = (
            {path: leaf.shape for path, leaf in flatten_dict(tree, sep="/").items()}
            for tree in (variables, wanted)
        )
        if wrong := found.items() ^ shapes.items():
            raise ValueError(f"they differ at {min(wrong)[0]}")
    except NotRegistered as error:
        raise UserError(f"{folder}: {error}") from None
    except (ValueError, TypeError, LookupError) as error:
        if raised_in_users_code(error):
            raise
        raise UserError(
            f"{folder}: its weights are whole, but do not fit the model that its spec names "
            f"({first_line(error)}); use the spec and the code that they were saved with"
        ) from None
    return spec, jax.tree.map(lambda leaf, like: np.asarray(leaf, like.dtype), variables, wanted)


def read_optimizer(folder: Path, template: Any) -> Any:
    with _reading(folder):
        template = jax.tree.map(lambda leaf: np.empty((), leaf.dtype), template)
        return _restore(folder / "optimizer", template)


def _restore(folder: Path, template: Any = None) -> Any:
    # The handler alone asks for no commit file. The checksum says more than that would.
    reader = ocp.PyTreeCheckpointHandler(multiprocessing_options=this_host_alone())
    with contextlib.closing(reader):
        tree = reader.restore(
            epath.Path(buckets.absolute(folder)), args=ocp.args.PyTreeRestore(template)
        )
    if checksum(tree) != read_json(folder.parent / SPEC_FILE, FORMAT)["checksums"][folder.name]:
        raise ValueError(f"the checksum of {folder.name}/ is wrong")
    return tree


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Orbax wraps a failed read in a bare Exception.
        raise _damaged(folder, first_line(error)) from None


def _damaged(folder: Path, cause: str) -> UserError:
    return UserError(
        f"{folder}: damaged, or another program's ({cause}); "
        "copy it again, or in a run delete this folder to fall back on the checkpoint before"
    )
