"""Adding optical flow to a prepared dataset: computed, or taken from folders of JPEG files.

It is stored beside the frames and leaves them alone, so runs that use no flow are not affected.
"""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import simplejpeg
from tqdm import tqdm

from egojax.data.flow import FLOW_FOLDER, FLOW_INDEX, FORMAT, Flow, StoredFlow, pairs_per_call
from egojax.data.index import Clip, Index
from egojax.data.video import Video
from egojax.errors import UserError, first_line
from egojax.files import digest, locked, read_json, staged, write_json
from egojax.processes import usable_cores

from .base import ClipBuilder
from .shards import record_writer, require_space
from .sources import unusable

FlowSource = Callable[[Clip, int], Iterator[StoredFlow]]
_FRAMES_PER_SHARD = 5000
_BYTES_PER_PIXEL = 0.15


def add_flow(builder: ClipBuilder, index: Index, flow: Flow, folders: Path | None = None) -> None:
    """Continues earlier work. Never replaces flow that was made differently."""
    folder = builder.folder / FLOW_FOLDER
    settings = {"format": FORMAT, **dataclasses.asdict(flow), "computed": folders is None}
    if (folder / FLOW_INDEX).exists():
        if settings.items() <= read_json(folder / FLOW_INDEX, FORMAT).items():
            return
        raise UserError(f"{folder}: holds flow with other settings; delete it to make it anew")
    folder.mkdir(exist_ok=True)
    source = _from_folders(folders, index, flow, folder) if folders else _computed(builder, flow)
    # Small datasets get smaller shards, so that every core has some.
    size = min(_FRAMES_PER_SHARD, index.clips[-1].first // 32 + 1)
    shards = {
        folder / f"{digest(settings)}-{number:05}.array_record": list(clips)
        for number, clips in itertools.groupby(index.clips, lambda clip: clip.first // size)
    }
    with locked(folder / ".lock", folder, remove=True):
        for stale in set(folder.glob("*.array_record")) - set(shards):
            stale.unlink()
        _write_shards(
            {path: c for path, c in shards.items() if not path.exists()}, source, flow, builder
        )
        checksums = [hashlib.sha256(path.read_bytes()).hexdigest() for path in shards]
        contents = {"shards": [path.name for path in shards], "fingerprint": digest(checksums)}
        write_json(folder / FLOW_INDEX, settings | contents)


def _write_shards(
    shards: dict[Path, list[Clip]], source: FlowSource, flow: Flow, builder: ClipBuilder
) -> None:
    frames = sum(clip.length for clips in shards.values() for clip in clips)
    require_space(builder.folder, frames * 2 * flow.side**2 * 4 / 3 * _BYTES_PER_PIXEL)
    stopping = threading.Event()

    def write(number: int, path: Path) -> None:
        with staged(path) as draft, record_writer(draft) as add:
            for clip in shards[path]:
                fields, field = source(clip, number), None
                for _ in range(clip.length):  # The last frame keeps the field before it.
                    if stopping.is_set():
                        raise InterruptedError
                    field = next(fields, field)
                    for jpeg in field or flow.still(clip.size):
                        add(jpeg)
                    progress.update()

    # Threads, because one process owns the accelerator; JAX and the codecs release the GIL.
    with (
        tqdm(total=frames, desc="flow", unit="frame") as progress,
        ThreadPoolExecutor(builder.workers or usable_cores()) as pool,
    ):
        try:
            list(pool.map(write, itertools.count(), shards))
        finally:
            stopping.set()


def _computed(builder: ClipBuilder, flow: Flow) -> FlowSource:
    videos, devices = {clip.name: clip.video for clip in builder.sources.clips}, jax.local_devices()

    def fields(clip: Clip, shard: int) -> Iterator[StoredFlow]:
        video = Video(videos[clip.name], threads=1)
        pairs = itertools.pairwise(flow.grey(frame.rgb(), video.size) for frame in video)
        while batch := list(itertools.islice(pairs, pairs_per_call())):
            yield from flow.estimate(batch, device=devices[shard % len(devices)])

    return fields


def _from_folders(root: Path, index: Index, flow: Flow, report_in: Path) -> FlowSource:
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
        raise unusable(root, problems, report_in / "problems.txt", "use --flow to compute all flow")

    def read(path: Path) -> bytes:
        try:
            shape = simplejpeg.decode_jpeg(jpeg := path.read_bytes(), "GRAY").shape[:2]
        except ValueError as error:
            raise UserError(f"{path}: not a whole JPEG file ({first_line(error)})") from None
        if min(shape) != flow.side:
            raise UserError(f"{path}: its short side is {min(shape)}; pass that as --flow-side")
        return jpeg

    return lambda clip, shard: ((read(u), read(v)) for u, v in files(clip))
