"""BatchNorm's statistics.

They have one form for all platforms: XLA keeps a choice between forms that hold a collective.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import lax

from egojax.ops.lowering import with_rule
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from egojax.ops.pointwise import Channels, Rows

    Moments = tuple[Channels, Channels]


def _over_devices(local: Channels, axis_name: str | None) -> Channels:
    return lax.pmean(local, axis_name) if axis_name else local


def _moments(x: Rows, axis_name: str | None) -> Moments:
    rows = at_least_float32(x).reshape(-1, x.shape[-1])
    mean = _over_devices(rows.mean(0), axis_name)
    return mean, _over_devices(jnp.square(rows - mean).mean(0), axis_name)


def _forward(x: Rows, axis_name: str | None) -> tuple[Moments, tuple[Rows, Channels]]:
    mean, variance = _moments(x, axis_name)
    return (mean, variance), (x, mean)


def _backward(
    axis_name: str | None, saved: tuple[Rows, Channels], cotangents: Moments
) -> tuple[Rows]:
    """Autodiff would add up the deviations from the mean, which is a pass over `x` to get 0."""
    x, mean = saved
    d_mean, d_variance = _over_devices(jnp.stack(cotangents), axis_name) / (x.size // len(mean))
    return ((d_mean + (x - mean) * (2 * d_variance)).astype(x.dtype),)


batch_moments = with_rule(_moments, _backward, _forward, arrays=1)
"""`(x, axis_name)`: each channel's mean and biased variance, over all devices."""
