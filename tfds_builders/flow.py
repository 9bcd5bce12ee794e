"""Adding optical flow to a prepared dataset: computed, or taken from folders of JPEG files.

It is stored beside the frames and leaves them alone, so runs that use no flow are not affected.
"""

from __future__ import annotations

import dataclasses
import itertools
import shutil
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import simplejpeg
from array_record.python.array_record_data_source import ArrayRecordDataSource
from tqdm import tqdm

from egojax.data.flow import (
    FLOW_FOLDER,
    FLOW_INDEX,
    FORMAT,
    RECORDS_PER_FRAME,
    Flow,
    pairs_per_call,
)
from egojax.data.frames import Frame, FrameSize
from egojax.data.index import Clip, Index
from egojax.data.records import record_writer
from egojax.data.video_files import stamp
from egojax.errors import UserError, first_line
from egojax.system import buckets
from egojax.system.files import digest, file_digest, locked, read_json, staged, write_json
from egojax.system.processes import usable_cores

from .base import ClipBuilder
from .shards import Storage, require_space
from .sources import SourceVideo, unusable

if TYPE_CHECKING:
    from egojax.data.frames import Image

# From a video and its shard's number, the records of each of its stored frames.
FlowSource = Callable[[SourceVideo, int], Iterator[tuple[bytes, ...]]]
_BYTES_PER_PIXEL = 0.3  # Of the two fields together, and again of a picture.


def _settings(flow: Flow, computed: bool) -> dict[str, Any]:
    layout = {"format": FORMAT, "records": RECORDS_PER_FRAME}
    return {**layout, **dataclasses.asdict(flow), "computed": computed}


def _staging(builder: ClipBuilder) -> Path:
    return builder.local / "unfinished-flow"


def has_flow(builder: ClipBuilder, flow: Flow, computed: bool) -> bool:
    """Refuses flow that was made differently."""
    if not (path := builder.folder / FLOW_FOLDER / FLOW_INDEX).exists():
        return False
    if not _settings(flow, computed).items() <= read_json(path, FORMAT).items():
        raise UserError(f"{path.parent}: holds flow with other settings; delete it to make it anew")
    return True


def add_flow(builder: ClipBuilder, index: Index, flow: Flow, folders: Path | None = None) -> None:
    """Continues earlier work."""
    if has_flow(builder, flow, folders is None):
        return
    (staging := _staging(builder)).mkdir(parents=True, exist_ok=True)
    source = _from_folders(folders, index, flow, builder) if folders else None
    with locked(staging.with_name(".flow.lock"), staging, unlink=True):
        written = sum(path.stat().st_size for path in staging.glob("*.array_record"))
        parts = 1 + any(flow.picture_size(clip.size) for clip in index.clips)
        needed = index.frames * parts * flow.side**2 * 4 / 3 * _BYTES_PER_PIXEL
        require_space(staging, needed - written)
        shards = write_flow(builder, builder.groups, index.skipped, flow, source, index.frames)
        for stale in set(staging.iterdir()) - set(shards):
            stale.unlink()
        if (
            len(ArrayRecordDataSource([str(path) for path in shards]))
            != RECORDS_PER_FRAME * index.frames
        ):
            raise UserError(f"{builder.raw}: its videos have changed since they were prepared")
        checksums = [file_digest(path) for path in shards]
        contents = {"shards": [path.name for path in shards], "fingerprint": digest(checksums)}
        write_json(staging / FLOW_INDEX, _settings(flow, folders is None) | contents)
        if buckets.is_remote(builder.folder):
            buckets.upload(staging, builder.folder / FLOW_FOLDER, last=FLOW_INDEX)
            shutil.rmtree(staging)
        else:
            staging.replace(builder.folder / FLOW_FOLDER)


def write_flow(
    builder: ClipBuilder,
    groups: list[list[SourceVideo]],
    skipped: Collection[str],
    flow: Flow,
    source: FlowSource | None = None,
    frames: int | None = None,
) -> list[Path]:
    """Writes those of these groups' shards that are not there yet."""
    inputs = [_settings(flow, source is None), builder.sources_digest]
    usable = ([video for video in group if video.name not in skipped] for group in groups)
    shards = {
        _staging(builder) / f"{digest([inputs, files])}.array_record": videos
        for videos in usable
        if (files := [(video.name, stamp(video.path)) for video in videos])
    }
    missing = [path for path in shards if not path.exists()]
    workers, stopping = builder.workers or usable_cores(), threading.Event()
    fields = source or _computed(flow, builder.storage, max(workers // max(len(missing), 1), 1))

    def write(number: int, path: Path) -> None:
        with staged(path) as draft, record_writer(draft) as add:
            for records in (each for video in shards[path] for each in fields(video, number)):
                if stopping.is_set():
                    raise InterruptedError
                for jpeg in records:
                    add(jpeg)
                progress.update()

    total = frames if len(missing) == len(shards) else None
    # Threads, because one process owns the accelerator; JAX and the codecs release the GIL.
    with (
        tqdm(total=total, desc="flow", unit="frame") as progress,
        ThreadPoolExecutor(workers) as pool,
    ):
        try:
            list(pool.map(write, itertools.count(), missing))
        finally:
            stopping.set()
    return list(shards)


def _small_jpeg(image: Image, source: FrameSize, storage: Storage, flow: Flow) -> bytes:
    """Resized from the video, as `predict` does it, and not from the stored frame."""
    size = flow.picture_size(storage.stored_size(source))
    return storage.resized_jpeg(image, size) if size else b""


class _Picture(NamedTuple):
    moments: list[int]
    time: float = 0
    grey: Any = None
    jpeg: bytes = b""


def _computed(flow: Flow, storage: Storage, threads: int) -> FlowSource:
    devices = jax.local_devices()

    def fields(source: SourceVideo, shard: int) -> Iterator[tuple[bytes, ...]]:
        """As `predict` computes them. A frame with no stored successor keeps the field before."""
        video = source.open()

        def read(moments: list[int], frame: Frame) -> _Picture:
            image = frame.rgb()
            jpeg = _small_jpeg(image, video.size, storage, flow)
            return _Picture(moments, frame.time, flow.grey(image, video.size), jpeg)

        pictures = (read(moments, frame) for moments, frame in source.stored(video) if moments)
        steps = itertools.pairwise(itertools.chain(pictures, [_Picture([-1])]))
        field = flow.still(video.size)
        while batch := list(itertools.islice(steps, max(pairs_per_call(), 4 * (threads - 1)))):
            pairs = [(a, b) for a, b in batch if b.moments[0] == a.moments[-1] + 1]
            gains = [
                1 / (source.fps * (b.time - a.time)) if source.retimed else 1 for a, b in pairs
            ]
            greys = [(a.grey, b.grey) for a, b in pairs]
            estimates = flow.estimate(greys, gains, devices[shard % len(devices)], threads)
            starting_at = {a.moments[0]: new for (a, _), new in zip(pairs, estimates, strict=True)}
            for picture, _ in batch:
                field = starting_at.get(picture.moments[0], field)
                yield from itertools.repeat((*field, picture.jpeg), len(picture.moments))

    return fields


def _from_folders(root: Path, index: Index, flow: Flow, builder: ClipBuilder) -> FlowSource:
    """`<root>/<clip>/u/0001.jpg` and `v/0001.jpg`, as the authors' loader reads them.

    Their lists widen short clips, which changes the `F` numbers in those clips' names.
    """
    if not root.is_dir():
        raise UserError(f"{root}: no such folder")
    found = {path.name.rsplit("-", 2)[0]: path for path in root.glob("*-F*-F*")}

    def files(clip: Clip) -> list[tuple[Path, Path]]:
        event, start, _ = clip.name.rsplit("-", 2)
        folder = (
            root / clip.name if (root / clip.name).is_dir() else found.get(event, root / clip.name)
        )
        first = 1 + int(start[1:]) - int(folder.name.rsplit("-", 2)[1][1:])
        names = (f"{first + frame:04}.jpg" for frame in range(clip.length))
        pairs = [(folder / "u" / name, folder / "v" / name) for name in names]
        return pairs if all(path.is_file() for path in pairs[-1]) else pairs[:-1]

    problems = {}
    for clip in tqdm(index.clips, desc="checking flow", unit="clip"):
        missing = (path for pair in files(clip) for path in pair if not path.is_file())
        if path := next(missing, None):
            problems[clip.name] = [f"{path}: no such file"]
    if problems:
        report = _staging(builder) / "problems.txt"
        raise unusable(root, problems, report, ", or use --flow to compute it")

    def read(path: Path) -> bytes:
        try:
            shape = simplejpeg.decode_jpeg(jpeg := path.read_bytes(), "GRAY").shape[:2]
        except ValueError as error:
            raise UserError(f"{path}: not a whole JPEG file ({first_line(error)})") from None
        if min(shape) != flow.side:
            raise UserError(f"{path}: its short side is {min(shape)}; pass that as --flow-side")
        return jpeg

    clips = {clip.name: clip for clip in index.clips}

    def fields(source: SourceVideo, shard: int) -> Iterator[tuple[bytes, ...]]:
        clip, video = clips[source.name], source.open()
        stored = ((read(u), read(v)) for u, v in files(clip))
        field = flow.still(clip.size)
        for frame in video:
            field = next(stored, field)
            yield *field, _small_jpeg(frame.rgb(), video.size, builder.storage, flow)

    return fields
