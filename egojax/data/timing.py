"""Matching moments to the nearest frame of a video that is read once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


def nearest_until(frames: Iterable[tuple[float, Item]]) -> Iterator[tuple[float, float, Item]]:
    """Yields each frame's time, the last moment that it is nearest to, and the frame.

    The last frame is nearest for ever. A moment halfway between two frames goes to the earlier.
    """
    end: tuple[float, Any] = math.inf, None
    for (time, item), (next_time, _) in itertools.pairwise(itertools.chain(frames, [end])):
        yield time, (time + next_time) / 2 + 1e-9, item
