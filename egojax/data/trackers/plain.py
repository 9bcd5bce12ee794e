"""Any table of x, y, and a time or a frame. What it leaves open is asked for, not guessed."""

from __future__ import annotations

import itertools

import numpy as np

from egojax.data.gaze import Event, GazeTrack
from egojax.data.tables import Header, Table
from egojax.data.trackers import marks
from egojax.data.trackers.clocks import align
from egojax.data.trackers.columns import find_columns, used
from egojax.data.trackers.positions import as_fractions, read_points
from egojax.data.trackers.samples import Scene, described, read_samples, track_of
from egojax.errors import UserError


def read_plain(
    header: Header, scene: Scene, kind: str = "A plain table", **known: str
) -> GazeTrack:
    """Reads a table by its columns' names.

    Args:
        known: The column for a role, where the `kind` of table settles it.
    """
    named = known | scene.options.named_columns()
    columns = find_columns(header, named)
    table = read_samples(header, *itertools.chain(*columns.values()))
    if _is_our_own(header, table):
        scene = scene.knowing(header.path, units="fractions", origin="top-left")
    points = read_points(table, columns)
    has_position = np.isfinite(points).all(1)
    rows = marks.gaze_rows(table, columns, has_position)
    events = marks.events_of(table, columns)
    if (usable := rows & has_position).any():
        usable = marks.valid_rows(table, columns, named, usable) & (events != Event.UNTRACKED)
    if not usable.any():
        raise UserError(
            f"{header.path}: no row has a usable position by {', '.join(map(repr, used(columns)))};"
            " check the export"
        )
    samples = track_of(as_fractions(table, columns, points, usable, scene), usable, events)
    track, clock = align(table, columns, samples, rows, scene)
    return described(track, kind, header, *used(columns | {"time": [clock], "frame": []}))


def _is_our_own(header: Header, table: Table) -> bool:
    """As `egojax gaze` prints it."""
    ours = header.names == ["frame", "x", "y", "type"]
    return ours and bool(table.matches("x", r"^(-?\d+\.\d{6})?$").all())
