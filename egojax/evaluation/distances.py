"""The median and mean distance between predicted and recorded gaze, with their intervals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.evaluation.intervals import interval, resamplings

if TYPE_CHECKING:
    from jaxtyping import Float, Int

    # For each frame: its time, the distance in fractions of the frame, and in degrees or NaN.
    Errors = Float[np.ndarray, "frames 3"]

BLOCK_SECONDS = 2.0
_FEWEST_RECORDINGS, _FEWEST_BLOCKS = 5, 4


def distance_scores(
    errors: Mapping[str, Errors], baseline: Mapping[str, Errors] | None = None
) -> dict[str, Any]:
    """Summarises each recording's errors together.

    Intervals resample the recordings if there are five, and otherwise blocks of two seconds. With
    fewer than four of those there is no interval.

    Args:
        baseline: The centre prior's errors on the same frames. It adds `below_prior`: the share by
            which the median distance is smaller than the prior's.
    """
    times, distances, degrees = np.concatenate(list(errors.values())).T
    keys = np.repeat(np.arange(len(errors)), [len(each) for each in errors.values()])
    if len(errors) < _FEWEST_RECORDINGS:
        keys = keys + len(errors) * (times // BLOCK_SECONDS).astype(int)
    names, units = np.unique(keys, return_inverse=True)
    counts = resamplings(len(names))[: None if len(names) >= _FEWEST_BLOCKS else 1]
    draws = _draws(distances, units, counts)
    known = np.isfinite(degrees).all()
    scores = {
        "distance": _figures(draws),
        "degrees": _figures(_draws(degrees, units, counts)) if known else None,
        "angular_error": float(degrees.mean()) if known else None,
        "frames": len(times),
    }
    if baseline:
        prior = _draws(np.concatenate([baseline[name][:, 1] for name in errors]), units, counts)
        scores["below_prior"] = _figures(
            {"median": 1 - draws["median"] / np.maximum(prior["median"], 1e-9)}
        )
    return scores


def compared(ours: Mapping[str, Errors], prior: Mapping[str, Errors]) -> dict[str, Any]:
    """Returns the model's `distance_scores`, with the prior's under `centre_prior`."""
    return distance_scores(ours, prior) | {
        "centre_prior": distance_scores({name: prior[name] for name in ours})
    }


def _draws(
    values: Float[np.ndarray, "frames"],
    units: Int[np.ndarray, "frames"],
    counts: Float[np.ndarray, "draws units"],
) -> dict[str, Float[np.ndarray, "draws"]]:
    order = np.argsort(values)
    ranked, ranked_units, medians = values[order], units[order], []
    for row in counts:
        below = row[ranked_units].cumsum()
        middle = [below.searchsorted(below[-1] / 2, side) for side in ("left", "right")]
        medians.append(ranked[middle].mean())
    means = (counts * np.bincount(units, values)).sum(1) / (counts * np.bincount(units)).sum(1)
    return {"median": np.array(medians), "mean": means}


def _figures(draws: dict[str, Float[np.ndarray, "draws"]]) -> dict[str, Any]:
    figures = {name: float(each[0]) for name, each in draws.items()}
    return figures | {f"{name}_interval": interval(each) for name, each in draws.items()}
