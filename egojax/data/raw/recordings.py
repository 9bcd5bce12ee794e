"""Finding the scene videos in a folder of recordings, each with its gaze file."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from egojax.data.raw.chapters import takes_of
from egojax.data.raw.wearers import WearerFiles
from egojax.data.tables import find_header
from egojax.data.trackers import egoexo4d
from egojax.data.trackers.exports import is_pro_lab
from egojax.data.trackers.pupil import SCENE_VIDEO, native_gaze_file
from egojax.data.video import Video, numbered_images
from egojax.data.video_writer import is_drawn_on
from egojax.errors import UserError

_VIDEO = re.compile(
    r".+\.(mp4|m4v|mov|avi|mkv|webm|mts|m2ts|mpg|mpeg|wmv|3gp|flv|mxf|ogv)", re.IGNORECASE
)
_NO_SCENE = re.compile(r"Neon Sensor Module|PI (left|right) |(eye(\d|sstream|video)|audio)(\.|$)")
_SCENE_NAMES = ("scene", "world", "scenevideo", "fullstream", "worldCamera")
_EXPORT_FOLDERS = {"exports", "neon_player"}
_TABLE = re.compile(
    r"((.+?)(?:[ _.-]gaze(?:data)?)?)\.((csv|tsv|txt|json|jsonl)(\.gz)?|gz|xlsx?|ods)", re.I
)
_ANY_GAZE = re.compile(r"gaze(_positions|data)?|livedata", re.IGNORECASE)
_PREDICTION_FILES = {"prediction.json", "overlay.mp4", "gaze.csv"}
_OWN_OUTPUT, _DRAWN_ON = "egojax wrote it", "it has the gaze drawn on it"


class Found(NamedTuple):
    """A scene video, or a folder of numbered images, with its gaze.

    Attributes:
        name: The video's path in the folder, with no suffix.
        recording: Shared by the videos that are parts of one take.
        gaze_file: Where it is, or else where it should be.
        wearer: As the tracker's own files name them, or empty.
        drawn_on: Whether it is a player's export, which shows a marker at the gaze.
    """

    name: str
    recording: str
    video: Path
    gaze_file: Path
    wearer: str
    drawn_on: bool = False


class Contents(NamedTuple):
    """What a folder of recordings holds.

    Attributes:
        left_out: For each video that is no recording, why.
        tables: Those that are no video's gaze.
    """

    found: list[Found]
    left_out: dict[str, str]
    tables: list[Path]


def find_recordings(raw: Path) -> list[Found]:
    return search_folder(raw).found


def search_folder(raw: Path) -> Contents:
    """Searches every folder below `raw` once, in a time that grows as the number of files does."""
    contents, visited, in_tracker = Contents([], {}, []), set[Path](), set[Path]()
    wearers = WearerFiles(raw)
    for parent, folders, names in os.walk(raw, followlinks=True):
        path = Path(parent)
        if (real := path.resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        if egoexo4d.VIDEO_FOLDER in folders:  # Its other videos are of other cameras.
            name, files = _name(raw, path), egoexo4d.files_of_take(path)
            contents.found.append(Found(name, name, *files, wearers.of_take(path)))
            folders.clear()
            continue
        folder = _Folder(path, _visible(names), _visible(folders))
        folders[:] = [name for name in folder.folders if name not in folder.videos]
        if folder.scenes or path.parent in in_tracker:
            in_tracker.add(path)
        is_export = any(p.name in _EXPORT_FOLDERS and p.parent in in_tracker for p in _upward(path))
        for video, gaze_file, whole_folder in folder.pairs():
            drawn_on, stem = folder.is_drawn_on(video), _name(raw, folder.without_suffix(video))
            is_extra = path.parent in in_tracker or video not in folder.main
            if is_export or (is_extra and (drawn_on or not gaze_file.exists())):
                why = _DRAWN_ON if drawn_on else "a tracker's own scene video stands for it"
                contents.left_out[_name(raw, video)] = why
                continue
            # Tobii's Glasses 2 keep the parts of a recording in numbered folders.
            is_part = path.parent.name == "segments" and path.parent.parent.is_relative_to(raw)
            top = path.parent.parent if is_part and path.name.isdecimal() else path
            recording = _name(raw, top) if whole_folder else stem
            found = Found(stem, recording, video, gaze_file, wearers.of_folder(path), drawn_on)
            contents.found.append(found)
        contents.left_out.update({_name(raw, path / name): _OWN_OUTPUT for name in folder.outputs})
        contents.tables.extend(path / name for name in folder.tables if name not in folder.claimed)
    if not contents.found:
        others = " but egojax's own" * bool(contents.left_out)
        raise UserError(
            f"{raw}: holds no videos{others}; give a folder of videos with their gaze files"
        )
    by_name: dict[str, Path] = {}
    for each in contents.found:
        if (other := by_name.setdefault(each.name, each.video)) != each.video:
            raise UserError(f"{each.video}: has the name of {other.name}; keep one of them")
    takes = takes_of(list(by_name))
    found_takes = (f._replace(recording=takes.get(f.name, f.recording)) for f in contents.found)
    return contents._replace(found=sorted(found_takes, key=lambda f: (f.recording, f.name)))


def _upward(path: Path) -> list[Path]:
    return [path, *path.parents]


def _visible(names: list[str]) -> list[str]:
    """Leaves out hidden files, and the lock files of Excel."""
    return sorted(name for name in names if not name.startswith((".", "~$")))


def _name(raw: Path, path: Path) -> str:
    name = raw.resolve().name if path == raw else path.relative_to(raw).as_posix()
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def _key(stem: str) -> str:
    return unicodedata.normalize("NFC", stem).casefold()


class _Folder:
    """The videos and tables of one folder.

    Attributes:
        videos: For each one's name, its stem. The name `.` is the folder's own images.
        scenes: The videos that have the name that a tracker gives to its scene video.
        main: The paths of those, or else of all. One of them may take a file such as `gaze.csv`.
        outputs: The videos that egojax wrote.
        claimed: The tables that `pairs` has yielded.
    """

    def __init__(self, path: Path, names: list[str], folders: list[str]) -> None:
        self.path, self.folders, self.claimed = path, folders, set[str]()
        ours = _PREDICTION_FILES if "prediction.json" in names else set()
        self.outputs = {
            n for n in names if _VIDEO.fullmatch(n) and (n in ours or is_drawn_on(path / n))
        }
        self._names = {name for name in names if name not in ours and name not in self.outputs}
        self.tables = [name for name in names if name in self._names and _TABLE.fullmatch(name)]
        self._named: dict[str, list[str]] = collections.defaultdict(list)
        self._general = [name for name in names if _ANY_GAZE.fullmatch(name)]
        for match in filter(None, map(_TABLE.fullmatch, self.tables)):
            for stem in {_key(match[1]), _key(match[2])}:
                self._named[stem].append(match[0])
            if _ANY_GAZE.fullmatch(match[1]):
                self._general.append(match[0])
        self.videos = self._find_videos()
        self.scenes = [
            name
            for name, stem in self.videos.items()
            if SCENE_VIDEO.fullmatch(stem) or stem in _SCENE_NAMES
        ]
        clean = [name for name in self.scenes if not self.is_drawn_on(path / name)]
        self.main = {path / name for name in clean or self.scenes or self.videos}

    def _find_videos(self) -> dict[str, str]:
        """Anything else that has a gaze file is a video too, if it plays or is a row of images."""
        stems = {name: Path(name).stem for name in sorted(self._names - set(self.tables))}
        stems |= {name: name for name in self.folders} | {".": self.path.resolve().name}
        stems = {n: s for n, s in stems.items() if _key(s) in self._named or not _NO_SCENE.match(n)}
        videos = {n: s for n, s in stems.items() if n in self._names and _VIDEO.fullmatch(n)}
        unpaired = self._named.keys() - {*map(_key, videos.values())}
        anything = bool(self._general) and not videos
        return videos | {
            name: stem
            for name, stem in stems.items()
            if (anything or _key(stem) in unpaired) and _plays(self.path / name)
        }

    def without_suffix(self, video: Path) -> Path:
        return video if video.is_dir() else video.with_suffix("")

    def is_drawn_on(self, video: Path) -> bool:
        """Pupil Player and Neon Player both export a `world.mp4` with their markers on it."""
        if video.stem != "world":
            return False
        if {"export_info.csv", "scene_timestamps.csv"} & self._names:
            return True
        if {"gaze.csv", "world_timestamps.csv"} <= self._names:
            # Of the exports with these two files, only Pupil Cloud's has sections, and no marker.
            with (self.path / "world_timestamps.csv").open("rb") as file:
                return b"section" not in file.readline(200).lower()
        return False

    def pairs(self) -> Iterator[tuple[Path, Path, bool]]:
        """Yields each video, its gaze file, and whether the folder is that one recording."""
        main = {name for name in self.videos if self.path / name in self.main}
        own = {
            name: self._named.get(_key(stem)) or self._named.get(_key(name), [])
            for name, stem in self.videos.items()
        }
        self.claimed.update(*own.values())
        general = self._general or [
            str(file.relative_to(self.path))
            for file in sorted(self.path.glob("exports/*/gaze_positions.csv"))
        ]
        lacking = [] if general else [name for name in own if name in main and not own[name]]
        if lacking and not any(SCENE_VIDEO.fullmatch(self.videos[name]) for name in lacking):
            own |= self._pro_lab_exports(lacking)
        for name, stem in self.videos.items():
            video, alone = self.path / name, main == {name}
            native = SCENE_VIDEO.fullmatch(stem)
            if native and ((file := native_gaze_file(video, native[2])).exists() or not alone):
                yield video, file, True
                continue
            if general and name in main and not (alone or own[name]):
                raise UserError(
                    f"{self.path / general[0]}: could belong to {' or '.join(sorted(main)[:3])}; "
                    "keep one video in its folder"
                )
            choices = sorted({*general, *own[name]}) if alone else own[name]
            choices = [c for c in choices if not c.endswith(".json")] or choices  # Often metadata.
            if len(choices) > 1:
                raise UserError(
                    f"{video}: its gaze could be {' or '.join(choices)}; move all but one away"
                )
            self.claimed.update(choices)
            is_scene = name in main and name in self.scenes and not own[name]
            whole_folder = is_scene or (alone and bool(general))
            yield video, self.path / (choices[0] if choices else f"{stem}.csv"), whole_folder

    def _pro_lab_exports(self, videos: list[str]) -> dict[str, list[str]]:
        """Pro Lab names an export after its project, and names the recording in its columns."""
        exports, by_name = [], collections.defaultdict(list)
        for table in (name for name in self.tables if name not in self.claimed):
            with contextlib.suppress(UserError):  # Whatever cannot be read is not such an export.
                if header := find_header(self.path / table, is_pro_lab):
                    exports.append(table)
                    for column in {"recording name", "recording media name"} & set(header.names):
                        for cell in header.read(column).labels(column)[0]:
                            by_name[_key(cell)].append(table)
        if len(videos) == len(exports) == 1:
            return {videos[0]: exports}
        return {v: sorted({*by_name[_key(v)], *by_name[_key(self.videos[v])]}) for v in videos}


def _plays(path: Path) -> bool:
    if path.is_dir():
        has_videos = any(_VIDEO.fullmatch(file.name) for file in path.iterdir())
        return not has_videos and len(numbered_images(path)) > 1
    if path.suffix.lower() in (".bin", ".jpg", ".jpeg", ".png", ".npy", ".raw", ".time"):
        return False
    with contextlib.suppress(UserError):
        return len(list(itertools.islice(Video(path, threads=1), 2))) == 2
    return False
