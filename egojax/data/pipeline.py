"""The Grain pipeline: from a prepared dataset to `uint8` batches."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grain
import jax
import numpy as np
from absl import flags

from egojax.data.dataset import Dataset
from egojax.data.examples import Example, random_window, read_example, target_gaze
from egojax.data.index import Clip
from egojax.data.mixing import Mixer
from egojax.data.views import random_view
from egojax.errors import UserError
from egojax.system.processes import become_loader, usable_cores
from egojax.tasks.spec import Preprocessing

Sampler = Callable[[Clip, np.random.Generator], Example]
_SHARED_MEMORY = Path("/dev/shm")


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

    @property
    def changes_pictures(self) -> bool:
        """Whether it zooms or flips, so that an encoder's features cannot be cached."""
        return self.most_zoom > 1 or self.flip

    def __call__(self, clip: Clip, rng: np.random.Generator) -> Example:
        frames = random_window(clip, self.preprocessing, self.dataset.index.fps, rng)
        gaze = target_gaze(self.dataset, clip, frames, self.preprocessing)
        # A crop around later gaze would give that gaze away.
        points = gaze.position[gaze.tracked & (self.follow_gaze and not self.preprocessing.horizon)]
        view = random_view(clip.size, self.preprocessing, points, rng, self.most_zoom, self.flip)
        return read_example(self.dataset, clip, frames, view, self.preprocessing)


def make_augmenter(
    dataset: Dataset, preprocessing: Preprocessing, **settings: Any
) -> Augmenter | Mixer:
    return (Mixer if "mixup" in settings else Augmenter)(dataset, preprocessing, **settings)


def training_batches(
    clips: list[Clip],
    augmenter: Sampler,
    seed: int,
    batch_size: int,
    first_step: int = 0,
    host: int = 0,
    hosts: int = 1,
) -> grain.MapDataset[Example]:
    """Endless. A batch depends only on the seed and its step, so resuming needs no saved state.

    Each host gets a contiguous block of every batch, and reads nothing else.
    """
    order = grain.MapDataset.source(clips).seed(seed).shuffle().repeat()
    if isinstance(augmenter, Mixer):  # Neighbours are partners, so each clip is augmented twice.
        pairs = order.map_with_index(lambda i, clip: (clip, order[i ^ 1]))
        examples = pairs.random_map(lambda pair, rng: augmenter(pair[0], rng, pair[1]))
    else:
        examples = order.random_map(augmenter)
    # There is no remainder, but Grain's other count goes through a float, and overflows at 1 clip.
    blocks = examples[first_step * batch_size :].batch(batch_size // hosts, drop_remainder=True)
    return blocks[host::hosts]


def require_shared_memory(augmenter: Sampler, clip: Clip, block: int, workers: int) -> None:
    """Workers hand batches over through it, and die without a message when it is full."""
    if workers and _SHARED_MEMORY.is_dir():
        example = augmenter(clip, np.random.default_rng(0))
        needed = (2 * workers + 1) * block * sum(part.nbytes for part in jax.tree.leaves(example))
        if needed > (free := shutil.disk_usage(_SHARED_MEMORY).free):
            raise UserError(
                f"{_SHARED_MEMORY}: has {free / 1e6:.0f} MB free, and {workers} loader workers "
                f"need {needed / 1e6:.0f} MB; enlarge it (Docker's --shm-size), or lower "
                "--config.data.workers"
            )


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
        dataset = dataset.mp_prefetch(options, become_loader)
    iterator = iter(dataset)
    with contextlib.closing(iterator):
        yield _reporting_deaths(iterator)


def _reporting_deaths(batches: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from batches
    except RuntimeError as error:
        if "terminated unexpectedly" not in str(error):
            raise
        raise UserError(
            "a loader worker was killed, perhaps for lack of memory; run the same command again, "
            "or with fewer --config.data.workers"
        ) from None
