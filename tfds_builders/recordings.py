"""The builder for a user's own eye-tracker recordings."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from egojax.data.gaze import GazeTrack
from egojax.data.index import TEST, TRAIN, VALIDATION, Clip
from egojax.data.raw.annotations import (
    LAST_FIFTH,
    choose_splits,
    gaze_options_of,
    read_segments,
    read_splits,
)
from egojax.data.raw.recordings import Found, find_recordings
from egojax.data.splitting import gap_frames, split_in_time
from egojax.data.trackers.calibration import read_camera
from egojax.data.trackers.reading import read_for_video
from egojax.data.trackers.samples import GazeOptions
from egojax.data.video import Video
from egojax.errors import UserError
from egojax.system.files import digest, video_digest

from .base import ClipBuilder
from .sources import SourceClip, Sources, SourceVideo

_SPLITS = [role + kind for kind in ("", "_actions") for role in (TRAIN, VALIDATION, TEST)]


def _read_gaze(path: Path, options: GazeOptions, video: Video, times: np.ndarray) -> GazeTrack:
    if not path.exists():
        raise UserError(f"{path}: no such file, nor any other gaze file for {video.path.name}")
    return read_for_video(path, options, video, times)


class Recordings(ClipBuilder):
    """First-person videos with their wearers' gaze, stored at one frame rate."""

    def __init__(
        self,
        raw: str | os.PathLike[str],
        *,
        segments: str | os.PathLike[str] | None = None,
        splits: str | os.PathLike[str] | None = None,
        fps: float = 24.0,
        clip_seconds: float = 5.0,
        fold: tuple[int, int] | None = None,
        gaze_options: Mapping[str, Any] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(raw, **common)
        if not (1 <= fps <= 240 and 0.5 <= clip_seconds <= 3600):
            raise UserError("give an --fps of 1 to 240, and --clip-seconds of 0.5 to 3600")
        if fold and not (1 <= fold[0] <= fold[1] and 2 <= fold[1] <= 100):
            raise UserError(
                f"--fold is {fold[0]}/{fold[1]}; give I/N, with I from 1 to N and N from 2 to 100"
            )
        self._fold = fold
        self._tables = {"segments": segments, "splits": splits}
        self._fps, self._tile = float(fps), max(round(clip_seconds * fps), 1)
        self._options = GazeOptions(**gaze_options or {})

    def _table(self, kind: str) -> Path | None:
        if given := self._tables[kind]:
            return Path(given)
        names = [f"{kind}.{suffix}" for suffix in ("csv", "tsv", "txt")]
        return next(
            (path for path in sorted(self.raw.iterdir()) if path.name.lower() in names), None
        )

    def find_sources(self) -> Sources:
        found = find_recordings(self.raw)
        given = read_splits(path, found) if (path := self._table("splits")) else {}
        # A stray video, which will be skipped, must not take a recording's place in a split.
        part_of = dict.fromkeys((each.recording for each in found), "train")
        if self._fold and "split" in given:
            raise UserError(f"{path}: gives each recording's split; leave out --fold")
        fold = self._fold or LAST_FIFTH
        chosen = choose_splits([each for each in found if each.gaze_file.exists()], given, fold)
        part_of |= chosen
        options = {
            name: dataclasses.replace(self._options, **gaze_options_of(name, given))  # type: ignore[arg-type]
            for name in part_of
        }
        segments = read_segments(path, found) if (path := self._table("segments")) else []
        classes = sorted({segment.action for segment in segments}, key=str.casefold)
        numbers = {name: i for i, name in enumerate(classes)}
        clips: dict[str, dict[str, SourceClip]] = collections.defaultdict(dict)
        for video, start, end, action in segments:
            name, first = (
                f"{video}, {start:.10g} to {end:.10g} s, {action}",
                round(start * self._fps),
            )
            stop = max(round(end * self._fps), first + 1)
            clips[video][name] = SourceClip(name, {"action": numbers[action]}, first, stop)

        splits: dict[str, list[str]] = {name: [] for name in _SPLITS}
        videos, footage = [], _footage(found, part_of)
        for each, content in zip(found, itertools.chain(*footage.values()), strict=True):
            splits[part_of[each.recording]].append(each.name)
            splits[f"{part_of[each.recording]}_actions"] += clips[each.name]
            gaze = functools.partial(_read_gaze, each.gaze_file, options[each.recording])
            own = tuple(clips[each.name].values())
            videos.append(
                SourceVideo(*each[:4], gaze, self._fps, own, True, content, read_camera(each.video))
            )
        splits = {name: listed for name, listed in splits.items() if listed}
        settings = {"fps": self._fps, "tile": self._tile, "gaze": digest(repr(options))}
        if len(chosen) == 1 and "split" not in given:
            settings["time_fold"] = list(fold)
        origin = f"{self.name} {digest([footage, splits, self._fps, self._tile])}"
        return Sources(videos, splits, {"action": classes}, origin, footage, settings=settings)

    def arrange(self, clips: list[Clip]) -> tuple[list[Clip], dict[str, list[str]], int | None]:
        """Splits a lone recording in time, and cuts whole videos evenly into clips."""
        starts, gap = {clip.name: clip.first for clip in clips}, None
        listed = [(name, split) for split, names in self.sources.splits.items() for name in names]
        split_of = dict(listed)
        pieces = [(clip, split_of[clip.name]) for clip in clips]
        if fold := self.sources.settings.get("time_fold"):
            frames = max(clip.first + clip.length for clip in clips)
            start, stop = (round(edge * frames / fold[1]) for edge in (fold[0] - 1, fold[0]))
            training, test = split_in_time(clips, start, stop, gap := gap_frames(frames, self._fps))
            if not (training and test):
                raise UserError(
                    f"{self.raw}: its one recording has {frames} frame(s), too few to split in time"
                )
            pieces = [
                (clip, role + "_actions" * bool(clip.labels))
                for role, side in ((TRAIN, training), (TEST, test))
                for clip in side
            ]
        cut = [(tile, split) for c, split in pieces for tile in self._tiles(c, starts[c.name])]
        kept = {clip.name for clip, _ in pieces}
        splits = collections.defaultdict(list)
        for name, split in [(c.name, s) for c, s in cut] + [x for x in listed if x[0] not in kept]:
            splits[split].append(name)
        ordered = {name: splits[name] for name in _SPLITS if name in splits}
        return sorted((clip for clip, _ in cut), key=lambda clip: clip.first), ordered, gap

    def _tiles(self, clip: Clip, video_start: int) -> list[Clip]:
        if clip.labels:
            return [clip]
        count = max(round(clip.length / self._tile), 1)
        edges = clip.first + np.linspace(0, clip.length, count + 1).round().astype(int)
        return [
            dataclasses.replace(
                clip,
                name=f"{clip.name} at {(first - video_start) / self._fps:.2f} s",
                first=first,
                length=stop - first,
            )
            for first, stop in itertools.pairwise(edges.tolist())
        ]


def _footage(found: list[Found], part_of: dict[str, str]) -> dict[str, list[str]]:
    """By content, so that a model knows its own training videos under any name."""
    footage, first_with = collections.defaultdict(list), dict[str, Found]()
    for each in found:
        name = f"video/{video_digest(each.video) if each.video.is_file() else each.name}"
        other = first_with.setdefault(name, each)
        if (
            part_of[other.recording] != part_of[each.recording]
            and each.gaze_file.exists()
            and other.gaze_file.exists()
        ):
            raise UserError(
                f"{each.video}: is a copy of {other.video}, and would test what that trains; "
                "remove one"
            )
        footage[each.recording].append(name)
    return dict(footage)
