"""I3D as an encoder, on RGB alone or with a second stream for optical flow."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import flax.linen as nn
import jax.numpy as jnp

from egojax.models.contract import Encoded
from egojax.models.encoders import i3d_weights
from egojax.models.encoders.base import Encoder
from egojax.models.encoders.inception import Stream

if TYPE_CHECKING:
    from jaxtyping import Array, Key

    from egojax.ops.resampling import Volume

TIME_STRIDE, SPACE_STRIDE = 8, 32


class I3d(Encoder):
    """The sum of the streams' last layers. Its one skip is the sum of their last max-pools.

    Attributes:
        width: Scales the number of channels.
        momentum: Of BatchNorm's running statistics, as Flax counts it.
    """

    pixel_mean = pixel_deviation = 0.5
    weights = i3d_weights.WEIGHTS
    width: float = 1.0
    momentum: float = 0.99
    axis_name: str | None = None
    remat: bool = False

    def __post_init__(self) -> None:
        if not (0 < self.width <= 8 and 0 <= self.momentum < 1):
            raise ValueError("width must be above 0 and at most 8, and momentum from 0 to below 1")
        super().__post_init__()

    @nn.nowrap
    def grid(self, frames: int, size: int) -> tuple[int, int]:
        if frames % TIME_STRIDE or size % SPACE_STRIDE:
            raise ValueError("I3D needs frames that 8 divides and a size that 32 divides")
        return frames // TIME_STRIDE, size // SPACE_STRIDE

    @nn.compact
    def __call__(
        self, rgb: Volume, flow: Volume | None = None, clip_keys: Key[Array, "batch"] | None = None
    ) -> Encoded:
        shared = self.width, self.momentum, self.axis_name, clip_keys is not None, self.remat
        inputs = {"rgb": rgb} if flow is None else {"rgb": rgb, "flow": flow}
        streams = [Stream(*shared, name=name)(x) for name, x in inputs.items()]
        pooled, tokens = (functools.reduce(jnp.add, parts) for parts in zip(*streams, strict=True))
        return Encoded(tokens, skips=(pooled,))
