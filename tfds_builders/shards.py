"""Writing one ArrayRecord shard, a JPEG to a record. This runs in worker processes."""

from __future__ import annotations

import array
import dataclasses
import functools
import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import simplejpeg
from tqdm import tqdm

from egojax.data.footage import Signer
from egojax.data.frames import Frame, FrameSize
from egojax.data.index import GAZE_ROW
from egojax.data.records import frame_encoder, record_writer
from egojax.data.video_files import content_digest, stamp
from egojax.data.views import Pair, View, scaled_size
from egojax.errors import UserError
from egojax.system.files import digest, staged, write_json

from .sources import Problems, SourceVideo

if TYPE_CHECKING:
    from egojax.data.frames import Image


def _size(count: float) -> str:
    return tqdm.format_sizeof(count, "B")


def require_space(folder: Path, estimate: float) -> None:
    needed, free = 1.1 * estimate, shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"{folder}: needs about {_size(needed)} and has {_size(free)}; free some "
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
        # Even, as gaze attention's 340 x 256 is, so that its loader only has to crop.
        return FrameSize(*scaled_size(size, self.short_side, multiple=2))

    def jpeg(self, frame: Frame, source: FrameSize) -> bytes:
        size = self.stored_size(source)
        return self.resized_jpeg(frame.rgb(), (size.width, size.height))

    def resized_jpeg(self, image: Image, size: Pair) -> bytes:
        if size != image.shape[1::-1]:
            image = View(size, (0, 0), size).render(image)
        return simplejpeg.encode_jpeg(image, self.jpeg_quality, colorsubsampling="420")

    def bytes_per_frame(self, sources: list[SourceVideo]) -> float:
        """Estimated from the first frames of a few videos."""
        sample = [source.open(0) for source in sources[:: -(-len(sources) // 32)]]
        return float(np.mean([len(self.jpeg(next(iter(video)), video.size)) for video in sample]))


@dataclasses.dataclass(frozen=True)
class Shard:
    """Named after its inputs, so that a finished one is reused only while they are unchanged."""

    videos: list[SourceVideo]
    storage: Storage
    records: Path

    @classmethod
    def plan(
        cls, videos: list[SourceVideo], storage: Storage, settings: dict[str, Any], folder: Path
    ) -> Shard:
        files = [stamp(path) for video in videos for path in (video.path, *video.gaze_files)]
        clips = [(v.name, v.reading, [(clip.start, clip.stop) for clip in v.clips]) for v in videos]
        inputs = [settings, clips, files]
        return cls(videos, storage, folder / f"{digest(inputs)}.records")

    @property
    def gaze_table(self) -> Path:
        return self.records.with_suffix(".npy")

    @property
    def finished(self) -> bool:
        return self.records.with_suffix(".json").exists() and self.records.exists()

    @functools.cached_property
    def receipt(self) -> dict[str, Any]:
        """`stored`: what the index needs of each video. `broken`: why others are not there."""
        return json.loads(self.records.with_suffix(".json").read_text(encoding="utf-8"))

    def write(self, threads: int = 1) -> None:
        broken: Problems = {}
        with staged(self.records) as draft:
            # Starting again keeps the first frames of a video that broke out of the records.
            while (stored := self._write_records(draft, broken, threads)) is None:
                pass
        write_json(self.records.with_suffix(".json"), {"stored": stored, "broken": broken})

    def _write_records(self, path: Path, broken: Problems, threads: int) -> dict[str, Any] | None:
        stored, tables = {}, [np.empty(0, GAZE_ROW)]
        with record_writer(path) as add:
            for source in (video for video in self.videos if video.name not in broken):
                try:
                    stored[source.name], table = self._add_video(source, add, threads)
                except UserError as error:
                    broken[source.name] = [str(error)]
                    return None
                tables.append(table)
        np.save(self.gaze_table, np.concatenate(tables))
        return stored

    def _add_video(
        self, source: SourceVideo, add: Callable[[bytes], None], threads: int
    ) -> tuple[dict[str, Any], np.ndarray]:
        file = [stamp(source.path), content_digest(source.path)]
        video, checksum, signer = source.open(threads), hashlib.sha256(), Signer()
        encode = frame_encoder(source.name)
        times, numbers = array.array("d"), array.array("q")
        for number, (moments, frame) in enumerate(source.stored(video)):
            times.append(frame.time)
            if source.whole:
                frame = frame._replace(rgb=functools.cache(frame.rgb))
                signer.add(frame, converted=bool(moments))
            jpeg = self.storage.jpeg(frame, video.size) if moments else b""
            for moment in moments:
                add(encode(moment, jpeg))
                checksum.update(jpeg)
                numbers.append(number)
        track = source.read_gaze(video, np.array(times)).at(np.array(numbers))
        table = np.empty(len(track), GAZE_ROW)
        table["position"], table["event"] = track.position, track.event
        length = source.length(times)
        size = dataclasses.asdict(self.storage.stored_size(video.size))
        about = {"length": length, "size": size, "sha256": checksum.hexdigest(), "file": file}
        if source.whole:
            about |= {"signature": str(signer.signature()), "gaze_source": track.source}
        return about, table
