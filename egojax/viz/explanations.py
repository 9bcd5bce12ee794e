"""Explanations of several models side by side, as videos and as figures."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from egojax.analysis.explaining import GRAD_CAM, explain, nothing_to_explain
from egojax.data.frames import FrameSize
from egojax.data.gaze import GazeTrack
from egojax.data.video import Video
from egojax.data.video_writer import write_video
from egojax.errors import UserError
from egojax.inference.model import Model
from egojax.system.files import require_unused, staged
from egojax.viz.overlay import draw_gaze, draw_recorded, overlay_size, with_caption
from egojax.viz.plots import Picture, as_label, panels, save_picture

if TYPE_CHECKING:
    from egojax.data.frames import Image

    # For each kind of map, a title and a picture for each model, or each of its heads.
    Panels = dict[str, list[tuple[str, Image]]]

MOST_MODELS = 8
_LONGEST_SIDE, _ACROSS, _MOMENTS = 480, 4, 6


def short_names(paths: Sequence[str]) -> list[str]:
    """The ends of the paths, as far back as it takes to tell them apart."""
    parts = [Path(path).absolute().parts for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["/".join(each[-depth:]) for each in parts])) == len(set(parts)):
            break
    return names


def _panels(
    models: Sequence[Model],
    video: Video,
    action: str | None,
    recorded: GazeTrack | None,
    **options: Any,
) -> Iterator[tuple[float, Panels]]:
    if not 1 <= len(models) <= MOST_MODELS:
        raise UserError(f"{len(models)} models were given; give 1 to {MOST_MODELS}")
    if action and not any(model.config.classes for model in models):
        raise UserError(f"{models[0].name}: predicts no actions; leave out --action")
    streams = [
        explain(model, video.path, action=action, recorded=recorded, **options) for model in models
    ]
    for model, stream in zip(models, streams, strict=True):
        if not stream.counts:
            raise nothing_to_explain(model)
    size, names = overlay_size(video.size, _LONGEST_SIDE), short_names([m.name for m in models])
    for frame, *answers in zip(video, *streams, strict=True):
        image, drawn = frame.rgb(size), collections.defaultdict(list)
        for name, stream, (gaze, maps) in zip(names, streams, answers, strict=True):
            for kind, stack in maps.items():
                for head, each in enumerate(stack, 1):
                    shown = gaze._replace(
                        heatmap=each, action=gaze.action if kind == GRAD_CAM else None
                    )
                    picture = draw_gaze(image, shown, video.size, stream.region, peak=1)
                    picture = draw_recorded(picture, recorded, gaze.frame) if recorded else picture
                    drawn[kind].append(
                        (f"{name}, head {head}" if len(stack) > 1 else name, picture)
                    )
        yield frame.time, drawn


def _mosaic(pictures: list[tuple[str, Image]]) -> Image:
    tiles = [with_caption(picture, title, at_bottom=True) for title, picture in pictures]
    across = min(len(tiles), _ACROSS)
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % across)
    return np.vstack([np.hstack(tiles[i : i + across]) for i in range(0, len(tiles), across)])


def _figures(moments: list[tuple[float, Panels]]) -> dict[str, Picture]:
    figures = {}
    for kind, first in moments[0][1].items():
        height, width, _ = first[0][1].shape
        figures[kind], axes = panels(len(first), len(moments), (2.6, 0.15 + 2.6 * height / width))
        for column, (time, drawn) in zip(axes.T, moments, strict=True):
            column[0].set_title(f"{time:.2f} s", size="medium")
            for plot, (_, picture) in zip(column, drawn[kind], strict=True):
                plot.imshow(picture)
                plot.set(xticks=[], yticks=[])
        for plot, (title, _) in zip(axes[:, 0], first, strict=True):
            plot.set_ylabel(as_label(title), size="small")
    return figures


def _chosen_frames(video: Video) -> set[int]:
    return set(((np.arange(_MOMENTS) + 0.5) * len(video.times()) / _MOMENTS).astype(int).tolist())


def show_explanations(
    models: Sequence[Model],
    video: str | os.PathLike[str],
    *,
    action: str | None = None,
    recorded: GazeTrack | None = None,
    **options: Any,
) -> dict[str, Picture]:
    """For each kind of map, a figure with a row for each model and a column for six moments."""
    chosen = _chosen_frames(source := Video(video))
    frames = _panels(models, source, action, recorded, **options)
    return _figures([moment for number, moment in enumerate(frames) if number in chosen])


def write_explanations(
    models: Sequence[Model],
    video: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    action: str | None = None,
    recorded: GazeTrack | None = None,
    **options: Any,
) -> list[Path]:
    """Writes those figures, and a video of each kind, into a new folder."""
    require_unused(out := Path(out))
    chosen, moments = _chosen_frames(source := Video(video)), []
    frames = _panels(models, source, action, recorded, **options)
    first = next(frames)  # Mistakes show before anything is written.
    with staged(out) as draft, contextlib.ExitStack() as stack:
        draft.mkdir()
        writers = {}
        for kind, pictures in first[1].items():
            size = FrameSize(*_mosaic(pictures).shape[1::-1])
            writers[kind] = stack.enter_context(
                write_video(draft / f"{kind}.mp4", size, source.fps, drawn_on=True)
            )
        shown = tqdm(
            itertools.chain([first], frames), source.path.name, source.frame_count, unit="frame"
        )
        for number, (time, drawn) in enumerate(shown):
            for kind, write in writers.items():
                write(_mosaic(drawn[kind]), time)
            moments += [(time, drawn)] if number in chosen else []
        for kind, figure in _figures(moments).items():
            save_picture(figure, draft / f"{kind}.png")
    return sorted(out.iterdir())
