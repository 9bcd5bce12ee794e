"""From a frame to the model's square input, and gaze with it.

Training, evaluation and prediction all go through `View.render`.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING

import numpy as np
import PIL.Image

if TYPE_CHECKING:
    from jaxtyping import Float

    from egojax.data.frames import FrameSize, Image
    from egojax.tasks.spec import Preprocessing

    Points = Float[np.ndarray, "*points 2"]

Pair = tuple[int, int]
_ANTIALIASED = {"triangle": PIL.Image.Resampling.BILINEAR, "bicubic": PIL.Image.Resampling.BICUBIC}


@dataclasses.dataclass(frozen=True)
class View:
    """Resize to `resized`, cut `size` pixels from `offset`, then flip. Pairs are (x, y)."""

    resized: Pair
    offset: Pair
    size: Pair
    flip: bool = False
    resize_filter: str = "bilinear"

    def render(self, image: Image, out: Image | None = None) -> Image:
        """Returns the view's pixels. Bilinear is not antialiased, as the papers' weights expect."""
        height, width, channels = image.shape
        out = np.empty((*self.size[::-1], channels), np.uint8) if out is None else out
        if self.resize_filter in _ANTIALIASED and channels == 3:
            resized = PIL.Image.fromarray(image).resize(
                self.resized, _ANTIALIASED[self.resize_filter]
            )
            image, (width, height) = np.asarray(resized), self.resized
        if (width, height) == self.resized:
            (x, y), (across_size, down_size) = self.offset, self.size
            crop = image[y : y + down_size, x : x + across_size]
            if self.flip:  # NumPy moves whole pixels four times slower.
                for channel in range(channels):
                    out[..., channel] = crop[:, ::-1, channel]
            else:
                out[:] = crop
            return out
        (top, bottom, down), (left, right, across), used = _sampling(self, *image.shape)
        lines = image.reshape(height, -1)[:, used]
        rows = _blend(lines[top], lines[bottom], down)
        pixels = _blend(rows.take(left, 1, mode="clip"), rows.take(right, 1, mode="clip"), across)
        pixels += 0.5
        out[:] = pixels.reshape(out.shape)
        return out

    def from_frame(self, points: Points) -> Points:
        """Fractions of the frame to fractions of the view."""
        return self._flipped((points * self.resized - self.offset) / self.size)

    def to_frame(self, points: Points) -> Points:
        return (self._flipped(points) * self.size + self.offset) / self.resized

    def _flipped(self, points: Points) -> Points:
        return points * (-1, 1) + (1, 0) if self.flip else points


def _blend(near: np.ndarray, far: np.ndarray, share: np.ndarray) -> np.ndarray:
    near = near.astype(np.float32, copy=False)
    mixed = far.astype(np.float32, copy=False)
    mixed -= near
    mixed *= share
    mixed += near
    return mixed


@functools.lru_cache(maxsize=64)
def _sampling(view: View, height: int, width: int, channels: int) -> tuple[tuple, tuple, slice]:
    """The two source rows and the two source bytes for each output, which a clip's frames share."""

    def neighbours(axis: int, source: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        centres = view.offset[axis] + np.arange(view.size[axis]) + 0.5
        position = np.clip(centres * source / view.resized[axis] - 0.5, 0, source - 1)
        near = position.astype(np.intp)
        return near, np.minimum(near + 1, source - 1), (position - near).astype(np.float32)

    top, bottom, down = neighbours(1, height)
    left, right, across = (part[:: -1 if view.flip else 1] for part in neighbours(0, width))
    used = slice(channels * left.min(), channels * (right.max() + 1))
    left, right = (
        (channels * part[:, None] + np.arange(channels)).ravel() - used.start
        for part in (left, right)
    )
    return (top, bottom, down[:, None]), (left, right, across.repeat(channels)), used


def scaled_size(frame: FrameSize, short_side: int, multiple: int = 1) -> Pair:
    """With square pixels, and the long side rounded down."""
    width, height = frame.width * frame.pixel_aspect, frame.height
    long_side = int(max(width, height) * short_side / min(width, height))
    long_side = max(long_side - long_side % multiple, short_side)
    return (short_side, long_side) if width < height else (long_side, short_side)


def _resized(frame: FrameSize, preprocessing: Preprocessing, zoom: float) -> Pair:
    side = round(preprocessing.resized_side * zoom)
    if preprocessing.framing == "whole":
        return (side, side) if zoom > 1 else (preprocessing.size, preprocessing.size)
    return scaled_size(frame, side, preprocessing.side_multiple)


def fixed_view(frame: FrameSize, preprocessing: Preprocessing) -> View:
    """For evaluation and prediction: the centre square, or the whole frame."""
    side = preprocessing.size
    width, height = _resized(frame, preprocessing, 1)
    offset = (width - side + 1) // 2, (height - side + 1) // 2
    return View((width, height), offset, (side, side), False, preprocessing.resize_filter)


def random_view(
    frame: FrameSize,
    preprocessing: Preprocessing,
    gaze: Points,
    rng: np.random.Generator,
    most_zoom: float,
    flip: bool,
) -> View:
    """For training: a random scale, a crop that holds the tracked `gaze`, and a random flip."""
    side = preprocessing.size
    resized = _resized(frame, preprocessing, rng.uniform(1, most_zoom))
    x, y = (
        _offset_holding(np.clip(gaze[:, axis], 0, 1) * resized[axis], resized[axis], side, rng)
        for axis in (0, 1)
    )
    return View(
        resized, (x, y), (side, side), flip and rng.random() < 0.5, preprocessing.resize_filter
    )


def _offset_holding(
    points: Float[np.ndarray, "points"], extent: int, side: int, rng: np.random.Generator
) -> int:
    """Uniform among the crops that hold the points, less the outermost ones if need be."""
    points, drop_lowest = np.sort(points), True
    while len(points):
        least = max(0, int(np.ceil(points[-1] - side)))
        most = min(extent - side, int(points[0]))
        if least <= most:
            return int(rng.integers(least, most + 1))
        points, drop_lowest = points[1:] if drop_lowest else points[:-1], not drop_lowest
    return int(rng.integers(extent - side + 1))
