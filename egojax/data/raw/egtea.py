"""The layout and the annotation files of EGTEA Gaze+ (Li, Liu and Rehg, ECCV 2018)."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from egojax.data.text import read_lines
from egojax.errors import UserError

FPS = 24.0
SPLITS = tuple(f"{part}_split{number}" for number in (1, 2, 3) for part in ("train", "test"))
LABEL_KINDS = ("action", "verb", "noun")
CLIPS_FOLDER, ANNOTATIONS_FOLDER, GAZE_FOLDER = "cropped_clips", "action_annotation", "gaze_data"
GENERATED_MARKER = "generated.json"

_CLIP = re.compile(r"\w+-R\d+-\w+-\d+-\d+-F\d{1,9}-F\d+")
_SEPARATORS = " \t,;|\"'"


@dataclasses.dataclass(frozen=True)
class Labels:
    """Numbered from 0; the files number them from 1."""

    action: int
    verb: int
    nouns: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Annotations:
    classes: dict[str, list[str]]
    labels: dict[str, Labels]
    splits: dict[str, list[str]]


def is_clip_name(name: str) -> bool:
    return bool(_CLIP.fullmatch(name))


def recording_of(clip: str) -> str:
    return clip.rsplit("-", 4)[0]


def first_gaze_frame(clip: str) -> int:
    """The gaze frame of the clip's frame 0. The name counts frames from 1."""
    return int(clip.rsplit("-", 2)[1].removeprefix("F")) - 1


def clip_path(raw: Path, clip: str) -> Path:
    return raw / CLIPS_FOLDER / recording_of(clip) / f"{clip}.mp4"


def is_generated(video: Path) -> bool:
    """Tells whether the video is a clip that `egojax synth` made, wherever it now is."""
    return is_clip_name(video.stem) and bool(re.search(r"-Generated\d+$", recording_of(video.stem)))


def gaze_path(raw: Path, recording: str) -> Path:
    """The official place, unless the file is where GLC's instructions put it."""
    folders = (raw / GAZE_FOLDER / GAZE_FOLDER, raw / GAZE_FOLDER)
    places = [
        folder / f"{recording}{end}" for folder in folders for end in (".txt", "-GazeData.txt")
    ]
    return next((place for place in places if place.is_file()), places[0])


def annotation_paths(raw: Path) -> dict[str, Path]:
    names = {kind: f"{kind}_idx" for kind in LABEL_KINDS} | {split: split for split in SPLITS}
    return {key: raw / ANNOTATIONS_FOLDER / f"{name}.txt" for key, name in names.items()}


def read_annotations(raw: Path) -> Annotations:
    paths = annotation_paths(raw)
    classes = {kind: read_class_names(paths[kind]) for kind in LABEL_KINDS}
    labels: dict[str, Labels] = {}
    splits = {}
    for split in SPLITS:
        listed = read_split(paths[split], classes)
        for clip, clip_labels in listed.items():
            if labels.setdefault(clip, clip_labels) != clip_labels:
                raise UserError(f"{paths[split]}: another split gives {clip} other labels")
        splits[split] = list(listed)
    for train, test in zip(SPLITS[::2], SPLITS[1::2], strict=True):
        if both := set(splits[train]) & set(splits[test]):
            raise UserError(f"{paths[test]}: {min(both)} is in {train} too; keep it in one")
    return Annotations(classes, labels, splits)


def _rows(path: Path) -> list[tuple[int, str]]:
    stripped = (line.strip(_SEPARATORS) for line in read_lines(path))
    return [(i, line) for i, line in enumerate(stripped, 1) if line and not line.startswith("#")]


def read_class_names(path: Path) -> list[str]:
    """Lines of `<name> <id>`. Names hold spaces, so the id is the last field."""
    names: dict[int, str] = {}
    for number, line in _rows(path):
        match = re.fullmatch(rf"(.*[^{_SEPARATORS}])[{_SEPARATORS}]+(\d{{1,6}})", line)
        if not match and not names:
            continue  # A title. If it was a damaged class, the check below finds its id missing.
        if not match or int(match[2]) in names:
            raise UserError(f"{path}, line {number}: expected a name and an unused id")
        if "\ufffd" in match[1]:
            raise UserError(f"{path}, line {number}: is not UTF-8 text; save it as UTF-8")
        names[int(match[2])] = match[1]
    if not names or sorted(names) != list(range(1, len(names) + 1)):
        raise UserError(f"{path}: expected lines of a name and an id, with ids from 1 and no gap")
    return [names[number] for number in sorted(names)]


def read_split(path: Path, classes: dict[str, list[str]]) -> dict[str, Labels]:
    """Lines of `<clip> <action> <verb> <noun>...`."""
    listed: dict[str, Labels] = {}
    for number, line in _rows(path):
        clip, *ids = re.split(f"[{_SEPARATORS}]+", line)
        if not listed and not re.search(r"-[RF]\d", line, re.IGNORECASE):
            continue  # A title.
        where = f"{path}, line {number}"
        if not is_clip_name(clip) or len(ids) < 3 or not re.fullmatch(r"\d{3,60}", "".join(ids)):
            raise UserError(f"{where}: expected a clip's name, then its action, verb and noun ids")
        action, verb, *nouns = (int(id_) - 1 for id_ in ids)
        for kind, label in [("action", action), ("verb", verb), *(("noun", n) for n in nouns)]:
            if not 0 <= label < len(classes[kind]):
                raise UserError(f"{where}: {kind} {label + 1} is not in {kind}_idx.txt")
        if clip in listed:
            raise UserError(f"{where}: {clip} is listed twice; remove one")
        listed[clip] = Labels(action, verb, tuple(nouns))
    if not listed:
        raise UserError(f"{path}: lists no clips")
    return listed
