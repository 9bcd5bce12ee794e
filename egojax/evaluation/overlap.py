"""Whether a model has been trained on footage that it is about to be scored on."""

from __future__ import annotations

import collections
import fnmatch
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from egojax.data.footage import Signature, shared_footage, signature_of
from egojax.data.index import TRAIN, Clip, Index
from egojax.data.video import Video
from egojax.data.video_files import footage_name
from egojax.inference.model import ONLY_GENERATED
from egojax.tasks.spec import ModelSpec, TrainingData

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

SAME_RECORDING = (
    "These scores come from the same recording as the training footage. They say how well the "
    "model does on this wearer and scene, and nothing about others."
)
_SLACK = 0.1  # Seconds by which a copy's times can be off. The gap beside a part is longer.
# For each video, its name as footage and its signature, which may be empty.
Videos = tuple[tuple[str, str], ...]
Spans = list[tuple[float, float]]


def describe_overlap(spec: ModelSpec, index: Index, split: str) -> str | None:
    """Says how many of the split's clips the model was trained on, or returns None."""
    for seen in spec.trained_on:
        if shared := seen_clips(seen, index, split):
            clips = f"{len(shared)} of the {len(index.splits[split])} clips of {split}"
            if seen.origin == index.origin:
                return f"was trained on {seen.split}, which holds {clips}"
            return f"was trained on {seen.dataset}'s {seen.split}, whose recordings hold {clips}"
    return None


def seen_frames(spec: ModelSpec, video: Video) -> Bool[np.ndarray, "frames"]:
    """Marks the frames of a video that the model was trained on, or that lie next to those."""
    name, history = footage_name(video.path), spec.trained_on
    is_new = any(seen.signatures and name not in seen.footage for seen in history)
    videos = ((name, str(signature_of(video)) if is_new else ""),)
    return _within([span for seen in history for span in _spans(seen, videos)[name]], video.times())


def caveats(spec: ModelSpec, generated: bool, same_recording: bool) -> list[str]:
    """Returns what a reader of this model's scores must be told, as sentences."""
    notes = [SAME_RECORDING] if same_recording else []
    if spec.only_generated and not generated:
        notes.append(f"{ONLY_GENERATED.capitalize()}.")
    if not all(seen.known for seen in spec.trained_on):
        notes.append(
            "Its weights come from a file that does not say what they were trained on, so it may "
            "have seen this footage."
        )
    return notes


def horizon_caveats(trained_for: float, scored_at: float) -> list[str]:
    """Returns what must be said of scores that are not for the present gaze."""
    notes = [f"Each answer is scored against the gaze {scored_at:.3g} s later."] * bool(scored_at)
    if trained_for != scored_at:
        own = f"answer for {trained_for:.3g} s ahead" if trained_for else "present gaze"
        notes.append(f"The model was not trained for this: its {own} is held still.")
    return notes


def wearer_caveats(spec: ModelSpec, index: Index, split: str) -> list[str]:
    """Returns a sentence if the dataset's own splits do not keep this one's wearers apart."""
    trained = {seen.split for seen in spec.trained_on if seen.origin == index.origin}
    if not trained or index.generated or index.gap is not None or index.role(split) == TRAIN:
        return []
    scored, used = (
        {clip.recording for clip in _clips_of(index, *splits)} for splits in ([split], trained)
    )
    if index.split_by == "published":
        published = "As published, this split has the wearers and recordings of its training split."
        return [published] if scored & used else []
    if (scored | used) - index.wearers.keys():
        return ["Not every recording names its wearer, so the model may know these from training."]
    if {index.wearers[name] for name in scored} & {index.wearers[name] for name in used}:
        return [
            "The model was trained on the same wearer, so these scores say little about others."
        ]
    return []


def shares_a_recording(spec: ModelSpec, index: Index, clips: list[Clip]) -> bool:
    """Tells whether the model was trained on another part of a recording that holds these clips."""
    videos = _videos_of(index, clips)
    names = {name for clip in clips for name in index.footage[clip.recording]}
    return any(
        any(name in names for name, _, _ in seen.times) or any(_spans(seen, videos).values())
        for seen in spec.trained_on
        if seen.times
    )


def seen_clips(seen: TrainingData, index: Index, split: str) -> set[str]:
    """Returns the names of the split's clips that this entry of a model's history holds.

    Within a published dataset it goes by clip, since EGTEA's splits share their recordings by
    design. Between those it goes by recording: EGTEA holds those of GTEA Gaze+, cut at other
    places. A user's recordings also go by what they show, and by their times.
    """
    if seen.origin == index.origin and index.name != "recordings":
        return set(index.splits[split]).intersection(index.splits.get(seen.split, ()))
    exact, patterns = set(seen.footage), [name for name in seen.footage if "*" in name]
    recordings = {
        recording
        for recording, names in index.footage.items()
        if exact.intersection(names) or any(fnmatch.filter(names, each) for each in patterns)
    }
    clips = _clips_of(index, split)
    spans = _spans(seen, _videos_of(index, clips))

    def was_seen(clip: Clip) -> bool:
        video = index.video_of(clip)
        if clip.recording in recordings and not (seen.times and video.footage):
            return True
        times = (clip.first - video.first + np.arange(clip.length)) / index.fps
        return bool(_within(spans.get(video.footage or "", []), times).any())

    return {clip.name for clip in clips if was_seen(clip)}


def _clips_of(index: Index, *splits: str) -> list[Clip]:
    listed = {name for split in splits for name in index.splits.get(split, ())}
    return [clip for clip in index.clips if clip.name in listed]


def _videos_of(index: Index, clips: Sequence[Clip]) -> Videos:
    return tuple({v.footage: v.signature for v in map(index.video_of, clips) if v.footage}.items())


def _within(spans: Spans, times: Float[np.ndarray, "frames"]) -> Bool[np.ndarray, "frames"]:
    later, inside = times + 1e-6, np.zeros(len(times), bool)
    for start, stop in spans:  # A frame on an edge belongs to the part that starts there.
        inside |= (start <= later) & (later < stop)
    return inside


@functools.lru_cache(maxsize=8)  # An evaluation asks several times.
def _spans(seen: TrainingData, videos: Videos) -> dict[str, Spans]:
    """Returns the seconds of each video that were trained on, in that file or in a copy."""
    parts: dict[str, Spans] = collections.defaultdict(list)
    for name, start, stop in seen.times:
        parts[name].append((start, stop))
    parts = {name: parts[name] or [(0, math.inf)] for name in seen.footage}
    spans = {name: list(parts.get(name, ())) for name, _ in videos}
    unknown = [(name, text) for name, text in videos if text and name not in parts]
    if not (unknown and seen.signatures):
        return spans
    new, trained = ([Signature.parse(text) for _, text in vs] for vs in (unknown, seen.signatures))
    # The search finds a short video in a long one more surely than the other way round.
    turned = [each.turned() for each in shared_footage(trained, new)]
    for video, other, first, last, shift in (*shared_footage(new, trained), *turned):
        for start, stop in parts[seen.signatures[other][0]]:
            start = start + _SLACK - shift if start > 0 else -math.inf
            stop = stop - _SLACK - shift if stop < trained[other].seconds else math.inf
            spans[unknown[video][0]].append((max(first - _SLACK, start), min(last + _SLACK, stop)))
    return spans
