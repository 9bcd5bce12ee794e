"""The head of `live_gaze`: the centre prior, a readout of each token, and causal blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from egojax import ops
from egojax.models.contract import TEMPERATURE, Outputs
from egojax.models.heads.causal_blocks import CausalBlocks
from egojax.models.heads.dropout import check_dropout
from egojax.models.layers import Linear, dropped_out, head_keys
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume

PRIOR_COLLECTION = "centre_prior"
_UPSAMPLING = 4
_TARGET_DEVIATION = 0.05  # Of the Gaussian that training draws around each gaze point.


class CentrePrior(nn.Module):
    """Turns a score for each token into gaze logits, by adding a Gaussian where people look.

    `train` fits the Gaussian to the training gaze before the first step, so a head whose scores
    start at zero starts as the centre prior. Training can then only widen or narrow it.
    """

    @nn.compact
    def __call__(
        self, scores: Float[Array, "batch time rows columns"]
    ) -> Float[Array, "batch time 4*rows 4*columns"]:
        mean, deviation = (
            self.variable(PRIOR_COLLECTION, name, jnp.full, 2, value, jnp.float32).value
            for name, value in (("mean", 0.5), ("deviation", 0.2))
        )
        deviation *= jnp.exp(self.param("log_widening", nn.initializers.zeros, (2,)))
        for axis, along in ((0, -1), (1, -2)):
            size = _UPSAMPLING * scores.shape[along]
            weights = ops.cell_weights(scores.shape[along], size)
            upsampled = scores.swapaxes(along, -1) @ (weights.T / weights.sum(1))
            distance = (np.arange(size, dtype=np.float32) / size - mean[axis]) / deviation[axis]
            scores = (upsampled - 0.5 * distance**2).swapaxes(along, -1)
        return TEMPERATURE * scores


def fitted_prior(collection: Any, gaze: Float[np.ndarray, "frames 2"]) -> Any:
    """Returns the collection with every `CentrePrior` in it fitted to this gaze."""
    fitted = {"mean": gaze.mean(0), "deviation": np.hypot(gaze.std(0), _TARGET_DEVIATION)}
    return jax.tree.map_with_path(lambda path, _: np.float32(fitted[path[-1].key]), collection)


class GazeReadout(nn.Module):
    """Adds up a readout of each token and a readout of the blocks. Both start at zero.

    Attributes:
        dropout: The share of channels that training hides, from all of a clip's tokens alike.
        blocks: With none, it has one weight for each channel, and sees each frame alone.
        width: Channels in the blocks.
        heads: Attention heads of a block.
        past: The earlier steps that a block attends to.
        look_ahead: The later steps that a second pass also attends to, in training only.
    """

    dropout: float = 0.5
    blocks: int = 0
    width: int = 384
    heads: int = 6
    past: int = 7
    look_ahead: int = 0

    def __post_init__(self) -> None:
        check_dropout(self.dropout)
        if min(self.blocks, self.look_ahead) < 0 or min(self.width, self.heads, self.past) < 1:
            raise ValueError(
                "the head's blocks and look_ahead must be at least 0, and its width, heads and "
                "past at least 1"
            )
        if self.width % self.heads:
            raise ValueError("the head's width must be a multiple of its heads")
        super().__post_init__()

    @property
    def remembered_steps(self) -> int:
        return self.past if self.blocks else 0

    @nn.compact
    def __call__(self, tokens: Volume, clip_keys: Key[Array, "batch"] | None = None) -> Outputs:
        batch, time, _, _, channels = tokens.shape
        prior, x = CentrePrior(name="prior"), at_least_float32(tokens)
        if clip_keys is not None:
            keys = head_keys(head_keys(clip_keys))  # An action head draws from the first of these.
            kept = jax.vmap(dropped_out, (None, None, 0))(jnp.ones(channels), self.dropout, keys)
            x *= kept[:, None, None, None]

        def read(name: str, x: Array) -> Array:
            kernel = self.param(name, nn.initializers.zeros, (x.shape[-1], 1))
            return (x * (kernel[:, 0] * len(kernel) ** -0.5)).sum(-1)

        scores = read("kernel", x)
        if not self.blocks:
            return Outputs(gaze_logits=prior(scores))
        cells = x.astype(tokens.dtype).reshape(batch, time, -1, channels)
        cells = at_least_float32(Linear(self.width, name="embedding")(cells))
        blocks = CausalBlocks(self.blocks, self.heads, self.past, tokens.dtype, name="blocks")
        reaches = [0, self.look_ahead] if self.look_ahead and clip_keys is not None else [0]
        passes = jnp.stack([blocks(cells, reach) for reach in reaches])
        added = read("blocks_kernel", passes).reshape(-1, *scores.shape)
        outputs = Outputs(gaze_logits=prior(scores + added[0]))
        if reaches[1:]:
            outputs["look_ahead_logits"] = prior(scores + added[1])
        return outputs
