"""The pooling-attention block of MViT (Fan et al., 2021), with GLC's upsampling form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import flax.linen as nn
import flax.struct
import jax.numpy as jnp

from egojax import ops
from egojax.models.initializers import fan_in_uniform, small_normal
from egojax.models.layers import LayerNorm, Linear

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.ops.attention import Bias, Keys, Queries
    from egojax.ops.resampling import Volume

_SKIP_WINDOW = (1, 3, 3)


@flax.struct.dataclass
class Tokens:
    """A grid of local tokens, flattened, behind any tokens that stand for the whole clip."""

    values: Float[Array, "batch tokens channels"]
    grid: tuple[int, ...] = flax.struct.field(pytree_node=False)

    @classmethod
    def join(cls, leading: Float[Array, "batch leading channels"], local: Volume) -> Tokens:
        flat = local.reshape(len(local), -1, local.shape[-1])
        return cls(jnp.concatenate([leading, flat], 1), local.shape[1:4])

    def split(self) -> tuple[Float[Array, "batch leading channels"], Volume]:
        """Its gradient is one concatenation, where two slices' is a sum of padded copies."""
        leading, flat = jnp.split(self.values, [self.values.shape[1] - math.prod(self.grid)], 1)
        return leading, flat.reshape(len(flat), *self.grid, -1)

    @property
    def leading(self) -> Float[Array, "batch leading channels"]:
        return self.split()[0]

    @property
    def local(self) -> Volume:
        return self.split()[1]

    def map_local(self, resample: Callable[[Volume], Volume]) -> Tokens:
        leading, local = self.split()
        return Tokens.join(leading, resample(local))


class Projection(nn.Module):
    """Queries, keys or values: a linear map, then a depthwise resampling that all heads share."""

    heads: int
    stride: ops.Triple | None
    upsample: bool = False

    @nn.compact
    def __call__(
        self, x: Tokens
    ) -> tuple[Float[Array, "batch heads tokens depth"], tuple[int, ...]]:
        batch, _, channels = x.values.shape
        stride, depth = self.stride, channels // self.heads
        if stride and not self.upsample and max(stride) > 3:
            leading, local = x.split()
            local, stride = ops.keep_pooled_cells(local, stride)
            x = Tokens.join(leading, local)
        x = Tokens(Linear(channels, name="linear")(x.values), x.grid)
        if stride is None:
            return x.values.reshape(batch, -1, self.heads, depth).swapaxes(1, 2), x.grid
        kernel = self.param("pool", fan_in_uniform(27), (3, 3, 3, depth))
        kernel = jnp.tile(kernel, self.heads).astype(x.values.dtype)
        convolve = ops.depthwise_conv3d_transpose if self.upsample else ops.depthwise_conv3d
        x = x.map_local(lambda local: convolve(local, kernel, stride=stride))
        by_head = x.values.reshape(batch, -1, self.heads, depth).swapaxes(1, 2)
        return LayerNorm(1e-5, name="norm")(by_head), x.grid


class Attention(nn.Module):
    """Attention, and the linear map that joins its heads."""

    @nn.compact
    def __call__(
        self, query: Queries, key: Keys, value: Keys, bias: Bias
    ) -> Float[Array, "batch queries channels"]:
        batch, heads, keys, depth = value.shape
        queries, channels = query.shape[2], heads * depth
        kernel = self.param("kernel", small_normal, (channels, channels)).astype(value.dtype)
        offset = self.param("bias", nn.initializers.zeros, (channels,)).astype(value.dtype)
        if keys < min(depth, queries):
            # The decoder has thousands of queries and few keys, so mapping the values is cheaper.
            mixed = ops.narrow_attention_weights(query, key, bias)
            kernel = (value @ kernel.reshape(heads, depth, channels)).reshape(batch, -1, channels)
        else:
            mixed = ops.attention(query, key, value, bias)
        return mixed.swapaxes(1, 2).reshape(batch, queries, -1) @ kernel + offset


class Block(nn.Module):
    """Attention between resampled tokens, then an MLP that may change the width."""

    heads: int
    hidden: int
    features: int
    query_stride: ops.Triple | None
    key_stride: ops.Triple
    upsample: bool = False

    @nn.compact
    def __call__(
        self,
        x: Tokens,
        *,
        branch_scales: Float[Array, "2 batch"] | None = None,
        bias: Bias = None,
        readout: Float[Array, "features outputs"] | None = None,
    ) -> Tokens:
        """`branch_scales` is drop-path. `readout` is folded into the last two linear maps."""

        def scaled(branch: Array, which: int) -> Array:
            if branch_scales is None:
                return branch
            return branch * branch_scales[which, :, None, None].astype(branch.dtype)

        channels = x.values.shape[-1]
        normed = Tokens(LayerNorm(name="attention_norm")(x.values), x.grid)
        query, grid = Projection(self.heads, self.query_stride, self.upsample, name="query")(normed)
        key, _ = Projection(self.heads, self.key_stride, name="key")(normed)
        value, _ = Projection(self.heads, self.key_stride, name="value")(normed)
        if self.is_mutable_collection("intermediates"):
            self.sow("intermediates", "attention", ops.attention_weights(query, key, bias))
        mixed = Attention(name="attention_out")(query, key, value, bias)
        y = self._resample_skip(x).values + scaled(mixed, 0)

        normed_y = LayerNorm(name="mlp_norm")(y)
        if self.features != channels:
            y = Linear(self.features, name="skip")(normed_y, readout)
        elif readout is not None:
            y = y @ readout.astype(y.dtype)
        hidden = ops.gelu(Linear(self.hidden, name="mlp_in")(normed_y))
        return Tokens(y + scaled(Linear(self.features, name="mlp_out")(hidden, readout), 1), grid)

    def _resample_skip(self, x: Tokens) -> Tokens:
        stride = self.query_stride
        if stride is None or stride == (1, 1, 1):
            return x
        if self.upsample:
            return x.map_local(lambda local: ops.upsample_linear(local, stride))
        padding = ops.centred_padding(_SKIP_WINDOW)
        return x.map_local(
            lambda local: ops.max_pool(local, window=_SKIP_WINDOW, stride=stride, padding=padding)
        )
