"""Writing one ArrayRecord shard, a JPEG to a record. This runs in worker processes."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

from egojax.data.video import FrameSize, Video
from egojax.data.views import View, scaled_size
from egojax.errors import UserError, first_line
from egojax.files import digest, staged, write_json

from .sources import SourceClip


def record_features() -> tfds.features.FeaturesDict:
    # As a string, the JPEG stays undecoded until the pipeline wants it.
    jpeg = tfds.features.Tensor(shape=(), dtype=np.str_)
    return tfds.features.FeaturesDict({"clip": np.str_, "frame": np.int32, "jpeg": jpeg})


@contextlib.contextmanager
def record_writer(path: Path) -> Iterator[Callable[[bytes], None]]:
    # One record to a group lets a reader fetch a frame alone, and JPEG does not compress.
    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed,max_parallelism:1")
    try:
        with contextlib.closing(writer):
            yield writer.write
    except RuntimeError as error:  # How ArrayRecord reports a full disk.
        raise UserError(f"{path}: cannot be written ({first_line(error)})") from None


def require_space(folder: Path, estimate: float) -> None:
    needed, free = 1.1 * estimate, shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"{folder}: needs about {needed / 1e9:.1f} GB and has {free / 1e9:.1f} GB; free some "
            "space, choose another --data-dir, or store less with --short-side or --flow-side"
        )


@dataclasses.dataclass(frozen=True)
class Storage:
    """How frames are stored. `short_side` shrinks larger ones; None keeps their size."""

    jpeg_quality: int = 90
    short_side: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.jpeg_quality <= 100:
            raise UserError(f"the JPEG quality is {self.jpeg_quality}; give 1 to 100")
        if self.short_side is not None and self.short_side < 32:
            raise UserError(f"the short side is {self.short_side}; give at least 32")

    def stored_size(self, size: FrameSize) -> FrameSize:
        if self.short_side is None or self.short_side >= min(size.width, size.height):
            return size
        return FrameSize(*scaled_size(size, self.short_side))

    def jpegs(self, video: Video) -> Iterator[bytes]:
        size = self.stored_size(video.size)
        shrink = View((size.width, size.height), (0, 0), (size.width, size.height))
        for frame in video:
            image = frame.rgb() if size == video.size else shrink.render(frame.rgb())
            yield simplejpeg.encode_jpeg(image, self.jpeg_quality, colorsubsampling="420")

    def bytes_per_frame(self, clips: list[SourceClip]) -> float:
        """Estimated from the first frames of a few clips."""
        sample = [Video(clip.video) for clip in clips[:: -(-len(clips) // 32)]]
        return float(np.mean([len(j) for v in sample for j in itertools.islice(self.jpegs(v), 1)]))


@dataclasses.dataclass(frozen=True)
class Shard:
    """Named after its inputs, so that a finished one is reused only while they are unchanged."""

    clips: list[SourceClip]
    storage: Storage
    records: Path

    @classmethod
    def plan(cls, clips: list[SourceClip], storage: Storage, folder: Path) -> Shard:
        files = [(c.name, c.video.stat().st_size, c.video.stat().st_mtime_ns) for c in clips]
        return cls(
            clips, storage, folder / f"{digest([dataclasses.asdict(storage), files])}.records"
        )

    @property
    def receipt(self) -> Path:
        return self.records.with_suffix(".json")

    @property
    def finished(self) -> bool:
        return self.receipt.exists() and self.records.exists()

    def contents(self) -> dict[str, Any]:
        """`clips`: each stored clip's length, size and checksum. `broken`: why others are not."""
        return json.loads(self.receipt.read_text(encoding="utf-8"))

    def write(self) -> None:
        broken: dict[str, list[str]] = {}
        with staged(self.records) as draft:
            # Starting again keeps the first frames of a clip that broke out of the records.
            while (stored := self._write_records(draft, broken)) is None:
                pass
        write_json(self.receipt, {"clips": stored, "broken": broken})

    def _write_records(self, path: Path, broken: dict[str, list[str]]) -> dict[str, Any] | None:
        features, stored = record_features(), {}
        with record_writer(path) as add:
            for clip in (clip for clip in self.clips if clip.name not in broken):
                checksum, length = hashlib.sha256(), 0
                try:
                    video = Video(clip.video, threads=1)
                    for jpeg in self.storage.jpegs(video):
                        add(
                            features.serialize_example(
                                {"clip": clip.name, "frame": length, "jpeg": jpeg}
                            )
                        )
                        checksum.update(jpeg)
                        length += 1
                except UserError as error:
                    broken[clip.name] = [str(error)]
                    return None
                size = dataclasses.asdict(self.storage.stored_size(video.size))
                stored[clip.name] = {"length": length, "size": size, "sha256": checksum.hexdigest()}
        return stored
