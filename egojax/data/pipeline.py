"""The Grain pipeline: from a prepared dataset to `uint8` batches."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import grain
import numpy as np
from absl import flags

from egojax.data.dataset import Dataset
from egojax.data.examples import Example, read_example, window_offsets
from egojax.data.index import Clip
from egojax.data.views import random_view
from egojax.processes import become_worker, usable_cores
from egojax.tasks.spec import Preprocessing


@dataclasses.dataclass(frozen=True)
class Augmenter:
    """Draws one training example from a clip: a random window, scale, crop and flip."""

    dataset: Dataset
    preprocessing: Preprocessing
    most_zoom: float
    flip: bool
    follow_gaze: bool = True

    def __post_init__(self) -> None:
        if not 1 <= self.most_zoom <= 16:
            raise ValueError(f"most_zoom is {self.most_zoom}; give 1 to 16")

    def __call__(self, clip: Clip, rng: np.random.Generator) -> Example:
        offsets = window_offsets(self.preprocessing, self.dataset.index.fps)
        frames = rng.integers(max(clip.length - offsets[-1], 1)) + offsets
        gaze = self.dataset.gaze(clip).at(np.minimum(frames, clip.length - 1))
        points = gaze.position[gaze.tracked & self.follow_gaze]
        view = random_view(clip.size, self.preprocessing, points, rng, self.most_zoom, self.flip)
        return read_example(self.dataset, clip, frames, view, bool(self.preprocessing.flow_side))


def training_batches(
    clips: list[Clip], augmenter: Augmenter, seed: int, batch_size: int, first_step: int = 0
) -> grain.MapDataset[Example]:
    """Endless. A batch depends only on the seed and its step, so resuming needs no saved state."""
    examples = grain.MapDataset.source(clips).seed(seed).shuffle().repeat().random_map(augmenter)
    return examples[first_step * batch_size :].batch(batch_size)


@contextlib.contextmanager
def prefetched(items: grain.MapDataset[Any], workers: int = 0) -> Iterator[Iterator[Any]]:
    """Reads ahead, in order, on `workers` processes; with none, on threads of this one."""
    if not flags.FLAGS.is_parsed():
        flags.FLAGS.mark_as_parsed()  # Grain reads its own absl flags.
    threads = 1 if workers else min(usable_cores(), 8)
    # Grain's default buffer, 500 items, would be gigabytes of video.
    dataset = items.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=threads))
    if workers:
        options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=1)
        dataset = dataset.mp_prefetch(options, become_worker)
    iterator = iter(dataset)
    with contextlib.closing(iterator):
        yield iterator
