"""Which frames each protocol scores, and against what.

`paper` is comparable with published figures. `full` measures what `predict` gives a user.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from egojax.data.gaze import GazeTrack
from egojax.data.index import Clip
from egojax.data.video import FrameSize
from egojax.data.views import View, fixed_view
from egojax.errors import UserError
from egojax.evaluation.gaze_metrics import GazeScores, Geometry
from egojax.inference.prediction import Gaze, GazeStream
from egojax.inference.windows import Window, heatmap_per_frame
from egojax.tasks.spec import Preprocessing

if TYPE_CHECKING:
    from jaxtyping import Float

    from egojax.data.dataset import Dataset

PROTOCOLS = ("paper", "full")


class Scored(NamedTuple):
    protocol: str
    heatmap: Float[np.ndarray, "64 64"]
    gaze: Float[np.ndarray, "2"]
    geometry: Geometry


def scored_frames(
    data: Dataset,
    clip: Clip,
    preprocessing: Preprocessing,
    predicted: Iterator[tuple[Window, Float[np.ndarray, "time 64 64"]]],
) -> Iterator[Scored]:
    """`predicted` has the windows that tile the clip. The paper's is the first of them."""
    track, view = data.gaze(clip), fixed_view(clip.size, preprocessing)
    gaze, fixating = view.from_frame(track.position), track.scored

    window, heatmaps = next(predicted)
    for frame, heatmap in zip(window.frames, heatmaps, strict=True):
        if fixating[frame]:
            yield Scored("paper", heatmap, np.clip(gaze[frame], 0, 1), Geometry())

    geometry = _whole_picture(clip.size, view, None)
    every_frame = heatmap_per_frame(itertools.chain([(window, heatmaps)], predicted))
    for (_, heatmap), point, counts in zip(
        every_frame, gaze, fixating & track.in_frame, strict=True
    ):
        if counts:
            yield Scored("full", heatmap, point, geometry)


def _whole_picture(size: FrameSize, view: View, field_of_view: float | None) -> Geometry:
    """Where the field of view is unknown, it is the paper's 60 degrees across the short side."""
    picture = np.array([size.width * size.pixel_aspect, size.height])
    across, degrees = (picture[0], field_of_view) if field_of_view else (picture.min(), 60)
    focal = across / 2 / math.tan(math.radians(degrees / 2))
    low, high = view.from_frame(np.array([[0.0, 0.0], [1.0, 1.0]]))
    return Geometry(tuple(low), tuple(high), tuple(focal / picture * (high - low)))


class VideoScores:
    """The `full` protocol on one video. Call it with each frame's predicted gaze."""

    def __init__(self, stream: GazeStream, recorded: GazeTrack) -> None:
        self._track, self._view = recorded, stream.view
        self._counts = self._track.scored & self._track.in_frame
        self._pixels = stream.size.width, stream.size.height
        self._geometry = _whole_picture(stream.size, stream.view, None)
        self._scores, self._distances = GazeScores(), list[float]()

    def __call__(self, gaze: Gaze) -> None:
        if gaze.heatmap is not None and self._counts[gaze.frame : gaze.frame + 1].any():
            position = self._track.position[gaze.frame]
            self._scores.add(gaze.heatmap, self._view.from_frame(position), self._geometry)
            self._distances.append(math.dist(position * self._pixels, (gaze.x, gaze.y)))

    def result(self, threshold: float | None) -> dict[str, float]:
        """A model with no threshold of its own gets the one that is best for this video."""
        if not self._distances:
            return {"frames": 0}
        distance = float(np.median(self._distances))
        return self._scores.result(threshold) | {"median_distance": distance}


def training_fixations(
    data: Dataset, split: str, preprocessing: Preprocessing
) -> Float[np.ndarray, "frames 2"]:
    """In the coordinates of the model's view."""
    points = []
    for clip in data.clips(split):
        track = data.gaze(clip)
        chosen = track.position[track.scored & track.in_frame]
        points.append(fixed_view(clip.size, preprocessing).from_frame(chosen))
    if not sum(map(len, points)):
        raise UserError(f"{data.folder}: {split} has no fixations; check its gaze files")
    return np.concatenate(points)
