"""What a reader is told about the video, and the two ways from samples to frames."""

from __future__ import annotations

import dataclasses
import decimal
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from egojax.data.gaze import Event, GazeTrack
from egojax.errors import UserError

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    Nanoseconds = Int[np.ndarray, "rows"]

SECOND = 10**9
TIME_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
MOST_SECONDS, MOST_FRAMES = 24 * 3600, 24 * 3600 * 60
_FURTHEST = SECOND // 20


@dataclasses.dataclass(frozen=True)
class GazeOptions:
    """What a file does not say itself.

    Attributes:
        units: `pixels` or `fractions`.
        origin: `top-left` or `bottom-left`.
        time_unit: `s`, `ms`, `us` or `ns`.
        size: (width, height) of the grid that pixels are in, if not the video's.
        start: The video's first frame, in the file's own time or frame numbers.
        columns: Which column holds what, as in `x=NAME,y=NAME,time=NAME`.
    """

    units: str | None = None
    origin: str | None = None
    time_unit: str | None = None
    size: tuple[int, int] | None = None
    start: str | float | None = None
    columns: str | None = None

    def __post_init__(self) -> None:
        for value, known in (
            (self.units, ("pixels", "fractions")),
            (self.origin, ("top-left", "bottom-left")),
            (self.time_unit, tuple(TIME_UNITS)),
        ):
            if value not in (None, *known):
                raise UserError(f"a gaze option is {value!r}; use one of {', '.join(known)}")
        self.start_in(1)

    def start_in(self, ticks: int) -> int:
        """With each of the file's units as `ticks`. A float would round nanoseconds."""
        try:
            start = round(decimal.Decimal(str(self.start or 0)) * ticks)
        except (ArithmeticError, ValueError):
            start = 2**63
        if not abs(start) < 2**62:
            raise UserError(f"--gaze-start is {self.start}; give a time or a frame of the file")
        return start


@dataclasses.dataclass(frozen=True)
class Scene:
    """The video that gaze belongs to, as far as it is known.

    Attributes:
        size: (width, height), upright.
        times: Of its frames, in seconds from the first.
        fps: Stands in for `times` where there is no video.
    """

    options: GazeOptions
    size: tuple[int, int] | None = None
    times: Float[np.ndarray, "frames"] | None = None
    fps: float | None = None


def track_of(
    position: Float[np.ndarray, "rows 2"],
    valid: Bool[np.ndarray, "rows"] | bool = True,
    event: Int[np.ndarray, "rows"] | Event = Event.UNKNOWN,
) -> GazeTrack:
    """A track with a row for each sample."""
    valid = valid & (np.abs(position) < 1e6).all(1) & (event != Event.UNTRACKED)
    events = np.where(valid, event, Event.UNTRACKED).astype(np.uint8)
    return GazeTrack(np.where(valid[:, None], position, np.nan), events)


def from_bottom_left(position: Float[np.ndarray, "rows 2"]) -> Float[np.ndarray, "rows 2"]:
    return position * (1, -1) + (0, 1)


def by_frame(samples: GazeTrack, frames: Int[np.ndarray, "rows"]) -> GazeTrack:
    """A frame takes the mean position of its usable rows, and the event of the last."""
    track = GazeTrack.untracked(max(int(frames.max()) + 1, 0))
    rows = np.flatnonzero(samples.tracked & (frames >= 0))
    rows = rows[np.argsort(frames[rows], kind="stable")]
    known, first, counts = np.unique(frames[rows], return_index=True, return_counts=True)
    track.position[known] = np.add.reduceat(samples.position[rows], first) / counts[:, None]
    track.event[known] = samples.event[rows[first + counts - 1]]
    return track


def by_time(
    path: Path,
    samples: GazeTrack,
    times: Nanoseconds,
    scene: Scene,
    frame_times: Nanoseconds | None = None,
) -> GazeTrack:
    """A frame takes the nearest sample, if that is within 50 ms.

    `times` count from the first frame, unless `frame_times` are given on the same clock.
    """
    order = np.argsort(times, kind="stable")
    times = times[order]
    if frame_times is None:
        frame_times = np.round(_frame_seconds(path, scene, times[-1] / SECOND) * SECOND).astype(int)
    after = np.searchsorted(times, frame_times)
    candidates = np.stack([after - 1, after]).clip(0, len(times) - 1)
    distances = np.abs(times[candidates] - frame_times)
    nearest = np.where(distances[1] < distances[0], candidates[1], candidates[0])
    if not (near := distances.min(0) <= _FURTHEST).any():
        first, last, end = (np.array([times[0], times[-1], frame_times[-1]]) - frame_times[0]) / 1e9
        raise no_overlap(
            path, f"it runs from {first:.2f} to {last:.2f} s, the video to {end:.2f} s"
        )
    return samples.at(np.where(near, order[nearest], -1))


def _frame_seconds(path: Path, scene: Scene, last: float) -> Float[np.ndarray, "frames"]:
    if scene.times is not None:
        return scene.times
    if not scene.fps:
        raise UserError(f"{path}: has times and no frame numbers; give its --video, or --fps")
    if not last < MOST_SECONDS:
        raise no_overlap(path, f"it ends at {last:.0f} s, which is past 24 hours")
    return np.arange(int(max(last, 0) * scene.fps + 0.5) + 1) / scene.fps


def no_overlap(path: Path, cause: str) -> UserError:
    return UserError(
        f"{path}: does not overlap its video ({cause}); if they are of one recording, give the "
        "file's time or frame at the video's start as --gaze-start"
    )
