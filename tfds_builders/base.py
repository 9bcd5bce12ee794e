"""The builder that every dataset shares: check, write shards in parallel, index."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import hashlib
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from egojax.data.gaze import GazeTrack
from egojax.data.index import FRAMES_SPLIT, GAZE_FILE, GAZE_ROW, VERSION, Clip, Index
from egojax.errors import UserError
from egojax.files import digest, locked
from egojax.processes import map_with_progress, process_pool

from .shards import Shard, Storage, record_features, require_space
from .sources import SourceClip, Sources, Survey, by_recording, survey_recording, unusable

_CLIPS_PER_SHARD = 64


class ClipBuilder(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Stores each frame once, in the TFDS split `frames`. Clips and splits are in the index."""

    VERSION = tfds.core.Version(VERSION)

    def __init__(
        self,
        raw: str | os.PathLike[str],
        *,
        data_dir: str | os.PathLike[str],
        storage: Storage | None = None,
        skip_broken: bool = False,
        workers: int | None = None,
    ) -> None:
        super().__init__(data_dir=Path(data_dir).absolute(), file_format="array_record")
        self.raw, self.storage = Path(raw), storage or Storage()
        self.skip_broken, self.workers = skip_broken, workers
        self.folder = Path(data_dir) / self.name / VERSION
        # TFDS discards its own unfinished folder, so finished shards wait outside it.
        self._staging = self.folder.with_name("unfinished")

    @abc.abstractmethod
    def find_sources(self) -> Sources:
        """Reads the annotations under `self.raw`."""

    @staticmethod
    @abc.abstractmethod
    def read_gaze(path: Path) -> GazeTrack: ...

    @functools.cached_property
    def sources(self) -> Sources:
        return self.find_sources()

    def prepare(self) -> Index:
        """Continues earlier work. Never replaces a dataset that was prepared differently."""
        sources = self._sources_digest
        if not self.folder.exists():
            self._staging.mkdir(parents=True, exist_ok=True)
            with locked(self._staging / "lock", self.folder):
                for leftover in self.folder.parent.glob("incomplete.*"):
                    shutil.rmtree(leftover)
                config = tfds.download.DownloadConfig(try_download_gcs=False)
                with contextlib.redirect_stdout(None):  # TFDS announces a download of unknown size.
                    self.download_and_prepare(download_dir=self._staging, download_config=config)
            shutil.rmtree(self._staging)
        index = Index.read(self.folder)
        if index.sources != sources:
            raise UserError(
                f"{self.folder}: was prepared from other files or with other settings; "
                "choose another --data-dir, or delete this folder"
            )
        return index

    @functools.cached_property
    def _sources_digest(self) -> str:
        def size(path: Path) -> int | None:
            return path.stat().st_size if path.is_file() else None

        def checksum(path: Path) -> str | None:
            return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None

        sources = self.sources
        clips = sorted((clip.name, size(clip.video), clip.labels) for clip in sources.clips)
        gaze = [checksum(group[0].gaze_file) for group in by_recording(sources.clips)]
        storage = dataclasses.asdict(self.storage)
        return digest([clips, gaze, sources.splits, sources.classes, storage])

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=record_features(),
            disable_shuffling=True,
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> Any:
        raise NotImplementedError("Only TFDS's Beam path calls this, and it is replaced below.")

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        recordings = by_recording(self.sources.clips)
        check = functools.partial(survey_recording, self.read_gaze, self.sources.fps)
        self._staging.mkdir(parents=True, exist_ok=True)
        with process_pool(self.workers) as pool:
            surveys = map_with_progress(pool, check, recordings, "checking", len)
            problems = {name: why for survey in surveys for name, why in survey.problems.items()}
            self._require_usable(problems)
            shards = self._write_shards(pool, recordings, surveys)
        problems |= {name: why for s in shards for name, why in s.contents()["broken"].items()}
        self._require_usable(problems)
        gaze = {group[0].recording: s.gaze for group, s in zip(recordings, surveys, strict=True)}
        shards = [shard for shard in shards if shard.contents()["clips"]]
        self._write_index(shards, gaze, problems)
        self._publish(shards)

    def _require_usable(self, problems: dict[str, list[str]]) -> None:
        if problems and (not self.skip_broken or len(problems) == len(self.sources.clips)):
            raise unusable(
                self.raw,
                problems,
                self._staging / "problems.txt",
                "pass --skip-broken to leave those clips out",
            )

    def _write_shards(
        self, pool: ProcessPoolExecutor, recordings: list[list[SourceClip]], surveys: list[Survey]
    ) -> list[Shard]:
        frames = {name: count for survey in surveys for name, count in survey.frames.items()}
        groups = [
            [clip for clip in clips[i : i + _CLIPS_PER_SHARD] if clip.name in frames]
            for clips in recordings
            for i in range(0, len(clips), _CLIPS_PER_SHARD)
        ]
        shards = [Shard.plan(group, self.storage, self._staging) for group in groups if group]
        wanted = {shard.records for shard in shards}
        for stale in {*self._staging.glob("*.records"), *self._staging.glob(".*.partial")} - wanted:
            stale.unlink()
        if missing := [shard for shard in shards if not shard.finished]:
            clips = [clip for shard in missing for clip in shard.clips]
            require_space(
                self._staging,
                sum(frames[c.name] for c in clips) * self.storage.bytes_per_frame(clips),
            )
            # The longest first, so that no core is left with one at the end.
            missing.sort(key=lambda shard: -sum(frames[clip.name] for clip in shard.clips))
            map_with_progress(pool, Shard.write, missing, "preparing", lambda s: len(s.clips))
        return shards

    def _write_index(
        self, shards: list[Shard], gaze: dict[str, GazeTrack], problems: dict[str, list[str]]
    ) -> None:
        clips, tracks, checksums, first = [], [], [], 0
        for shard in shards:
            stored = shard.contents()["clips"]
            for source in (source for source in shard.clips if source.name in stored):
                entry = stored[source.name]
                length, size = entry["length"], entry["size"]
                clips.append(
                    Clip(source.name, source.recording, first, length, labels=source.labels, **size)
                )
                tracks.append(
                    gaze[source.recording].at(source.first_gaze_frame + np.arange(length))
                )
                checksums.append((source.name, source.labels, entry["sha256"]))
                first += length
        table = np.empty(first, GAZE_ROW)
        table["position"] = np.concatenate([track.position for track in tracks])
        table["event"] = np.concatenate([track.event for track in tracks])
        np.save(Path(self.data_dir) / GAZE_FILE, table)

        sources, settings = self.sources, dataclasses.asdict(self.storage)
        gaze_checksum = hashlib.sha256(table.tobytes()).hexdigest()
        Index(
            name=self.name,
            fingerprint=digest(
                [checksums, gaze_checksum, sources.splits, sources.classes, settings]
            ),
            origin=sources.origin,
            sources=self._sources_digest,
            generated=sources.generated,
            fps=sources.fps,
            field_of_view=sources.field_of_view,
            settings=settings,
            classes=sources.classes,
            clips=clips,
            splits=sources.splits,
            skipped={name: " | ".join(why) for name, why in problems.items()},
        ).write(Path(self.data_dir))

    def _publish(self, shards: list[Shard]) -> None:
        """Moves the shards to where TFDS expects them, and tells it their lengths."""
        template = self._get_filename_template(FRAMES_SPLIT)
        lengths = [sum(c["length"] for c in s.contents()["clips"].values()) for s in shards]
        size = sum(shard.records.stat().st_size for shard in shards)
        for shard, path in zip(shards, template.sharded_filepaths(len(shards)), strict=True):
            shard.records.replace(path)
        split = tfds.core.SplitInfo(FRAMES_SPLIT, lengths, size, template)
        self.info.set_splits(tfds.core.SplitDict([split]))
