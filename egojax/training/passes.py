"""One pass of a model over windows of a prepared dataset, on all devices."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import grain
import jax
import numpy as np
from tqdm import tqdm

from egojax.data.dataset import Dataset
from egojax.data.examples import Example, read_example
from egojax.data.index import Clip
from egojax.data.pipeline import prefetched
from egojax.data.views import fixed_view
from egojax.inference.model import Model
from egojax.inference.prediction import clips_per_device
from egojax.inference.windows import Outputs, Window, in_batches
from egojax.training.step import Devices, make_eval_step, replicate

if TYPE_CHECKING:
    from jaxtyping import Array


def answers_by_clip(
    model: Model,
    data: Dataset,
    clips: list[Clip],
    windows_of: Callable[[Clip], Iterable[Window]],
    summarise: Callable[[dict[str, Array], Example], dict[str, Any]],
    label: str,
    devices: Devices,
) -> Iterator[tuple[Clip, Iterator[tuple[Window, Outputs]]]]:
    """`summarise` takes the model's outputs and their batch, on the device."""
    preprocessing = model.config.preprocessing

    def read(item: tuple[Clip, Window]) -> tuple[tuple[Clip, Window], Example]:
        clip, window = item
        view, with_flow = fixed_view(clip.size, preprocessing), bool(preprocessing.flow_side)
        return item, read_example(data, clip, np.array(window.frames), view, with_flow)

    step = make_eval_step(
        lambda variables, batch: summarise(model.task.predict(variables, batch), batch), devices
    )
    variables = replicate(model.variables, devices)
    batch_size = len(devices or jax.local_devices()) * clips_per_device()
    windows = [(clip, window) for clip in clips for window in windows_of(clip)]
    with prefetched(grain.MapDataset.source(windows).map(read)) as loaded:
        answers = in_batches(lambda batch: step(variables, batch), loaded, batch_size)
        by_clip = itertools.groupby(answers, lambda answer: answer[0][0])
        for clip, group in tqdm(by_clip, desc=label, total=len(clips), unit="clip"):
            yield clip, ((window, outputs) for (_, window), outputs in group)
