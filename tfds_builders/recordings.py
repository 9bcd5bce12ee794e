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

from egojax.data.footage import Signature, shared_footage
from egojax.data.gaze import GazeTrack
from egojax.data.index import TEST, TRAIN, VALIDATION, Clip, Index, StoredVideo
from egojax.data.raw.annotations import (
    Columns,
    find_table,
    gaze_options_of,
    rate_of,
    read_segments,
    read_splits,
)
from egojax.data.raw.recordings import Contents, Found, search_folder
from egojax.data.raw.splits import LAST_FIFTH, Choice, choose_splits, name_wearers
from egojax.data.splitting import gap_frames, split_in_time
from egojax.data.trackers.calibration import read_camera
from egojax.data.trackers.reading import READER_VERSION, read_for_video
from egojax.data.trackers.samples import GazeOptions
from egojax.data.video import Video
from egojax.data.video_files import footage_name
from egojax.errors import UserError
from egojax.system.files import digest

from .base import ClipBuilder
from .sources import SourceClip, Sources, SourceVideo

_SPLITS = [role + kind for kind in ("", "_actions") for role in (TRAIN, VALIDATION, TEST)]


def _read_gaze(found: Found, options: GazeOptions, video: Video, times: np.ndarray) -> GazeTrack:
    if found.drawn_on:
        raise UserError(
            f"{video.path}: has the gaze drawn on it, which a model would learn to find; "
            "export the scene video alone as scene.mp4, or give the recording's own folder"
        )
    if not (path := found.gaze_file).exists():
        raise UserError(f"{path}: no such file, nor any other gaze file for {video.path.name}")
    return read_for_video(path, options, video, times)


def _no_gaze(video: Video, times: np.ndarray) -> GazeTrack:
    return GazeTrack.untracked(len(times))


class Recordings(ClipBuilder):
    """First-person videos with their wearers' gaze or actions, stored at one frame rate."""

    READER = READER_VERSION

    def __init__(
        self,
        raw: str | os.PathLike[str] | None = None,
        *,
        segments: str | os.PathLike[str] | None = None,
        splits: str | os.PathLike[str] | None = None,
        fps: float | None = None,
        clip_seconds: float = 5.0,
        fold: tuple[int, int] | None = None,
        gaze_options: Mapping[str, Any] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(raw, **common)
        self._image_rate, fps = fps, 24.0 if fps is None else fps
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

    @functools.cached_property
    def _contents(self) -> Contents:
        return search_folder(self.raw)

    def _table(self, kind: str) -> Path | None:
        if given := self._tables[kind]:
            return Path(given)
        return find_table(kind, self.raw, self._contents.tables)

    @functools.cached_property
    def _given(self) -> Columns:
        path = self._table("splits")
        given = read_splits(path, self._contents.found) if path else {}
        if self._fold and "split" in given:
            raise UserError(f"{path}: gives each recording's split; leave out --fold")
        return given

    @functools.cached_property
    def _wearers(self) -> dict[str, str]:
        return name_wearers(self._contents.found, self._given)

    @functools.cached_property
    def _without_gaze(self) -> bool:
        """Whether the videos have action segments, and nothing that could be meant as gaze."""
        found, _, tables = self._contents
        segments, splits = (path and path.resolve() for path in map(self._table, self._tables))
        others = {path.resolve() for path in tables} - {segments, splits}
        has_gaze = any(each.gaze_file.exists() or each.drawn_on for each in found)
        return bool(segments) and not (has_gaze or others) and self._options == GazeOptions()

    def _choose(self, found: list[Found], copies: list[tuple[Found, Found]]) -> Choice:
        return choose_splits(found, self._wearers, self._given, self._fold or LAST_FIFTH, copies)

    def find_sources(self) -> Sources:
        found, given = self._contents.found, self._given
        # Copies are only known after decoding, but other mistakes can be refused before it.
        self._choose([each for each in found if self._without_gaze or each.gaze_file.exists()], [])
        segments = read_segments(path, found, given) if (path := self._table("segments")) else []
        classes = sorted({segment.action for segment in segments}, key=str.casefold)
        numbers = {name: i for i, name in enumerate(classes)}
        clips: dict[str, dict[str, SourceClip]] = collections.defaultdict(dict)
        for video, start, end, action in segments:
            name = f"{video}, {start:.10g} to {end:.10g} s, {action}"
            first = round(start * self._fps)
            stop = max(round(end * self._fps), first + 1)
            clips[video][name] = SourceClip(name, {"action": numbers[action]}, first, stop)

        videos, footage = [], collections.defaultdict(list)
        for each in found:
            options = gaze_options_of(each.name, given, self._options)
            rate = rate_of(each.name, given) or self._image_rate
            footage[each.recording].append(footage_name(each.video))
            source = SourceVideo(
                *each[:4],
                read_gaze=_no_gaze
                if self._without_gaze
                else functools.partial(_read_gaze, each, options),
                fps=self._fps,
                clips=tuple(clips[each.name].values()),
                retimed=True,
                whole=footage[each.recording][-1],
                camera=read_camera(each.video),
                image_rate=rate if each.video.is_dir() else None,
            )
            reading = digest([self.READER, repr(options), source.image_rate, each.drawn_on])
            videos.append(dataclasses.replace(source, reading=reading))
        settings = {"fps": self._fps, "tile": self._tile}
        return Sources(videos, {}, {"action": classes}, self.name, dict(footage), settings=settings)

    def inputs(self) -> list[Any]:
        videos = [(v.recording, v.reading, v.whole, str(v.camera)) for v in self.sources.videos]
        splits = [self._wearers, self._given.get("split"), self._fold or LAST_FIFTH]
        return [*super().inputs(), videos, splits]

    def arrange(self, index: Index) -> Index:
        """Chooses the splits among the stored videos, and cuts those evenly into clips."""
        by_name = {each.name: each for each in self._contents.found}
        stored = [by_name[video.name] for video in index.videos]
        copies = [(stored[one], stored[other]) for one, other in _copies(index.videos)]
        choice, gap, settings = self._choose(stored, copies), None, index.settings
        roles = collections.defaultdict(lambda: TRAIN, self._given.get("split", {}) | choice.splits)
        pieces = [(clip, roles[clip.recording]) for clip in index.clips]
        if choice.by == "time":
            pieces, gap = self._split_in_time(index.clips)
            settings = settings | {"time_fold": list(self._fold or LAST_FIFTH)}
        starts = {clip.name: clip.first for clip in index.clips}
        cut = [
            (tile, role) for clip, role in pieces for tile in self._tiles(clip, starts[clip.name])
        ]
        splits: dict[str, list[str]] = {name: [] for name in _SPLITS}
        for clip, role in cut:
            splits[role + "_actions" * bool(clip.labels)].append(clip.name)
        kept, skipped = {clip.name for clip, _ in pieces}, dict(index.skipped)
        for video in self.sources.videos:
            for name, kind in [(video.name, ""), *((c.name, "_actions") for c in video.clips)]:
                if name not in kept:
                    splits[roles[video.recording] + kind].append(name)
                    skipped.setdefault(name, "it lies in the gap between training and test footage")
        return dataclasses.replace(
            index,
            origin=f"{self.name} {digest([index.footage, splits, self._fps, self._tile])}",
            settings=settings,
            clips=sorted((clip for clip, _ in cut), key=lambda clip: clip.first),
            splits={name: listed for name, listed in splits.items() if listed},
            skipped=skipped,
            gap=gap,
            split_by=choice.by,
            wearers={name: self._wearers[name] for name in choice.splits if name in self._wearers},
            copies=sorted(
                {(a.recording, b.recording) for a, b in copies if a.recording != b.recording}
            ),
            left_out=self._contents.left_out,
        )

    def _split_in_time(self, clips: list[Clip]) -> tuple[list[tuple[Clip, str]], int]:
        """Returns the pieces of a lone recording with their roles, and the gap between those."""
        frames, (part, parts) = max(c.first + c.length for c in clips), self._fold or LAST_FIFTH
        start, stop = (round(edge * frames / parts) for edge in (part - 1, part))
        training, test = split_in_time(clips, start, stop, gap := gap_frames(frames, self._fps))
        if not (training and test):
            raise UserError(
                f"{self.raw}: its one recording has {frames} frame(s), too few to split in time"
            )
        return [(clip, TRAIN) for clip in training] + [(clip, TEST) for clip in test], gap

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


def _copies(videos: list[StoredVideo]) -> list[tuple[int, int]]:
    """Returns the places of the videos that have the same bytes, or show some of the same."""
    first: dict[str | None, int] = {}
    pairs = [(place, first.setdefault(video.footage, place)) for place, video in enumerate(videos)]
    pairs += [
        shared[:2] for shared in shared_footage([Signature.parse(v.signature) for v in videos])
    ]
    return sorted({(max(pair), min(pair)) for pair in pairs if pair[0] != pair[1]})
