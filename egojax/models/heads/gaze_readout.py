"""The head of `live_gaze`: the centre prior, a readout of each token, and causal blocks."""

from __future__ import annotations

from collections.abc import Mapping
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
        scores = _upsampled(scores)
        down, across = (
            (np.arange(size, dtype=np.float32) / size - mean[axis]) / deviation[axis]
            for size, axis in zip(scores.shape[-2:], (1, 0), strict=True)
        )
        return TEMPERATURE * (scores - 0.5 * (down[:, None] ** 2 + across**2))


def _upsampled(scores: Float[Array, "*frames rows columns"]) -> Float[Array, "*frames h w"]:
    for along in (-1, -2):
        weights = ops.cell_weights(scores.shape[along], _UPSAMPLING * scores.shape[along])
        scores = (scores.swapaxes(along, -1) @ (weights.T / weights.sum(1))).swapaxes(along, -1)
    return scores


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
        optional: Trains the first readout as if there were no blocks, and those on what it leaves
            unexplained. Validation can then choose it alone.
    """

    dropout: float = 0.5
    blocks: int = 0
    width: int = 384
    heads: int = 6
    past: int = 7
    look_ahead: int = 0
    optional: bool = False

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
        training = clip_keys is not None
        if clip_keys is not None:
            keys = head_keys(head_keys(clip_keys))  # An action head draws from the first of these.
            kept = jax.vmap(dropped_out, (None, None, 0))(jnp.ones(channels), self.dropout, keys)
            x *= kept[:, None, None, None]

        def read(name: str, x: Array) -> Array:
            kernel = self.param(name, nn.initializers.zeros, (x.shape[-1], 1))
            return (x * (kernel[:, 0] * len(kernel) ** -0.5)).sum(-1)

        per_frame = prior(read("kernel", x))
        if not self.blocks:
            return Outputs(gaze_logits=per_frame)
        cells = x.astype(tokens.dtype).reshape(batch, time, -1, channels)
        cells = at_least_float32(Linear(self.width, name="embedding")(cells))
        blocks = CausalBlocks(self.blocks, self.heads, self.past, tokens.dtype, name="blocks")
        reaches = [0, self.look_ahead] if self.look_ahead and training else [0]
        added = read("blocks_kernel", jnp.stack([blocks(cells, reach) for reach in reaches]))
        added = TEMPERATURE * _upsampled(added.reshape(-1, *tokens.shape[:-1]))
        base = jax.lax.stop_gradient(per_frame) if self.optional else per_frame
        outputs = Outputs(gaze_logits=base + added[0])
        if reaches[1:]:
            outputs["look_ahead_logits"] = base + added[1]
        if self.optional and training:
            outputs["per_frame_logits"] = per_frame
        return outputs


def without_optional_blocks(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns a model's settings as they are if validation drops its blocks."""
    head = settings.get("gaze_head") or {}
    if head.get("name") == "gaze_readout" and head.get("optional"):
        return {**settings, "gaze_head": head | {"blocks": 0}}
    return settings
