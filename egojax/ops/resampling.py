"""Linear upsampling of a token grid."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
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
