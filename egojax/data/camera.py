"""A scene camera's geometry, which turns points in its picture into directions."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from egojax.errors import UserError

if TYPE_CHECKING:
    from jaxtyping import Float

    from egojax.data.frames import FrameSize

    Points = Float[np.ndarray, "points 2"]

_UNDISTORTING_STEPS = 40


@dataclasses.dataclass(frozen=True)
class Camera:
    """OpenCV's camera model, with lengths in widths and in heights of the frame.

    Attributes:
        distortion: k1, k2, p1, p2, k3, k4, k5 and k6.
    """

    focal: tuple[float, ...]
    centre: tuple[float, ...] = (0.5, 0.5)
    distortion: tuple[float, ...] = (0.0,) * 8

    @classmethod
    def with_field_of_view(cls, degrees: float, size: FrameSize) -> Camera:
        """Returns a camera without distortion that sees `degrees` across the frame's width."""
        if not 0 < degrees < 180:
            raise UserError(f"--field-of-view is {degrees:g}; give degrees between 0 and 180")
        focal = 0.5 / math.tan(math.radians(degrees / 2))
        return cls((focal, focal * size.width * size.pixel_aspect / size.height))

    def degrees_between(self, first: Points, second: Points) -> Float[np.ndarray, "points"]:
        """Returns the angle between the rays through each pair of points."""
        a, b = self._rays(first), self._rays(second)
        return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=1), (a * b).sum(1)))

    def _rays(self, points: Points) -> Float[np.ndarray, "points 3"]:
        k1, k2, p1, p2, k3, k4, k5, k6 = self.distortion
        x, y = seen_x, seen_y = ((points - self.centre) / self.focal).T
        for _ in range(_UNDISTORTING_STEPS if any(self.distortion) else 0):
            square = x * x + y * y
            gain = np.polyval([k6, k5, k4, 1], square) / np.polyval([k3, k2, k1, 1], square)
            x, y = (
                (seen_x - 2 * p1 * x * y - p2 * (square + 2 * x * x)) * gain,
                (seen_y - 2 * p2 * x * y - p1 * (square + 2 * y * y)) * gain,
            )
        return np.stack([x, y, np.ones_like(x)], 1)
