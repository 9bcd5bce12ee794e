"""Transformer blocks over space and time in which no frame sees a later one (Li et al., 2026)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from egojax import ops
from egojax.models.contract import MEMORY
from egojax.models.encoders.vit import VitBlock
from egojax.models.layers import LayerNorm, Linear

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    Tokens = Float[Array, "batch time cells channels"]

_HIDDEN = -1e8


def time_bias(steps: int, past: int, look_ahead: int) -> Float[np.ndarray, "steps steps"]:
    """Returns the additive mask by which a step sees itself, `past` steps and `look_ahead` more."""
    ahead = np.arange(steps) - np.arange(steps)[:, None]
    return np.where((-past <= ahead) & (ahead <= look_ahead), 0, _HIDDEN).astype(np.float32)


class TimeAttention(nn.Module):
    """Each cell attends to itself at other steps. Only the distance between steps matters.

    If the collection `MEMORY` is mutable, the input is one frame, as `contract.MEMORY` describes.
    """

    heads: int
    past: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Tokens, look_ahead: int) -> Tokens:
        (batch, steps, cells, channels), past = x.shape, self.past
        normed = LayerNorm(name="norm")(x).astype(self.dtype)
        query, entries = jnp.split(Linear(3 * channels, name="in")(normed), [channels], -1)
        mask: Any = time_bias(steps, past, look_ahead)
        if self.is_mutable_collection(MEMORY) and not self.is_initializing():
            self.put_variable(MEMORY, "entry", entries[0, 0])
            if self.has_variable(MEMORY, "recalled"):
                earlier, known = self.variables[MEMORY]["recalled"]
                entries = jnp.concatenate([earlier[None], entries], 1)
                mask = jnp.where(jnp.append(known, True), 0, _HIDDEN)[None]
        ahead = np.arange(entries.shape[1]) - np.arange(entries.shape[1])[-steps:, None]
        preference = self.param("preference", nn.initializers.zeros, (2 * past + 1, self.heads))
        bias = preference[past + ahead.clip(-past, past)].transpose(2, 0, 1) + mask

        def by_cell(part: Tokens) -> Float[Array, "batch*cells heads time depth"]:
            part = part.swapaxes(1, 2).reshape(batch * cells, part.shape[1], self.heads, -1)
            return part.swapaxes(1, 2)

        key, value = map(by_cell, jnp.split(entries, 2, -1))
        mixed = ops.attention_weights(by_cell(query), key, bias).astype(self.dtype) @ value
        mixed = mixed.swapaxes(1, 2).reshape(batch, cells, steps, channels).swapaxes(1, 2)
        return Linear(channels, name="out")(mixed)


class CausalBlocks(nn.Module):
    """Each block attends over a frame, then over time, and ends in an MLP."""

    blocks: int
    heads: int
    past: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Tokens, look_ahead: int = 0) -> Tokens:
        shape = x.shape
        frames = x.reshape(-1, *shape[2:])
        for i in range(self.blocks):
            over_time = TimeAttention(self.heads, self.past, self.dtype, name=f"time_{i}")

            def between(y: Array, attend: TimeAttention = over_time) -> Array:
                return y + attend(y.reshape(shape), look_ahead).reshape(y.shape)

            frames = VitBlock(self.heads, 4 * shape[-1], self.dtype, name=f"block_{i}")(
                frames, between=between
            )
        return LayerNorm(name="norm")(frames).reshape(shape)
