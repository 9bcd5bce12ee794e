"""A small gaze head for a frozen encoder: the centre prior, plus a linear readout of each token."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from egojax import ops
from egojax.models.contract import TEMPERATURE
from egojax.models.heads.dropout import check_dropout
from egojax.models.layers import dropped_out, head_keys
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
    """Has one weight for each channel, all starting at zero, so half a minute can train it.

    Attributes:
        dropout: The share of channels that training hides, from all of a clip's tokens alike.
    """

    dropout: float = 0.5

    def __post_init__(self) -> None:
        check_dropout(self.dropout)
        super().__post_init__()

    @nn.compact
    def __call__(
        self, tokens: Volume, clip_keys: Key[Array, "batch"] | None = None
    ) -> Float[Array, "batch time height width"]:
        channels = tokens.shape[-1]
        kernel = self.param("kernel", nn.initializers.zeros, (channels, 1))[:, 0] * channels**-0.5
        kernels = jnp.tile(kernel, (len(tokens), 1))
        if clip_keys is not None:
            keys = head_keys(head_keys(clip_keys))  # An action head draws from the first of these.
            kernels = jax.vmap(dropped_out, (0, None, 0))(kernels, self.dropout, keys)
        scores = (at_least_float32(tokens) * kernels[:, None, None, None]).sum(-1)
        return CentrePrior(name="prior")(scores)
