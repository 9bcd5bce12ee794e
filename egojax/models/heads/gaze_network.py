"""Min and Corso's gaze network, which gives the logits of the latent itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import flax.linen as nn

from egojax.models.contract import Encoded
from egojax.models.encoders.inception import Unit, inception_stage, scaled
from egojax.models.layers import Linear
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume


class GazeNetwork(nn.Module):
    """The logits of q(z | x): a categorical over the grid's cells for each time step.

    Attributes:
        width: Scales the number of channels.
        momentum: Of BatchNorm's running statistics, as Flax counts it.
        reads_skip: Whether it starts from I3D's last max-pool, as in the paper, or from the tokens.
    """

    draws_heatmaps: ClassVar[bool] = False
    width: float = 1.0
    momentum: float = 0.99
    reads_skip: bool = False
    axis_name: str | None = None
    remat: bool = False

    @nn.compact
    def __call__(
        self, tokens: Volume, encoded: Encoded, clip_keys: Key[Array, "batch"] | None = None
    ) -> Float[Array, "batch steps height width"]:
        shared = self.width, self.momentum, self.axis_name, clip_keys is not None, self.remat
        x = inception_stage(shared, encoded.skips[0] if self.reads_skip else tokens, "5")
        for i, channels in enumerate((256, 64), 1):
            features = scaled(channels, self.width)
            x = Unit(*shared, features, (1, 3, 3), use_bias=True, name=f"conv_{i}")(x)
        return Linear(1, name="logits")(at_least_float32(x))[..., 0]
