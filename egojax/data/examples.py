"""One window of a prepared clip, as tasks take it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.data.dataset import Dataset
from egojax.data.index import Clip
from egojax.data.views import View, fixed_view
from egojax.tasks.spec import Preprocessing

if TYPE_CHECKING:
    from jaxtyping import Int

Example = dict[str, Any]
Reader = Callable[[Clip, np.ndarray], Example]


def window_offsets(preprocessing: Preprocessing, fps: float) -> Int[np.ndarray, "time"]:
    """A window's frames, counted from its first, in a video at `fps`."""
    return np.round(np.arange(preprocessing.frames) * preprocessing.interval * fps).astype(int)


def random_window(
    clip: Clip, preprocessing: Preprocessing, fps: float, rng: np.random.Generator
) -> Int[np.ndarray, "time"]:
    offsets = window_offsets(preprocessing, fps)
    return rng.integers(max(clip.length - offsets[-1], 1)) + offsets


def cut_into_windows(
    clips: list[Clip], preprocessing: Preprocessing, fps: float, step: int
) -> list[Clip]:
    """Returns a clip of one window's length for every `step` frames of the clips."""
    span = int(window_offsets(preprocessing, fps)[-1]) + 1
    return [
        dataclasses.replace(clip, first=clip.first + start, length=min(span, clip.length))
        for clip in clips
        for start in range(0, max(clip.length - span, 0) + 1, step)
    ]


def read_labels(
    dataset: Dataset, clip: Clip, frames: Int[np.ndarray, "time"], view: View
) -> Example:
    """Returns the gaze in the view, its masks, and the action."""
    gaze = dataset.gaze(clip).at(np.minimum(frames, clip.length - 1))
    return {
        "gaze": np.nan_to_num(view.from_frame(gaze.position)).astype(np.float32),
        "tracked": gaze.tracked,
        "fixating": gaze.scored,
        "action": np.array(clip.labels.get("action", -1), np.int32),
    }


def read_example(
    dataset: Dataset, clip: Clip, frames: Int[np.ndarray, "time"], view: View, with_flow: bool
) -> Example:
    """Reads a window. Past the clip's end the last frame repeats, with its gaze and no flow."""
    rgb = dataset.render(clip, np.minimum(frames, clip.length - 1), view, with_flow)
    example = {"rgb": rgb} | read_labels(dataset, clip, frames, view)
    return example | dataset.render_flow(clip, frames, view) if with_flow else example


@dataclasses.dataclass(frozen=True)
class WindowReader:
    """Reads windows as evaluation sees them, with no augmentation."""

    dataset: Dataset
    preprocessing: Preprocessing

    def __call__(self, clip: Clip, frames: Int[np.ndarray, "time"]) -> Example:
        view, with_flow = fixed_view(clip.size, self.preprocessing), self.preprocessing.flow_side
        return read_example(self.dataset, clip, frames, view, bool(with_flow))
