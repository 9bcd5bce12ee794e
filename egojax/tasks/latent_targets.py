"""Recorded gaze on the latent's grid."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp

from egojax.models.encoders.i3d import TIME_STRIDE

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int

TARGET_SIGMA = 0.05
# So narrow that only the cells which hold a fixation have any of the target.
_POINT = 1e-6


def latent_target(
    gaze: Float[Array, "batch time 2"],
    fixating: Bool[Array, "batch time"],
    cells: int,
    sigma: float = TARGET_SIGMA,
    frames_per_step: int = TIME_STRIDE,
) -> Float[Array, "batch steps cells cells"]:
    """Gaussians at each step's fixations, max-pooled to the grid and normalised; 0 with none.

    A Gaussian's maximum over a cell is at the cell's nearest point, so no picture is drawn.
    """
    usable = fixating & ((gaze >= 0) & (gaze < 1)).all(-1)
    offset = jnp.abs(gaze[..., None] - (jnp.arange(cells) + 0.5) / cells)
    profiles = jnp.exp(-0.5 * (jnp.maximum(offset - 0.5 / cells, 0) / sigma) ** 2)
    maps = profiles[..., 1, :, None] * profiles[..., 0, None, :] * usable[..., None, None]
    maps = maps.reshape(len(gaze), -1, frames_per_step, cells, cells).max(2)
    return maps / jnp.maximum(maps.sum((2, 3), keepdims=True), 1)


def gaze_hits(
    logits: Float[Array, "batch steps cells cells"],
    gaze: Float[Array, "batch time 2"],
    fixating: Bool[Array, "batch time"],
) -> tuple[Int[Array, "batch"], Int[Array, "batch"]]:
    """The steps whose likeliest cell holds a fixation, and the steps that have one."""
    flat = (*logits.shape[:2], -1)
    frames = gaze.shape[1] // logits.shape[1]
    fixated = latent_target(gaze, fixating, logits.shape[-1], _POINT, frames).reshape(flat) > 0
    hits = jnp.take_along_axis(fixated, logits.reshape(flat).argmax(-1, keepdims=True), -1)
    return hits.sum((1, 2)), fixated.any(-1).sum(1)
