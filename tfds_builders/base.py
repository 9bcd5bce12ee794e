"""The builder that every dataset shares: check, write shards in parallel, index."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import shutil
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from egojax.data.gaze import GazeTrack
from egojax.data.index import FRAMES_SPLIT, GAZE_FILE, INDEX_FILE, VERSION, Clip, Index, StoredVideo
from egojax.data.video_files import content_digest, stamp
from egojax.errors import UserError
from egojax.system import buckets
from egojax.system.files import cache_folder, digest, file_digest, locked
from egojax.system.processes import map_with_progress, process_pool, usable_cores

from .shards import Shard, Storage, record_features, require_space
from .sources import Problems, SourceClip, Sources, SourceVideo, survey, unusable


class ClipBuilder(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Stores each frame once, in the TFDS split `frames`. Clips and splits are in the index.

    Attributes:
        folder: Of the finished dataset.
        local: Where the work is done: beside that, unless it is in a bucket.
        READER: Raised whenever this dataset's files come to be read differently.
    """

    VERSION = tfds.core.Version(VERSION)
    VIDEOS_PER_SHARD: ClassVar[int] = 1
    READER: ClassVar[int] = 1

    def __init__(
        self,
        raw: str | os.PathLike[str],
        *,
        data_dir: buckets.PathLike,
        storage: Storage | None = None,
        skip_broken: bool = False,
        workers: int | None = None,
    ) -> None:
        root = buckets.as_path(data_dir)
        local = cache_folder() / "prepare" / digest(str(root)) if buckets.is_remote(root) else root
        super().__init__(data_dir=local.absolute(), file_format="array_record")
        self.raw, self.storage = Path(raw), storage or Storage()
        self.skip_broken, self.workers = skip_broken, workers
        self.folder, self.local = root / self.name / VERSION, local / self.name
        # TFDS discards its own unfinished folder, so finished shards wait outside it.
        self._staging = self.local / "unfinished"

    @abc.abstractmethod
    def find_sources(self) -> Sources:
        """Reads the annotations under `self.raw`."""

    @functools.cached_property
    def sources(self) -> Sources:
        if not self.raw.is_dir():
            raise UserError(f"{self.raw}: no such folder")
        return self.find_sources()

    @functools.cached_property
    def groups(self) -> list[list[SourceVideo]]:
        """The videos of each shard. They depend on no file's contents, so every job agrees."""
        by_recording = itertools.groupby(self.sources.videos, lambda video: video.recording)
        size, recordings = self.VIDEOS_PER_SHARD, [list(videos) for _, videos in by_recording]
        return [each[i : i + size] for each in recordings for i in range(0, len(each), size)]

    @property
    def finished(self) -> bool:
        return (self.folder / INDEX_FILE).exists()

    def prepare(self) -> Index:
        """Continues earlier work. Never replaces a dataset that was prepared differently."""
        sources = self.sources_digest
        if not self.finished:
            self._staging.mkdir(parents=True, exist_ok=True)
            with locked(self._staging / "lock", self.folder):
                self._build()
            shutil.rmtree(self._staging)
        index = Index.read(self.folder)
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
        for leftover in self.local.glob("incomplete.*"):
            shutil.rmtree(leftover)
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        with contextlib.redirect_stdout(None):  # TFDS announces a download of unknown size.
            self.download_and_prepare(download_dir=self._staging, download_config=config)
        if buckets.is_remote(self.folder):
            buckets.upload(self.local / VERSION, self.folder, last=INDEX_FILE)
            shutil.rmtree(self.local / VERSION)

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
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=record_features(),
            disable_shuffling=True,
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> Any:
        raise NotImplementedError("Only TFDS's Beam path calls this, and it is replaced below.")

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        shards, problems = self.write_shards(self.groups)
        shards = [shard for shard in shards if shard.receipt["stored"]]
        self._write_index(shards, problems)
        self._publish(shards)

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

    def _write_index(self, shards: list[Shard], problems: Problems) -> None:
        sources, clips, videos, checksums, first = self.sources, [], [], [], 0
        stored = {k: v for shard in shards for k, v in shard.receipt["stored"].items()}
        table = np.concatenate([np.load(shard.gaze_table) for shard in shards])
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
        np.save(Path(self.data_dir) / GAZE_FILE, table)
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
        dataclasses.replace(
            index,
            fingerprint=digest([*contents, index.settings]),
            roles={split: split.partition("_")[0] for split in index.splits},
        ).write(Path(self.data_dir))

    def _publish(self, shards: list[Shard]) -> None:
        """Moves the shards to where TFDS expects them, and tells it their lengths."""
        template = self._get_filename_template(FRAMES_SPLIT)
        lengths = [len(np.load(shard.gaze_table)) for shard in shards]
        size = sum(shard.records.stat().st_size for shard in shards)
        for shard, path in zip(shards, template.sharded_filepaths(len(shards)), strict=True):
            shard.records.replace(path)
        split = tfds.core.SplitInfo(FRAMES_SPLIT, lengths, size, template)
        self.info.set_splits(tfds.core.SplitDict([split]))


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
