"""Reading a prepared dataset."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import simplejpeg
import tensorflow_datasets as tfds
from array_record.python.array_record_data_source import ArrayRecordDataSource

from egojax.data.flow import FLOW_FOLDER, FLOW_INDEX, Flow
from egojax.data.flow import FORMAT as FLOW_FORMAT
from egojax.data.gaze import GazeTrack
from egojax.data.index import FRAMES_SPLIT, GAZE_FILE, INDEX_FILE, VERSION, Clip, Index
from egojax.errors import UserError, first_line
from egojax.files import read_json

if TYPE_CHECKING:
    from jaxtyping import Int, UInt8

    from egojax.data.views import View
    from egojax.tasks.spec import Preprocessing


class Dataset:
    """Random access to frames and gaze. Safe to share between threads and to send to workers."""

    def __init__(self, data_dir: str | os.PathLike[str], name: str) -> None:
        self._arguments = Path(data_dir).absolute(), name
        self.folder = Path(data_dir) / name / VERSION
        if not (self.folder / INDEX_FILE).is_file():
            raise UserError(
                f"{data_dir}: holds no prepared dataset named {name!r}; "
                f"give the --data-dir that `egojax prepare {name}` wrote to"
            )
        self.index = Index.read(self.folder)
        self._clips = {clip.name: clip for clip in self.index.clips}
        self._lock = threading.Lock()  # ArrayRecord opens its readers on first use, unguarded.
        with self._reading():
            self._gaze = np.load(self.folder / GAZE_FILE, mmap_mode="r")
            builder = tfds.builder_from_directory(self.folder.absolute())
            self._records = builder.as_data_source(FRAMES_SPLIT)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, self._arguments

    def clips(self, split: str) -> list[Clip]:
        if split not in self.index.splits:
            known = ", ".join(self.index.splits)
            raise UserError(f"{self.folder}: has no split {split!r}; choose from {known}")
        clips = [self._clips[name] for name in self.index.splits[split] if name in self._clips]
        if not clips:
            raise UserError(
                f"{self.folder}: every clip of {split} was skipped when it was prepared"
            )
        return clips

    def skipped(self, split: str) -> dict[str, str]:
        skipped = self.index.skipped
        return {name: skipped[name] for name in self.index.splits[split] if name in skipped}

    def gaze(self, clip: Clip) -> GazeTrack:
        rows = np.asarray(self._gaze[clip.first : clip.first + clip.length])
        return GazeTrack(rows["position"], rows["event"])

    def render(
        self, clip: Clip, frames: Int[np.ndarray, "time"], view: View
    ) -> UInt8[np.ndarray, "time height width 3"]:
        """Reads and decodes only the frames asked for, each once."""
        distinct, order = np.unique(frames, return_inverse=True)
        with self._reading():
            with self._lock:
                jpegs = [self._records[clip.first + frame]["jpeg"] for frame in distinct.tolist()]
            images = [view.render(simplejpeg.decode_jpeg(jpeg)) for jpeg in jpegs]
        return np.stack([images[i] for i in order])

    def fingerprint_for(self, preprocessing: Preprocessing) -> str:
        """Of all that such a model reads. An error if it needs flow that is not here."""
        if not preprocessing.flow_side:
            return self.index.fingerprint
        wanted = Flow(preprocessing.flow_side, preprocessing.flow_bound)
        if not (self.folder / FLOW_FOLDER / FLOW_INDEX).is_file():
            raise UserError(
                f"{self.folder}: has no optical flow; add it with the same `egojax prepare` "
                f"command and --flow {wanted}"
            )
        stored, fingerprint, _ = self._flow
        if stored != wanted:
            raise UserError(
                f"{self.folder}: its flow was made with {stored}, and the model needs {wanted}; "
                "change input.flow_side and input.flow_bound, or prepare the flow again"
            )
        return f"{self.index.fingerprint}+{fingerprint}"

    @functools.cached_property
    def _flow(self) -> tuple[Flow, str, ArrayRecordDataSource]:
        folder = self.folder.absolute() / FLOW_FOLDER
        index = read_json(folder / FLOW_INDEX, FLOW_FORMAT)
        with self._reading():
            records = ArrayRecordDataSource([str(folder / name) for name in index["shards"]])
        return Flow(index["side"], index["bound"]), index["fingerprint"], records

    def render_flow(
        self, clip: Clip, frames: Int[np.ndarray, "time"], view: View
    ) -> dict[str, np.ndarray]:
        """Frames past the clip's end have none."""
        with self._reading():
            with self._lock:
                flow, _, records = self._flow
                rows = [2 * (clip.first + f) if f < clip.length else None for f in frames.tolist()]
                stored = [None if i is None else (records[i], records[i + 1]) for i in rows]
            return flow.render(stored, view)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError, LookupError, EOFError) as error:
            raise UserError(
                f"{self.folder}: damaged ({first_line(error)}); delete it and prepare it again"
            ) from None
