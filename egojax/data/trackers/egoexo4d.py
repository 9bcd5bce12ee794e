"""The takes of Ego-Exo4D: their head camera, and the gaze that is projected onto it."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from egojax.data.gaze import GazeTrack
from egojax.data.tables import Header
from egojax.data.trackers.samples import SECOND, Scene, by_time, described, read_samples, track_of
from egojax.errors import UserError

COLUMNS = ("frame num", "tracking timestamp us", "x", "y")
VIDEO_FOLDER = "frame_aligned_videos"
_HEAD_CAMERA = re.compile(r"aria\w*_214-1\.mp4", re.IGNORECASE)
_SIDE = 1408  # Whatever the video's size.
_SAMPLE_INTERVAL = SECOND // 10


def files_of_take(take: Path) -> tuple[Path, Path]:
    """Returns the head camera's largest video and its best gaze file, or where they should be."""
    videos = [p for p in (take / VIDEO_FOLDER).rglob("*") if _HEAD_CAMERA.fullmatch(p.name)]
    if len({video.name.lower() for video in videos}) > 1:
        raise UserError(f"{take}: has several head cameras; keep the one that its gaze belongs to")
    missing = take / VIDEO_FOLDER / "aria01_214-1.mp4"
    own, general = (
        take / "eye_gaze" / f"{kind}_eye_gaze_2d.csv" for kind in ("personalized", "general")
    )
    video = min(videos, key=lambda path: (len(path.parts), path), default=missing)
    return video, own if own.exists() else general


def read_egoexo4d(header: Header, scene: Scene) -> GazeTrack:
    """Reads a take's gaze. Its `frame_num` counts samples at 10 Hz, and not the video's frames."""
    number, clock, *axes = COLUMNS
    scene.options.require_agreement(header.path, units="pixels", origin="top-left", time_unit="us")
    table = read_samples(header, *COLUMNS)
    numbers, times = table.integers(number), table.numbers(clock) * 1000
    position = np.stack([table.numbers(axis, optional=True) for axis in axes], 1)
    start = times[numbers.argmin()] - numbers.min() * _SAMPLE_INTERVAL
    if scene.options.start is not None:
        start = scene.options.start_in(1000)
    samples = track_of(position / (scene.options.size or _SIDE))
    track = by_time(header.path, samples, np.round(times - start).astype(np.int64), scene)
    return described(track, "Ego-Exo4D", header, *axes, clock)
