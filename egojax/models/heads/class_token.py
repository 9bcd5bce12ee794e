"""A linear classifier on an encoder's class token."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import flax.linen as nn
import jax

from egojax.models.contract import Encoded
from egojax.models.heads.dropout import check_dropout
from egojax.models.layers import Linear, dropped_out, head_keys
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume


class ClassTokenHead(nn.Module):
    """The head of GLC's action variant. `dropout` comes before the classifier."""

    reads_grid: ClassVar[bool] = False
    classes: int = 106
    dropout: float = 0.5

    def __post_init__(self) -> None:
        check_dropout(self.dropout)
        super().__post_init__()

    @nn.compact
    def __call__(
        self, tokens: Volume, encoded: Encoded, clip_keys: Key[Array, "batch"] | None = None
    ) -> Float[Array, "batch classes"]:
        if encoded.leading is None:
            raise ValueError("the class_token head needs an encoder that has a class token")
        summary = at_least_float32(encoded.leading[:, -1])
        if clip_keys is not None:
            keys = head_keys(clip_keys)
            summary = jax.vmap(dropped_out, (0, None, 0))(summary, self.dropout, keys)
        classifier = Linear(self.classes)
        nn.share_scope(self, classifier)
        return classifier(summary)
