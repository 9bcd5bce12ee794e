"""The augmentation of GLC's action variant, which mixes each clip with another of its batch."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from egojax.data.dataset import Dataset
from egojax.data.examples import Example, random_window
from egojax.data.frames import FrameSize
from egojax.data.index import Clip
from egojax.data.rand_augment import rand_augment
from egojax.data.views import View
from egojax.tasks.spec import Preprocessing

if TYPE_CHECKING:
    from jaxtyping import UInt8

    Frames = UInt8[np.ndarray, "time height width 3"]

_ERASED_AREA, _ERASED_ASPECT = (0.02, 1 / 3), 1 / 0.3


def _random_box(
    extent: np.ndarray, areas: tuple[float, float], most_aspect: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Its corner and its sides. If ten draws do not fit, the centre square."""
    for _ in range(10):
        aspect = most_aspect ** rng.uniform(-1, 1)
        sides = np.sqrt(extent.prod() * rng.uniform(*areas) * np.array([aspect, 1 / aspect]))
        if (sides <= extent).all():
            return rng.uniform(0, extent - sides), sides
    return (extent - extent.min()) / 2, np.full(2, extent.min())


def random_resized_view(
    frame: FrameSize, side: int, least_area: float, flip: bool, rng: np.random.Generator
) -> View:
    extent = np.array([frame.width * frame.pixel_aspect, frame.height])
    corner, sides = _random_box(extent, (least_area, 1), 4 / 3, rng)
    (width, height), (x, y) = (
        np.round(v * side / sides).astype(int).tolist() for v in (extent, corner)
    )
    offset = min(x, width - side), min(y, height - side)
    return View((width, height), offset, (side, side), flip and rng.random() < 0.5)


@dataclasses.dataclass(frozen=True)
class Mixer:
    """Two samples from a pair of clips, each the mirror of the other's mixture.

    Attributes:
        least_area: Of the frame, that a crop covers.
        operations, magnitude: RandAugment's; the magnitude is of 10.
        erasing: The chance that a box becomes noise.
        mixup, cutmix: The alphas of their beta distributions. Each is used half the time.
    """

    dataset: Dataset
    preprocessing: Preprocessing
    least_area: float
    flip: bool
    operations: int
    magnitude: float
    erasing: float
    mixup: float
    cutmix: float

    def __post_init__(self) -> None:
        if not (0.01 <= self.least_area <= 1 and 0 <= self.erasing <= 1):
            raise ValueError("least_area must be 0.01 to 1, and erasing 0 to 1")
        if min(self.operations, self.magnitude, self.mixup, self.cutmix) < 0:
            raise ValueError("operations, magnitude, mixup and cutmix must be at least 0")

    def __call__(
        self, clip: Clip, rng: np.random.Generator, partner: Clip | None = None
    ) -> Example:
        pair = clip, partner or clip
        rgb, share = np.stack([self._augmented(each, rng) for each in pair]), 1.0
        if self.cutmix and (not self.mixup or rng.random() < 0.5):
            side = self.preprocessing.size
            reach = int(side * math.sqrt(1 - rng.beta(self.cutmix, self.cutmix))) // 2
            rows, columns = (
                slice(max(c - reach, 0), c + reach) for c in rng.integers(side, size=2)
            )
            box = rgb[:, :, rows, columns]
            box[...] = box[::-1].copy()
            share = 1 - box.size / rgb.size
        elif self.mixup:
            share = float(rng.beta(self.mixup, self.mixup))
            rgb = (np.float32(share) * rgb + np.float32(1 - share) * rgb[::-1] + 0.5).astype(
                np.uint8
            )
        actions = np.array([each.labels["action"] for each in pair], np.int32)
        return {"rgb": rgb, "action": actions, "share": np.array(share, np.float32)}

    def _augmented(self, clip: Clip, rng: np.random.Generator) -> Frames:
        preprocessing = self.preprocessing
        frames = random_window(clip, preprocessing, self.dataset.index.fps, rng)
        view = random_resized_view(clip.size, preprocessing.size, self.least_area, self.flip, rng)
        view = dataclasses.replace(view, resize_filter=preprocessing.resize_filter)
        rgb = self.dataset.render(clip, np.minimum(frames, clip.length - 1), view)
        rgb = rand_augment(rgb, self.operations, self.magnitude, rng)
        if rng.random() < self.erasing:
            box = _random_box(np.array(view.size), _ERASED_AREA, _ERASED_ASPECT, rng)
            (x, y), (width, height) = np.array(box, int)
            erased = rgb[:, y : y + height, x : x + width]
            noise = rng.normal(
                preprocessing.pixel_mean, preprocessing.pixel_deviation, erased.shape
            )
            erased[...] = np.clip(noise, 0, 1) * 255
        return rgb
