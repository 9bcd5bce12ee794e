"""SMI BeGaze sample exports, versions 3.1 and 3.4: the gaze files of EGTEA Gaze+."""

from __future__ import annotations

import csv
import functools
import itertools
import math
import operator
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from egojax.data.gaze import Event, GazeTrack
from egojax.data.tables import Header, plain_name
from egojax.data.text import lines_of, read_lines
from egojax.data.trackers.samples import GazeOptions, Scene, by_frame, described, track_of
from egojax.errors import UserError

TIMECODE_FPS = 24
MOST_FRAMES = 24 * 3600 * TIMECODE_FPS
_EVENTS = {
    "fixation": Event.FIXATION.value,
    "saccade": Event.SACCADE.value,
    "blink": Event.UNTRACKED.value,
    "-": Event.UNKNOWN.value,
}
_POSITION_COLUMN = re.compile(r"[blr][\s_]+por[\s_]+x[\W_]+px", re.IGNORECASE)
_AREA = re.compile(r"calibration\s+area\W+([1-9]\d*)\D+([1-9]\d*)", re.IGNORECASE)
_TIMECODE = re.compile(r"(\d+):([0-5]?\d):([0-5]?\d):(\d+)")


_Sample = tuple[float, int, float, float, int]  # Time, frame, x, y and event.


def read_begaze(path: Path, fps: float | None = None) -> GazeTrack:
    """With `fps`, it checks that the file's frames are those of a video at that rate."""
    return _read(path, read_lines(path), Scene(GazeOptions(), fps=fps))


def read_export(header: Header, scene: Scene) -> GazeTrack:
    track = _read(header.path, lines_of(header.text), scene)
    if start := scene.options.start_in(1):
        track = track.at(np.arange(max(start, -len(track)), len(track)))
    _, frame, x, y, event = (header.names[i] for i in _find_columns(header.names))
    return described(track, "BeGaze samples", header, x, y, frame, event)


def _read(path: Path, lines: list[str], scene: Scene) -> GazeTrack:
    header = next((i for i, line in enumerate(lines) if _POSITION_COLUMN.search(line)), None)
    if header is None:
        raise UserError(f"{path}: not a BeGaze sample export; it has no 'POR X [px]' column")
    area = _AREA.search("\n".join(lines[:header]))
    if not area:
        raise UserError(
            f"{path}: no '## Calibration Area' line gives the size of its pixel grid; "
            "use the export with its header"
        )
    size, fps = (int(area[1]), int(area[2])), scene.fps
    scene.options.require_agreement(
        path, units="pixels", origin="top-left", time_unit="us", size=size
    )
    if "frame" not in plain_name(lines[header]).split():
        raise UserError(
            f"{path}: has no 'frame' column to tie it to its video; "
            "export it from BeGaze again, with the frame counter"
        )
    samples = np.fromiter(itertools.chain.from_iterable(_samples(path, lines, header)), float)
    samples = samples.reshape(-1, 5)
    if not len(samples):
        raise UserError(f"{path}: has a header but no samples")

    samples = samples[np.argsort(samples[:, 0], kind="stable")]
    seconds, frames = np.diff(samples[[len(samples) // 10, -1 - len(samples) // 10], :2].T).ravel()
    if fps and (seconds := seconds / 1e6) > 5 and abs(frames / seconds / fps - 1) > 0.02:
        raise UserError(
            f"{path}: counts {frames / seconds:.4g} frames a second, and its video {fps:.4g}; "
            "use the original video"
        )
    position = samples[:, 2:4] / size
    return by_frame(track_of(position, position.any(1), samples[:, 4]), samples[:, 1].astype(int))


def _samples(path: Path, lines: list[str], header: int) -> Iterator[_Sample]:
    separator, line = max("\t;,|", key=lines[header].count), header + 1
    rows = (  # Splitting takes half the time, and only spreadsheets add quotes.
        next(csv.reader([text], delimiter=separator)) if '"' in text else text.split(separator)
        for text in lines[header:]
    )
    try:
        names = [plain_name(name) for name in next(rows)]
        columns = _find_columns(names)
        kind = names.index("type") if "type" in names else None
        width = max(i for i, name in enumerate(names) if name) + 1
        wanted, least = operator.itemgetter(*columns), max(columns) + 1
        for row in rows:
            line += 1
            if not any(map(str.strip, row)) or row[0].startswith("#"):
                continue
            if kind is not None and kind < len(row) and row[kind].strip().upper() == "MSG":
                continue
            if len(row) < least or "".join(row[width:]).strip():
                raise ValueError(f"{len(row)} columns where the header has {width}")
            yield _parse(*map(str.strip, wanted(row)))
    except (ValueError, csv.Error) as error:
        raise UserError(f"{path}, line {line}: {error}; restore the original export") from None


def _find_columns(names: list[str]) -> list[int]:
    # Version 3.4 has each eye's columns too, beside the binocular ones.
    eye = next((eye for eye in "blr" if f"{eye} por x px" in names), "b")
    wanted = ["time", "frame", f"{eye} por x px", f"{eye} por y px", f"{eye} event info"]
    for name in wanted:
        if names.count(name) != 1:
            raise ValueError(f"the header has {names.count(name)} columns named {name!r}, not 1")
    return [names.index(name) for name in wanted]


def _parse(time: str, frame: str, x: str, y: str, event: str) -> _Sample:
    if (kind := _EVENTS.get(event.lower())) is None:
        raise ValueError(f"the event {event[:30]!r} is not Fixation, Saccade, Blink or -")
    if "e" in time.lower():
        raise ValueError(f"the time {time[:30]!r} has been rounded, as spreadsheets do")
    if "nan" in (x.lower(), y.lower()):  # Version 3.4 writes it when it has lost both eyes.
        x = y = "0"
    return _number(time), _frame(frame), _number(x), _number(y), kind


def _number(text: str) -> float:
    # BeGaze writes two decimals, so "1,234" could only be a spreadsheet's thousands.
    if text[-4:-3] == ",":
        raise ValueError(f"the comma in {text[:30]!r} could mark thousands or decimals")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e18:
        raise ValueError(f"{text[:30]!r} is not a number")
    return value


@functools.lru_cache(maxsize=1)  # A frame's rows come together.
def _frame(text: str) -> int:
    if timecode := _TIMECODE.fullmatch(text):
        hours, minutes, seconds, frames = map(int, timecode.groups())
        if frames >= TIMECODE_FPS:
            raise ValueError(f"the timecode {text} is not of a {TIMECODE_FPS} fps video")
        frame: float = ((hours * 60 + minutes) * 60 + seconds) * TIMECODE_FPS + frames
    else:
        frame = _number(text)
    if frame != int(frame) or not 0 <= frame < MOST_FRAMES:
        raise ValueError(f"the frame {text[:30]!r} is not a whole number within 24 hours")
    return int(frame)
