"""BatchNorm on the batch's own statistics, followed by a ReLU.

It has one form for all platforms: XLA keeps a choice between forms that hold a collective.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import lax

from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array

    from egojax.ops.pointwise import Channels, Rows


def _mean(rows: Rows, axis_name: str | None) -> Channels:
    local = rows.reshape(-1, rows.shape[-1]).mean(0)
    return lax.pmean(local, axis_name) if axis_name else local


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def batch_norm_relu(
    x: Rows, scale: Channels, bias: Channels, epsilon: float, axis_name: str | None
) -> tuple[Rows, Channels, Channels]:
    """The result, and the mean and biased variance, which carry no gradient."""
    wide = at_least_float32(x)
    mean = _mean(wide, axis_name)
    variance = _mean(jnp.square(wide - mean), axis_name)
    y = jax.nn.relu((wide - mean) * (scale * lax.rsqrt(variance + epsilon)) + bias)
    return y.astype(x.dtype), mean, variance


def _forward(
    x: Rows, scale: Channels, bias: Channels, epsilon: float, axis_name: str | None
) -> tuple[tuple[Rows, Channels, Channels], tuple[Array, ...]]:
    outputs = batch_norm_relu(x, scale, bias, epsilon, axis_name)
    return outputs, (x, scale, *outputs)


def _backward(
    epsilon: float, axis_name: str | None, saved: tuple[Array, ...], cotangents: tuple[Array, ...]
) -> tuple[Rows, Channels, Channels]:
    """Two sums over the batch, where autodiff takes five."""
    x, scale, y, mean, variance = saved
    inverse_deviation = lax.rsqrt(variance + epsilon)
    passed = at_least_float32(jnp.where(y > 0, cotangents[0], 0))
    sums = [rows.reshape(-1, len(scale)).sum(0) for rows in (passed * x, passed)]
    d_scale, d_bias = (sums[0] - mean * sums[1]) * inverse_deviation, sums[1]
    along, shift = _mean(jnp.concatenate([d_scale, d_bias]), axis_name).reshape(2, -1) / (
        x.size // len(scale)
    )
    dx = (passed - shift - (x - mean) * (inverse_deviation * along)) * (scale * inverse_deviation)
    return dx.astype(x.dtype), d_scale, d_bias


batch_norm_relu.defvjp(_forward, _backward)
