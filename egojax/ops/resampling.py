"""Max-pooling and linear upsampling of a token grid."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import lax

from egojax.ops.lowering import Operator

Triple = tuple[int, int, int]

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int8

    Volume = Float[Array, "batch time height width channels"]


def _plain_max_pool(x: Volume) -> Volume:
    padding = ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3, 1), (1, 1, 2, 2, 1), padding)


def _pool_windows(x: Volume) -> list[Volume]:
    height, width = x.shape[2:4]
    padded = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    return [
        lax.slice(padded, (0, 0, i, j, 0), (*x.shape[:2], i + height, j + width, x.shape[4]),
                  (1, 1, 2, 2, 1))
        for i in range(3)
        for j in range(3)
    ]  # fmt: skip


@jax.custom_vjp
def _cpu_max_pool(x: Volume) -> Volume:
    return functools.reduce(jnp.maximum, _pool_windows(x))


def _cpu_max_pool_forward(x: Volume) -> tuple[Volume, tuple[Int8[Array, "..."], Volume]]:
    y = _cpu_max_pool(x)
    winner = jnp.zeros(y.shape, jnp.int8)
    for tap, window in reversed(list(enumerate(_pool_windows(x)))):  # The first of a tie wins.
        winner = jnp.where(window == y, jnp.int8(tap), winner)
    return y, (winner, x[:0])


def _cpu_max_pool_backward(saved: tuple[Array, Volume], dy: Volume) -> tuple[Volume]:
    """Each input cell asks the up to four windows that hold it whether it won there."""
    winner, no_clips = saved
    batch, time, height, width, channels = dy.shape
    edges = ((0, 0), (0, 0), (0, 1), (0, 1), (0, 0))
    winner, dy = jnp.pad(winner, edges), jnp.pad(dy, edges)
    taps = jnp.array([[1, 2], [-9, 0]], jnp.int8)  # By window (own, next) and phase; -9 is none.
    terms = []
    for i in range(2):
        for j in range(2):
            at = jnp.s_[:, :, i : i + height, None, j : j + width, None]
            tap = 3 * taps[i][:, None, None, None] + taps[j][:, None]
            terms.append(jnp.where(winner[at] == tap, dy[at], 0))
    dx = functools.reduce(jnp.add, terms).reshape(batch, time, 2 * height, 2 * width, channels)
    return (dx[:, :, : no_clips.shape[2], : no_clips.shape[3]],)


_cpu_max_pool.defvjp(_cpu_max_pool_forward, _cpu_max_pool_backward)

max_pool_spatial = Operator(_plain_max_pool, _cpu_max_pool)
"""`(x)`: a 1 x 3 x 3 window at stride 1 x 2 x 2, with padding 1."""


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
