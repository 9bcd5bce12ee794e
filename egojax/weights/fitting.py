"""Fitting another model's weights to a spec. None is skipped in silence."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from egojax.errors import UserError
from egojax.models.weight_tables import StateDict
from egojax.tasks.build import build, weight_table
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Task, Variables
from egojax.weights.patterns import matching

_FEW = 32


@dataclasses.dataclass(frozen=True)
class Imported:
    """`spec` has the source's training data, and names the weights that are new."""

    spec: ModelSpec
    variables: Variables
    dropped: tuple[str, ...] = ()

    def summary(self) -> str:
        new = len(self.spec.untrained)
        loaded = len(jax.tree.leaves(self.variables)) - new
        names = ", ".join(self.dropped[:8]) + (", ..." if self.dropped[8:] else "")
        dropped = f", and {len(self.dropped)} that are not needed ({names})" if self.dropped else ""
        return f"{loaded} arrays loaded, {new} that start anew{dropped}"


def import_state_dicts(
    files: Sequence[tuple[str, StateDict]], spec: ModelSpec, seed: int = 0, new: str = ""
) -> Imported:
    """`files` are the names and contents of the files that together hold one model."""
    table, task = weight_table(spec), build(spec)
    state: StateDict = {}
    origin = " + ".join(name for name, _ in files)
    for name, contents in files:
        contents = table.rename({k: v for k, v in contents.items() if "num_batches" not in k})
        if twice := contents.keys() & state.keys():
            raise UserError(
                f"{name}: an earlier file holds {_some(twice)} too; give each part once"
            )
        state |= contents
    starting_point = table.is_starting_point(set(state))
    unused, converted = set(state), {}
    replaced: set[str] = set()
    for name in flatten_dict(task.variable_shapes(), sep="/"):
        if not (source := table.source_of(name)):
            continue
        keys = source.keys
        if starting_point and re.fullmatch(table.new, name):
            replaced.update(keys)
        elif all(key in state for key in keys):
            unused.difference_update(keys)
            try:
                converted[name] = source.read(*(state[key] for key in keys))
            except (ValueError, IndexError):
                raise _another_model(
                    origin, f"{keys[0]} has shape {state[keys[0]].shape}"
                ) from None
    leftovers = {key: state[key] for key in unused - replaced}
    imported = fit_weights(converted | leftovers, spec, origin, seed, starting_point, new, task)
    return dataclasses.replace(imported, dropped=tuple(sorted(unused)))


def fit_weights(
    arrays: StateDict,
    spec: ModelSpec,
    origin: str,
    seed: int,
    starting_point: bool,
    new: str = "",
    task: Task | None = None,
) -> Imported:
    """What matches the patterns `new` is drawn anew, whatever `arrays` has or lacks there."""
    task, table = task or build(spec), weight_table(spec)
    wanted = flatten_dict(task.variable_shapes(), sep="/")
    marked = matching(new, wanted.keys() | arrays.keys(), "new")
    if _matching(table.kept_together, (wanted.keys() ^ arrays.keys()) - marked):
        marked |= set(_matching(table.kept_together, wanted.keys() | arrays.keys()))
    arrays = {name: array for name, array in arrays.items() if name not in marked}
    absent, unused = [name for name in wanted if name not in arrays], arrays.keys() - wanted.keys()
    dropped = _matching(table.dropped, unused) if starting_point else []
    if extra := unused - set(dropped):
        raise _another_model(origin, f"there is no place for {_some(extra)}")
    allowed = _matching(table.new, absent) if starting_point else []
    if starting_point and set(together := _matching(table.new_together, wanted)) <= set(absent):
        allowed += together
    if arrays:
        allowed += _matching(table.added, absent)
    if missing := set(absent) - set(allowed) - marked:
        raise _another_model(origin, f"it lacks {_some(missing)}")

    fitted = {}
    for name in (name for name in wanted if name in arrays):
        array, shape = arrays[name], wanted[name].shape
        if starting_point and re.fullmatch(table.resized, name) and array.shape[-1] == shape[-1]:
            # As a grid, and in time as a line: resizing a flat list would shear the rows.
            array = jax.image.resize(array.astype(np.float32), shape, "linear", antialias=False)
        if array.shape != shape:
            raise _another_model(origin, f"{name} is {array.shape}, not {shape}")
        if not np.isfinite(array).all():
            raise UserError(f"{origin}: {name} holds NaN or infinity; use an earlier checkpoint")
        fitted[name] = np.ascontiguousarray(array, np.float32)
    if absent:
        fitted = _drawn(task, seed, absent) | fitted
    return Imported(
        dataclasses.replace(spec, untrained=tuple(absent)),
        unflatten_dict(fitted, sep="/"),
        tuple(sorted(dropped)),
    )


def _drawn(task: Task, seed: int, names: list[str]) -> StateDict:
    """Compiled, the weights that are loaded are never drawn. For many, compiling takes longer."""

    def draw(key: jax.Array) -> StateDict:
        weights = flatten_dict(task.init(key), sep="/")
        return {name: weights[name] for name in names}

    return (jax.jit(draw) if len(names) <= _FEW else draw)(jax.random.key(seed))


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name)]


def _some(names: set[str]) -> str:
    return min(names) + (f" and {len(names) - 1} more weights" if len(names) > 1 else "")


def _another_model(origin: str, cause: str) -> UserError:
    return UserError(
        f"{origin}: weights of another model than the config's ({cause}); check the file and "
        "config, or name weights to draw anew in config.new"
    )
