"""From a heatmap to one gaze point."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from egojax.tasks.heatmaps import CELLS, RADIUS

if TYPE_CHECKING:
    from jaxtyping import Float


def strongest_point(heatmap: Float[np.ndarray, "64 64"]) -> tuple[Float[np.ndarray, "2"], float]:
    """The centre (x, y), in 0..1, of the probability near the peak, and how much is there.

    The centre of the whole map would fall between two candidates, where nobody looks.
    """
    row, column = divmod(int(heatmap.argmax()), CELLS)
    top, left = max(row - RADIUS, 0), max(column - RADIUS, 0)
    patch = heatmap[top : row + RADIUS + 1, left : column + RADIUS + 1]
    mass = float(patch.sum())
    x = left + patch.sum(0) @ np.arange(patch.shape[1]) / mass
    y = top + patch.sum(1) @ np.arange(patch.shape[0]) / mass
    return np.array([x, y]) / CELLS, min(mass, 1.0)
