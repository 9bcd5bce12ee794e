"""From a heatmap to one gaze point."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.tasks.heatmaps import CELLS, RADIUS

if TYPE_CHECKING:
    from jaxtyping import Float


def strongest_point(heatmap: Float[Any, "64 64"]) -> tuple[Float[Any, "2"], Float[Any, ""]]:
    """The centre (x, y), in 0..1, of the probability near the peak, and how much is there.

    The centre of the whole map would fall between two candidates, where nobody looks. It takes
    NumPy's arrays and JAX's alike, so that an export can hold it.
    """
    xp, cells, peak = heatmap.__array_namespace__(), np.arange(CELLS), heatmap.argmax()
    rows, columns = (abs(cells - at) <= RADIUS for at in (peak // CELLS, peak % CELLS))
    near = heatmap * rows[:, None] * columns
    moments = xp.stack([(near.sum(axis) * cells).sum() for axis in (0, 1)])
    return moments / (near.sum() * CELLS), xp.minimum(near.sum(), 1)
