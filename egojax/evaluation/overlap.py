"""Whether a model has been trained on clips that it is about to be scored on."""

from __future__ import annotations

import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from egojax.data.index import Clip, Index
from egojax.inference.model import ONLY_GENERATED
from egojax.system.files import video_digest
from egojax.tasks.spec import ModelSpec, TrainingData

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

SAME_RECORDING = (
    "These scores come from the same recording as the training footage. They say how well the "
    "model does on this wearer and scene, and nothing about others."
)


def describe_overlap(spec: ModelSpec, index: Index, split: str) -> str | None:
    """Says how many of the split's clips the model was trained on, or returns None."""
    for seen in spec.trained_on:
        if shared := _shared_clips(seen, index, split):
            clips = f"{len(shared)} of the {len(index.splits[split])} clips of {split}"
            if seen.origin == index.origin:
                return f"was trained on {seen.split}, which holds {clips}"
            return f"was trained on {seen.dataset}'s {seen.split}, whose recordings hold {clips}"
    return None


def seen_frames(
    spec: ModelSpec, video: Path, times: Float[np.ndarray, "frames"]
) -> Bool[np.ndarray, "frames"]:
    """Marks the frames of a video that the model was trained on, or that lie next to those."""
    name, seen = f"video/{video_digest(video)}", np.zeros(len(times), bool)
    for entry in spec.trained_on:
        seen |= _holds(entry, name, times)
    return seen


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


def shares_a_recording(spec: ModelSpec, index: Index, clips: list[Clip]) -> bool:
    """Tells whether the model was trained on another part of a recording that holds these clips."""
    names = {name for clip in clips for name in index.footage[clip.recording]}
    return any(name in names for seen in spec.trained_on for name, _, _ in seen.times)


def _holds(
    seen: TrainingData, footage: str, times: Float[np.ndarray, "frames"]
) -> Bool[np.ndarray, "frames"]:
    if not (parts := [(start, stop) for name, start, stop in seen.times if name == footage]):
        return np.full(len(times), footage in seen.footage)
    later = times + 1e-6  # A frame on an edge belongs to the part that starts there.
    return np.any([(start <= later) & (later < stop) for start, stop in parts], 0)


def _shared_clips(seen: TrainingData, index: Index, split: str) -> set[str]:
    """Within a dataset, by clip: EGTEA's splits share their recordings by design.

    Between datasets, by recording: EGTEA holds those of GTEA Gaze+, cut at other places. So too
    in a user's recordings, where a recording that was split in time goes by its times.
    """
    listed = set(index.splits[split])
    if seen.origin == index.origin and index.name != "recordings":
        return listed.intersection(index.splits.get(seen.split, ()))
    recordings = {
        recording
        for recording, names in index.footage.items()
        if any(fnmatch.filter(names, pattern) for pattern in seen.footage)
    }

    def was_seen(clip: Clip) -> bool:
        video = index.video_of(clip)
        if not (seen.times and video.footage):
            return True
        times = (clip.first - video.first + np.arange(clip.length)) / index.fps
        return bool(_holds(seen, video.footage, times).any())

    shared = (clip for clip in index.clips if clip.name in listed and clip.recording in recordings)
    return {clip.name for clip in shared if was_seen(clip)}
