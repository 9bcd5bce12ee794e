"""Actions on V-JEPA 2, read by its attentive pooler or through Min and Corso's gaze attention."""

from __future__ import annotations

from typing import Any

from egojax.models.composition import Composed
from egojax.models.registry import Settings, compose


def vjepa_action(
    encoder: Settings,
    pooler: Settings,
    gaze_head: Settings,
    gaze: str = "none",
    dropout: float = 0.0,
    dtype: Any = "float32",
    remat: bool = False,
    classes: int = 106,
) -> Composed:
    """Returns the model. With any gaze, the encoder's grid is pooled to at most 4 x 8 x 8.

    Args:
        gaze: With `none` the `pooler` reads the tokens. With `recorded` the attention head does,
            and with `latent` it does so under the `gaze_head`.
        dropout: Of the attention head.
    """
    head = {"name": "attentive_pooler", **pooler}
    if gaze != "none":
        encoder = {**encoder, "pooled": True}
        head = {"name": "attention", "gaze": gaze, "dropout": dropout, "focused": True}
    return compose(
        encoder, gaze_head if gaze == "latent" else None, head, dtype, None, remat, classes
    )
