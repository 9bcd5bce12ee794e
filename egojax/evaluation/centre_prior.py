"""The baseline that ignores the video: one fixed Gaussian where people usually look."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from egojax.evaluation.gaze_metrics import GazeScores
from egojax.tasks.heatmaps import CELLS, SIGMA

if TYPE_CHECKING:
    from jaxtyping import Float

_WIDTH_FACTORS = (0.3, 0.4, 0.5, 0.65, 0.8, 1.0)
_MOST_POINTS = 1024


def fit_centre_prior(
    fixations: Float[np.ndarray, "frames 2"],
) -> tuple[Float[np.ndarray, "64 64"], float]:
    """Returns the map and its threshold, from training fixations in the map's coordinates.

    GLC's thresholds are so low that a Gaussian as wide as the fixations would mark nearly
    every cell. To keep the baseline fair, its width is the one with the best training F1.
    """
    points = np.clip(fixations, 0, 1)
    sample = points[:: -(-len(points) // _MOST_POINTS)]
    spread = np.hypot(points.std(0), SIGMA / CELLS)
    distance = (np.arange(CELLS) / CELLS - points.mean(0)[:, None]) / spread[:, None]
    candidates = []
    for factor in _WIDTH_FACTORS:
        across, down = np.exp(-0.5 * (distance / factor) ** 2)
        prior = np.outer(down / down.sum(), across / across.sum()).astype(np.float32)
        scores = GazeScores()
        for point in sample:
            scores.add(prior, point)
        candidates.append((scores, prior))
    best, prior = max(candidates, key=lambda candidate: candidate[0].result(paper="glc")["f1"])
    return prior, best.result()["threshold"]
