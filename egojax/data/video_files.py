"""Telling whether a video's file, or its folder of images, has changed."""

from __future__ import annotations

from pathlib import Path

from egojax.data.video import numbered_images
from egojax.system.files import digest, file_digest, video_digest


def _files(video: Path) -> list[Path]:
    return numbered_images(video) if video.is_dir() else [video] * video.is_file()


def stamp(video: Path) -> str:
    """Changes with every edit, even one that keeps the size and the date, and with a copy too."""
    states = map(Path.stat, _files(video))
    return digest([(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states])


def content_digest(video: Path) -> str:
    """Changes only with an edit. It reads every byte."""
    return digest([file_digest(path) for path in _files(video)])


def footage_name(video: Path) -> str:
    """Returns the name by which every release knows a byte-for-byte copy."""
    return f"video/{video_digest(video) if video.is_file() else content_digest(video)}"
