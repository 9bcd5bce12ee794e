"""Finding the scene videos in a folder of recordings, each with its gaze file."""

from __future__ import annotations

import contextlib
import json
import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from egojax.data.trackers import egoexo4d
from egojax.data.trackers.pupil import SCENE_VIDEO, native_gaze_file
from egojax.errors import UserError

_VIDEO = re.compile(r".+\.(mp4|m4v|mov|avi|mkv|webm|mts|mpg|wmv)", re.IGNORECASE)
_NO_SCENE = re.compile(r"Neon Sensor Module|PI (left|right) |(eye(\d|sstream|video)|audio)\.")
_SCENE_NAMES = ("world", "scenevideo", "fullstream")
_TEXT = r"\.(csv|tsv|txt|json|jsonl|json\.gz|csv\.gz|gz)"
_ANY_GAZE = re.compile(rf"(gaze(_positions|data)?|livedata)({_TEXT})?", re.IGNORECASE)
_WEARER_FILES = {"wearer.json": "uuid", "info.json": "wearer_id"}


class Found(NamedTuple):
    """`name` is the video's path in the folder, with no suffix. A recording may have several."""

    name: str
    recording: str
    video: Path
    gaze_file: Path
    wearer: str


def find_recordings(raw: Path) -> list[Found]:
    found, visited = [], set()
    for parent, folders, names in os.walk(raw, followlinks=True):
        folder, names = Path(parent), sorted(name for name in names if name[0] != ".")
        if (real := folder.resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        if egoexo4d.VIDEO_FOLDER in folders:  # Its other videos are of other cameras.
            name = _name(raw, folder)
            found.append(Found(name, name, *egoexo4d.files_of_take(folder), ""))
            folders.clear()
            continue
        videos = [n for n in names if _VIDEO.fullmatch(n) and not _NO_SCENE.match(n)]
        if known := [
            n for n in videos if SCENE_VIDEO.fullmatch(stem := Path(n).stem) or stem in _SCENE_NAMES
        ]:
            videos, folders[:] = known, []  # The rest are exports: copies, with the gaze drawn on.
        folders[:] = sorted(name for name in folders if name[0] != ".")
        for name in videos:
            gaze_file, whole_folder = _gaze_file(folder / name, names, videos)
            stem = _name(raw, folder / Path(name).stem)
            # Tobii's Glasses 2 keep the parts of a recording in numbered folders.
            is_part = folder.parent.name == "segments" and folder.parent.parent.is_relative_to(raw)
            top = folder.parent.parent if is_part and folder.name.isdecimal() else folder
            recording = _name(raw, top) if whole_folder else stem
            wearer = _wearer(folder) if whole_folder else ""
            found.append(Found(stem, recording, folder / name, gaze_file, wearer))
    if not found:
        raise UserError(f"{raw}: holds no videos; give a folder of videos with their gaze files")
    by_name: dict[str, Path] = {}
    for each in found:
        if (other := by_name.setdefault(each.name, each.video)) != each.video:
            raise UserError(f"{each.video}: has the name of {other.name}; keep one of them")
    return sorted(found, key=lambda each: (each.recording, each.name))


def _name(raw: Path, path: Path) -> str:
    name = raw.resolve().name if path == raw else path.relative_to(raw).as_posix()
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def _gaze_file(video: Path, beside: list[str], videos: list[str]) -> tuple[Path, bool]:
    """Where it is or should be, and whether the video's folder is one recording."""
    native, alone = SCENE_VIDEO.fullmatch(video.stem), len(videos) == 1
    if native and ((path := native_gaze_file(video, native[2])).exists() or not alone):
        return path, True
    own = re.compile(rf"{re.escape(video.stem)}([ _.-]gaze(data)?)?{_TEXT}", re.IGNORECASE)
    named = [video.with_name(name) for name in beside if own.fullmatch(name)]
    general = [video.with_name(name) for name in beside if _ANY_GAZE.fullmatch(name)]
    general = general or sorted(video.parent.glob("exports/*/gaze_positions.csv"))
    whole_folder = alone and bool(general)
    if general and not (alone or named):
        raise UserError(
            f"{general[0]}: could belong to {' or '.join(videos[:3])}; keep one video in its folder"
        )
    candidates = sorted({*general, *named}) if alone else named
    candidates = [p for p in candidates if p.suffix != ".json"] or candidates  # Often metadata.
    if len(candidates) > 1:
        choices = " or ".join(str(path.relative_to(video.parent)) for path in candidates)
        raise UserError(f"{video}: its gaze could be {choices}; move all but one away")
    return (candidates[0] if candidates else video.with_suffix(".csv")), whole_folder


def _wearer(folder: Path) -> str:
    """Pupil Labs' recordings and exports name theirs."""
    for name, key in _WEARER_FILES.items():
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads((folder / name).read_bytes())[key] or "")
    return ""
