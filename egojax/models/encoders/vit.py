"""The block of a plain vision transformer (Dosovitskiy et al., 2021), and its weights' names."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import flax.linen as nn

from egojax import ops
from egojax.models.layers import LayerNorm, Linear
from egojax.models.weight_tables import Rule, linear_rules, norm_rules

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    Sequence = Float[Array, "batch tokens channels"]
    Rotation = Float[Array, "2 tokens depth"]


def block_rules(ours: str, theirs: str, norm: str, inputs: list[str], output: str) -> list[Rule]:
    """Returns a block's rules. Its norms' name has `{}` for their number, 1 or 2."""
    return [
        *norm_rules(f"{ours}/attention_norm", f"{theirs}.{norm.format(1)}"),
        *linear_rules(f"{ours}/attention_in", *(f"{theirs}.{name}" for name in inputs)),
        *linear_rules(f"{ours}/attention_out", f"{theirs}.{output}"),
        *norm_rules(f"{ours}/mlp_norm", f"{theirs}.{norm.format(2)}"),
        *linear_rules(f"{ours}/mlp_in", f"{theirs}.mlp.fc1"),
        *linear_rules(f"{ours}/mlp_out", f"{theirs}.mlp.fc2"),
    ]


def mlp(x: Sequence, hidden: int, dtype: Any) -> Sequence:
    """A norm and two linear maps, which become layers of the module that calls it."""
    normed = LayerNorm(name="mlp_norm")(x).astype(dtype)
    return Linear(x.shape[-1], name="mlp_out")(ops.gelu(Linear(hidden, name="mlp_in")(normed)))


class VitBlock(nn.Module):
    """Attention, then an MLP.

    Attributes:
        dtype: Of the two branches. The sum that they are added to keeps its own.
        scaled: Whether each branch has a learned scale for its channels.
    """

    heads: int
    hidden: int
    dtype: Any
    scaled: bool = True

    @nn.compact
    def __call__(
        self,
        x: Sequence,
        between: Callable[[Sequence], Sequence] = lambda x: x,
        rotation: Rotation | None = None,
    ) -> Sequence:
        """Runs the block.

        Args:
            between: Is applied after the attention and before the MLP.
            rotation: Rotary positions: the factors of each channel of a query or a key, and of the
                other channel in its pair.
        """
        batch, tokens, channels = x.shape

        def scale(name: str, branch: Sequence) -> Sequence:
            if not self.scaled:
                return branch
            return self.param(name, nn.initializers.ones, (channels,)) * branch

        normed = LayerNorm(name="attention_norm")(x).astype(self.dtype)
        joined = Linear(3 * channels, name="attention_in")(normed)
        query, key, value = joined.reshape(batch, tokens, 3, self.heads, -1).transpose(
            2, 0, 3, 1, 4
        )
        if rotation is not None:
            query, key = _rotated(query, rotation), _rotated(key, rotation)
        mixed = ops.attention(query, key, value, None).swapaxes(1, 2).reshape(x.shape)
        x = between(x + scale("attention_scale", Linear(channels, name="attention_out")(mixed)))
        return x + scale("mlp_scale", mlp(x, self.hidden, self.dtype))


def _rotated(x: Float[Array, "*heads tokens depth"], rotation: Rotation) -> Array:
    others = x.reshape(*x.shape[:-1], -1, 2)[..., ::-1].reshape(x.shape)
    return (x * rotation[0] + others * rotation[1]).astype(x.dtype)
