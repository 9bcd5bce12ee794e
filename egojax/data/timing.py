"""Matching moments to the nearest frame of a video that is read once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float, Int

Item = TypeVar("Item")


def nearest_until(frames: Iterable[tuple[float, Item]]) -> Iterator[tuple[float, float, Item]]:
    """Yields each frame's time, the last moment that it is nearest to, and the frame.

    The last frame is nearest for ever. A moment halfway between two frames goes to the earlier.
    """
    end: tuple[float, Any] = math.inf, None
    for (time, item), (next_time, _) in itertools.pairwise(itertools.chain(frames, [end])):
        yield time, (time + next_time) / 2 + 1e-9, item


def later_frames(times: Float[np.ndarray, "frames"], seconds: float) -> Int[np.ndarray, "frames"]:
    """Returns for each frame the one that much later, or their count if none is within a frame."""
    wanted, step = times + seconds, np.median(np.diff(times)) if len(times) > 1 else 0
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2 + 1e-9, wanted)
    missing = (np.abs(times[nearest] - wanted) > step) | (wanted > times[-1] + step / 2)
    return np.where(missing, len(times), nearest)
