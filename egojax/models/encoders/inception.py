"""The layers of Inception-I3D (Carreira and Zisserman, 2017), and one stream of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import flax.linen as nn
import jax
import jax.numpy as jnp

from egojax import ops
from egojax.models.initializers import he_normal
from egojax.models.layers import recomputed

if TYPE_CHECKING:
    from egojax.ops.resampling import Volume

# Channels of: the 1x1 branch; the wide and the narrow 3x3 branch, each before and after its 3x3
# convolution; and the pooled branch.
BLOCKS = {
    "3b": (64, 96, 128, 16, 32, 32),
    "3c": (128, 128, 192, 32, 96, 64),
    "4b": (192, 96, 208, 16, 48, 64),
    "4c": (160, 112, 224, 24, 64, 64),
    "4d": (128, 128, 256, 24, 64, 64),
    "4e": (112, 144, 288, 32, 64, 64),
    "4f": (256, 160, 320, 32, 128, 128),
    "5b": (256, 160, 320, 32, 128, 128),
    "5c": (384, 192, 384, 48, 128, 128),
}
Shared = tuple[float, float, str | None, bool, bool]
_EPSILON = 1e-3
_ONE = (1, 1, 1)


def scaled(channels: int, width: float) -> int:
    return max(round(channels * width), 4)


def max_pool(x: Volume, window: ops.Triple, stride: ops.Triple) -> Volume:
    padding = ops.same_padding(x.shape[1:4], window, stride)
    return ops.max_pool(x, window=window, stride=stride, padding=padding)


class Layer(nn.Module):
    """What all the layers of one network share.

    Attributes:
        width: Scales the number of channels; 1 is the paper's.
        momentum: Of BatchNorm's running statistics, as Flax counts it.
        axis_name: The device axis over which BatchNorm averages.
        train: Whether BatchNorm uses the batch's statistics.
        remat: Whether blocks are recomputed in the backward pass.
    """

    width: float
    momentum: float
    axis_name: str | None
    train: bool
    remat: bool

    @property
    def shared(self) -> Shared:
        return self.width, self.momentum, self.axis_name, self.train, self.remat


class Unit(Layer):
    """A convolution, BatchNorm, ReLU and, if `pooled`, a max-pool that halves height and width."""

    features: int
    window: ops.Triple = _ONE
    stride: ops.Triple = _ONE
    use_bias: bool = False
    pooled: bool = False

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        size = (self.features,)
        kernel = self.param("kernel", he_normal, (*self.window, x.shape[-1], *size))
        offset = self.param("offset", nn.initializers.zeros, size) if self.use_bias else 0
        scale = self.param("scale", nn.initializers.ones, size)
        bias = self.param("bias", nn.initializers.zeros, size)
        mean = self.variable("batch_stats", "mean", jnp.zeros, size)
        variance = self.variable("batch_stats", "var", jnp.ones, size)

        # A rising function commutes with the pool, which then leaves a quarter as much to
        # normalise. Where BatchNorm falls, the kernel takes the sign.
        sign = jnp.where(scale < 0, -1, 1) if self.pooled else 1
        padding = ops.same_padding(x.shape[1:4], self.window, self.stride)
        y = ops.conv3d(x, (kernel * sign).astype(x.dtype), stride=self.stride, padding=padding)
        if self.train and not self.has_variable("frozen", "mean"):
            centre, spread = ops.batch_moments(y, self.axis_name)
            # The batch's mean cancels the convolution's offset, which only the running mean sees.
            mean.value += (1 - self.momentum) * (sign * centre + offset - mean.value)
            variance.value += (1 - self.momentum) * (spread - variance.value)
        else:
            centre, spread = sign * (mean.value - offset), variance.value
        gain = sign * scale * jax.lax.rsqrt(spread + _EPSILON)

        def activate(y: Volume) -> Volume:
            return nn.relu(y * gain + (bias - centre * gain)).astype(x.dtype)

        if not self.pooled:
            return activate(y)
        if self.is_mutable_collection("intermediates"):
            self.sow("intermediates", "unpooled", activate(y))
        return activate(max_pool(y, (1, 3, 3), (1, 2, 2)))


class Inception(Layer):
    block: str

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        channels = [scaled(count, self.width) for count in BLOCKS[self.block]]
        direct, wide_in, wide, narrow_in, narrow, pooled = channels
        # The three 1x1 convolutions of the input are one.
        y = Unit(*self.shared, direct + wide_in + narrow_in, name="pointwise")(x)
        parts = jnp.split(y, [direct, direct + wide_in], -1)
        branches = [
            parts[0],
            Unit(*self.shared, wide, (3, 3, 3), name="wide")(parts[1]),
            Unit(*self.shared, narrow, (3, 3, 3), name="narrow")(parts[2]),
            Unit(*self.shared, pooled, name="pooled")(max_pool(x, (3, 3, 3), _ONE)),
        ]
        return jnp.concatenate(branches, -1)


def inception_stage(shared: Shared, x: Volume, stage: str) -> Volume:
    for block in (name for name in BLOCKS if name.startswith(stage)):
        x = recomputed(Inception, shared[-1])(*shared, block, name=f"mixed_{block}")(x)
    return x


class Stream(Layer):
    @nn.compact
    def __call__(self, x: Volume) -> tuple[Volume, Volume]:
        """The outputs of MaxPool_5a and Mixed_5c, both on a (T/8, H/32, W/32) grid."""
        narrow, wide = scaled(64, self.width), scaled(192, self.width)
        unit = recomputed(Unit, self.remat)
        x = unit(*self.shared, narrow, (7, 7, 7), (2, 2, 2), pooled=True, name="conv_1a")(x)
        x = unit(*self.shared, narrow, name="conv_2b")(x)
        x = unit(*self.shared, wide, (3, 3, 3), pooled=True, name="conv_2c")(x)
        x = inception_stage(self.shared, x, "3")
        x = inception_stage(self.shared, max_pool(x, (3, 3, 3), (2, 2, 2)), "4")
        pooled = max_pool(x, (2, 2, 2), (2, 2, 2))
        return pooled, inception_stage(self.shared, pooled, "5")
