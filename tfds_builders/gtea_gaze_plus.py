"""The builder for GTEA Gaze+."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from egojax.data.raw import egtea
from egojax.data.text import read_lines
from egojax.errors import UserError

from .base import ClipBuilder
from .egtea import begaze_frames
from .sources import SourceClip, Sources, SourceVideo

# The actions that papers score, in the order of the labels' own list.
CLASSES = (  # noqa: SIM905
    "open_fridge,close_fridge,put_cupPlateBowl,put_spoonForkKnife_cupPlateBowl,"
    "take_spoonForkKnife_cupPlateBowl,take_cupPlateBowl,take_spoonForkKnife,"
    "put_lettuce_cupPlateBowl,read_recipe,take_plastic_spatula,open_freezer,close_freezer,"
    "put_plastic_spatula,cut_tomato_spoonForkKnife,put_spoonForkKnife,take_tomato_cupPlateBowl,"
    "turn on_tap,turn off_tap,take_cupPlateBowl_plate_container,turn off_burner,turn on_burner,"
    "cut_pepper_spoonForkKnife,put_tomato_cupPlateBowl,put_milk_container,put_oil_container,"
    "take_oil_container,close_oil_container,open_oil_container,take_lettuce_container,"
    "take_milk_container,open_fridge_drawer,put_lettuce_container,close_fridge_drawer,"
    "compress_sandwich,pour_oil_oil_container_skillet,take_bread_bread_container,"
    "cut_mushroom_spoonForkKnife,put_bread_cupPlateBowl,put_honey_container,take_honey_container,"
    "open_microwave,crack_egg_cupPlateBowl,open_bread_container,open_honey_container"
).split(",")
_VERBS, _NOUNS = (list(dict.fromkeys(name.split("_", 1)[i] for name in CLASSES)) for i in (0, 1))
_MERGED = {
    **dict.fromkeys(["spoon", "fork", "knife"], "spoonforkknife"),
    **dict.fromkeys(["cup", "plate", "bowl"], "cupplatebowl"),
}
_SEGMENT = re.compile(r"<([^<>]+)>\s*<([^<>]*)>\W*\(\s*(\d{1,7})\s*-\s*(\d{1,7})\s*\)")
_LABELS_FOLDER, _SUBJECTS = "labels_cleaned", 6
_RECIPES = ("pasta", "turkey", "american", "snack", "burger", "greek", "pizza")


def read_segments(path: Path) -> list[SourceClip]:
    """Lines of `<verb><noun,noun> (start-end)`. Actions that are not in `CLASSES` are left out."""
    numbers, clips, seen = {name.lower(): i for i, name in enumerate(CLASSES)}, {}, False
    for number, line in enumerate(read_lines(path), 1):
        match = _SEGMENT.fullmatch(line := line.strip(' \t,;"').lower())
        if not line or not (seen or "<" in line):  # An empty row, or a title.
            continue
        if not match:
            raise UserError(f"{path}, line {number}: expected <verb><nouns> (start-end)")
        nouns = (_MERGED.get(noun, noun) for noun in map(str.strip, match[2].split(",")))
        seen, action = True, numbers.get("_".join([match[1].strip(), *nouns]))
        if action is not None:
            if (start := int(match[3])) > (end := int(match[4])):
                raise UserError(f"{path}, line {number}: the segment ends before it starts")
            verb, noun = CLASSES[action].split("_", 1)
            labels = {"action": action, "verb": _VERBS.index(verb), "nouns": [_NOUNS.index(noun)]}
            name = f"{path.stem}-{start}-{end}-{action}"
            clips[name] = SourceClip(name, labels, start, end + 1)
    if not seen:
        raise UserError(f"{path}: holds no lines of <verb><nouns> (start-end)")
    return list(clips.values())


class GteaGazePlus(ClipBuilder):
    """GTEA Gaze+ (Alireza Fathi, Yin Li and James M. Rehg), with Li, Ye and Rehg's labels."""

    def find_sources(self) -> Sources:
        files = [path for path in self.raw.rglob("[!.]*") if path.is_file()]
        labels = sorted(p for p in files if p.parent.name == _LABELS_FOLDER and p.suffix == ".txt")
        labels = [path for path in labels if "readme" not in path.name.lower()]
        if not labels:
            raise UserError(f"{self.raw}: has no {_LABELS_FOLDER}/<Subject>_<Recipe>.txt files")
        by_name = {p.name.lower(): p for p in files if p.parent.name != _LABELS_FOLDER}

        def find(stem: str, *endings: str) -> Path:
            found = (by_name.get(f"{stem}{ending}".lower()) for ending in endings)
            return next(filter(None, found), self.raw / f"{stem}{endings[0]}")

        videos = []
        for file in labels:
            name, gaze_file = file.stem, find(file.stem, ".txt", "_gaze.txt")
            path = find(name, ".avi", ".mkv", ".mp4")
            gaze = functools.partial(begaze_frames, gaze_file, 0)
            if clips := tuple(read_segments(file)):
                videos.append(SourceVideo(name, name, path, gaze_file, gaze, egtea.FPS, clips))
        subject_of = {video.name: video.name.split("_")[0].casefold() for video in videos}
        subjects = sorted(set(subject_of.values()))
        if len(subjects) < 2:
            raise UserError(f"{self.raw}: has labels for one subject, so none can be left out")
        splits = {
            f"{part}_split{number}": [
                clip.name
                for video in videos
                if (subject_of[video.name] == subject) == (part == "test")
                for clip in video.clips
            ]
            for number, subject in enumerate(subjects, 1)
            for part in ("train", "test")
        }
        footage = {name: _egtea_names(name, subjects) for name in subject_of}
        classes = {"action": CLASSES, "verb": _VERBS, "noun": _NOUNS}
        return Sources(videos, splits, classes, self.name, footage)


def _egtea_names(name: str, subjects: list[str]) -> list[str]:
    """EGTEA numbers the subjects alphabetically, so with some missing each could be any."""
    subject, _, recipe = name.casefold().partition("_")
    people = [subjects.index(subject)] if len(subjects) == _SUBJECTS else range(_SUBJECTS)
    dishes = [i for i, dish in enumerate(_RECIPES) if dish in recipe] or range(len(_RECIPES))
    return [f"egtea/OP{person + 1:02}-R{dish + 1:02}" for person in people for dish in dishes]
