"""Bootstrap intervals. Frames and clips are not independent, so larger units are resampled."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float

RESAMPLES = 1000


def resamplings(units: int) -> Float[np.ndarray, "draws units"]:
    """Returns how often each unit counts: once in the first row, and then in each resampling."""
    draws = np.random.default_rng(0).multinomial(units, np.full(units, 1 / units), RESAMPLES)
    return np.vstack([np.ones(units), draws if units > 1 else draws[:0]])


def interval(draws: Float[np.ndarray, "draws"]) -> list[float] | None:
    """Returns the 95% interval of a score that was computed for each row of `resamplings`."""
    return np.nanpercentile(draws[1:], [2.5, 97.5]).tolist() if len(draws) > 1 else None
