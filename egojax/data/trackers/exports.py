"""The tables of analysis programs: Tobii Pro Lab, glassesTools, and BeGaze's Raw Data."""

from __future__ import annotations

import numpy as np

from egojax.data.gaze import GazeTrack
from egojax.data.tables import Header, time_unit_of
from egojax.data.trackers.clocks import require_within_video, steps_of
from egojax.data.trackers.plain import read_plain
from egojax.data.trackers.positions import as_fractions, read_points
from egojax.data.trackers.samples import (
    MOST_FRAMES,
    SECOND,
    TIME_UNITS,
    Scene,
    by_frame,
    described,
    read_samples,
    track_of,
)
from egojax.errors import UserError

# MCS is the scene video's coordinate system. Screen trackers' DACS is not.
_PRO_LAB_X = (
    "gaze point x mcs px",
    "gaze point x",
    "gaze point x mcs norm",
    "gaze point x mcsnorm",
)
_PRO_LAB_TIME = "recording timestamp"
_BEGAZE_X, _BEGAZE_TIME = "point of regard binocular x px", "video time h m s ms"


def is_pro_lab(names: list[str]) -> bool:
    return bool(set(_PRO_LAB_X) & set(names)) and any(n.startswith(_PRO_LAB_TIME) for n in names)


def read_pro_lab(header: Header, scene: Scene) -> GazeTrack:
    """Its times are those of the glasses' own file, which count from the container's 0."""
    x = header.first_of(*_PRO_LAB_X) or _PRO_LAB_X[0]
    time = next(name for name in header.names if name.startswith(_PRO_LAB_TIME))
    units = "fractions" if "norm" in x else "pixels"
    scene = scene.knowing(header.path, units=units, origin="top-left")
    if not (unit := time_unit_of(time) or scene.options.time_unit):
        # It writes either, and its rows are 0.2 to 40 ms apart.
        steps = steps_of(header.read(time).numbers(time))
        unit = "us" if len(steps) and np.median(steps) > 100 else "ms"
    scene = scene.knowing(header.path, time_unit=unit)
    if scene.options.start is None and scene.start:
        scene = scene.knowing(header.path, start=scene.start * SECOND / TIME_UNITS[unit])
    return read_plain(header, scene, "Tobii Pro Lab", x=x, y=x.replace(" x", " y"), time=time)


def is_begaze_raw_data(names: list[str]) -> bool:
    return {_BEGAZE_X, _BEGAZE_TIME} <= set(names)


def read_begaze_raw_data(header: Header, scene: Scene) -> GazeTrack:
    known = {"x": _BEGAZE_X, "y": _BEGAZE_X.replace(" x", " y"), "time": _BEGAZE_TIME}
    scene = scene.knowing(header.path, origin="top-left")
    return read_plain(header, scene, "BeGaze Raw Data", **known)


def read_glassestools(header: Header, scene: Scene) -> GazeTrack:
    """Reads `gazeData.tsv`, which gives the samples from before the video to its frame 0."""
    path, time = header.path, header.first_of("timestamp")
    scene.options.require_agreement(path, units="pixels", origin="top-left", time_unit="ms")
    x, y, frame = "gaze pos vid x", "gaze pos vid y", "frame idx"
    table = read_samples(header, x, y, frame, time)
    columns = {"x": [x], "y": [y], "width": [], "height": []}
    points = read_points(table, columns)
    usable = np.isfinite(points).all(1) & (table.numbers(time) >= 0 if time else True)
    if not usable.any():
        raise UserError(f"{path}: no row has a usable position; check the export")
    frames = table.integers(frame) - scene.options.start_in(1)
    table.require(np.abs(frames) < MOST_FRAMES, frame, "which is no frame's number")
    require_within_video(table, frames, scene)
    points = as_fractions(table, columns, points, usable, scene.knowing(path, units="pixels"))
    return described(
        by_frame(track_of(points, usable), frames), "glassesTools", header, x, y, frame
    )
