"""GLC's encoder as an action recogniser, read from a class token."""

from __future__ import annotations

from typing import TYPE_CHECKING

import flax.linen as nn
import jax

from egojax.models.glc import GlcBase
from egojax.models.layers import Linear, dropped_out, head_keys
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume


class GlcAction(GlcBase):
    """The defaults are the paper's variant. `dropout` comes before the classifier."""

    classes: int = 106
    dropout: float = 0.5
    correlation_drop_path: float = 0.25

    @nn.compact
    def __call__(
        self, rgb: Volume, clip_keys: Key[Array, "batch"] | None = None
    ) -> dict[str, Float[Array, "batch ..."]]:
        """`class_logits` and `features`. The arguments are `Glc`'s."""
        encoded, _ = self.run_encoder(rgb, clip_keys, class_token=True)
        summary = at_least_float32(encoded.leading[:, -1])
        if clip_keys is not None:
            summary = jax.vmap(dropped_out, (0, None, 0))(
                summary, self.dropout, head_keys(clip_keys)
            )
        return {
            "class_logits": Linear(self.classes, name="head")(summary),
            "features": encoded.local,
        }
