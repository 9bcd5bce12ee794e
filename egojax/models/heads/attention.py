"""Min and Corso's head, in which gaze is attention."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from egojax.models.layers import Linear, dropped_out, head_keys
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume

GAZE_SOURCES = ("latent", "recorded", "none")


class AttentionHead(nn.Module):
    """Class logits from tokens that are pooled under a gaze map. It fits any encoder.

    Attributes:
        gaze: Where the map comes from: a `latent` that the gaze head predicts, `recorded` gaze, or
            `none`, which leaves a plain mean of the tokens.
        dropout: Before the classifier.
        focused: Attention starts on the gazed cell, which can count as much as its whole frame.
            In the paper's head it starts flat, and at most doubles a cell.
    """

    classes: int = 106
    gaze: str = "latent"
    dropout: float = 0.5
    focused: bool = False

    def __post_init__(self) -> None:
        if self.gaze not in GAZE_SOURCES:
            raise ValueError(f"gaze is {self.gaze!r}; use one of {GAZE_SOURCES}")
        if not (self.classes >= 1 and 0 <= self.dropout < 1):
            raise ValueError("classes must be at least 1, and dropout at least 0 and below 1")
        super().__post_init__()

    def __call__(
        self,
        tokens: Volume,
        gaze: Float[Array, "batch *cells"] | None = None,
        clip_keys: Key[Array, "batch"] | None = None,
    ) -> Float[Array, "batch classes"]:
        axes: Any = {"params": None, "intermediates": 0}
        each = nn.vmap(type(self).classify, variable_axes=axes, split_rngs={"params": False})
        return each(self, tokens, gaze, None if clip_keys is None else head_keys(clip_keys))

    @nn.compact
    def classify(
        self,
        features: Float[Array, "steps height width channels"],
        gaze: Float[Array, "*cells"] | None,
        dropout_key: Key[Array, ""] | None = None,
    ) -> Float[Array, "classes"]:
        """Returns one clip's logits, so that an estimator can try many maps on its features."""
        cells = at_least_float32(features).reshape(-1, features.shape[-1])
        weights = jnp.ones(len(cells), cells.dtype)
        if gaze is not None:  # The soft attention map, added to the residual's 1.
            flat = gaze.reshape(-1).astype(cells.dtype)
            peaks = flat.reshape(len(features), -1)
            if self.gaze == "recorded":  # That map is spread, where a latent is one-hot.
                peaks /= jnp.maximum(peaks.max(1, keepdims=True), 1e-6)
            prior, gain = (6 * (2 * peaks.ravel() - 1), peaks.shape[1]) if self.focused else (0, 1)
            attention = nn.sigmoid(Linear(len(cells), name="attention")(flat) + prior)
            self.sow("intermediates", "soft_attention", attention)
            weights += gain * attention
        classifier, weights = Linear(self.classes, name="classifier"), weights / len(cells)
        if dropout_key is not None:
            return classifier(dropped_out(weights @ cells, self.dropout, dropout_key))
        # With the classifier first, all of a clip's realizations share the product with its cells.
        bias = classifier(jnp.zeros_like(cells[0]))
        return weights @ (classifier(cells) - bias) + bias


def chosen_cells(
    logits: Float[Array, "batch steps height width"], key: Key[Array, ""] | None = None
) -> Float[Array, "batch steps cells"]:
    """One-hot: a sample of the latent, or with no key its most likely cells."""
    flat = logits.reshape(*logits.shape[:2], -1)
    return nn.one_hot(
        flat.argmax(-1) if key is None else jax.random.categorical(key, flat), flat.shape[-1]
    )
