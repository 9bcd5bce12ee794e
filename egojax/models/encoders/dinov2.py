"""DINOv2 (Oquab et al., 2023), with or without registers (Darcet et al., 2024)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax.numpy as jnp

from egojax import ops
from egojax.models.contract import Encoded
from egojax.models.encoders.base import Encoder, require_hub_settings
from egojax.models.encoders.vit import VitBlock, block_rules
from egojax.models.initializers import small_normal
from egojax.models.layers import LayerNorm, Linear, recomputed
from egojax.models.weight_tables import SAME, Conversion, WeightTable, by_rules, norm_rules
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.ops.resampling import Volume

_PATCHES = Conversion(lambda array: array.transpose(2, 3, 1, 0).reshape(-1, len(array)))
_ROWS = Conversion(lambda array: array[0])
_BLOCK, _LAYER = r"encoder/block_(\d+)", r"encoder.layer.\1"
_PROJECTIONS = [f"attention.attention.{role}" for role in ("query", "key", "value")]
_RULES = [
    ("encoder/patch_embedding/kernel", "embeddings.patch_embeddings.projection.weight", _PATCHES),
    ("encoder/patch_embedding/bias", "embeddings.patch_embeddings.projection.bias", SAME),
    ("encoder/class_token", "embeddings.cls_token", _ROWS),
    ("encoder/registers", "embeddings.register_tokens", _ROWS),
    ("encoder/positions", "embeddings.position_embeddings", _ROWS),
    *norm_rules("encoder/norm", "layernorm"),
    *block_rules(_BLOCK, _LAYER, "norm{}", _PROJECTIONS, "attention.output.dense"),
    (f"{_BLOCK}/attention_scale", f"{_LAYER}.layer_scale1.lambda1", SAME),
    (f"{_BLOCK}/mlp_scale", f"{_LAYER}.layer_scale2.lambda1", SAME),
]
_HUB_FIELDS = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "mlp_ratio": "mlp_ratio",
    "patch": "patch_size",
    "pretrained_size": "image_size",
}
_ASSUMED = {"use_swiglu_ffn": False, "hidden_act": "gelu", "qkv_bias": True, "layer_norm_eps": 1e-6}


class Dinov2(Encoder):
    """Encodes each frame alone, at any size. The defaults are DINOv2-S with registers.

    It returns the patch tokens after the last norm, and as `leading` each frame's class token.
    Pixels past the last whole patch are not seen.

    Attributes:
        width: Channels of a token.
        depth: The number of blocks.
        heads: Attention heads of a block.
        mlp_ratio: The width of a block's MLP, in widths of a token.
        patch: A patch's side, in pixels.
        pretrained_size: The side of the images that the table of positions was made for.
        registers: Tokens that stand for no patch. With any, that table is resized with
            antialiasing, as their authors do.
    """

    pixel_mean, pixel_deviation = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    resize_filter = "bicubic"
    per_frame = large_products = True
    weights = WeightTable(by_rules(*_RULES), dropped=r"embeddings\.mask_token")
    hub_types = ("dinov2", "dinov2_with_registers")
    width: int = 384
    depth: int = 12
    heads: int = 6
    mlp_ratio: int = 4
    patch: int = 14
    pretrained_size: int = 518
    registers: int = 4
    remat: bool = False

    def __post_init__(self) -> None:
        sizes = self.width, self.depth, self.heads, self.mlp_ratio, self.patch, self.registers + 1
        if min(sizes) < 1 or self.width % self.heads or self.pretrained_size < self.patch:
            raise ValueError("DINOv2's sizes must be positive, and heads must divide width")
        super().__post_init__()

    @classmethod
    def settings_from_hub(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        require_hub_settings(config, _ASSUMED)
        settings = {ours: int(config[theirs]) for ours, theirs in _HUB_FIELDS.items()}
        return settings | {"registers": int(config.get("num_register_tokens", 0))}

    @nn.nowrap
    def grid(self, frames: int, size: int) -> tuple[int, int]:
        if size % self.patch:  # Heads take the grid to cover the whole picture.
            raise ValueError(f"input.size is {size}; DINOv2 needs a multiple of {self.patch}")
        return frames, size // self.patch

    @nn.compact
    def __call__(self, rgb: Volume) -> Encoded:
        batch, time, height, width, _ = rgb.shape
        patch, frames = self.patch, batch * time
        rows, columns = height // patch, width // patch
        cut = rgb[:, :, : rows * patch, : columns * patch]
        patches = cut.reshape(frames, rows, patch, columns, -1).swapaxes(2, 3)
        embed = Linear(self.width, name="patch_embedding")
        x = at_least_float32(embed(patches.reshape(frames, rows * columns, -1)))

        class_position, positions = self._positions(rows, columns)
        leading = self.param("class_token", small_normal, (1, self.width)) + class_position
        if self.registers:
            registers = self.param("registers", small_normal, (self.registers, self.width))
            leading = jnp.concatenate([leading, registers])
        x = jnp.concatenate([jnp.tile(leading, (frames, 1, 1)), x + positions], 1)
        for i in range(self.depth):
            block = recomputed(VitBlock, self.remat)
            x = block(self.heads, self.mlp_ratio * self.width, rgb.dtype, name=f"block_{i}")(x)
        x = LayerNorm(name="norm")(x).astype(rgb.dtype)
        tokens = x[:, len(leading) :].reshape(batch, time, rows, columns, -1)
        return Encoded(tokens, x[:, 0].reshape(batch, time, -1))

    def _positions(
        self, rows: int, columns: int
    ) -> tuple[Float[Array, "1 channels"], Float[Array, "patches channels"]]:
        side = self.pretrained_size // self.patch
        table = self.param("positions", small_normal, (1 + side**2, self.width))
        grid = table[1:].reshape(side, side, -1)
        resized = ops.resize_bicubic(grid, (rows, columns), antialias=self.registers > 0)
        return table[:1], resized.reshape(rows * columns, -1)
