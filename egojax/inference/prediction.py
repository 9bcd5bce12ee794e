"""Gaze for every frame of a video."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from egojax.data.video import Frame, Video, frames_from_arrays
from egojax.data.views import View, fixed_view
from egojax.errors import UserError
from egojax.inference.points import strongest_point
from egojax.inference.windows import Window, cut_windows, heatmap_per_frame, in_batches
from egojax.tasks.heatmaps import heatmap
from egojax.tasks.spec import FRAMINGS, Preprocessing

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.data.video import Image

FeatureSink = Callable[[np.ndarray, np.ndarray], Any]


class Gaze(NamedTuple):
    """One frame's answer. `x` and `y` are in pixels of the upright source."""

    frame: int
    time: float
    x: float
    y: float
    confidence: float
    heatmap: Float[np.ndarray, "64 64"]


@dataclasses.dataclass(frozen=True)
class Prediction:
    """
    Attributes:
        gaze: (x, y) in pixels of the upright source, from its top-left corner.
        confidence: The heatmap's probability near that point.
        region: (left, top, right, bottom): the pixels that the model saw, which heatmaps cover.
        features: The encoder's, averaged over space, at `feature_times`.
    """

    time: Float[np.ndarray, "frames"]
    gaze: Float[np.ndarray, "frames 2"]
    confidence: Float[np.ndarray, "frames"]
    region: tuple[float, ...]
    heatmaps: Float[np.ndarray, "frames 64 64"] | None = None
    features: Float[np.ndarray, "steps channels"] | None = None
    feature_times: Float[np.ndarray, "steps"] | None = None


def clips_per_device() -> int:
    """One clip fills a CPU; an accelerator needs more."""
    return 1 if jax.default_backend() == "cpu" else 8


@jax.jit
def _summarise(outputs: dict[str, Array]) -> dict[str, Array]:
    features = outputs["features"].mean((2, 3), dtype=jnp.float32)
    return {"heatmaps": heatmap(outputs["gaze_logits"]), "features": features}


class GazeStream:
    """An iterable of `Gaze`. `Model.predict` explains the arguments.

    Attributes:
        on_features: If set, receives each window's feature times and features.
    """

    def __init__(
        self,
        model: Callable[[np.ndarray], dict[str, Array]],
        preprocessing: Preprocessing,
        video: str | os.PathLike[str] | Iterable[Image],
        *,
        fps: float | None = None,
        stride: float | None = None,
        framing: str | None = None,
    ) -> None:
        tile = preprocessing.frames * preprocessing.interval
        if stride is not None and not 0.01 <= stride <= tile:
            raise UserError(f"the stride is {stride} s; give 0.01 to {tile:g}, this model's window")
        if framing not in (None, *FRAMINGS):
            raise UserError(f"framing is {framing!r}; use one of {FRAMINGS}")
        self._frames: Iterable[Frame]
        if isinstance(video, str | os.PathLike):
            if fps is not None:
                raise UserError(f"{video}: a file has its own frame times; leave out fps")
            self._frames = source = Video(video)
            self.size = source.size
        elif fps is None:
            raise UserError("frames given as arrays need their rate; pass fps=")
        else:
            self.size, self._frames = frames_from_arrays(video, fps)
        self.framing = framing or preprocessing.framing
        self._preprocessing = dataclasses.replace(preprocessing, framing=self.framing)
        self._model, self.stride = model, stride or tile
        self._view: View = fixed_view(self.size, self._preprocessing)
        self.region = tuple(self._to_pixels(np.array([[0.0, 0.0], [1.0, 1.0]])).ravel().tolist())
        self.on_features: FeatureSink | None = None

    def _to_pixels(self, points: np.ndarray) -> np.ndarray:
        return self._view.to_frame(points) * (self.size.width, self.size.height)

    def __iter__(self) -> Iterator[Gaze]:
        for frame, (time, frame_map) in enumerate(heatmap_per_frame(self._predicted_windows())):
            point, confidence = strongest_point(frame_map)
            x, y = self._to_pixels(point).tolist()
            yield Gaze(frame, time, x, y, confidence, frame_map)

    def _predicted_windows(self) -> Iterator[tuple[Window, np.ndarray]]:
        def load(frame: Frame) -> tuple[float, Image]:
            return frame.time, self._view.render(frame.rgb())

        timed = ((frame.time, frame) for frame in self._frames)
        windows = cut_windows(timed, load, self._preprocessing, self.stride)
        clips = ((window, np.stack([image for _, image in window.pictures])) for window in windows)
        answers = in_batches(lambda rgb: _summarise(self._model(rgb)), clips, clips_per_device())
        for window, outputs in answers:
            if self.on_features:
                times = np.array([time for time, _ in window.pictures])
                features = outputs["features"]
                self.on_features(times[:: len(times) // len(features)], features)
            yield window, outputs["heatmaps"]

    def collect(self, heatmaps: bool, features: bool) -> Prediction:
        rows, maps, steps = [], [], []
        if features:
            self.on_features = lambda *step: steps.append(step)
        for gaze in self:
            rows.append((gaze.time, gaze.x, gaze.y, gaze.confidence))
            if heatmaps:
                maps.append(gaze.heatmap)
        table = np.array(rows)
        return Prediction(
            time=table[:, 0],
            gaze=table[:, 1:3],
            confidence=table[:, 3],
            region=self.region,
            heatmaps=np.stack(maps) if heatmaps else None,
            features=np.concatenate([values for _, values in steps]) if features else None,
            feature_times=np.concatenate([times for times, _ in steps]) if features else None,
        )
