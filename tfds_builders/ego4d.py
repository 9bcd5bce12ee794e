"""The builder for Ego4D's gaze subset, with GLC's split and clips."""

from __future__ import annotations

import collections
import re
from pathlib import Path

from egojax.data.text import read_lines
from egojax.data.trackers.ego4d import FPS
from egojax.errors import UserError

from .base import ClipBuilder
from .sources import SourceClip, Sources, SourceVideo

_CLIP = re.compile(r"(?:.*[/\\])?([\w-]+)_t(\d{1,5})_t(\d{1,5})\.mp4")
_GAZE_FOLDER, _VIDEO_FOLDER = "gaze", "full_scale.gaze"


def read_list(path: Path) -> dict[str, list[SourceClip]]:
    """Lines of `<uid>/<uid>_t<start>_t<end>.mp4`, as clips for each video."""
    seconds = collections.defaultdict(set)
    for number, line in enumerate(read_lines(path), 1):
        match = _CLIP.fullmatch(line := line.strip(' \t,;"').lower())
        if match and int(match[2]) < int(match[3]):
            seconds[match[1]].add((int(match[2]), int(match[3])))
        elif line and (seconds or ".mp4" in line):  # Neither an empty row nor a title.
            raise UserError(f"{path}, line {number}: expected <uid>/<uid>_t<start>_t<end>.mp4")
    if not seconds:
        raise UserError(f"{path}: lists no clips")
    return {
        uid: [
            SourceClip(f"{uid}_t{a}_t{b}", {}, round(a * FPS), round(b * FPS)) for a, b in sorted(s)
        ]
        for uid, s in sorted(seconds.items())
    }


class Ego4d(ClipBuilder):
    """Ego4D's gaze subset (the Ego4D consortium, CVPR 2022), split as by Lai et al. (BMVC 2022)."""

    def find_sources(self) -> Sources:
        # The downloader puts its folders under a version, such as v2/.
        files = sorted(path for depth in range(3) for path in self.raw.glob("*/" * depth + "*.*"))
        gaze_files = {p.stem: p for p in files if p.parent.name == _GAZE_FOLDER}
        by_name = {p.name: p for p in files if p.parent.name != _GAZE_FOLDER}
        videos, splits = {}, {}
        for split in ("train", "test"):
            if not (path := by_name.get(name := f"{split}_ego4d_gaze.csv")):
                raise UserError(f"{self.raw}: lacks {name}; copy it from data/ in GLC's repository")
            listed = read_list(path)
            splits[split] = [clip.name for clips in listed.values() for clip in clips]
            for uid, clips in listed.items():
                if uid in videos:
                    raise UserError(f"{path}: {uid} is in the training list too; keep it in one")
                video = by_name.get(f"{uid}.mp4", self.raw / _VIDEO_FOLDER / f"{uid}.mp4")
                gaze_file = gaze_files.get(uid, self.raw / _GAZE_FOLDER / f"{uid}.csv")
                videos[uid] = SourceVideo.with_gaze(uid, video, gaze_file, FPS, clips)
        footage = {uid: [f"{self.name}/{uid}"] for uid in videos}
        return Sources(list(videos.values()), splits, {"action": []}, self.name, footage)
