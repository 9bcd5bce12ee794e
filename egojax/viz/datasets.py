"""A prepared dataset in figures and in pictures, to check before training on it."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import numpy as np

from egojax.data.dataset import Dataset
from egojax.data.gaze import Event
from egojax.data.pipeline import make_augmenter
from egojax.errors import UserError
from egojax.tasks.build import build
from egojax.training.recipe import Recipe, checking_config
from egojax.viz.plots import Picture, as_label, panels

MOST_CLIPS = 64
_COLUMNS = 8


def summary_lines(data: Dataset) -> Iterator[str]:
    index = data.index
    yield (
        f"{data.folder}: {len(index.clips)} clips, {index.frames} frames at {index.fps:g} fps"
        f"{', generated' if index.generated else ''}; optical flow: {data.flow or 'none'}"
    )
    yield f"\n{'split':16} clips  recordings  minutes  tracked  fixating  out of frame  skipped"
    for split in index.splits:
        if len(data.skipped(split)) == len(index.splits[split]):
            yield f"{split:16} every clip was skipped"
            continue
        clips = data.clips(split)
        counts = sum(
            np.array([t.tracked, t.event == Event.FIXATION, t.tracked & ~t.in_frame]).sum(1)
            for t in map(data.gaze, clips)
        )
        frames = sum(clip.length for clip in clips)
        tracked, fixating, outside = np.divide(counts, frames)
        yield (
            f"{split:16}{len(clips):6}{len({clip.recording for clip in clips}):12}"
            f"{frames / index.fps / 60:9.1f}{tracked:9.0%}{fixating:10.0%}{outside:14.0%}"
            f"{len(data.skipped(split)):9}"
        )
    if names := index.classes["action"]:
        actions = collections.Counter(clip.labels.get("action") for clip in index.clips)
        yield f"\n clips  action ({len(names)} classes)"
        yield from (f"{actions[number]:6}  {name}" for number, name in enumerate(names))


def show_dataset(
    data: Dataset, recipe: Recipe, split: str | None = None, clips: int = 6
) -> Picture:
    """A row for each clip, as training would draw it, with the gaze and the model's target."""
    if not 1 <= clips <= MOST_CLIPS:
        raise UserError(f"clips is {clips}; give 1 to {MOST_CLIPS}")
    spec = recipe.spec
    task, rng = build(spec), np.random.default_rng(recipe.seed)
    labelled = data.splits_with_actions() if task.predicts_actions else []
    listed = data.clips(split := split or (labelled or list(data.index.splits))[0])
    if task.predicts_actions:
        data.actions(split)
    data.fingerprint_for(spec.preprocessing)
    with checking_config():
        augmenter = make_augmenter(data, spec.preprocessing, **recipe.augmentation)
    length = spec.preprocessing.frames
    shown = np.linspace(0, length - 1, min(length, _COLUMNS)).astype(int)
    figure, axes = panels(clips, len(shown), (1.7, 1.95))
    for i, row in enumerate(axes):
        clip = listed[i * len(listed) // clips]
        example = augmenter(clip, rng)
        rgb = example["rgb"].reshape(-1, *spec.preprocessing.clip_shape)[0]  # Of a mixed pair.
        targets = task.gaze_targets({name: part[None] for name, part in example.items()})
        for plot, frame in zip(row, shown, strict=True):
            plot.imshow(rgb[frame], extent=(0, 1, 1, 0))
            if targets is not None and (target := np.asarray(targets[0, frame])).any():
                heat = np.full((*target.shape, 4), (1.0, 0.2, 0.0, 0.0))
                heat[..., 3] = 0.6 * target / target.max()
                plot.imshow(heat, extent=(0, 1, 1, 0))
            if "gaze" in example and example["tracked"][frame]:
                plot.plot(*example["gaze"][frame], "o", color="cyan", fillstyle="none", ms=13)
            elif "gaze" in example:
                plot.text(0.04, 0.1, "untracked", color="white", backgroundcolor="black", size=7)
            plot.set(xticks=[], yticks=[], xlim=(0, 1), ylim=(1, 0))
        action = [data.index.classes["action"][clip.labels["action"]]] if clip.labels else []
        title = row[0].set_title(as_label("   ".join([clip.name, *action])), loc="left", size=8)
        title.set_in_layout(False)
    figure.get_layout_engine().set(hspace=0.14, rect=(0, 0, 1, 1 - 0.1 / clips))  # type: ignore[union-attr, call-arg]
    return figure
