"""`egojax live`: a line of JSON for each frame of a source, and an overlay if one is asked for."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from egojax.data.frames import Frame, Layout
from egojax.data.live_source import LiveSource, is_stored
from egojax.data.video import Video
from egojax.data.video_writer import write_video
from egojax.errors import UserError
from egojax.inference.live import LivePredictor
from egojax.inference.model import Model
from egojax.inference.prediction import Gaze
from egojax.system.files import staged
from egojax.viz.overlay import draw_gaze, overlay_size, with_horizon

if TYPE_CHECKING:
    from egojax.data.frames import Image

_OVERLAY_SIDE = 640  # A larger one would take the cores from the model.


@dataclasses.dataclass
class LiveRun:
    """Its counts stay true when `follow` is interrupted.

    Attributes:
        patience: The seconds without a frame after which a source has stalled.
        every_frame: Whether a pipe or a URL is held back, as a file is, instead of skipped.
    """

    source: str
    patience: float = 10.0
    every_frame: bool = False
    overlay: Path | None = None
    answered: int = 0
    skipped: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.patience <= 86400:
            raise UserError(f"--timeout is {self.patience:g}; give above 0 and up to 86400 seconds")
        if self.overlay and (self.overlay.exists() or self.overlay.suffix.lower() != ".mp4"):
            raise UserError(f"{self.overlay}: an overlay needs the name of a new .mp4 file")
        self._source: Video | LiveSource = (
            Video(self.source)
            if is_stored(self.source)
            else LiveSource(self.source, self.patience, self.every_frame)
        )
        self.name = getattr(self._source, "name", self.source)

    def follow(self, model: Model, emit: Callable[[str], Any]) -> None:
        """Emits the lines until the source ends. The overlay is kept however that ends."""
        predictor, failure = LivePredictor(model), None
        with contextlib.ExitStack() as stack:
            draft = self.overlay and stack.enter_context(staged(self.overlay))
            try:
                self._answer(predictor, model.config.preprocessing.horizon, emit, draft, stack)
            except (UserError, KeyboardInterrupt, BrokenPipeError) as error:
                if not self.answered:
                    raise
                failure = error
        if failure:
            raise failure

    def _answer(
        self,
        predictor: LivePredictor,
        horizon: float,
        emit: Callable[[str], Any],
        draft: Path | None,
        stack: contextlib.ExitStack,
    ) -> None:
        source = self._source
        frames: Iterable[tuple[int, Frame]] = (
            enumerate(source) if isinstance(source, Video) else source
        )
        for number, frame in frames:
            if not self.answered:
                layout: Layout = source.layout
                predictor.reset(layout.size)
                size = overlay_size(layout.size, _OVERLAY_SIDE)
                writing = draft and write_video(draft, size, layout.fps, threads=1, drawn_on=True)
                write = writing and stack.enter_context(writing)
            gaze = predictor.push(frame.rgb(), frame.time)._replace(frame=number)
            if write and predictor.framing:
                drawn: Image = draw_gaze(
                    frame.rgb(size), gaze, layout.size, predictor.framing.region
                )
                write(with_horizon(drawn, horizon), frame.time)
            self.answered, self.skipped = self.answered + 1, number - self.answered
            emit(_line(gaze, horizon))


def _line(gaze: Gaze, horizon: float) -> str:
    fields = {"frame": gaze.frame, "time": round(gaze.time, 6)}
    fields |= {
        "x": round(gaze.x, 2),
        "y": round(gaze.y, 2),
        "confidence": round(gaze.confidence, 4),
    }
    return json.dumps(fields | ({"target_time": round(gaze.time + horizon, 6)} if horizon else {}))
