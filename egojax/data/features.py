"""A frozen encoder's features on disk, so that it runs once for each frame or window.

A folder belongs to one set of weights, one preprocessing and one table of frames. It has a file
of float16 for each window, or for each frame if the encoder takes frames alone.
"""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import logging
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from tqdm import tqdm

from egojax.data.dataset import Dataset
from egojax.data.examples import Example, WindowReader, read_labels
from egojax.data.flow import Flow
from egojax.data.index import Clip
from egojax.data.pipeline import prefetched
from egojax.data.views import fixed_view
from egojax.errors import UserError, first_line
from egojax.models.contract import Encoded
from egojax.system.devices import clips_per_device, in_batches
from egojax.system.files import cache_folder, digest
from egojax.tasks.task import Task, Variables

if TYPE_CHECKING:
    from jaxtyping import Int

    Frames = Int[np.ndarray, "time"]

FORMAT = 1
_log = logging.getLogger(__name__)


class FeatureCache:
    """Reads windows as `WindowReader` does, with `encoded` in place of the pictures.

    Args:
        task: Its module must be a composition.
    """

    def __init__(self, task: Task, variables: Variables, dataset: Dataset) -> None:
        self._task, self._variables, self._dataset = task, variables, dataset
        encoder, how = task.module.parts.encoder, task.preprocessing
        self._per_frame = encoder.per_frame
        weights = hashlib.sha256()
        for path, array in sorted(flatten_dict(variables, sep="/").items()):
            if task.module.in_encoder(path):
                weights.update(np.ascontiguousarray(array).data)
        timing: dict[str, Any] = {"frames": 1, "frame_stride": 1, "fps": 1.0}
        seen_as = dataclasses.replace(how, horizon=0.0, **(timing if self._per_frame else {}))
        made_by = repr(encoder), weights.hexdigest(), str(task.module.dtype), repr(seen_as)
        pictures = not Flow.of(how) and dataset.index.pictures
        key = digest([FORMAT, *made_by, pictures or dataset.fingerprint_for(how)])
        self.folder = cache_folder() / "features" / key

        self._encode = task.jit(self._encoded)
        frames = np.arange(1 if self._per_frame else how.frames)
        example = self._pictures((dataset.index.clips[0], frames))
        batch = jax.tree.map(lambda x: np.stack([x] * clips_per_device()), example)
        leaves, self._structure = jax.tree.flatten(self._encode.eval_shape(variables, batch))
        self._record = np.dtype([("", np.float16, leaf.shape[1:]) for leaf in leaves])

    def __call__(self, clip: Clip, frames: Frames) -> Example:
        records = np.concatenate([self._read(self._file(*u)) for u in self._units(clip, frames)])
        parts = [np.concatenate(records[name]) for name in self._record.names or ()]
        view = fixed_view(clip.size, self._task.preprocessing)
        labels = read_labels(self._dataset, clip, frames, view, self._task.preprocessing)
        return labels | {"encoded": jax.tree.unflatten(self._structure, parts)}

    def fill(self, windows: Iterable[tuple[Clip, Frames]]) -> None:
        """Encodes those of the windows that are not there yet. A second process waits its turn."""
        units = {self._file(*unit): unit for each in windows for unit in self._units(*each)}
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / "lock"):
            size = self._record.itemsize
            missing = [
                path for path in units if not (path.exists() and path.stat().st_size == size)
            ]
            needed, free = len(missing) * size, shutil.disk_usage(self.folder).free
            if 1.05 * needed > free:
                raise UserError(
                    f"{self.folder}: the encoder's features need {_size(needed)}, and there is "
                    f"{_size(free)} free; free some space, set XDG_CACHE_HOME to a larger disk, or "
                    "raise --config.data.window_step"
                )
            total = _size(len(units) * size)
            _log.info("%s: %s of features, which can be deleted after training", self.folder, total)
            if missing:
                self._write(missing, [units[path] for path in missing])

    def _write(self, paths: list[Path], units: list[tuple[Clip, Frames]]) -> None:
        variables, draft = jax.device_put(self._variables), self.folder / "partial"
        with prefetched(grain.MapDataset.source(units).map(self._pictures)) as loaded:
            answers = in_batches(
                lambda batch: self._encode(variables, batch),
                zip(paths, loaded, strict=True),
                clips_per_device(),
            )
            unit = "frame" if self._per_frame else "window"
            for path, encoded in tqdm(answers, "encoding", len(paths), unit=unit):
                record = np.array(tuple(jax.tree.leaves(encoded)), self._record)
                if not np.isfinite(record.reshape(1).view(np.float16)).all():
                    raise UserError(
                        "the encoder's features are not finite in float16; check its weights, or "
                        "set --config.cache_features=False"
                    )
                try:
                    draft.write_bytes(record.tobytes())
                except OSError as error:
                    raise UserError(f"{self.folder}: not written ({first_line(error)})") from None
                draft.replace(path)

    def _pictures(self, unit: tuple[Clip, Frames]) -> Example:
        return WindowReader(self._dataset, self._task.preprocessing)(*unit)

    def _encoded(self, variables: Variables, batch: Example) -> Encoded:
        inputs = Task.inputs(self._task, batch)
        encoded = self._task.infer(variables, **inputs, method="encode")
        return jax.tree.map(lambda part: part.astype(jnp.float16), encoded)

    def _units(self, clip: Clip, frames: Frames) -> Iterable[tuple[Clip, Frames]]:
        if not self._per_frame:
            return [(clip, frames)]
        return zip(itertools.repeat(clip), np.minimum(frames, clip.length - 1)[:, None])

    def _file(self, clip: Clip, frames: Frames) -> Path:
        rows = np.where(frames < clip.length, clip.first + frames, -1).tolist()
        return self.folder / (str(rows[0]) if self._per_frame else digest(rows))

    def _read(self, path: Path) -> np.ndarray:
        try:
            return np.frombuffer(path.read_bytes(), self._record, 1)
        except (OSError, ValueError):
            raise UserError(
                f"{self.folder}: lost a file while it was in use; the same command makes it again"
            ) from None


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
