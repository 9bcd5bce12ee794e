"""Gaze for each frame as it arrives, from a model that needs no later ones."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from egojax.data.frames import FrameSize
from egojax.errors import UserError
from egojax.inference.memory import with_matrices_in
from egojax.inference.prediction import Action, Framing, Gaze, GazeStream
from egojax.tasks.task import Batch

if TYPE_CHECKING:
    from egojax.data.frames import Image
    from egojax.inference.model import Model

_LONGEST_PAUSE = 1e6  # Seconds. Everything is forgotten long before, and float32 holds it.


class Follower:
    """Runs a model on one video's frames in turn, and keeps what it remembers of them."""

    def __init__(self, model: Model) -> None:
        self._advance = model.advance
        self._variables = with_matrices_in(model.dtype, model.variables)
        self._state, self.time = model.empty_state(), -math.inf

    def __call__(self, frame: Batch, time: float) -> dict[str, np.ndarray]:
        """Takes `rgb` or `encoded` with a time axis of one, and returns `Model.summary`."""
        elapsed = np.float32(min(time - self.time, _LONGEST_PAUSE))
        batch = jax.tree.map(lambda part: part[None], frame)
        summary, self._state = self._advance(self._variables, self._state, batch, elapsed)
        self.time = time
        return {name: np.asarray(part)[0] for name, part in summary.items()}


class LivePredictor:
    """What `Model.live` returns. It belongs to one camera, and to one thread at a time.

    Attributes:
        framing: Where the model's input lies in the frames. The first frame decides it.
    """

    def __init__(self, model: Model, bgr: bool = False) -> None:
        self._model, self._channels = model, slice(None, None, -1 if bgr else 1)
        blank = np.zeros((1, *model.config.preprocessing.clip_shape[1:]), np.uint8)
        Follower(model)({"rgb": blank}, 0.0)  # Compiles, so that the first frame need not wait.
        self.reset()

    def reset(self, size: FrameSize | None = None) -> None:
        """Forgets all frames, so that another video, size or clock can follow."""
        self._follower, self._count = Follower(self._model), 0
        self.framing = size and Framing(size, self._model.config.preprocessing)

    def push(self, frame: Image, time: float) -> Gaze:
        """Returns this frame's gaze. A refused frame changes nothing.

        Args:
            frame: uint8 pixels of shape (height, width, 3).
            time: When it was taken, in seconds on any clock that does not run backwards.
        """
        frame = np.asarray(frame)
        if frame.dtype != np.uint8 or frame.shape[2:] != (3,) or not frame.size:
            raise UserError(
                f"the frame is {frame.dtype} {frame.shape}; give uint8 of (height, width, 3)"
            )
        if not (isinstance(time, numbers.Real) and math.isfinite(time)):
            raise UserError(f"the frame's time is {time!r}; give a number of seconds")
        if (time := float(time)) < self._follower.time:
            raise UserError(
                f"time ran backwards, from {self._follower.time} s to {time} s; use a clock such "
                "as time.monotonic(), or call reset() to start another video"
            )
        height, width, _ = frame.shape
        framing = self.framing or Framing(
            FrameSize(width, height), self._model.config.preprocessing
        )
        if (width, height) != (framing.size.width, framing.size.height):
            raise UserError(
                f"the frame's size changed from {framing.size.width} x {framing.size.height} to "
                f"{width} x {height}; call reset() to start another video"
            )
        rgb = framing.view.render(frame)[None, ..., self._channels]
        heatmap = self._follower({"rgb": rgb}, time)["heatmaps"][0]
        self.framing, self._count = framing, self._count + 1
        return framing.gaze(self._count - 1, time, heatmap)


class LiveStream(GazeStream):
    """Yields each frame's gaze before it reads the next frame."""

    def __init__(self, model: Model, video: Any, **options: Any) -> None:
        if options.get("stride") is not None:
            raise UserError(f"{model.name}: answers every frame, with no windows; give no stride")
        super().__init__(model.config, video, **options)
        self._live = model

    def _each_frame(self) -> Iterator[tuple[int, float, np.ndarray, Action | None]]:
        self.on_start()
        follower = Follower(self._live)
        for number, frame in enumerate(self._frames):
            outputs = follower({"rgb": self.view.render(frame.rgb())[None]}, frame.time)
            self._report_features(np.array([frame.time]), outputs)
            yield number, frame.time, outputs["heatmaps"][0], None
