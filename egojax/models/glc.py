"""GLC, and the two other models on its encoder.

GLC is by Lai, Liu, Ryan and Rehg, "In the Eye of Transformer" (BMVC 2022). Each function takes
`MViT`'s fields as further settings.
"""

from __future__ import annotations

from typing import Any

from egojax.models.composition import Composed, Parts
from egojax.models.encoders.mvit import MViT, suppression_bias
from egojax.models.heads.attention import AttentionHead
from egojax.models.heads.class_token import ClassTokenHead
from egojax.models.heads.glc_decoder import GlcDecoder

__all__ = ["glc", "glc_action", "joint", "suppression_bias"]


def glc(
    dtype: Any = "float32", axis_name: str | None = None, remat: bool = False, **settings: Any
) -> Composed:
    """Returns the model that predicts a gaze heatmap for each frame of a clip."""
    encoder = MViT(axis_name=axis_name, remat=remat, name="encoder", **settings)
    decoder = GlcDecoder(encoder.width, encoder.heads, encoder.key_stride, remat, name="decoder")
    return Composed(Parts(encoder, decoder), dtype)


def glc_action(
    dtype: Any = "float32",
    axis_name: str | None = None,
    remat: bool = False,
    classes: int = 106,
    dropout: float = 0.5,
    **settings: Any,
) -> Composed:
    """Returns the authors' variant that reads the action from a class token."""
    settings = {
        "class_token": True,
        "correlation_drop_path": 0.25,
        "motion_filters": True,
    } | settings
    encoder = glc(dtype, axis_name, remat, **settings).parts.encoder
    return Composed(Parts(encoder, None, ClassTokenHead(classes, dropout, name="head")), dtype)


def joint(
    dtype: Any = "float32",
    axis_name: str | None = None,
    remat: bool = False,
    classes: int = 106,
    dropout: float = 0.5,
    focused: bool = True,
    **settings: Any,
) -> Composed:
    """Returns GLC with Min and Corso's head, whose gaze latent follows GLC's heatmaps."""
    parts = glc(dtype, axis_name, remat, **{"motion_filters": True} | settings).parts
    head = AttentionHead(classes, "latent", dropout, focused, name="head")
    return Composed(Parts(parts.encoder, parts.gaze_head, head), dtype)
