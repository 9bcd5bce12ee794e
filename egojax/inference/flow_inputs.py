"""Flow for a window of a user's video, as `prepare` would have stored it."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from egojax.data.flow import Flow, StoredFlow

if TYPE_CHECKING:
    from egojax.data.flow import Grey


def window_flow(
    flow: Flow, times: list[float], greys: list[Grey], interval: float
) -> list[StoredFlow | None]:
    """For all but the last of a window's moments, which is there only to end the last pair.

    Whatever the video's rate, each field is the motion in `interval` seconds. As in a prepared
    clip, the video's last frame keeps the field before it, and its repeats have none.
    """
    frames = dict(zip(times, greys, strict=True))
    spans = list(itertools.pairwise(frames))
    fields = flow.estimate(
        [(frames[start], frames[end]) for start, end in spans],
        [interval / (end - start) for start, end in spans],
    )
    starting_at = {start: field for (start, _), field in zip(spans, fields, strict=True)}
    stored = [starting_at.get(time) for time in times]
    if fields:
        stored[times.index(times[-1])] = fields[-1]
    return stored[:-1]
