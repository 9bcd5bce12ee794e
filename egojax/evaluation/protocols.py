"""The `full` protocol, which scores what `predict` gives a user, on a dataset or on one video."""

from __future__ import annotations

import array
import collections
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.data.camera import Camera
from egojax.data.gaze import GazeTrack
from egojax.data.views import View
from egojax.evaluation.distances import distance_scores
from egojax.evaluation.gaze_metrics import GazeScores, Geometry
from egojax.inference.points import strongest_point
from egojax.inference.prediction import Gaze, GazeStream

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class FullProtocol:
    """Scores each heatmap against gaze anywhere in the frame, and keeps its point's distance."""

    def __init__(self) -> None:
        self.overlaps = GazeScores()
        self._points: dict[str, array.array[float]] = collections.defaultdict(
            lambda: array.array("d")
        )
        self._cameras: dict[str, Camera | None] = {}

    def add(
        self,
        clip: str,
        time: float,
        heatmap: Float[np.ndarray, "64 64"],
        gaze: Float[np.ndarray, "2"],
        view: View,
        camera: Camera | None,
    ) -> None:
        """Scores one frame. `gaze` is in fractions of the frame."""
        low, high, in_view = view.from_frame(np.array([(0, 0), (1, 1), gaze]))
        self.overlaps.add(heatmap, in_view, Geometry(tuple(low), tuple(high)), clip)
        self._points[clip].extend([time, *view.to_frame(strongest_point(heatmap)[0]), *gaze])
        self._cameras[clip] = camera

    def errors(self) -> dict[str, list[list[float]]]:
        """Returns for each clip and frame the time, the distance, and the angle or NaN."""
        errors = {}
        for clip, flat in self._points.items():
            times, predicted, recorded = np.split(np.reshape(flat, (-1, 5)), [1, 3], 1)
            camera, distances = self._cameras[clip], np.hypot(*(predicted - recorded).T)
            degrees = camera.degrees_between(predicted, recorded) if camera else distances * np.nan
            errors[clip] = np.column_stack([times, distances, degrees]).tolist()
        return errors


class VideoScores:
    """The `full` protocol on one video. Call it with each frame's predicted gaze.

    Args:
        seen: Marks the frames that the model was trained on, which are counted and not scored.
    """

    def __init__(
        self,
        stream: GazeStream,
        recorded: GazeTrack,
        seen: Bool[np.ndarray, "frames"],
        camera: Camera | None,
    ) -> None:
        self._position, self._view, self._camera = recorded.position, stream.view, camera
        usable = recorded.scored & recorded.in_frame
        self._scored = usable & ~seen
        self._left_out = {"seen_frames": seen, "unscored_frames": ~usable & ~seen}
        self._pixels = stream.size.width, stream.size.height
        self._protocol, self._distances = FullProtocol(), array.array("d")

    def __call__(self, gaze: Gaze) -> None:
        if gaze.heatmap is not None and self._scored[gaze.frame : gaze.frame + 1].any():
            position = self._position[gaze.frame]
            self._protocol.add("", gaze.time, gaze.heatmap, position, self._view, self._camera)
            self._distances.append(np.hypot(*(position * self._pixels - (gaze.x, gaze.y))))

    def result(self, threshold: float | None) -> dict[str, Any]:
        """Returns the scores. A model with no threshold gets the best one for this video."""
        counts = {name: int(mask.sum()) for name, mask in self._left_out.items()}
        if not self._distances:
            return {"frames": 0, **counts}
        return {
            **self._protocol.overlaps.result(threshold),
            **distance_scores({"": np.array(self._protocol.errors()[""])}),
            "median_distance": float(np.median(self._distances)),
            **counts,
        }
