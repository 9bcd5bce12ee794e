"""GLC's encoder: MViT (Fan et al., 2021), a global token, and the global-local correlation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from egojax.models.contract import Encoded
from egojax.models.encoders import mvit_weights
from egojax.models.encoders.base import Encoder
from egojax.models.encoders.mvit_blocks import Block, Tokens
from egojax.models.initializers import small_normal
from egojax.models.layers import Conv3d, LastLayer, LayerNorm, Linear, recomputed

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume

CORRELATIONS = ("global_local", "self_attention", "none")
PATCH_STRIDE = (2, 4, 4)
STAGES = 4


def suppression_bias(tokens: int) -> Float[np.ndarray, "tokens tokens"]:
    """-S in GLC(Q, K, V) = softmax((QKᵀ - S) / √D) V: a token sees itself and the global token.

    Added after the scaling, as in the released code. Either way the other weights are exactly 0.
    """
    bias = np.full((tokens, tokens), -1e8, np.float32)
    np.fill_diagonal(bias, 0)
    bias[:, 0] = 0
    return bias


class GlobalEmbedding(nn.Module):
    """Condenses the patch embeddings of a whole clip into one token."""

    axis_name: str | None

    @nn.compact
    def __call__(self, x: Volume, train: bool) -> Float[Array, "batch 1 channels"]:
        channels = x.shape[-1]
        for i in range(3):
            x = nn.BatchNorm(
                use_running_average=not train or self.has_variable("frozen", f"norm_{i}"),
                momentum=0.9,
                epsilon=1e-5,
                dtype=x.dtype,
                axis_name=self.axis_name,
                use_fast_variance=False,
                name=f"norm_{i}",
            )(x)
            x = Conv3d(channels, (3, 3, 3), (1, 2, 2), name=f"conv_{i}")(nn.relu(x))
        return Linear(channels, name="linear")(x.reshape(len(x), 1, -1))


class MViT(Encoder):
    """MViT with GLC's global token and correlation block. The defaults are the paper's.

    Its skips are the patch embeddings, and the outputs of the first three stages.

    Attributes:
        width: Channels of the first stage; each later stage doubles it.
        depths: Blocks in each of the four stages.
        heads: Attention heads of the first stage; each later stage doubles it.
        key_stride: Spatial pooling of the first stage's keys; each later stage halves it.
        global_token: Whether to condense the clip into a global token.
        class_token: Whether a class token follows that.
        correlation: The block after the encoder: one of `CORRELATIONS`.
        drop_path: The last encoder block's rate, rising from 0 in the first.
        correlation_drop_path: The correlation block's rate.
        motion_filters: Whether half of a random patch embedding starts out seeing only motion.
        axis_name: The device axis over which BatchNorm averages.
        remat: Whether blocks are recomputed in the backward pass.
    """

    weights = mvit_weights.WEIGHTS
    width: int = 96
    depths: tuple[int, ...] = (1, 2, 11, 2)
    heads: int = 1
    key_stride: int = 8
    global_token: bool = True
    class_token: bool = False
    correlation: str = "global_local"
    drop_path: float = 0.2
    correlation_drop_path: float = 0.4
    motion_filters: bool = False
    axis_name: str | None = None
    remat: bool = False

    def __post_init__(self) -> None:
        if self.correlation not in CORRELATIONS:
            raise ValueError(f"correlation is {self.correlation!r}; use one of {CORRELATIONS}")
        if self.correlation == "global_local" and not self.global_token:
            raise ValueError("correlation='global_local' needs global_token=True")
        if len(self.depths) != STAGES or min(self.depths) < 1:
            raise ValueError(f"depths is {self.depths}; give {STAGES} positive numbers")
        if min(self.width, self.heads, self.key_stride) < 1 or self.width % self.heads:
            raise ValueError("width, heads and key_stride must be positive, and heads divide width")
        if not (0 <= self.drop_path < 1 and 0 <= self.correlation_drop_path < 1):
            raise ValueError("drop-path rates must be at least 0 and below 1")
        super().__post_init__()

    @nn.nowrap
    def grid(self, frames: int, size: int) -> tuple[int, int]:
        if frames % 2 or size % 32:
            raise ValueError("GLC needs an even number of frames and a size that 32 divides")
        return frames // PATCH_STRIDE[0], size // 32

    @nn.compact
    def __call__(self, rgb: Volume, clip_keys: Key[Array, "batch"] | None = None) -> Encoded:
        x = self._embed(rgb, train=clip_keys is not None)
        skips = [x.local]
        scales = iter(self._branch_scales(clip_keys))
        for stage, depth in enumerate(self.depths):
            width, heads = self.width << stage, self.heads << stage
            step = max(self.key_stride >> stage, 1)
            for i in range(depth):
                if self.class_token and (stage, i) == (STAGES - 1, depth - 1):
                    # After this block, no local token reaches the class token.
                    x = x.map_local(LastLayer())
                widens = i == depth - 1 and stage < STAGES - 1
                x = recomputed(Block, self.remat)(
                    heads,
                    hidden=4 * width,
                    features=2 * width if widens else width,
                    query_stride=(1, 2, 2) if stage and not i else None,
                    key_stride=(1, step, step),
                    name=f"block_{sum(self.depths[:stage]) + i}",
                )(x, branch_scales=next(scales))
            skips.append(x.values)
        values = x.values
        if self.correlation != "none":
            bias = suppression_bias(values.shape[1]) if self.correlation == "global_local" else None
            block = Block(heads, 4 * width, width, (1, 1, 1), (1, 1, 1), name="correlation")
            correlated = block(x, branch_scales=next(scales), bias=bias)
            values = jnp.concatenate([values, correlated.values], -1)
        leading, tokens = Tokens(LayerNorm(name="norm")(values), x.grid).split()
        return Encoded(tokens, leading, tuple(skips[:-1]))

    def _embed(self, video: Volume, train: bool) -> Tokens:
        embed = Conv3d(
            self.width, (3, 7, 7), PATCH_STRIDE, self.motion_filters, name="patch_embedding"
        )
        patches = embed(video)
        batch, time, *plane = patches.shape
        in_space = self.param("spatial_position", small_normal, tuple(plane))
        in_time = self.param("temporal_position", small_normal, (time, self.width))
        leading = jnp.zeros((batch, 0, self.width), video.dtype)
        if self.global_token:
            leading = GlobalEmbedding(self.axis_name, name="global_embedding")(patches, train)
        if self.class_token:
            token = sum(
                self.param(n, small_normal, (self.width,))
                for n in ("class_token", "class_position")
            )
            leading = jnp.concatenate(
                [leading, jnp.tile(token, (batch, 1, 1)).astype(video.dtype)], 1
            )
        position = in_time[:, None, None] + in_space
        return Tokens.join(leading, patches + position.astype(video.dtype))

    def _branch_scales(self, clip_keys: Key[Array, "batch"] | None) -> list[Array | None]:
        """Drop-path, drawn from each clip's own key so that its device does not matter."""
        rates = np.append(
            np.linspace(0, self.drop_path, sum(self.depths)), self.correlation_drop_path
        )
        if clip_keys is None:
            return [None] * len(rates)
        draws = jax.vmap(lambda key: jax.random.uniform(key, (len(rates), 2)), out_axes=2)(
            clip_keys
        )
        return [
            (draws[i] >= rate) / (1 - rate) if rate else None
            for i, rate in enumerate(rates.tolist())
        ]
