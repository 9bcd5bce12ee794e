"""`egojax live`: a line of JSON for each frame of a source, and an overlay if one is asked for."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from egojax.data.frames import Frame, FrameSize, Layout
from egojax.data.live_source import LiveSource, is_stored
from egojax.data.video import Video
from egojax.data.video_writer import write_video
from egojax.errors import UserError
from egojax.inference.live import LivePredictor
from egojax.inference.model import Model
from egojax.inference.prediction import Framing, Gaze
from egojax.system.files import staged
from egojax.tasks.spec import Preprocessing
from egojax.viz.overlay import draw_gaze, overlay_size, with_horizon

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
        self.may_skip = isinstance(self._source, LiveSource) and not self.every_frame
        self.name = getattr(self._source, "name", self.source)

    def follow(self, model: Model, emit: Callable[[str], Any]) -> None:
        """Emits the lines until the source ends. The overlay is kept however that ends."""
        how, failure = model.config.preprocessing, None
        with contextlib.ExitStack() as stack:
            draft, draw = self.overlay and stack.enter_context(staged(self.overlay)), None
            try:
                for frame, gaze in self._answers(model):
                    if draft:
                        draw = draw or stack.enter_context(
                            _overlay(draft, self._source.layout, how)
                        )
                        draw(frame, gaze)
                    self.answered, self.skipped = self.answered + 1, gaze.frame - self.answered
                    emit(_line(gaze, how.horizon))
            except (Exception, KeyboardInterrupt) as error:
                if not self.answered:
                    raise
                failure = error
        if failure:
            raise failure

    def _answers(self, model: Model) -> Iterator[tuple[Frame, Gaze]]:
        source, predictor, size = self._source, LivePredictor(model), None
        for number, frame in enumerate(source) if isinstance(source, Video) else source:
            full = source.layout.size
            if not size:
                side = 2 * model.config.preprocessing.resized_side
                predictor.reset(size := _shrunk(full, side) if self.may_skip else full)
            gaze = predictor.push(frame.rgb(size), frame.time)
            x, y = gaze.x * full.width / size.width, gaze.y * full.height / size.height
            yield frame, gaze._replace(frame=number, x=x, y=y)


def _shrunk(size: FrameSize, side: int) -> FrameSize:
    """The decoder shrinks a large frame far more quickly than the model's own filter does."""
    width, height = min(size.width, side), min(size.height, side)
    return FrameSize(width, height, size.pixel_aspect * size.width / width * height / size.height)


@contextlib.contextmanager
def _overlay(
    path: Path, layout: Layout, how: Preprocessing
) -> Iterator[Callable[[Frame, Gaze], None]]:
    size, region = overlay_size(layout.size, _OVERLAY_SIDE), Framing(layout.size, how).region

    def draw(frame: Frame, gaze: Gaze) -> None:
        image = draw_gaze(frame.rgb(size), gaze, layout.size, region)
        write(with_horizon(image, how.horizon), frame.time)

    with write_video(path, size, layout.fps, threads=1, drawn_on=True) as write:
        yield draw


def _line(gaze: Gaze, horizon: float) -> str:
    fields = {"frame": gaze.frame, "time": round(gaze.time, 6)}
    fields |= {
        "x": round(gaze.x, 2),
        "y": round(gaze.y, 2),
        "confidence": round(gaze.confidence, 4),
    }
    return json.dumps(fields | ({"target_time": round(gaze.time + horizon, 6)} if horizon else {}))
