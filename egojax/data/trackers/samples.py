"""What a reader is told about the video, and the two ways from samples to frames."""

from __future__ import annotations

import dataclasses
import decimal
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.data.gaze import Event, GazeTrack
from egojax.data.tables import Header, Table, plain_name
from egojax.errors import UserError

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    Nanoseconds = Int[np.ndarray, "rows"]

SECOND = 10**9
TIME_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
MOST_SECONDS, MOST_FRAMES = 24 * 3600, 24 * 3600 * 60
FURTHEST = SECOND // 20
ROLES = (
    "x",
    "y",
    "time",
    "frame",
    "valid",
    "invalid",
    "confidence",
    "event",
    "fixation",
    "saccade",
)
LEAST_CONFIDENCE = 0.6
# A recording that is stopped can leave its last few times or frames unwritten.
UNWRITTEN = 3
_WHOSE = re.compile(
    r"(participant|subj(ect)?|wearer|person|observer|user|pid|recording|session|video)"
    r" ?(id|name|code|no|nr|number)?"
)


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
        if self.size is not None:
            object.__setattr__(self, "size", tuple(self.size))
        self.start_in(1)
        self.named_columns()

    def named_columns(self) -> dict[str, str]:
        """Returns the plain name of the column for each role. An empty name means no column."""
        if self.columns is None:
            return {}
        pairs = [part.partition("=") for part in re.split(r"[,;](?=\s*\w+\s*=)", self.columns)]
        named = {role.strip().lower(): plain_name(name) for role, equals, name in pairs if equals}
        if len(named) < len(pairs) or not set(named) <= set(ROLES):
            raise UserError(
                f"--gaze-columns is {self.columns!r}; write x=NAME,y=NAME,time=NAME, "
                f"with each of {', '.join(ROLES)} at most once"
            )
        return named

    def require_agreement(self, path: Path, **facts: object) -> None:
        """Refuses an option that contradicts what the file says, or is of no use for it (None)."""
        for name, fact in facts.items():
            if (given := getattr(self, name)) not in (None, fact):
                given, fact = (
                    "x".join(map(str, value)) if isinstance(value, tuple) else value
                    for value in (given, fact)
                )
                cause = f"contradicts its own, {fact}" if fact else "does not apply to it"
                raise UserError(
                    f"{path}: --gaze-{name.replace('_', '-')} {given} {cause}; "
                    "leave that option out for this file"
                )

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
        video: Its path.
        start: Its first frame's time on its container's clock, in seconds.
    """

    options: GazeOptions
    size: tuple[int, int] | None = None
    times: Float[np.ndarray, "frames"] | None = None
    fps: float | None = None
    video: Path | None = None
    start: float = 0.0

    def knowing(self, path: Path, **facts: Any) -> Scene:
        """Returns the scene with what a file's format settles as its options, which must agree."""
        self.options.require_agreement(path, **facts)
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **facts))


def read_samples(header: Header, *names: str | None) -> Table:
    """Reads those columns of a table, which must be of one person and one recording."""
    owners = [name for name in header.names if _WHOSE.fullmatch(name)]
    table = header.read(*names, *owners)
    for name in owners:
        if len(values := [value for value in table.labels(name)[0] if plain_name(value)]) > 1:
            raise UserError(
                f"{header.path}: holds several recordings or people ({header.title(name)} is "
                f"{values[0][:40]!r} and {values[1][:40]!r}); save each one's rows as its own file"
            )
    return table


def described(track: GazeTrack, kind: str, header: Header, *names: str | None) -> GazeTrack:
    """Returns the track with its `source`: the kind of file, and the columns that were used."""
    titles = ", ".join(header.title(name) for name in dict.fromkeys(names) if name)
    return dataclasses.replace(track, source=f"{kind}; columns {titles}")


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
    """A frame takes the nearest sample, if that is within 50 ms. Those of one time are averaged.

    `times` count from the first frame, unless `frame_times` are given on the same clock.
    """
    times, moments = np.unique(times, return_inverse=True)
    samples = by_frame(samples, moments)
    if frame_times is None:
        frame_times = np.round(_frame_seconds(path, scene, times[-1] / SECOND) * SECOND).astype(int)
    after = np.searchsorted(times, frame_times)
    candidates = np.stack([after - 1, after]).clip(0, len(times) - 1)
    distances = np.abs(times[candidates] - frame_times)
    nearest = np.where(distances[1] < distances[0], candidates[1], candidates[0])
    if not (near := distances.min(0) <= FURTHEST).any():
        first, last, end = (np.array([times[0], times[-1], frame_times[-1]]) - frame_times[0]) / 1e9
        raise no_overlap(
            path, f"it runs from {first:.2f} to {last:.2f} s, the video to {end:.2f} s"
        )
    return samples.at(np.where(near, nearest, -1))


def require_frame_times(
    clock: Path, frame_times: Nanoseconds, scene: Scene, slack: int = 0
) -> None:
    """Time `n` is frame `n`'s, so a row too many or too few would shift all that follow."""
    if (np.diff(frame_times) < 0).any():
        raise UserError(f"{clock}: its times are out of order; use the original file")
    if scene.times is not None and abs(len(frame_times) - len(scene.times)) > slack:
        raise UserError(
            f"{clock}: has {len(frame_times)} times for a video of {len(scene.times)} frames; "
            "use the uncut video and file of one recording"
        )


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
