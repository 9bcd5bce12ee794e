"""Reading a prepared dataset."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import simplejpeg
import tensorflow_datasets as tfds

from egojax.data.gaze import GazeTrack
from egojax.data.index import FRAMES_SPLIT, GAZE_FILE, INDEX_FILE, VERSION, Clip, Index
from egojax.errors import UserError, first_line

if TYPE_CHECKING:
    from jaxtyping import Int, UInt8

    from egojax.data.views import View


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
        try:
            self._gaze = np.load(self.folder / GAZE_FILE, mmap_mode="r")
            builder = tfds.builder_from_directory(self.folder.absolute())
            self._records = builder.as_data_source(FRAMES_SPLIT)
        except (OSError, ValueError, EOFError) as error:
            raise self._damaged(error) from None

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
        try:
            with self._lock:
                jpegs = [self._records[clip.first + frame]["jpeg"] for frame in distinct.tolist()]
            images = [view.render(simplejpeg.decode_jpeg(jpeg)) for jpeg in jpegs]
        except (OSError, RuntimeError, ValueError, IndexError) as error:
            raise self._damaged(error) from None
        return np.stack([images[i] for i in order])

    def _damaged(self, error: Exception) -> UserError:
        return UserError(f"{self.folder}: damaged ({first_line(error)}); copy or prepare it again")
