"""`egojax.read_gaze`: recognising a gaze file by its content, and fitting it to its video."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.data.gaze import GazeTrack
from egojax.data.raw import egtea
from egojax.data.tables import Header, find_header
from egojax.data.text import read_sheets
from egojax.data.trackers import (
    begaze,
    columns,
    ego4d,
    egoexo4d,
    exports,
    plain,
    pupil,
    pupil_core,
    tobii,
)
from egojax.data.trackers.samples import GazeOptions, Scene, no_overlap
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
    "gaze pos vid x": exports.read_glassestools,
    "por x px": begaze.read_export,
    ego4d.TIME: ego4d.read_ego4d,
    "rads cpf": _IN_RADIANS,
}
_NOT_GAZE = _refusal("holds pupils or fixations, not gaze samples; give gaze_positions.csv")


def _reader_of(names: list[str]) -> Reader | None:
    for words, reader in _READERS.items():
        if any(words in name for name in names):
            return reader
    if set(egoexo4d.COLUMNS) <= set(names):
        return egoexo4d.read_egoexo4d
    if pupil.is_export(names):
        return pupil.read_export
    if pupil_core.is_export(names):
        return _NOT_GAZE if {"diameter", "dispersion"} & set(names) else pupil_core.read_export
    if exports.is_pro_lab(names):
        return exports.read_pro_lab
    if exports.is_begaze_raw_data(names):
        return exports.read_begaze_raw_data
    return plain.read_plain if columns.has_position(names, {}) else None


def read_gaze(
    file: str | os.PathLike[str],
    video: str | os.PathLike[str] | None = None,
    *,
    fps: float | None = None,
    **options: Any,
) -> GazeTrack:
    """A position and an event for each frame.

    Args:
        video: A file, or a folder of numbered images. It gives the frames' number, times and size.
        fps: The frames' rate, for a folder of images, or for a file with times and no video.
        options: `columns`, `units`, `origin`, `time_unit`, `size` and `start`, if the file leaves
            them open.
    """
    if fps is not None and not 0 < fps <= 240:
        raise UserError(f"--fps is {fps}; give above 0 and at most 240")
    if video is None:
        track = _read(Path(file), Scene(GazeOptions(**options), fps=fps))
        if not track.tracked.any():
            raise UserError(f"{file}: no frame has a usable sample; check it, and any --gaze-start")
        return track
    source = Video(video, fps=fps)
    if fps is not None and not source.images:
        raise UserError(f"{video}: has its own frame times; leave out --fps")
    if egtea.is_clip_name(source.path.stem) and "start" not in options:
        options["start"] = egtea.first_gaze_frame(source.path.stem)
    return read_for_video(Path(file), GazeOptions(**options), source, source.times())


def read_for_video(
    path: Path, options: GazeOptions, video: Video, times: Float[np.ndarray, "frames"]
) -> GazeTrack:
    size = (video.size.width, video.size.height)
    track = _read(path, Scene(options, size, times, video.fps, video.path, video.start))
    fitted = track.at(np.arange(len(times)))
    if not fitted.tracked.any():
        raise no_overlap(path, f"none of the {len(times)} frames has a usable sample")
    return fitted


def _read(path: Path, scene: Scene) -> GazeTrack:
    if path.is_dir():
        raise UserError(f"{path}: is a folder; name the gaze file in it")
    if path.suffix.lower() == ".raw":  # Bare numbers, which only their name can identify.
        return pupil.read_native(path, scene)
    sheets = read_sheets(path)
    if re.match(rb"\s*\{", text := sheets[0]):
        if tobii.is_tobii(text):
            return tobii.read_tobii(path, text, scene)
        keys = b", ".join(dict.fromkeys(re.findall(rb'"(\w+)"\s*:', text[:1024]))).decode()
        raise UserError(
            f"{path}: not a gaze file that egojax knows, but JSON with the keys {keys}; "
            "save its gaze as a table of time, x and y"
        )
    if named := scene.options.named_columns():
        if header := find_header(path, lambda names: columns.has_position(names, named), sheets):
            return plain.read_plain(header, scene)
    elif (header := find_header(path, _reader_of, sheets)) and (read := _reader_of(header.names)):
        return read(header, scene)
    raise columns.not_understood(path, sheets[0], named)
