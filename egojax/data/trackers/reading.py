"""`egojax.read_gaze`: recognising a gaze file by its content, and fitting it to its video."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.data.gaze import GazeTrack
from egojax.data.raw import egtea
from egojax.data.tables import Header, find_header
from egojax.data.text import read_bytes
from egojax.data.trackers import begaze, ego4d, egoexo4d, plain, pupil
from egojax.data.trackers.samples import GazeOptions, Scene, no_overlap
from egojax.data.trackers.tobii import read_tobii
from egojax.data.video import Video
from egojax.errors import UserError

if TYPE_CHECKING:
    from jaxtyping import Float

# Raised whenever a file comes to be read differently, so that older datasets are not reused.
READER_VERSION = 2

Reader = Callable[[Header, Scene], GazeTrack]


def _refusal(cause: str) -> Reader:
    def refuse(header: Header, scene: Scene) -> GazeTrack:
        raise UserError(f"{header.path}: {cause}")

    return refuse


def _read_begaze(header: Header, scene: Scene) -> GazeTrack:
    track = begaze.read_begaze(header.path, scene.fps)
    start = scene.options.start_in(1)
    return track.at(np.arange(max(start, -len(track)), len(track))) if start else track


_ON_A_SURFACE = _refusal(
    "holds gaze on a surface or a reference image, not in the scene video; "
    "export the recording's own gaze (Timeseries Data, or gaze_positions.csv)"
)
_IN_RADIANS = _refusal(
    "holds gaze as angles in radians, which only the device's calibration turns into pixels; "
    "project it onto the video with the maker's tools, and save time, x and y"
)
# The first whose words are in a column's name reads the file.
_READERS: dict[str, Reader] = {
    "position on surface": _ON_A_SURFACE,
    "in reference image": _ON_A_SURFACE,
    "on surf": _ON_A_SURFACE,
    "por x px": _read_begaze,
    ego4d.TIME: ego4d.read_ego4d,
    "rads cpf": _IN_RADIANS,
}


def _reader_of(names: list[str]) -> Reader | None:
    for words, reader in _READERS.items():
        if any(words in name for name in names):
            return reader
    if set(egoexo4d.COLUMNS) <= set(names):
        return egoexo4d.read_egoexo4d
    if {"timestamp ns", "gaze x px"} <= set(names) and pupil.OWN_COLUMNS & set(names):
        return pupil.read_export
    if {"norm pos x", "confidence"} <= set(names) and {"world index", "index"} & set(names):
        return _NOT_GAZE if {"diameter", "dispersion"} & set(names) else pupil.read_core
    return plain.read_plain if plain.is_plain(names) else None


_NOT_GAZE = _refusal("holds pupils or fixations, not gaze samples; give gaze_positions.csv")


def read_gaze(
    file: str | os.PathLike[str],
    video: str | os.PathLike[str] | None = None,
    *,
    fps: float | None = None,
    **options: Any,
) -> GazeTrack:
    """A position and an event for each frame.

    Args:
        video: Gives the frames' number, times and size.
        fps: The frames' rate, for a file with times and no video.
        options: `units`, `origin`, `time_unit`, `size` and `start`, if the file leaves them open.
    """
    if fps is not None and not 0 < fps <= 240:
        raise UserError(f"--fps is {fps}; give above 0 and at most 240")
    if video is None:
        return _read(Path(file), Scene(GazeOptions(**options), fps=fps), None)
    source = Video(video)
    if egtea.is_clip_name(source.path.stem) and "start" not in options:
        options["start"] = egtea.first_gaze_frame(source.path.stem)
    return read_for_video(Path(file), GazeOptions(**options), source, source.times())


def read_for_video(
    path: Path, options: GazeOptions, video: Video, times: Float[np.ndarray, "frames"]
) -> GazeTrack:
    scene = Scene(options, (video.size.width, video.size.height), times, video.fps)
    track = _read(path, scene, video.path)
    fitted = track.at(np.arange(len(times)))
    if not fitted.tracked.any():
        raise no_overlap(path, f"none of the {len(times)} frames has a usable sample")
    return fitted


def _read(path: Path, scene: Scene, video: Path | None) -> GazeTrack:
    if path.is_dir():
        raise UserError(f"{path}: is a folder; name the gaze file in it")
    if path.suffix.lower() == ".raw":  # Bare numbers, which only their name can identify.
        return pupil.read_native(path, scene, video)
    if read_bytes(path, 4096).lstrip().startswith(b"{"):
        return read_tobii(path, scene)
    header = find_header(path, _reader_of)
    if header is None or (reader := _reader_of(header.names)) is None:
        raise UserError(
            f"{path}: not a gaze file that egojax knows; "
            "a plain table needs a header with x, y, and time or frame"
        )
    return dataclasses.replace(reader(header, scene), source="a table")
