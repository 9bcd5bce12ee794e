"""Clips of a prepared dataset, as a model sees them in evaluation."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from egojax.data.dataset import Dataset
from egojax.data.examples import Example, WindowReader, window_offsets
from egojax.data.index import Clip
from egojax.errors import UserError
from egojax.evaluation.evaluating import open_split
from egojax.inference.model import Model

MOST_BYTES = 2**33


def one_window_each(
    model: Model,
    data_dir: str | os.PathLike[str],
    dataset: str | None,
    split: str | None,
    clips: int,
    first: bool = False,
) -> tuple[Dataset, list[tuple[Clip, np.ndarray]]]:
    """Returns the dataset, and a window of each of up to `clips` clips, spread over the split.

    That is a clip's middle window, or its `first`.
    """
    if clips < 1:
        raise UserError(f"clips is {clips}; give at least 1")
    data, split = open_split(model, data_dir, dataset, split)
    listed, offsets = data.clips(split), window_offsets(model.config.preprocessing, data.index.fps)
    count = min(clips, len(listed))
    chosen = (listed[i * len(listed) // count] for i in range(count))
    return data, [
        (clip, offsets + (0 if first else max(clip.length - 1 - offsets[-1], 0) // 2))
        for clip in chosen
    ]


def stack(count: int, examples: Iterator[Example]) -> Example:
    """Refuses too many as soon as the first shows their size."""
    arrays: Example = {}
    for i, example in enumerate(examples):
        if not arrays:
            most = MOST_BYTES // sum(part.nbytes for part in example.values())
            if count > most:
                raise UserError(f"{count} clips would take over 8 GiB; give clips={most} or fewer")
            arrays = {k: np.empty((count, *v.shape), v.dtype) for k, v in example.items()}
        for name, part in example.items():
            arrays[name][i] = part
    return arrays


def read_batch(
    model: Model,
    data_dir: str | os.PathLike[str],
    *,
    clips: int = 8,
    dataset: str | None = None,
    split: str | None = None,
) -> Example:
    """Returns `rgb`, `gaze`, `action` and any flow, for the middle window of test clips."""
    data, windows = one_window_each(model, data_dir, dataset, split, clips)
    read = WindowReader(data, model.config.preprocessing)
    return stack(len(windows), (read(*window) for window in windows))
