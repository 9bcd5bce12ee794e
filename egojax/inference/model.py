"""`egojax.load`, and the model that it returns."""

from __future__ import annotations

import dataclasses
import functools
import os
import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import numpy as np

from egojax.errors import UserError
from egojax.files import digest
from egojax.inference.prediction import GazeStream, Prediction
from egojax.tasks.build import DTYPES, build
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Variables
from egojax.weights.storage import find_model, read_model

if TYPE_CHECKING:
    from jaxtyping import Array, Float, UInt8

    from egojax.data.video import Image


def load(path: str | os.PathLike[str], dtype: str = "float32") -> Model:
    """Loads a run's latest checkpoint, one checkpoint's folder, or an import.

    Args:
        dtype: Of the activations: `float32`, or `bfloat16`, which is faster on accelerators.
    """
    if dtype not in DTYPES:
        raise UserError(f"dtype is {dtype!r}; use one of {DTYPES}")
    return Model(*read_model(find_model(path)), dtype=dtype, name=str(path))


class Model:
    """
    Attributes:
        config: The frozen `ModelSpec` that was saved with the weights.
        variables: Flax's `params` and `batch_stats`.
    """

    def __init__(
        self, config: ModelSpec, variables: Variables, dtype: str = "float32", name: str = "model"
    ) -> None:
        self.config, self.variables = config, jax.device_put(variables)
        self.dtype, self.name = dtype, name
        self.task = build(config, dtype)
        self._predict = jax.jit(self.task.predict)

    @property
    def module(self) -> nn.Module:
        return self.task.module

    def __call__(
        self,
        rgb: UInt8[Array | np.ndarray, "batch time height width 3"],
        flow: Float[Array | np.ndarray, "batch time height width 2"] | None = None,
    ) -> dict[str, Array]:
        """`gaze_logits` and `features` for cropped clips. GLC ignores `flow`."""
        shape = self.config.preprocessing.clip_shape
        if np.shape(rgb)[1:] != shape or getattr(rgb, "dtype", None) != np.uint8:
            raise UserError(
                f"rgb is {getattr(rgb, 'dtype', type(rgb).__name__)} {np.shape(rgb)}; this model "
                f"takes uint8 (batch, {', '.join(map(str, shape))}). For a video, use predict()"
            )
        return self._predict(self.variables, {"rgb": rgb})

    def stream(self, video: str | os.PathLike[str] | Iterable[Image], **options: Any) -> GazeStream:
        """As `predict`, but yields one frame's gaze at a time, in constant memory."""
        self.require_trained()
        return GazeStream(self, self.config.preprocessing, video, **options)

    def predict(
        self,
        video: str | os.PathLike[str] | Iterable[Image],
        *,
        fps: float | None = None,
        stride: float | None = None,
        framing: str | None = None,
        heatmaps: bool = False,
        features: bool = False,
    ) -> Prediction:
        """Gaze for every frame of a video.

        Args:
            video: A path, or uint8 RGB frames of shape (height, width, 3).
            fps: The rate of such frames. A file has its own times.
            stride: Seconds between the starts of windows. By default they tile the video.
            framing: `centre` or `whole`, instead of what the model was trained with.
            heatmaps: Also keep each frame's map.
            features: Also keep the encoder's features.
        """
        stream = self.stream(video, fps=fps, stride=stride, framing=framing)
        return stream.collect(heatmaps=heatmaps, features=features)

    def require_trained(self) -> None:
        if self.config.untrained:
            raise UserError(
                f"{self.name}: only a starting point, with {len(self.config.untrained)} weights "
                "still random; pass it to `egojax train --init`"
            )

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the weights, the spec or the dtype."""
        checksums = [zlib.crc32(np.asarray(leaf).data) for leaf in jax.tree.leaves(self.variables)]
        return digest([dataclasses.asdict(self.config), self.dtype, checksums])
