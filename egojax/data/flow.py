"""Optical flow as it is stored: two 8-bit JPEGs a frame, for dx and dy.

Beside them is the frame itself at their size, which is the size that gaze attention crops from.
`prepare` and `predict` both go through `estimate`, so a model sees the same flow from either.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import PIL.Image
import simplejpeg

from egojax import ops
from egojax.data.views import Pair, View, scaled_size
from egojax.errors import UserError
from egojax.system.processes import usable_cores

if TYPE_CHECKING:
    from jaxtyping import UInt8

    from egojax.data.frames import FrameSize, Image
    from egojax.tasks.spec import Preprocessing

    Grey = UInt8[np.ndarray, "height width"]

StoredFlow = tuple[bytes, bytes]
FORMAT = 1
FLOW_FOLDER, FLOW_INDEX = "flow", "flow.json"
RECORDS_PER_FRAME = 3  # dx, dy and the picture, which is empty for frames that are small.
_JPEG_QUALITY = 95


@dataclasses.dataclass(frozen=True)
class Flow:
    """Computed with frames' short side at `side`, and clipped at `bound` of those pixels."""

    side: int = 256
    bound: float = 20.0

    def __post_init__(self) -> None:
        if not (16 <= self.side <= 2160 and 0 < self.bound < 1e4):
            raise UserError(f"{self}: give a side of 16 to 2160 pixels, and a positive bound")

    @classmethod
    def of(cls, preprocessing: Preprocessing) -> Flow | None:
        """What such a model takes, if any."""
        return (
            cls(preprocessing.flow_side, preprocessing.flow_bound)
            if preprocessing.flow_side
            else None
        )

    def __str__(self) -> str:
        return f"--flow-side {self.side} --flow-bound {self.bound:g}"

    def size_for(self, frame: FrameSize) -> Pair:
        return scaled_size(frame, self.side, multiple=2)

    def picture_size(self, stored: FrameSize) -> Pair | None:
        """Of the copy that is kept of such frames, if they are larger than their flow."""
        return self.size_for(stored) if min(stored.width, stored.height) > self.side else None

    def grey(self, image: Image, size: FrameSize) -> Grey:
        picture = PIL.Image.fromarray(image).convert("L")
        return np.asarray(picture.resize(self.size_for(size), PIL.Image.Resampling.BILINEAR))

    def estimate(
        self,
        pairs: Sequence[tuple[Grey, Grey]],
        gains: Sequence[float] | None = None,
        device: Any = None,
        threads: int | None = None,
    ) -> list[StoredFlow]:
        """`gains` scale the fields first, for frames that are not the model's interval apart."""
        # The default device is this thread's own.
        size, device = pairs_per_call(), device or jax.device_put(0).device

        def one_call(first: int) -> np.ndarray:
            batch = np.array(pairs[first : first + size])
            padded = np.pad(batch, [(0, size - len(batch)), (0, 0), (0, 0), (0, 0)])
            return np.asarray(ops.tv_l1(jax.device_put(padded, device)))

        # One pair keeps only one core busy, and one thread's calls run in turn.
        with ThreadPoolExecutor(threads or usable_cores()) as pool:
            each = itertools.chain.from_iterable(pool.map(one_call, range(0, len(pairs), size)))
            scaled = zip(each, gains or [1] * len(pairs), strict=False)
            return [self.encode(field * gain) for field, gain in scaled]

    def encode(self, field: np.ndarray) -> StoredFlow:
        levels = np.round((np.clip(field / self.bound, -1, 1) + 1) * 127.5).astype(np.uint8)
        u, v = (
            simplejpeg.encode_jpeg(levels[..., [axis]].copy(), _JPEG_QUALITY, "GRAY", "Gray")
            for axis in (0, 1)
        )
        return u, v

    def still(self, size: FrameSize) -> StoredFlow:
        """For a clip of one frame."""
        return self.encode(np.zeros((*self.size_for(size)[::-1], 2)))

    def render(self, stored: Sequence[StoredFlow | None], view: View) -> dict[str, np.ndarray]:
        """`flow` in levels, and `flow_scale`: the view's pixels per level above 127.5.

        The scale negates dx in a flipped view, and is 0 for a frame with no flow (None).
        """
        levels = np.zeros((len(stored), view.size[1], view.size[0], 2), np.uint8)
        scale = np.zeros((len(stored), 2), np.float32)
        for i, jpegs in enumerate(stored):
            if jpegs is not None:
                for axis, jpeg in enumerate(jpegs):
                    field = simplejpeg.decode_jpeg(jpeg, "GRAY")
                    view.render(field, levels[i, ..., axis, None])
                scale[i] = np.divide(view.resized, field.shape[1::-1]) * (self.bound / 127.5)
        return {
            "flow": levels,
            "flow_scale": scale * np.array([-1 if view.flip else 1, 1], np.float32),
        }


def pairs_per_call() -> int:
    return 1 if jax.default_backend() == "cpu" else 24
