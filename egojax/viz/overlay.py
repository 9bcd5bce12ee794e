"""Drawing predicted and recorded gaze, and actions, on their video."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
from tqdm import tqdm

from egojax.data.frames import FrameSize
from egojax.data.gaze import Event, GazeTrack
from egojax.data.video import Video
from egojax.data.video_writer import write_video
from egojax.system.files import staged

if TYPE_CHECKING:
    from egojax.data.frames import Image
    from egojax.inference.prediction import Gaze

LONGEST_SIDE = 1920
# From a clear red, through orange, to a mostly opaque yellow.
_STOPS = np.array([[255, 0, 60, 0], [255, 60, 0, 110], [255, 160, 0, 140], [255, 250, 90, 160]])
_COLOURS = np.stack(
    [np.interp(np.arange(256), [0, 70, 170, 255], channel) for channel in _STOPS.T], 1
).astype(np.uint8)


def overlay_size(source: FrameSize, longest: int = LONGEST_SIDE) -> FrameSize:
    """Square pixels, and the even sides that H.264 needs."""
    sides = np.array([source.width * source.pixel_aspect, source.height])
    sides *= min(1, longest / sides.max())
    return FrameSize(*(max(2, round(side / 2) * 2) for side in sides))


def draw_gaze(
    image: Image,
    gaze: Gaze,
    source: FrameSize,
    region: tuple[float, ...],
    peak: float | None = None,
) -> Image:
    """The heatmap, a ring at the point, and an outline if the model saw only part of the frame.

    `peak` is the value that gets the strongest colour: by default, the heatmap's greatest.
    """
    canvas = PIL.Image.fromarray(image)
    scale = np.divide(canvas.size, (source.width, source.height))
    corner, far_corner = np.reshape(region, (2, 2)) * scale
    pen, line = PIL.ImageDraw.Draw(canvas), max(1, min(canvas.size) // 300)
    if gaze.heatmap is not None:
        heatmap = gaze.heatmap / (peak or gaze.heatmap.max())
        _paste_heatmap(canvas, heatmap, corner, (far_corner - corner) / len(gaze.heatmap))
    if np.isfinite(gaze.x):
        centre, radius = tuple(scale * (gaze.x, gaze.y)), max(5, min(canvas.size) // 30)
        pen.circle(centre, radius + line, outline="black", width=3 * line + 1)
        pen.circle(centre, radius, outline="white", width=line + 1)
    if not np.allclose(far_corner - corner, canvas.size, atol=1):
        pen.rectangle([*corner, *np.maximum(far_corner - 1, corner)], outline="white", width=line)
    if gaze.action:
        _paste_caption(canvas, f"{gaze.action.name}  {gaze.action.probability:.0%}")
    return np.asarray(canvas)


def with_caption(image: Image, text: str, at_bottom: bool = False) -> Image:
    _paste_caption(canvas := PIL.Image.fromarray(image), text, at_bottom)
    return np.asarray(canvas)


def with_horizon(image: Image, horizon: float) -> Image:
    """Says on the picture that the gaze drawn on it belongs to a later frame, if it does."""
    return with_caption(image, f"gaze in {horizon:.3g} s", at_bottom=True) if horizon else image


def _paste_caption(canvas: PIL.Image.Image, text: str, at_bottom: bool = False) -> None:
    label = _caption(text, max(10, min(canvas.size) // 22))
    canvas.paste(label, (0, canvas.height - label.height if at_bottom else 0))


@functools.cache
def _font(size: int) -> PIL.ImageFont.FreeTypeFont:
    """Matplotlib's, which has accents, Greek and Cyrillic, as Pillow's own has not."""
    from matplotlib import get_data_path

    return PIL.ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


@functools.lru_cache(maxsize=128)
def _caption(text: str, size: int) -> PIL.Image.Image:
    font = _font(size)
    label = PIL.Image.new("RGB", (round(font.getlength(text)) + size, round(1.6 * size)))
    PIL.ImageDraw.Draw(label).text((size / 2, 0.2 * size), text, "white", font)
    return label


def _paste_heatmap(
    canvas: PIL.Image.Image, heatmap: np.ndarray, corner: np.ndarray, cell: np.ndarray
) -> None:
    levels = (heatmap * 255).astype(np.uint8)
    if levels.max() <= 2:
        return
    # Only the part that shows is scaled up. Cell i is centred on position i.
    rows, columns = np.nonzero(levels > 2)
    first = np.maximum([columns.min() - 1, rows.min() - 1], 0)
    last = np.minimum([columns.max() + 1, rows.max() + 1], len(heatmap) - 1)
    start, end = (np.round(corner + cell * at).astype(int) for at in (first, last))
    heat = PIL.Image.fromarray(levels).resize(
        tuple(np.maximum(end - start, 1).tolist()),
        PIL.Image.Resampling.BILINEAR,
        box=(*(first + 0.5), *(last + 0.5)),
    )
    heat.putpalette(_COLOURS.tobytes(), "RGBA")
    heat = heat.convert("RGBA")
    canvas.paste(heat, tuple(start.tolist()), heat)


def draw_recorded(image: Image, track: GazeTrack, frame: int) -> Image:
    """A cyan cross, which is thin unless the gaze is a fixation or has no event."""
    here = track.at(np.array([frame]))
    if not here.tracked[0]:
        return image
    canvas = PIL.Image.fromarray(image)
    pen, reach = PIL.ImageDraw.Draw(canvas), max(5, min(canvas.size) // 30)
    line = max(1, min(canvas.size) // (400 if here.event[0] == Event.SACCADE else 150))
    x, y = np.clip(here.position[0], -1, 2) * canvas.size
    for colour, width in (("black", line + 2), ("cyan", line)):
        pen.line([x - reach, y, x + reach, y], colour, width)
        pen.line([x, y - reach, x, y + reach], colour, width)
    return np.asarray(canvas)


@contextlib.contextmanager
def write_overlay(
    path: Path,
    video: Video,
    region: tuple[float, ...],
    recorded: GazeTrack | None = None,
    horizon: float = 0.0,
) -> Iterator[Callable[[Gaze], None]]:
    """Yields a function to call with each frame's gaze in turn.

    The video is decoded again here: holding frames until their gaze is known would take gigabytes.
    """
    size, frames = overlay_size(video.size), iter(video)

    def add(gaze: Gaze) -> None:
        image = with_horizon(draw_gaze(next(frames).rgb(size), gaze, video.size, region), horizon)
        write(draw_recorded(image, recorded, gaze.frame) if recorded else image, gaze.time)

    with write_video(path, size, video.fps, drawn_on=True) as write:
        yield add


def write_recorded_overlay(path: Path, source: Path, track: GazeTrack) -> None:
    """Each frame also shows its number and its gaze's type."""
    video, types = Video(source), track.types()
    size = overlay_size(video.size)
    with staged(path) as draft, write_video(draft, size, video.fps, drawn_on=True) as write:
        for number, frame in enumerate(tqdm(video, source.name, len(track), unit="frame")):
            kind = types[number] if number < len(types) else "untracked"
            image = with_caption(frame.rgb(size), f"{number}  {kind}")
            write(draw_recorded(image, track, number), frame.time)
