"""Operators on one token at a time.

Their rules keep only the input for the backward pass. Autodiff keeps several arrays of that size,
and memory bandwidth is what is short.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import lax

from egojax.ops.lowering import Operator, with_rule

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    Rows = Float[Array, "*tokens channels"]
    Channels = Float[Array, "channels"]


def at_least_float32(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _normal_cdf(x: Rows) -> Rows:
    # `jax.nn.gelu` goes through `erfc`, which costs more than twice as much.
    return 0.5 + 0.5 * lax.erf(x * math.sqrt(0.5))


def _plain_gelu(x: Rows) -> Rows:
    wide = at_least_float32(x)
    return (wide * _normal_cdf(wide)).astype(x.dtype)


def _gelu_backward(saved: tuple[Rows], dy: Rows) -> tuple[Rows]:
    # Another form of the same expression, or XLA would store the forward pass's `erf` for it.
    (x,) = saved
    wide = at_least_float32(x)
    slope = 1 - _normal_cdf(-wide) + wide * jnp.exp(-0.5 * wide * wide) / math.sqrt(2 * math.pi)
    return ((dy * slope).astype(x.dtype),)


gelu = Operator(_plain_gelu, with_rule(_plain_gelu, _gelu_backward))
"""`(x)`: the exact GELU."""


def _moments(x: Rows, epsilon: float) -> tuple[Array, Array]:
    wide = at_least_float32(x)
    mean = wide.mean(-1, keepdims=True)
    return mean, lax.rsqrt(jnp.square(wide - mean).mean(-1, keepdims=True) + epsilon)


def _layer_norm_forward(
    x: Rows, scale: Channels, bias: Channels, epsilon: float
) -> tuple[Rows, tuple[Array, ...]]:
    mean, inverse_deviation = _moments(x, epsilon)
    y = (x - mean) * inverse_deviation * scale + bias
    return y.astype(x.dtype), (x, scale, mean, inverse_deviation)


def _plain_layer_norm(x: Rows, scale: Channels, bias: Channels, epsilon: float) -> Rows:
    return _layer_norm_forward(x, scale, bias, epsilon)[0]


def _layer_norm_backward(
    epsilon: float, saved: tuple[Array, ...], dy: Rows
) -> tuple[Rows, Channels, Channels]:
    x, scale, mean, inverse_deviation = saved
    shape, channels = x.shape, x.shape[-1]
    x, dy = x.reshape(-1, channels), at_least_float32(dy).reshape(-1, channels)
    mean, inverse_deviation = mean.reshape(-1, 1), inverse_deviation.reshape(-1, 1)
    unit = (x - mean) * inverse_deviation
    along = dy * unit
    row_mean = lambda rows: (rows @ (scale / channels))[:, None]  # noqa: E731
    dx = inverse_deviation * (dy * scale - row_mean(dy) - unit * row_mean(along))
    return dx.astype(x.dtype).reshape(shape), along.sum(0), dy.sum(0)


def _cuda_layer_norm_backward(
    epsilon: float, saved: tuple[Array, ...], dy: Rows
) -> tuple[Rows, Channels, Channels]:
    """Sums along rows and along columns are two kernels. Each should read the narrow arrays."""
    x, scale, mean, inverse_deviation = saved
    unit, scaled = (x - mean) * inverse_deviation, dy * scale
    dx = scaled - scaled.mean(-1, keepdims=True) - unit * (scaled * unit).mean(-1, keepdims=True)
    dx = (inverse_deviation * dx).astype(x.dtype)
    x, dy = lax.optimization_barrier((x, dy))  # Or they would share a float32 copy.
    wide, tokens = at_least_float32(dy), tuple(range(x.ndim - 1))
    return dx, (wide * (x - mean) * inverse_deviation).sum(tokens), wide.sum(tokens)


layer_norm = Operator(
    _plain_layer_norm,
    cpu=with_rule(_plain_layer_norm, _layer_norm_backward, _layer_norm_forward, arrays=3),
    cuda=with_rule(_plain_layer_norm, _cuda_layer_norm_backward, _layer_norm_forward, arrays=3),
)
"""`(x, scale, bias, epsilon=)`: over the last axis, with statistics in at least float32."""
