"""Max-pooling."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import lax

from egojax.ops.lowering import Operator, with_rule

if TYPE_CHECKING:
    from jaxtyping import Array

    from egojax.ops.resampling import Triple, Volume
    from egojax.ops.windows import Padding

    # The axis and its length, then the window, the stride and the padding along it.
    Pass = tuple[int, int, int, int, tuple[int, int]]


def _plain(x: Volume, window: Triple, stride: Triple, padding: Padding) -> Volume:
    edges = ((0, 0), *padding, (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, *window, 1), (1, *stride, 1), edges)


def _pad(x: Array, axis: int, edges: tuple[int, int], value: float) -> Array:
    config = [(*edges, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    return lax.pad(x, jnp.array(value, x.dtype), config)


def _taps(x: Volume, along: Pass) -> list[Volume]:
    axis, _, window, step, edges = along
    padded = _pad(x, axis, edges, -jnp.inf)
    starts = padded.shape[axis] - window + 1
    return [lax.slice_in_dim(padded, tap, tap + starts, step, axis) for tap in range(window)]


def _largest(x: Volume, along: Pass) -> Volume:
    return functools.reduce(jnp.maximum, _taps(x, along))


def _pool_axis_forward(x: Volume, along: Pass) -> tuple[Volume, Array]:
    best, *others = _taps(x, along)
    winner = jnp.zeros(best.shape, jnp.int8)
    for tap, value in enumerate(others, 1):  # The first of a tie wins.
        winner, best = jnp.where(value > best, jnp.int8(tap), winner), jnp.maximum(best, value)
    return best, winner


def _pool_axis_backward(along: Pass, winner: Array, dy: Volume) -> tuple[Volume]:
    """Cell `step * i + phase` asks each window `i + offset` that holds it whether it won there."""
    axis, size, window, step, (before, _) = along
    groups = -(-size // step)
    phases = np.arange(step, dtype=np.int8).reshape(-1, *[1] * (dy.ndim - axis - 1))
    first, last = -((window - 1 - before) // step), (step - 1 + before) // step
    padded = [_pad(x, axis, (-first, groups - dy.shape[axis] + last), 0) for x in (winner, dy)]
    terms = []
    for at, offset in enumerate(range(first, last + 1)):
        won, gradient = (
            jnp.expand_dims(lax.slice_in_dim(x, at, at + groups, axis=axis), axis + 1)
            for x in padded
        )
        terms.append(jnp.where(won == phases + (before - step * offset), gradient, 0))
    dx = functools.reduce(jnp.add, terms).reshape(*dy.shape[:axis], -1, *dy.shape[axis + 1 :])
    return (lax.slice_in_dim(dx, 0, size, axis=axis),)


_pool_axis = with_rule(_largest, _pool_axis_backward, _pool_axis_forward, arrays=1)


def _cpu(x: Volume, window: Triple, stride: Triple, padding: Padding) -> Volume:
    """One axis at a time. The last goes first, so that ties fall as in the plain form."""

    def along(x: Array, i: int) -> Array:
        if (window[i], stride[i]) == (1, 1):
            return x
        axis = x.ndim - 4 + i
        return _pool_axis(x, (axis, x.shape[axis], window[i], stride[i], padding[i]))

    # Frame by frame, the passes stay in cache, and XLA keeps the winners instead of the inputs.
    frames = lax.map(lambda frame: along(along(frame, 2), 1), x.reshape(-1, *x.shape[2:]))
    return along(frames.reshape(*x.shape[:2], *frames.shape[1:]), 0)


max_pool = Operator(_plain, _cpu)
"""`(x, window=, stride=, padding=)`."""
