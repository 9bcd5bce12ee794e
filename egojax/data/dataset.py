"""Reading a prepared dataset."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import simplejpeg
import tensorflow_datasets as tfds
from array_record.python.array_record_data_source import ArrayRecordDataSource
from google.protobuf.message import DecodeError

from egojax.data.flow import FLOW_FOLDER, FLOW_INDEX, RECORDS_PER_FRAME, Flow
from egojax.data.flow import FORMAT as FLOW_FORMAT
from egojax.data.gaze import GazeTrack
from egojax.data.index import TRAIN, Clip
from egojax.data.records import FRAMES_SPLIT, VERSION, is_prepared, jpeg_of, read_dataset
from egojax.errors import UserError, first_line
from egojax.system.buckets import PathLike, absolute, as_path
from egojax.system.files import read_json
from egojax.tasks.spec import TrainingData

if TYPE_CHECKING:
    from jaxtyping import Int, UInt8

    from egojax.data.views import View
    from egojax.tasks.spec import Preprocessing


class Dataset:
    """Random access to frames and gaze. Safe to share between threads and to send to workers."""

    def __init__(self, data_dir: PathLike, name: str) -> None:
        self._arguments = str(absolute(as_path(data_dir))), name
        self.folder = as_path(data_dir) / name / VERSION
        if not is_prepared(self.folder):
            for later in (
                self.folder.parent.glob("[0-9]*.0.0") if self.folder.parent.is_dir() else ()
            ):
                if later != self.folder:
                    raise UserError(f"{later}: was prepared by a later egojax; upgrade to read it")
            raise _missing(as_path(data_dir), name)
        self._lock = threading.Lock()  # ArrayRecord opens its readers on first use, unguarded.
        with self._reading():
            builder = tfds.builder_from_directory(absolute(self.folder))
            self.index, self._gaze = read_dataset(self.folder, builder.info)
            self._gaze.flags.writeable = False
            raw = tfds.decode.DeserializeMethod.RAW_BYTES  # TFDS would decode every feature.
            self._records = builder.as_data_source(FRAMES_SPLIT, deserialize_method=raw)
        self._clips = {clip.name: clip for clip in self.index.clips}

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

    def splits_with_actions(self) -> list[str]:
        labelled = {clip.name for clip in self.index.clips if clip.labels}
        return [split for split, names in self.index.splits.items() if labelled.intersection(names)]

    def actions(self, split: str) -> tuple[str, ...]:
        """The names of the classes. An error if this split's clips have none."""
        if not self.clips(split)[0].labels:
            others = " or ".join(self.splits_with_actions())
            fix = f"use {others}" if others else "prepare it with a table of action segments"
            raise UserError(f"{self.folder}: the clips of {split} have no actions; {fix}")
        return tuple(self.index.classes["action"])

    def splits_in_role(self, role: str, labelled: bool) -> list[str]:
        """Returns the splits of a role. Those with actions come first if `labelled`, else last."""
        with_actions = self.splits_with_actions()
        names = [name for name in self.index.splits if self.index.role(name) == role]
        return sorted(names, key=lambda name: (name in with_actions) != labelled)

    def partner(self, split: str, role: str) -> str | None:
        """Returns the split of that role which goes with `split`: the one that shares least."""
        if self.index.role(split) == role:
            return split
        listed = set(self.index.splits[split])
        candidates = self.splits_in_role(role, split in self.splits_with_actions())
        return min(candidates, key=lambda c: len(listed & {*self.index.splits[c]}), default=None)

    def training_clips_for(self, split: str) -> list[Clip]:
        """Returns the clips that thresholds and baselines may be fitted on, to score `split`."""
        training = self.partner(split, TRAIN)
        scored = set() if training == split else set(self.index.splits[split])
        if not training or not (clips := [c for c in self.clips(training) if c.name not in scored]):
            raise UserError(f"{self.folder}: has no training clips apart from those of {split}")
        return clips

    def as_training_data(self, split: str) -> TrainingData:
        """Returns the entry that a model's history gets when it is trained on the split."""
        index, clips = self.index, self.clips(split)
        footage = {name for each in {c.recording for c in clips} for name in index.footage[each]}
        times = () if index.gap is None else tuple(self._times_near(clips, index.gap))
        footage = {name for name, _, _ in times} or footage
        about = index.name, split, index.origin, index.fingerprint, index.generated
        shown = {str(v.footage): v.signature for v in index.videos if v.signature}
        signatures = tuple((name, shown[name]) for name in sorted(footage & shown.keys()))
        return TrainingData(*about, tuple(sorted(footage)), times, signatures=signatures)

    def _times_near(self, clips: list[Clip], gap: int) -> Iterator[tuple[str, float, float]]:
        near = np.zeros(self.index.frames, bool)
        for clip in clips:
            near[max(clip.first - gap, 0) : clip.first + clip.length + gap] = True
        for video in self.index.videos:
            edges = np.diff(near[video.first :][: video.length], prepend=False, append=False)
            for start, stop in (np.flatnonzero(edges).reshape(-1, 2) / self.index.fps).tolist():
                yield str(video.footage), start, stop

    def gaze(self, clip: Clip) -> GazeTrack:
        rows = np.asarray(self._gaze[clip.first : clip.first + clip.length])
        return GazeTrack(rows["position"], rows["event"], self.index.video_of(clip).labels_events)

    def render(
        self, clip: Clip, frames: Int[np.ndarray, "time"], view: View, with_flow: bool = False
    ) -> UInt8[np.ndarray, "time height width 3"]:
        """Reads and decodes only the frames asked for, each once.

        A model `with_flow` gets the smaller pictures beside the flow, if they have its size.
        """
        distinct, firsts, order = np.unique(frames, return_index=True, return_inverse=True)
        images, rows = np.empty((len(frames), *view.size[::-1], 3), np.uint8), clip.first + distinct
        with self._reading():
            with self._lock:
                if with_flow and view.resized == self._flow[0].picture_size(clip.size):
                    jpegs = self._flow_records(rows, 2)
                else:
                    jpegs = [*map(jpeg_of, self._records.__getitems__(rows.tolist()))]
            for first, jpeg in zip(firsts, jpegs, strict=True):
                view.render(simplejpeg.decode_jpeg(jpeg), images[first])
        return images if len(distinct) == len(frames) else images[firsts[order]]

    def fingerprint_for(self, preprocessing: Preprocessing) -> str:
        """Of all that such a model reads. An error if it needs flow that is not here."""
        if not (wanted := Flow.of(preprocessing)):
            return self.index.fingerprint
        if not self.flow:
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
        if abs(self.index.fps / preprocessing.fps - 1) > 0.02:
            raise UserError(
                f"{self.folder}: its flow is for {self.index.fps:g} fps, and the model's for "
                f"{preprocessing.fps:g}; change input.fps, or prepare it with that --fps"
            )
        return f"{self.index.fingerprint}+{fingerprint}"

    @property
    def flow(self) -> Flow | None:
        return self._flow[0] if (self.folder / FLOW_FOLDER / FLOW_INDEX).is_file() else None

    @functools.cached_property
    def _flow(self) -> tuple[Flow, str, ArrayRecordDataSource]:
        folder = absolute(self.folder) / FLOW_FOLDER
        index = read_json(folder / FLOW_INDEX, FLOW_FORMAT)
        with self._reading():
            records = ArrayRecordDataSource([str(folder / name) for name in index["shards"]])
        if len(records) != RECORDS_PER_FRAME * self.index.frames:
            raise UserError(f"{folder}: does not match the frames; delete it and add --flow again")
        return Flow(index["side"], index["bound"]), index["fingerprint"], records

    def _flow_records(self, rows: Int[np.ndarray, "frames"], *parts: int) -> Sequence[bytes]:
        return self._flow[2].__getitems__(
            (RECORDS_PER_FRAME * rows[:, None] + parts).ravel().tolist()
        )

    def render_flow(
        self, clip: Clip, frames: Int[np.ndarray, "time"], view: View
    ) -> dict[str, np.ndarray]:
        """Frames past the clip's end have none."""
        with self._reading():
            with self._lock:
                jpegs = iter(self._flow_records(clip.first + frames[frames < clip.length], 0, 1))
            stored = [(next(jpegs), next(jpegs)) if f < clip.length else None for f in frames]
            return self._flow[0].render(stored, view)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError, LookupError, EOFError, DecodeError) as error:
            raise UserError(
                f"{self.folder}: damaged ({first_line(error)}); delete it and prepare it again"
            ) from None


def _missing(data_dir: Path, name: str) -> UserError:
    folders = sorted(data_dir.iterdir()) if data_dir.is_dir() else []
    if not (others := [path for path in folders if is_prepared(path / VERSION)]):
        fix = f"give the --data-dir that `egojax prepare {name}` wrote to"
    else:
        other = Dataset(data_dir, others[0].name).index
        fix = (
            f"it has {' and '.join(path.name for path in others)}. To score on that, pass "
            f"--dataset {other.name}; to train on it, pass --config.data.dataset={other.name} "
            f"--config.data.split={next(iter(other.splits))}"
        )
    return UserError(f"{data_dir}: holds no prepared dataset named {name!r}; {fix}")
