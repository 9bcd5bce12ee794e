"""When each row of a table was taken: by its frame or its time, if its other clocks agree."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from egojax.data.gaze import GazeTrack
from egojax.data.tables import Table, time_unit_of
from egojax.data.trackers.columns import Columns
from egojax.data.trackers.samples import (
    FURTHEST,
    MOST_FRAMES,
    SECOND,
    TIME_UNITS,
    Scene,
    by_frame,
    by_time,
    no_overlap,
)
from egojax.errors import UserError

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    Rows = Bool[np.ndarray, "rows"]
    Values = Float[np.ndarray, "rows"]

_PLAIN_TIME = re.compile(r"(time|timestamp|time stamp|t)( \w+)?|(milli)?seconds")


def align(
    table: Table, columns: Columns, samples: GazeTrack, rows: Rows, scene: Scene
) -> tuple[GazeTrack, str]:
    """Returns the frames' track from those `rows` of the samples, and the column it went by."""
    times = sorted(columns["time"], key=lambda name: (not _PLAIN_TIME.fullmatch(name), name))
    clocks = {name: values for name in times if (values := _running(table, name)) is not None}
    name, *_ = columns["frame"] or clocks or times
    if not (rows := rows & table.filled(name)).any():
        raise UserError(f"{table.path}: no sample has a {name!r}; check the export")
    samples = samples.at(np.flatnonzero(rows))
    rivals = {other: values[rows] for other, values in clocks.items() if other != name}
    if columns["frame"]:
        if not times:
            scene.options.require_agreement(table.path, time_unit=None)
        frames = _frames(table, name, rows, scene)
        _require_one_series(table, name, frames, samples)
        if (seconds := _seconds_of(frames, scene)) is not None:
            _require_agreement(table, f"frame={name}", seconds, rivals, scene)
        require_within_video(table, frames, scene)
        return by_frame(samples, frames), name
    nanoseconds = _nanoseconds(table, name, rows, scene, rivals)
    _require_one_series(table, name, nanoseconds, samples)
    steps = steps_of(nanoseconds)
    if len(nanoseconds) >= max(2 * len(steps) + 2, 20) and not (steps <= FURTHEST).any():
        raise UserError(
            f"{table.path}: many rows share each value of {name!r}, so it is rounded or is no "
            "clock; save it with more decimals, or pass --gaze-columns time=NAME"
        )
    first, last = nanoseconds.min() / SECOND, nanoseconds.max() / SECOND
    # Gaze that both starts late and outlasts its video is on another clock.
    end = np.inf if scene.times is None or scene.options.start is not None else scene.times[-1]
    if first > 0.5 and last > end + 0.5:
        raise no_overlap(
            table.path, f"it runs from {first:.2f} to {last:.2f} s, the video to {end:.2f} s"
        )
    return by_time(table.path, samples, nanoseconds, scene), name


def steps_of(times: np.ndarray) -> np.ndarray:
    """Returns the intervals between distinct times. `np.unique` takes many times as long."""
    steps = np.diff(np.sort(times))
    return steps[steps > 0]


def _values(table: Table, name: str) -> Values:
    return (table.seconds if table.is_clock(name) else table.numbers)(name, optional=True)


def _stated_unit(table: Table, name: str) -> str | None:
    return "s" if table.is_clock(name) else time_unit_of(name)


def _running(table: Table, name: str) -> Values | None:
    """Returns a column's values if it is a clock, and not a duration, a date or a trial's start."""
    try:
        values = _values(table, name)
    except UserError:
        # One damaged cell must not hand the table over to another clock.
        if _PLAIN_TIME.fullmatch(name) and table.matches(name, r"^-?[\d.,]+$").mean() > 0.5:
            raise
        return None
    steps = np.sign(np.diff(values[~np.isnan(values)]))
    return values if abs(steps.sum()) > max(0.8 * np.abs(steps).sum(), 0.05 * len(steps)) else None


def _frames(table: Table, name: str, rows: Rows, scene: Scene) -> Int[np.ndarray, "rows"]:
    values = table.numbers(name, optional=True) - scene.options.start_in(1)
    good = (values % 1 == 0) & (np.abs(values) < MOST_FRAMES)
    table.require(good | ~rows, name, "which is no frame's number")
    if scene.options.start is None and values[rows].min() == 1:
        raise UserError(f"{table.path}: may count frames from 1; pass --gaze-start 1, or 0")
    return values[rows].astype(np.int64)


def require_within_video(table: Table, frames: Int[np.ndarray, "rows"], scene: Scene) -> None:
    count = np.inf if scene.times is None or scene.options.start is not None else len(scene.times)
    if frames.max() > 1.02 * count + 2:
        span = f"it runs from frame {frames.min()} to {frames.max()}"
        raise no_overlap(table.path, f"{span}, the video to {count - 1}")


def _seconds_of(frames: Int[np.ndarray, "rows"], scene: Scene) -> Values | None:
    if not scene.fps:
        return None
    times = np.zeros(1) if scene.times is None else scene.times
    shown = frames.clip(0, len(times) - 1)
    return times[shown] + (frames - shown) / scene.fps


def _nanoseconds(
    table: Table, name: str, rows: Rows, scene: Scene, rivals: dict[str, Values]
) -> Int[np.ndarray, "rows"]:
    """They count from the video's first frame."""
    values, options = _values(table, name), scene.options
    if stated := _stated_unit(table, name):
        options.require_agreement(table.path, time_unit=stated)
    step = np.median(steps) if len(steps := steps_of(values[rows])) else 0
    # No tracker takes 2,000 samples a second, so only seconds can step by less than a half.
    if not (unit := stated or options.time_unit or ("s" if step < 0.5 else None)):
        raise UserError(
            f"{table.path}: does not say the unit of {name!r}; "
            "pass --gaze-time-unit s, ms, us or ns"
        )
    if 0 < step * (ticks := TIME_UNITS[unit]) < SECOND / 5000:
        raise UserError(f"{table.path}: samples are only {step:g} {unit} apart; is that the unit?")
    table.require(~(np.abs(values) * ticks >= 2**62), name, f"which is too large for {unit}")
    if ticks == 1 and table.matches(name, r"^-?\d+$").all():
        times = table.integers(name)[rows]
    else:
        times = np.round(values[rows] * ticks).astype(np.int64)
    times = times - options.start_in(ticks)
    _require_agreement(table, f"time={name}", times / SECOND, rivals, scene)
    return times


def _require_agreement(
    table: Table, chosen: str, seconds: Values, rivals: dict[str, Values], scene: Scene
) -> None:
    """A clock that could be the video's must tell the same time, and any other the same rate."""
    for name, values in rivals.items():
        known = ~np.isnan(values)
        ours, theirs = seconds[known], values[known]
        if len(ours) < 2 or not (np.ptp(ours) and np.ptp(theirs)):
            continue
        if unit := _stated_unit(table, name) or (chosen[0] == "f" and scene.options.time_unit):
            scale = TIME_UNITS[unit] / SECOND
        else:
            scale = 1000.0 ** min(round(np.log10(np.ptp(ours) / np.ptp(theirs)) / 3), 0)
        start = scene.options.start
        apart = (theirs - (float(start or 0) if chosen[0] == "t" else 0)) * scale - ours
        length = max(np.ptp(ours), 0 if scene.times is None else scene.times[-1])
        rival = abs(theirs.min() - float(start or 0)) * scale < length
        rival &= start is None or chosen[0] == "t"
        # A frame lasts a while, so its samples' times are spread out.
        slack = FURTHEST / SECOND / 2 + (1 / scene.fps if chosen[0] == "f" and scene.fps else 0)
        offset = np.median(apart)
        drift = np.percentile(np.abs(apart - offset), 95)
        if drift > slack + (0 if rival else 0.01 * np.ptp(ours)) or (rival and abs(offset) > slack):
            raise UserError(
                f"{table.path}: {chosen.partition('=')[2]!r} and {name!r} disagree by up to "
                f"{drift + rival * abs(offset):.2f} s; name the one that is the video's, as "
                f"--gaze-columns '{chosen}' or 'time={name}'"
            )


def _require_one_series(
    table: Table, name: str, moments: Int[np.ndarray, "rows"], samples: GazeTrack
) -> None:
    """Several people's rows, with no column to say whose, follow each other or take turns."""
    runs = np.split(moments, np.flatnonzero(np.diff(moments) < 0)[: len(moments) // 10] + 1)
    if (np.diff(moments) < 0).sum() <= len(moments) // 10:
        # The ends of a run are left out, since one stray row starts or ends one too.
        spans = [run[-2] - run[1] for run in runs if len(run) > 3]
        if sum(spans) > 1.1 * np.ptp(moments):
            raise UserError(
                f"{table.path}: {name!r} starts again part of the way down, as for several people "
                "or recordings; save each as its own file, or sort the rows if they are of one"
            )
    points = samples.position[np.argsort(moments, kind="stable")]
    if len(points := points[~np.isnan(points[:, 0])][:10_000]) >= 20:
        steps = [np.median(np.hypot(*(points[n:] - points[:-n]).T)) for n in range(1, 9)]
        if steps[0] > max(0.05, 4 * min(steps)):
            raise UserError(
                f"{table.path}: its rows take turns between places far apart, as for several "
                "people or recordings; save each as its own file"
            )
