"""GLC: Lai, Liu, Ryan and Rehg, "In the Eye of Transformer" (BMVC 2022)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from egojax import ops
from egojax.models.encoders.mvit_blocks import Block, Tokens
from egojax.models.initializers import fan_in_uniform, small_normal
from egojax.models.layers import Conv3d, LastLayer, LayerNorm, Linear, recomputed

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume

CORRELATIONS = ("global_local", "self_attention", "none")
PATCH_STRIDE = (2, 4, 4)
TEMPERATURE = 2.0
_STAGES = 4


def log_heatmap(logits: Float[Array, "*frames h w"]) -> Float[Array, "*frames h w"]:
    return jax.nn.log_softmax(logits / TEMPERATURE, axis=(-2, -1))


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


class Encoder(nn.Module):
    """MViT with a global token, then the correlation block. `GlcBase` explains the fields."""

    width: int
    depths: tuple[int, ...]
    heads: int
    key_stride: int
    global_token: bool
    class_token: bool
    correlation: str
    drop_path: float
    correlation_drop_path: float
    axis_name: str | None
    remat: bool

    @nn.compact
    def __call__(
        self, video: Volume, clip_keys: Key[Array, "batch"] | None
    ) -> tuple[Tokens, list[Tokens]]:
        """The final tokens, and for the decoder the embedding and the first three stages."""
        x = self._embed(video, train=clip_keys is not None)
        skips = [x]
        scales = iter(self._branch_scales(clip_keys))
        for stage, depth in enumerate(self.depths):
            width, heads = self.width << stage, self.heads << stage
            step = max(self.key_stride >> stage, 1)
            for i in range(depth):
                if self.class_token and (stage, i) == (_STAGES - 1, depth - 1):
                    # After this block, no local token reaches the class token.
                    x = x.map_local(LastLayer())
                widens = i == depth - 1 and stage < _STAGES - 1
                x = recomputed(Block, self.remat)(
                    heads,
                    hidden=4 * width,
                    features=2 * width if widens else width,
                    query_stride=(1, 2, 2) if stage and not i else None,
                    key_stride=(1, step, step),
                    name=f"block_{sum(self.depths[:stage]) + i}",
                )(x, branch_scales=next(scales))
            skips.append(x)
        values = x.values
        if self.correlation != "none":
            bias = suppression_bias(values.shape[1]) if self.correlation == "global_local" else None
            block = Block(heads, 4 * width, width, (1, 1, 1), (1, 1, 1), name="correlation")
            correlated = block(x, branch_scales=next(scales), bias=bias)
            values = jnp.concatenate([values, correlated.values], -1)
        return Tokens(LayerNorm(name="norm")(values), x.grid), skips[:-1]

    def _embed(self, video: Volume, train: bool) -> Tokens:
        patches = Conv3d(self.width, (3, 7, 7), PATCH_STRIDE, name="patch_embedding")(video)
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


class Decoder(nn.Module):
    """Four upsampling blocks with skips from the encoder, and a 1 x 1 x 1 classifier."""

    width: int
    heads: int
    key_stride: int
    remat: bool

    @nn.compact
    def __call__(self, x: Tokens, skips: list[Tokens]) -> Float[Array, "batch time height width"]:
        init = fan_in_uniform(self.width)
        readout = self.param("classifier_kernel", init, (self.width, 1))
        offset = self.param("classifier_bias", init, (1,))
        for i, head_factor in enumerate((8, 4, 4, 2)):
            level = _STAGES - 1 - i
            features, step = self.width << level, max(2 * self.key_stride >> level, 1)
            x = recomputed(Block, self.remat)(
                self.heads * head_factor,
                hidden=4 * features,
                features=features,
                query_stride=(1, 2, 2) if level else (2, 1, 1),
                key_stride=(1, step, step),
                upsample=True,
                name=f"block_{i}",
            )(x, readout=None if level else readout)
            if level:
                x = Tokens(x.values + skips[level].values, x.grid)
        # The classifier is linear, so it can come before the upsampling and the sum.
        stem = ops.upsample_linear(skips[0].local @ readout.astype(x.values.dtype), (2, 1, 1))
        return (x.local.astype(offset.dtype) + stem + offset)[..., 0]


class GlcBase(nn.Module):
    """What the models on GLC's encoder share. The defaults are the paper's.

    Attributes:
        width: Channels of the first stage; each later stage doubles it.
        depths: Blocks in each of the four stages.
        heads: Attention heads of the first stage; each later stage doubles it.
        key_stride: Spatial pooling of the first stage's keys; each later stage halves it.
        global_token: Whether to condense the clip into a global token.
        correlation: The block after the encoder: one of `CORRELATIONS`.
        drop_path: The last encoder block's rate, rising from 0 in the first.
        correlation_drop_path: The correlation block's rate.
        dtype: Of the activations. Parameters stay float32.
        axis_name: The device axis over which BatchNorm averages.
        remat: Whether blocks are recomputed in the backward pass.
    """

    width: int = 96
    depths: tuple[int, ...] = (1, 2, 11, 2)
    heads: int = 1
    key_stride: int = 8
    global_token: bool = True
    correlation: str = "global_local"
    drop_path: float = 0.2
    correlation_drop_path: float = 0.4
    dtype: Any = jnp.float32
    axis_name: str | None = None
    remat: bool = False

    def __post_init__(self) -> None:
        if self.correlation not in CORRELATIONS:
            raise ValueError(f"correlation is {self.correlation!r}; use one of {CORRELATIONS}")
        if self.correlation == "global_local" and not self.global_token:
            raise ValueError("correlation='global_local' needs global_token=True")
        if len(self.depths) != _STAGES or min(self.depths) < 1:
            raise ValueError(f"depths is {self.depths}; give {_STAGES} positive numbers")
        if min(self.width, self.heads, self.key_stride) < 1 or self.width % self.heads:
            raise ValueError("width, heads and key_stride must be positive, and heads divide width")
        if not (0 <= self.drop_path < 1 and 0 <= self.correlation_drop_path < 1):
            raise ValueError("drop-path rates must be at least 0 and below 1")
        if not 0 <= getattr(self, "dropout", 0) < 1:
            raise ValueError("dropout must be at least 0 and below 1")
        super().__post_init__()

    @staticmethod
    def check_input(clip_shape: tuple[int, ...]) -> None:
        time, height, width, _ = clip_shape
        if time % 2 or height % 32 or width % 32:
            raise ValueError("GLC needs an even number of frames and a size that 32 divides")

    @nn.nowrap
    def run_encoder(
        self, rgb: Volume, clip_keys: Key[Array, "batch"] | None, class_token: bool = False
    ) -> tuple[Tokens, list[Tokens]]:
        self.check_input(rgb.shape[1:])
        return Encoder(
            self.width,
            self.depths,
            self.heads,
            self.key_stride,
            self.global_token,
            class_token,
            self.correlation,
            self.drop_path,
            self.correlation_drop_path,
            self.axis_name,
            self.remat,
            name="encoder",
        )(rgb.astype(self.dtype), clip_keys)

    @nn.nowrap
    def estimate_gaze(self, rgb: Volume, clip_keys: Key[Array, "batch"] | None) -> dict[str, Array]:
        encoded, skips = self.run_encoder(rgb, clip_keys)
        decoder = Decoder(self.width, self.heads, self.key_stride, self.remat, name="decoder")
        return {"gaze_logits": decoder(encoded, skips), "features": encoded.local}


class Glc(GlcBase):
    """A gaze heatmap for each frame of a clip."""

    @nn.compact
    def __call__(
        self, rgb: Volume, clip_keys: Key[Array, "batch"] | None = None
    ) -> dict[str, Float[Array, "batch ..."]]:
        """`gaze_logits` (B, T, H/4, W/4) and `features` (B, T/2, H/32, W/32, C).

        `rgb` is normalised. `clip_keys` selects training: drop-path, and batch statistics.
        """
        return self.estimate_gaze(rgb, clip_keys)
