"""The distributions of the first weights."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    Shape = tuple[int, ...]

_TRUNCATED_DEVIATION = 0.87962566103423978  # Of a unit normal that is cut at 2.


def _draw(
    sampler: Callable[..., Array], key: Key[Array, ""], shape: Shape, scale: float = 1
) -> Float[Array, "*shape"]:
    """Cut from one of a few lengths, since a sampler takes half a second to compile for each."""
    length = next(4**power for power in itertools.count(5) if 4**power >= math.prod(shape))
    return _cut(sampler(key, shape=(length,), dtype=jnp.float32), tuple(shape), scale)


@functools.partial(jax.jit, static_argnums=1)
def _cut(flat: Float[Array, "length"], shape: Shape, scale: float) -> Float[Array, "*shape"]:
    return scale * flat[: math.prod(shape)].reshape(shape)


def small_normal(key: Key[Array, ""], shape: Shape) -> Float[Array, "*shape"]:
    return _draw(jax.random.normal, key, shape, 0.02)


def he_normal(key: Key[Array, ""], shape: Shape) -> Float[Array, "*shape"]:
    sampler = functools.partial(jax.random.truncated_normal, lower=-2, upper=2)
    return _draw(sampler, key, shape, math.sqrt(2 / math.prod(shape[:-1])) / _TRUNCATED_DEVIATION)


def fan_in_uniform(fan_in: int) -> Callable[[Key[Array, ""], Shape], Array]:
    bound = 1 / math.sqrt(fan_in)
    return functools.partial(
        _draw, functools.partial(jax.random.uniform, minval=-bound, maxval=bound)
    )


def half_for_motion(init: Callable[[Key[Array, ""], Shape], Array]) -> Callable[..., Array]:
    """Makes half of a 3-D kernel's filters blind to what stands still, and three times as large.

    Random filters answer mostly to the still scene, and from them motion is learnt very slowly.
    """

    def draw(key: Key[Array, ""], shape: Shape) -> Array:
        kernel = init(key, shape)
        return jnp.where(
            jnp.arange(shape[-1]) < shape[-1] // 2, 3 * (kernel - kernel.mean(0)), kernel
        )

    return draw
