"""GLC's heatmaps: the target for a gaze point, and the map for a model's logits.

Cell `i` of `n` stands for position `i / n`, not for the middle of the cell, because the target
is centred on `round(gaze * n)`. Everything that reads a map must keep to that.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from egojax.models.contract import log_heatmap

if TYPE_CHECKING:
    from jaxtyping import Array, Float

CELLS = 64
SIGMA = 3.2
RADIUS = 9
KL_DIRECTIONS = ("target_first", "prediction_first")


def target_profile(distance: Float[Array, "*shape"], cells: int = CELLS) -> Float[Array, "*shape"]:
    """The unnormalised target along one axis, at a distance in cells from its centre."""
    distance = distance * (CELLS / cells)
    return jnp.where(jnp.abs(distance) <= RADIUS, jnp.exp(-0.5 * (distance / SIGMA) ** 2), 0)


def gaze_target(gaze: Float[Array, "*frames 2"], cells: int) -> Float[Array, "*frames cells cells"]:
    """A Gaussian that is cut at the border and sums to 1. Gaze outside moves to the edge."""
    # The far edge lies past the last cell, and on a coarse map the Gaussian would not reach back.
    last = cells if CELLS / cells <= RADIUS else cells - 1
    centre = jnp.clip(jnp.round(gaze * cells), 0, last)
    profiles = target_profile(jnp.arange(cells) - centre[..., None], cells)
    profiles /= profiles.sum(-1, keepdims=True)
    return profiles[..., 1, :, None] * profiles[..., 0, None, :]


def heatmap(logits: Float[Array, "*frames h w"]) -> Float[Array, "*frames 64 64"]:
    """Probabilities on the 64 x 64 grid. Logits are interpolated, which keeps a peak's shape."""
    for axis in (-2, -1):
        size = logits.shape[axis]
        if size != CELLS:
            position = np.arange(CELLS) * size / CELLS
            below = position.astype(int)
            share = (position - below).reshape((-1,) + (1,) * (-1 - axis)).astype(np.float32)
            above = jnp.take(logits, np.minimum(below + 1, size - 1), axis)
            logits = jnp.take(logits, below, axis) * (1 - share) + above * share
    return jnp.exp(log_heatmap(logits))


def kl_divergence(
    log_p: Float[Array, "*frames h w"], target: Float[Array, "*frames h w"], direction: str
) -> Float[Array, "*frames"]:
    """Returns KL(target ‖ p) for `target_first`, and KL(p ‖ target) for `prediction_first`."""
    if direction == "target_first":
        return (jax.scipy.special.xlogy(target, target) - target * log_p).sum((-2, -1))
    return (jnp.exp(log_p) * (log_p - jnp.log(target + 1e-10))).sum((-2, -1))


def require_direction(direction: str) -> None:
    if direction not in KL_DIRECTIONS:
        raise ValueError(f"kl_direction is {direction!r}; use one of {KL_DIRECTIONS}")


def heatmap_divergence(
    logits: Float[Array, "*frames h w"],
    target: Float[Array, "*frames h w"],
    direction: str = "prediction_first",
) -> Float[Array, "*frames"]:
    """Returns the KL divergence for each frame, in units of log(cells)."""
    cells = logits.shape[-2] * logits.shape[-1]
    return kl_divergence(log_heatmap(logits), target, direction) / np.log(cells)
