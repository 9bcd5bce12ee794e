"""The block of a plain vision transformer (Dosovitskiy et al., 2021)."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import flax.linen as nn

from egojax import ops
from egojax.models.layers import LayerNorm, Linear

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    Sequence = Float[Array, "batch tokens channels"]


class VitBlock(nn.Module):
    """Attention, then an MLP, each with a learned scale for its channels.

    Attributes:
        dtype: Of the two branches. The sum that they are added to keeps its own.
    """

    heads: int
    hidden: int
    dtype: Any

    @nn.compact
    def __call__(
        self, x: Sequence, between: Callable[[Sequence], Sequence] = lambda x: x
    ) -> Sequence:
        """`between` is applied after the attention and before the MLP."""
        batch, tokens, channels = x.shape

        def scale(name: str) -> Float[Array, "channels"]:
            return self.param(name, nn.initializers.ones, (channels,))

        normed = LayerNorm(name="attention_norm")(x).astype(self.dtype)
        joined = Linear(3 * channels, name="attention_in")(normed)
        by_head = joined.reshape(batch, tokens, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        mixed = ops.attention(*by_head, None).swapaxes(1, 2).reshape(x.shape)
        x = between(x + scale("attention_scale") * Linear(channels, name="attention_out")(mixed))
        normed = LayerNorm(name="mlp_norm")(x).astype(self.dtype)
        hidden = ops.gelu(Linear(self.hidden, name="mlp_in")(normed))
        return x + scale("mlp_scale") * Linear(channels, name="mlp_out")(hidden)
