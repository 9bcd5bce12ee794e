"""One pass of a model over windows of a prepared dataset, on this host's devices."""

from __future__ import annotations

import itertools
import weakref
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
from egojax.inference.windows import Outputs, Window, in_batches
from egojax.ops import outermost_jit
from egojax.system import hosts
from egojax.system.devices import Devices, clips_per_device, over_devices, replicate
from egojax.tasks.task import Task

if TYPE_CHECKING:
    from jaxtyping import Array

    Summarise = Callable[[Task, dict[str, Array], Example], dict[str, Any]]


# Validation would otherwise trace its model anew each time.
_steps: weakref.WeakKeyDictionary[Model, dict[Any, Any]] = weakref.WeakKeyDictionary()


def _step(model: Model, summarise: Summarise, devices: Devices) -> Callable[..., Any]:
    task = model.task

    def answer(variables: Any, batch: Example) -> Any:
        return summarise(task, task.predict(variables, batch), batch)

    mapped = over_devices(answer, devices or (), 0, False, outermost_jit)

    def step(variables: Any, batch: Example) -> Any:
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), mapped(variables, batch))

    return _steps.setdefault(model, {}).setdefault((summarise, devices), step)


def answers_by_clip(
    model: Model,
    data: Dataset,
    clips: list[Clip],
    windows_of: Callable[[Clip], Iterable[Window]],
    summarise: Summarise,
    label: str,
    devices: Devices,
) -> Iterator[tuple[Clip, Iterator[tuple[Window, Outputs]]]]:
    """For this host's share of the clips. `summarise` runs on the device."""
    preprocessing, clips = model.config.preprocessing, hosts.share(clips)
    if not clips:
        return

    def read(item: tuple[Clip, Window]) -> tuple[tuple[Clip, Window], Example]:
        clip, window = item
        view, with_flow = fixed_view(clip.size, preprocessing), bool(preprocessing.flow_side)
        return item, read_example(data, clip, np.array(window.frames), view, with_flow)

    devices = tuple(devices or jax.local_devices())
    step, variables = _step(model, summarise, devices), replicate(model.variables, devices)
    batch_size = len(devices) * clips_per_device()
    windows = [(clip, window) for clip in clips for window in windows_of(clip)]
    with prefetched(grain.MapDataset.source(windows).map(read)) as loaded:
        answers = in_batches(lambda batch: step(variables, batch), loaded, batch_size)
        by_clip = itertools.groupby(answers, lambda answer: answer[0][0])
        bar = tqdm(by_clip, label, len(clips), unit="clip", disable=not hosts.is_first())
        for clip, group in bar:
            yield clip, ((window, outputs) for (_, window), outputs in group)
