"""Gaze for every frame of a video, and the action of every window."""

from __future__ import annotations

import collections
import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from egojax.data.flow import Flow
from egojax.data.frames import Frame, FrameSize
from egojax.data.video import Video, frames_from_arrays
from egojax.data.views import fixed_view
from egojax.errors import UserError
from egojax.inference.flow_inputs import window_flow
from egojax.inference.points import strongest_point
from egojax.inference.windows import Window, cut_windows, ending_with_the_video, heatmap_per_frame
from egojax.system.devices import clips_per_device, in_batches
from egojax.tasks.build import build
from egojax.tasks.spec import FRAMINGS, ModelSpec, Preprocessing
from egojax.tasks.task import Batch

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int

    from egojax.data.frames import Image

FeatureSink = Callable[[np.ndarray, np.ndarray], Any]


class Action(NamedTuple):
    """One window's answer, from `start` to `end` seconds. `ranking` is likeliest first."""

    start: float
    end: float
    name: str
    probability: float
    ranking: Int[np.ndarray, "classes"]
    probabilities: Float[np.ndarray, "classes"]


class Gaze(NamedTuple):
    """One frame's answer. `x` and `y` are in pixels of the upright source.

    From a model that predicts no gaze they are NaN, and `heatmap` is None. From one with a horizon
    they are the gaze that much later than `time`.
    """

    frame: int
    time: float
    x: float
    y: float
    confidence: float
    heatmap: Float[np.ndarray, "64 64"] | None
    action: Action | None = None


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
    actions: list[Action]
    heatmaps: Float[np.ndarray, "frames 64 64"] | None = None
    features: Float[np.ndarray, "steps channels"] | None = None
    feature_times: Float[np.ndarray, "steps"] | None = None


class Framing:
    """Where a model's input lies in frames of one size.

    Attributes:
        region: (left, top, right, bottom): the pixels that the model sees, which heatmaps cover.
    """

    def __init__(self, size: FrameSize, preprocessing: Preprocessing) -> None:
        self.size, self.view = size, fixed_view(size, preprocessing)
        self.region = tuple(self._to_pixels(np.array([[0.0, 0.0], [1.0, 1.0]])).ravel().tolist())

    def _to_pixels(self, points: np.ndarray) -> np.ndarray:
        return self.view.to_frame(points) * (self.size.width, self.size.height)

    def gaze(
        self, frame: int, time: float, heatmap: np.ndarray | None, action: Action | None = None
    ) -> Gaze:
        """Returns a frame's answer, with the heatmap's point in pixels."""
        if heatmap is None:
            return Gaze(frame, time, math.nan, math.nan, math.nan, None, action)
        point, confidence = strongest_point(heatmap)
        x, y = self._to_pixels(point).tolist()
        return Gaze(frame, time, x, y, float(confidence), heatmap, action)


class GazeStream:
    """An iterable of `Gaze`. `Model.predict` explains the arguments.

    Attributes:
        on_start: Is called before the first frame is read.
        on_features: If set, receives each window's feature times and features.
        on_action: If set, receives each window's `Action`.
    """

    def __init__(
        self,
        spec: ModelSpec,
        video: str | os.PathLike[str] | Iterable[Image],
        run: Callable[[Batch], dict[str, Array]] | None = None,
        *,
        fps: float | None = None,
        stride: float | None = None,
        framing: str | None = None,
    ) -> None:
        preprocessing, self._classes = spec.preprocessing, spec.classes
        tile = preprocessing.frames * preprocessing.interval
        if stride is not None and not 0.01 <= stride <= tile:
            raise UserError(f"the stride is {stride} s; give 0.01 to {tile:g}, this model's window")
        if framing not in (None, *FRAMINGS):
            raise UserError(f"framing is {framing!r}; use one of {FRAMINGS}")
        self._frames: Iterable[Frame]
        if isinstance(video, str | os.PathLike):
            if fps is not None and not os.path.isdir(video):  # noqa: PTH112
                raise UserError(f"{video}: a file has its own frame times; leave out fps")
            self._frames = source = Video(video, fps=fps)
            self.size = source.size
        elif fps is None:
            raise UserError("frames given as arrays need their rate; pass fps=")
        else:
            self.size, self._frames = frames_from_arrays(video, fps)
        self.framing = framing or preprocessing.framing
        self._preprocessing = dataclasses.replace(preprocessing, framing=self.framing)
        self._run, self.stride = run, stride or tile
        # The action of a window that is mostly one repeated frame would mean little.
        self._moves_last = not (build(spec).predicts_gaze or preprocessing.flow_side or stride)
        placed = Framing(self.size, self._preprocessing)
        self.view, self.region, self._gaze = placed.view, placed.region, placed.gaze
        self.on_start: Callable[[], Any] = lambda: None
        self.on_features: FeatureSink | None = None
        self.on_action: Callable[[Action], Any] | None = None

    def __iter__(self) -> Iterator[Gaze]:
        for frame, time, heatmap, action in self._each_frame():
            yield self._gaze(frame, time, heatmap if heatmap.size else None, action)

    def _each_frame(self) -> Iterator[tuple[int, float, np.ndarray, Action | None]]:
        self.on_start()
        actions: collections.deque[Action] = collections.deque()
        for frame, (time, maps) in enumerate(heatmap_per_frame(self._predicted_windows(actions))):
            while len(actions) > 1 and actions[1].start <= time:
                if self._moves_last and time <= actions[0].end:
                    break
                actions.popleft()
            yield frame, time, maps, actions[0] if actions else None

    def _report_features(self, times: np.ndarray, outputs: dict[str, np.ndarray]) -> None:
        if self.on_features:
            if (features := outputs.get("features")) is None:
                raise UserError("this model's outputs have no `features`")
            self.on_features(times[:: len(times) // len(features)], features)

    def _maps(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        """What is blended from a window's frames to all of the video's."""
        return outputs.get("heatmaps", np.empty((self._preprocessing.frames, 0)))

    def _inputs(self) -> Iterator[tuple[Window, Batch]]:
        preprocessing, length = self._preprocessing, self._preprocessing.frames
        flow = Flow.of(preprocessing)

        def load(frame: Frame) -> tuple[float, Image, Any]:
            image = frame.rgb()
            return frame.time, self.view.render(image), flow and flow.grey(image, self.size)

        # Flow needs one more frame, to end its last pair.
        sampling = dataclasses.replace(preprocessing, frames=length + bool(flow))
        timed = ((frame.time, frame) for frame in self._frames)
        windows = cut_windows(timed, load, sampling, self.stride)
        for window in ending_with_the_video(windows) if self._moves_last else windows:
            times, images, greys = map(list, zip(*window.pictures, strict=True))
            window.pictures, inputs = times, {"rgb": np.stack(images[:length])}
            if flow:
                stored = window_flow(flow, times, greys, preprocessing.interval)
                inputs |= flow.render(stored, self.view)
            yield window, inputs

    def _predicted_windows(
        self, actions: collections.deque[Action]
    ) -> Iterator[tuple[Window, np.ndarray]]:
        length = self._preprocessing.frames
        assert self._run
        for window, outputs in in_batches(self._run, self._inputs(), clips_per_device()):
            times = np.array(window.pictures)
            self._report_features(times[:length], outputs)
            if (probabilities := outputs.get("probabilities")) is not None:
                ranking = np.argsort(-probabilities, kind="stable")
                best = self._classes[ranking[0]], float(probabilities[ranking[0]])
                actions.append(
                    Action(float(times[0]), float(times[-1]), *best, ranking, probabilities)
                )
                if self.on_action:
                    self.on_action(actions[-1])
            maps = self._maps(outputs)
            yield window, maps[np.minimum(np.arange(len(times)), length - 1)]

    def collect(self, heatmaps: bool, features: bool) -> Prediction:
        rows, maps, steps = [], [], []
        actions: list[Action] = []
        self.on_action = actions.append
        if features:
            self.on_features = lambda *step: steps.append(step)
        for gaze in self:
            rows.append((gaze.time, gaze.x, gaze.y, gaze.confidence))
            if heatmaps and gaze.heatmap is not None:
                maps.append(gaze.heatmap)
        table = np.array(rows)
        return Prediction(
            time=table[:, 0],
            gaze=table[:, 1:3],
            confidence=table[:, 3],
            region=self.region,
            actions=actions,
            heatmaps=np.stack(maps) if maps else None,
            features=np.concatenate([values for _, values in steps]) if features else None,
            feature_times=np.concatenate([times for times, _ in steps]) if features else None,
        )
