"""What an encoder declares about itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn

from egojax.models.weight_tables import WeightTable


class Encoder(nn.Module):
    """Turns frames into a grid of tokens.

    `__call__` takes `rgb`, and if it names them `flow` and `clip_keys`, as a whole model does. It
    returns the tokens, or an `Encoded`.

    Attributes:
        pixel_mean: Of its pretraining images in 0..1: one number, or one for each channel.
        pixel_deviation: Their standard deviation, likewise.
        resize_filter: `bilinear`, with no antialiasing, or `triangle` or `bicubic`, with it.
        per_frame: Whether each frame's tokens depend on that frame alone.
        large_products: Whether its time goes into large matrix products, as a plain transformer's
            does. That chooses the CPU's library for them.
        weights: Where its pretrained weights lie in their authors' files.
        hub_types: The values of `model_type` in a Hugging Face `config.json` that it can load.
    """

    pixel_mean: ClassVar[float | tuple[float, ...]] = 0.45
    pixel_deviation: ClassVar[float | tuple[float, ...]] = 0.225
    resize_filter: ClassVar[str] = "bilinear"
    per_frame: ClassVar[bool] = False
    large_products: ClassVar[bool] = False
    weights: ClassVar[WeightTable] = WeightTable()
    hub_types: ClassVar[tuple[str, ...]] = ()

    @property
    def as_published(self) -> bool:
        """Whether its authors' code gives the same tokens from its weights."""
        return True

    @nn.nowrap
    def grid(self, frames: int, size: int) -> tuple[int, int] | None:
        """Returns its tokens' steps and cells a side, or raises `ValueError` for such a clip.

        The gaze latent needs them. Other heads work with an encoder that returns None.
        """
        return None

    @classmethod
    def pixel_settings(cls) -> dict[str, Any]:
        """Returns what it declares about its input, as fields of `Preprocessing`."""
        return {k: getattr(cls, k) for k in ("pixel_mean", "pixel_deviation", "resize_filter")}

    @classmethod
    def settings_from_hub(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """Returns its fields for such a `config.json`, or raises `ValueError`."""
        return {}

    @classmethod
    def input_from_hub(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the fields of `Preprocessing` for such a model, apart from `pixel_settings`."""
        return {"frames": 1, "frame_stride": 1, "size": 224, "framing": "whole"}


def require_hub_settings(config: Mapping[str, Any], assumed: Mapping[str, Any]) -> None:
    """Raises `ValueError` if a `config.json` asks for another form than the one that is built."""
    for name, value in assumed.items():
        if config.get(name, value) != value:
            raise ValueError(f"{name} is {config[name]!r}, and egojax's encoder has {value!r}")
