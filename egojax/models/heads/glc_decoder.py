"""GLC's decoder, which gives a heatmap for each frame."""

from __future__ import annotations

from typing import TYPE_CHECKING

import flax.linen as nn

from egojax import ops
from egojax.models.contract import Encoded
from egojax.models.encoders.mvit import STAGES
from egojax.models.encoders.mvit_blocks import Block, Tokens
from egojax.models.initializers import fan_in_uniform
from egojax.models.layers import recomputed

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.ops.resampling import Volume


class GlcDecoder(nn.Module):
    """Four upsampling blocks with skips from the encoder, and a 1 x 1 x 1 classifier.

    It fits only `MViT`, whose `width`, `heads` and `key_stride` it must be given.
    """

    width: int = 96
    heads: int = 1
    key_stride: int = 8
    remat: bool = False

    @nn.compact
    def __call__(self, tokens: Volume, encoded: Encoded) -> Float[Array, "batch time height width"]:
        assert encoded.leading is not None
        x, skips = Tokens.join(encoded.leading, tokens), encoded.skips
        init = fan_in_uniform(self.width)
        readout = self.param("classifier_kernel", init, (self.width, 1))
        offset = self.param("classifier_bias", init, (1,))
        for i, head_factor in enumerate((8, 4, 4, 2)):
            level = STAGES - 1 - i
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
                x = Tokens(x.values + skips[level], x.grid)
        # The classifier is linear, so it can come before the upsampling and the sum.
        stem = ops.upsample_linear(skips[0] @ readout.astype(x.values.dtype), (2, 1, 1))
        return (x.local.astype(offset.dtype) + stem + offset)[..., 0]
