"""The two tables that a user may write for their recordings: action segments, and splits."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from egojax.data.raw.recordings import Found
from egojax.data.raw.wearers import WEARER_COLUMN
from egojax.data.tables import Header, Table, find_header
from egojax.data.trackers.samples import MOST_SECONDS, GazeOptions
from egojax.errors import UserError

MOST_CLASSES = 10_000
_UNIT = r"( (s|secs?|seconds|ms|msec|milliseconds|mm ss|hh mm ss))?"
_RECORDING = {"recording": r"(recording|video|file) ?(name|id|path)?"}
_SEGMENT_COLUMNS = {
    **_RECORDING,
    "start": rf"(start|begin)( ?time)?{_UNIT}",
    "end": rf"(end|stop)( ?time)?{_UNIT}",
    "action": "action|label|class",
}
_GROUPS = {"wearer": WEARER_COLUMN.pattern, "split": "split|set|subset"}
_OPTIONS = [f"gaze {field.name}".replace("_", " ") for field in dataclasses.fields(GazeOptions)]
_SPLIT_COLUMNS = {**_RECORDING, **_GROUPS, **{name: name for name in _OPTIONS}, "fps": "fps"}
_NOTES = re.compile(r"(note|comment|remark|description)s?")
# For each column's role, its cell for each recording (wearer and split) or video (options).
Columns = dict[str, dict[str, str]]


class Segment(NamedTuple):
    video: str
    start: float
    end: float
    action: str


def find_table(kind: str, raw: Path, tables: list[Path]) -> Path | None:
    """Returns the folder's table of `segments` or `splits`, and refuses one that would be missed.

    Args:
        tables: All that are below `raw`, but for the gaze files.
    """
    top = sorted(p for p in raw.iterdir() if p.stem.lower() == kind and p.is_file())
    if len(named := [p for p in top if p.suffix.lower() not in (".py", ".md", ".bak")]) > 1:
        raise UserError(f"{named[0]}: or {named[1].name} could give the {kind}; keep one of them")
    for path in () if named else tables:
        is_nested = path.stem.lower() == kind and path.suffix.lower() != ".json"
        if is_nested or (kind == "splits" and path.parent == raw and _names_groups(path)):
            raise UserError(
                f"{path}: names {'wearers or splits' if kind == 'splits' else kind}, but only "
                f"{raw / kind}.csv is read for them; put them there, or give --{kind} FILE"
            )
    return named[0] if named else None


def _names_groups(path: Path) -> bool:
    with contextlib.suppress(UserError):  # What cannot be read is no such table.
        return bool(find_header(path, _fits(_RECORDING | _GROUPS)))
    return False


def _roles(names: list[str], columns: dict[str, str]) -> dict[str, list[str]]:
    fitting = {role: [n for n in names if re.fullmatch(fit, n)] for role, fit in columns.items()}
    return {role: found for role, found in fitting.items() if found}


def _fits(columns: dict[str, str]) -> Callable[[list[str]], bool]:
    """A title may hold one of the names, but hardly two."""
    return lambda names: "recording" in (roles := _roles(names, columns)) and len(roles) > 1


def _header(path: Path, columns: dict[str, str], needs: str) -> tuple[Header, dict[str, str]]:
    """Returns the header, and the name of the column that has each role."""
    if (header := find_header(path, _fits(columns))) is None:
        raise UserError(f"{path}: needs a header with {needs}")
    roles = _roles(header.names, columns)
    # The role's own name decides. The table of splits then refuses the other column.
    chosen = {role: role if role in names else names[0] for role, names in roles.items()}
    return header, chosen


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


def read_segments(path: Path, found: list[Found], given: Columns | None = None) -> list[Segment]:
    """Times count from the start of the video, in seconds unless their column says otherwise.

    Args:
        given: The table of splits, which must have any column of wearers or splits that this has.
    """
    header, roles = _header(path, _SEGMENT_COLUMNS, "recording, start, end and action")
    for role, (name, *_) in _roles(header.names, _GROUPS).items():
        if role not in (given or {}):
            raise UserError(
                f"{path}: its column {header.title(name)!r} would have no effect; "
                f"give each recording's {role} in splits.csv"
            )
    names = [roles.get(role, role) for role in _SEGMENT_COLUMNS]
    table, (recording, start, end, action) = header.read(*names), names
    videos = _videos_named(table, recording, found)
    table.require([len(row) == 1 for row in videos], recording, "which has parts; name the video")
    starts, ends, actions = table.seconds(start), table.seconds(end), table.text(action)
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


def read_splits(path: Path, found: list[Found]) -> Columns:
    """Every recording that has a gaze file needs a row. Only options may be left empty."""
    header, roles = _header(path, _SPLIT_COLUMNS, "recording, and wearer or split")
    table = _read_every_column(header, set(roles.values()))
    rows = _videos_named(table, roles.pop("recording"), found)
    listed = {row[0].recording for row in rows}
    if missing := {each.recording for each in found if each.gaze_file.exists()} - listed:
        raise UserError(f"{path}: has no row for {min(missing)!r}; give every recording one")
    given = {}
    for role, column in roles.items():
        cells = table.text(column)
        cells = cells if role in ("wearer", "gaze columns") else [c.casefold() for c in cells]
        if role == "split":
            cells = ["validation" if cell in ("val", "valid") else cell for cell in cells]
            known = [cell in ("train", "validation", "test") for cell in cells]
            table.require(known, column, "not train, validation or test")
            if "train" not in cells:
                raise UserError(f"{path}: puts no recording in train")
        elif role == "wearer":
            table.require(table.filled(column), column, "and must be a name")
        else:
            cells = [
                cell * bool(keep) for cell, keep in zip(cells, table.filled(column), strict=True)
            ]
            _require_options(table, column, cells, rows)
        keys = [[f.recording if role in _GROUPS else f.name for f in row] for row in rows]
        pairs = list(zip(keys, cells, strict=True))
        given[role] = last = {key: cell for row, cell in pairs for key in row}
        agree = [all(last[k].casefold() == cell.casefold() for k in row) for row, cell in pairs]
        table.require(agree, column, "and a later row differs for that recording or its other part")
    return given


def _read_every_column(header: Header, used: set[str]) -> Table:
    """Refuses a column that holds something and would have no effect."""
    names = [name or f"column {place}" for place, name in enumerate(header.names, 1)]
    table = dataclasses.replace(header, names=names).read(*names)
    for name, title in zip(names, header.titles, strict=True):
        counts_rows = not title and table.matches(name, r"^\d*$").all()  # As pandas and R add.
        if not (name in used or _NOTES.fullmatch(name) or counts_rows) and any(table.text(name)):
            known = ", ".join(role.replace(" ", "_") for role in _SPLIT_COLUMNS)
            raise UserError(
                f"{header.path}: its column {title or name!r} would have no effect; "
                f"keep only one each of {known} and notes"
            )
    return table


def _require_options(table: Table, column: str, cells: list[str], rows: list[list[Found]]) -> None:
    for place, cell in enumerate(cells):
        try:
            if cell and column != "fps":
                GazeOptions(**_option(column, cell))
        except UserError as error:
            table.require([i != place for i in range(len(cells))], column, f"and {error}")
    if column == "fps":
        rates, empty = table.numbers(column, optional=True), ~table.filled(column)
        table.require(empty | ((rates > 0) & (rates <= 240)), column, "not a rate of up to 240")
        images = [all(each.video.is_dir() for each in row) for row in rows]
        table.require(empty | images, column, "but only a folder of images takes a rate")


def _option(role: str, cell: str) -> dict[str, Any]:
    name = role.removeprefix("gaze ").replace(" ", "_")
    if name != "size":
        return {name: cell.replace(",", ".") if name == "start" else cell}
    if not (match := re.fullmatch(r"([1-9]\d*) ?[x\u00d7] ?([1-9]\d*)", cell)):
        raise UserError("should be a width and a height, such as 1600x1200")
    return {name: (int(match[1]), int(match[2]))}


def gaze_options_of(video: str, given: Columns, common: GazeOptions) -> GazeOptions:
    """Returns the command's options, with those of the video's own row in their place."""
    for role in _OPTIONS:
        if cell := given.get(role, {}).get(video):
            common = dataclasses.replace(common, **_option(role, cell))
    return common


def rate_of(video: str, given: Columns) -> float | None:
    with contextlib.suppress(
        KeyError, ValueError
    ):  # There is no such column, or the cell is empty.
        return float(given["fps"][video].replace(",", "."))
    return None
