"""One window of a prepared clip, as tasks take it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.data.dataset import Dataset
from egojax.data.gaze import GazeTrack
from egojax.data.index import Clip, Index
from egojax.data.views import View, fixed_view
from egojax.tasks.spec import Preprocessing

if TYPE_CHECKING:
    from jaxtyping import Int

Example = dict[str, Any]
Reader = Callable[[Clip, np.ndarray], Example]


def window_offsets(preprocessing: Preprocessing, fps: float) -> Int[np.ndarray, "time"]:
    """A window's frames, counted from its first, in a video at `fps`."""
    return np.round(np.arange(preprocessing.frames) * preprocessing.interval * fps).astype(int)


def window_span(preprocessing: Preprocessing, fps: float) -> int:
    """Returns the number of frames from a window's first to its last target."""
    return int(window_offsets(preprocessing, fps)[-1]) + preprocessing.frames_ahead(fps) + 1


def random_window(
    clip: Clip, preprocessing: Preprocessing, fps: float, rng: np.random.Generator
) -> Int[np.ndarray, "time"]:
    starts = max(clip.length - window_span(preprocessing, fps) + 1, 1)
    return rng.integers(starts) + window_offsets(preprocessing, fps)


def joined_clips(clips: list[Clip], index: Index) -> list[Clip]:
    """Joins the neighbouring tiles of a whole video, so that windows can lie across them."""
    joined: list[Clip] = []
    for clip in clips:
        if index.videos and joined and not clip.labels:
            last = joined[-1]
            if index.video_of(clip).first < clip.first == last.first + last.length:
                clip = dataclasses.replace(joined.pop(), length=last.length + clip.length)
        joined.append(clip)
    return joined


def cut_into_windows(
    clips: list[Clip], preprocessing: Preprocessing, fps: float, step: int
) -> list[Clip]:
    """Returns a clip of one window's length for every `step` frames of the clips."""
    span = window_span(preprocessing, fps)
    return [
        dataclasses.replace(clip, first=clip.first + start, length=min(span, clip.length))
        for clip in clips
        for start in range(0, max(clip.length - span, 0) + 1, step)
    ]


def target_gaze(
    dataset: Dataset, clip: Clip, frames: Int[np.ndarray, "time"], preprocessing: Preprocessing
) -> GazeTrack:
    """Returns the gaze that these frames should predict. Past the clip's end it is untracked."""
    ahead = preprocessing.frames_ahead(dataset.index.fps)
    return dataset.gaze(clip).at(np.minimum(frames, clip.length - 1) + ahead)


def read_labels(
    dataset: Dataset, clip: Clip, frames: Int[np.ndarray, "time"], view: View, how: Preprocessing
) -> Example:
    """Returns the target gaze in the view, its masks, and the action."""
    gaze = target_gaze(dataset, clip, frames, how)
    return {
        "gaze": np.nan_to_num(view.from_frame(gaze.position)).astype(np.float32),
        "tracked": gaze.tracked,
        "fixating": gaze.scored,
        "action": np.array(clip.labels.get("action", -1), np.int32),
    }


def read_example(
    dataset: Dataset, clip: Clip, frames: Int[np.ndarray, "time"], view: View, how: Preprocessing
) -> Example:
    """Reads a window. Past the clip's end the last frame repeats, with its gaze and no flow."""
    with_flow = bool(how.flow_side)
    rgb = dataset.render(clip, np.minimum(frames, clip.length - 1), view, with_flow)
    example = {"rgb": rgb} | read_labels(dataset, clip, frames, view, how)
    return example | dataset.render_flow(clip, frames, view) if with_flow else example


@dataclasses.dataclass(frozen=True)
class WindowReader:
    """Reads windows as evaluation sees them, with no augmentation."""

    dataset: Dataset
    preprocessing: Preprocessing

    def __call__(self, clip: Clip, frames: Int[np.ndarray, "time"]) -> Example:
        view = fixed_view(clip.size, self.preprocessing)
        return read_example(self.dataset, clip, frames, view, self.preprocessing)
