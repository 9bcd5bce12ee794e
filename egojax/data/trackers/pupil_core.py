"""Pupil Core: the `gaze_positions.csv` that Pupil Player exports."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from egojax.data.gaze import GazeTrack
from egojax.data.tables import Header, Table
from egojax.data.trackers.samples import (
    LEAST_CONFIDENCE,
    MOST_FRAMES,
    UNWRITTEN,
    Scene,
    by_frame,
    described,
    from_bottom_left,
    read_samples,
    require_frame_times,
    track_of,
)
from egojax.errors import UserError, first_line

if TYPE_CHECKING:
    from jaxtyping import Float, Int

    Frames = Int[np.ndarray, "rows"]
    Seconds = Float[np.ndarray, "frames"]

_FRAME_TIMES, _LOOKUP = "world_timestamps.npy", "world_lookup.npy"
# Pupil Player fills a longer gap with frames that `world_index` counts and the video lacks.
_GAP_SECONDS = 1.0


def is_export(names: list[str]) -> bool:
    indexed = "world index" in names or {"index", "confidence"} <= set(names)
    return indexed and "norm pos x" in names


def clock_files(gaze_file: Path) -> list[Path]:
    """Returns where the frames' times may be: in the recording's folder, then in the export's."""
    folders = gaze_file.absolute().parents[:2]
    recording = [folder.parent for folder in folders if folder.name.startswith("exports")]
    return [
        folder / name for folder in [*recording, folders[0]] for name in (_FRAME_TIMES, _LOOKUP)
    ]


def read_export(header: Header, scene: Scene) -> GazeTrack:
    path = header.path
    scene.options.require_agreement(
        path, units="fractions", origin="bottom-left", time_unit="s", size=None
    )
    index, confidence = header.first_of("world index") or "index", header.first_of("confidence")
    time = header.first_of("gaze timestamp", "world timestamp", "timestamp")
    clock = _clock_file(path, scene) if time and scene.options.start is None else None
    names = ("norm pos x", "norm pos y", time if clock else index, confidence)
    table = read_samples(header, *names)
    position = np.stack([table.numbers(name, optional=True) for name in names[:2] if name], 1)
    confident = table.numbers(confidence, optional=True) >= LEAST_CONFIDENCE if confidence else True
    if time and clock:
        frames = _nearest_frames(table.numbers(time), _frame_times(clock, scene))
        if frames.max() < 0:
            raise UserError(f"{path}: does not overlap {clock}; use the files of one recording")
    else:
        frames = _indexed_frames(table, index, scene)
    track = by_frame(track_of(from_bottom_left(position), confident), frames)
    return described(track, "Pupil Core export", header, *names)


def _clock_file(path: Path, scene: Scene) -> Path | None:
    """An export has a video and times of its own, so the times beside the video come first."""
    files = clock_files(path)
    if video := scene.video:
        files = [video.with_name(f"{video.stem}_timestamps.npy"), video.with_name(_LOOKUP), *files]
    return next((file for file in files if file.is_file()), None)


def _frame_times(clock: Path, scene: Scene) -> Seconds:
    try:
        times = np.load(clock)
        if clock.name == _LOOKUP:
            times = times["timestamp"][times["container_idx"] >= 0]
        times = times.astype(float)
        if times.ndim != 1 or len(times) < 2 or not np.isfinite(times).all():
            raise ValueError("it holds no frame times")
    except (OSError, EOFError, ValueError, TypeError, LookupError) as error:
        raise UserError(f"{clock}: cannot be read ({first_line(error)}); copy it again") from None
    require_frame_times(clock, times, scene, UNWRITTEN)
    return times


def _nearest_frames(times: Float[np.ndarray, "rows"], frame_times: Seconds) -> Frames:
    """A sample in a gap, or beyond either end of the video, gets frame -1."""
    frames = np.searchsorted((frame_times[:-1] + frame_times[1:]) / 2, times)
    intervals = np.diff(frame_times, prepend=-np.inf, append=np.inf)
    in_gap = intervals[np.searchsorted(frame_times, times)] > _GAP_SECONDS
    far = np.abs(times - frame_times[frames]) > np.quantile(intervals, 0.25, method="lower") / 2
    return np.where(in_gap & far, -1, frames)


def _indexed_frames(table: Table, index: str, scene: Scene) -> Frames:
    frames = table.integers(index)
    table.require((frames >= 0) & (frames < MOST_FRAMES), index, "which is no frame's number")
    if scene.times is not None and (np.diff(scene.times) > _GAP_SECONDS).any():
        raise UserError(
            f"{table.path}: its {index} counts frames that a gap in the video lacks; keep its "
            f"gaze_timestamp and the recording's {_FRAME_TIMES}, and give no --gaze-start"
        )
    if scene.options.start is None and scene.times is not None and frames.max() > len(scene.times):
        raise UserError(
            f"{table.path}: runs to frame {frames.max()}, past a video of {len(scene.times)}; use "
            f"the recording's own world.mp4 with its {_FRAME_TIMES}, or give an export's first "
            "frame as --gaze-start"
        )
    return frames - scene.options.start_in(1)
