"""Resizing grids of tokens."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Triple = tuple[int, int, int]

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    Volume = Float[Array, "batch time height width channels"]


@functools.partial(jax.jit, static_argnames="scale")
def upsample_linear(x: Volume, scale: Triple) -> Volume:
    """Trilinear interpolation between cell centres; each axis is doubled or left alone."""
    for axis, factor in enumerate(scale, 1):
        if factor == 2:
            x = _double(x, axis)
        elif factor != 1:
            raise ValueError(f"Each scale must be 1 or 2, not {scale}")
    return x


def _double(x: Volume, axis: int) -> Volume:
    size = x.shape[axis]
    part = functools.partial(lax.slice_in_dim, axis=axis)
    edged = jnp.concatenate([part(x, 0, 1), x, part(x, size - 1, size)], axis)
    neighbours = jnp.stack([part(edged, 0, size), part(edged, 2, size + 2)], axis + 1)
    doubled = 0.75 * jnp.expand_dims(x, axis + 1) + 0.25 * neighbours
    return doubled.reshape(*x.shape[:axis], 2 * size, *x.shape[axis + 1 :])


def resize_bicubic(
    grid: Float[Array, "rows columns channels"], size: tuple[int, int], antialias: bool
) -> Float[Array, "new_rows new_columns channels"]:
    """Resizes as PyTorch does, whose cubic has other coefficients with antialiasing and without."""
    down, across = (_cubic(*sides, antialias) for sides in zip(grid.shape, size, strict=False))
    return jnp.einsum("ar,bc,rcd->abd", down, across, grid, precision="highest")


def _cubic(source: int, target: int, antialias: bool) -> Float[np.ndarray, "target source"]:
    scale, slope = source / target, -0.5 if antialias else -0.75
    centres = (np.arange(target)[:, None] + 0.5) * scale - 0.5
    taps = np.arange(source) if antialias else np.arange(-2, source + 2)  # Edges repeat.
    x = np.abs(taps - centres) / (max(scale, 1) if antialias else 1)
    near, far = ((slope + 2) * x - slope - 3) * x * x + 1, slope * (((x - 5) * x + 8) * x - 4)
    weights = np.select([x < 1, x < 2], [near, far]) @ np.eye(source)[taps.clip(0, source - 1)]
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def cell_weights(cells: int, size: int) -> Float[np.ndarray, "size cells"]:
    """Interpolates linearly from the centres of a grid's cells to the positions `i / size`."""
    distance = np.arange(size)[:, None] * cells / size - 0.5 - np.arange(cells)
    return np.maximum(1 - np.abs(distance), 0).astype(np.float32)
