"""The builder that every dataset shares: check, write shards in parallel, index."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import re
import shutil
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from egojax.data import records
from egojax.data.dataset import Dataset
from egojax.data.gaze import GazeTrack
from egojax.data.index import TEST, TRAIN, VALIDATION, Clip, Index, StoredVideo
from egojax.data.video_files import content_digest, stamp
from egojax.errors import UserError
from egojax.system import buckets
from egojax.system.files import cache_folder, digest, file_digest, locked
from egojax.system.processes import map_with_progress, process_pool, usable_cores

from .shards import Shard, Storage, require_space
from .sources import Problems, SourceClip, Sources, SourceVideo, survey, unusable

_ROLES = TRAIN, VALIDATION, TEST
_RESERVED = "all", records.FRAMES_SPLIT, records.UNLISTED_SPLIT


class ClipBuilder(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A TFDS builder that stores each frame once, in the split `frames`. Other splits hold clips.

    A subclass only writes `find_sources`.

    Attributes:
        folder: Of the finished dataset.
        local: Where the work is done: beside that, unless it is in a bucket.
        READER: Raised whenever this dataset's files come to be read differently.
    """

    VERSION = tfds.core.Version(records.VERSION)
    VIDEOS_PER_SHARD: ClassVar[int] = 1
    READER: ClassVar[int] = 1

    MANUAL_DOWNLOAD_INSTRUCTIONS = "Give the folder of the raw download as `manual_dir`."

    def __init_subclass__(cls, **options: Any) -> None:
        with contextlib.suppress(ValueError):  # TFDS refuses a user's file that is run again.
            super().__init_subclass__(**options)

    def __init__(
        self,
        raw: str | os.PathLike[str] | None = None,
        *,
        data_dir: buckets.PathLike | None = None,
        storage: Storage | None = None,
        skip_broken: bool = False,
        workers: int | None = None,
        file_format: Any = None,
        **tfds_options: Any,
    ) -> None:
        _require_array_record(file_format)
        given = None if data_dir is None else buckets.as_path(data_dir)
        super().__init__(
            data_dir=given and buckets.absolute(given), file_format="array_record", **tfds_options
        )
        self._root = root = given or buckets.as_path(self.data_dir_root)
        local = cache_folder() / "prepare" / digest(str(root)) if buckets.is_remote(root) else root
        self._raw, self.storage = raw, storage or Storage()
        self.skip_broken, self.workers = skip_broken, workers
        self.folder, self.local = root / self.name / records.VERSION, local / self.name
        self._staging = self.local / "unfinished"

    @property
    def raw(self) -> Path:
        """The folder of the download. By default it is where TFDS keeps manual downloads."""
        return Path(self._raw or self._root / "downloads" / "manual")

    def download_and_prepare(
        self,
        *,
        download_dir: Any = None,
        download_config: Any = None,
        file_format: Any = None,
        **_: Any,
    ) -> None:
        """Calls `prepare`. TFDS's own would need Beam, and would not continue earlier work."""
        _require_array_record(file_format)
        config = download_config or tfds.download.DownloadConfig()
        if self.finished and config.download_mode.overwrite_dataset:
            raise UserError(f"{self.folder}: egojax never replaces a dataset; delete it first")
        if config.max_examples_per_split is not None:
            raise UserError("max_examples_per_split is not supported; slice a split as you read it")
        self._raw = (
            config.manual_dir or self._raw or (download_dir and Path(download_dir, "manual"))
        )
        if self._raw or not self.finished:
            self.prepare()

    @abc.abstractmethod
    def find_sources(self) -> Sources:
        """Reads the annotations under `self.raw`."""

    @functools.cached_property
    def sources(self) -> Sources:
        if not self.raw.is_dir():
            raise UserError(f"{self.raw}: no such folder")
        sources = self.find_sources()
        for split in sources.splits:
            if not re.fullmatch(r"\w+", split, re.ASCII) or split in _RESERVED:
                raise UserError(
                    f"{self.name}: a split cannot be named {split!r}; use letters, digits and _, "
                    f"and none of {', '.join(_RESERVED)}"
                )
        return sources

    @functools.cached_property
    def groups(self) -> list[list[SourceVideo]]:
        """The videos of each shard. They depend on no file's contents, so every job agrees."""
        by_recording = itertools.groupby(self.sources.videos, lambda video: video.recording)
        size, recordings = self.VIDEOS_PER_SHARD, [list(videos) for _, videos in by_recording]
        return [each[i : i + size] for each in recordings for i in range(0, len(each), size)]

    @property
    def finished(self) -> bool:
        return records.is_prepared(self.folder)

    def prepare(self) -> Index:
        """Continues earlier work. Never replaces a dataset that was prepared differently."""
        sources = self.sources_digest
        if not self.finished:
            self._staging.mkdir(parents=True, exist_ok=True)
            with locked(self._staging / "lock", self.folder):
                self._build()
            shutil.rmtree(self._staging)
        index = Dataset(self._root, self.name).index
        if cause := self._difference(index, sources):
            raise UserError(
                f"{self.folder}: {cause}; choose another --data-dir, or delete this folder"
            )
        return index

    def _difference(self, index: Index, sources: str) -> str | None:
        if index.reader != self.READER:
            return (
                "was prepared by another version of egojax, and the reader has changed since, so "
                "its gaze and splits may differ from today's"
            )
        if index.sources != sources:
            return "was prepared from other files or with other settings"
        for video in (video for video in self.sources.videos if video.name in index.files):
            then, content = index.files[video.name]
            if stamp(video.path) != then and content_digest(video.path) != content:
                return f"was prepared from other files, as {video.path} has changed since"
        return None

    def _build(self) -> None:
        shards, problems = self.write_shards(self.groups)
        shards = [shard for shard in shards if shard.receipt["stored"]]
        tables = {shard.records: np.load(shard.gaze_table) for shard in shards}
        gaze = np.concatenate(list(tables.values()))
        index = self._index(shards, gaze, problems)
        shutil.rmtree(draft := self._staging / "dataset", ignore_errors=True)
        draft.mkdir()
        records.write_dataset(draft, self.info, index, gaze, {k: len(v) for k, v in tables.items()})
        if buckets.is_remote(self.folder):
            buckets.upload(draft, self.folder, last=records.METADATA_FILE)
        else:
            draft.replace(self.folder)

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self.storage) | self.sources.settings

    @functools.cached_property
    def sources_digest(self) -> str:
        return digest(self.inputs())

    def inputs(self) -> list[Any]:
        """Returns all that decides the dataset, but of the videos only their sizes."""
        sources = self.sources
        videos = [
            (v.name, v.path.is_file() and v.path.stat().st_size, [vars(clip) for clip in v.clips])
            for v in sources.videos
        ]
        gaze = [
            file_digest(path) if path.is_file() else None
            for path in dict.fromkeys(p for v in sources.videos for p in v.gaze_files)
        ]
        return [videos, gaze, sources.splits, sources.classes, self._settings]

    def _info(self) -> tfds.core.DatasetInfo:
        # A prepared dataset has its own features, which in format 1 were fewer.
        features = None if records.is_prepared(self.data_path) else records.record_features()
        return tfds.core.DatasetInfo(
            builder=self, description=self.__doc__, features=features, disable_shuffling=True
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> Any:
        raise NotImplementedError("Only TFDS's own `download_and_prepare` calls this.")

    def write_shards(self, groups: list[list[SourceVideo]]) -> tuple[list[Shard], Problems]:
        """Checks these videos, and writes those of their shards that are not there yet."""
        self._staging.mkdir(parents=True, exist_ok=True)
        with process_pool(self.workers) as pool:
            surveys = map_with_progress(pool, survey, groups, "checking", len, "video")
            problems = {name: why for found, _ in surveys for name, why in found.items()}
            frames = {name: count for _, found in surveys for name, count in found.items()}
            self._require_usable(problems)
            usable = ([video for video in group if video.name in frames] for group in groups)
            shards = [
                Shard.plan(g, self.storage, self._settings, self._staging) for g in usable if g
            ]
            if groups == self.groups:  # Otherwise the rest may be another job's.
                leftovers = {*self._staging.glob("*.records"), *self._staging.glob(".*.partial")}
                for stale in leftovers - {shard.records for shard in shards}:
                    stale.unlink()

            def size(shard: Shard) -> int:
                return sum(frames[video.name] for video in shard.videos)

            # The longest first, so that no core is left with one at the end.
            if missing := sorted((s for s in shards if not s.finished), key=size, reverse=True):
                each = self.storage.bytes_per_frame([v for shard in missing for v in shard.videos])
                require_space(self._staging, sum(map(size, missing)) * each)
                threads = max((self.workers or usable_cores()) // len(missing), 1)
                write = functools.partial(Shard.write, threads=threads)
                map_with_progress(pool, write, missing, "preparing", size, "frame")
        for shard in shards:
            problems |= shard.receipt["broken"]
            for video in (v for v in shard.videos if v.name in shard.receipt["stored"]):
                problems |= video.past_the_end(shard.receipt["stored"][video.name]["length"])
        self._require_usable(problems)
        return shards, problems

    def _require_usable(self, problems: Problems) -> None:
        nothing_left = all(
            video.name in problems
            or (not video.whole and all(c.name in problems for c in video.clips))
            for video in self.sources.videos
        )
        if problems and (nothing_left or not self.skip_broken):
            way_round = "" if nothing_left else ", or pass --skip-broken to leave those out"
            raise unusable(self.raw, problems, self._staging / "problems.txt", way_round)

    def arrange(self, index: Index) -> Index:
        """Returns the index with its final clips and splits. A whole video arrives as one clip."""
        return index

    def _index(self, shards: list[Shard], table: np.ndarray, problems: Problems) -> Index:
        sources, clips, videos, checksums, first = self.sources, [], [], [], 0
        stored = {k: v for shard in shards for k, v in shard.receipt["stored"].items()}
        for video in sources.videos:
            if video.name not in stored:
                problems |= {clip.name: problems[video.name] for clip in video.clips}
                continue
            length, size = stored[video.name]["length"], stored[video.name]["size"]
            rows = first + np.concatenate([[0], np.cumsum(video.used(length))])
            listed = [clip for clip in video.clips if clip.name not in problems]
            if video.whole:
                gaze = table[first : first + length]
                track = GazeTrack(gaze["position"], gaze["event"])
                videos.append(_stored_video(video, first, track, stored[video.name]))
                listed.insert(0, SourceClip(video.name))
            for clip in listed:
                start, stop = rows[[clip.start, min(clip.stop or length, length)]].tolist()
                clips.append(
                    Clip(
                        clip.name, video.recording, start, stop - start, **size, labels=clip.labels
                    )
                )
            checksums.append(stored[video.name]["sha256"])
            first = int(rows[-1])
        pictures = digest(checksums)
        checksums.append(hashlib.sha256(table.tobytes()).hexdigest())

        draft = Index(
            name=self.name,
            fingerprint="",
            origin=sources.origin,
            sources=self.sources_digest,
            generated=sources.generated,
            fps=sources.videos[0].fps,
            settings=self._settings,
            classes=sources.classes,
            clips=clips,
            splits=sources.splits,
            footage=sources.footage,
            skipped={name: " | ".join(why) for name, why in problems.items()},
            roles={},
            videos=videos,
            gap=None,
            files={name: about["file"] for name, about in stored.items()},
            reader=self.READER,
            pictures=pictures,
        )
        index = self.arrange(draft)
        contents = [[vars(clip) for clip in index.clips], checksums, index.splits, index.classes]
        return dataclasses.replace(
            index,
            fingerprint=digest([*contents, index.settings]),
            roles={s: role for s in index.splits if (role := s.partition("_")[0]) in _ROLES},
        )


def _require_array_record(file_format: Any) -> None:
    if getattr(file_format, "value", file_format) not in (None, "array_record"):
        raise UserError(f"the file format is {file_format}; egojax's datasets are array_record")


def _stored_video(
    video: SourceVideo, first: int, gaze: GazeTrack, receipt: dict[str, Any]
) -> StoredVideo:
    return StoredVideo(
        first,
        len(gaze),
        video.whole,
        gaze.labels_events,
        video.camera,
        signature=receipt["signature"],
        name=video.name,
        recording=video.recording,
        gaze_file=video.gaze_file.name.encode(errors="replace").decode(),
        gaze_source=receipt["gaze_source"],
        tracked=float(gaze.tracked.mean()),
    )
