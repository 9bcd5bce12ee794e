"""Painting a scene. Shapes are signed distances, so that edges move by fractions of a pixel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import PIL.Image

from egojax.data.synthetic.scene import COLOURS, FPS, PLATE_RADIUS, Scene

if TYPE_CHECKING:
    from egojax.data.frames import FrameSize, Image

Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]
_ITEM_RADIUS = 0.075
_TABLE_SIDE = 1.8
_PLATE, _SKIN = np.array([[228, 226, 220], [205, 158, 130]], np.float32)


def _disc(radius: float) -> Distance:
    return lambda x, y: np.sqrt(x * x + y * y) - radius


def _ring(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.abs(_disc(0.74 * _ITEM_RADIUS)(x, y)) - 0.3 * _ITEM_RADIUS


def _cross(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = np.abs(x), np.abs(y)
    return np.maximum(np.maximum(x, y) - _ITEM_RADIUS, np.minimum(x, y) - 0.4 * _ITEM_RADIUS)


_SHAPES = (_disc(0.9 * _ITEM_RADIUS), _ring, _cross)


def _item(shape: Distance, scale: float) -> Distance:
    return lambda x, y: shape(x / scale, y / scale) * scale


def _forearm(lean: float) -> Distance:
    def distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(x - lean * y) - 0.22 - 0.3 * y, -0.09 - y)

    return distance


def _rod(half: np.ndarray, radius: float) -> Distance:
    """From -`half` to `half`, with round ends."""
    (dx, dy), squared = half.tolist(), float(half @ half)

    def distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        along = ((x * dx + y * dy) / squared).clip(-1, 1)
        return _disc(radius)(x - along * dx, y - along * dy)

    return distance


def paint(
    scene: Scene, size: FrameSize, rng: np.random.Generator, cue: str = "sleeve"
) -> Iterator[Image]:
    table = _table(scene, size, rng)
    for frame in range(scene.frames):
        time = frame / FPS
        image = _look_at(table, *scene.camera(time), size)
        fill = functools.partial(_fill, image)
        for plate, centre in enumerate(scene.plates(time)):
            fill(_disc(PLATE_RADIUS), centre, (0.125, 0.125), _PLATE)
            shift, scale = scene.motion(plate, time)
            shape = _item(_SHAPES[scene.nouns[plate]], scale)
            fill(shape, centre + shift, (0.105, 0.105), COLOURS[scene.colours[plate]])
        (_reaching_arm if cue == "hand" else _resting_arm)(image, scene, time)
        yield image


def _resting_arm(image: Image, scene: Scene, time: float) -> None:
    wrist = np.array([scene.arm[0] + 0.01 * np.sin(3 * time), 0.45])
    _fill(image, _disc(0.085), wrist - (0, 0.08), (0.095, 0.095), _SKIN)
    _fill(image, _forearm(float(scene.arm[1])), wrist, (0.28, 0.1), scene.sleeve)


def _reaching_arm(image: Image, scene: Scene, time: float) -> None:
    plate, elbow = scene.plates(time)[scene.attended], np.array([2 * scene.arm[0], 0.65])
    back = (elbow - plate) / np.linalg.norm(elbow - plate)
    shift, scale = scene.motion(scene.attended, time)
    hand = plate + shift + back * (PLATE_RADIUS + 0.05)
    half = (elbow - hand - 0.08 * back) / 2
    _fill(image, _rod(half, 0.06), elbow - half, tuple(np.abs(half) + 0.07), scene.sleeve)
    _fill(image, _disc(0.065 * scale), hand, (0.09, 0.09), _SKIN)


def _table(scene: Scene, size: FrameSize, rng: np.random.Generator) -> PIL.Image.Image:
    """Wood grain, which shows the camera's motion."""
    side = round(_TABLE_SIDE * size.height)
    grain = sum(
        np.asarray(
            PIL.Image.fromarray(rng.standard_normal(cells, np.float32)).resize((side, side))
        ) * strength
        for cells, strength in (((6, 6), 0.07), ((70, 9), 0.06), ((90, 90), 0.035))
    )  # fmt: skip
    pixels = (1 + np.asarray(grain))[..., None] * scene.table.astype(np.float32)
    return PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _look_at(
    table: PIL.Image.Image, rotation: np.ndarray, shift: np.ndarray, size: FrameSize
) -> Image:
    middle = np.array([size.width, size.height]) / 2 + shift * size.height
    matrix = np.column_stack([rotation.T, table.width / 2 - rotation.T @ middle])
    view = table.transform(
        (size.width, size.height),
        PIL.Image.Transform.AFFINE,
        matrix.ravel().tolist(),
        PIL.Image.Resampling.BILINEAR,
    )
    return np.array(view)


def _fill(
    image: Image,
    distance: Distance,
    centre: np.ndarray,
    reach: tuple[float, float],
    colour: np.ndarray,
) -> None:
    height, width, _ = image.shape
    spans, offsets = [], []
    for pixels, at, half in zip((width, height), centre.tolist(), reach, strict=True):
        middle = pixels / 2 + at * height
        first, last = (
            max(int(middle - half * height), 0),
            min(int(middle + half * height) + 1, pixels),
        )
        spans.append(slice(first, max(last, first)))
        offsets.append((np.arange(first, last, dtype=np.float32) + (0.5 - middle)) / height)
    cover = (0.5 - distance(offsets[0], offsets[1][:, None]) * height).clip(0, 1)[..., None]
    patch = image[spans[1], spans[0]]
    patch[...] = patch + cover * (colour - patch)
