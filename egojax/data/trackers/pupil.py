"""Pupil Labs' Neon and Invisible, as recorded or exported."""

from __future__ import annotations

import ast
import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.data.gaze import Event, GazeTrack
from egojax.data.tables import Header, find_header
from egojax.data.text import MOST_BYTES, read_bytes
from egojax.data.trackers import pupil_core
from egojax.data.trackers.marks import is_set
from egojax.data.trackers.samples import (
    UNWRITTEN,
    Scene,
    by_time,
    described,
    read_samples,
    require_frame_times,
    track_of,
)
from egojax.errors import UserError, first_line

if TYPE_CHECKING:
    from jaxtyping import Bool

    from egojax.data.trackers.samples import Nanoseconds

CAMERAS = {"Neon Scene Camera": (1600, 1200), "PI world": (1088, 1080)}
SCENE_VIDEO = re.compile(rf"({'|'.join(CAMERAS)}) v1 ps(\d+)")
_OWN_COLUMNS = {"recording id", "worn", "fixation id", "blink id", "azimuth deg"}
_TIME = ("timestamp ns", "timestamp")  # Neon Player had no unit there up to 6.0.5.
_FRAME_TIMES = ("world_timestamps.csv", "scene_timestamps.csv")
_PARTS = "gaze ps*.raw"
_NATIVE_FILES = ("*.time", _PARTS, "worn*.raw", "blinks[ .]*", "fixations[ .]*")
_EVENT_FIELDS = ["event_type", "start_timestamp_ns", "end_timestamp_ns"]
_FACTS = {"units": "pixels", "origin": "top-left", "time_unit": "ns"}


def native_gaze_file(video: Path, part: str) -> Path:
    """The cloud's 200 Hz gaze is better than the phone's, of which any part stands for all."""
    own = video.with_name(f"gaze ps{part}.raw")
    files = [video.with_name("gaze_200hz.raw"), own, *sorted(video.parent.glob(_PARTS))]
    return next((file for file in files if file.is_file()), own)


def companions(gaze_file: Path) -> list[Path]:
    """Returns every other file that a reader may read with it."""
    if gaze_file.suffix.lower() == ".raw":
        files = {path for pattern in _NATIVE_FILES for path in gaze_file.parent.glob(pattern)}
    else:  # By name, since listing a folder for each of its recordings would take quadratic time.
        files = {*map(gaze_file.with_name, _FRAME_TIMES), *pupil_core.clock_files(gaze_file)}
    return sorted(path for path in files - {gaze_file} if path.is_file())


def read_native(path: Path, scene: Scene) -> GazeTrack:
    """`gaze psN.raw` or `gaze_200hz.raw`, with the files beside it."""
    if not (name := re.fullmatch(r"gaze( ps(\d+)|_200hz)", path.stem)):
        raise UserError(f"{path}: of a Pupil Labs recording, give `gaze ps1.raw` or gaze_200hz.raw")
    video = scene.video
    clock = video.with_suffix(".time") if video and SCENE_VIDEO.fullmatch(video.stem) else None
    found = [p for p in path.parent.glob("*.time") if SCENE_VIDEO.fullmatch(p.stem)]
    found = [p for p in found if not name[2] or p.stem.endswith(f" ps{name[2]}")]
    if not clock and len(found) != 1:
        raise UserError(
            f"{path}: {len(found)} scene cameras' .time files are beside it; "
            "give the --video, from the recording's own folder"
        )
    clock = clock or found[0]
    size, frame_times = CAMERAS[clock.stem.split(" v1")[0]], _times(clock)
    scene.options.require_agreement(path, **_FACTS, size=size, columns=None)
    require_frame_times(clock, frame_times, scene, UNWRITTEN)
    if scene.options.start is not None:
        frame_times = frame_times - frame_times[0] + scene.options.start_in(1)
    # The cameras start new parts at their own moments, so the numbers need not match.
    others = sorted(set(path.parent.glob(_PARTS)) - {path}) if name[2] else []
    parts = [part for part in [path, *others] if _overlaps(part, frame_times)] or [path]
    position, times, worn = map(np.concatenate, zip(*map(_native_samples, parts), strict=True))
    blinks, movements = _events(path.parent, "blinks"), _events(path.parent, "fixations")
    events = np.full(len(times), Event.UNKNOWN)
    for code, event in enumerate((Event.SACCADE, Event.FIXATION)):
        events[_during(movements[movements[:, 0] == code], times)] = event
    samples = track_of(position / size, worn & ~_during(blinks, times), events)
    used = [part.name for part in parts] + ["blinks"] * bool(len(blinks))
    used += ["fixations"] * bool(len(movements))
    track = by_time(path, samples, times, scene, frame_times)
    return dataclasses.replace(track, source=f"Pupil Labs recording; {', '.join(used)}")


def _overlaps(part: Path, frame_times: Nanoseconds) -> bool:
    times = _binary(part.with_suffix(".time"), "<i8")
    return bool(len(times) and times.min() <= frame_times[-1] and times.max() >= frame_times[0])


def _native_samples(path: Path) -> tuple[np.ndarray, Nanoseconds, Bool[np.ndarray, "rows"]]:
    """Returns each sample's position in pixels, its time, and whether the glasses were worn."""
    position, times = _binary(path, "<2f4"), _times(path.with_suffix(".time"))
    worn_file = path.with_name(path.name.replace("gaze", "worn"))
    worn = _binary(worn_file, "u1") if worn_file.exists() else np.ones(len(times))
    lengths = [len(position), len(times), len(worn)]
    if not (count := min(lengths)) or max(lengths) - count > UNWRITTEN:
        raise UserError(
            f"{path}: has {lengths[0]} samples, {lengths[1]} times and {lengths[2]} worn flags; "
            "one file is cut short, so copy the recording again"
        )
    with np.errstate(invalid="ignore"):  # Damaged bytes can be a signalling NaN.
        return position[:count].astype(float), times[:count], worn[:count] > 0


def _times(path: Path) -> Nanoseconds:
    times = _binary(path, "<i8")
    if not (len(times) and (times > 0).all()) or np.ptp(times) > 7 * 24 * 3600e9:
        raise UserError(f"{path}: is empty, or holds impossible times; copy the recording again")
    return times


def _events(folder: Path, kind: str) -> np.ndarray:
    """Returns a row of `_EVENT_FIELDS` for each event of all parts. Older recordings have none."""
    rows, layout = [], folder / f"{kind}.dtype"
    for part in folder.glob(f"{kind} ps*.raw"):
        try:
            records = _binary(part, ast.literal_eval(read_bytes(layout).decode().strip()))
            rows += records[_EVENT_FIELDS].tolist()
        except (SyntaxError, ValueError, TypeError, LookupError):
            raise UserError(
                f"{layout}: does not describe Neon's events; copy the recording again"
            ) from None
    return np.array(rows, np.int64).reshape(-1, 3)


def _during(events: np.ndarray, times: Nanoseconds) -> Bool[np.ndarray, "rows"]:
    """Both ends count, so a sample can be in two events."""
    begun = np.searchsorted(np.sort(events[:, 1]), times, "right")
    return begun > np.searchsorted(np.sort(events[:, 2]), times, "left")


def _binary(path: Path, dtype: Any) -> np.ndarray:
    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise UserError(f"{path}: is over 1 GiB; copy the recording again")
        return np.fromfile(path, dtype, size // max(np.dtype(dtype).itemsize, 1))
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({first_line(error)})") from None


def is_export(names: list[str]) -> bool:
    own = _OWN_COLUMNS & set(names)
    timed = "timestamp ns" in names or ("timestamp" in names and len(own) > 2)
    return bool(own) and timed and "gaze x px" in names


def read_export(header: Header, scene: Scene) -> GazeTrack:
    """`gaze.csv` from Pupil Cloud, Neon Player or pl-rec-export."""
    path, size = header.path, scene.options.size or scene.size
    scene.options.require_agreement(path, **_FACTS)
    if not size or not (scene.options.size or size in CAMERAS.values()):
        video = f"the video is {size[0]}x{size[1]}" if size else "there is no --video"
        raise UserError(
            f"{path}: does not say its camera's size, and {video}; "
            "pass --gaze-size 1600x1200 for Neon, or 1088x1080 for Invisible"
        )
    time = header.first_of(*_TIME) or _TIME[0]
    worn, fixation, blink = (header.first_of(name) for name in ("worn", "fixation id", "blink id"))
    table = read_samples(
        header, *(names := ("gaze x px", "gaze y px", time, worn, fixation, blink))
    )
    position = np.stack([table.numbers(f"gaze {axis} px", optional=True) for axis in "xy"], 1)
    valid = np.ones(len(position), bool)
    valid &= is_set(table, worn) if worn else True
    valid &= ~table.filled(blink) if blink else True
    fixating = table.filled(fixation) if fixation else np.zeros_like(valid)
    samples = track_of(position / size, valid, np.where(fixating, Event.FIXATION, Event.UNKNOWN))
    times = table.integers(time) - scene.options.start_in(1)
    frame_times = _exported_frame_times(path, scene) if scene.options.start is None else None
    track = by_time(path, samples, times, scene, frame_times)
    return described(track, "Pupil Labs export", header, *names)


def _exported_frame_times(path: Path, scene: Scene) -> Nanoseconds:
    """Neon Player writes them for each video that it exports, under that video's name."""
    own = f"{scene.video.stem}_timestamps.csv" if scene.video else ""
    files = (path.with_name(name) for name in sorted(_FRAME_TIMES, key=lambda name: name != own))
    clock = next((file for file in files if file.is_file()), None)
    header = clock and find_header(clock, lambda names: set(_TIME) & set(names))
    if not header:
        raise UserError(
            f"{path}: needs the export's {' or '.join(_FRAME_TIMES)} beside it, with its "
            "`timestamp [ns]` column, or the first frame's timestamp as --gaze-start"
        )
    time = header.first_of(*_TIME) or _TIME[0]
    require_frame_times(header.path, frame_times := header.read(time).integers(time), scene)
    return frame_times
