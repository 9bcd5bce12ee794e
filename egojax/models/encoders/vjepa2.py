"""V-JEPA 2 (Assran et al., 2025): a vision transformer over space and time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import numpy as np

from egojax import ops
from egojax.models.encoders.base import Encoder, require_hub_settings
from egojax.models.encoders.vit import VitBlock, block_rules
from egojax.models.initializers import small_normal
from egojax.models.layers import LayerNorm, recomputed
from egojax.models.weight_tables import CONVOLUTION, SAME, WeightTable, by_rules, norm_rules
from egojax.ops.pointwise import at_least_float32
from egojax.ops.windows import largest_divisor

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.ops.resampling import Volume

FRAMES_PER_STEP = 2
_MOST_STEPS, _MOST_CELLS = 4, 8
_PATCHES = "vjepa2.encoder.embeddings.patch_embeddings.proj"
_WEIGHTS = WeightTable(
    by_rules(
        ("encoder/patch_kernel", f"{_PATCHES}.weight", CONVOLUTION),
        ("encoder/patch_bias", f"{_PATCHES}.bias", SAME),
        *norm_rules("encoder/norm", "vjepa2.encoder.layernorm"),
        *block_rules(
            r"encoder/block_(\d+)",
            r"vjepa2.encoder.layer.\1",
            "norm{}",
            [f"attention.{role}" for role in ("query", "key", "value")],
            "attention.proj",
        ),
    ),
    # A file with no classifier lacks the prefix.
    rename=lambda state: {
        "vjepa2." * key.startswith(("encoder.", "predictor.")) + key: array
        for key, array in state.items()
    },
    files=lambda state: {"pytorch_model.bin": state},
    dropped=r"vjepa2\.predictor\..*",
    kept_together=r"(pooler|classifier)\..*|params/(action|gaze)_head/.*",
)
_HUB_FIELDS = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "patch": "patch_size",
}
_ASSUMED = {
    **{"hidden_act": "gelu", "qkv_bias": True, "layer_norm_eps": 1e-6},
    **{"tubelet_size": FRAMES_PER_STEP, "in_chans": 3},
}
_SOMETHING_SOMETHING_CLASSES = 174


class VJepa2(Encoder):
    """Encodes a clip of any size. The defaults are ViT-L.

    Attributes:
        width: Channels of a token.
        depth: The number of blocks.
        heads: Attention heads of a block.
        hidden: The width of a block's MLP.
        patch: A patch's side, in pixels. It is two frames deep.
        pooled: Averages its last tokens over a grid of at most 4 x 8 x 8 cells.
    """

    pixel_mean, pixel_deviation = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    resize_filter = "triangle"
    large_products = True
    weights = _WEIGHTS
    hub_types = ("vjepa2",)
    width: int = 1024
    depth: int = 24
    heads: int = 16
    hidden: int = 4096
    patch: int = 16
    pooled: bool = False
    remat: bool = False

    def __post_init__(self) -> None:
        sizes = self.width, self.depth, self.heads, self.hidden, self.patch
        if min(sizes) < 1 or self.width % (2 * self.heads):
            raise ValueError("V-JEPA 2's sizes must be positive, and 2 x heads must divide width")
        super().__post_init__()

    @classmethod
    def settings_from_hub(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        require_hub_settings(config, _ASSUMED)
        settings = {ours: int(config[theirs]) for ours, theirs in _HUB_FIELDS.items()}
        return settings | {"hidden": int(settings["width"] * config["mlp_ratio"])}

    @classmethod
    def input_from_hub(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """The file holds no spacing of frames. It was pretrained on 4 frames a second.

        Its makers' evaluation takes every fourth frame of Something-Something, which has 12.
        """
        classes, size = len(config.get("id2label", ())), int(config["crop_size"])
        return {
            "frames": int(config["frames_per_clip"]) if classes else 16,
            "frame_stride": 4 if classes == _SOMETHING_SOMETHING_CLASSES else 3,
            **{"fps": 12.0, "size": size, "short_side": size * 256 // 224},
        }

    @property
    def as_published(self) -> bool:
        return not self.pooled

    @nn.nowrap
    def grid(self, frames: int, size: int) -> tuple[int, int]:
        if frames % FRAMES_PER_STEP or size % self.patch:
            raise ValueError(
                f"V-JEPA 2 needs an even number of frames and a size that {self.patch} divides"
            )
        return self._kept(frames // FRAMES_PER_STEP, size // self.patch)[:2]  # type: ignore[return-value]

    @nn.nowrap
    def _kept(self, steps: int, *sides: int) -> tuple[int, ...]:
        if not self.pooled:
            return steps, *sides
        return largest_divisor(steps, _MOST_STEPS), *(
            largest_divisor(n, _MOST_CELLS) for n in sides
        )

    @nn.compact
    def __call__(self, rgb: Volume) -> Volume:
        window = FRAMES_PER_STEP, self.patch, self.patch
        grid = tuple(size // step for size, step in zip(rgb.shape[1:4], window, strict=True))
        kernel = self.param("patch_kernel", small_normal, (*window, 3, self.width))
        patches = _in_cells(rgb, grid).reshape(-1, math.prod(kernel.shape[:4]))
        x = at_least_float32(ops.matmul(patches, kernel.reshape(-1, self.width).astype(rgb.dtype)))
        x = x.reshape(len(rgb), -1, self.width)
        x += self.param("patch_bias", nn.initializers.zeros, (self.width,))
        rotation = _rotation(grid, self.width // self.heads)
        for i in range(self.depth):
            block = recomputed(VitBlock, self.remat)
            x = block(self.heads, self.hidden, rgb.dtype, False, name=f"block_{i}")(
                x, rotation=rotation
            )
        x = LayerNorm(name="norm")(x).reshape(len(rgb), *grid, -1)
        return _in_cells(x, self._kept(*grid)).mean((4, 5, 6)).astype(rgb.dtype)


def _in_cells(x: Volume, grid: tuple[int, ...]) -> Float[Array, "batch T H W t h w channels"]:
    sides = [
        n for size, cells in zip(x.shape[1:4], grid, strict=True) for n in (cells, size // cells)
    ]
    return x.reshape(len(x), *sides, -1).transpose(0, 1, 3, 5, 2, 4, 6, 7)


def _rotation(grid: tuple[int, ...], depth: int) -> Float[np.ndarray, "2 tokens depth"]:
    """Time, row and column each turn a third of the channels.

    The angles are tiled, where a true rotation would give a pair of channels the same one. The
    published weights were trained so.
    """
    pairs = depth // 6
    rates = np.tile(10_000.0 ** -(np.arange(pairs) / pairs), 2)
    angles = (np.indices(grid).reshape(3, -1).T[..., None] * rates).reshape(math.prod(grid), -1)
    angles = np.pad(angles, [(0, 0), (0, depth - 6 * pairs)])
    return np.stack([np.cos(angles), np.sin(angles) * np.resize([-1, 1], depth)], dtype=np.float32)
