"""Covering a video of any length and rate with the model's windows, and joining their answers.

Everything here streams: it holds a few windows, however long the video is.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from egojax.data.timing import nearest_until
from egojax.tasks.spec import Preprocessing

if TYPE_CHECKING:
    from jaxtyping import Float

    Heatmap = Float[np.ndarray, "64 64"]

Item = TypeVar("Item")
Outputs = dict[str, np.ndarray]


@dataclasses.dataclass
class Window:
    """
    Attributes:
        frames: The numbers of the frames that the model sees, in order; one may repeat.
        pictures: What `load` made of each of them.
        new_times: The times of all frames that were read since the window before.
    """

    frames: list[int] = dataclasses.field(default_factory=list)
    pictures: list[Any] = dataclasses.field(default_factory=list)
    new_times: list[float] = dataclasses.field(default_factory=list)


def cut_windows(
    frames: Iterable[tuple[float, Item]],
    load: Callable[[Item], Any],
    preprocessing: Preprocessing,
    stride: float | None = None,
) -> Iterator[Window]:
    """Windows that start every `stride` seconds; by default they tile the video evenly.

    Each of a window's moments takes the nearest frame, and the last frame repeats past the end,
    as it does in a short training clip. `load` is called once for each frame that is taken.
    """
    length, interval = preprocessing.frames, preprocessing.interval
    stride = stride or length * interval
    filling: collections.deque[tuple[float, Window]] = collections.deque()
    started, times = 0, []
    for number, (time, until, item) in enumerate(nearest_until(frames)):
        times.append(time)
        if until < math.inf:
            # In a long pause in the video, one window of the same frame is enough.
            started = max(started, math.floor((until - (length - 1) * interval) / stride))
            while started * stride <= until:
                filling.append((started * stride, Window()))
                started += 1
        elif not filling:
            filling.append((time, Window()))
        picture = None
        for start, window in filling:
            while len(window.frames) < length and start + len(window.frames) * interval <= until:
                picture = load(item) if picture is None else picture
                window.frames.append(number)
                window.pictures.append(picture)
        while filling and len(filling[0][1].frames) == length:
            window = filling.popleft()[1]
            window.new_times, times = times, []
            yield window


def ending_with_the_video(tiles: Iterable[Window]) -> Iterator[Window]:
    """Moves the last of tiled windows back, so that earlier frames replace its repeated one."""
    previous = None
    for window, following in itertools.pairwise(itertools.chain(tiles, [None])):
        assert window
        if previous and not following:
            real = window.frames.index(window.frames[-1]) + 1
            window.frames = previous.frames[real:] + window.frames[:real]
            window.pictures = previous.pictures[real:] + window.pictures[:real]
        previous = dataclasses.replace(window)
        yield window


def heatmap_per_frame(
    predicted: Iterable[tuple[Window, Float[np.ndarray, "time 64 64"]]],
) -> Iterator[tuple[float, Heatmap]]:
    """Every frame's time and map: the mean of its predictions, or a blend of its neighbours'.

    Blending maps rather than points keeps a saccade a jump, not a sweep across the scene.
    """
    unreported: collections.deque[float] = collections.deque()
    maps: dict[int, list[Heatmap]] = collections.defaultdict(list)
    previous, previous_time, previous_map = -1, 0.0, np.zeros(())
    for current in itertools.chain(predicted, [None]):
        # No later window reaches back before this one's first frame.
        final_before = current[0].frames[0] if current else math.inf
        for frame in sorted(frame for frame in maps if frame < final_before):
            *between, time = [unreported.popleft() for _ in range(frame - previous)]
            mean = np.mean(maps.pop(frame), 0)
            for moment in between:
                share = (moment - previous_time) / (time - previous_time)
                yield moment, previous_map + share * (mean - previous_map)
            yield time, mean
            previous, previous_time, previous_map = frame, time, mean
        if current:
            window, heatmaps = current
            unreported.extend(window.new_times)
            for frame, heatmap in zip(window.frames, heatmaps, strict=True):
                maps[frame].append(heatmap)
