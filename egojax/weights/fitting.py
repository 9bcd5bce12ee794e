"""Fitting another model's weights to a spec. Each one is loaded, new by design, or an error."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from egojax.errors import UserError
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Variables
from egojax.weights import glc_layout


@dataclasses.dataclass(frozen=True)
class Imported:
    """`spec` has the source's training data, and names the weights that are new."""

    spec: ModelSpec
    variables: Variables
    dropped: tuple[str, ...] = ()

    def summary(self) -> str:
        new = len(self.spec.untrained)
        loaded = len(jax.tree.leaves(self.variables)) - new
        dropped = f"; dropped by design: {', '.join(self.dropped)}" if self.dropped else ""
        return f"{loaded} arrays loaded, {new} new by design{dropped}"


def import_state_dict(
    state: dict[str, np.ndarray], spec: ModelSpec, origin: str, seed: int = 0
) -> Imported:
    state = {
        glc_layout.slowfast_name(key): array
        for key, array in state.items()
        if not re.fullmatch(glc_layout.ALWAYS_DROPPED, key)
    }
    kinetics = glc_layout.is_kinetics(set(state))
    dropped = _matching(glc_layout.DROPPED_FROM_KINETICS, state) if kinetics else []
    unused, converted = set(state) - set(dropped), {}
    for name in flatten_dict(build(spec).variable_shapes(), sep="/"):
        key, convert = glc_layout.source_of(name)
        if key in state and key not in dropped:
            unused.discard(key)
            try:
                converted[name] = convert(state[key])
            except (ValueError, IndexError):
                raise _another_model(origin, f"{key} has shape {state[key].shape}") from None
    if unused:
        raise _another_model(origin, f"there is no place for {_some(unused)}")
    if kinetics:
        spec = dataclasses.replace(spec, trained_on=())
    return dataclasses.replace(
        fit_weights(converted, spec, origin, seed, kinetics), dropped=tuple(dropped)
    )


def fit_weights(
    arrays: dict[str, np.ndarray], spec: ModelSpec, origin: str, seed: int, starting_point: bool
) -> Imported:
    task = build(spec)
    wanted = flatten_dict(task.variable_shapes(), sep="/")
    new = [name for name in wanted if name not in arrays]
    if extra := arrays.keys() - wanted.keys():
        raise _another_model(origin, f"there is no place for {_some(extra)}")
    allowed = _matching(glc_layout.NEW_AFTER_KINETICS, new) if starting_point else []
    unpooled = _matching(glc_layout.ABSENT_FROM_SLOWFAST, wanted)
    if starting_point and set(unpooled) <= set(new):
        allowed += unpooled
    if missing := set(new) - set(allowed):
        raise _another_model(origin, f"it lacks {_some(missing)}")

    fitted = {}
    for name, array in arrays.items():
        shape = wanted[name].shape
        if name.endswith("_position") and starting_point and array.shape[-1] == shape[-1]:
            # As a grid, and in time as a line: resizing a flat list would shear the rows.
            array = jax.image.resize(array.astype(np.float32), shape, "linear", antialias=False)
        if array.shape != shape:
            raise _another_model(origin, f"{name} is {array.shape}, not {shape}")
        if not np.isfinite(array).all():
            raise UserError(f"{origin}: {name} holds NaN or infinity; use an earlier checkpoint")
        fitted[name] = np.ascontiguousarray(array, np.float32)
    if new:
        fitted = flatten_dict(task.init(jax.random.key(seed)), sep="/") | fitted
    return Imported(
        dataclasses.replace(spec, untrained=tuple(new)), unflatten_dict(fitted, sep="/")
    )


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name)]


def _some(names: set[str]) -> str:
    return min(names) + (f" and {len(names) - 1} more weights" if len(names) > 1 else "")


def _another_model(origin: str, cause: str) -> UserError:
    return UserError(
        f"{origin}: weights of another model than the config's ({cause}); check the file and config"
    )
