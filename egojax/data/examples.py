"""One window of a prepared clip, as tasks take it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from egojax.data.dataset import Dataset
from egojax.data.index import Clip
from egojax.data.views import View
from egojax.tasks.spec import Preprocessing

if TYPE_CHECKING:
    from jaxtyping import Int

Example = dict[str, np.ndarray]


def window_offsets(preprocessing: Preprocessing, fps: float) -> Int[np.ndarray, "time"]:
    """A window's frames, counted from its first, in a video at `fps`."""
    return np.round(np.arange(preprocessing.frames) * preprocessing.interval * fps).astype(int)


def random_window(
    clip: Clip, preprocessing: Preprocessing, fps: float, rng: np.random.Generator
) -> Int[np.ndarray, "time"]:
    offsets = window_offsets(preprocessing, fps)
    return rng.integers(max(clip.length - offsets[-1], 1)) + offsets


def read_example(
    dataset: Dataset, clip: Clip, frames: Int[np.ndarray, "time"], view: View, with_flow: bool
) -> Example:
    """Past the clip's end the last frame repeats, with its gaze and with no flow."""
    held = np.minimum(frames, clip.length - 1)
    gaze = dataset.gaze(clip).at(held)
    example = {
        "rgb": dataset.render(clip, held, view, with_flow),
        "gaze": np.nan_to_num(view.from_frame(gaze.position)).astype(np.float32),
        "tracked": gaze.tracked,
        "fixating": gaze.scored,
        "action": np.array(clip.labels.get("action", -1), np.int32),
    }
    return example | dataset.render_flow(clip, frames, view) if with_flow else example
