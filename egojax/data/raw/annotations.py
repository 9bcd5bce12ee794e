"""The two tables that a user may write for their recordings: action segments, and splits."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from egojax.data.raw.recordings import Found
from egojax.data.tables import Header, Table, find_header
from egojax.data.trackers.samples import MOST_SECONDS
from egojax.errors import UserError
from egojax.system.files import digest

LAST_FIFTH = (5, 5)
MOST_CLASSES = 10_000
_COLUMNS = {
    "recording": ("recording", "video", "file", "filename"),
    "start": ("start", "start s", "start seconds", "start time", "begin"),
    "end": ("end", "end s", "end seconds", "end time", "stop"),
    "action": ("action", "label", "class"),
    "wearer": ("wearer", "participant", "subject"),
    "split": ("split", "set"),
    **{f"gaze {name}": (f"gaze {name}",) for name in ("start", "origin", "units", "time unit")},
}
# For each column's role, each recording's cell.
Columns = dict[str, dict[str, str]]


class Segment(NamedTuple):
    video: str
    start: float
    end: float
    action: str


def _header(path: Path, others: Sequence[str], needs: str) -> Header:
    """A title may hold one of the names, but hardly two."""
    recording = set(_COLUMNS["recording"])
    header = find_header(path, lambda names: recording & set(names) and set(others) & set(names))
    if header is None:
        raise UserError(f"{path}: needs a header with {needs}")
    return header


def _videos_named(table: Table, column: str, found: list[Found]) -> list[list[Found]]:
    """A row may give a recording, or a video's path or name, with or without its suffix."""
    by_path, by_name = collections.defaultdict(list), collections.defaultdict(list)
    for each in found:
        paths = {each.recording, each.name, each.name + each.video.suffix}
        for path in {path.casefold() for path in paths}:
            by_path[path].append(each)
        folder = each.name.rpartition("/")[0].casefold()
        for name in {path.casefold().rsplit("/", 1)[-1] for path in paths} | {folder} - {""}:
            by_name[name].append(each)
    cells = [cell.casefold().replace("\\", "/").strip("/") for cell in table.text(column)]
    rows = [by_path.get(cell) or by_name.get(cell, []) for cell in cells]
    table.require(
        [*map(bool, rows)], column, f"which names no recording, as {found[0].name!r} does"
    )
    alone = [len({each.recording for each in row}) == 1 for row in rows]
    table.require(alone, column, "which fits several recordings; give the video's path")
    return rows


def read_segments(path: Path, found: list[Found]) -> list[Segment]:
    """Times are in seconds from the start of the video."""
    header = _header(
        path, _COLUMNS["start"] + _COLUMNS["action"], "recording, start, end and action"
    )
    names = [header.first_of(*_COLUMNS[role]) or role for role in list(_COLUMNS)[:4]]
    table, (recording, start, end, action) = header.read(*names), names
    videos = _videos_named(table, recording, found)
    table.require([len(row) == 1 for row in videos], recording, "which has parts; name the video")
    starts, ends, actions = table.numbers(start), table.numbers(end), table.text(action)
    table.require(starts >= 0, start, "which is before the video")
    table.require(ends > starts, end, "which is not after the start")
    table.require(ends < MOST_SECONDS, end, "which is past 24 hours; give seconds")
    table.require([*map(bool, actions)], action, "and must be a name")
    spellings: dict[str, str] = {}
    for name in sorted(" ".join(name.split()) for name in actions):
        spellings.setdefault(name.casefold(), name)
    if len(spellings) > MOST_CLASSES:
        raise UserError(f"{path}: has over {MOST_CLASSES} actions, the limit; is {action} right?")
    rows = zip(videos, starts.tolist(), ends.tolist(), actions, strict=True)
    return sorted(
        {Segment(v[0].name, a, b, spellings[" ".join(n.split()).casefold()]) for v, a, b, n in rows}
    )


def choose_splits(
    found: list[Found], given: Columns, fold: tuple[int, int] = LAST_FIFTH
) -> dict[str, str]:
    """Returns each recording's split: as the table says, by wearer, or by recording.

    Args:
        fold: Which of how many parts is the test split, from 1. A lone recording is `train`.
    """
    wearers = {each.recording: each.wearer for each in found}
    if "split" in given:
        return given["split"]
    wearers = {name: given.get("wearer", wearers)[name] for name in wearers}
    groups = {name: wearer or f"recording {name}" for name, wearer in wearers.items()}
    if len(set(groups.values())) == 1:
        groups = {name: name for name in wearers}
    ordered, (part, parts) = sorted(set(groups.values()), key=digest), fold
    size, place = max(len(ordered) / parts, 1), parts - part
    held = ordered[round(place * size) : round((place + 1) * size)] if ordered[1:] else []
    if ordered[1:] and not held:
        count = len(ordered)
        raise UserError(
            f"--fold {part}/{parts}: there are only {count} wearers or recordings to hold out; "
            f"give 1/{count} to {count}/{count}"
        )
    return {name: "test" if group in held else "train" for name, group in groups.items()}


def read_splits(path: Path, found: list[Found]) -> Columns:
    """Every recording that has a gaze file needs a row. Only gaze options may be left empty."""
    optional = list(_COLUMNS)[4:]
    header = _header(
        path,
        [name for role in optional for name in _COLUMNS[role]],
        "recording, and wearer or split",
    )
    roles = {role: name for role in optional if (name := header.first_of(*_COLUMNS[role]))}
    recording = header.first_of(*_COLUMNS["recording"]) or "recording"
    table = header.read(recording, *roles.values())
    recordings = [row[0].recording for row in _videos_named(table, recording, found)]
    if missing := {each.recording for each in found if each.gaze_file.exists()} - set(recordings):
        raise UserError(f"{path}: has no row for {min(missing)!r}; give every recording one")
    given = {}
    for role, column in roles.items():
        cells = [cell.casefold() for cell in table.text(column)]
        if role == "split":
            cells = ["validation" if cell in ("val", "valid") else cell for cell in cells]
            known = [cell in ("train", "validation", "test") for cell in cells]
            table.require(known, column, "not train, validation or test")
            if "train" not in cells:
                raise UserError(f"{path}: puts no recording in train")
        if role == "wearer":
            table.require([*map(bool, cells)], column, "and must be a name")
        given[role] = dict(zip(recordings, cells, strict=True))
        agree = [given[role][name] == cell for name, cell in zip(recordings, cells, strict=True)]
        table.require(agree, column, "and a later row of that recording differs")
    return given


def gaze_options_of(recording: str, given: Columns) -> dict[str, str]:
    return {
        role.removeprefix("gaze ").replace(" ", "_"): cell.replace(",", ".")
        for role, cells in given.items()
        if role.startswith("gaze ") and (cell := cells.get(recording))
    }
