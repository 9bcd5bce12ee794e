"""Min and Corso, "Integrating Human Gaze into Attention" (WACV 2021): figure 1."""

from __future__ import annotations

from typing import Any

from egojax.models.composition import Composed, Parts
from egojax.models.encoders.i3d import I3d
from egojax.models.heads.attention import AttentionHead
from egojax.models.heads.gaze_network import GazeNetwork


def gaze_attention(
    dtype: Any = "float32",
    axis_name: str | None = None,
    remat: bool = False,
    classes: int = 106,
    gaze: str = "latent",
    dropout: float = 0.7,
    **settings: Any,
) -> Composed:
    """Returns the action recogniser. `I3d` and `AttentionHead` explain the settings."""
    encoder = I3d(axis_name=axis_name, remat=remat, **settings)
    network = GazeNetwork(
        encoder.width, encoder.momentum, True, axis_name, remat, name="gaze_network"
    )
    head = AttentionHead(classes, gaze, dropout, name="head")
    return Composed(Parts(encoder, network if gaze == "latent" else None, head), dtype)
