"""Fitting another model's weights to a spec. Each one is loaded, new by design, or an error."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from egojax.errors import UserError
from egojax.models.weight_tables import Layout, StateDict
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Variables
from egojax.weights import gaze_attention_layout, glc_layout
from egojax.weights.patterns import matching

LAYOUTS = {
    "glc": glc_layout.LAYOUT,
    "glc_action": glc_layout.LAYOUT,
    "joint": dataclasses.replace(glc_layout.LAYOUT, added="params/head/.*"),
    "gaze_attention": gaze_attention_layout.LAYOUT,
}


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
        dropped = f", {len(self.dropped)} dropped by design ({names})" if self.dropped else ""
        return f"{loaded} arrays loaded, {new} new by design{dropped}"


def layout_of(spec: ModelSpec, subject: str) -> Layout:
    if spec.architecture not in LAYOUTS:
        raise UserError(f"{subject}: {spec.architecture!r} has no PyTorch layout to convert by")
    return LAYOUTS[spec.architecture]


def export_state_dict(spec: ModelSpec, variables: Variables) -> StateDict:
    layout, module = LAYOUTS[spec.architecture], build(spec).module
    flat = flatten_dict(variables, sep="/")
    parts = collections.defaultdict(list)
    for path in sorted(flat, key=lambda path: layout.source_of(path).part):
        written = layout.source_of(path).write(np.asarray(flat[path], np.float32), module)
        for key, array in written.items():
            parts[key].append(array)
    counters = [key.replace("running_mean", "num_batches_tracked") for key in parts]
    state = {key: np.zeros((), np.int64) for key in counters}
    return state | {key: np.concatenate(arrays) for key, arrays in parts.items()}


def import_state_dicts(
    files: Sequence[tuple[str, StateDict]], spec: ModelSpec, seed: int = 0, new: str = ""
) -> Imported:
    """`files` are the names and contents of the files that together hold one model."""
    layout = layout_of(spec, files[0][0])
    state: StateDict = {}
    origin = " + ".join(name for name, _ in files)
    for name, contents in files:
        contents = layout.rename({k: v for k, v in contents.items() if "num_batches" not in k})
        if twice := contents.keys() & state.keys():
            raise UserError(
                f"{name}: an earlier file holds {_some(twice)} too; give each part once"
            )
        state |= contents
    starting_point = layout.is_starting_point(set(state))
    unused, converted = set(state), {}
    replaced: set[str] = set()
    for name in flatten_dict(build(spec).variable_shapes(), sep="/"):
        source = layout.source_of(name)
        keys = source.keys
        if starting_point and re.fullmatch(layout.new, name):
            replaced.update(keys)
        elif all(key in state for key in keys):
            unused.difference_update(keys)
            try:
                converted[name] = source.read(*(state[key] for key in keys))
            except (ValueError, IndexError):
                raise _another_model(
                    origin, f"{keys[0]} has shape {state[keys[0]].shape}"
                ) from None
    if starting_point:
        spec = dataclasses.replace(spec, trained_on=())
    leftovers = {key: state[key] for key in unused - replaced}
    imported = fit_weights(converted | leftovers, spec, origin, seed, starting_point, new)
    return dataclasses.replace(imported, dropped=tuple(sorted(unused)))


def fit_weights(
    arrays: StateDict, spec: ModelSpec, origin: str, seed: int, starting_point: bool, new: str = ""
) -> Imported:
    """What matches the patterns `new` is drawn anew, whatever `arrays` has or lacks there."""
    task, layout = build(spec), LAYOUTS.get(spec.architecture) if starting_point else None
    wanted = flatten_dict(task.variable_shapes(), sep="/")
    marked = matching(new, wanted.keys() | arrays.keys(), "new")
    arrays = {name: array for name, array in arrays.items() if name not in marked}
    absent, unused = [name for name in wanted if name not in arrays], arrays.keys() - wanted.keys()
    dropped = _matching(layout.dropped, unused) if layout else []
    if extra := unused - set(dropped):
        raise _another_model(origin, f"there is no place for {_some(extra)}")
    allowed = _matching(layout.new, absent) if layout else []
    if layout and set(together := _matching(layout.new_together, wanted)) <= set(absent):
        allowed += together
    if spec.architecture in LAYOUTS:
        allowed += _matching(LAYOUTS[spec.architecture].added, absent)
    if missing := set(absent) - set(allowed) - marked:
        raise _another_model(origin, f"it lacks {_some(missing)}")

    fitted = {}
    for name in (name for name in wanted if name in arrays):
        array, shape = arrays[name], wanted[name].shape
        if name.endswith("_position") and starting_point and array.shape[-1] == shape[-1]:
            # As a grid, and in time as a line: resizing a flat list would shear the rows.
            array = jax.image.resize(array.astype(np.float32), shape, "linear", antialias=False)
        if array.shape != shape:
            raise _another_model(origin, f"{name} is {array.shape}, not {shape}")
        if not np.isfinite(array).all():
            raise UserError(f"{origin}: {name} holds NaN or infinity; use an earlier checkpoint")
        fitted[name] = np.ascontiguousarray(array, np.float32)
    if absent:
        fitted = flatten_dict(task.init(jax.random.key(seed)), sep="/") | fitted
    return Imported(
        dataclasses.replace(spec, untrained=tuple(absent)),
        unflatten_dict(fitted, sep="/"),
        tuple(sorted(dropped)),
    )


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name)]


def _some(names: set[str]) -> str:
    return min(names) + (f" and {len(names) - 1} more weights" if len(names) > 1 else "")


def _another_model(origin: str, cause: str) -> UserError:
    return UserError(
        f"{origin}: weights of another model than the config's ({cause}); check the file and "
        "config, or name weights to draw anew in config.new"
    )
