"""A small gaze network for a frozen encoder, which gives the logits of the latent itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from egojax import ops
from egojax.models.layers import LayerNorm, Linear
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.ops.resampling import Volume


class GazeMatcher(nn.Module):
    """Scores each cell by itself, and by how well it matches a summary of the whole clip.

    Attributes:
        width: The channels that tokens are reduced to.
    """

    draws_heatmaps: ClassVar[bool] = False
    width: int = 32

    def __post_init__(self) -> None:
        if self.width < 1:
            raise ValueError("the gaze head's width must be positive")
        super().__post_init__()

    @nn.compact
    def __call__(self, tokens: Volume) -> Float[Array, "batch steps height width"]:
        x = Linear(self.width, name="embedding")(at_least_float32(tokens))
        x -= x.mean((1, 2, 3), keepdims=True)
        # One token of V-JEPA 2 says little about its own place, so time and neighbours help it.
        x += self.param("steadiness", nn.initializers.constant(2), ()) * x.mean(1, keepdims=True)
        x = Linear(self.width, name="conv")(_neighbourhoods(ops.gelu(LayerNorm(name="norm_1")(x))))
        x = ops.gelu(LayerNorm(name="norm_2")(x)).reshape(len(x), -1, self.width)
        summary = (jax.nn.softmax(Linear(1, name="pool")(x), 1) * x).sum(1, keepdims=True)
        matches = (Linear(self.width, name="query")(summary) * x).sum(-1)
        return (Linear(1, name="logits")(x)[..., 0] + matches).reshape(tokens.shape[:-1])


def _neighbourhoods(x: Volume) -> Volume:
    """Each cell's 3 x 3, as channels. A convolution would be slow under a `vmap` over seeds."""
    rows, columns = x.shape[2:4]
    padded = jnp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    shifts = [padded[:, :, i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
    return jnp.concatenate(shifts, -1)
