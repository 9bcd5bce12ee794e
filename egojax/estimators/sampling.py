"""Sampling by the Gumbel-max trick."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    Table = Float[Array, "steps values"]

LossFn = Callable[[jax.Array], Any]


def perturb(logits: Table, key: Key[Array, ""] | None, noise: Table | None) -> Table:
    """Logits plus Gumbel noise, in at least float32. Given `noise`, `key` is not used."""
    logits = jnp.asarray(logits)
    if logits.ndim != 2:
        raise ValueError(f"logits must be (steps, values), not {logits.shape}; vmap over a batch")
    dtype = jnp.promote_types(logits.dtype, jnp.float32)
    if noise is None:
        if key is None:
            raise ValueError("give a key, or the noise itself")
        noise = jax.random.gumbel(key, logits.shape, dtype)
    return logits.astype(dtype) + noise


def one_hot_argmax(scores: Table) -> Table:
    return jax.nn.one_hot(scores.argmax(-1), scores.shape[-1], dtype=scores.dtype)
