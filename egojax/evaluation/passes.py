"""A pass of a model over windows of a prepared dataset, on this host's devices."""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import grain
import jax
import numpy as np
from tqdm import tqdm

from egojax.data.dataset import Dataset
from egojax.data.examples import Example, Reader, WindowReader
from egojax.data.index import Clip
from egojax.data.pipeline import prefetched
from egojax.inference.live import Follower
from egojax.inference.model import Model
from egojax.inference.windows import Window, cut_windows
from egojax.models.contract import Outputs
from egojax.system import hosts
from egojax.system.devices import Devices, clips_per_device, in_batches, over_devices, replicate
from egojax.tasks.task import Task

Summarise = Callable[[Task, Outputs, Example], Any]
Windows = list[tuple[Clip, list[Window]]]
Placed = tuple[Clip, Window]
_CACHED_BATCH = 32  # A head alone is quicker than a call to the device.

# Validation would otherwise trace its model anew each time.
_steps: weakref.WeakKeyDictionary[Model, dict[Any, Any]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Scoring:
    """What an evaluator is given: a model, and the clips of a dataset to score it on.

    Attributes:
        split: The one that the clips are from.
        cache: Reads the frozen encoder's features, if they are cached.
        field_of_view: In degrees across the frame, for videos whose camera is not known.
        label: Of the progress bar.
    """

    model: Model
    data: Dataset
    split: str
    clips: list[Clip]
    devices: Devices = None
    cache: Reader | None = None
    field_of_view: float | None = None
    label: str = "evaluating"

    def outputs(self) -> Iterator[tuple[Clip, Example, Outputs]]:
        """Yields the clip, the labels and the module's outputs for windows that tile every clip.

        The arrays have no batch axis. Every host sees every clip.
        """
        for clip, answers in self.answers([(c, self.tiles(c)) for c in self.clips], _everything):
            yield from ((clip, labels, outputs) for _, (labels, outputs) in answers)

    def tiles(self, clip: Clip) -> list[Window]:
        """Returns the windows that `predict` would cut from the clip."""
        frames = ((frame / self.data.index.fps, frame) for frame in range(clip.length))
        return list(cut_windows(frames, int, self.model.config.preprocessing))

    def answers(
        self, windows: Windows, summarise: Summarise
    ) -> Iterator[tuple[Clip, Iterator[tuple[Window, Any]]]]:
        """Yields each clip with its windows' answers. `summarise` runs on the device."""
        flat = [(clip, window) for clip, each in windows for window in each]
        devices = tuple(self.devices or jax.local_devices())
        step, variables = self._step(summarise, devices), replicate(self.model.variables, devices)
        batch_size = len(devices) * (_CACHED_BATCH if self.cache else clips_per_device())
        examples = self._read(flat, "window")
        answers = in_batches(lambda batch: step(variables, batch), examples, batch_size)
        for clip, group in itertools.groupby(answers, lambda answer: answer[0][0]):
            yield clip, ((window, outputs) for (_, window), outputs in group)

    def live_heatmaps(self, clips: list[Clip]) -> Iterator[Iterator[np.ndarray]]:
        """Yields for each clip the heatmap of every frame, as `predict` gives a live model's."""
        flat = [(clip, Window([frame])) for clip in clips for frame in range(clip.length)]
        fps, name = self.data.index.fps, "encoded" if self.cache else "rgb"
        for _, group in itertools.groupby(self._read(flat, "frame"), lambda each: each[0][0]):
            follower = Follower(self.model)
            yield (
                follower({name: example[name]}, window.frames[0] / fps)["heatmaps"][0]
                for (_, window), example in group
            )

    def _read(self, flat: list[Placed], unit: str) -> Iterator[tuple[Placed, Example]]:
        if not flat:
            return
        read = self.cache or WindowReader(self.data, self.model.config.preprocessing)
        examples = grain.MapDataset.source(flat).map(lambda x: read(x[0], np.array(x[1].frames)))
        quiet = not (self.label and hosts.is_first())
        with prefetched(examples) as loaded:
            pairs = zip(flat, loaded, strict=True)
            yield from tqdm(pairs, self.label, len(flat), unit=unit, disable=quiet)

    def _step(self, summarise: Summarise, devices: tuple[Any, ...]) -> Callable[..., Any]:
        task = self.model.task

        def answer(variables: Any, batch: Example) -> Any:
            return summarise(task, task.predict(variables, batch), batch)

        mapped = over_devices(answer, devices, 0, False, task.jit)

        def step(variables: Any, batch: Example) -> Any:
            return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), mapped(variables, batch))

        return _steps.setdefault(self.model, {}).setdefault((summarise, devices), step)


def _everything(task: Task, outputs: Outputs, batch: Example) -> tuple[Example, Outputs]:
    return {name: batch[name] for name in ("gaze", "tracked", "fixating", "action")}, outputs
